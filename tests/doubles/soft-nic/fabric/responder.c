/* What the target's NIC does with a request. It needs nothing of the target but its memory. */
#include "fabric.h"

#include <unistd.h>

enum { PSN_MASK = 0xffffff, FULL_MEMBER = 0x8000 };

/* One atomic in so many sleeps between its load and its store, so that others run even on a single core. */
enum { SLOW_ATOMIC = 16 };

static bool is_addressed_to(const struct queue_pair *from, const struct queue_pair *to)
{
    const uint8_t *gid = from->attr.ah_attr.grh.dgid.raw;
    struct address address = to->object.owner->settings.address;
    return from->attr.dest_qp_num == to->object.handle && gid[14] == address.device && gid[15] == address.host;
}

static bool is_wired(const struct queue_pair *qp, const struct queue_pair *peer)
{
    const struct client *here = qp->object.owner, *there = peer->object.owner;
    if (here->impairment.is_down || there->impairment.is_down)
        return false;
    bool is_routed = here->settings.is_routed && there->settings.is_routed;
    return qp == peer || ((is_routed || here->settings.address.device == there->settings.address.device) &&
                          !here->impairment.is_cut && !there->impairment.is_cut);
}

/* Two limited members cannot talk. */
static bool share_partition(uint16_t one, uint16_t other)
{
    return !((one ^ other) & ~FULL_MEMBER) && ((one | other) & FULL_MEMBER);
}

struct queue_pair *responder_of(const struct queue_pair *qp)
{
    struct queue_pair *peer = find(QUEUE_PAIR, qp->attr.dest_qp_num);
    if (!peer || peer->attr.qp_state < IBV_QPS_RTR || peer->attr.qp_state == IBV_QPS_ERR)
        return NULL;
    if (!is_wired(qp, peer) || !share_partition(qp->pkey, peer->pkey))
        return NULL;
    bool is_in_sequence = !((qp->attr.sq_psn ^ peer->attr.rq_psn) & PSN_MASK);
    return is_in_sequence && is_addressed_to(qp, peer) && is_addressed_to(peer, qp) ? peer : NULL;
}

