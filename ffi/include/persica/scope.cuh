// The groups of threads that make a call together. Part of persica.cuh.
#ifndef PERSICA_SCOPE_CUH
#define PERSICA_SCOPE_CUH

namespace persica {

// The calling thread acts alone.
struct Thread {
    static constexpr bool is_alone = true;
    // A longer transfer goes to the host's proxy, whose delay is then less than this scope's time for the copy.
    static constexpr unsigned long long longest_copy = 4 << 10;
    static __device__ unsigned index() { return 0; }
    static __device__ unsigned size() { return 1; }
    static __device__ void sync() {}
    static __device__ unsigned long long share(unsigned long long value) { return value; }
    static __device__ bool all(bool holds) { return holds; }
};

// Every thread of the block makes the same call, which then acts once. They share the copying.
struct Block {
    static constexpr bool is_alone = false;
    static constexpr unsigned long long longest_copy = ~0ull;
    static __device__ unsigned index() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
    static __device__ unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
    static __device__ void sync() { __syncthreads(); }

    // Gives every thread the first thread's value, and lets them see what that thread has seen.
    static __device__ unsigned long long share(unsigned long long value) {
        __shared__ unsigned long long shared;
        if (index() == 0) shared = value;
        sync();
        value = shared;
        sync();
        return value;
    }

    // Whether it holds for every thread. Each then sees what the others have seen.
    static __device__ bool all(bool holds) { return __syncthreads_and(holds); }
};

// The same for every thread of a warp. A block's last warp may have fewer than 32.
struct Warp {
    static constexpr bool is_alone = false;
    static constexpr unsigned long long longest_copy = 32 * Thread::longest_copy;
    static __device__ unsigned index() { return Block::index() % 32; }
    static __device__ unsigned size() { return min(32u, Block::size() - Block::index() / 32 * 32); }
    static __device__ unsigned lanes() { return ~0u >> (32 - size()); }
    static __device__ void sync() { __syncwarp(lanes()); }

    static __device__ unsigned long long share(unsigned long long value) {
        // A shuffle alone orders no memory.
        sync();
        return __shfl_sync(lanes(), value, 0);
    }

    static __device__ bool all(bool holds) {
        sync();
        return __all_sync(lanes(), holds);
    }
};

} // namespace persica

#endif
