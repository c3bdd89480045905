/* Completion queues and their channels. Polling makes no system call. */
#include "library.h"

#include <unistd.h>

struct ibv_comp_channel *soft_ibv_create_comp_channel(struct ibv_context *context)
{
    int events;
    struct reply reply = call_with_pipe(context, (struct command){.kind = CREATE_CHANNEL}, &events);
    if (reply.error)
        return fail_with(reply.error);
    struct soft_channel *channel = allocate(1, sizeof *channel);
    *channel = (struct soft_channel){.public = {.context = context, .fd = events}, .handle = reply.handle};
    return &channel->public;
}

int soft_ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    destroy(channel->context, ((struct soft_channel *)channel)->handle);
    close(channel->fd);
    free(channel);
    return 0;
}

static struct queue_memory new_completion_ring(int entries)
{
    size_t stride = sizeof(struct completion_entry);
    return (struct queue_memory){(uintptr_t)allocate(entries, stride), entries, stride};
}

struct ibv_cq *soft_ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                                  struct ibv_comp_channel *channel, int vector)
{
    struct ibv_device_attr limits;
    soft_ibv_query_device(context, &limits);
    if (entries > limits.max_cqe || vector < 0 || vector >= context->num_comp_vectors)
        return fail_with(EINVAL);
    struct soft_cq *cq = allocate(1, sizeof *cq);
    cq->memory = new_completion_ring(entries);
    uint32_t channel_handle = channel ? ((struct soft_channel *)channel)->handle : 0;
    uint32_t handle = call(context, (struct command){.kind = CREATE_CQ, .cq = {cq->memory, channel_handle}}).handle;
    cq->public = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .handle = handle, .cqe = entries};
    add_source(context, &cq->source, handle, cq);
    return &cq->public;
}

/* The strict NIC holds its lock during this call, so nothing is polled meanwhile. */
int soft_ibv_resize_cq(struct ibv_cq *public, int entries)
{
    struct soft_cq *cq = (struct soft_cq *)public;
    struct queue_memory memory = new_completion_ring(entries);
    call(public->context, (struct command){.kind = RESIZE_CQ, .handle = public->handle, .resize = {memory, cq->polled}});
    free((void *)cq->memory.start);
    cq->memory = memory;
    cq->polled = 0;
    public->cqe = entries;
    return 0;
}

int soft_ibv_destroy_cq(struct ibv_cq *public)
{
    struct soft_cq *cq = (struct soft_cq *)public;
    destroy_source(public->context, &cq->source);
    free((void *)cq->memory.start);
    free(cq);
    return 0;
}

/* An entry that an overrun has overwritten counts too, so the strict NIC finds the queue too full. */
static const struct ibv_wc *written_entry(const struct soft_cq *cq, uint64_t index)
{
    const struct completion_entry *entry = (void *)entry_address(&cq->memory, index);
    return entry->lap == lap_before(&cq->memory, index) ? NULL : &entry->completion;
}

int soft_poll_cq(struct ibv_cq *public, int capacity, struct ibv_wc *completions)
{
    struct soft_cq *cq = (struct soft_cq *)public;
    const struct ibv_wc *next;
    int count = 0;
    for (; count < capacity && (next = written_entry(cq, cq->polled)); cq->polled++)
        completions[count++] = *next;
    return count;
}

/* Completions that are already here give no event, as ibv_req_notify_cq(3) allows. The strict NIC holds its lock
 * during this call and during a poll. */
int soft_req_notify_cq(struct ibv_cq *public, int solicited_only)
{
    struct soft_cq *cq = (struct soft_cq *)public;
    uint64_t seen = cq->polled, end = seen + cq->memory.entries;
    while (seen < end && written_entry(cq, seen))
        seen++;
    struct command command = {.kind = ARM, .handle = public->handle, .arm = {seen, solicited_only}};
    tell(public->context, &command, offsetof(struct command, arm) + sizeof command.arm);
    return 0;
}
