// What PGAS layers build on: strides, accumulates, messages, blocks of one rank, and ending the job.
#include "test.h"

static Rank me;

static void strides_may_run_backwards(void) {
    const persica_axis backwards = {3, -1, 2};
    char text[4] = "abc", fetched[6] = "-----";
    FAILS(OUT_OF_RANGE, persica_queue_put_strided(me.queue, persica_in_region(me.source, 1), me.to, 1, &backwards, 1));
    OK(persica_queue_put_strided(me.queue, persica_bytes(text + 2), me.to, 1, &backwards, 1));
    OK(persica_queue_flush_rank(me.queue, me.peer));
    OK(persica_queue_start_get_bytes(me.queue, me.to, fetched, 5));
    OK(persica_queue_flush_rank(me.queue, me.peer));
    ASSERT(memcmp(fetched, "c\0b\0a", 5) == 0);
    OK(persica_queue_get_strided(me.queue, me.to, persica_bytes(fetched + 3), 1, &backwards, 1));
    ASSERT(memcmp(fetched, "cabca", 5) == 0);
}

static void elements_accumulate(void) {
    const double terms[2] = {1.5, -2};
    const persica_axis apart = {2, 8, 16};
    const persica_remote to = persica_handle_at(me.peer_target, 64);
    double sums[3];
    OK(persica_queue_accumulate(me.queue, persica_bytes(terms), to, 2, PERSICA_ELEMENT_DOUBLE, PERSICA_OPERATOR_SUM));
    OK(persica_queue_accumulate_strided(me.queue, persica_bytes(terms), to, 8, &apart, 1, PERSICA_ELEMENT_DOUBLE,
                                        PERSICA_OPERATOR_SUM));
    meet(me);
    OK(persica_region_read(me.target, 64, sums, sizeof sums));
    ASSERT(sums[0] == 3 && sums[1] == -2 && sums[2] == -2);
}

static void a_message_arrives(void) {
    static char message[PERSICA_MAX_MESSAGE_LEN];
    const persica_limits at_once = persica_timeout(0);
    size_t len;
    int sender;
    OK(persica_queue_send(me.queue, me.peer, "hello", 6, NULL));
    OK(persica_job_receive(me.job, NULL, message, &len, &sender));
    ASSERT(len == 6 && sender == me.peer && strcmp(message, "hello") == 0);
    FAILS(TIMED_OUT, persica_job_receive(me.job, &at_once, message, &len, NULL));
}

static void a_rank_allocates_alone(void) {
    persica_heap *heap;
    size_t offset;
    OK(persica_heap_create(me.job, 4096, persica_host(), &heap));
    if (me.rank == 0) {
        OK(persica_heap_alloc_alone(heap, 4096, &offset));
        FAILS(HEAP_FULL, persica_heap_alloc_alone(heap, 1, &offset));
        OK(persica_heap_free_alone(heap, 0));
    }
    OK(persica_heap_alloc(heap, 4096, &offset));
    persica_heap_destroy(heap);
}

static void a_rank_ends_the_job(void) {
    // Rank 1 has come out of every earlier call.
    if (me.rank == 1) OK(persica_queue_signal(me.queue, me.signal, persica_add(1)));
    if (me.rank == 0) OK(persica_signal_wait(me.arrived, persica_at_least(1), NULL, NULL));
    if (me.rank == 0) OK(persica_job_end(me.job, 7));
    FAILS(ENDED, persica_job_barrier(me.job, NULL));
    ASSERT(persica_error_rank() == 0 && persica_error_end_status() == 7);
}

int main(void) {
    me = set_up();
    strides_may_run_backwards();
    elements_accumulate();
    a_message_arrives();
    a_rank_allocates_alone();
    a_rank_ends_the_job();
    destroy_all(me);
    return 0;
}
