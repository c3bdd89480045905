// A null pointer in any one argument is an error that says so, and moves nothing.
#include "test.h"

// Another failure comes first, so that an old message cannot pass for the new one.
#define GIVES(result, call) (persica_handles_get(me.targets, 9), ASSERT((call) == (result)), SAYS("null"))
#define REFUSED(call) GIVES(PERSICA_ERROR_INVALID, call)
// A call that makes an object also clears its output.
#define UNMADE(output, call) (output = (void *)&me, REFUSED(call), ASSERT(output == NULL))

static Rank me;
static const persica_local no_local = {NULL, 0};
static const persica_remote no_remote = {NULL, 0};
static uint64_t word;
static bool done;

static int never_gathers(const void *mine, void *all, size_t len, void *context) {
    (void)mine, (void)all, (void)len, (void)context;
    abort();
}

static void settings_and_jobs(void) {
    persica_settings *settings;
    const char *value;
    REFUSED(persica_settings_create(NULL));
    REFUSED(persica_settings_from_env(NULL));
    OK(persica_settings_create(&settings));
    REFUSED(persica_settings_set(NULL, "timeout", "1"));
    REFUSED(persica_settings_set(settings, NULL, "1"));
    REFUSED(persica_settings_set(settings, "timeout", NULL));
    REFUSED(persica_settings_get(NULL, "timeout", &value));
    REFUSED(persica_settings_get(settings, NULL, &value));
    REFUSED(persica_settings_get(settings, "timeout", NULL));
    GIVES(false, persica_settings_is_launched(NULL));
    persica_settings_destroy(settings);

    persica_job *job;
    persica_job_id id = {{0}};
    int ordinal;
    REFUSED(persica_job_join(NULL, NULL));
    REFUSED(persica_job_make_id(NULL));
    UNMADE(job, persica_job_join_by_id(NULL, NULL, 0, 1, &job));
    REFUSED(persica_job_join_by_id(NULL, &id, 0, 1, NULL));
    UNMADE(job, persica_job_join_by_all_gather(NULL, NULL, NULL, 0, 1, &job));
    REFUSED(persica_job_join_by_all_gather(NULL, never_gathers, NULL, 0, 1, NULL));
    GIVES(-1, persica_job_rank(NULL));
    GIVES(-1, persica_job_size(NULL));
    REFUSED(persica_job_local_gpu(NULL, &ordinal));
    REFUSED(persica_job_local_gpu(me.job, NULL));
    REFUSED(persica_job_close_mappings(NULL));
    REFUSED(persica_job_cpu_work(NULL, NULL, NULL));
    REFUSED(persica_job_barrier(NULL, NULL));
}

static void regions_and_handles(void) {
    persica_region *region;
    persica_memory memory;
    persica_handle_bytes bytes;
    UNMADE(region, persica_region_alloc(NULL, 8, persica_host(), &region));
    REFUSED(persica_region_alloc(me.job, 8, persica_host(), NULL));
    UNMADE(region, persica_region_register(NULL, &word, 8, persica_host(), &region));
    FAILS(INVALID, persica_region_register(me.job, NULL, 8, persica_host(), &region));
    SAYS("at 0x0");
    REFUSED(persica_region_register(me.job, &word, 8, persica_host(), NULL));
    GIVES(NULL, persica_region_data(NULL));
    GIVES(0, persica_region_len(NULL));
    REFUSED(persica_region_memory(NULL, &memory));
    REFUSED(persica_region_memory(me.source, NULL));
    REFUSED(persica_region_handle(NULL, &bytes));
    REFUSED(persica_region_handle(me.source, NULL));
    REFUSED(persica_region_read(NULL, 0, &word, 8));
    REFUSED(persica_region_read(me.source, 0, NULL, 8));
    REFUSED(persica_region_write(NULL, 0, &word, 8));
    REFUSED(persica_region_write(me.source, 0, NULL, 8));

    persica_handle *handle;
    persica_handles *handles;
    persica_path *path;
    OK(persica_region_handle(me.source, &bytes));
    UNMADE(handle, persica_handle_attach(NULL, &bytes, &handle));
    UNMADE(handle, persica_handle_attach(me.job, NULL, &handle));
    REFUSED(persica_handle_attach(me.job, &bytes, NULL));
    GIVES(-1, persica_handle_rank(NULL));
    GIVES(0, persica_handle_len(NULL));
    UNMADE(handles, persica_handles_exchange(NULL, me.source, &handles));
    UNMADE(handles, persica_handles_exchange(me.job, NULL, &handles));
    REFUSED(persica_handles_exchange(me.job, me.source, NULL));
    GIVES(NULL, persica_handles_get(NULL, 0));
    UNMADE(path, persica_path_find(NULL, me.peer_target, &path));
    UNMADE(path, persica_path_find(me.source, NULL, &path));
    REFUSED(persica_path_find(me.source, me.peer_target, NULL));
    persica_counters *counters;
    UNMADE(counters, persica_counters_read(NULL, &counters));
    REFUSED(persica_counters_read(me.job, NULL));
    persica_counters_destroy(NULL);
}

