/* Posting and retiring work requests, with mlx5's error codes (providers/mlx5/qp.c and cq.c in
 * rdma-core). A request that hardware would fail later is turned into one that the NIC
 * underneath fails, so it fails in its turn and takes the queue pair with it. */
#include "nic.h"

enum { NO_KEY = 0, BULK_BYTES = 64 << 10 };

/* The wr_id that the NIC underneath sees. */
union tag {
    struct {
        uint64_t sequence : 46, is_receive : 1, is_shared : 1, generation : 16;
    };
    uint64_t bits;
};

/* A request's buffers, as they go to the NIC underneath. */
struct buffers {
    struct ibv_sge list[MAX_SGE];
    int count;
    uint64_t bytes, gpu_bytes;
};

/* mlx5 skips empty entries, whatever their key. */
static struct buffers gather(const struct ibv_sge *list, int count)
{
    struct buffers buffers = {0};
    for (int i = 0; i < count; i++) {
        buffers.bytes += list[i].length;
        if (list[i].length)
            buffers.list[buffers.count++] = list[i];
    }
    return buffers;
}

static const char *objection(const struct region *region, const struct ibv_sge *entry, bool nic_writes)
{
    if (!region)
        return "is not registered in this protection domain";
    uint64_t offset = entry->addr - region->iova;
    if (offset > region->public.length || entry->length > region->public.length - offset)
        return "does not cover them";
    if (nic_writes && !(region->access & IBV_ACCESS_LOCAL_WRITE))
        return "does not allow local writes";
    return NULL;
}

static void check_keys(struct ibv_pd *pd, struct buffers *buffers, bool nic_writes, struct slot *slot)
{
    for (int i = 0; i < buffers->count; i++) {
        struct ibv_sge *entry = &buffers->list[i];
        struct region *region = find_region(pd, entry->lkey);
        const char *reason = objection(region, entry, nic_writes);
        if (reason) {
            refuse(EACCES, "%u bytes at %#lx have local key %#x, which %s", entry->length, entry->addr, entry->lkey, reason);
            slot->verdict = IBV_WC_LOC_PROT_ERR;
            continue;
        }
        if (region->mapping)
            buffers->gpu_bytes += entry->length;
        if (region->public.lkey != region->real->lkey)
            slot->verdict = IBV_WC_LOC_PROT_ERR;
        if (i == 0) {
            slot->address = entry->addr;
            slot->beyond_cpu = region->mapping || region->iova != (uintptr_t)region->public.addr;
        }
    }
}

static int check_inline(struct queue_pair *qp, const struct buffers *buffers, bool nic_writes)
{
    if (nic_writes)
        return refuse(EINVAL, "only a send or a write can be inline");
    if (buffers->bytes > qp->cap.max_inline_data)
        return refuse(ENOMEM, "%lu inline bytes are above the queue's %u", buffers->bytes, qp->cap.max_inline_data);
    for (int i = 0; i < buffers->count; i++)
        if (is_gpu_address(buffers->list[i].addr))
            die("an inline request makes the CPU read GPU address %#lx", buffers->list[i].addr);
    return 0;
}

static bool is_full(const struct ring *ring)
{
    return ring->head - ring->tail == ring->depth;
}

static uint64_t next_tag(struct queue_pair *qp, struct ring *ring)
{
    return (union tag){.sequence = ring->head, .is_receive = ring == &qp->receive, .generation = qp->generation}.bits;
}

static void count_request(struct queue_pair *qp, const struct ibv_send_wr *request, const struct buffers *buffers)
{
    bool signalled = qp->signal_all || (request->send_flags & IBV_SEND_SIGNALED);
    unsigned device = number_of(qp->public.context->device);
    counters.work_requests++;
    counters.signalled_requests += signalled;
    counters.inline_requests += !!(request->send_flags & IBV_SEND_INLINE);
    counters.fenced_requests += !!(request->send_flags & IBV_SEND_FENCE);
    counters.gpu_bytes += buffers->gpu_bytes;
    if (request->opcode == IBV_WR_RDMA_WRITE || request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        counters.writes++;
        counters.bytes_written += buffers->bytes;
        counters.written_on[device] += buffers->bytes;
        counters.bulk_queue_pairs += !qp->has_written_much && buffers->bytes >= BULK_BYTES;
        qp->has_written_much |= buffers->bytes >= BULK_BYTES;
    } else if (request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM) {
        counters.sends++;
        counters.bytes_sent += buffers->bytes;
    } else if (request->opcode == IBV_WR_RDMA_READ) {
        counters.reads++;
        counters.bytes_read += buffers->bytes;
        counters.read_on[device] += buffers->bytes;
    } else {
        counters.atomics++;
    }
}

