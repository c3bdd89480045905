/* Shared receive queues. Each holds exactly as many receives as were asked for. */
#include "nic.h"

static struct shared_queue *shared_queues;

struct shared_queue *find_shared_queue(uint16_t generation)
{
    struct shared_queue *srq = shared_queues;
    while (srq && srq->generation != generation)
        srq = srq->next;
    return srq;
}

/* mlx5 keeps one entry spare, and links the entries by a segment of the size of a piece. */
static uint64_t pinned_by(const struct shared_queue *srq)
{
    return receive_queue_bytes(srq->limits.max_wr + 1, srq->limits.max_sge + 1);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
    static uint16_t latest;
    struct ibv_srq_attr limits = init->attr;
    if (!context_of(pd->context)->knobs.shared_receives) {
        refuse(EOPNOTSUPP, "this NIC has no shared receive queues");
        return NULL;
    }
    if (!limits.max_wr || limits.max_wr > context_of(pd->context)->knobs.max_qp_wr || limits.max_sge > MAX_SGE) {
        refuse(EINVAL, "a shared receive queue cannot have %u entries of %u pieces", limits.max_wr, limits.max_sge);
        return NULL;
    }
    struct shared_queue *srq = allocate(1, sizeof *srq);
    /* Creating a queue ignores its limit. */
    struct ibv_srq_init_attr underneath = {.srq_context = srq, .attr = {limits.max_wr, limits.max_sge, 0}};
    if (!(srq->real = real.ibv_create_srq(((struct domain *)pd)->real, &underneath))) {
        free(srq);
        return NULL;
    }
    srq->public = (struct ibv_srq){.context = pd->context, .srq_context = init->srq_context, .pd = pd};
    srq->limits = limits;
    srq->slots = allocate(limits.max_wr, sizeof *srq->slots);
    srq->free_slots = allocate(limits.max_wr, sizeof *srq->free_slots);
    for (; srq->free_count < limits.max_wr; srq->free_count++)
        srq->free_slots[srq->free_count] = srq->free_count;
    ((struct domain *)pd)->children++;
    counters.pinned_bytes += pinned_by(srq);

    pthread_mutex_lock(&nic_lock);
    while (find_shared_queue(++latest)) {}
    srq->generation = latest;
    srq->next = shared_queues;
    shared_queues = srq;
    pthread_mutex_unlock(&nic_lock);
    return &srq->public;
}

int ibv_modify_srq(struct ibv_srq *public, struct ibv_srq_attr *attr, int mask)
{
    struct shared_queue *srq = (struct shared_queue *)public;
    if (mask & IBV_SRQ_MAX_WR)
        return refuse(EINVAL, "a shared receive queue cannot be resized");
    if ((mask & IBV_SRQ_LIMIT) && attr->srq_limit > srq->limits.max_wr)
        return refuse(EINVAL, "a limit of %u is above the queue's %u entries", attr->srq_limit, srq->limits.max_wr);
    return real.ibv_modify_srq(srq->real, attr, mask);
}

int ibv_destroy_srq(struct ibv_srq *public)
{
    struct shared_queue *srq = (struct shared_queue *)public;
    require_childless(__func__, srq->children);
    require_acknowledged(__func__, &srq->unacknowledged);
    int error = real.ibv_destroy_srq(srq->real);
    if (error)
        return error;

    pthread_mutex_lock(&nic_lock);
    struct shared_queue **link = &shared_queues;
    while (*link != srq)
        link = &(*link)->next;
    *link = srq->next;
    pthread_mutex_unlock(&nic_lock);

    ((struct domain *)public->pd)->children--;
    counters.pinned_bytes -= pinned_by(srq);
    free(srq->slots);
    free(srq->free_slots);
    free(srq);
    return 0;
}
