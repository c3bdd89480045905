/* Completion events and asynchronous events. Those of a queue that has been destroyed are never seen. */
#include "library.h"

#include <unistd.h>

void add_source(struct ibv_context *public, struct event_source *source, uint32_t handle, void *queue)
{
    struct soft_context *context = (struct soft_context *)public;
    pthread_mutex_lock(&context->sources_lock);
    *source = (struct event_source){.next = context->sources, .handle = handle, .queue = queue};
    context->sources = source;
    pthread_mutex_unlock(&context->sources_lock);
}

void destroy_source(struct ibv_context *public, struct event_source *source)
{
    struct soft_context *context = (struct soft_context *)public;
    destroy(public, source->handle);
    pthread_mutex_lock(&context->sources_lock);
    struct event_source **link = &context->sources;
    while (*link != source)
        link = &(*link)->next;
    *link = source->next;
    pthread_mutex_unlock(&context->sources_lock);
    while (source->unacknowledged)
        usleep(100);
}

/* The queue or the context that the next event names, or NULL with errno set. */
static void *next_event(struct ibv_context *public, int pipe, struct event *event)
{
    struct soft_context *context = (struct soft_context *)public;
    for (;;) {
        ssize_t size = read(pipe, event, sizeof *event);
        if (size < 0)
            return NULL;
        if (!size)
            die("the software NIC's fabric has ended");
        if (!event->handle)
            return context;
        pthread_mutex_lock(&context->sources_lock);
        struct event_source *source = context->sources;
        while (source && source->handle != event->handle)
            source = source->next;
        if (source)
            source->unacknowledged++;
        pthread_mutex_unlock(&context->sources_lock);
        if (source)
            return source->queue;
    }
}

int soft_ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    struct event event;
    if (!(*cq = next_event(channel->context, channel->fd, &event)))
        return -1;
    *cq_context = (*cq)->cq_context;
    return 0;
}

void soft_ibv_ack_cq_events(struct ibv_cq *cq, unsigned events)
{
    ((struct soft_cq *)cq)->source.unacknowledged -= events;
}

int soft_ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *result)
{
    struct event event;
    void *queue = next_event(context, context->async_fd, &event);
    if (!queue)
        return -1;
    result->event_type = event.type;
    switch (subject_of(result)) {
    case OF_CQ: result->element.cq = queue; break;
    case OF_QP: result->element.qp = queue; break;
    case OF_SRQ: result->element.srq = queue; break;
    case OF_DEVICE: result->element.port_num = 1; break;
    }
    return 0;
}

void soft_ibv_ack_async_event(struct ibv_async_event *event)
{
    switch (subject_of(event)) {
    case OF_CQ: ((struct soft_cq *)event->element.cq)->source.unacknowledged--; break;
    case OF_QP: ((struct soft_qp *)event->element.qp)->source.unacknowledged--; break;
    case OF_SRQ: ((struct soft_srq *)event->element.srq)->source.unacknowledged--; break;
    case OF_DEVICE: break;
    }
}
