// Modules of PTX, and their kernels.
#pragma once

#include <memory>

#include "context.h"
#include "ptx/program.h"

using ptx::max_threads_per_block;

struct Function {
    Context *context;
    CUmodule module;
    std::shared_ptr<const ptx::Program> program;
};

// Refuses one whose module has been unloaded.
Function find_function(CUfunction handle);
void destroy_modules(Context &context);
