// Programs in odd processes. The argument names what it does, and tests/scripts/openshmem checks how it ends.
#define _GNU_SOURCE
#include <pthread.h>
#include <shmem.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(name) (!strcmp(arguments[1], name))

// Other builds of this program: with the same variables in another order, with more, and with another segment.
#if defined(SWAPPED)
long bystander[8] = {1}, inbox[8] = {1};
#else
long inbox[8] = {1}, bystander[8] = {1};
#endif
#if defined(LARGE)
long table[1 << 17] = {1};
#endif
static const long constant = 7;
static long *block;

// Each PE gives its number to every PE that it names, and all must have got them.
static int exchange(long *words, int step) {
    int me = shmem_my_pe(), pes = shmem_n_pes();
    for (int pe = me % step; pe < pes; pe += step) shmem_long_p(words + me, me + 100, pe);
    shmem_barrier_all();
    for (int pe = me % step; pe < pes; pe += step)
        if (words[pe] != pe + 100) return 3;
    return bystander[1] != 0 ? 4 : 0;
}

static void *fetch_often(void *counter) {
    for (int round = 0; round < 50; round++) shmem_long_atomic_fetch_inc(counter, (shmem_my_pe() + 1) % shmem_n_pes());
    return NULL;
}

static long unguarded;
static void *race(void *unused) {
    unguarded++;
    return unused;
}

static void in_two_threads(void *(*work)(void *), void *argument) {
    pthread_t threads[2];
    for (int thread = 0; thread < 2; thread++) pthread_create(threads + thread, NULL, work, argument);
    for (int thread = 0; thread < 2; thread++) pthread_join(threads[thread], NULL);
}

static void tidy(void) { shmem_free(block), shmem_finalize(); }
static void take_note(int signal) { printf("handled %d\n", signal), fflush(stdout); }

int main(int count, char **arguments) {
    int level, status;
    if (count < 2) return 2;
    if (IS("handler")) signal(SIGINT, take_note), signal(SIGUSR1, take_note), take_note(0);
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level);
    if (!(block = shmem_calloc(64, sizeof *block))) return 5;

    if (IS("print")) {
        for (int step = 0; step < 20; step++) {
            printf("step\n"), fflush(stdout), fprintf(stderr, "step\n");
            shmem_barrier_all();
        }
    }
    if (IS("close_later")) {
        close(0), close(1), close(2);
        // This takes new sockets.
        shmem_ctx_t own;
        if (shmem_ctx_create(SHMEM_CTX_PRIVATE, &own)) return 6;
        for (int pe = 0; pe < shmem_n_pes(); pe++) shmem_ctx_long_g(own, inbox, pe);
        for (int fd = 0; fd < 3; fd++)
            if (write(fd, "step\n", 5) != -1) return 7;
    }
    if (IS("child")) {
        atexit(tidy);
        pid_t child = fork();
        if (child == 0) exit(0);
        if (waitpid(child, &status, 0) != child || status != 0) return 8;
    }
    if (IS("threads")) in_two_threads(fetch_often, inbox + 7);
    if (IS("race")) in_two_threads(race, NULL);
    if (IS("constant")) return shmem_long_g(&constant, 1 - shmem_my_pe()) != constant;
    if (IS("ask")) printf("%d%d\n", shmem_addr_accessible(inbox, 0), shmem_addr_accessible(block, 0));
    if (IS("maps")) {
        exchange(block, 1);
        FILE *maps = fopen("/proc/self/smaps", "r");
        for (int c; shmem_my_pe() == 0 && (c = getc(maps)) != EOF;) putchar(c);
    }
    return IS("heap") || IS("ask") ? exchange(block, 1) : exchange(inbox, IS("alternate") ? 2 : 1);
}
