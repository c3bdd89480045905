/* The software NIC's side in a process: the verbs that the strict NIC calls. Those check capacities, local keys and
 * the order of teardown, so these do not. */
#ifndef LIBRARY_H
#define LIBRARY_H

#include "../../nic/nic.h"
#include "../protocol.h"

/* The part of a queue that events name. */
struct event_source {
    struct event_source *next;
    uint32_t handle;
    void *queue;
    atomic_int unacknowledged;
};

struct soft_context {
    struct ibv_context public;
    struct soft_context *next;
    unsigned device;
    /* One reply is awaited at a time. */
    pthread_mutex_t call_lock;
    pthread_mutex_t sources_lock;
    struct event_source *sources;
};

#pragma GCC visibility push(hidden)

#define DECLARE_SOFT(name) __typeof__(name) soft_##name;
REAL_FUNCTIONS(DECLARE_SOFT)

/* connection.c */
/* Connects to the fabric, starting it if need be. Gives 0 or an errno. */
int join_fabric(struct soft_context *context, const struct opening *opening);
/* Sends a command that gets no reply. */
void tell(struct ibv_context *context, const struct command *command, size_t size);
struct reply call(struct ibv_context *context, struct command command);
/* The same, with a new pipe for events. Its reading end comes back in `*events`. */
struct reply call_with_pipe(struct ibv_context *context, struct command command, int *events);
void destroy(struct ibv_context *context, uint32_t handle);
void *fail_with(int error);

/* device.c */
/* 0 if the table has no such entry. */
uint16_t pkey_at(unsigned index);

/* faults.c */
void add_context(struct soft_context *context);
void remove_context(struct soft_context *context);
struct impairment impairment_of(unsigned device);

/* events.c */
void add_source(struct ibv_context *context, struct event_source *source, uint32_t handle, void *queue);
/* Destroys the queue in the fabric, and waits until its events are acknowledged. */
void destroy_source(struct ibv_context *context, struct event_source *source);

/* completion_queue.c */
int soft_poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions);
int soft_req_notify_cq(struct ibv_cq *cq, int solicited_only);

/* queue_pair.c */
int soft_post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad);
int soft_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad);
int soft_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *request, struct ibv_recv_wr **bad);

#pragma GCC visibility pop

struct soft_channel {
    struct ibv_comp_channel public;
    uint32_t handle;
};

struct soft_cq {
    struct ibv_cq public;
    struct event_source source;
    struct queue_memory memory;
    uint64_t polled;
};

struct receive_ring {
    struct queue_memory memory;
    uint64_t posted;
};

struct soft_srq {
    struct ibv_srq public;
    struct event_source source;
    struct receive_ring receives;
};

struct soft_qp {
    struct ibv_qp public;
    struct event_source source;
    struct receive_ring receives;
    /* The fabric sets this. */
    _Atomic uint8_t has_failed;
};

#endif
