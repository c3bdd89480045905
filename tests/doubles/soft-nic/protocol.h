/* What passes between the library and the fabric, the process that does the work of every NIC.
 *
 * Each open device has a socket to the fabric, for commands and work requests. Receive queues and completion queues
 * lie in the library's memory, which the fabric reads and writes as a NIC does. No lock is shared, so a process that
 * is stopped or killed at any moment holds up no other. */
#ifndef PROTOCOL_H
#define PROTOCOL_H

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

enum { MOST_DEVICES = 8, MOST_NODES = 254, MOST_PIECES = 32, MOST_INLINE = 512 };

/* The fabric finds its listening socket here. */
enum { LISTENER_FD = 3 };

/* Every GID ends with these two bytes. */
struct address {
    uint8_t device, host;
};

enum gpu_writes { PROMPT, HELD, UNORDERED };

struct impairment {
    uint32_t delay_us;
    bool is_cut, is_down, loses_answers;
    uint8_t gid_shift;
};

/* A ring in the library's memory. Its writer sets an entry's `lap` last. */
struct queue_memory {
    uint64_t start;
    uint32_t entries, stride;
};

static inline uint64_t entry_address(const struct queue_memory *queue, uint64_t index)
{
    return queue->start + index % queue->entries * queue->stride;
}

/* What `lap` holds until entry `index` is written. Writing it adds one. */
static inline uint8_t lap_before(const struct queue_memory *queue, uint64_t index)
{
    return index / queue->entries;
}

struct completion_entry {
    struct ibv_wc completion;
    _Atomic uint8_t lap;
};

/* A queue's stride leaves out the pieces that it does not take. */
struct receive_entry {
    _Atomic uint8_t lap;
    uint32_t count;
    uint64_t wr_id;
    struct ibv_sge pieces[MOST_PIECES];
};

/* Sent without the unused end of its pieces or bytes. */
struct work_request {
    uint64_t wr_id, remote_address, operand, swap;
    enum ibv_wr_opcode opcode;
    uint32_t flags, rkey, immediate, count, length;
    union {
        struct ibv_sge pieces[MOST_PIECES];
        char bytes[MOST_INLINE];
    };
};

enum command_kind {
    /* These get a reply. OPEN and CREATE_CHANNEL come with a pipe for events. */
    OPEN, IMPAIR, REGISTER, CREATE_CHANNEL, CREATE_CQ, RESIZE_CQ, CREATE_SRQ, SET_SRQ_LIMIT, CREATE_QP, MODIFY_QP,
    QUERY_QP, DESTROY, RAISE, FAIL_QP,
    /* These get none. */
    POST_SEND, FLUSH_RECEIVES, ARM,
};

struct command {
    enum command_kind kind;
    uint32_t handle;
    union {
        struct opening {
            struct address address;
            enum gpu_writes gpu_writes;
            uint32_t hold_ms, switch_mtu;
            bool holds_responses, reorders, is_routed;
        } open;
        struct impairment impair;
        struct registration {
            uint64_t start, length, iova;
            uint32_t domain, access;
            bool on_gpu;
        } region;
        struct {
            struct queue_memory memory;
            uint32_t channel;
        } cq;
        struct {
            struct queue_memory memory;
            uint64_t polled;
        } resize;
        struct {
            struct queue_memory memory;
            uint32_t domain;
        } srq;
        uint32_t srq_limit, nth;
        enum ibv_event_type event_type;
        struct {
            struct queue_memory receives;
            /* Where the fabric sets a byte when the queue pair fails. */
            uint64_t failure_flag;
            uint32_t domain, send_cq, receive_cq, srq;
            bool signal_all;
        } qp;
        struct {
            struct ibv_qp_attr attr;
            int mask;
            uint64_t receives_posted;
            /* The key at `attr.pkey_index`. */
            uint16_t pkey;
        } modify;
        struct {
            /* How many completions the queue had had by the time of the call. */
            uint64_t seen;
            bool solicited_only;
        } arm;
        struct work_request work;
    };
};

struct reply {
    int error;
    /* A new object's. It is also a queue pair's number, and all but the low byte of a region's keys. */
    uint32_t handle;
    struct ibv_qp_attr attr;
};

static inline uint32_t key_of(uint32_t handle)
{
    return handle << 8;
}

/* What the pipes for completion events and asynchronous events carry. The device itself has the handle 0. */
struct event {
    uint32_t handle;
    enum ibv_event_type type;
};

#endif