static int post_one_send(struct queue_pair *qp, const struct ibv_send_wr *given)
{
    struct ibv_send_wr as_understood = *given, *request = &as_understood;
    /* MANA's provider grants any inline size, and then posts the address and the key like any others. */
    if (context_of(qp->public.context)->knobs.profile == MANA)
        request->send_flags &= ~IBV_SEND_INLINE;
    if (request->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD)
        die("opcode %d is not modelled", request->opcode);
    if (request->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP && !context_of(qp->public.context)->knobs.atomics)
        return refuse(EOPNOTSUPP, "this NIC has no atomics");
    if (post_is_doomed())
        return EIO;
    if (qp->public.state < IBV_QPS_RTS)
        return refuse(EINVAL, "the queue pair is not yet ready to send");
    if (is_full(&qp->send))
        return refuse(ENOMEM, "all %lu send slots are taken until a later completion is polled", qp->send.depth);
    if ((uint32_t)request->num_sge > qp->cap.max_send_sge)
        return refuse(ENOMEM, "%d gather entries are above the queue's %u", request->num_sge, qp->cap.max_send_sge);

    struct buffers buffers = gather(request->sg_list, request->num_sge);
    struct slot slot = {.wr_id = request->wr_id};
    /* Reads and atomics are the last opcodes that are modelled. */
    bool nic_writes = request->opcode >= IBV_WR_RDMA_READ;
    if (request->send_flags & IBV_SEND_INLINE) {
        int error = check_inline(qp, &buffers, nic_writes);
        if (error)
            return error;
    } else {
        check_keys(qp->public.pd, &buffers, nic_writes, &slot);
    }
    uint32_t max_message = context_of(qp->public.context)->knobs.max_message;
    if (buffers.bytes > max_message) {
        refuse(EMSGSIZE, "a message of %lu bytes is above max_msg_sz, %u", buffers.bytes, max_message);
        slot.verdict = IBV_WC_LOC_LEN_ERR;
    }

    if (request->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP && buffers.bytes != sizeof(uint64_t)) {
        refuse(EINVAL, "an atomic needs 8 bytes for its result, not %lu", buffers.bytes);
        slot.verdict = IBV_WC_LOC_LEN_ERR;
    }

    struct ibv_send_wr underneath = *request, *bad;
    underneath.next = NULL;
    underneath.sg_list = buffers.list;
    underneath.num_sge = buffers.count;
    /* A bad local key would make Soft-RoCE flush earlier requests too. This waits for them, then fails. */
    if (slot.verdict)
        underneath = (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = NO_KEY};
    underneath.wr_id = next_tag(qp, &qp->send);
    int error = ibv_post_send(qp->real, &underneath, &bad);
    if (error)
        return error;

    /* mlx5 scatters a response through the completion only on a queue that signals everything. */
    slot.beyond_cpu &= nic_writes && qp->signal_all && buffers.bytes <= MAX_SCATTER;
    qp->send.slots[qp->send.head++ % qp->send.depth] = slot;
    count_request(qp, request, &buffers);
    return 0;
}

/* The request for the NIC underneath, whose pieces are in `buffers`. */
static struct ibv_recv_wr check_receive(struct ibv_pd *pd, const struct ibv_recv_wr *request, struct buffers *buffers,
                                        struct slot *slot)
{
    *buffers = gather(request->sg_list, request->num_sge);
    *slot = (struct slot){.wr_id = request->wr_id};
    check_keys(pd, buffers, true, slot);
    if (slot->verdict)
        buffers->list[0].lkey = NO_KEY;
    return (struct ibv_recv_wr){.sg_list = buffers->list, .num_sge = buffers->count};
}

static int post_one_receive(struct queue_pair *qp, const struct ibv_recv_wr *request)
{
    if (qp->public.srq)
        return refuse(EINVAL, "the queue pair takes its receives from a shared queue");
    if (qp->public.state == IBV_QPS_RESET)
        return refuse(EINVAL, "the queue pair is not yet initialised");
    if (is_full(&qp->receive))
        return refuse(ENOMEM, "all %lu receive slots are taken until a completion is polled", qp->receive.depth);
    if ((uint32_t)request->num_sge > qp->cap.max_recv_sge)
        return refuse(EINVAL, "%d scatter entries are above the queue's %u", request->num_sge, qp->cap.max_recv_sge);

    struct buffers buffers;
    struct slot *slot = &qp->receive.slots[qp->receive.head % qp->receive.depth];
    struct ibv_recv_wr *bad, underneath = check_receive(qp->public.pd, request, &buffers, slot);
    underneath.wr_id = next_tag(qp, &qp->receive);
    int error = ibv_post_recv(qp->real, &underneath, &bad);
    qp->receive.head += !error;
    return error;
}

