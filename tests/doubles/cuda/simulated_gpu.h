/* What the simulated CUDA driver offers beyond CUDA, to tests and to the strict NIC.
 * Look these up with dlsym in libcuda.so.1: a real driver has none of them.
 * Any thread may call them, with no current context, and before cuInit. */
#ifndef SIMULATED_GPU_H
#define SIMULATED_GPU_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A counter of this process, by a name that README.md lists. Any other name aborts. */
uint64_t simulated_gpu_count(const char *name);

/* While held, no stream work of this process starts, so a synchronous copy blocks too. */
void simulated_gpu_hold_copies(int hold);

/* The stand-in for nvidia-peermem. Returns
 *    1  for RDMA-capable device memory, whose bytes lie at `*offset` in the memfd `*fd`,
 *       which still belongs to the driver;
 *    0  if `address` is not device memory;
 *   -1  for device memory that cannot be pinned: managed, from a pool, another process's,
 *       or a range that runs past its allocation or over a hole. */
int simulated_gpu_backing(uint64_t address, size_t len, int *fd, uint64_t *offset);

/* Returns 1 if `fd` came from cuMemGetHandleForAddressRange, and otherwise 0.
 * Such an fd can be mapped, and the exported range is `*len` bytes at `*offset` in it. */
int simulated_gpu_dmabuf(int fd, uint64_t *offset, uint64_t *len);

/* The NIC reports a registration (`delta` 1) and its end (-1), so that freeing device memory
 * that is still registered aborts. An address that is not device memory is ignored. */
void simulated_gpu_pin(uint64_t address, size_t len, int delta);

#ifdef __cplusplus
}
#endif

#endif
