// Checking a launch, and copying its parameters.
#include <cstring>

#include "capture.h"
#include "module.h"
#include "ptx/grid.h"

namespace {

constexpr uint64_t max_shared_bytes = 48 << 10;

bool fits(ptx::Shape shape, ptx::Shape most) {
    return shape.x - 1 < most.x && shape.y - 1 < most.y && shape.z - 1 < most.z;
}

struct Launch {
    std::shared_ptr<const ptx::Program> program;
    ptx::Shape blocks, threads;
    unsigned shared_bytes;
    std::vector<char> parameters;
};

std::vector<char> copy_parameters(const ptx::Program &program, void **parameters) {
    std::vector<char> bytes(program.parameter_len);
    for (size_t i = 0; i < program.parameters.size(); i++) {
        require(parameters && parameters[i]);
        memcpy(&bytes[program.parameters[i].offset], parameters[i], program.parameters[i].len);
    }
    return bytes;
}

Mark enqueue_kernel(Stream &stream, std::shared_ptr<const Launch> launch) {
    Work work;
    work.is_kernel = true;
    work.run = [launch, &stream] {
        ptx::Grid grid{stream.context,       *launch->program, launch->blocks,    launch->threads,
                       launch->shared_bytes, stream.priority,  launch->parameters};
        ptx::run(grid);
        return stream.context.sticky_error.load();
    };
    counters.launches++;
    return stream.enqueue(std::move(work));
}

}  // namespace

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream_handle, void **parameters, void **extra) {
    return call([&](Lock &lock) {
        current_context();
        auto stream = await_turn(lock, stream_handle);
        Function function = find_function(handle);
        require(function.context == &stream->context, CUDA_ERROR_INVALID_HANDLE);
        require(!(parameters && extra));
        if (extra) die("the `extra` argument of cuLaunchKernel is not simulated");
        const ptx::Program &program = *function.program;
        ptx::Shape blocks{grid_x, grid_y, grid_z}, threads{block_x, block_y, block_z};
        require(fits(blocks, {INT32_MAX, 65535, 65535}) && fits(threads, {1024, 1024, 64}));
        require(threads.count() <= program.max_threads);
        require(uint64_t(program.shared_len) + shared_bytes <= max_shared_bytes);

        auto launch = std::make_shared<const Launch>(
            Launch{function.program, blocks, threads, shared_bytes, copy_parameters(program, parameters)});
        auto replay = [=](Stream &on) {
            find_function(handle);
            enqueue_kernel(on, launch);
        };
        if (!captured(*stream, replay)) end_launch(lock, enqueue_kernel(*stream, launch));
    });
}
