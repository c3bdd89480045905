// What sweep.c needs from a way of moving bytes between two ranks.
#pragma once
#include <stddef.h>

// Each buffer has LEAD bytes before its payload, for a flag.
enum { LARGEST = 16 << 20, LEAD = 64, BUFFER = LEAD + LARGEST + LEAD, WIDEST_WINDOW = 64 };

// `size` bytes go from `offset` of a source to the same offset of the other rank's target.
struct batch {
  size_t offset, size;
  long count;
  // Operations that are under way at once, in a stream.
  int window;
};

// Both ranks call these. One that is null is not measured.
struct way {
  // Round trips: the bytes go to rank 1, which notices them and sends its own back.
  void (*put_latency)(struct batch);
  // Rank 0 sends windows, and waits for each to be complete.
  void (*put_stream)(struct batch);
  // Rank 0 fetches windows, and waits for each.
  void (*get_stream)(struct batch);
  // Waits for the other rank, and returns rank 0's value.
  long (*agree)(long value);
  int rank;
  // BUFFER bytes each.
  char *source, *target;
};

// Prints "name:size microseconds us" lines, for one operation each. With `every_size` it takes four sizes for each
// power of two, and gets as well as puts. Returns whether any byte arrived wrong.
int sweep(const struct way *way, int every_size);
