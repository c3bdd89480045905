// The goals' operations with no library: loads and stores on the other GPU's memory, and the driver's copies.
// Nothing is checked and no wait can end early, so this is about as fast as the hardware goes.
#include "probe.cuh"

static __device__ uint64_t load(const uint64_t &word) { return *static_cast<const volatile uint64_t *>(&word); }

static __device__ void store(uint64_t &word, uint64_t value) { *static_cast<volatile uint64_t *>(&word) = value; }

static __device__ void put_signal(const Boxes *mine, Boxes *theirs, uint64_t turn) {
    store(theirs->inbox[0], load(mine->outbox[0]));
    asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(&theirs->signal), "l"(turn) : "memory");
}

static __device__ void wait_for(const Boxes *mine, uint64_t turn) {
    for (uint64_t seen = 0; seen < turn;)
        asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(seen) : "l"(&mine->signal) : "memory");
}

__global__ void rally(const Boxes *mine, Boxes *theirs, bool serves, uint64_t first, uint64_t end) {
    for (uint64_t turn = first + 1; turn <= end; turn++) {
        if (!serves) wait_for(mine, turn);
        put_signal(mine, theirs, turn);
        if (serves) wait_for(mine, turn);
    }
}

__global__ void put_signal_once(const Boxes *mine, Boxes *theirs, uint64_t turn) { put_signal(mine, theirs, turn); }

__global__ void wait_once(const Boxes *mine, uint64_t turn) { wait_for(mine, turn); }

__global__ void put_windows(const Boxes *mine, Boxes *theirs, uint64_t count) {
    for (; count > 0; count--) {
        store(theirs->inbox[threadIdx.x], load(mine->outbox[threadIdx.x]));
        __syncthreads();
        if (threadIdx.x == 0) __threadfence_system();
        __syncthreads();
    }
}

// Collective: the peer's counterpart of an allocation.
template <class T> static T *of_peer(const Rank &rank, T *mine) {
    if (rank.count == 1) return mine;
    cudaIpcMemHandle_t handle;
    CUDA(cudaIpcGetMemHandle(&handle, mine));
    void *theirs;
    CUDA(cudaIpcOpenMemHandle(&theirs, rank.value_of(rank.peer, handle), cudaIpcMemLazyEnablePeerAccess));
    return static_cast<T *>(theirs);
}

// Copies from rank 0's GPU to rank 1's, in GB/s.
static void time_copies(const Rank &rank, size_t len) {
    unsigned char *mine;
    CUDA(cudaMalloc(&mine, len));
    CUDA(cudaMemset(mine, 1 + rank.me, len));
    CUDA(cudaDeviceSynchronize());
    unsigned char *theirs = of_peer(rank, mine);
    if (rank.serves()) {
        // Batches of a GiB at most, which take a few milliseconds on NVLink.
        const uint64_t copies = std::max<uint64_t>(1, std::min<uint64_t>(rank.iterations, (1 << 30) / len));
        const double seconds = time_batches(rank, copies, [&](uint64_t first, uint64_t end) {
            for (; first < end; first++) CUDA(cudaMemcpyAsync(theirs, mine, len, cudaMemcpyDefault, rank.stream));
        });
        printf("copy %zu %.6g\n", len, len / seconds / 1e9);
    }
    rank.meet();
    std::vector<unsigned char> found(len);
    CUDA(cudaMemcpy(found.data(), mine, len, cudaMemcpyDeviceToHost));
    REQUIRE(found == std::vector<unsigned char>(len, 1));
}

int main(int argc, char **argv) {
    const Rank rank = start(argc, argv);
    Boxes *mine;
    CUDA(cudaMalloc(&mine, sizeof *mine));
    Boxes *theirs = of_peer(rank, mine);

    time_latency(rank, "kernel-latency", mine, [&](uint64_t first, uint64_t end) {
        rally<<<1, 1, 0, rank.stream>>>(mine, theirs, rank.serves(), first, end);
    });
    time_latency(rank, "stream-latency", mine, [&](uint64_t first, uint64_t end) {
        for (uint64_t turn = first + 1; turn <= end; turn++) {
            if (!rank.serves()) wait_once<<<1, 1, 0, rank.stream>>>(mine, turn);
            put_signal_once<<<1, 1, 0, rank.stream>>>(mine, theirs, turn);
            if (rank.serves()) wait_once<<<1, 1, 0, rank.stream>>>(mine, turn);
        }
    });
    time_rate(rank, mine, [&](uint64_t first, uint64_t end) {
        put_windows<<<1, window, 0, rank.stream>>>(mine, theirs, end - first);
    });
    for (int index = 3; index < argc && rank.count == 2; index++) {
        const size_t len = strtoull(argv[index], nullptr, 10);
        REQUIRE(len > 0);
        time_copies(rank, len);
    }
    rank.meet();
    return finish(rank);
}
