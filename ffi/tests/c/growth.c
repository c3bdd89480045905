// Structs from a later header work while their new fields are zero, and are refused otherwise.
#include "test.h"

static Rank me;

static void limits_can_grow(void) {
    struct {
        persica_limits limits;
        uint64_t later;
    } grown = {persica_timeout(MILLISECOND), 0};
    grown.limits.size = sizeof grown;
    FAILS(TIMED_OUT, persica_signal_wait(me.arrived, persica_equal(9), &grown.limits, NULL));
    grown.later = UINT64_C(1) << 63;
    FAILS(VERSION, persica_signal_wait(me.arrived, persica_equal(9), &grown.limits, NULL));
    SAYS("persica_limits sets fields that this library lacks");
    FAILS(VERSION, persica_queue_flush(me.queue, &grown.limits));
    FAILS(VERSION, persica_job_barrier(me.job, &grown.limits));
}

static void queue_options_can_grow(void) {
    persica_queue *queue;
    struct {
        persica_queue_options options;
        uint64_t later;
    } grown = {{sizeof grown, 1}, 0};
    OK(persica_queue_create_with(me.job, &grown.options, &queue));
    OK(persica_queue_put(queue, me.from, me.to, 8));
    OK(persica_queue_flush(queue, NULL));
    persica_queue_destroy(queue);
    grown.later = 1;
    FAILS(VERSION, persica_queue_create_with(me.job, &grown.options, &queue));
    grown.options.size = 8;
    FAILS(INVALID, persica_queue_create_with(me.job, &grown.options, &queue));
}

static void entries_can_grow(void) {
    persica_chain *chain;
    struct {
        persica_entry entry;
        uint64_t later[3];
    } grown[] = {{persica_entry_put(me.from, persica_row(8), me.to, persica_row(8)), {0}},
                 {persica_entry_signal(me.signal, persica_set(5)), {0}}};
    grown[0].entry.size = grown[1].entry.size = sizeof *grown;
    OK(persica_chain_prepare(me.job, &grown[0].entry, 2, &chain));
    OK(persica_chain_start(chain));
    OK(persica_signal_wait(me.arrived, persica_equal(5), NULL, NULL));
    ASSERT(holds(me.target, 0, 8, me.peer, 0));
    persica_chain_destroy(chain);

    grown[1].later[2] = 1;
    FAILS(BAD_ENTRY, persica_chain_prepare(me.job, &grown[0].entry, 2, &chain));
    ASSERT(persica_error_entry() == 1 && persica_error_cause() == PERSICA_ERROR_VERSION);
}

static void a_size_that_no_release_has_is_refused(size_t size) {
    persica_chain *chain;
    persica_limits limits = persica_timeout(0);
    persica_entry entry = persica_entry_fence();
    limits.size = entry.size = size;
    FAILS(INVALID, persica_queue_flush(me.queue, &limits));
    SAYS("sizeof(persica_limits)");
    FAILS(BAD_ENTRY, persica_chain_prepare(me.job, &entry, 1, &chain));
    SAYS("sizeof(persica_entry)");
}

int main(void) {
    me = set_up();
    limits_can_grow();
    queue_options_can_grow();
    entries_can_grow();
    a_size_that_no_release_has_is_refused(0);
    a_size_that_no_release_has_is_refused(39);
    a_size_that_no_release_has_is_refused(SIZE_MAX);
    tear_down(me);
    return 0;
}
