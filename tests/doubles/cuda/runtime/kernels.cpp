// What nvcc's generated code calls: it registers each fat binary and its kernels, and launches them for <<<>>>.
// A module is loaded at the first launch from it, as CUDA's lazy loading does.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "runtime.h"

struct dim3 {
    unsigned x, y, z;
};

namespace {

struct FatBinaryWrapper {
    int magic, version;
    const char *data;
};

struct FatBinaryHeader {
    uint32_t magic;
    uint16_t version, header_len;
    uint64_t len;
};

struct ImageHeader {
    uint16_t kind, version;
    uint32_t header_len;
    uint64_t len;
    uint32_t unused[6];
    uint64_t flags;
};

constexpr uint32_t fat_binary_magic = 0xBA55ED50;
constexpr uint16_t ptx_kind = 1;
// By LZ4 or by Zstandard.
constexpr uint64_t compressed = 0x2000 | 0x8000;

struct Kernel {
    FatBinaryWrapper *binary;
    const char *name;
};

struct Configuration {
    dim3 blocks, threads;
    size_t shared_len;
    CUstream stream;
};

std::mutex mutex;
// By the address of the kernel's stub on the host.
auto &kernels = *new std::map<const void *, Kernel>;
auto &modules = *new std::map<std::pair<FatBinaryWrapper *, CUcontext>, CUmodule>;
// A launch's arguments may hold launches of their own.
thread_local std::vector<Configuration> configurations;

std::string ptx_of(const FatBinaryWrapper &binary) {
    FatBinaryHeader header;
    memcpy(&header, binary.data, sizeof header);
    const char *next = binary.data + header.header_len, *end = next + header.len;
    while (header.magic == fat_binary_magic && next < end) {
        ImageHeader image;
        memcpy(&image, next, sizeof image);
        next += image.header_len;
        if (image.kind == ptx_kind && !(image.flags & compressed)) return {next, strnlen(next, image.len)};
        next += image.len;
    }
    fputs("simulated GPU: this program has no PTX in plain text: build it with nvcc --no-compress\n", stderr);
    abort();
}

CUresult find_function(const void *stub, CUfunction &function) {
    std::unique_lock lock(mutex);
    auto found = kernels.find(stub);
    if (found == kernels.end()) return cudaErrorInvalidDeviceFunction;
    const Kernel kernel = found->second;
    CUcontext context;
    if (CUresult failure = cuCtxGetCurrent(&context)) return failure;
    CUmodule &known = modules[{kernel.binary, context}];
    if (!known)
        if (CUresult failure = cuModuleLoadData(&known, ptx_of(*kernel.binary).c_str())) return failure;
    const CUmodule module = known;
    lock.unlock();
    return cuModuleGetFunction(&function, module, kernel.name);
}

CUresult launch(const void *stub, dim3 blocks, dim3 threads, void **parameters, size_t shared_len, CUstream stream) {
    CUfunction function;
    if (CUresult failure = find_function(stub, function)) return failure;
    if (shared_len > UINT32_MAX) return cudaErrorInvalidConfiguration;
    CUresult result = cuLaunchKernel(function, blocks.x, blocks.y, blocks.z, threads.x, threads.y, threads.z,
                                     unsigned(shared_len), stream, parameters, nullptr);
    return result == CUDA_ERROR_INVALID_VALUE ? cudaErrorInvalidConfiguration : result;
}

}  // namespace

RUNTIME_CALL(cudaLaunchKernel,
             (const void *stub, dim3 blocks, dim3 threads, void **parameters, size_t shared_len, CUstream stream),
             launch(stub, blocks, threads, parameters, shared_len, stream))

// CUDA 13 launches in two steps. The stub serves as the kernel's handle.
RUNTIME_CALL(__cudaGetKernel, (const void **kernel, const void *stub), (*kernel = stub, CUDA_SUCCESS))
RUNTIME_CALL(__cudaLaunchKernel,
             (const void *stub, dim3 blocks, dim3 threads, void **parameters, size_t shared_len, CUstream stream),
             launch(stub, blocks, threads, parameters, shared_len, stream))

extern "C" {

FatBinaryWrapper *__cudaRegisterFatBinary(FatBinaryWrapper *binary) { return binary; }
void __cudaRegisterFatBinaryEnd(FatBinaryWrapper *) {}
char __cudaInitModule(FatBinaryWrapper *) { return true; }

void __cudaUnregisterFatBinary(FatBinaryWrapper *binary) {
    std::lock_guard lock(mutex);
    std::erase_if(kernels, [&](const auto &kernel) { return kernel.second.binary == binary; });
    std::erase_if(modules, [&](const auto &module) { return module.first.first == binary; });
}

// The further arguments are unused.
void __cudaRegisterFunction(FatBinaryWrapper *binary, const void *stub, char *, const char *name) {
    std::lock_guard lock(mutex);
    kernels[stub] = {binary, name};
}

// Kernels have their __device__ variables, but no call here reaches them from the host.
void __cudaRegisterVar() {}

unsigned __cudaPushCallConfiguration(dim3 blocks, dim3 threads, size_t shared_len, CUstream stream) {
    configurations.push_back({blocks, threads, shared_len, stream});
    return 0;
}

CUresult __cudaPopCallConfiguration(dim3 *blocks, dim3 *threads, size_t *shared_len, CUstream *stream) {
    if (configurations.empty()) return noted(cudaErrorInvalidConfiguration);
    const Configuration last = configurations.back();
    configurations.pop_back();
    *blocks = last.blocks;
    *threads = last.threads;
    *shared_len = last.shared_len;
    *stream = last.stream;
    return CUDA_SUCCESS;
}

}  // extern "C"
