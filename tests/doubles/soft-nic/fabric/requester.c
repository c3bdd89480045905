/* Send queues: trying each request until it ends, completing them in order, and flushing after an error. */
#include "fabric.h"

enum { REQUESTS_A_TURN = 64, RNR_FOR_EVER = 7 };
/* How long a read that would release held or late writes waits for later requests, which may then overtake it. */
enum { LINGER = 300 * MICROSECOND };

static struct queue_pair *busy;

void schedule(struct queue_pair *qp)
{
    if (qp->is_busy)
        return;
    qp->is_busy = true;
    qp->next_busy = busy;
    busy = qp;
}

void post(struct queue_pair *qp, const struct work_request *request, size_t size)
{
    struct work *work = allocate(offsetof(struct work, request) + size);
    memcpy(&work->request, request, size);
    work->posted = now();
    work->due = work->posted + (uint64_t)qp->object.owner->impairment.delay_us * MICROSECOND;
    *(qp->first ? &qp->last->next : &qp->first) = work;
    qp->last = work;
    schedule(qp);
}

static void drop_first(struct queue_pair *qp)
{
    struct work *work = qp->first;
    qp->first = work->next;
    free(work);
}

void forget_work(struct queue_pair *qp)
{
    while (qp->first)
        drop_first(qp);
    if (!qp->is_busy)
        return;
    struct queue_pair **link = &busy;
    while (*link != qp)
        link = &(*link)->next_busy;
    *link = qp->next_busy;
    qp->is_busy = false;
}

static enum ibv_wc_opcode completion_opcode(enum ibv_wr_opcode opcode)
{
    switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ: return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return IBV_WC_FETCH_ADD;
    default: return IBV_WC_SEND;
    }
}

static void complete_first(struct queue_pair *qp, enum ibv_wc_status status)
{
    const struct work_request *request = &qp->first->request;
    if (status || qp->signal_all || (request->flags & IBV_SEND_SIGNALED)) {
        struct ibv_wc completion = {.wr_id = request->wr_id, .status = status, .qp_num = qp->object.handle,
                                    .opcode = completion_opcode(request->opcode),
                                    .byte_len = fetches(request->opcode) ? request->length : 0};
        complete(qp->send_cq, completion, false);
    }
    drop_first(qp);
}

/* The receives of a shared queue stay for the other queue pairs. */
static void flush(struct queue_pair *qp)
{
    while (qp->first)
        complete_first(qp, IBV_WC_WR_FLUSH_ERR);
    struct receive_entry receive;
    while (!take_receive(&qp->own_receives, &receive)) {
        struct ibv_wc flushed = {.wr_id = receive.wr_id, .status = IBV_WC_WR_FLUSH_ERR, .qp_num = qp->object.handle};
        complete(qp->receive_cq, flushed, false);
    }
    if (qp->owes_last_receive_event)
        raise_event(&qp->object, IBV_EVENT_QP_LAST_WQE_REACHED);
    qp->owes_last_receive_event = false;
}

/* Holds one request's bytes between the two processes. */
static char *wire(size_t length)
{
    static char *bytes;
    static size_t room;
    if (length >= room) {
        free(bytes);
        bytes = allocate(room = 2 * length + 1);
    }
    return bytes;
}

/* Local memory is read and written only now, so a buffer that is reused too soon shows. */
static outcome carry_out(struct queue_pair *qp, struct queue_pair *responder, const struct work *work)
{
    const struct work_request *request = &work->request;
    const struct client *owner = qp->object.owner;
    char *bytes = wire(request->length);
    if (request->flags & IBV_SEND_INLINE)
        memcpy(bytes, request->bytes, request->length);
    else if (!fetches(request->opcode) && gather(owner, qp->domain, request->pieces, request->count, bytes))
        return IBV_WC_LOC_PROT_ERR;
    outcome result = respond(responder, qp, work, bytes);
    if (result || !fetches(request->opcode))
        return result;
    int error = scatter(owner, qp->domain, request->pieces, request->count, bytes, request->length);
    return error ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS;
}

/* The codes 1, 2, 3, 4, 5 and so on mean 0.01, 0.02, 0.03, 0.04, 0.06 ms and so on, and 0 comes after 31. */
static uint64_t rnr_pause(unsigned code)
{
    code = code ? code : 32;
    return (code % 2 && code > 1 ? 15ull : 10ull) * MICROSECOND << code / 2;
}

static void finish(struct work *work, enum ibv_wc_status status)
{
    work->is_done = true;
    work->status = status;
}

