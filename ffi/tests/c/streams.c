// GPU memory, operations in stream order, and twins.
#include "test.h"

static Rank me;

static void operations_run_in_order(const persica_stream *stream) {
    persica_remote second = persica_signals_on(me.signals, me.peer, 1);
    OK(persica_stream_put(stream, me.from, me.to, 8));
    OK(persica_stream_fence(stream));
    OK(persica_stream_put_signal(stream, persica_region_at(me.source, 40), me.to, 4, me.signal, persica_add(1)));
    OK(persica_stream_signal(stream, second, persica_add(1)));
    OK(persica_stream_flush(stream));
    OK(persica_stream_get(stream, me.to, persica_region_at(me.source, 100), 4));
    OK(persica_stream_wait_next(stream, me.signals));
    OK(persica_stream_synchronize(stream));
    ASSERT(holds(me.target, 0, 4, me.peer, 40) && holds(me.target, 4, 4, me.peer, 4));
    ASSERT(holds(me.source, 100, 4, me.rank, 40));
}

static void a_chain_starts(const persica_stream *stream) {
    persica_chain *chain;
    persica_chain_twin twin = {0};
    persica_entry entries[] = {
        persica_entry_put(me.from, persica_row(8), persica_handle_at(me.peer_target, 64), persica_rows(4, 2, 16)),
        persica_entry_signal(me.signal, persica_add(10)),
    };
    OK(persica_chain_prepare(me.job, entries, 2, &chain));
    OK(persica_twin_of_chain(chain, &twin));
    OK(persica_stream_start(stream, chain));
    OK(persica_stream_wait(stream, me.arrived, persica_at_least(11)));
    OK(persica_stream_synchronize(stream));
    ASSERT(twin.id != 0 && holds(me.target, 80, 4, me.peer, 4));
    persica_chain_destroy(chain);
}

// Within a host, a step asks nothing of the proxy once the GPU knows its twins.
static void signals_on_the_gpu_pace_an_exchange(void) {
    persica_signals *arrived;
    persica_stream *stream;
    persica_chain *chain;
    persica_entry entries[2];
    persica_remote total = persica_handle_at(me.peer_target, 136);
    uint64_t before = 0, after = 0, value = 0;
    int step;
    FAILS(INVALID, persica_stream_create_on(me.job, -1, &stream));
    OK(persica_stream_create_on(me.job, 0, &stream));
    OK(persica_signals_create_in(me.job, 1, persica_gpu(0), &arrived));
    entries[0] = persica_entry_put(me.from, persica_row(8), persica_handle_at(me.peer_target, 128), persica_row(8));
    entries[1] = persica_entry_signal(persica_signals_on(arrived, me.peer, 0), persica_add(1));
    OK(persica_chain_prepare(me.job, entries, 2, &chain));
    for (step = 0; step < 3; step++) {
        OK(persica_stream_atomic(stream, total, persica_atomic64(PERSICA_ATOMIC_ADD, 5)));
        OK(persica_stream_flush(stream));
        OK(persica_stream_exchange(stream, chain, arrived));
        OK(persica_stream_synchronize(stream));
        before = after;
        OK(persica_job_cpu_work(me.job, &after, NULL));
    }
    ASSERT(after > 0 && (after == before) == (strcmp(getenv("PERSICA_TRANSPORT"), "shm") == 0));
    OK(persica_region_read(me.target, 136, &value, sizeof value));
    ASSERT(value == 15 && holds(me.target, 128, 8, me.peer, 0));
    OK(persica_signal_wait(persica_signals_get(arrived, 0), persica_at_least(3), NULL, &value));
    ASSERT(value == 3);
    OK(persica_job_barrier(me.job, NULL));
    persica_stream_destroy(stream);
    persica_chain_destroy(chain);
    persica_signals_destroy(arrived);
    OK(persica_job_close_mappings(me.job));
}

static void twins_name_their_places(void) {
    persica_region_twin source, target, set, first, second;
    persica_handle_twin place, signal;
    OK(persica_twin_of_local(persica_region_at(me.source, 24), &source));
    OK(persica_twin_of_local(persica_region_at(me.target, 0), &target));
    ASSERT(source.offset == 24 && source.id != target.id);
    OK(persica_twin_of_signals(me.signals, &set));
    OK(persica_twin_of_local(me.arrived, &first));
    OK(persica_twin_of_local(persica_signals_get(me.signals, 1), &second));
    ASSERT(first.id == set.id && second.id == set.id && second.offset > first.offset);
    OK(persica_twin_of_remote(persica_handle_at(me.peer_target, 32), &place));
    OK(persica_twin_of_remote(persica_signals_on(me.signals, me.peer, 1), &signal));
    ASSERT(place.offset == 32 && signal.offset == second.offset && signal.id != place.id);
}

static void a_timeout_fails_only_its_own_stream(const persica_stream *first) {
    persica_stream *stream;
    persica_stream_twin twin, first_twin;
    persica_limits limits = persica_timeout(MILLISECOND);
    OK(persica_stream_from_raw(me.job, persica_stream_raw(first), &stream));
    ASSERT(persica_stream_raw(first) && persica_stream_raw(stream) == persica_stream_raw(first));
    OK(persica_twin_of_stream(stream, &twin));
    OK(persica_twin_of_stream(first, &first_twin));
    ASSERT(twin.id != first_twin.id);
    OK(persica_stream_limit_waits(stream, &limits));
    OK(persica_stream_wait(stream, me.arrived, persica_equal(0)));
    FAILS(TIMED_OUT, persica_stream_synchronize(stream));
    FAILS(TIMED_OUT, persica_stream_check(stream));
    persica_stream_destroy(stream);
    OK(persica_stream_check(first));
}

int main(void) {
    int ordinal = -1;
    persica_memory memory;
    persica_stream *stream;
    me = set_up_in(persica_gpu(0));
    OK(persica_job_local_gpu(me.job, &ordinal));
    OK(persica_region_memory(me.source, &memory));
    ASSERT(ordinal == 0 && memory.kind == PERSICA_MEMORY_GPU && memory.ordinal == 0);

    OK(persica_stream_create(me.job, &stream));
    operations_run_in_order(stream);
    a_chain_starts(stream);
    signals_on_the_gpu_pace_an_exchange();
    twins_name_their_places();
    a_timeout_fails_only_its_own_stream(stream);
    persica_stream_destroy(stream);
    tear_down(me);
    return 0;
}
