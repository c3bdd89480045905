// What the C tests share. Each is a program for two ranks, which tests/scripts/install runs on shared memory and on
// TCP, with the simulated GPU and under AddressSanitizer.
#ifndef TEST_H
#define TEST_H

#define _POSIX_C_SOURCE 200809L
#include <persica.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void require(bool holds, const char *what, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: %s\n  the last failure was %d: %s\n", file, line, what, persica_error_cause(),
            persica_error_message());
    _Exit(EXIT_FAILURE);
}

#define ASSERT(condition) require(condition, #condition, __FILE__, __LINE__)
#define OK(call) require((call) == PERSICA_OK, #call, __FILE__, __LINE__)
#define FAILS(code, call) require((call) == PERSICA_ERROR_##code, #call " gives " #code, __FILE__, __LINE__)
#define SAYS(text) ASSERT(strstr(persica_error_message(), text))

enum { LEN = 256, SIGNALS = 2 };
#define MILLISECOND 1000000u

// A rank with a source of known bytes, and a target that the other rank writes.
typedef struct {
    persica_job *job;
    int rank, peer;
    persica_region *source, *target;
    persica_handles *targets;
    const persica_handle *peer_target;
    persica_signals *signals;
    persica_queue *queue;
    // The starts of the source and of the peer's target, and signal 0 of the peer and of this rank.
    persica_local from, arrived;
    persica_remote to, signal;
} Rank;

static inline uint8_t source_byte(int rank, size_t offset) { return (uint8_t)(1 + 100 * rank + offset); }

static inline Rank set_up_in(persica_memory memory) {
    Rank me;
    OK(persica_job_join(NULL, &me.job));
    ASSERT(persica_job_size(me.job) == 2);
    me.rank = persica_job_rank(me.job);
    me.peer = 1 - me.rank;
    OK(persica_region_alloc(me.job, LEN, memory, &me.source));
    OK(persica_region_alloc(me.job, LEN, memory, &me.target));
    uint8_t bytes[LEN];
    for (size_t offset = 0; offset < LEN; offset++) bytes[offset] = source_byte(me.rank, offset);
    OK(persica_region_write(me.source, 0, bytes, LEN));
    OK(persica_handles_exchange(me.job, me.target, &me.targets));
    OK(persica_signals_create(me.job, SIGNALS, &me.signals));
    OK(persica_queue_create(me.job, &me.queue));
    me.peer_target = persica_handles_get(me.targets, me.peer);
    me.from = persica_region_at(me.source, 0);
    me.to = persica_handle_at(me.peer_target, 0);
    me.signal = persica_signals_on(me.signals, me.peer, 0);
    me.arrived = persica_signals_get(me.signals, 0);
    return me;
}

static inline Rank set_up(void) { return set_up_in(persica_host()); }

// Afterwards, both ranks see what both queues have done.
static inline void meet(Rank me) {
    OK(persica_queue_flush(me.queue, NULL));
    OK(persica_job_barrier(me.job, NULL));
}

// The job goes first, since objects may be destroyed in any order.
static inline void destroy_all(Rank me) {
    persica_job_destroy(me.job);
    persica_region_destroy(me.source);
    persica_region_destroy(me.target);
    persica_signals_destroy(me.signals);
    persica_handles_destroy(me.targets);
    persica_queue_destroy(me.queue);
}

static inline void tear_down(Rank me) {
    meet(me);
    destroy_all(me);
}

// Whether the `len` bytes at `offset` are those that the source of `rank` starts with at `source_offset`.
static inline bool holds(const persica_region *region, size_t offset, size_t len, int rank, size_t source_offset) {
    uint8_t bytes[LEN];
    OK(persica_region_read(region, offset, bytes, len));
    for (size_t index = 0; index < len; index++)
        if (bytes[index] != source_byte(rank, source_offset + index)) return false;
    return true;
}

static inline bool is_zero(const persica_region *region, size_t offset, size_t len) {
    uint8_t bytes[LEN], zeros[LEN] = {0};
    OK(persica_region_read(region, offset, bytes, len));
    return memcmp(bytes, zeros, len) == 0;
}

// For tests in which every operation is to be refused.
static inline void assert_that_nothing_moved(Rank me) {
    uint64_t value;
    meet(me);
    OK(persica_signal_value(me.arrived, &value));
    ASSERT(value == 0 && is_zero(me.target, 0, LEN) && holds(me.source, 0, LEN, me.rank, 0));
}

#endif