/* Either finishes the request, or sets the time of its next try. */
static void attempt(struct queue_pair *qp, struct work *work)
{
    const struct ibv_qp_attr *attr = &qp->attr;
    /* The strict NIC posts another opcode in place of a request that has to fail. */
    if (work->request.opcode > IBV_WR_ATOMIC_FETCH_AND_ADD || (fetches(work->request.opcode) && !attr->max_rd_atomic))
        return finish(work, IBV_WC_LOC_QP_OP_ERR);
    if (work->timeouts > attr->retry_cnt)
        return finish(work, IBV_WC_RETRY_EXC_ERR);

    struct queue_pair *responder = responder_of(qp);
    outcome result = !responder ? NO_ANSWER : work->has_arrived ? IBV_WC_SUCCESS : carry_out(qp, responder, work);
    work->has_arrived |= result == IBV_WC_SUCCESS;
    if (result == NO_ANSWER || (work->has_arrived && responder != qp && qp->object.owner->impairment.loses_answers)) {
        work->timeouts++;
        work->due = attr->timeout ? now() + (4096ull << attr->timeout) : NEVER;
    } else if (result != NOT_READY) {
        finish(work, result);
    } else if (attr->rnr_retry == RNR_FOR_EVER || work->refusals++ < attr->rnr_retry) {
        work->due = now() + rnr_pause(responder->attr.min_rnr_timer);
    } else {
        finish(work, IBV_WC_RNR_RETRY_EXC_ERR);
    }
}

static bool would_release_writes(const struct queue_pair *qp, const struct work_request *request)
{
    const struct queue_pair *responder = request->opcode == IBV_WR_RDMA_READ ? responder_of(qp) : NULL;
    if (!responder)
        return false;
    const struct region *region =
        authorise(responder->object.owner, responder->domain, remote_piece(request), IBV_ACCESS_REMOTE_READ);
    return has_late_writes(responder) || (region && holds_writes(region));
}

/* A write, send or atomic need not wait for an earlier read unless it is fenced. */
static void overtake(struct queue_pair *qp, const struct work *read)
{
    for (struct work *work = read->next; work; work = work->next) {
        if (work->request.opcode == IBV_WR_RDMA_READ || (work->request.flags & IBV_SEND_FENCE) || work->due > now())
            return;
        if (!work->is_done)
            attempt(qp, work);
        if (!work->is_done || work->status)
            return;
    }
}

/* A requester does not wait for one answer before it sends the next request, unless that is fenced. */
static void send_ahead(struct queue_pair *qp, const struct work *unanswered)
{
    for (struct work *work = unanswered->next; work; work = work->next) {
        if (!work->has_arrived && !work->is_done && !(work->request.flags & IBV_SEND_FENCE) && work->due <= now()) {
            attempt(qp, work);
            /* Only the oldest request's timer runs. */
            work->timeouts = 0;
            work->due = work->has_arrived ? 0 : work->due;
        }
        if (!work->has_arrived)
            return;
    }
}

static void advance(struct queue_pair *qp, struct work *work)
{
    if (would_release_writes(qp, &work->request)) {
        if (!work->has_lingered) {
            work->has_lingered = true;
            work->due = now() + LINGER;
            return;
        }
        overtake(qp, work);
    }
    attempt(qp, work);
}

/* Says when its next turn is due. */
static uint64_t take_turn(struct queue_pair *qp)
{
    for (int count = 0; qp->first && qp->attr.qp_state == IBV_QPS_RTS; count++) {
        struct work *work = qp->first;
        if (count == REQUESTS_A_TURN)
            return 0;
        if (!work->is_done && work->due <= now())
            advance(qp, work);
        if (!work->is_done && work->has_arrived)
            send_ahead(qp, work);
        if (!work->is_done)
            return work->due;
        /* In this order, so that whoever sees the completion finds the queue pair failed. */
        if (work->status)
            enter_error_state(qp);
        complete_first(qp, work->status);
    }
    if (qp->attr.qp_state == IBV_QPS_ERR)
        flush(qp);
    return NEVER;
}

uint64_t run_queue_pairs(void)
{
    uint64_t earliest = NEVER;
    struct queue_pair *waiting = busy;
    busy = NULL;
    while (waiting) {
        struct queue_pair *qp = waiting;
        waiting = qp->next_busy;
        uint64_t due = take_turn(qp);
        qp->is_busy = false;
        if (due != NEVER)
            schedule(qp);
        earliest = MIN(earliest, due);
    }
    /* A later turn may have failed a queue pair whose own turn was over. */
    for (const struct queue_pair *qp = busy; qp; qp = qp->next_busy)
        if (qp->attr.qp_state == IBV_QPS_ERR)
            return 0;
    return earliest;
}
