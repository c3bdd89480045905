// A halo exchange as a stencil's author writes it with MPI: persistent requests, and subarray types or loops that pack.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "halo.h"

static int me;

static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

static MPI_Datatype subarray(int n, struct face face) {
  MPI_Datatype type;
  MPI_Type_create_subarray(3, (int[]){n + 2, n + 2, n + 2}, face.extent, face.corner, MPI_ORDER_C, MPI_DOUBLE, &type);
  MPI_Type_commit(&type);
  return type;
}

static void with_types(const char *test, double *block, int n) {
  MPI_Request requests[2 * FACES];
  MPI_Status statuses[2 * FACES];
  for (int f = 0; f < FACES; f++) {
    MPI_Recv_init(block, 1, subarray(n, face_of(n, f ^ 1, 1)), !me, f, MPI_COMM_WORLD, &requests[f]);
    MPI_Send_init(block, 1, subarray(n, face_of(n, f, 0)), !me, f, MPI_COMM_WORLD, &requests[FACES + f]);
  }
  TIME(test, 1) MPI_Startall(2 * FACES, requests), MPI_Waitall(2 * FACES, requests, statuses);
}

static inline void move(double *block, double *packed, int n, struct face face, int packs) {
  for (int plane = 0; plane < face.extent[0]; plane++)
    for (int row = 0; row < face.extent[1]; row++, packed += face.extent[2]) {
      double *cell = block + face.first + ((size_t)plane * (n + 2) + row) * (n + 2);
      if (face.extent[2] == 1) *(packs ? packed : cell) = *(packs ? cell : packed);
      else memcpy(packs ? packed : cell, packs ? cell : packed, n * sizeof *cell);
    }
}

static void packed_by_hand(const char *test, double *block, int n) {
  MPI_Request requests[2 * FACES];
  MPI_Status statuses[2 * FACES];
  double *leaving = huge_alloc(2 * FACES * n * n * sizeof *leaving), *arriving = leaving + FACES * n * n;
  for (int f = 0; f < FACES; f++) {
    MPI_Recv_init(arriving + f * n * n, n * n, MPI_DOUBLE, !me, f, MPI_COMM_WORLD, &requests[f]);
    MPI_Send_init(leaving + f * n * n, n * n, MPI_DOUBLE, !me, f, MPI_COMM_WORLD, &requests[FACES + f]);
  }
  TIME(test, 1) {
    MPI_Startall(FACES, requests);
    for (int f = 0; f < FACES; f++)
      move(block, leaving + f * n * n, n, face_of(n, f, 0), 1), MPI_Start(&requests[FACES + f]);
    MPI_Waitall(2 * FACES, requests, statuses);
    for (int f = 0; f < FACES; f++) move(block, arriving + f * n * n, n, face_of(n, f ^ 1, 1), 0);
  }
  free(leaving);
}

int main(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  timing_start(me, 2, barrier);
  for (int n = 8; n <= 128; n *= 4)
    // Persica's chains ask for huge pages where that pays, so MPI is timed with and without.
    for (int is_huge = 0; is_huge < 2; is_huge++)
      for (int by_hand = 0; by_hand < 2; by_hand++) {
        char test[64];
        sprintf(test, "halo_%d%s%s", n, by_hand ? "_packed_by_hand" : "", is_huge ? "+huge" : "");
        double *block = (is_huge ? huge_alloc : malloc)(cells(n) * sizeof *block);
        fill(block, n, me);
        (by_hand ? packed_by_hand : with_types)(test, block, n);
        check(test, block, n, me);
        free(block);
      }
  MPI_Finalize();
  return status();
}
