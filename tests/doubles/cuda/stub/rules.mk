# A stub of the driver, as the CUDA toolkit ships one. A program that opens libcuda.so may get it.

target/doubles/stubs/libcuda.so: tests/doubles/cuda/stub/stub.cpp tests/doubles/cuda/cuda_api.h
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -Wall -Wextra -Werror -fPIC -shared -Wl,-soname,libcuda.so.1 -o $@ $<

# Beside the driver too, so that every test meets it. This replaces a link, and must not write through it.
.PHONY: cuda-stub
cuda-stub: target/doubles/stubs/libcuda.so target/doubles/libcuda.so.1
	@ln -sfn stubs/libcuda.so target/doubles/libcuda.so

cuda-double: cuda-stub
