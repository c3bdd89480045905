// Times a way of moving bytes at every size. Sizes take turns, so that a slow spell of the machine hits all alike.
#include "sweep.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PASSES = 3, MOST_SIZES = 128, WINDOW_BYTES = 16 << 20 };
static const double BATCH_SECONDS = 1.5e-3;

struct test {
  const char *name;
  void (*run)(struct batch);
  int receiver, streams, hops;
};

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Protocols switch at powers of two, or a header's length below one. So take both neighbours, and a size half-way.
static int list_sizes(size_t *sizes, int every_size) {
  int count = 0;
  for (size_t power = 1; power <= LARGEST; power *= 2) {
    size_t near[] = {power / 4 * 3, power - 1, power, power + 1};
    for (int i = 0; i < 4; i++)
      if ((every_size || near[i] == power) && near[i] > (count ? sizes[count - 1] : 0) && near[i] <= LARGEST)
        sizes[count++] = near[i];
  }
  return count;
}

static struct batch one_of(const struct test *test, size_t size) {
  // A small message shares the flag's cache line. A larger one is copied faster if it is aligned.
  size_t offset = size <= LEAD - sizeof(long) ? sizeof(long) : LEAD;
  // Rounded, so that the sizes around a power of two have the same window.
  size_t fitting = test->streams ? (WINDOW_BYTES + size / 2) / size : 1;
  return (struct batch){offset, size, 1, fitting < 1 ? 1 : fitting > WIDEST_WINDOW ? WIDEST_WINDOW : fitting};
}

static double seconds_for(const struct way *way, const struct test *test, struct batch batch) {
  way->agree(0);
  double start = now();
  test->run(batch);
  return now() - start;
}

// Sets the batch's count, and returns whether its bytes arrive wrong. Both ranks' sources are the same.
static int check_and_pace(const struct way *way, const struct test *test, struct batch *batch) {
  memset(way->target + batch->offset, 0, batch->size);
  long first_is_long = way->agree(seconds_for(way, test, *batch) > 4 * BATCH_SECONDS);
  int wrong = way->rank == test->receiver &&
              memcmp(way->target + batch->offset, way->source + batch->offset, batch->size) != 0;
  if (wrong) fprintf(stderr, "wrong data after %s of %zu bytes\n", test->name, batch->size);
  if (first_is_long && batch->size * batch->window >= WINDOW_BYTES / 2) return wrong;
  while (way->agree(seconds_for(way, test, *batch) < BATCH_SECONDS / 2)) batch->count *= 3;
  return wrong;
}

static int sweep_test(const struct way *way, const struct test *test, const size_t *sizes, int count) {
  struct batch batches[MOST_SIZES];
  double seconds[MOST_SIZES][PASSES];
  int wrong = 0;
  for (int i = 0; i < count; i++) {
    batches[i] = one_of(test, sizes[i]);
    wrong |= check_and_pace(way, test, &batches[i]);
  }
  for (int pass = 0; pass < PASSES; pass++)
    for (int i = 0; i < count; i++) {
      // A cache takes several passes to settle on more bytes, which would make the first of three neighbours slow.
      struct batch warming = one_of(test, sizes[i]);
      if (sizes[i] + 1 <= WINDOW_BYTES && !(sizes[i] & (sizes[i] + 1))) warming.count = 6;
      if (batches[i].count > 1 || warming.count > 1) seconds_for(way, test, warming);
      seconds[i][pass] = seconds_for(way, test, batches[i]) / batches[i].count / batches[i].window / test->hops;
    }
  way->agree(0);
  for (int i = 0; way->rank == 0 && i < count; i++) {
    qsort(seconds[i], PASSES, sizeof(double), ascending);
    printf("%s:%zu %.5f us\n", test->name, sizes[i], 1e6 * seconds[i][PASSES / 2]);
  }
  fflush(stdout);
  return wrong;
}

int sweep(const struct way *way, int every_size) {
  const struct test tests[] = {
      {"put_latency", way->put_latency, .receiver = 0, .streams = 0, .hops = 2},
      {"put_stream", way->put_stream, .receiver = 1, .streams = 1, .hops = 1},
      {"get_latency", every_size ? way->get_stream : NULL, .receiver = 0, .streams = 0, .hops = 1},
      {"get_stream", every_size ? way->get_stream : NULL, .receiver = 0, .streams = 1, .hops = 1},
  };
  size_t sizes[MOST_SIZES];
  int count = list_sizes(sizes, every_size), wrong = 0;
  for (size_t i = sizeof(long); i < BUFFER; i++) way->source[i] = (i * 2654435761u) >> 24 | 1;
  for (size_t i = 0; i < sizeof tests / sizeof *tests; i++)
    if (tests[i].run) wrong |= sweep_test(way, &tests[i], sizes, count);
  return wrong;
}
