// The goals' operations on NVSHMEM 3, which is started from a unique id and so needs no launcher.
#include <nvshmem.h>
#include <nvshmemx.h>

#include "probe.cuh"

__global__ void rally(Boxes *boxes, int peer, bool serves, uint64_t first, uint64_t end) {
    for (uint64_t turn = first + 1; turn <= end; turn++) {
        if (!serves) nvshmem_signal_wait_until(&boxes->signal, NVSHMEM_CMP_GE, turn);
        nvshmem_uint64_put_signal_nbi(boxes->inbox, boxes->outbox, 1, &boxes->signal, turn, NVSHMEM_SIGNAL_SET, peer);
        if (serves) nvshmem_signal_wait_until(&boxes->signal, NVSHMEM_CMP_GE, turn);
    }
    nvshmem_quiet();
}

__global__ void put_windows(Boxes *boxes, int peer, uint64_t count) {
    for (; count > 0; count--) {
        nvshmem_uint64_put_nbi(boxes->inbox + threadIdx.x, boxes->outbox + threadIdx.x, 1, peer);
        __syncthreads();
        if (threadIdx.x == 0) nvshmem_quiet();
        __syncthreads();
    }
}

static void join(const Rank &rank) {
    // Both ranks are on this host, so nothing needs to listen beyond it.
    setenv("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo", true);
    setenv("NVSHMEM_REMOTE_TRANSPORT", "none", true);
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
    nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
    if (rank.me == 0) REQUIRE(nvshmemx_get_uniqueid(&id) == 0);
    id = rank.value_of(0, id);
    REQUIRE(nvshmemx_set_attr_uniqueid_args(rank.me, rank.count, &id, &attributes) == 0);
    REQUIRE(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes) == 0);
}

int main(int argc, char **argv) {
    const Rank rank = start(argc, argv);
    join(rank);
    Boxes *boxes = static_cast<Boxes *>(nvshmem_align(alignof(Boxes), sizeof(Boxes)));
    REQUIRE(boxes != nullptr);
    int peer = rank.peer;
    bool serves = rank.serves();

    // NVSHMEM asks that a kernel which waits be launched collectively.
    time_latency(rank, "kernel-latency", boxes, [&](uint64_t first, uint64_t end) {
        void *arguments[] = {&boxes, &peer, &serves, &first, &end};
        REQUIRE(nvshmemx_collective_launch(reinterpret_cast<void *>(rally), 1, 1, arguments, 0, rank.stream) == 0);
    });
    time_latency(rank, "stream-latency", boxes, [&](uint64_t first, uint64_t end) {
        for (uint64_t turn = first + 1; turn <= end; turn++) {
            if (!serves) nvshmemx_signal_wait_until_on_stream(&boxes->signal, NVSHMEM_CMP_GE, turn, rank.stream);
            nvshmemx_putmem_signal_on_stream(boxes->inbox, boxes->outbox, sizeof(uint64_t), &boxes->signal, turn,
                                             NVSHMEM_SIGNAL_SET, peer, rank.stream);
            if (serves) nvshmemx_signal_wait_until_on_stream(&boxes->signal, NVSHMEM_CMP_GE, turn, rank.stream);
        }
    });
    time_rate(rank, boxes, [&](uint64_t first, uint64_t end) {
        put_windows<<<1, window, 0, rank.stream>>>(boxes, peer, end - first);
    });

    nvshmem_free(boxes);
    nvshmem_finalize();
    return finish(rank);
}
