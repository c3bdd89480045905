// Jobs that end badly or unusually. The argument names the way, and tests/scripts/openshmem checks what is printed.
#define _GNU_SOURCE
#include <mpp/shmemx.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (!strcmp(arguments[1], name))

static long word, sync_array[SHMEM_SYNC_SIZE], *block;
static const long constant = 1;

static void misuse(char **arguments) {
    long local;
    if (IS("stack")) shmem_long_p(&local, 1, 0);
    if (IS("overrun")) shmem_getmem(&local, block, 1 << 30, 0);
    if (IS("constant")) shmem_long_atomic_inc((long *)&constant, 0);
    if (IS("pe")) shmem_long_p(block, 1, 3);
    if (IS("negative_pe")) shmem_longdouble_g((long double *)block, -1);
    if (IS("misaligned")) shmem_int_atomic_inc((int *)((char *)block + 2), 1);
    if (IS("null")) shmem_long_put(block, NULL, 1, 1);
    if (IS("count")) shmem_long_put(block, &local, SIZE_MAX / 4, 1);
    if (IS("stride")) shmem_long_iput(block, &local, 0, 1, 1, 0);
    if (IS("cmp")) shmem_long_wait_until(block, 9, 0);
    if (IS("wait")) shmem_long_wait_until(&local, SHMEM_CMP_EQ, 5);
    if (IS("sig_op")) shmem_long_put_signal(block, &local, 1, (uint64_t *)&word, 1, 7, 0);
    if (IS("context")) shmem_ctx_long_p(SHMEM_CTX_INVALID, block, 1, 0);
    if (IS("team")) shmem_team_sync(SHMEM_TEAM_INVALID);
    if (IS("root")) shmem_long_broadcast(SHMEM_TEAM_WORLD, block, block, 1, 3);
    if (IS("set")) shmem_barrier(0, 1, 3, sync_array);
    if (IS("outsider")) shmem_barrier(0, 1, 2, sync_array);
    if (IS("lock")) shmem_clear_lock(&word);
    if (IS("free")) shmem_free(&local);
}

// PE 1 does not make the call.
static void unmatched(char **arguments, int me) {
    shmem_team_t team;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 3, NULL, 0, &team);
    shmem_team_sync(team);
    if (me == 1) return;
    if (IS("shmem_barrier_all")) shmem_barrier_all();
    if (IS("shmem_malloc")) shmem_malloc(8);
    if (IS("shmem_team_sync")) shmem_team_sync(team);
    if (IS("shmem_barrier") && me == 0) shmem_barrier(0, 0, 2, sync_array);
}

static void use_library(void) { shmem_free(block); }

int main(int count, char **arguments) {
    if (count < 2) return 2;
    if (IS("early")) shmem_long_p(&word, 1, 0);
    if (IS("implicit")) atexit(use_library);
    start_pes(0);
    int me = _my_pe();
    block = shmalloc(64);

    if (IS("implicit")) {
        // PE 0 must stay until the others have finished with it.
        if (me != 0) usleep(100000), printf("%ld\n", shmem_long_g(&word, 0));
        return 0;
    }
    if (IS("late")) shmem_finalize(), shmem_quiet();
    if (IS("full")) return shmem_malloc(2 << 20) || shmem_realloc(block, 2 << 20) || !shmem_malloc(1 << 19);
    if (IS("no_gpu")) return shmemx_gpu_malloc(8) != NULL || shmemx_gpu_ordinal() != -1;

    if (IS("unmatched")) {
        unmatched(arguments + 1, me);
        return 0;
    }
    if (IS("bad_config")) {
        shmem_team_t team;
        long mask = me == 1 ? SHMEM_TEAM_NUM_CONTEXTS : 0;
        if (shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 3, NULL, mask, &team) == 0) return 4;
        return shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 3, NULL, 0, &team) || shmem_team_sync(team);
    }

    // PE 1 ends the job, while PE 0 is in a call and PE 2 is not.
    if (IS("global_exit")) printf("unflushed %d\n", me);
    shmem_barrier_all();
    static volatile long is_past_barrier;
    is_past_barrier = 1;
    if (me == 1) {
        for (int pe = 0; pe < shmem_n_pes(); pe++) {
            while (!shmem_long_g((long *)&is_past_barrier, pe)) usleep(100);
        }
        if (IS("global_exit")) shmem_global_exit(atoi(arguments[2]));
        if (IS("killed")) raise(SIGKILL);
        misuse(arguments);
    }
    while (me == 2) pause();
    if (me == 0) shmem_long_wait_until(&word, SHMEM_CMP_EQ, 99);
    return 3;
}
