/* What the software NIC offers beyond libibverbs and strict_nic.h. ../nic/README.md describes it.
 *
 * These variables are read when the devices are first listed:
 *   SOFT_NIC_FABRIC            a name; only processes that give the same one reach each other (default: empty)
 *   SOFT_NIC_NODE              0 (the default) to 253: the node whose devices this process sees
 *   SOFT_NIC_DEVICES           0 to 8 (default 1), named soft0 and so on; each is on a network of its own
 * And these when a device is opened:
 *   SOFT_NIC_GPU_WRITES        how peers' writes and atomics land in this process's GPU memory:
 *                              prompt (the default), held or unordered
 *   SOFT_NIC_HOLD_MS           the longest that one is held (default 5)
 *   SOFT_NIC_HOLD_RESPONSES    1 also holds what this process reads or receives into GPU memory (default 0) */
#ifndef SOFT_NIC_H
#define SOFT_NIC_H

#include <stdint.h>

/* From now on, requests that this process posts on that device start `microseconds` late. */
void soft_nic_delay(unsigned device, uint32_t microseconds);

/* While cut, that device carries nothing from or to this process. Its port stays active. */
void soft_nic_cut(unsigned device, int is_cut);

#endif