// Every operation has a queue or stream and a remote end, and most have a local one.
static void operations(persica_queue *queue, persica_stream *stream, persica_local local, persica_remote remote) {
    persica_shape row = persica_row(8);
    persica_atomic add = persica_atomic64(PERSICA_ATOMIC_ADD, 1);
    REFUSED(persica_queue_put(queue, local, remote, 8));
    REFUSED(persica_queue_get(queue, remote, local, 8));
    REFUSED(persica_queue_put_signal(queue, local, remote, 8, me.signal, persica_add(1)));
    REFUSED(persica_queue_put_block(queue, local, row, remote, row));
    REFUSED(persica_queue_get_block(queue, remote, row, local, row));
    REFUSED(persica_queue_fetch_atomic_into(queue, remote, add, local));
    REFUSED(persica_stream_put(stream, local, remote, 8));
    REFUSED(persica_stream_get(stream, remote, local, 8));
    REFUSED(persica_stream_put_signal(stream, local, remote, 8, me.signal, persica_add(1)));
    if (!local.owner) return;
    REFUSED(persica_queue_put_bytes(queue, "12345678", remote, 8));
    REFUSED(persica_queue_get_bytes(queue, remote, &word, 8));
    REFUSED(persica_queue_signal(queue, remote, persica_add(1)));
    REFUSED(persica_queue_atomic(queue, remote, add));
    REFUSED(persica_queue_fetch_atomic(queue, remote, add, &word));
    REFUSED(persica_stream_signal(stream, remote, persica_add(1)));
    REFUSED(persica_stream_atomic(stream, remote, persica_atomic64(PERSICA_ATOMIC_ADD, 1)));
}

static void queues_and_tickets(void) {
    persica_queue *queue;
    UNMADE(queue, persica_queue_create(NULL, &queue));
    REFUSED(persica_queue_create(me.job, NULL));
    UNMADE(queue, persica_queue_create_with(NULL, NULL, &queue));
    REFUSED(persica_queue_create_with(me.job, NULL, NULL));
    REFUSED(persica_queue_put_bytes(me.queue, NULL, me.to, 8));
    REFUSED(persica_queue_get_bytes(me.queue, me.to, NULL, 8));
    REFUSED(persica_queue_put_signal(me.queue, me.from, me.to, 8, no_remote, persica_add(1)));
    REFUSED(persica_queue_signal(me.queue, persica_signals_on(NULL, 0, 0), persica_add(1)));
    REFUSED(persica_queue_fetch_atomic(me.queue, me.to, persica_atomic64(PERSICA_ATOMIC_ADD, 1), NULL));
    REFUSED(persica_queue_fence(NULL));
    REFUSED(persica_queue_flush(NULL, NULL));
    REFUSED(persica_queue_flush_local(NULL));
    for (size_t page = 0, null = 0; null < 5; null++) {
        queue = null == 0 ? NULL : me.queue;
        const persica_region *region = null == 1 ? NULL : me.source;
        const persica_handle *handle = null == 2 ? NULL : me.peer_target;
        const size_t *local = null == 3 ? NULL : &page, *remote = null == 4 ? NULL : &page;
        REFUSED(persica_queue_put_pages(queue, region, local, handle, remote, 1, 8));
        REFUSED(persica_queue_get_pages(queue, handle, remote, region, local, 1, 8));
    }

    persica_ticket *ticket;
    UNMADE(ticket, persica_ticket_create(NULL, &ticket));
    REFUSED(persica_ticket_create(me.queue, NULL));
    OK(persica_ticket_create(me.queue, &ticket));
    REFUSED(persica_ticket_test(NULL, &done));
    REFUSED(persica_ticket_test(ticket, NULL));
    REFUSED(persica_ticket_wait(NULL, NULL));
    persica_ticket_destroy(ticket);
}