static int post_one_shared_receive(struct shared_queue *srq, const struct ibv_recv_wr *request)
{
    if (!srq->free_count)
        return refuse(ENOMEM, "all %u shared receive slots are taken until a completion is polled", srq->limits.max_wr);
    if ((uint32_t)request->num_sge > srq->limits.max_sge)
        return refuse(EINVAL, "%d scatter entries are above the queue's %u", request->num_sge, srq->limits.max_sge);

    struct buffers buffers;
    uint32_t index = srq->free_slots[srq->free_count - 1];
    struct ibv_recv_wr *bad, underneath = check_receive(srq->public.pd, request, &buffers, &srq->slots[index]);
    underneath.wr_id = (union tag){.sequence = index, .is_receive = 1, .is_shared = 1, .generation = srq->generation}.bits;
    int error = ibv_post_srq_recv(srq->real, &underneath, &bad);
    srq->free_count -= !error;
    return error;
}

int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
    struct ibv_send_wr *request = first;
    int error = 0;
    pthread_mutex_lock(&nic_lock);
    while (request && !(error = post_one_send((struct queue_pair *)qp, request)))
        request = request->next;
    counters.doorbells += request != first;
    pthread_mutex_unlock(&nic_lock);
    if (error)
        *bad = request;
    return error;
}

int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    int error = 0;
    pthread_mutex_lock(&nic_lock);
    while (request && !(error = post_one_receive((struct queue_pair *)qp, request)))
        request = request->next;
    pthread_mutex_unlock(&nic_lock);
    if (error)
        *bad = request;
    return error;
}

int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    int error = 0;
    pthread_mutex_lock(&nic_lock);
    while (request && !(error = post_one_shared_receive((struct shared_queue *)srq, request)))
        request = request->next;
    pthread_mutex_unlock(&nic_lock);
    if (error)
        *bad = request;
    return error;
}

/* Only four fields of a failed completion are valid, so the others get values that help nobody. */
static void make_failure(struct ibv_wc *completion, enum ibv_wc_status status)
{
    struct ibv_wc valid = *completion;
    memset(completion, 0x5a, sizeof *completion);
    completion->wr_id = valid.wr_id;
    completion->status = status;
    completion->qp_num = valid.qp_num;
    completion->vendor_err = valid.vendor_err;
}

/* Gives the queue pair that the completion is for, and the slot that it has freed. NULL if the queue pair is gone. */
static struct queue_pair *free_slots(union tag tag, uint32_t qp_num, const struct slot **slot)
{
    if (tag.is_shared) {
        struct shared_queue *srq = find_shared_queue(tag.generation);
        if (!srq)
            return NULL;
        srq->free_slots[srq->free_count++] = tag.sequence;
        *slot = &srq->slots[tag.sequence];
        return find_user_of(srq, qp_num);
    }
    struct queue_pair *qp = find_queue_pair(tag.generation);
    if (!qp)
        return NULL;
    struct ring *ring = tag.is_receive ? &qp->receive : &qp->send;
    *slot = &ring->slots[(uint64_t)tag.sequence % ring->depth];
    ring->tail = MAX(ring->tail, (uint64_t)tag.sequence + 1);
    return qp;
}

bool retire(struct ibv_wc *completion)
{
    union tag tag = {.bits = completion->wr_id};
    const struct slot *slot;
    struct queue_pair *qp = free_slots(tag, completion->qp_num, &slot);
    if (!qp)
        return false;
    counters.send_completions += !tag.is_receive;
    completion->wr_id = slot->wr_id;

    if (completion->status != IBV_WC_SUCCESS) {
        /* Soft-RoCE reports the send that caused a failure as flushed, like those behind it. */
        bool is_cause = tag.is_receive ? completion->status != IBV_WC_WR_FLUSH_ERR : !qp->send_has_failed;
        qp->send_has_failed |= !tag.is_receive;
        make_failure(completion, is_cause && slot->verdict ? slot->verdict : completion->status);
        return true;
    }
    bool small_receive = completion->opcode == IBV_WC_RECV && completion->byte_len && completion->byte_len <= MAX_SCATTER;
    if (qp->scatter_to_cqe && slot->beyond_cpu && (small_receive || !tag.is_receive))
        die("scatter-to-CQE makes ibv_poll_cq write to %#lx, which is not host memory", slot->address);
    return true;
}
