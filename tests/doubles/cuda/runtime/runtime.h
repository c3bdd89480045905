// A thin CUDA runtime on top of the driver's public calls.
//
// Its handles, flags and error codes have the same values as the driver's, so the driver's types stand in for them.
#pragma once

#include "../cuda_api.h"

constexpr CUresult cudaErrorInvalidConfiguration = CUresult(9);
constexpr CUresult cudaErrorInvalidDeviceFunction = CUresult(98);

// Keeps an error for cudaGetLastError.
CUresult noted(CUresult result);
// Starts the driver, and makes the first device's context current if this thread has none.
CUresult ensure_context();

template <class Call> CUresult in_context(Call call) {
    CUresult result = ensure_context();
    return noted(result == CUDA_SUCCESS ? call() : result);
}

#define RUNTIME_CALL(name, parameters, driver_call)     \
    extern "C" CUresult name parameters {               \
        return in_context([&] { return driver_call; }); \
    }