static void signals_and_chains(void) {
    persica_signals *signals;
    persica_limits limits = persica_timeout(0);
    limits.sender_count = 1;
    UNMADE(signals, persica_signals_create(NULL, 1, &signals));
    UNMADE(signals, persica_signals_create_in(NULL, 1, persica_host(), &signals));
    REFUSED(persica_signals_create(me.job, 1, NULL));
    REFUSED(persica_signals_wait_next(NULL, NULL, NULL));
    REFUSED(persica_signal_wait(no_local, persica_equal(0), NULL, NULL));
    REFUSED(persica_signal_wait(me.arrived, persica_equal(0), &limits, NULL));
    REFUSED(persica_signal_test(persica_signals_get(NULL, 0), persica_equal(0), &done, NULL));
    REFUSED(persica_signal_test(me.arrived, persica_equal(0), NULL, NULL));
    REFUSED(persica_signal_value(no_local, &word));
    REFUSED(persica_signal_value(me.arrived, NULL));

    persica_chain *chain;
    persica_entry entry = persica_entry_signal(me.signal, persica_add(1));
    UNMADE(chain, persica_chain_prepare(NULL, &entry, 1, &chain));
    UNMADE(chain, persica_chain_prepare(me.job, NULL, 1, &chain));
    REFUSED(persica_chain_prepare(me.job, &entry, 1, NULL));
    entry.remote = no_remote;
    GIVES(PERSICA_ERROR_BAD_ENTRY, persica_chain_prepare(me.job, &entry, 1, &chain));
    GIVES(NULL, persica_chain_plan(NULL));
    REFUSED(persica_chain_start(NULL));
    REFUSED(persica_chain_wait(NULL, NULL));
    REFUSED(persica_chain_wait_local(NULL));
}

static void streams_and_twins(persica_stream *stream) {
    persica_stream *other;
    persica_chain *chain;
    OK(persica_chain_prepare(me.job, NULL, 0, &chain));
    UNMADE(other, persica_stream_create(NULL, &other));
    REFUSED(persica_stream_create(me.job, NULL));
    UNMADE(other, persica_stream_create_on(NULL, 0, &other));
    UNMADE(other, persica_stream_from_raw(NULL, NULL, &other));
    REFUSED(persica_stream_from_raw(me.job, NULL, NULL));
    GIVES(NULL, persica_stream_raw(NULL));
    REFUSED(persica_stream_put_signal(stream, me.from, me.to, 8, no_remote, persica_add(1)));
    REFUSED(persica_stream_fence(NULL));
    REFUSED(persica_stream_flush(NULL));
    REFUSED(persica_stream_start(NULL, chain));
    REFUSED(persica_stream_start(stream, NULL));
    REFUSED(persica_stream_wait(NULL, me.arrived, persica_equal(0)));
    REFUSED(persica_stream_wait(stream, no_local, persica_equal(0)));
    REFUSED(persica_stream_wait_next(NULL, me.signals));
    REFUSED(persica_stream_wait_next(stream, NULL));
    REFUSED(persica_stream_exchange(NULL, chain, me.signals));
    REFUSED(persica_stream_exchange(stream, NULL, me.signals));
    REFUSED(persica_stream_exchange(stream, chain, NULL));
    REFUSED(persica_stream_limit_waits(NULL, NULL));
    REFUSED(persica_stream_check(NULL));
    REFUSED(persica_stream_synchronize(NULL));

    REFUSED(persica_twin_of_stream(NULL, &(persica_stream_twin){0}));
    REFUSED(persica_twin_of_stream(stream, NULL));
    REFUSED(persica_twin_of_local(no_local, &(persica_region_twin){0}));
    REFUSED(persica_twin_of_local(me.from, NULL));
    REFUSED(persica_twin_of_remote(no_remote, &(persica_handle_twin){0}));
    REFUSED(persica_twin_of_remote(me.to, NULL));
    REFUSED(persica_twin_of_signals(NULL, &(persica_region_twin){0}));
    REFUSED(persica_twin_of_signals(me.signals, NULL));
    REFUSED(persica_twin_of_chain(NULL, &(persica_chain_twin){0}));
    REFUSED(persica_twin_of_chain(chain, NULL));
    persica_chain_destroy(chain);
}

static void null_is_allowed_where_the_header_says(void) {
    OK(persica_queue_put_bytes(me.queue, NULL, me.to, 0));
    OK(persica_queue_get_bytes(me.queue, me.to, NULL, 0));
    OK(persica_queue_put_pages(me.queue, me.source, NULL, me.peer_target, NULL, 0, 8));
    persica_settings_destroy(NULL), persica_job_destroy(NULL), persica_region_destroy(NULL);
    persica_handle_destroy(NULL), persica_handles_destroy(NULL), persica_path_destroy(NULL);
    persica_queue_destroy(NULL), persica_ticket_destroy(NULL), persica_signals_destroy(NULL);
    persica_chain_destroy(NULL), persica_stream_destroy(NULL);
}

int main(void) {
    persica_stream *stream;
    me = set_up();
    OK(persica_stream_create(me.job, &stream));
    settings_and_jobs();
    regions_and_handles();
    operations(NULL, NULL, me.from, me.to);
    operations(me.queue, stream, no_local, me.to);
    operations(me.queue, stream, me.from, no_remote);
    queues_and_tickets();
    signals_and_chains();
    streams_and_twins(stream);
    null_is_allowed_where_the_header_says();
    OK(persica_stream_synchronize(stream));
    assert_that_nothing_moved(me);
    persica_stream_destroy(stream);
    tear_down(me);
    return 0;
}
