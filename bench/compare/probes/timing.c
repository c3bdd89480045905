#include "timing.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { BATCHES = 7, HUGE_PAGE = 2 << 20 };

static struct {
  _Alignas(128) atomic_long ball;
  _Alignas(128) atomic_long count;
} *page;
static int me, ranks, is_wrong;
static void (*meet)(void);

static struct {
  const char *test, *unit;
  double work, started, apart;
  long count;
  // Negative while the count is being found, which also warms up.
  int number;
} batch;

double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

void timing_start(int rank, int size, void (*barrier)(void)) {
  const char *path = getenv("PROBE_PAGE");
  int file = path ? open(path, O_RDWR | O_CREAT, 0600) : -1;
  if (file < 0 || ftruncate(file, sizeof *page) ||
      (page = mmap(0, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) == MAP_FAILED)
    fprintf(stderr, "PROBE_PAGE must name a file that can be made\n"), exit(2);
  me = rank, ranks = size, meet = barrier;
  if (me == 0) page->ball = 0;
  meet();
}

static double nanoseconds_apart(void) {
  enum { WARMING = 20, TRIPS = 100 };
  static long turn;
  double started = 0;
  for (int i = -WARMING; ranks == 2 && i < TRIPS; i++, turn += 2) {
    if (i == 0) started = now();
    while (atomic_load_explicit(&page->ball, memory_order_acquire) != turn + me) {}
    atomic_store_explicit(&page->ball, turn + me + 1, memory_order_release);
  }
  return (now() - started) * 1e9 / TRIPS;
}

int is_wanted(const char *test) { return !getenv("TESTS") || strstr(test, getenv("TESTS")); }

static long start_batch(void) {
  meet();
  batch.started = now();
  return batch.count;
}

long first_batch(const char *test, double work, const char *unit) {
  batch.test = test, batch.work = work, batch.unit = unit, batch.count = 1, batch.number = -2;
  return is_wanted(test) ? start_batch() : 0;
}

long next_batch(void) {
  meet();
  double seconds = now() - batch.started, each = seconds / batch.count, before = batch.apart;
  batch.apart = nanoseconds_apart();
  if (batch.number < 0) {
    // Ranks that share a CPU take longer to meet.
    double enough = ranks == 2 ? 2e-3 : 8e-3;
    if (me == 0) page->count = seconds < enough ? 2 * batch.count : batch.count;
    meet();
    if (page->count == batch.count) batch.number++;
    batch.count = page->count;
    return start_batch();
  }
  if (me == 0) {
    double value = strcmp(batch.unit, "us") ? batch.work / each : 1e6 * each / batch.work;
    printf(ranks == 2 ? "%s %.5f %s %.0f %.0f\n" : "%s %.5f %s\n", batch.test, value, batch.unit, before, batch.apart);
  }
  if (++batch.number < BATCHES) return start_batch();
  fflush(stdout);
  meet();
  return 0;
}

void report(const char *test, double seconds) {
  if (me == 0) printf("%s %.5f us\n", test, 1e6 * seconds), fflush(stdout);
}

void expect(int holds, const char *test) {
  if (!holds && is_wanted(test)) is_wrong = 1, fprintf(stderr, "rank %d: wrong data after %s\n", me, test);
}

int status(void) { return is_wrong; }

void *huge_alloc(size_t bytes) {
  bytes = (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
  void *memory = aligned_alloc(HUGE_PAGE, bytes);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memset(memory, 0, bytes);
}
