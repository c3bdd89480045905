// The halo exchange as a chain. Two blocks take turns, since a neighbour that is a step ahead would overwrite ghosts
// that a stencil is still reading.
#include <persica.h>
#include <stdio.h>
#include <stdlib.h>

#include "halo.h"

static persica_job *job;

static void must(persica_status outcome) {
  if (outcome != PERSICA_OK) fprintf(stderr, "%s\n", persica_error_message()), exit(1);
}

static void barrier(void) { must(persica_job_barrier(job, NULL)); }

static void exchange(int n, int me) {
  size_t cell = sizeof(double), row = (n + 2) * cell, block = cells(n) * cell;
  persica_region *mine;
  persica_handles *all;
  persica_signals *arrived;
  persica_chain *chains[2];
  must(persica_region_alloc(job, 2 * block, persica_host(), &mine));
  must(persica_handles_exchange(job, mine, &all));
  must(persica_signals_create(job, FACES, &arrived));
  double *blocks = persica_region_data(mine);
  for (int b = 0; b < 2; b++) {
    persica_entry entries[2 * FACES];
    for (int f = 0; f < FACES; f++) {
      struct face own = face_of(n, f, 0), ghosts = face_of(n, f ^ 1, 1);
      persica_shape shape = persica_planes(own.extent[2] * cell, own.extent[1], row, own.extent[0], (n + 2) * row);
      persica_remote to = persica_handle_at(persica_handles_get(all, !me), b * block + ghosts.first * cell);
      entries[2 * f] = persica_entry_put(persica_region_at(mine, b * block + own.first * cell), shape, to, shape);
      entries[2 * f + 1] = persica_entry_signal(persica_signals_on(arrived, !me, f ^ 1), persica_add(1));
    }
    must(persica_chain_prepare(job, entries, 2 * FACES, &chains[b]));
    fill(blocks + b * cells(n), n, me);
  }
  char test[64];
  sprintf(test, "halo_%d", n);
  long step = 0;
  TIME(test, 1) must(persica_chain_start(chains[step++ % 2])), must(persica_signals_wait_next(arrived, NULL, NULL));
  for (int b = 0; b < 2; b++) check(test, blocks + b * cells(n), n, me), persica_chain_destroy(chains[b]);
  barrier();
  persica_signals_destroy(arrived), persica_handles_destroy(all), persica_region_destroy(mine);
}

int main(void) {
  must(persica_job_join(NULL, &job));
  timing_start(persica_job_rank(job), 2, barrier);
  for (int n = 8; n <= 128; n *= 4) exchange(n, persica_job_rank(job));
  persica_job_destroy(job);
  return status();
}
