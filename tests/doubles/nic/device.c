/* Devices, their limits and their asynchronous events. */
#include "nic.h"

struct context *context_of(struct ibv_context *context)
{
    return (struct context *)((char *)context - offsetof(struct context, extended.context));
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *opened = real.ibv_open_device(device);
    if (!opened)
        return NULL;
    struct context *context = allocate(1, sizeof *context);
    context->real = opened;
    context->knobs = read_knobs(device);
    context->extended.sz = sizeof context->extended;
    context->extended.query_port = query_port;
    context->extended.context = (struct ibv_context){
        .device = opened->device,
        .ops = {.post_send = post_send, .post_recv = post_recv, .post_srq_recv = post_srq_recv, .poll_cq = poll_cq,
                .req_notify_cq = req_notify_cq},
        .cmd_fd = opened->cmd_fd,
        .async_fd = opened->async_fd,
        .num_comp_vectors = opened->num_comp_vectors,
        .abi_compat = __VERBS_ABI_IS_EXTENDED,
    };

    struct ibv_port_attr port = {0};
    if (!real.ibv_query_port(opened, 1, (struct _compat_ibv_port_attr *)&port))
        context->knobs.max_message = MIN(context->knobs.max_message, port.max_msg_sz);
    return &context->extended.context;
}

int ibv_close_device(struct ibv_context *public)
{
    struct context *context = context_of(public);
    require_childless(__func__, context->children);
    int result = real.ibv_close_device(context->real);
    free(context);
    return result;
}

int ibv_query_device(struct ibv_context *public, struct ibv_device_attr *attr)
{
    struct context *context = context_of(public);
    int error = real.ibv_query_device(context->real, attr);
    if (error)
        return error;
    attr->max_sge = attr->max_sge_rd = MAX_SGE;
    attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = MAX_RD_ATOMIC;
    attr->max_qp_wr = MIN(attr->max_qp_wr, (int)context->knobs.max_qp_wr);
    attr->max_mr_size = MIN(attr->max_mr_size, context->knobs.max_mr_size);
    if (!context->knobs.atomics)
        attr->atomic_cap = IBV_ATOMIC_NONE;
    /* A completion queue keeps one spare entry underneath, to show an overrun. */
    attr->max_cqe--;
    attr->max_srq = context->knobs.shared_receives ? attr->max_srq : 0;
    attr->max_srq_wr = MIN(attr->max_srq_wr, (int)context->knobs.max_qp_wr);
    attr->max_srq_sge = MIN(attr->max_srq_sge, MAX_SGE);
    attr->max_mw = attr->max_ah = 0;
    return 0;
}

enum subject subject_of(const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return OF_CQ;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return OF_QP;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return OF_SRQ;
    default:
        return OF_DEVICE;
    }
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    if (real.ibv_get_async_event(context_of(context)->real, event))
        return -1;
    if (subject_of(event) == OF_CQ) {
        struct completion_queue *cq = event->element.cq->cq_context;
        cq->unacknowledged++;
        event->element.cq = &cq->public;
    } else if (subject_of(event) == OF_QP) {
        struct queue_pair *qp = event->element.qp->qp_context;
        qp->unacknowledged++;
        event->element.qp = &qp->public;
    } else if (subject_of(event) == OF_SRQ) {
        struct shared_queue *srq = event->element.srq->srq_context;
        srq->unacknowledged++;
        event->element.srq = &srq->public;
    }
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    struct ibv_async_event underneath = *event;
    if (subject_of(event) == OF_CQ) {
        struct completion_queue *cq = (struct completion_queue *)event->element.cq;
        underneath.element.cq = cq->real;
        cq->unacknowledged--;
    } else if (subject_of(event) == OF_QP) {
        struct queue_pair *qp = (struct queue_pair *)event->element.qp;
        underneath.element.qp = qp->real;
        qp->unacknowledged--;
    } else if (subject_of(event) == OF_SRQ) {
        struct shared_queue *srq = (struct shared_queue *)event->element.srq;
        underneath.element.srq = srq->real;
        srq->unacknowledged--;
    }
    real.ibv_ack_async_event(&underneath);
}

struct ibv_device **ibv_get_device_list(int *count)
{
    struct ibv_device **list = real.ibv_get_device_list(count);
    for (struct ibv_device **device = list; *device; device++) {
        enum profile profile = profile_of(*device);
        if (profile == EFA || profile == IWARP) {
            (*device)->node_type = profile == EFA ? IBV_NODE_UNSPECIFIED : IBV_NODE_RNIC;
            (*device)->transport_type = profile == EFA ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IWARP;
        }
    }
    return list;
}

/* These are the same on every NIC. */
void ibv_free_device_list(struct ibv_device **list) { real.ibv_free_device_list(list); }
const char *ibv_get_device_name(struct ibv_device *device) { return real.ibv_get_device_name(device); }
__be64 ibv_get_device_guid(struct ibv_device *device) { return real.ibv_get_device_guid(device); }
int ibv_fork_init(void) { return real.ibv_fork_init(); }
enum ibv_fork_status ibv_is_fork_initialized(void) { return real.ibv_is_fork_initialized(); }
const char *ibv_wc_status_str(enum ibv_wc_status status) { return real.ibv_wc_status_str(status); }
const char *ibv_event_type_str(enum ibv_event_type event) { return real.ibv_event_type_str(event); }
const char *ibv_port_state_str(enum ibv_port_state state) { return real.ibv_port_state_str(state); }
