// Standing limits, polls that name their senders, what a team makes, and read-only regions.
#include "test.h"

static Rank me;

static void read_only(void) {
    static const char text[] = "constant";
    char copy[sizeof text];
    persica_region *regions[2], *refused;
    FAILS(INVALID, persica_region_register(me.job, (void *)text, sizeof text, persica_host(), &refused));
    SAYS("read-only");
    OK(persica_region_register_read_only(me.job, text, sizeof text, persica_host(), &regions[0]));
    FAILS(INVALID, persica_region_write(regions[0], 0, text, 1));
    OK(persica_region_alloc_read_only(me.job, sizeof text, persica_host(), &regions[1]));
    OK(persica_region_write(regions[1], 0, text, sizeof text));
    ASSERT(!persica_handle_is_read_only(me.peer_target));
    for (int index = 0; index < 2; index++) {
        persica_handles *handles;
        OK(persica_handles_exchange(me.job, regions[index], &handles));
        const persica_handle *theirs = persica_handles_get(handles, me.peer);
        memset(copy, 0, sizeof copy);
        OK(persica_queue_get_bytes(me.queue, persica_handle_at(theirs, 0), copy, sizeof copy));
        ASSERT(strcmp(copy, text) == 0 && persica_handle_is_read_only(theirs));
        FAILS(INVALID, persica_queue_put(me.queue, me.from, persica_handle_at(theirs, 0), 8));
        meet(me);
        persica_handles_destroy(handles);
        persica_region_destroy(regions[index]);
    }
}

static void senders(void) {
    int nobody = 2;
    bool done = true;
    OK(persica_job_poll_from(me.job, &me.peer, 1));
    FAILS(NO_SUCH_RANK, persica_job_poll_from(me.job, &nobody, 1));
    FAILS(INVALID, persica_job_poll_from(me.job, NULL, 1));
    FAILS(INVALID, persica_job_limit_waits(NULL, NULL));
    OK(persica_signal_test_from(me.arrived, persica_equal(1), &me.peer, 1, &done, NULL));
    ASSERT(!done);
    OK(persica_signal_test_from(me.arrived, persica_equal(0), &me.peer, 1, &done, NULL));
    ASSERT(done);
    FAILS(NO_SUCH_RANK, persica_signal_test_from(me.arrived, persica_equal(1), &nobody, 1, &done, NULL));
}

static void teams(void) {
    int reversed[] = {1, 0};
    persica_limits brief = persica_timeout(MILLISECOND);
    persica_team *team;
    persica_signals *signals;
    persica_heap *heap;
    size_t block;
    OK(persica_team_create(me.job, reversed, 2, 0, &team));
    OK(persica_team_signals(team, 1, persica_host(), &signals));
    OK(persica_team_heap(team, 4096, persica_host(), &heap));
    ASSERT(persica_handle_rank(persica_heap_handle(heap, 0)) == 1);
    OK(persica_queue_signal(me.queue, persica_signals_on(signals, me.rank, 0), persica_add(1)));
    OK(persica_signals_wait_next(signals, NULL, NULL));
    if (me.rank == 0) {
        OK(persica_team_limit_waits(team, &brief));
        FAILS(TIMED_OUT, persica_team_barrier(team));
        OK(persica_heap_limit_waits(heap, &brief));
        FAILS(TIMED_OUT, persica_heap_alloc(heap, 8, &block));
        OK(persica_job_limit_waits(me.job, &brief));
        FAILS(TIMED_OUT, persica_team_barrier(persica_job_world(me.job)));
        OK(persica_job_limit_waits(me.job, NULL));
    }
    meet(me);
    persica_signals_destroy(signals), persica_heap_destroy(heap), persica_team_destroy(team);
}

int main(void) {
    me = set_up();
    read_only();
    senders();
    teams();
    tear_down(me);
    return 0;
}
