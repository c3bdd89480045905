/* What the strict NIC offers beyond libibverbs. Tests look these up with dlsym.
 *
 * The strict NIC stands in front of Soft-RoCE (libstrict-nic.so) or of the software NIC
 * (libsoft-nic.so), and enforces what a ConnectX-6 does.
 * A call that hardware refuses is refused, with a line on stderr. A mistake that would crash or
 * hang on hardware, or that only a destructor could hear of, aborts with such a line.
 *
 * These variables are read when a device is opened:
 *   STRICT_NIC_ATOMICS             0 reports IBV_ATOMIC_NONE, and refuses atomics (default 1)
 *   STRICT_NIC_SRQ                 0 reports no shared receive queues, and refuses them (default 1)
 *   STRICT_NIC_DMABUF              0 refuses dma-buf registration with EOPNOTSUPP (default 1)
 *   STRICT_NIC_PEERMEM             1 lets ibv_reg_mr take device addresses (default 0: EFAULT)
 *   STRICT_NIC_DATA_DIRECT         1 gives each device a Data Direct function (default 0)
 *   STRICT_NIC_MAX_INLINE          bytes (default 512, the most that Soft-RoCE takes)
 *   STRICT_NIC_MAX_MESSAGE         bytes (default 1 GiB, or less where Soft-RoCE takes less)
 *   STRICT_NIC_MAX_MR_SIZE         bytes in one registration (default: any number)
 *   STRICT_NIC_MAX_QP_WR           work requests (default 32768)
 *   STRICT_NIC_MTU                 the active MTU: 256, 512, 1024, 2048 or 4096 (the default)
 *   STRICT_NIC_BAR_BYTES           GPU memory that a process may register at once, counted in
 *                                  64 KiB pages; more gives ENOMEM
 *   STRICT_NIC_GPU_TRANSFERS_FAIL  1: GPU memory registers, but work on it fails, as under ACS
 *   STRICT_NIC_SUBNETS             1 makes each host an InfiniBand subnet, reached by its FLID
 *   STRICT_NIC_LINK                ethernet (the default) or infiniband
 *   STRICT_NIC_PROFILE             connectx (the default), efa, mana, mana-raw or iwarp
 *                                  These two take a word for each device, with commas between them.
 *                                  The last holds for the rest.
 * And this one when the library is loaded:
 *   STRICT_NIC_FAIL_POST           the argument of a first strict_nic_fail_post */
#ifndef STRICT_NIC_H
#define STRICT_NIC_H

#include <stdint.h>

/* A counter of this process. Any other name aborts.
 *   doorbells                  calls of post_send that posted something
 *   work_requests              accepted by post_send; among them:
 *   writes, reads, sends, atomics, inline_requests, signalled_requests, fenced_requests
 *   send_completions           polled, with or without an error
 *   completion_polls           calls of poll_cq, whatever they found, by the calling thread alone
 *   bytes_written, bytes_read, bytes_sent
 *   rxe0_bytes_written, rxe0_bytes_read   the part of those on rxe0 or soft0, and so on up to 7
 *   bulk_queue_pairs           those that have ever posted a write of 64 KiB or more
 *   completion_vectors         a bit for each that a completion queue has been given
 *   gpu_bytes                  posted to a send queue with GPU memory as the local side
 *   dmabuf_registrations, peermem_registrations, data_direct_registrations (among the first)
 *   relaxed_registrations      made with relaxed ordering, of host or GPU memory
 *   live_registrations, live_queue_pairs
 *   pinned_bytes               now: whole pages of host registrations, and queues as mlx5 sizes them */
uint64_t strict_nic_count(const char *name);

/* Makes post_send refuse one work request with EIO: 1 is the next one, and 0 is none.
 * Those before it in its list stay live. */
void strict_nic_fail_post(uint64_t nth_from_now);

#endif
