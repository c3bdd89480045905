// The ping-pong in stream order on NCCL, as a send and a receive. It needs two GPUs.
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

    NCCL(ncclCommDestroy(communicator));
    return finish(rank);
}
