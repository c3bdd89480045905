// How streams carry out OpenSHMEM's calls: each is a launch. Include <shmemx.cuh> instead.
#ifndef PERSICA_SHMEM_STREAMS_CUH
#define PERSICA_SHMEM_STREAMS_CUH

#include "device.cuh"

namespace persica {
namespace shmem {

struct Step {
    enum Verb { put, get, put_signal, signal, wait, quiet, sync, barrier } verb;
    void *dest;
    const void *source;
    size_t len;
    int pe;
    bool waits;
    uint64_t *word, value;
    // The signal's operation, or the comparison.
    int how;
};

constexpr unsigned threads = 256, most_blocks = 128;
constexpr size_t bytes_a_block = 64 << 10;

// One kernel for all, since loading another while a wait is running could block behind that wait.
template <class Scope> __global__ void __launch_bounds__(threads) take(const Step step) {
    const size_t share = (step.len / gridDim.x + 15) / 16 * 16, skip = blockIdx.x * share;
    const size_t len = blockIdx.x + 1 < gridDim.x ? share : step.len - skip;
    const char *const dest = static_cast<char *>(step.dest) + skip, *const source =
                                                                        static_cast<const char *>(step.source) + skip;
    switch (step.verb) {
    // No block moves its share unless the whole is sound.
    case Step::put:
        if (step.len != 0 && is_sound(step.dest, step.len, step.pe))
            transfer<Scope>(true, source, dest, len, step.pe, step.waits);
        break;
    case Step::get:
        if (step.len != 0 && is_sound(step.source, step.len, step.pe))
            transfer<Scope>(false, dest, source, len, step.pe, step.waits);
        break;
    case Step::put_signal:
        put_and_signal<Scope>(step.dest, step.source, step.len, step.word, step.value, step.how, step.pe, step.waits);
        break;
    case Step::signal: update(step.word, step.value, step.how, step.pe); break;
    case Step::wait: wait_until<Scope>(step.word, step.how, step.value); break;
    case Step::quiet: quiet<Scope>(); break;
    case Step::sync: sync<Scope>(SHMEM_TEAM_WORLD); break;
    case Step::barrier: barrier_all<Scope>(); break;
    }
}

// A template, so that only a program that uses it has the kernel.
template <class Scope = Block> void enqueue(Step step, cudaStream_t stream) {
    const size_t wanted = step.len / bytes_a_block;
    const unsigned blocks = wanted < 1 ? 1 : wanted < most_blocks ? unsigned(wanted) : most_blocks;
    if (step.verb == Step::put_signal && blocks > 1) {
        step.verb = Step::put;
        enqueue<Scope>(step, stream);
        step.verb = Step::put_signal, step.len = 0;
        return enqueue<Scope>(step, stream);
    }
    take<Scope><<<blocks, step.verb == Step::signal ? 1 : threads, 0, stream>>>(step);
    require(cudaGetLastError());
}

template <class T>
__global__ void __launch_bounds__(threads)
    take_reduction(shmem_team_t team, T *dest, const T *source, size_t count, Operator op) {
    reduce<Block>(team, dest, source, count, op);
}

template <class T>
int enqueue_reduction(shmem_team_t team, T *dest, const T *source, size_t count, Operator op, cudaStream_t stream) {
    take_reduction<<<1, threads, 0, stream>>>(team, dest, source, count, op);
    require(cudaGetLastError());
    return 0;
}

} // namespace shmem
} // namespace persica

#endif
