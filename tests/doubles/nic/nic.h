/* The strict NIC's objects. Each starts with, or holds, the verbs struct that the caller sees, and points to the
 * object of the NIC underneath, Soft-RoCE or the software NIC, so no call can reach that unchecked. */
#ifndef NIC_H
#define NIC_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* verbs.h hides these exported functions behind inline ones. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))

/* ConnectX-6 */
enum { MAX_SGE = 30, MAX_QP_WR = 32768, MAX_RD_ATOMIC = 16, MAX_MESSAGE = 1 << 30, MAX_SCATTER = 64 };

/* Tells the NIC underneath that a registration is of GPU memory. It is an optional flag, which Soft-RoCE ignores. */
enum { ACCESS_ON_GPU = 1 << 29 };

/* The part of the struct that the exported ibv_query_port may write. */
#define LEGACY_PORT_SIZE offsetof(struct ibv_port_attr, port_cap_flags2)

enum profile { CONNECTX, EFA, MANA, MANA_RAW, IWARP };

struct knobs {
    enum profile profile;
    bool atomics, shared_receives, dmabuf, peermem, data_direct, gpu_transfers_fail, infiniband, has_subnets;
    uint32_t max_inline, max_message, max_qp_wr;
    enum ibv_mtu mtu;
    uint64_t bar_bytes, max_mr_size;
};

struct context {
    struct verbs_context extended;
    struct ibv_context *real;
    struct knobs knobs;
    atomic_int children;
};

struct region {
    struct ibv_mr public, *real;
    struct region *next;
    uint64_t iova;
    unsigned access;
    /* For GPU memory, where the NIC underneath finds its bytes. Otherwise NULL. */
    void *mapping;
    size_t mapped;
};

struct domain {
    struct ibv_pd public, *real;
    struct region *regions;
    atomic_int children;
};

struct channel {
    struct ibv_comp_channel public, *real;
    atomic_int children;
};

struct completion_queue {
    struct ibv_cq public, *real;
    /* Completions taken from underneath and not yet polled, with room for one too many. */
    struct ibv_wc *waiting;
    int count;
    atomic_int children, unacknowledged;
};

struct slot {
    uint64_t wr_id;
    /* The error that hardware gives this request, if any. */
    enum ibv_wc_status verdict;
    /* The CPU cannot reach the request's first buffer at the address that the NIC knows it by. */
    bool beyond_cpu;
    uint64_t address;
};

struct ring {
    struct slot *slots;
    uint64_t depth, head, tail;
};

/* Its receives may be polled in any order, since they complete on any queue pair's completion queue. */
struct shared_queue {
    struct ibv_srq public, *real;
    struct shared_queue *next;
    uint16_t generation;
    struct ibv_srq_attr limits;
    struct slot *slots;
    uint32_t *free_slots, free_count;
    atomic_int children, unacknowledged;
};

struct queue_pair {
    struct ibv_qp public, *real;
    struct queue_pair *next;
    /* Changes on a reset, so that older completions match no queue pair. */
    uint16_t generation;
    struct ibv_qp_cap cap;
    struct ring send, receive;
    bool signal_all, scatter_to_cqe, send_has_failed, has_written_much;
    atomic_int unacknowledged;
};

#define COUNTERS(X) \
    X(doorbells) X(work_requests) X(writes) X(reads) X(sends) X(atomics) X(inline_requests) X(signalled_requests) \
    X(send_completions) X(bytes_sent) X(bytes_written) X(bytes_read) X(gpu_bytes) \
    X(fenced_requests) X(bulk_queue_pairs) X(completion_vectors) \
    X(dmabuf_registrations) X(peermem_registrations) X(data_direct_registrations) X(relaxed_registrations) \
    X(live_registrations) X(live_queue_pairs) X(pinned_bytes)

#define REAL_FUNCTIONS(X) \
    X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_get_device_name) X(ibv_get_device_guid) \
    X(ibv_open_device) X(ibv_close_device) X(ibv_query_device) X(ibv_query_port) X(_ibv_query_gid_ex) \
    X(ibv_query_pkey) X(ibv_fork_init) X(ibv_is_fork_initialized) X(ibv_wc_status_str) \
    X(ibv_event_type_str) X(ibv_port_state_str) X(ibv_get_async_event) X(ibv_ack_async_event) \
    X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr_iova2) X(ibv_dereg_mr) X(ibv_create_comp_channel) \
    X(ibv_destroy_comp_channel) X(ibv_create_cq) X(ibv_destroy_cq) X(ibv_get_cq_event) \
    X(ibv_ack_cq_events) X(ibv_create_qp) X(ibv_modify_qp) X(ibv_query_qp) X(ibv_destroy_qp) \
    X(ibv_resize_cq) X(ibv_create_srq) X(ibv_modify_srq) X(ibv_destroy_srq)

#pragma GCC visibility push(hidden)

/* soft_roce.c, or the software NIC: fills in `real`. */
void load_real_verbs(void);

/* control.c */
#define COUNTER_FIELD(name) _Atomic uint64_t name;
enum { COUNTED_DEVICES = 8 };
extern struct counters {
    COUNTERS(COUNTER_FIELD)
    _Atomic uint64_t written_on[COUNTED_DEVICES], read_on[COUNTED_DEVICES];
} counters;
extern _Thread_local uint64_t completion_polls;
#define FUNCTION_FIELD(name) __typeof__(name) *name;
extern struct real_verbs { REAL_FUNCTIONS(FUNCTION_FIELD) } real;
/* Guards every list, ring and queue of waiting completions. */
extern pthread_mutex_t nic_lock;
uint64_t number_setting(const char *name, uint64_t fallback, uint64_t most);
/* The number in its name. */
unsigned number_of(const struct ibv_device *device);
enum profile profile_of(const struct ibv_device *device);
struct knobs read_knobs(const struct ibv_device *device);
bool post_is_doomed(void);
void *allocate(size_t count, size_t size);
__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format, ...);
/* Explains a refusal on stderr, and sets errno to `code` and returns it. */
__attribute__((format(printf, 2, 3))) int refuse(int code, const char *format, ...);
void require_childless(const char *call, int children);
void require_acknowledged(const char *call, atomic_int *unacknowledged);

/* device.c */
struct context *context_of(struct ibv_context *context);
enum subject { OF_DEVICE, OF_CQ, OF_QP, OF_SRQ };
enum subject subject_of(const struct ibv_async_event *event);

/* port.c */
int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size);
/* Checks a path as the presented link would, and rewrites it for the RoCE link underneath. */
int translate_path(struct ibv_context *context, struct ibv_ah_attr *path);

/* memory.c */
bool is_gpu_address(uint64_t address);
struct region *find_region(struct ibv_pd *pd, uint32_t lkey);
/* What mlx5 pins for a queue: its entries and their size are each rounded up to a power of two. */
uint64_t queue_bytes(uint64_t entries, uint64_t entry_bytes);
uint64_t receive_queue_bytes(uint32_t depth, uint32_t pieces);

/* completion_queue.c */
int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);

/* queue_pair.c */
struct queue_pair *find_queue_pair(uint16_t generation);
struct queue_pair *find_user_of(const struct shared_queue *srq, uint32_t number);

/* shared_queue.c */
struct shared_queue *find_shared_queue(uint16_t generation);

/* work.c */
int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *request, struct ibv_recv_wr **bad);
/* Frees the slots that a completion covers and makes it the caller's. False if its queue is gone. */
bool retire(struct ibv_wc *completion);

#pragma GCC visibility pop

#endif
