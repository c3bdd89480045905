// Devices, errors, and the calls that only pass their arguments on.
#include <map>
#include <mutex>
#include <utility>

#include "runtime.h"

namespace {

thread_local CUresult last_error = CUDA_SUCCESS;

// The runtime retains each primary context once, and for good.
CUresult use_device(int device) {
    static std::mutex mutex;
    static auto &contexts = *new std::map<int, CUcontext>;
    if (CUresult failure = cuInit(0)) return failure;
    std::lock_guard lock(mutex);
    CUcontext &context = contexts[device];
    CUresult result = context ? CUDA_SUCCESS : cuDevicePrimaryCtxRetain(&context, device);
    return result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result;
}

CUdeviceptr address(const void *pointer) { return CUdeviceptr(pointer); }
CUdeviceptr *place(void **pointer) { return reinterpret_cast<CUdeviceptr *>(pointer); }

const char *describe(CUresult error, CUresult (*ask_the_driver)(CUresult, const char **)) {
    if (error == cudaErrorInvalidConfiguration) return "invalid configuration argument";
    if (error == cudaErrorInvalidDeviceFunction) return "invalid device function";
    const char *text;
    return ask_the_driver(error, &text) == CUDA_SUCCESS ? text : "unrecognized error code";
}

}  // namespace

CUresult noted(CUresult result) {
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) last_error = result;
    return result;
}

CUresult ensure_context() {
    CUcontext context = nullptr;
    cuCtxGetCurrent(&context);
    return context ? CUDA_SUCCESS : use_device(0);
}

extern "C" {

CUresult cudaGetLastError() { return std::exchange(last_error, CUDA_SUCCESS); }
CUresult cudaPeekAtLastError() { return last_error; }
const char *cudaGetErrorName(CUresult error) { return describe(error, cuGetErrorName); }
const char *cudaGetErrorString(CUresult error) { return describe(error, cuGetErrorString); }

CUresult cudaSetDevice(int device) { return noted(use_device(device)); }

CUresult cudaGetDeviceCount(int *count) {
    CUresult result = cuInit(0);
    return noted(result == CUDA_SUCCESS ? cuDeviceGetCount(count) : result);
}

}  // extern "C"

RUNTIME_CALL(cudaGetDevice, (int *device), cuCtxGetDevice(device))
RUNTIME_CALL(cudaDeviceGetAttribute, (int *value, CUdevice_attribute attribute, int device),
             cuDeviceGetAttribute(value, attribute, device))
RUNTIME_CALL(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest),
             cuCtxGetStreamPriorityRange(least, greatest))
RUNTIME_CALL(cudaDeviceSynchronize, (), cuCtxSynchronize())

RUNTIME_CALL(cudaMalloc, (void **pointer, size_t size), cuMemAlloc_v2(place(pointer), size))
RUNTIME_CALL(cudaMallocManaged, (void **pointer, size_t size, unsigned flags),
             cuMemAllocManaged(place(pointer), size, flags))
RUNTIME_CALL(cudaMallocAsync, (void **pointer, size_t size, CUstream stream),
             cuMemAllocAsync(place(pointer), size, stream))
RUNTIME_CALL(cudaFree, (void *pointer), pointer ? cuMemFree_v2(address(pointer)) : CUDA_SUCCESS)
RUNTIME_CALL(cudaFreeAsync, (void *pointer, CUstream stream), cuMemFreeAsync(address(pointer), stream))
RUNTIME_CALL(cudaMallocHost, (void **pointer, size_t size), cuMemHostAlloc(pointer, size, 0))
RUNTIME_CALL(cudaHostAlloc, (void **pointer, size_t size, unsigned flags), cuMemHostAlloc(pointer, size, flags))
RUNTIME_CALL(cudaFreeHost, (void *pointer), pointer ? cuMemFreeHost(pointer) : CUDA_SUCCESS)
RUNTIME_CALL(cudaHostRegister, (void *pointer, size_t size, unsigned flags), cuMemHostRegister_v2(pointer, size, flags))
RUNTIME_CALL(cudaHostUnregister, (void *pointer), cuMemHostUnregister(pointer))
RUNTIME_CALL(cudaHostGetDevicePointer, (void **mapped, void *pointer, unsigned flags),
             cuMemHostGetDevicePointer_v2(place(mapped), pointer, flags))

// Addresses are unified, so they tell the direction.
RUNTIME_CALL(cudaMemcpy, (void *to, const void *from, size_t len, int), cuMemcpy(address(to), address(from), len))
RUNTIME_CALL(cudaMemcpyAsync, (void *to, const void *from, size_t len, int, CUstream stream),
             cuMemcpyAsync(address(to), address(from), len, stream))
RUNTIME_CALL(cudaMemset, (void *to, int value, size_t len), cuMemsetD8_v2(address(to), value, len))
RUNTIME_CALL(cudaMemsetAsync, (void *to, int value, size_t len, CUstream stream),
             cuMemsetD8Async(address(to), value, len, stream))

RUNTIME_CALL(cudaStreamCreate, (CUstream *stream), cuStreamCreate(stream, 0))
RUNTIME_CALL(cudaStreamCreateWithFlags, (CUstream *stream, unsigned flags), cuStreamCreate(stream, flags))
RUNTIME_CALL(cudaStreamCreateWithPriority, (CUstream *stream, unsigned flags, int priority),
             cuStreamCreateWithPriority(stream, flags, priority))
RUNTIME_CALL(cudaStreamDestroy, (CUstream stream), cuStreamDestroy_v2(stream))
RUNTIME_CALL(cudaStreamQuery, (CUstream stream), cuStreamQuery(stream))
RUNTIME_CALL(cudaStreamSynchronize, (CUstream stream), cuStreamSynchronize(stream))
RUNTIME_CALL(cudaStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags),
             cuStreamWaitEvent(stream, event, flags))

RUNTIME_CALL(cudaEventCreate, (CUevent *event), cuEventCreate(event, 0))
RUNTIME_CALL(cudaEventCreateWithFlags, (CUevent *event, unsigned flags), cuEventCreate(event, flags))
RUNTIME_CALL(cudaEventDestroy, (CUevent event), cuEventDestroy_v2(event))
RUNTIME_CALL(cudaEventRecord, (CUevent event, CUstream stream), cuEventRecord(event, stream))
RUNTIME_CALL(cudaEventQuery, (CUevent event), cuEventQuery(event))
RUNTIME_CALL(cudaEventSynchronize, (CUevent event), cuEventSynchronize(event))
RUNTIME_CALL(cudaEventElapsedTime, (float *milliseconds, CUevent start, CUevent end),
             cuEventElapsedTime(milliseconds, start, end))

RUNTIME_CALL(cudaStreamBeginCapture, (CUstream stream, unsigned mode), cuStreamBeginCapture_v2(stream, mode))
RUNTIME_CALL(cudaStreamEndCapture, (CUstream stream, CUgraph *graph), cuStreamEndCapture(stream, graph))
RUNTIME_CALL(cudaGraphInstantiate, (CUgraphExec *executable, CUgraph graph, unsigned long long flags),
             cuGraphInstantiateWithFlags(executable, graph, flags))
RUNTIME_CALL(cudaGraphLaunch, (CUgraphExec executable, CUstream stream), cuGraphLaunch(executable, stream))
RUNTIME_CALL(cudaGraphDestroy, (CUgraph graph), cuGraphDestroy(graph))
RUNTIME_CALL(cudaGraphExecDestroy, (CUgraphExec executable), cuGraphExecDestroy(executable))
