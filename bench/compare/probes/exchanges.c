// Round trips and collectives, the same for MPI and OpenSHMEM. With more than two ranks, names end with their number.
#include "exchanges.h"

#include <stdio.h>
#include <string.h>

#include "timing.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };
static int me, ranks;
static double *from, *into;

static const char *named(const char *what, size_t bytes) {
  static char name[64];
  int length = sprintf(name, "%s", what);
  if (bytes >= MIB) length += sprintf(name + length, "_%zuMiB", bytes / MIB);
  else if (bytes >= KIB) length += sprintf(name + length, "_%zuKiB", bytes / KIB);
  else if (bytes) length += sprintf(name + length, "_%zuB", bytes);
  if (ranks > 2) sprintf(name + length, "_%d_ranks", ranks);
  memset(into, 0, bytes);
  return name;
}

static void round_trip(size_t count) {
  if (me == 0) send_to(1, into, from, count);
  receive_from(!me, into, count);
  if (me == 1) send_to(0, into, from, count);
}

static void pingpong(size_t bytes) {
  const char *test = named("message_pingpong", bytes);
  size_t count = bytes / 8;
  TIME(test, 2) round_trip(count);
  expect(into[count - 1] == count - 1 + !me, test);
}

// Rank 0 computes first, so this shows how soon a rank that has waited for long wakes.
static void late_round_trip(const char *test, double seconds, int samples) {
  for (int sample = 0; is_wanted(test) && sample < samples; sample++) {
    barrier();
    for (double started = now(); me == 0 && now() - started < seconds * (1 + 0.007 * sample);) {}
    double started = now();
    round_trip(1);
    report(test, now() - started);
  }
}

// A last call is checked, since OpenSHMEM promises nothing for calls that reuse a buffer with no barrier between them.
#define COLLECTIVE(what, bytes, call, last) do {               \
    const char *test = named(what, bytes);                     \
    TIME(test, 1) call;                                        \
    memcpy(into, from, bytes), into[0] = me, barrier(), call;  \
    expect(into[bytes / 8 - 1] == (last), test), barrier();    \
  } while (0)

static void allreduce(size_t bytes, int is_in_place) {
  size_t count = bytes / 8;
  COLLECTIVE(is_in_place ? "allreduce_in_place" : "allreduce", bytes, sum(into, is_in_place ? into : from, count),
             ranks * (count - 1.0) + ranks * (ranks - 1) / 2);
}

// The other tests leave their input as it is, so it may stay in any cache that has read it.
static void allreduce_of_new_values(size_t bytes) {
  size_t count = bytes / 8;
  double *input = from + count;
  COLLECTIVE("allreduce_of_new_values", bytes, (memcpy(input, from, bytes), sum(into, input, count)),
             ranks * (count - 1.0) + ranks * (ranks - 1) / 2);
  for (size_t i = 0; i < count; i++) input[i] = count + i + me;
}

static void copies(size_t bytes) {
  size_t count = bytes / 8, part = count / ranks;
  COLLECTIVE("allgather", bytes, allgather(into, from, part), part - 1 + ranks - 1);
  COLLECTIVE("all_to_all", bytes, all_to_all(into, from, part), (me + 1) * part - 1 + ranks - 1);
  COLLECTIVE("broadcast", bytes, broadcast(into, from, count), count - 1);
}

int main(void) {
  start(&me, &ranks);
  from = allocate(LONGEST), into = allocate(LONGEST);
  for (size_t i = 0; i < LONGEST / 8; i++) from[i] = i + me, into[i] = 0;
  timing_start(me, ranks, barrier);

  TIME(named("barrier", 0), 1) barrier();
  allreduce(8, 0);
  if (ranks != 4) allreduce(MIB, 0), copies(MIB);
  if (ranks == 2) {
    allreduce(4 * KIB, 0), allreduce(16 * KIB, 0), allreduce(64 * KIB, 0), allreduce(2 * MIB, 0);
    allreduce(64 * KIB, 1), allreduce(2 * MIB, 1);
    allreduce_of_new_values(64 * KIB), allreduce_of_new_values(MIB);
    copies(64 * KIB);
    pingpong(8), pingpong(4 * KIB), pingpong(MIB), pingpong(4 * MIB);
    late_round_trip("round_trip_after_64ms", 64e-3, 3);
    late_round_trip("round_trip_after_256ms", 256e-3, 1);
  }
  finish();
  return status();
}