static outcome reject(struct queue_pair *responder, enum ibv_wc_status status)
{
    enter_error_state(responder);
    raise_event(&responder->object, status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
    return status;
}

/* Ends that disagree on the MTU cut a message into different packets. */
static bool fits_packets(const struct queue_pair *responder, const struct queue_pair *requester, uint32_t length)
{
    enum ibv_mtu ours = responder->attr.path_mtu, theirs = requester->attr.path_mtu;
    return ours == theirs || length <= 128u << MIN(ours, theirs);
}

static bool passes_switch(const struct queue_pair *responder, const struct queue_pair *requester, uint32_t length)
{
    uint32_t most = MIN(responder->object.owner->settings.switch_mtu, requester->object.owner->settings.switch_mtu);
    return responder == requester || MIN(length, 128u << requester->attr.path_mtu) <= most;
}

/* Every read or atomic that the requester may have in flight is taken to be so. */
static bool has_room_for_reads(const struct queue_pair *responder, const struct queue_pair *requester)
{
    unsigned in_flight = 0, room = responder->attr.max_dest_rd_atomic;
    if (requester->attr.max_rd_atomic <= room)
        return true;
    for (const struct work *work = requester->first; work && in_flight <= room; work = work->next) {
        if (in_flight && (work->request.flags & IBV_SEND_FENCE))
            break;
        in_flight += fetches(work->request.opcode);
    }
    return in_flight <= room;
}

static struct latest_atomic {
    pid_t pid;
    uint8_t device;
    uint64_t address, old, time;
} latest;

/* A load and then a store, so the CPU or a GPU can come between them. So can another device: as one thread does the
 * work of all, an atomic that was already waiting takes the value that the other device's had loaded. */
static int apply_atomic(const struct region *region, const struct work *work, char *old_bytes)
{
    static uint64_t count;
    const struct work_request *request = &work->request;
    const struct client *owner = region->object.owner;
    uint64_t old;
    int error = load_word(region, request->remote_address, &old);
    if (error)
        return error;
    if (latest.pid == owner->pid && latest.address == request->remote_address &&
        latest.device != owner->settings.address.device && work->posted < latest.time)
        old = latest.old;
    latest = (struct latest_atomic){owner->pid, owner->settings.address.device, request->remote_address, old, now()};
    if (++count % SLOW_ATOMIC == 0)
        usleep(1);
    memcpy(old_bytes, &old, sizeof old);
    if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        return store_word(region, request->remote_address, old + request->operand);
    return store_word(region, request->remote_address, old == request->operand ? request->swap : old);
}

static outcome access_memory(struct queue_pair *responder, const struct work *work, char *bytes)
{
    const struct work_request *request = &work->request;
    unsigned access = is_atomic(request->opcode)            ? IBV_ACCESS_REMOTE_ATOMIC
                      : request->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
                                                            : IBV_ACCESS_REMOTE_WRITE;
    if (!(responder->attr.qp_access_flags & access) || (is_atomic(request->opcode) && request->remote_address % 8))
        return reject(responder, IBV_WC_REM_INV_REQ_ERR);
    /* An empty read or write has no key to check, and does not touch the memory. */
    if (!request->length)
        return IBV_WC_SUCCESS;
    const struct region *region = authorise(responder->object.owner, responder->domain, remote_piece(request), access);
    if (!region)
        return reject(responder, IBV_WC_REM_ACCESS_ERR);

    int error;
    if (is_atomic(request->opcode))
        error = apply_atomic(region, work, bytes);
    else if (request->opcode == IBV_WR_RDMA_READ)
        error = read_region(region, request->remote_address, bytes, request->length);
    else if (request->opcode == IBV_WR_RDMA_WRITE)
        error = route_write(responder, region, request->remote_address, bytes, request->length);
    else
        error = write_region(region, request->remote_address, bytes, request->length);
    return !error ? IBV_WC_SUCCESS : error == ESRCH ? NO_ANSWER : reject(responder, IBV_WC_REM_OP_ERR);
}

static enum ibv_wc_status fill(const struct receive_queue *queue, const struct receive_entry *receive,
                               const char *bytes, uint32_t length)
{
    uint64_t room = 0;
    for (uint32_t i = 0; i < receive->count; i++)
        room += receive->pieces[i].length;
    if (length > room)
        return IBV_WC_LOC_LEN_ERR;
    int error = scatter(queue->object.owner, queue->domain, receive->pieces, receive->count, bytes, length);
    return error ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS;
}

/* For a send, or a write with an immediate. */
static outcome consume_receive(struct queue_pair *responder, const struct work *work, char *bytes)
{
    const struct work_request *request = &work->request;
    struct receive_entry receive;
    int error = take_receive(responder->receives, &receive);
    if (error)
        return error == EAGAIN ? NOT_READY : NO_ANSWER;
    struct ibv_wc completion = {.wr_id = receive.wr_id, .opcode = IBV_WC_RECV, .byte_len = request->length,
                                .qp_num = responder->object.handle, .src_qp = responder->attr.dest_qp_num};
    if (request->opcode != IBV_WR_SEND) {
        completion.wc_flags = IBV_WC_WITH_IMM;
        completion.imm_data = request->immediate;
    }
    outcome result;
    if (request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        completion.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
        result = access_memory(responder, work, bytes);
        completion.status = result ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS;
    } else {
        completion.status = fill(responder->receives, &receive, bytes, request->length);
        result = !completion.status                       ? IBV_WC_SUCCESS
                 : completion.status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR
                                                           : IBV_WC_REM_OP_ERR;
    }
    if (completion.status)
        enter_error_state(responder);
    complete(responder->receive_cq, completion, request->flags & IBV_SEND_SOLICITED);
    return result;
}

outcome respond(struct queue_pair *responder, const struct queue_pair *requester, const struct work *work, char *bytes)
{
    const struct work_request *request = &work->request;
    if (!passes_switch(responder, requester, request->length))
        return NO_ANSWER;
    if (request->opcode != IBV_WR_RDMA_WRITE)
        land_late_writes(&responder->object);
    if (!fits_packets(responder, requester, request->length) ||
        (fetches(request->opcode) && !has_room_for_reads(responder, requester)))
        return reject(responder, IBV_WC_REM_INV_REQ_ERR);
    if (request->opcode == IBV_WR_RDMA_WRITE || fetches(request->opcode))
        return access_memory(responder, work, bytes);
    return consume_receive(responder, work, bytes);
}
