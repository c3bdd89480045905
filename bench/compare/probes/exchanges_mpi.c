#include <mpi.h>
#include <stdlib.h>

#include "exchanges.h"

#define WORLD MPI_COMM_WORLD
static int me;

void start(int *rank, int *size) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(WORLD, &me);
  MPI_Comm_size(WORLD, size);
  *rank = me;
}

void finish(void) { MPI_Finalize(); }
void *allocate(size_t bytes) { return aligned_alloc(4096, bytes); }
void barrier(void) { MPI_Barrier(WORLD); }

void send_to(int rank, double *into, const double *from, size_t count) {
  (void)into;
  MPI_Send(from, count, MPI_DOUBLE, rank, 0, WORLD);
}

void receive_from(int rank, double *into, size_t count) {
  MPI_Recv(into, count, MPI_DOUBLE, rank, 0, WORLD, MPI_STATUS_IGNORE);
}

void sum(double *into, const double *from, size_t count) {
  MPI_Allreduce(into == from ? MPI_IN_PLACE : from, into, count, MPI_DOUBLE, MPI_SUM, WORLD);
}

void allgather(double *into, const double *from, size_t count) {
  MPI_Allgather(from, count, MPI_DOUBLE, into, count, MPI_DOUBLE, WORLD);
}

void all_to_all(double *into, const double *from, size_t count) {
  MPI_Alltoall(from, count, MPI_DOUBLE, into, count, MPI_DOUBLE, WORLD);
}

void broadcast(double *into, double *from, size_t count) { MPI_Bcast(me ? into : from, count, MPI_DOUBLE, 0, WORLD); }
