/* The queues that lie in a process's memory, and the events that wake it. */
#include "fabric.h"

#include <sys/uio.h>
#include <unistd.h>

/* A full pipe is readable, so a sleeper wakes even if this event is lost. */
static void write_event(int pipe, struct event event)
{
    if (write(pipe, &event, sizeof event) < 0 && errno != EAGAIN && errno != EPIPE)
        abort();
}

void raise_event(const struct object *subject, enum ibv_event_type type)
{
    write_event(subject->owner->events, (struct event){subject->handle, type});
}

static void notify(struct completion_queue *cq)
{
    cq->arming = UNARMED;
    if (cq->channel)
        write_event(cq->channel->events, (struct event){.handle = cq->object.handle});
}

static void append(struct completion_queue *cq, struct ibv_wc completion)
{
    uint64_t entry = entry_address(&cq->memory, cq->written);
    uint8_t lap = lap_before(&cq->memory, cq->written++) + 1;
    struct iovec from[] = {{&completion, sizeof completion}, {&lap, 1}};
    struct iovec to[] = {{(void *)entry, sizeof completion}, {(char *)entry + offsetof(struct completion_entry, lap), 1}};
    process_vm_writev(cq->object.owner->pid, from, 2, to, 2, 0);
}

void resize(struct completion_queue *cq, struct queue_memory memory, uint64_t polled)
{
    struct completion_queue old = *cq;
    cq->memory = memory;
    cq->written = 0;
    cq->solicited -= MIN(old.solicited, polled);
    for (uint64_t index = polled; index < old.written; index++) {
        struct ibv_wc completion;
        if (!read_process(cq->object.owner->pid, entry_address(&old.memory, index), &completion, sizeof completion))
            append(cq, completion);
    }
}

void complete(struct completion_queue *cq, struct ibv_wc completion, bool is_solicited)
{
    append(cq, completion);
    is_solicited |= completion.status != IBV_WC_SUCCESS;
    if (is_solicited)
        cq->solicited = cq->written;
    if (cq->arming == ARMED || (cq->arming == ARMED_FOR_SOLICITED && is_solicited))
        notify(cq);
}

void arm(struct completion_queue *cq, uint64_t seen, bool solicited_only)
{
    if (cq->arming != ARMED)
        cq->arming = solicited_only ? ARMED_FOR_SOLICITED : ARMED;
    /* These came while the command was on its way. */
    if ((solicited_only ? cq->solicited : cq->written) > seen)
        notify(cq);
}

static int read_receive(const struct receive_queue *queue, uint64_t index, struct receive_entry *receive)
{
    uint8_t lap;
    void *entry = (void *)entry_address(&queue->memory, index);
    struct iovec from[] = {{entry, 1}, {entry, queue->memory.stride}}, to[] = {{&lap, 1}, {receive, queue->memory.stride}};
    if (process_vm_readv(queue->object.owner->pid, to, 2, from, 2, 0) != 1 + queue->memory.stride)
        return ESRCH;
    return lap == lap_before(&queue->memory, index) ? EAGAIN : 0;
}

int take_receive(struct receive_queue *queue, struct receive_entry *receive)
{
    int error = read_receive(queue, queue->taken, receive);
    if (error)
        return error;
    queue->taken++;
    struct receive_entry later;
    if (queue->limit && read_receive(queue, queue->taken + queue->limit - 1, &later)) {
        queue->limit = 0;
        raise_event(&queue->object, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return 0;
}
