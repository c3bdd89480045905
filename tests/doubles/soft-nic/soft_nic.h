/* What the software NIC offers beyond libibverbs and strict_nic.h. ../nic/README.md describes it.
 *
 * These variables are read when the devices are first listed:
 *   SOFT_NIC_FABRIC            a name; only processes that give the same one reach each other (default: empty)
 *   SOFT_NIC_NODE              0 (the default) to 253: the node whose devices this process sees
 *   SOFT_NIC_DEVICES           0 to 8 (default 1), named soft0 and so on; each is on a network of its own
 *   SOFT_NIC_CUT               the devices that start out cut, such as 0,1
 *   SOFT_NIC_PKEYS             every port's partition keys, such as 0x8002,0x7fff (default 0xffff)
 * And these when a device is opened:
 *   SOFT_NIC_ROUTED            1 joins the devices' networks (default 0)
 *   SOFT_NIC_SWITCH_MTU        the longest payload of a packet that passes to or from a port (default 4096)
 *   SOFT_NIC_REORDER           1 lands peers' writes to this process out of order (default 0)
 *   SOFT_NIC_GPU_WRITES        how peers' writes and atomics land in this process's GPU memory:
 *                              prompt (the default), held or unordered
 *   SOFT_NIC_HOLD_MS           the longest that one is held (default 5)
 *   SOFT_NIC_HOLD_RESPONSES    1 also holds what this process reads or receives into GPU memory (default 0) */
#ifndef SOFT_NIC_H
#define SOFT_NIC_H

#include <stdint.h>

/* From now on, requests that this process posts on that device start `microseconds` late. */
void soft_nic_delay(unsigned device, uint32_t microseconds);

/* While cut, that device carries nothing from or to this process. Its port stays active, and a queue pair that is
 * connected to itself still works. */
void soft_nic_cut(unsigned device, int is_cut);

/* The same, but the port goes down and comes back, each with its event. */
void soft_nic_unplug(unsigned device, int is_unplugged);

/* Meanwhile this process's requests on that device take effect, each once, but it hears of none. */
void soft_nic_lose_answers(unsigned device, int loses);

/* Fails one of this process's queue pairs on that device, with IBV_EVENT_QP_FATAL, and says whether there was one.
 * Those that are ready to send to another count, from 0: the oldest first, in the latest opening of the device first. */
int soft_nic_fail_queue_pair(unsigned device, unsigned nth);

/* Puts the IPv4 address so many places, up to 6, after its usual one in the GID table, with IBV_EVENT_GID_CHANGE.
 * Queue pairs that are connected go on working. */
void soft_nic_move_gid(unsigned device, unsigned places);

/* Raises an ibv_event_type and does nothing else: IBV_EVENT_CQ_ERR or IBV_EVENT_SRQ_ERR for each such queue of this
 * process on that device, or an event of the device or its port. */
void soft_nic_raise(unsigned device, int event_type);

#endif
