// A block of n³ doubles with one layer of ghosts, whose six neighbours are all the other rank.
#pragma once
#include <stddef.h>

#include "timing.h"

enum { FACES = 6 };

// Faces 2a and 2a + 1 are the lower and the upper one along axis a. Cells are adjacent along axis 2.
struct face {
  int corner[3], extent[3];
  size_t first;
};

static inline size_t cells(int n) { return (size_t)(n + 2) * (n + 2) * (n + 2); }

// The outermost cells of a rank's own, or the ghosts beyond them.
static inline struct face face_of(int n, int number, int is_ghost) {
  struct face face = {{1, 1, 1}, {n, n, n}, 0};
  face.corner[number / 2] = number % 2 ? n + is_ghost : 1 - is_ghost;
  face.extent[number / 2] = 1;
  face.first = ((size_t)face.corner[0] * (n + 2) + face.corner[1]) * (n + 2) + face.corner[2];
  return face;
}

static inline void fill(double *block, int n, int rank) {
  for (size_t i = 0; i < cells(n); i++) block[i] = 2 * i + rank;
}

static inline void check(const char *test, const double *block, int n, int rank) {
  for (int f = 0; f < FACES; f++) {
    struct face ghosts = face_of(n, f, 1);
    size_t last = ((size_t)(ghosts.extent[0] - 1) * (n + 2) + ghosts.extent[1] - 1) * (n + 2) + ghosts.extent[2] - 1;
    expect(block[ghosts.first + last] == 2 * (face_of(n, f ^ 1, 0).first + last) + !rank, test);
  }
}
