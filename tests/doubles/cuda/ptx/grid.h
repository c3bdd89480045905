// A launch of a kernel: what the driver hands to a GPU.
#pragma once

#include "../context.h"
#include "program.h"

namespace ptx {

struct Grid {
    Context &context;
    const Program &program;
    Shape blocks, threads;
    unsigned dynamic_shared_len;
    // A lower number goes first, as in CUDA.
    int priority;
    std::vector<char> parameters;

    // The rest is the GPU's.
    uint64_t blocks_started = 0, blocks_resident = 0;
    uint64_t instructions = 0, system_fences = 0, host_accesses = 0;
    bool has_ended = false;
};

// Returns once the grid has ended, which is early if the context fails. Call it without the driver's lock.
void run(Grid &grid);

}  // namespace ptx
