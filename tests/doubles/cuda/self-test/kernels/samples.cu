// Kernels for the self-test.
#include "samples.h"

__device__ __forceinline__ unsigned thread_in_block() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

extern "C" __global__ void __launch_bounds__(32) nothing() {}

extern "C" __global__ void number_threads(unsigned *numbers) {
    unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    unsigned n = block * blockDim.x * blockDim.y * blockDim.z + thread_in_block();
    if (blockIdx.z < gridDim.z) numbers[n] += n + 1;
}

extern "C" __global__ void echo(char small, Mixed mixed, unsigned long long large, Mixed *result) {
    mixed.letter += small;
    mixed.wide += large;
    *result = mixed;
}

// Each block sums its threads' numbers in a tree, which goes wrong if a barrier lets a thread through early.
extern "C" __global__ void sum_block(unsigned *sums) {
    __shared__ unsigned partial[1024];
    partial[threadIdx.x] = threadIdx.x + blockIdx.x;
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x % 3 == 0) __nanosleep(1);
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

extern "C" __global__ void vote(unsigned in_favour, int *results) {
    bool mine = threadIdx.x < in_favour;
    int count = __syncthreads_count(mine), any = __syncthreads_or(mine), all = __syncthreads_and(mine);
    int *row = results + 3 * threadIdx.x;
    row[0] = count, row[1] = any != 0, row[2] = all != 0;
}

extern "C" __global__ void leave_early(unsigned *stayed) {
    if (threadIdx.x >= 32) return;
    __syncthreads();
    atomicAdd(stayed, 1u);
}

extern "C" __global__ void diverge() {
    if (threadIdx.x == 0) __syncthreads();
    else __syncthreads_or(1);
}

extern "C" __global__ void forget_barrier(unsigned *saw_first_thread) {
    __shared__ volatile unsigned word;
    if (threadIdx.x == 0) word = blockIdx.x + 1;
    else if (threadIdx.x == 32 && word == blockIdx.x + 1) atomicAdd(saw_first_thread, 1u);
}

// Passes a token up the block, so each thread spins while another has to run.
extern "C" __global__ void relay(volatile unsigned *token) {
    while (*token != threadIdx.x) __nanosleep(20);
    *token = threadIdx.x + 1;
}

extern "C" __global__ void raise_then_await(volatile unsigned *raised, volatile unsigned *awaited) {
    if (raised) *raised = 1;
    __threadfence_system();
    while (awaited && !*awaited) __nanosleep(100);
}

extern "C" __global__ void copy_vectors(uint4 *to, const uint4 *from, unsigned count) {
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) to[i] = from[i];
}

extern "C" __global__ void keep_reading(unsigned *word, volatile unsigned *reads, volatile unsigned *stop) {
    while (!*stop) *reads = *reads + *word;
}

extern "C" __global__ void add(unsigned *word, unsigned amount) { atomicAdd(word, amount); }

template <class Word> __device__ void try_atomics(Word *word, Word unit, Word *old) {
    atomicExch(word, 12 * unit);
    *old++ = atomicAdd(word, unit);
    *old++ = atomicAnd(word, 7 * unit);
    *old++ = atomicOr(word, 3 * unit);
    *old++ = atomicXor(word, 9 * unit);
    *old++ = atomicMin(word, 6 * unit);
    *old++ = atomicMax(word, 15 * unit);
    *old++ = atomicCAS(word, 2 * unit, unit);
    *old++ = atomicCAS(word, 15 * unit, 4 * unit);
    *old++ = atomicExch(word, Word(0));
}

extern "C" __global__ void each_atomic(unsigned long long *word, unsigned *narrow, unsigned long long *wide) {
    __shared__ unsigned shared_word;
    try_atomics(&shared_word, 1u << 28, narrow);
    try_atomics(word, 1ull << 60, wide);
}

extern "C" __global__ void trap_one_thread() {
    __syncthreads();
    if (threadIdx.x == 5) __trap();
    __syncthreads();
}

// Passes a token down the block with no sleep, so lanes of one warp spin on each other.
extern "C" __global__ void relay_down(volatile unsigned *token) {
    while (*token != blockDim.x - 1 - threadIdx.x) {}
    *token = blockDim.x - threadIdx.x;
}

extern "C" __global__ void lock_and_add(unsigned *lock, unsigned *sum) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    ++*sum;
    __threadfence();
    atomicExch(lock, 0);
}

extern "C" __global__ void spin(volatile unsigned *raised, volatile unsigned *awaited) {
    *raised = 1;
    while (!*awaited) {}
}

// Each block notes its grid's tag in the order of their starts, and then holds its place until it is released.
extern "C" __global__ void note_start(unsigned *starts, volatile unsigned *tags, unsigned tag,
                                      volatile unsigned *released) {
    const unsigned turn = atomicAdd(starts, 1);
    tags[turn] = tag;
    while (*released <= turn) __nanosleep(100);
}

extern "C" __global__ void use_the_warp(WarpResults *results) {
    const unsigned lane = threadIdx.x % 32, value = 100 + threadIdx.x;
    WarpResults &mine = results[threadIdx.x];
    // The lanes arrive apart.
    if (lane % 3 == 0) __nanosleep(1);
    mine.from_third = __shfl_sync(~0u, value, 3, 8);
    mine.from_below = __shfl_up_sync(~0u, value, 2, 16);
    mine.from_above = __shfl_down_sync(~0u, value, 5);
    mine.from_neighbour = __shfl_xor_sync(~0u, value, 1);
    mine.ballot = __ballot_sync(~0u, lane % 4 == 1);
    mine.alike = __match_any_sync(~0u, lane / 8);
    if (lane >= 16) return;
    mine.all = __all_sync(~0u, lane < 16), mine.any = __any_sync(0xFFFF, lane == 20);
}

extern "C" __global__ void converge(unsigned *masks) {
    if (threadIdx.x % 2) masks[threadIdx.x] = __activemask();
    __syncwarp();
    masks[32 + threadIdx.x] = __activemask();
}

extern "C" __global__ void leave_a_lane_waiting() {
    if (threadIdx.x == 0) __syncwarp(3);
    __syncthreads();
}

__device__ unsigned scale = 3;
__constant__ unsigned offsets[4] = {10, 20, 30, 40};

__device__ __noinline__ unsigned sum_of(const unsigned *words, unsigned count) {
    unsigned sum = 0;
    for (unsigned i = 0; i < count; i++) sum += words[i];
    return sum;
}

__device__ __noinline__ Mixed grow(Mixed mixed, unsigned count) {
    unsigned own[8];
    for (unsigned i = 0; i < count; i++) own[i] = mixed.narrow[i % 3];
    mixed.wide += sum_of(own, count);
    return mixed;
}

// `sum_of` gets local, shared and global memory, and the lanes call it from different places.
extern "C" __global__ void call_functions(Mixed mixed, unsigned *sums) {
    extern __shared__ unsigned numbers[];
    const unsigned n = threadIdx.x;
    numbers[n] = n;
    __syncthreads();
    if (n % 2) sums[n] = unsigned(grow(mixed, n % 8).wide) + offsets[n % 4];
    else sums[n] = sum_of(numbers, n) * sum_of(&scale, 1);
}

extern "C" __global__ void overrun_shared_memory(unsigned index, unsigned *word) {
    __shared__ volatile unsigned words[8];
    words[index] = 1;
    *word = words[0];
}
