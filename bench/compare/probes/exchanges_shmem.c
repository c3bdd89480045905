// In standard OpenSHMEM 1.4, for any implementation.
#include <shmem.h>

#include "exchanges.h"

enum { SYNCS = 4, SYNC_LEN = 1024 };
static long *syncs, *flag, sent, received, calls;
static double *work;
static int pes;

static long *next_sync(void) { return syncs + calls++ % SYNCS * SYNC_LEN; }

void start(int *rank, int *size) {
  shmem_init();
  *rank = shmem_my_pe(), *size = pes = shmem_n_pes();
  syncs = allocate(SYNCS * SYNC_LEN * sizeof *syncs), work = allocate(LONGEST), flag = shmem_calloc(16, sizeof *flag);
  for (int i = 0; i < SYNCS * SYNC_LEN; i++) syncs[i] = SHMEM_SYNC_VALUE;
}

void finish(void) { shmem_finalize(); }
void *allocate(size_t bytes) { return shmem_align(4096, bytes); }
void barrier(void) { shmem_barrier_all(); }

void send_to(int rank, double *into, const double *from, size_t count) {
  shmem_putmem_nbi(into, from, count * sizeof *from, rank);
  shmem_fence();
  shmem_long_p(flag, ++sent, rank);
}

void receive_from(int rank, double *into, size_t count) {
  (void)rank, (void)into, (void)count;
  shmem_long_wait_until(flag, SHMEM_CMP_GE, ++received);
}

void sum(double *into, const double *from, size_t count) {
  shmem_double_sum_to_all(into, from, count, 0, 0, pes, work, next_sync());
}

void allgather(double *into, const double *from, size_t count) {
  shmem_fcollect64(into, from, count, 0, 0, pes, next_sync());
}

void all_to_all(double *into, const double *from, size_t count) {
  shmem_alltoall64(into, from, count, 0, 0, pes, next_sync());
}

void broadcast(double *into, double *from, size_t count) {
  shmem_broadcast64(into, from, count, 0, 0, 0, pes, next_sync());
}
