/* Completion queues and their channels. A queue holds exactly as many entries as were asked for. */
#include "nic.h"

enum { ENTRY_BYTES = 64 };

_Thread_local uint64_t completion_polls;

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *underneath = real.ibv_create_comp_channel(context_of(context)->real);
    if (!underneath)
        return NULL;
    struct channel *channel = allocate(1, sizeof *channel);
    channel->public = (struct ibv_comp_channel){.context = context, .fd = underneath->fd};
    channel->real = underneath;
    context_of(context)->children++;
    return &channel->public;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *public)
{
    struct channel *channel = (struct channel *)public;
    require_childless(__func__, channel->children);
    int error = real.ibv_destroy_comp_channel(channel->real);
    if (error)
        return error;
    context_of(public->context)->children--;
    free(channel);
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *public_channel, int vector)
{
    struct channel *channel = (struct channel *)public_channel;
    if (entries <= 0) {
        refuse(EINVAL, "a completion queue cannot have %d entries", entries);
        return NULL;
    }
    if (vector < 0 || vector >= context->num_comp_vectors) {
        refuse(EINVAL, "there is no completion vector %d", vector);
        return NULL;
    }
    struct completion_queue *cq = allocate(1, sizeof *cq);
    cq->real = real.ibv_create_cq(context_of(context)->real, entries + 1, cq, channel ? channel->real : NULL, vector);
    if (!cq->real) {
        free(cq);
        return NULL;
    }
    cq->public = (struct ibv_cq){.context = context, .channel = public_channel, .cq_context = cq_context, .cqe = entries};
    cq->waiting = allocate(entries + 1, sizeof *cq->waiting);
    counters.completion_vectors |= 1ull << vector % 64;
    counters.pinned_bytes += queue_bytes(entries + 1, ENTRY_BYTES);
    if (channel)
        channel->children++;
    context_of(context)->children++;
    return &cq->public;
}

int ibv_resize_cq(struct ibv_cq *public, int entries)
{
    struct completion_queue *cq = (struct completion_queue *)public;
    if (entries < public->cqe)
        die("shrinking a completion queue is not modelled");
    pthread_mutex_lock(&nic_lock);
    int error = real.ibv_resize_cq(cq->real, entries + 1);
    if (!error) {
        struct ibv_wc *waiting = allocate(entries + 1, sizeof *waiting);
        memcpy(waiting, cq->waiting, cq->count * sizeof *waiting);
        free(cq->waiting);
        cq->waiting = waiting;
        counters.pinned_bytes += queue_bytes(entries + 1, ENTRY_BYTES) - queue_bytes(public->cqe + 1, ENTRY_BYTES);
        public->cqe = entries;
    }
    pthread_mutex_unlock(&nic_lock);
    return error;
}

int ibv_destroy_cq(struct ibv_cq *public)
{
    struct completion_queue *cq = (struct completion_queue *)public;
    require_childless(__func__, cq->children);
    require_acknowledged(__func__, &cq->unacknowledged);
    int error = real.ibv_destroy_cq(cq->real);
    if (error)
        return error;
    if (public->channel)
        ((struct channel *)public->channel)->children--;
    context_of(public->context)->children--;
    counters.pinned_bytes -= queue_bytes(public->cqe + 1, ENTRY_BYTES);
    free(cq->waiting);
    free(cq);
    return 0;
}

int poll_cq(struct ibv_cq *public, int capacity, struct ibv_wc *completions)
{
    struct completion_queue *cq = (struct completion_queue *)public;
    int taken = 0, polled = 0;
    completion_polls++;
    pthread_mutex_lock(&nic_lock);
    /* Taking everything shows how full the queue had become. */
    int arrived = ibv_poll_cq(cq->real, public->cqe + 1 - cq->count, cq->waiting + cq->count);
    cq->count += MAX(arrived, 0);
    if (cq->count > public->cqe)
        die("a completion queue of %d entries has overrun", public->cqe);
    while (polled < capacity && taken < cq->count) {
        struct ibv_wc completion = cq->waiting[taken++];
        if (retire(&completion))
            completions[polled++] = completion;
    }
    cq->count -= taken;
    memmove(cq->waiting, cq->waiting + taken, cq->count * sizeof *cq->waiting);
    pthread_mutex_unlock(&nic_lock);
    return arrived < 0 && !polled ? arrived : polled;
}

int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    pthread_mutex_lock(&nic_lock);
    int error = ibv_req_notify_cq(((struct completion_queue *)cq)->real, solicited_only);
    pthread_mutex_unlock(&nic_lock);
    return error;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **public, void **cq_context)
{
    struct ibv_cq *underneath;
    void *owner;
    if (real.ibv_get_cq_event(((struct channel *)channel)->real, &underneath, &owner))
        return -1;
    struct completion_queue *cq = owner;
    cq->unacknowledged++;
    *public = &cq->public;
    *cq_context = cq->public.cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *public, unsigned events)
{
    struct completion_queue *cq = (struct completion_queue *)public;
    if ((cq->unacknowledged -= events) < 0)
        die("ibv_ack_cq_events acknowledges more events than were read");
    real.ibv_ack_cq_events(cq->real, events);
}
