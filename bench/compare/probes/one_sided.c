// One-sided operations between two PEs, in standard OpenSHMEM 1.4, so that one source measures any implementation.
#include <shmem.h>
#include <stdio.h>
#include <string.h>

#include "timing.h"

enum { KIB = 1 << 10, MIB = 1 << 20, WINDOW = 256, ROWS = 1024, PITCH = 64 };
static int me;
static _Alignas(4096) long static_data[MIB / 8];
static _Alignas(128) long static_flag, static_word = 7;

// As older programs do, with no call. A library that needs one to deliver the put gets it after 10 ms.
static void spin_until(long *flag, long value) {
  double started = 0;
  for (long looks = 1; *(volatile long *)flag < value; looks++) {
    if (looks % 8192) continue;
    if (!started) started = now();
    if (now() - started > 10e-3) shmem_long_wait_until(flag, SHMEM_CMP_GE, value);
  }
}

static void spin_round_trips(long *flag, long *turn, int count) {
  while (count--) {
    ++*turn;
    if (me == 0) shmem_long_p(flag, *turn, 1);
    spin_until(flag, *turn);
    if (me == 1) shmem_long_p(flag, *turn, 0);
  }
}

// Such programs go on for long with no barrier, which would take too long with a library that needs calls.
static void spinning(const char *test, long *flag) {
  static long count;
  long turn = 0;
  if (!is_wanted(test)) return;
  shmem_barrier_all();
  double started = now();
  spin_round_trips(flag, &turn, 4);
  if (me == 0) count = now() - started < 30e-3 ? 200 : 1, shmem_long_p(&count, count, 1);
  shmem_barrier_all();
  TIME(test, 2 * count) spin_round_trips(flag, &turn, count);
}

static void get_while_target_computes(const char *test, long *word) {
  for (int sample = 0; is_wanted(test) && sample < 3; sample++) {
    shmem_barrier_all();
    double started = now();
    long gets = 0;
    while (now() - started < (me ? 15e-3 : 10e-3))
      for (int i = 0; me == 0 && i < 8; i++, gets++)
        if (shmem_long_g(word, 1) != 7) expect(0, test);
    report(test, (now() - started) / gets);
  }
}

static void static_copies(const char *put, const char *get, long *source, long *target, size_t bytes) {
  long last = bytes / 8 - 1;
  TIME(put, 1) if (me == 0) shmem_putmem(static_data, source, bytes, 1), shmem_quiet();
  expect(me == 0 || static_data[last] == 2 * last + 1, put);
  static_data[last] = me - bytes;
  TIME(get, 1) if (me == 0) shmem_getmem(target, static_data, bytes, 1);
  expect(me == 1 || target[last] == 1 - (long)bytes, get);
}

static void small_puts(const char *test, long *source, long *target, size_t bytes) {
  RATE(test, WINDOW / 1e6, "M/s") if (me == 0) {
    for (int k = 0; k < WINDOW; k++) shmem_putmem_nbi(target + 4 * k, source + k, bytes, 1);
    shmem_quiet();
  }
  long last = 2 * (WINDOW - 1) + 1, expected[] = {last, last + 2, last + 4};
  expect(me == 0 || !memcmp(target + 4 * (WINDOW - 1), expected, bytes), test);
}

int main(void) {
  shmem_init();
  me = shmem_my_pe();
  if (shmem_n_pes() != 2) return fprintf(stderr, "needs 2 PEs\n"), 2;
  timing_start(me, 2, shmem_barrier_all);
  long *flag = shmem_calloc(64, sizeof(long)), *spun = flag + 16, *counter = flag + 32, turn = 0, adds = 0;
  long *source = shmem_align(4096, MIB), *target = shmem_align(4096, MIB);
  for (long i = 0; i < MIB / 8; i++) source[i] = 2 * i + me + 1, target[i] = 0;

  TIME("pingpong_8B", 2) {
    turn++;
    if (me == 0) shmem_long_p(flag, turn, 1);
    shmem_long_wait_until(flag, SHMEM_CMP_GE, turn);
    if (me == 1) shmem_long_p(flag, turn, 0);
  }

  TIME("get_8B", 1) if (me == 0 && shmem_long_g(source + i % 1024, 1) != 2 * (i % 1024) + 2) expect(0, "get_8B");

  TIME("fetch_add", 1) if (adds++, me == 0) shmem_long_atomic_fetch_add(counter, 1, 1);
  expect(me == 0 || *counter == adds, "fetch_add");

  small_puts("put_rate_8B", source, target + 1024, 8);
  small_puts("put_rate_20B", source, target + 4096, 20);

  TIME("strided_1024x8B", 1) if (me == 0) shmem_long_iput(target + 1, source, PITCH, PITCH, ROWS, 1), shmem_quiet();
  expect(me == 0 || target[1 + PITCH * (ROWS - 1)] == 2 * PITCH * (ROWS - 1) + 1, "strided_1024x8B");

  RATE("put_1MiB", 8.0 * MIB / 1e9, "GB/s") if (me == 0) {
    for (int k = 0; k < 8; k++) shmem_putmem_nbi(target, source, MIB, 1);
    shmem_quiet();
  }
  for (long i = 0; me == 1 && i < MIB / 8 && !status(); i++) expect(target[i] == 2 * i + 1, "put_1MiB");

  static_copies("static_put_64KiB", "static_get_64KiB", source, target, 64 * KIB);
  static_copies("static_put_1MiB", "static_get_1MiB", source, target, MIB);
  get_while_target_computes("static_get_8B_busy_target", &static_word);
  spinning("static_spin_pingpong", &static_flag);
  spinning("heap_spin_pingpong", spun);

  shmem_finalize();
  return status();
}
