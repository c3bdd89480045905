/* The fabric: one thread that does the work of every software NIC of a host. */
#ifndef FABRIC_H
#define FABRIC_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "../protocol.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))

/* Times are nanoseconds of CLOCK_MONOTONIC. */
#define NEVER UINT64_MAX
enum { MICROSECOND = 1000, MILLISECOND = 1000 * MICROSECOND };

/* One open device. */
struct client {
    int socket, events;
    pid_t pid;
    struct opening settings;
    struct impairment impairment;
};

enum object_kind { REGION, CHANNEL, COMPLETION_QUEUE, SHARED_QUEUE, QUEUE_PAIR };

struct object {
    enum object_kind kind;
    uint32_t handle;
    struct client *owner;
};

struct region {
    struct object object;
    struct registration is;
};

struct channel {
    struct object object;
    int events;
};

struct completion_queue {
    struct object object;
    struct queue_memory memory;
    struct channel *channel;
    /* How many completions it has had, and had had at the latest solicited one. */
    uint64_t written, solicited;
    enum { UNARMED, ARMED_FOR_SOLICITED, ARMED } arming;
};

/* A queue pair's own, or a shared one. */
struct receive_queue {
    struct object object;
    struct queue_memory memory;
    uint64_t taken;
    uint32_t domain, limit;
};

struct work {
    struct work *next;
    /* When it came, and when it is next tried. */
    uint64_t posted, due;
    unsigned timeouts, refusals;
    /* It has arrived once it has taken effect, and is done once the requester knows. */
    bool has_lingered, has_arrived, is_done;
    enum ibv_wc_status status;
    /* Allocated without its unused end. */
    struct work_request request;
};

struct queue_pair {
    struct object object;
    struct ibv_qp_attr attr;
    struct completion_queue *send_cq, *receive_cq;
    struct receive_queue own_receives, *receives;
    uint64_t failure_flag;
    uint32_t domain;
    uint16_t pkey;
    bool signal_all, owes_last_receive_event;
    struct work *first, *last;
    /* In the list of those that have something to do. */
    struct queue_pair *next_busy;
    bool is_busy;
};

/* What a request meets at the responder. The first values are those of ibv_wc_status. */
enum { NO_ANSWER = -1, NOT_READY = -2 };
typedef int outcome;

/* main.c */
uint64_t now(void);
void *allocate(size_t size);

/* objects.c */
/* NULL unless the handle names a live object of that kind. */
void *find(enum object_kind kind, uint32_t handle);
/* `fd` came with the command, or is -1. */
struct reply obey(struct client *client, const struct command *command, size_t size, int fd);
void destroy_all_of(struct client *client);

/* queues.c */
void raise_event(const struct object *subject, enum ibv_event_type type);
void complete(struct completion_queue *cq, struct ibv_wc completion, bool is_solicited);
/* Moves the completions after the first `polled` to the start of a new ring. */
void resize(struct completion_queue *cq, struct queue_memory memory, uint64_t polled);
void arm(struct completion_queue *cq, uint64_t seen, bool solicited_only);
/* Gives 0, EAGAIN if none is posted, or ESRCH if the owner has ended. */
int take_receive(struct receive_queue *queue, struct receive_entry *receive);

/* states.c */
int modify(struct queue_pair *qp, const struct ibv_qp_attr *attr, int mask, uint64_t receives_posted);
/* Its work is flushed in its next turn. */
void enter_error_state(struct queue_pair *qp);

/* requester.c */
void post(struct queue_pair *qp, const struct work_request *request, size_t size);
void schedule(struct queue_pair *qp);
void forget_work(struct queue_pair *qp);
/* Gives each busy queue pair a turn, and says when the next is due. */
uint64_t run_queue_pairs(void);

/* responder.c */
/* The queue pair that answers `qp`'s packets now, if any. */
struct queue_pair *responder_of(const struct queue_pair *qp);
/* `bytes` holds what is sent or written, or takes what is read. */
outcome respond(struct queue_pair *responder, const struct queue_pair *requester, const struct work *work, char *bytes);

/* memory.c. The functions that give an int give 0 or an errno, which is ESRCH if the process has ended. */
int read_process(pid_t pid, uint64_t address, void *bytes, size_t length);
int write_process(pid_t pid, uint64_t address, const void *bytes, size_t length);
/* The region in which the key allows that access to those bytes, or NULL. */
struct region *authorise(const struct client *owner, uint32_t domain, struct ibv_sge piece, unsigned access);
uint64_t process_address(const struct region *region, uint64_t iova);
int read_region(const struct region *region, uint64_t iova, void *bytes, size_t length);
int gather(const struct client *owner, uint32_t domain, const struct ibv_sge *pieces, uint32_t count, char *bytes);
int scatter(const struct client *owner, uint32_t domain, const struct ibv_sge *pieces, uint32_t count,
            const char *bytes, size_t length);

/* late_writes.c */
/* Lands a plain write now or later. */
int route_write(struct queue_pair *responder, const struct region *region, uint64_t iova, const void *bytes,
                size_t length);
bool has_late_writes(const struct queue_pair *responder);
/* Those of a queue pair, or into a region. */
void land_late_writes(const struct object *object);
/* Says when the next is due. */
uint64_t land_due_late_writes(void);

/* held_writes.c */
int write_region(const struct region *region, uint64_t iova, const void *bytes, size_t length);
/* The two halves of an atomic. */
int load_word(const struct region *region, uint64_t iova, uint64_t *word);
int store_word(const struct region *region, uint64_t iova, uint64_t word);
/* These two concern the writes that the region's device holds for the GPU memory of the region's process. */
bool holds_writes(const struct region *region);
void release_writes(const struct region *region);
/* Says when the next is due. */
uint64_t release_due_writes(void);

static inline bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* Whether the responder sends bytes back. */
static inline bool fetches(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

static inline struct ibv_sge remote_piece(const struct work_request *request)
{
    return (struct ibv_sge){request->remote_address, request->length, request->rkey};
}

#endif
