// Each device's primary context, which is the only kind simulated.
#pragma once

#include <bitset>

#include "driver.h"

constexpr int max_devices = 16;

struct CUctx_st {
    CUdevice device = 0;
    unsigned retained = 0;
    // The devices that have enabled peer access to this one.
    std::bitset<max_devices> open_to;
    // Once work has failed, the rest is skipped, and calls in this context return the same error.
    // Running kernels read it without the lock, and stop.
    std::atomic<CUresult> sticky_error{CUDA_SUCCESS};

    void require_healthy() const { require(sticky_error == CUDA_SUCCESS, sticky_error); }
};
using Context = CUctx_st;

// This thread's context. Refuses if it has none, or that one is destroyed or has failed.
Context &current_context();
