// Launching the kernels of kernels/*.cu, which `make doubles` compiles.
#pragma once

#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

#include "harness.h"

struct dim3 {
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    unsigned x, y, z;
};

inline CUmodule load_text(const std::string &ptx) {
    CUmodule module;
    OK(cuModuleLoadData(&module, ptx.c_str()));
    return module;
}

inline std::string sample_ptx(const std::string &name = "samples") {
    std::ostringstream text;
    CHECK(bool(text << std::ifstream("target/doubles/kernels/" + name + ".ptx").rdbuf()));
    return text.str();
}

inline CUmodule load_samples() { return load_text(sample_ptx()); }

inline CUfunction kernel(const char *name, CUmodule module = load_samples()) {
    CUfunction function;
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

template <class... Values>
CUresult launch(CUfunction function, dim3 grid, dim3 block, CUstream stream, Values... values) {
    void *parameters[] = {&values..., nullptr};
    return cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, stream, parameters,
                          nullptr);
}

// Launches on the NULL stream, and waits.
template <class... Values> void run(CUfunction function, dim3 grid, dim3 block, Values... values) {
    OK(launch(function, grid, block, nullptr, values...));
    OK(cuCtxSynchronize());
}

template <class... Values> void run(const char *sample, dim3 grid, dim3 block, Values... values) {
    run(kernel(sample), grid, block, values...);
}

template <class T> T *pinned(size_t count = 1) {
    return reinterpret_cast<T *>(pinned_memory(count * sizeof(T), 0));
}

inline CUdeviceptr zeroed_word() {
    CUdeviceptr word = device_memory(8);
    OK(cuMemsetD8_v2(word, 0, 8));
    OK(cuStreamSynchronize(nullptr));
    return word;
}

inline unsigned read_word(CUdeviceptr address) {
    unsigned word = 0;
    OK(cuMemcpyDtoH_v2(&word, address, sizeof word));
    return word;
}

using Flag = volatile unsigned *;
constexpr Flag no_flag = nullptr;

inline void await(Flag flag) {
    while (!*flag) std::this_thread::yield();
}

// A thread that has this one's context.
inline std::thread in_context(std::function<void()> body) {
    CUcontext context;
    OK(cuCtxGetCurrent(&context));
    return std::thread([=] {
        OK(cuCtxSetCurrent(context));
        body();
    });
}

// Captures what `issue` puts on the stream.
inline CUgraphExec record(CUstream stream, const std::function<void()> &issue) {
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    issue();
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}
