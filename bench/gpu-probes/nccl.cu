// On NCCL: the ping-pong in stream order, as a send and a receive, and allreduces of doubles. It needs two GPUs.
#include <nccl.h>

#include "probe.cuh"

#define NCCL(call) require_nccl(call, #call)

static void require_nccl(ncclResult_t result, const char *what) {
    if (result != ncclSuccess) fprintf(stderr, "NCCL: %s\n", ncclGetErrorString(result));
    require(result == ncclSuccess, what);
}

static ncclComm_t join(const Rank &rank) {
    // Both ranks are on this host, so nothing needs to listen beyond it.
    setenv("NCCL_SOCKET_IFNAME", "lo", true);
    setenv("NCCL_IB_DISABLE", "1", true);
    ncclUniqueId id = {};
    ncclComm_t communicator;
    if (rank.me == 0) NCCL(ncclGetUniqueId(&id));
    NCCL(ncclCommInitRank(&communicator, rank.count, rank.value_of(0, id), rank.me));
    return communicator;
}

static void time_allreduce(const Rank &rank, ncclComm_t communicator, size_t bytes) {
    const size_t count = bytes / sizeof(double);
    std::vector<double> values(count, rank.me + 1);
    double *terms, *sums;
    CUDA(cudaMalloc(&terms, bytes));
    CUDA(cudaMalloc(&sums, bytes));
    CUDA(cudaMemcpy(terms, values.data(), bytes, cudaMemcpyHostToDevice));
    CUDA(cudaDeviceSynchronize());
    rank.meet();
    const uint64_t iterations = std::max<uint64_t>(1, rank.iterations / (1 + (bytes >> 20)));
    const double seconds = time_batches(rank, iterations, [&](uint64_t first, uint64_t end) {
        for (; first < end; first++)
            NCCL(ncclAllReduce(terms, sums, count, ncclFloat64, ncclSum, communicator, rank.stream));
    });
    CUDA(cudaMemcpy(values.data(), sums, bytes, cudaMemcpyDeviceToHost));
    REQUIRE(size_t(std::count(values.begin(), values.end(), 3.0)) == count);
    if (rank.serves()) printf("allreduce %zu %.6g\n", bytes, seconds * 1e6);
    CUDA(cudaFree(terms));
    CUDA(cudaFree(sums));
}

int main(int argc, char **argv) {
    const Rank rank = start(argc, argv);
    REQUIRE(rank.count == 2);
    const ncclComm_t communicator = join(rank);
    Boxes *boxes;
    CUDA(cudaMalloc(&boxes, sizeof *boxes));

    time_latency(rank, "stream-latency", boxes, [&](uint64_t first, uint64_t end) {
        for (; first < end; first++) {
            if (!rank.serves()) NCCL(ncclRecv(boxes->inbox, 1, ncclUint64, rank.peer, communicator, rank.stream));
            NCCL(ncclSend(boxes->outbox, 1, ncclUint64, rank.peer, communicator, rank.stream));
            if (rank.serves()) NCCL(ncclRecv(boxes->inbox, 1, ncclUint64, rank.peer, communicator, rank.stream));
        }
    });

    for (size_t bytes : {8, 4 << 10, 64 << 10}) time_allreduce(rank, communicator, bytes);
    for (int size = 3; size < argc; size++) time_allreduce(rank, communicator, strtoull(argv[size], nullptr, 10));

    NCCL(ncclCommDestroy(communicator));
    return finish(rank);
}
