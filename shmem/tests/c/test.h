// What the tests share. They link into one program, for any number of PEs: see main.c and tests/scripts/openshmem.
#ifndef TEST_H
#define TEST_H

#define _GNU_SOURCE
#include <complex.h>
#include <shmemx.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void require(bool holds, const char *what, const char *function, int line);
#define CHECK(condition) require(condition, #condition, __func__, __LINE__)

// The PEs form a ring. `ctx` is a context whose team numbers them backwards, in which `next` is `ctx_next`.
extern int me, pes, next, previous, ctx_next;
extern shmem_ctx_t ctx;

// Symmetric host memory: the heap in one pass, and static data in another.
enum { ARENA_LEN = 8192 };
extern void *arena;

// Completes both contexts, and meets the other PEs.
void settle(void);

// Settles, clears the arena on every PE, and gives it.
void *fresh(void);

// The specification's tables, written out apart from the library's own.
#define OLD_AMO_TYPES(X) X(int, int) X(long, long) X(long long, longlong)
#define FLOAT_TYPES(X) X(float, float) X(double, double)
#define REAL_TYPES(X) FLOAT_TYPES(X) X(long double, longdouble)
#define COMPLEX_TYPES(X) X(float complex, complexf) X(double complex, complexd)
#define BITWISE_AMO_TYPES(X)                                                       \
    X(unsigned, uint) X(unsigned long, ulong) X(unsigned long long, ulonglong)     \
    X(int32_t, int32) X(int64_t, int64) X(uint32_t, uint32) X(uint64_t, uint64)
#define AMO_TYPES(X) OLD_AMO_TYPES(X) BITWISE_AMO_TYPES(X) X(size_t, size) X(ptrdiff_t, ptrdiff)
#define SMALL_BITWISE_TYPES(X)                                                     \
    X(unsigned char, uchar) X(unsigned short, ushort)                              \
    X(int8_t, int8) X(int16_t, int16) X(uint8_t, uint8) X(uint16_t, uint16)
#define RMA_TYPES(X) REAL_TYPES(X) AMO_TYPES(X) SMALL_BITWISE_TYPES(X) X(char, char) X(signed char, schar) X(short, short)

// The ways to call `shmem_N_name(..., next)`: typed or generic, and with or without the context.
#define TYPED(N, name, ...) shmem_##N##_##name(__VA_ARGS__, next)
#define TYPED_CTX(N, name, ...) shmem_ctx_##N##_##name(ctx, __VA_ARGS__, ctx_next)
#define GENERIC(N, name, ...) shmem_##name(__VA_ARGS__, next)
#define GENERIC_CTX(N, name, ...) shmem_##name(ctx, __VA_ARGS__, ctx_next)
#define EVERY_WAY(TEST, T, N) TEST(T, N, TYPED) TEST(T, N, TYPED_CTX) TEST(T, N, GENERIC) TEST(T, N, GENERIC_CTX)

// The same for calls with no PE.
#define BY_NAME(N, name, ...) shmem_##N##_##name(__VA_ARGS__)
#define BY_TYPE(N, name, ...) shmem_##name(__VA_ARGS__)

// Defines a case, which main.c runs if its group is asked for. Cases run in the order of their definition.
void enrol(const char *group, const char *name, void (*run)(void));
#define CASE(group, name)                                                          \
    static void name(void);                                                        \
    __attribute__((constructor)) static void enrol_##name(void) { enrol(#group, #name, name); } \
    static void name(void)

#endif
