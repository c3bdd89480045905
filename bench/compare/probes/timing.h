// Timing in batches, each with how far apart the two CPUs were, since a hypervisor may move them at any time.
// Rank 0 prints a line for each batch: "test value unit", and the nanoseconds that a cache line took to go to the other
// CPU and back, before and after. With more than two ranks it leaves those out.
#pragma once
#include <stddef.h>

// Every rank calls these. The ranks share the file $PROBE_PAGE. With $TESTS, only names that contain it are timed.
void timing_start(int rank, int size, void (*barrier)(void));
int is_wanted(const char *test);
long first_batch(const char *test, double work, const char *unit);
long next_batch(void);

double now(void);
// Prints a time that the caller has taken.
void report(const char *test, double seconds);
// Says what arrived wrong, if `test` was timed. `status` is then 1.
void expect(int holds, const char *test);
int status(void);
// Zeroed, and in huge pages if the system gives them.
void *huge_alloc(size_t bytes);

// Times the statement that follows, which sees its number in the batch as `i`. The figure is microseconds for each of
// its `hops`, or else `work` a second in `unit`.
#define TIME(test, hops) RATE(test, hops, "us")
#define RATE(test, work, unit) \
  for (long passes_ = first_batch(test, work, unit); passes_; passes_ = next_batch()) for (long i = 0; i < passes_; i++)
