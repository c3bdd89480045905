/* Persica's extensions to OpenSHMEM: symmetric memory on the GPU. */
#ifndef PERSICA_SHMEMX_H
#define PERSICA_SHMEMX_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Like shmem_malloc, shmem_calloc and shmem_align, in a heap on each PE's GPU. The first call makes that heap, of
 * SHMEMX_GPU_SYMMETRIC_SIZE bytes. All PEs get NULL if any has no GPU. Alignments up to 256 always work.
 *
 * The result is a device pointer in the GPU's primary context. It serves on either side of transfers, atomics and
 * collectives, and for shmem_realloc and shmem_free. The CPU's signals, locks and variables to wait on stay on the
 * host. Kernels have theirs here: see shmemx.cuh. */
void *shmemx_gpu_malloc(size_t size);
void *shmemx_gpu_calloc(size_t count, size_t size);
void *shmemx_gpu_align(size_t alignment, size_t size);

/* The CUDA ordinal of this PE's GPU, for cudaSetDevice, or -1 if it has none. */
int shmemx_gpu_ordinal(void);

/* Only for shmemx.cuh: has `adopt` called with what kernels need, once the GPU heap exists. */
typedef void (*shmemx_adopt_)(const void *state, size_t size);
void shmemx_gpu_register_(shmemx_adopt_ adopt);

#ifdef __cplusplus
}
#endif

#endif
