// The toolkit's stubs/libcuda.so: for the linker, and of no use at run time.
#include "../cuda_api.h"

CUresult cuInit(unsigned) { return CUDA_ERROR_STUB_LIBRARY; }
