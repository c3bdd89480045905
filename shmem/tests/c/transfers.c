// Puts, gets and signals.
#include "test.h"

#define VALUE(T, pe, index) ((T)(10 * (pe) + (index) + 1))

#define TRANSFERS(T, N, CALL)                                                                          \
    CASE(families, transfers_##N##_##CALL) {                                                           \
        uint64_t *signal = fresh();                                                                    \
        T *to = (T *)(signal + 2), mine[6], got[12] = {0};                                             \
        for (int index = 0; index < 6; index++) mine[index] = VALUE(T, me, index);                     \
        CALL(N, p, to, mine[5]);                                                                       \
        CALL(N, put, to + 1, mine, 2);                                                                 \
        CALL(N, put_nbi, to + 4, mine + 2, 2);                                                         \
        CALL(N, iput, to + 7, mine, 2, 3, 2);                                                          \
        CALL(N, put_signal, to + 11, mine + 1, 2, signal, 7, SHMEM_SIGNAL_SET);                        \
        CALL(N, put_signal_nbi, to + 14, mine + 3, 2, signal + 1, 9, SHMEM_SIGNAL_ADD);                \
        settle();                                                                                      \
        static const int sources[] = {5, 0, 1, -1, 2, 3, -1, 0, -1, 3, -1, 1, 2, -1, 3, 4, -1};        \
        for (int at = 0; at < 17; at++) CHECK(to[at] == (sources[at] < 0 ? 0 : VALUE(T, previous, sources[at]))); \
        CHECK(signal[0] == 7 && signal[1] == 9);                                                       \
        CHECK(CALL(N, g, to) == mine[5]);                                                              \
        CALL(N, get, got, to + 1, 2);                                                                  \
        CALL(N, iget, got + 3, to + 7, 3, 2, 2);                                                       \
        CHECK(got[0] == mine[0] && got[1] == mine[1] && got[3] == mine[0] && got[6] == mine[3]);       \
        CALL(N, get_nbi, got + 8, to + 4, 2);                                                          \
        settle();                                                                                      \
        CHECK(got[8] == mine[2] && got[9] == mine[3] && !got[2] && !got[4] && !got[7] && !got[10]);    \
    }
#define X(T, N) EVERY_WAY(TRANSFERS, T, N)
RMA_TYPES(X)

#define SIZED(head, N, tail, ...) shmem_##head##N##tail(__VA_ARGS__, next)
#define SIZED_CTX(head, N, tail, ...) shmem_ctx_##head##N##tail(ctx, __VA_ARGS__, ctx_next)

// Whether two elements of `pe` are at `bytes`, `gap` elements apart, with zeros between and after them.
static bool holds_two(const uint8_t *bytes, int pe, int width, int gap) {
    for (int at = 0; at < (gap + 3) * width; at++) {
        int element = at / width, index = element == 0 ? at : element == gap + 1 ? width + at % width : -1;
        if (bytes[at] != (index < 0 ? 0 : VALUE(uint8_t, pe, index))) return false;
    }
    return true;
}

#define SET_UP                                                                        \
    uint8_t(*to)[64] = fresh(), got[3][64] = {{0}};                                   \
    _Alignas(16) uint8_t mine[32];                                                    \
    for (int index = 0; index < 32; index++) mine[index] = VALUE(uint8_t, me, index);

#define DENSE(N, width, CALL)                                                         \
    CASE(families, dense_##N##_##CALL) {                                              \
        SET_UP                                                                        \
        uint64_t *signal = (uint64_t *)to[4];                                         \
        CALL(put, N, , to[0], mine, 2);                                               \
        CALL(put, N, _nbi, to[1], mine, 2);                                           \
        CALL(put, N, _signal, to[2], mine, 2, signal, 1, SHMEM_SIGNAL_ADD);           \
        CALL(put, N, _signal_nbi, to[3], mine, 2, signal, 2, SHMEM_SIGNAL_ADD);       \
        CHECK(shmem_signal_wait_until(signal, SHMEM_CMP_GT, 2) == 3);                 \
        CHECK(holds_two(to[2], previous, width, 0) && holds_two(to[3], previous, width, 0)); \
        settle();                                                                     \
        CHECK(holds_two(to[0], previous, width, 0) && holds_two(to[1], previous, width, 0)); \
        CALL(get, N, , got[0], to[0], 2);                                             \
        CHECK(holds_two(got[0], me, width, 0) && shmem_signal_fetch(signal) == 3);    \
        CALL(get, N, _nbi, got[1], to[1], 2);                                         \
        settle();                                                                     \
        CHECK(holds_two(got[1], me, width, 0));                                       \
    }

#define STRIDED(N, width, CALL)                                                       \
    CASE(families, strided_##N##_##CALL) {                                            \
        SET_UP                                                                        \
        CALL(iput, N, , to[0], mine, 2, 1, 2);                                        \
        settle();                                                                     \
        CALL(iget, N, , got[0], to[0], 1, 2, 2);                                      \
        CHECK(holds_two(to[0], previous, width, 1) && holds_two(got[0], me, width, 0)); \
    }
#define BITS(N) DENSE(N, N / 8, SIZED) DENSE(N, N / 8, SIZED_CTX) STRIDED(N, N / 8, SIZED) STRIDED(N, N / 8, SIZED_CTX)
BITS(8) BITS(16) BITS(32) BITS(64) BITS(128) DENSE(mem, 1, SIZED) DENSE(mem, 1, SIZED_CTX)

