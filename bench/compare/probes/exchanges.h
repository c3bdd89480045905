// What exchanges.c needs from a library. Buffers come from `allocate`.
#pragma once
#include <stddef.h>

enum { LONGEST = 4 << 20 };

void start(int *rank, int *size);
void finish(void);
void *allocate(size_t bytes);
void barrier(void);
// Between ranks 0 and 1. `into` is the same for both.
void send_to(int rank, double *into, const double *from, size_t count);
void receive_from(int rank, double *into, size_t count);
// `into` may be `from`.
void sum(double *into, const double *from, size_t count);
// Each rank's part has `count` elements.
void allgather(double *into, const double *from, size_t count);
void all_to_all(double *into, const double *from, size_t count);
void broadcast(double *into, double *from, size_t count);
