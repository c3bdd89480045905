/* The objects that commands make, change and destroy. A handle is never used twice, so a stale key or queue pair
 * number finds nothing. */
#include "fabric.h"

#include <unistd.h>

/* Queue pair numbers have 24 bits, and the first two are special. */
enum { FIRST_HANDLE = 2, HANDLES = 1 << 24 };

static struct object *objects[HANDLES];
static uint32_t next_handle = FIRST_HANDLE;

void *find(enum object_kind kind, uint32_t handle)
{
    struct object *object = handle < next_handle ? objects[handle] : NULL;
    return object && object->kind == kind ? object : NULL;
}

static void *create(struct client *owner, enum object_kind kind, size_t size, struct reply *reply)
{
    if (next_handle == HANDLES)
        abort();
    struct object *object = allocate(size);
    *object = (struct object){kind, next_handle++, owner};
    reply->handle = object->handle;
    return objects[object->handle] = object;
}

static void destroy(struct object *object)
{
    land_late_writes(object);
    if (object->kind == REGION)
        release_writes((struct region *)object);
    else if (object->kind == CHANNEL)
        close(((struct channel *)object)->events);
    else if (object->kind == QUEUE_PAIR)
        forget_work((struct queue_pair *)object);
    objects[object->handle] = NULL;
    free(object);
}

void destroy_all_of(struct client *client)
{
    for (uint32_t handle = FIRST_HANDLE; handle < next_handle; handle++)
        if (objects[handle] && objects[handle]->owner == client)
            destroy(objects[handle]);
}

static void create_region(struct client *client, const struct registration *registration, struct reply *reply)
{
    char byte;
    if (!(reply->error = read_process(client->pid, registration->start, &byte, 1)))
        ((struct region *)create(client, REGION, sizeof(struct region), reply))->is = *registration;
}

static void create_queue_pair(struct client *client, const struct command *command, struct reply *reply)
{
    struct queue_pair *qp = create(client, QUEUE_PAIR, sizeof *qp, reply);
    qp->send_cq = find(COMPLETION_QUEUE, command->qp.send_cq);
    qp->receive_cq = find(COMPLETION_QUEUE, command->qp.receive_cq);
    qp->own_receives =
        (struct receive_queue){.object = qp->object, .memory = command->qp.receives, .domain = command->qp.domain};
    qp->receives = command->qp.srq ? find(SHARED_QUEUE, command->qp.srq) : &qp->own_receives;
    qp->failure_flag = command->qp.failure_flag;
    qp->domain = command->qp.domain;
    qp->signal_all = command->qp.signal_all;
}

static void raise_on_request(struct client *client, enum ibv_event_type type)
{
    if (type != IBV_EVENT_CQ_ERR && type != IBV_EVENT_SRQ_ERR)
        return raise_event(&(struct object){.owner = client}, type);
    for (uint32_t handle = FIRST_HANDLE; handle < next_handle; handle++) {
        const struct object *queue = find(type == IBV_EVENT_CQ_ERR ? COMPLETION_QUEUE : SHARED_QUEUE, handle);
        if (queue && queue->owner == client)
            raise_event(queue, type);
    }
}

/* Gives the number of the client's connected queue pairs. */
static uint32_t fail_queue_pair(const struct client *client, uint32_t nth)
{
    uint32_t connected = 0;
    for (uint32_t handle = FIRST_HANDLE; handle < next_handle; handle++) {
        struct queue_pair *qp = find(QUEUE_PAIR, handle);
        if (!qp || qp->object.owner != client || qp->attr.qp_state != IBV_QPS_RTS || qp->attr.dest_qp_num == handle)
            continue;
        if (connected++ == nth) {
            enter_error_state(qp);
            raise_event(&qp->object, IBV_EVENT_QP_FATAL);
        }
    }
    return connected;
}

/* The library names only objects that it has made and not yet destroyed. */
struct reply obey(struct client *client, const struct command *command, size_t size, int fd)
{
    struct reply reply = {0};
    struct queue_pair *qp = find(QUEUE_PAIR, command->handle);
    if ((command->kind == OPEN || command->kind == CREATE_CHANNEL) && fd < 0)
        return (struct reply){.error = EMFILE};
    switch (command->kind) {
    case OPEN:
        client->settings = command->open;
        client->events = fd;
        reply.handle = getpid();
        break;
    case IMPAIR:
        client->impairment = command->impair;
        break;
    case REGISTER:
        create_region(client, &command->region, &reply);
        break;
    case CREATE_CHANNEL:
        ((struct channel *)create(client, CHANNEL, sizeof(struct channel), &reply))->events = fd;
        break;
    case CREATE_CQ: {
        struct completion_queue *cq = create(client, COMPLETION_QUEUE, sizeof *cq, &reply);
        cq->memory = command->cq.memory;
        cq->channel = find(CHANNEL, command->cq.channel);
        break;
    }
    case RESIZE_CQ:
        resize(find(COMPLETION_QUEUE, command->handle), command->resize.memory, command->resize.polled);
        break;
    case CREATE_SRQ: {
        struct receive_queue *queue = create(client, SHARED_QUEUE, sizeof *queue, &reply);
        queue->memory = command->srq.memory;
        queue->domain = command->srq.domain;
        break;
    }
    case SET_SRQ_LIMIT:
        ((struct receive_queue *)find(SHARED_QUEUE, command->handle))->limit = command->srq_limit;
        break;
    case CREATE_QP:
        create_queue_pair(client, command, &reply);
        break;
    case MODIFY_QP:
        reply.error = modify(qp, &command->modify.attr, command->modify.mask, command->modify.receives_posted);
        if (!reply.error && (command->modify.mask & IBV_QP_PKEY_INDEX))
            qp->pkey = command->modify.pkey;
        break;
    case QUERY_QP:
        reply.attr = qp->attr;
        break;
    case DESTROY:
        destroy(objects[command->handle]);
        break;
    case RAISE:
        raise_on_request(client, command->event_type);
        break;
    case FAIL_QP:
        reply.handle = fail_queue_pair(client, command->nth);
        break;
    case POST_SEND:
        post(qp, &command->work, size - offsetof(struct command, work));
        break;
    case FLUSH_RECEIVES:
        schedule(qp);
        break;
    case ARM:
        arm(find(COMPLETION_QUEUE, command->handle), command->arm.seen, command->arm.solicited_only);
        break;
    }
    return reply;
}
