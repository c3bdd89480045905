/* Queue pairs and shared receive queues. The strict NIC posts one request at a time, under its lock. */
#include "library.h"

static struct receive_ring new_receive_ring(uint32_t depth, uint32_t pieces)
{
    uint32_t entries = MAX(depth, 1), stride = offsetof(struct receive_entry, pieces) + pieces * sizeof(struct ibv_sge);
    return (struct receive_ring){.memory = {(uintptr_t)allocate(entries, stride), entries, stride}};
}

static void add_receive(struct receive_ring *ring, const struct ibv_recv_wr *request)
{
    char *entry = (char *)entry_address(&ring->memory, ring->posted);
    struct receive_entry whole = {.count = request->num_sge, .wr_id = request->wr_id};
    memcpy(whole.pieces, request->sg_list, request->num_sge * sizeof *request->sg_list);
    size_t after_lap = offsetof(struct receive_entry, count);
    memcpy(entry + after_lap, (char *)&whole + after_lap, ring->memory.stride - after_lap);
    *(_Atomic uint8_t *)entry = lap_before(&ring->memory, ring->posted++) + 1;
}

struct ibv_srq *soft_ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
    struct soft_srq *srq = allocate(1, sizeof *srq);
    srq->receives = new_receive_ring(init->attr.max_wr, init->attr.max_sge);
    struct command command = {.kind = CREATE_SRQ, .srq = {srq->receives.memory, pd->handle}};
    uint32_t handle = call(pd->context, command).handle;
    srq->public = (struct ibv_srq){.context = pd->context, .srq_context = init->srq_context, .pd = pd, .handle = handle};
    add_source(pd->context, &srq->source, handle, srq);
    return &srq->public;
}

int soft_ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
    if (mask != IBV_SRQ_LIMIT)
        return EINVAL;
    struct command command = {.kind = SET_SRQ_LIMIT, .handle = srq->handle, .srq_limit = attr->srq_limit};
    return call(srq->context, command).error;
}

int soft_ibv_destroy_srq(struct ibv_srq *public)
{
    struct soft_srq *srq = (struct soft_srq *)public;
    destroy_source(public->context, &srq->source);
    free((void *)srq->receives.memory.start);
    free(srq);
    return 0;
}

int soft_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    (void)bad;
    for (; request; request = request->next)
        add_receive(&((struct soft_srq *)srq)->receives, request);
    return 0;
}

struct ibv_qp *soft_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    struct soft_qp *qp = allocate(1, sizeof *qp);
    qp->receives = new_receive_ring(init->cap.max_recv_wr, init->cap.max_recv_sge);
    struct command command = {
        .kind = CREATE_QP,
        .qp = {.receives = qp->receives.memory, .failure_flag = (uintptr_t)&qp->has_failed, .domain = pd->handle,
               .send_cq = init->send_cq->handle, .receive_cq = init->recv_cq->handle,
               .srq = init->srq ? init->srq->handle : 0, .signal_all = init->sq_sig_all}};
    uint32_t handle = call(pd->context, command).handle;
    qp->public = (struct ibv_qp){
        .context = pd->context, .qp_context = init->qp_context, .pd = pd, .handle = handle, .qp_num = handle};
    add_source(pd->context, &qp->source, handle, qp);
    return &qp->public;
}

int soft_ibv_modify_qp(struct ibv_qp *public, struct ibv_qp_attr *attr, int mask)
{
    struct soft_qp *qp = (struct soft_qp *)public;
    struct ibv_gid_entry source;
    const struct ibv_ah_attr *path = &attr->ah_attr;
    if ((mask & IBV_QP_AV) &&
        soft__ibv_query_gid_ex(public->context, path->port_num, path->grh.sgid_index, &source, 0, sizeof source))
        return EINVAL;
    uint16_t pkey = pkey_at(attr->pkey_index);
    if ((mask & IBV_QP_PKEY_INDEX) && !pkey)
        return EINVAL;
    struct command command = {.kind = MODIFY_QP, .handle = public->handle, .modify = {*attr, mask, 0, pkey}};
    if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET)
        command.modify.receives_posted = qp->receives.posted;
    return call(public->context, command).error;
}

int soft_ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
    (void)mask;
    *attr = call(qp->context, (struct command){.kind = QUERY_QP, .handle = qp->handle}).attr;
    *init = (struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC};
    return 0;
}

int soft_ibv_destroy_qp(struct ibv_qp *public)
{
    struct soft_qp *qp = (struct soft_qp *)public;
    destroy_source(public->context, &qp->source);
    free((void *)qp->receives.memory.start);
    free(qp);
    return 0;
}

int soft_post_recv(struct ibv_qp *public, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    struct soft_qp *qp = (struct soft_qp *)public;
    (void)bad;
    for (; request; request = request->next)
        add_receive(&qp->receives, request);
    /* The fabric sets the flag before it flushes, so either it sees these receives or this sees the flag. */
    if (qp->has_failed) {
        struct command command = {.kind = FLUSH_RECEIVES, .handle = public->handle};
        tell(public->context, &command, offsetof(struct command, work));
    }
    return 0;
}

/* Gives the size of what it has filled. */
static size_t encode(struct work_request *work, const struct ibv_send_wr *request)
{
    *work = (struct work_request){.wr_id = request->wr_id, .opcode = request->opcode, .flags = request->send_flags,
                                  .immediate = request->imm_data, .remote_address = request->wr.rdma.remote_addr,
                                  .rkey = request->wr.rdma.rkey};
    if (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        work->rkey = request->wr.atomic.rkey;
        work->operand = request->wr.atomic.compare_add;
        work->swap = request->wr.atomic.swap;
    }
    bool is_inline = request->send_flags & IBV_SEND_INLINE;
    for (const struct ibv_sge *piece = request->sg_list; piece < request->sg_list + request->num_sge; piece++) {
        if (is_inline)
            memcpy(work->bytes + work->length, (void *)piece->addr, piece->length);
        else
            work->pieces[work->count++] = *piece;
        work->length += piece->length;
    }
    return offsetof(struct work_request, bytes) + (is_inline ? work->length : work->count * sizeof *work->pieces);
}

int soft_post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    (void)bad;
    for (; request; request = request->next) {
        struct command command = {.kind = POST_SEND, .handle = qp->handle};
        tell(qp->context, &command, offsetof(struct command, work) + encode(&command.work, request));
    }
    return 0;
}
