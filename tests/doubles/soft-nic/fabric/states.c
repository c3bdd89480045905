/* A reliable-connected queue pair's states, with the attributes that each change takes: see ibv_modify_qp(3). */
#include "fabric.h"

enum {
    PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    RESPONDER = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                IBV_QP_MIN_RNR_TIMER,
    REQUESTER = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    ADJUSTABLE = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER,
};

static const struct transition {
    enum ibv_qp_state from, to;
    int required, optional;
} transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, PLACE, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, PLACE},
    {IBV_QPS_INIT, IBV_QPS_RTR, RESPONDER, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS, REQUESTER, ADJUSTABLE},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, ADJUSTABLE},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, ADJUSTABLE},
};

static bool is_allowed(enum ibv_qp_state from, enum ibv_qp_state to, int mask)
{
    mask &= ~IBV_QP_STATE;
    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
        return !mask;
    for (const struct transition *t = transitions; t < transitions + sizeof transitions / sizeof *t; t++)
        if (t->from == from && t->to == to)
            return (mask & ~t->optional) == t->required;
    return false;
}

static bool is_in_range(const struct ibv_qp_attr *attr)
{
    return attr->port_num <= 1 && attr->timeout <= 31 && attr->min_rnr_timer <= 31 &&
           attr->retry_cnt <= 7 && attr->rnr_retry <= 7;
}

static struct ibv_qp_attr merged(struct ibv_qp_attr attr, const struct ibv_qp_attr *changes, int mask)
{
#define TAKE(bit, field) \
    if (mask & (bit)) \
        attr.field = changes->field;
    TAKE(IBV_QP_STATE, qp_state)
    TAKE(IBV_QP_PKEY_INDEX, pkey_index)
    TAKE(IBV_QP_PORT, port_num)
    TAKE(IBV_QP_ACCESS_FLAGS, qp_access_flags)
    TAKE(IBV_QP_AV, ah_attr)
    TAKE(IBV_QP_PATH_MTU, path_mtu)
    TAKE(IBV_QP_DEST_QPN, dest_qp_num)
    TAKE(IBV_QP_RQ_PSN, rq_psn)
    TAKE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic)
    TAKE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer)
    TAKE(IBV_QP_SQ_PSN, sq_psn)
    TAKE(IBV_QP_TIMEOUT, timeout)
    TAKE(IBV_QP_RETRY_CNT, retry_cnt)
    TAKE(IBV_QP_RNR_RETRY, rnr_retry)
    TAKE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic)
    return attr;
}

static void set_failure_flag(const struct queue_pair *qp, uint8_t flag)
{
    write_process(qp->object.owner->pid, qp->failure_flag, &flag, 1);
    atomic_thread_fence(memory_order_seq_cst);
}

void enter_error_state(struct queue_pair *qp)
{
    if (qp->attr.qp_state == IBV_QPS_ERR)
        return;
    qp->attr.qp_state = IBV_QPS_ERR;
    qp->owes_last_receive_event = qp->receives != &qp->own_receives;
    set_failure_flag(qp, 1);
    schedule(qp);
}

int modify(struct queue_pair *qp, const struct ibv_qp_attr *changes, int mask, uint64_t receives_posted)
{
    struct ibv_qp_attr attr = merged(qp->attr, changes, mask);
    if (!is_allowed(qp->attr.qp_state, attr.qp_state, mask) || !is_in_range(&attr))
        return EINVAL;
    if (attr.qp_state == IBV_QPS_ERR) {
        enter_error_state(qp);
    } else if (attr.qp_state == IBV_QPS_RESET) {
        forget_work(qp);
        set_failure_flag(qp, 0);
        qp->attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET};
        qp->own_receives.taken = receives_posted;
    } else {
        qp->attr = attr;
        /* A request is carried out in one step, so none is ever under way. */
        if ((mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && changes->en_sqd_async_notify)
            raise_event(&qp->object, IBV_EVENT_SQ_DRAINED);
        schedule(qp);
    }
    return 0;
}
