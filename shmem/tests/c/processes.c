// Threads, fork and system.
#include "test.h"

#include <pthread.h>
#include <sys/wait.h>

enum { THREADS = 3 };
#define ROUNDS (getenv("LAB_NODE") ? 3 : 30)

static long counter, lock, guarded, sync_arrays[THREADS][SHMEM_SYNC_SIZE], sums[THREADS], work[THREADS], slots[THREADS];

static void *contend(void *number) {
    long thread = (long)number, *flags = arena;
    shmem_ctx_t own;
    CHECK(!shmem_ctx_create(thread % 2 ? SHMEM_CTX_PRIVATE : 0, &own));
    for (long round = 1; round <= ROUNDS; round++) {
        long old = -1, term = thread + round;
        shmem_long_atomic_fetch_inc_nbi(&old, &counter, 0);
        shmem_ctx_long_atomic_inc(own, &counter, 0);
        shmem_long_p(slots + thread, round, next);
        shmem_fence();
        shmem_long_p(flags + thread, round, next);
        shmem_quiet();
        shmem_long_wait_until(flags + thread, SHMEM_CMP_GE, round);
        CHECK(old >= 0 && slots[thread] >= round);

        shmem_set_lock(&lock);
        shmem_long_p(&guarded, shmem_long_g(&guarded, 0) + 1, 0);
        shmem_clear_lock(&lock);
        // Only the array tells this thread's call from the others'.
        shmem_long_sum_to_all(sums + thread, &term, 1, 0, 0, pes, work + thread, sync_arrays[thread]);
        CHECK(sums[thread] == pes * term);
    }
    shmem_ctx_destroy(own);
    return NULL;
}

CASE(threads, threads_share_a_context_a_lock_and_an_active_set) {
    pthread_t threads[THREADS];
    fresh();
    for (long thread = 0; thread < THREADS; thread++)
        CHECK(!pthread_create(threads + thread, NULL, contend, (void *)thread));
    for (int thread = 0; thread < THREADS; thread++) pthread_join(threads[thread], NULL);
    settle();
    CHECK(me != 0 || (counter == 2 * pes * THREADS * ROUNDS && guarded == pes * THREADS * ROUNDS));
}

CASE(behaviour, a_pe_goes_on_after_fork_and_system) {
    static long data[1024];
    int status, gate[2];
    CHECK(WEXITSTATUS(system("exit 7")) == 7 && !pipe(gate));
    data[0] = 1;
    pid_t child = fork();
    if (child == 0) {
        // It outlives the puts, sees none of them, and its exit does not finalize.
        char byte;
        exit(read(gate[0], &byte, 1) == 1 && data[0] == 1 && data[1] == 0 ? 0 : 1);
    }
    // The page is now copied on a write. The NIC must go on reaching the parent's.
    data[0] = 2;
    settle();
    shmem_long_put(data + 1, (long[512]){me + 1}, 512, next);
    settle();
    CHECK(data[1] == previous + 1 && shmem_long_g(data, next) == 2);
    CHECK(write(gate[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    close(gate[0]), close(gate[1]);
}

CASE(behaviour, static_data_is_mapped_within_a_host) {
    static long word = 5, zeros[1 << 16];
    const char *transport = getenv("PERSICA_TRANSPORT");
    bool is_mapped = pes == 1 || (transport && !strcmp(transport, "shm") && !getenv("TEST_STATIC_DATA_IS_PRIVATE"));
    long *theirs = shmem_ptr(&word, next);
    CHECK((theirs != NULL) == is_mapped && word == 5 && shmem_long_g(zeros + 40000, next) == 0);
    settle();
    if (theirs) *theirs = 100 + me;
    settle();
    CHECK(word == (theirs ? 100 + previous : 5));
    word = 5;
}

// As a library's lock is: taken before a fork, and given back on both sides. They are set before shmem_init.
static volatile int held, seen_held;
static void hold(void) { held++; }
static void let_go(void) { seen_held = held--; }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(hold, let_go, let_go); }

CASE(behaviour, a_childs_static_data_is_its_own_from_the_first_fork_handler_on) {
    static volatile long sparse[1 << 16], initialised = 7;
    int status;
    sparse[50000] = 1;
    pid_t child = fork();
    if (child == 0) {
        bool is_right = held == 0 && seen_held == 1 && sparse[50000] == 1 && sparse[20000] == 0 && initialised == 7;
        sparse[50000] = sparse[20000] = initialised = 2;
        pid_t grandchild = fork();
        if (grandchild == 0) _exit(initialised != 2);
        _exit(!is_right || waitpid(grandchild, &status, 0) != grandchild || status != 0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(held == 0 && seen_held == 1 && sparse[50000] == 1 && sparse[20000] == 0 && initialised == 7);
}
