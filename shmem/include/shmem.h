/* OpenSHMEM 1.5 on Persica. The specification describes the calls, and docs/openshmem.md what it leaves open. */
#ifndef PERSICA_SHMEM_H
#define PERSICA_SHMEM_H

#include <stddef.h>
#include <stdint.h>

#include "persica/sanitizer.h"

#define SHMEM_MAJOR_VERSION 1
#define SHMEM_MINOR_VERSION 5
#define SHMEM_MAX_NAME_LEN 256
#define SHMEM_VENDOR_STRING "Persica"
/* For the preprocessor: the release, counted as PERSICA_VERSION is. */
#define PERSICA_SHMEM_VERSION 100

#define SHMEM_THREAD_SINGLE 0
#define SHMEM_THREAD_FUNNELED 1
#define SHMEM_THREAD_SERIALIZED 2
#define SHMEM_THREAD_MULTIPLE 3

#define SHMEM_CMP_EQ 1
#define SHMEM_CMP_NE 2
#define SHMEM_CMP_GT 3
#define SHMEM_CMP_GE 4
#define SHMEM_CMP_LT 5
#define SHMEM_CMP_LE 6

#define SHMEM_SIGNAL_SET 0
#define SHMEM_SIGNAL_ADD 1

#define SHMEM_MALLOC_ATOMICS_REMOTE 1L
#define SHMEM_MALLOC_SIGNAL_REMOTE 2L

typedef struct shmem_ctx_ *shmem_ctx_t;
#define SHMEM_CTX_INVALID ((shmem_ctx_t)0)
#define SHMEM_CTX_DEFAULT ((shmem_ctx_t)1)
#define SHMEM_CTX_SERIALIZED 1L
#define SHMEM_CTX_PRIVATE 2L
#define SHMEM_CTX_NOSTORE 4L

typedef struct shmem_team_ *shmem_team_t;
#define SHMEM_TEAM_INVALID ((shmem_team_t)0)
#define SHMEM_TEAM_WORLD ((shmem_team_t)1)
#define SHMEM_TEAM_SHARED ((shmem_team_t)2)

typedef struct {
    int num_contexts;
} shmem_team_config_t;
#define SHMEM_TEAM_NUM_CONTEXTS 1L

/* Deprecated. The pSync and pWrk arrays are never read or written. */
#define SHMEM_SYNC_VALUE 0L
#define SHMEM_SYNC_SIZE 1
#define SHMEM_BARRIER_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_BCAST_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_COLLECT_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALL_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALLS_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_MIN_WRKDATA_SIZE 1

#define _SHMEM_MAJOR_VERSION SHMEM_MAJOR_VERSION
#define _SHMEM_MINOR_VERSION SHMEM_MINOR_VERSION
#define _SHMEM_MAX_NAME_LEN SHMEM_MAX_NAME_LEN
#define _SHMEM_VENDOR_STRING SHMEM_VENDOR_STRING
#define _SHMEM_SYNC_VALUE SHMEM_SYNC_VALUE
#define _SHMEM_BARRIER_SYNC_SIZE SHMEM_BARRIER_SYNC_SIZE
#define _SHMEM_BCAST_SYNC_SIZE SHMEM_BCAST_SYNC_SIZE
#define _SHMEM_COLLECT_SYNC_SIZE SHMEM_COLLECT_SYNC_SIZE
#define _SHMEM_REDUCE_SYNC_SIZE SHMEM_REDUCE_SYNC_SIZE
#define _SHMEM_REDUCE_MIN_WRKDATA_SIZE SHMEM_REDUCE_MIN_WRKDATA_SIZE
#define _SHMEM_CMP_EQ SHMEM_CMP_EQ
#define _SHMEM_CMP_NE SHMEM_CMP_NE
#define _SHMEM_CMP_GT SHMEM_CMP_GT
#define _SHMEM_CMP_GE SHMEM_CMP_GE
#define _SHMEM_CMP_LT SHMEM_CMP_LT
#define _SHMEM_CMP_LE SHMEM_CMP_LE

/* Names that end in an underscore are not for programs. */
#ifdef __CUDACC__
/* shmemx.cuh defines those that a kernel may call. */
#define SHMEM_API_ __host__ __device__
#else
#define SHMEM_API_
#endif
#define SHMEM_NORETURN_ __attribute__((__noreturn__))
__extension__ typedef float _Complex shmem_complexf_;
__extension__ typedef double _Complex shmem_complexd_;
#include "persica_shmem/types.h"

#ifdef __cplusplus
extern "C" {
#endif
#define SHMEM_NAME_(name) name
#include "persica_shmem/functions.h"
#undef SHMEM_NAME_
#ifdef __cplusplus
}

extern "C++" {
#include "persica_shmem/generics.h"
inline int shmem_sync(shmem_team_t team) { return shmem_team_sync(team); }
}

#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L

#define SHMEM_CASE_(T, N, head, tail) T *: head##N##tail, const T *: head##N##tail, volatile T *: head##N##tail,
/* With a type that the call does not take, the compiler says that this is not a function. */
#define SHMEM_SELECT_(types, head, tail, pointer) _Generic((pointer), types(SHMEM_CASE_, head, tail) default: 0)
#define SHMEM_BY_FIRST_(types, tail, first, ...) SHMEM_SELECT_(types, shmem_, tail, first)
#define SHMEM_BY_SECOND_(types, tail, first, second, ...) SHMEM_SELECT_(types, shmem_, tail, second)
#define SHMEM_BY_CTX_OR_FIRST_(types, tail, first, second, ...)                    \
    _Generic((first), shmem_ctx_t: SHMEM_SELECT_(types, shmem_ctx_, tail, second), \
             default: SHMEM_SELECT_(types, shmem_, tail, first))
#include "persica_shmem/generics.h"

#define SHMEM_WHICH_SYNC_(first, ...) _Generic((first), shmem_team_t: shmem_team_sync, default: shmem_sync)
#define shmem_sync(...) SHMEM_WHICH_SYNC_(__VA_ARGS__, 0)(__VA_ARGS__)

#endif
#endif