// More than a context's stage holds.
enum { LONG = 34000 };
static long static_buffers[2][2 * LONG];

static void fill(long *buffer, int pe, int round) {
    for (long index = 0; index < 2 * LONG; index++) buffer[index] = pe + 16 * round + 1024 * index;
}

static void check(const long *buffer, long count, long stride, int pe, int round) {
    long index = 0;
    while (index < count && buffer[index * stride] == pe + 16 * round + 1024 * index * stride) index++;
    CHECK(index == count);
}

CASE(behaviour, long_transfers_between_all_kinds_of_memory) {
    size_t len = 2 * LONG * sizeof(long);
    long *locals[] = {malloc(len), shmem_malloc(len), static_buffers[0]};
    long *remotes[] = {shmem_malloc(len), static_buffers[1]};
    for (int round = 0; round < 6; round++) {
        long *local = locals[round % 3], *remote = remotes[round % 2];
        // A blocking put has finished with its source.
        fill(local, me, round);
        shmem_long_put(remote, local, LONG, next);
        memset(local, 0, len);
        settle();
        check(remote, LONG, 1, previous, round);
        shmem_long_get(local, remote, LONG, next);
        check(local, LONG, 1, me, round);
        memset(local, 0, len);
        for (long at = 0; at < LONG; at += 1000) shmem_long_get_nbi(local + at, remote + at, 1000, next);
        settle();
        check(local, LONG, 1, me, round);

        fill(local, me, round + 6);
        shmem_long_iput(remote, local, 2, 2, LONG, next);
        memset(local, 0, len);
        settle();
        check(remote, LONG, 2, previous, round + 6);
        shmem_long_iget(local, remote, 2, 2, LONG, next);
        check(local, LONG, 2, me, round + 6);
        CHECK(local[1] == 0 && remote[1] == previous + 16 * round + 1024);
        settle();
    }
    free(locals[0]), shmem_free(locals[1]), shmem_free(remotes[0]);
}

// On one host, static data takes the queue and the heap takes plain stores, which could overtake it.
CASE(behaviour, fences_and_signals_order_static_data_before_the_heap) {
    static long data[512], ready;
    long mine[512], *flag = fresh();
    for (long round = 1; round <= (getenv("LAB_NODE") ? 9 : 60); round++) {
        for (int index = 0; index < 512; index++) mine[index] = round;
        if (round % 3 == 0) {
            shmem_long_put_signal(data, mine, 512, (uint64_t *)flag, round, SHMEM_SIGNAL_SET, next);
        } else if (round % 3 == 1) {
            shmem_long_put_nbi(data, mine, 512, next);
            shmem_fence();
            shmem_long_p(flag, round, next);
        } else {
            shmem_ctx_long_put(ctx, data, mine, 512, ctx_next);
            shmem_ctx_fence(ctx);
            shmem_ctx_long_atomic_set(ctx, flag, round, ctx_next);
        }
        // With no call, so that it sees the flag as early as can be.
        for (int spin = 0; spin < 20000 && __atomic_load_n(flag, __ATOMIC_ACQUIRE) != round; spin++) {}
        shmem_long_wait_until(flag, SHMEM_CMP_EQ, round);
        CHECK(data[0] == round && data[511] == round);
        shmem_long_atomic_set(&ready, round, previous);
        shmem_long_wait_until(&ready, SHMEM_CMP_EQ, round);
        shmem_quiet();
    }
}

CASE(behaviour, a_barrier_completes_every_context_of_one_thread) {
    static long word;
    for (long round = 1; round <= 20 && !getenv("TEST_THREADS"); round++) {
        shmem_ctx_long_p(ctx, &word, round, ctx_next);
        shmem_barrier_all();
        CHECK(word == round);
        shmem_sync_all();
    }
}

CASE(behaviour, puts_complete_with_no_further_call_on_either_side) {
    static volatile long flag;
    settle();
    shmem_long_p((long *)&flag, 1, next);
    while (!flag) usleep(200);
}

CASE(behaviour, constants_are_symmetric) {
    static const long table[] = {3, 1, 4, 1, 5};
    long got[3], *to = fresh();
    shmem_long_iget(got, table, 1, 2, 3, next);
    CHECK(got[2] == 5 && shmem_long_g(table + 2, next) == 4 && shmem_long_atomic_fetch(table, next) == 3);
    CHECK(shmem_addr_accessible(table, next));
    shmem_long_broadcast(SHMEM_TEAM_WORLD, to, table, 5, pes - 1);
    CHECK(to[4] == 5);
}

CASE(behaviour, empty_transfers_take_null) {
    uint64_t *signal = fresh();
    shmem_putmem(NULL, NULL, 0, next), shmem_getmem(NULL, NULL, 0, next);
    shmem_int_iput(NULL, NULL, 1, 1, 0, next), shmem_int_iget(NULL, NULL, 1, 1, 0, next);
    shmem_putmem_signal(NULL, NULL, 0, signal, 5, SHMEM_SIGNAL_SET, next);
    CHECK(shmem_signal_wait_until(signal, SHMEM_CMP_NE, 0) == 5);
}
