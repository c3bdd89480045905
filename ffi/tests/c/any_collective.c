// Collective calls as values: waited for, started, and on the GPU.
#include "test.h"

static Rank me;
static const persica_team *world;

static void every_kind_is_made(void) {
    const int32_t mine[4] = {me.rank + 1, 10, 100, 1000 * me.rank};
    int32_t into[4] = {0};
    const size_t uneven[2] = {1, 3}, sent[2][2] = {{1, 3}, {0, 2}}, received[2][2] = {{1, 0}, {3, 2}};
    persica_collective call = persica_collective_of(PERSICA_COLLECTIVE_BARRIER, persica_bytes(mine),
                                                    persica_bytes(into), 2, PERSICA_ELEMENT_INT32);
    OK(persica_team_call(world, &call));
    call.kind = PERSICA_COLLECTIVE_REDUCE, call.root = 1;
    OK(persica_team_call(world, &call));
    ASSERT(into[0] == 3 * me.rank && into[1] == 20 * me.rank);
    call.kind = PERSICA_COLLECTIVE_BROADCAST;
    OK(persica_team_call(world, &call));
    ASSERT(into[0] == 3 && into[1] == 20 && into[2] == 0);
    call.kind = PERSICA_COLLECTIVE_REDUCE_SCATTER;
    OK(persica_team_call(world, &call));
    ASSERT(me.rank == 0 ? into[1] == 20 : into[1] == 1000);
    call.from_counts = uneven;
    OK(persica_team_call(world, &call));
    ASSERT(me.rank == 0 ? into[0] == 3 : into[0] == 20 && into[2] == 1000);
    call.kind = PERSICA_COLLECTIVE_ALLGATHER;
    FAILS(INVALID, persica_team_call(world, &call));
    SAYS("into_counts");
    call.from_counts = NULL, call.into_counts = uneven;
    OK(persica_team_call(world, &call));
    ASSERT(into[0] == 1 && into[1] == 2 && into[3] == 100);
    call.kind = PERSICA_COLLECTIVE_ALL_TO_ALL, call.from_counts = sent[me.rank], call.into_counts = received[me.rank];
    int32_t wide[5] = {0};
    call.into = persica_bytes(wide);
    OK(persica_team_call(world, &call));
    ASSERT(me.rank == 0 ? wide[0] == 1 && wide[1] == 0 : wide[0] == 10 && wide[3] == 2 && wide[4] == 10);
    FAILS(INVALID, persica_team_call(world, NULL));
}

static void a_call_is_started(void) {
    // 1.5 and 3 in half precision.
    uint16_t half = 0x3e00;
    persica_pending *pending;
    bool is_done = false;
    const persica_collective sum = persica_collective_of(PERSICA_COLLECTIVE_ALLREDUCE, persica_bytes(&half),
                                                         persica_bytes(&half), 1, PERSICA_ELEMENT_FLOAT16);
    OK(persica_team_start(world, &sum, &pending));
    OK(persica_pending_wait(pending));
    OK(persica_pending_test(pending, &is_done));
    ASSERT(is_done && half == 0x4200);
    persica_pending_destroy(pending);
}

static void a_call_is_enqueued(void) {
    persica_gpu_team *team;
    persica_stream *stream;
    persica_gpu_team_twin twin;
    persica_collective gather = persica_collective_of(PERSICA_COLLECTIVE_ALLGATHER, persica_in_region(me.source, 8),
                                                      persica_in_region(me.target, 0), 3, PERSICA_ELEMENT_UINT64);
    OK(persica_gpu_team_create(world, 0, 1 << 20, &team));
    OK(persica_stream_create_on(me.job, 0, &stream));
    OK(persica_twin_of_gpu_team(team, stream, &twin));
    OK(persica_gpu_team_enqueue(team, &gather, stream));
    OK(persica_stream_synchronize(stream));
    ASSERT(twin.id != 0 && holds(me.target, 0, 24, 0, 8) && holds(me.target, 24, 24, 1, 8));
    gather.from = persica_bytes(&twin);
    FAILS(INVALID, persica_gpu_team_enqueue(team, &gather, stream));
    persica_gpu_team_destroy(team);
    persica_stream_destroy(stream);
}

static void kernels_get_a_pointer_only_to_mapped_memory(void) {
    void *data;
    OK(persica_handle_gpu_data(me.peer_target, 0, &data));
    ASSERT((data != NULL) == (strcmp(getenv("PERSICA_TRANSPORT"), "shm") == 0));
}

int main(void) {
    me = set_up_in(persica_gpu(0));
    world = persica_job_world(me.job);
    every_kind_is_made();
    a_call_is_started();
    a_call_is_enqueued();
    kernels_get_a_pointer_only_to_mapped_memory();
    tear_down(me);
    return 0;
}
