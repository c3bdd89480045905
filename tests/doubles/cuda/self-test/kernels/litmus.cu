// Litmus tests of the memory model. Each is correct as it stands, and wrong once SIM_GPU_WEAKEN takes a label away.
#include "litmus.h"

#define STORE(how, label, word, value) \
    asm volatile("st." how ".u32 [%0], %1; // order: " label ::"l"(&(word)), "r"(value) : "memory")
#define AWAIT(how, label, word, value)                                                               \
    for (unsigned seen = 0; seen < (value);)                                                         \
    asm volatile("ld." how ".u32 %0, [%1]; // order: " label : "=r"(seen) : "l"(&(word)) : "memory")
#define ORDER(instruction, label) asm volatile(instruction "; // order: " label ::: "memory")

// One thread of each block signals or waits for all, so the barriers have to pass the order on.
template <class Signal, class Wait>
__device__ void pass_messages(Channel &channel, unsigned part, Rounds rounds, Signal signal, Wait wait) {
    const bool leads = threadIdx.x == 0;
    for (unsigned round = rounds.first; round <= rounds.last; round++) {
        if (part == sender) {
            if (leads) AWAIT("acquire.sys", "none", channel.received, round - 1);
            __syncthreads();
            for (unsigned i = threadIdx.x; i < rounds.words; i += blockDim.x) channel.data[i] = round;
            ORDER("bar.sync 0", "gather");
            if (leads) signal(round);
        } else {
            if (leads) wait(round);
            ORDER("bar.sync 0", "spread");
            for (unsigned i = threadIdx.x; i < rounds.words; i += blockDim.x)
                channel.stale[threadIdx.x] += channel.data[i] != round;
            __syncthreads();
            if (leads) STORE("release.sys", "none", channel.received, round);
        }
    }
}

#define PASS_MESSAGES(name, signal, wait)                                                       \
    extern "C" __global__ void name(Channel *channel, Part first, Rounds rounds) {              \
        pass_messages(*channel, first + blockIdx.x, rounds, [=](unsigned round) { signal; },    \
                      [=](unsigned round) { wait; });                                           \
    }
#define RELEASE_AND_ACQUIRE(name, scope)                                           \
    PASS_MESSAGES(name, STORE("release." scope, "release", channel->sent, round), \
                  AWAIT("acquire." scope, "acquire", channel->sent, round))

RELEASE_AND_ACQUIRE(at_system_scope, "sys")
RELEASE_AND_ACQUIRE(at_gpu_scope, "gpu")
RELEASE_AND_ACQUIRE(at_block_scope, "cta")

PASS_MESSAGES(by_fences_and_an_atomic,
              ORDER("fence.acq_rel.gpu", "release"); atomicMax(&channel->sent, round),
              AWAIT("relaxed.gpu", "none", channel->sent, round); ORDER("membar.gl", "acquire"))

// The data reaches the host only by cumulativity: through a warp barrier, another block, and then its release.
extern "C" __global__ void through_a_relay(Channel *channel, Part, Rounds rounds) {
    for (unsigned round = rounds.first; round <= rounds.last && threadIdx.x < 32; round++) {
        if (blockIdx.x == 0) {
            AWAIT("acquire.sys", "none", channel->received, round - 1);
            for (unsigned i = threadIdx.x; i < rounds.words; i += 32) channel->data[i] = round;
            ORDER("bar.warp.sync -1", "gather");
            if (threadIdx.x == 0) STORE("release.gpu", "release", channel->relayed, round);
        } else if (threadIdx.x == 0) {
            AWAIT("acquire.gpu", "none", channel->relayed, round);
            STORE("release.sys", "relay", channel->sent, round);
        }
    }
}

// Two blocks each store and then load the other's word. With the fences, at least one sees the other's store.
extern "C" __global__ void store_buffering(volatile unsigned *words, unsigned *seen) {
    words[2 * blockIdx.x] = 1;
    ORDER("fence.sc.gpu", "between");
    seen[blockIdx.x] = words[2 * (1 - blockIdx.x)];
}

// Both halves of the word hold the same rising count.
extern "C" __global__ void count_up(volatile unsigned long long *word, unsigned last) {
    for (unsigned count = 1; count <= last; count++) *word = count * 0x100000001ull;
}

extern "C" __global__ void watch_count(volatile unsigned long long *word, unsigned last, unsigned *faults) {
    for (unsigned before = 0; before < last;) {
        const unsigned long long now = *word;
        if (unsigned(now) != now >> 32 || unsigned(now) < before) atomicAdd(faults, 1);
        before = unsigned(now);
    }
}

extern "C" __global__ void store_weakly_and_wait(unsigned *word, volatile unsigned *released) {
    asm volatile("st.u32 [%0], 1;" ::"l"(word));
    while (!*released) __nanosleep(100);
}
