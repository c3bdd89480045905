/* Reliable-connected queue pairs. Each gets exactly the capacity that it asks for: the least that
 * hardware may give. */
#include "nic.h"

enum { BLOCK = 64 };

static struct queue_pair *queue_pairs;

struct queue_pair *find_queue_pair(uint16_t generation)
{
    struct queue_pair *qp = queue_pairs;
    while (qp && qp->generation != generation)
        qp = qp->next;
    return qp;
}

struct queue_pair *find_user_of(const struct shared_queue *srq, uint32_t number)
{
    struct queue_pair *qp = queue_pairs;
    while (qp && !(qp->public.srq == &srq->public && qp->public.qp_num == number))
        qp = qp->next;
    return qp;
}

/* Forgets all posted work, as mlx5 does by cleaning the completion queues. */
static void renew(struct queue_pair *qp)
{
    static uint16_t latest;
    while (find_queue_pair(++latest)) {}
    qp->generation = latest;
    qp->send_has_failed = false;
    qp->send.tail = qp->send.head;
    qp->receive.tail = qp->receive.head;
}

/* mlx5's limit on a send queue counts 64-byte blocks, and a request takes several, so max_qp_wr
 * itself is out of reach (mlx5_calc_sq_size in rdma-core). */
static uint64_t send_queue_blocks(const struct ibv_qp_cap *cap)
{
    enum { HEADERS = 192, SEGMENT = 16, INLINE_HEADER = 4 };
    uint64_t payload = MAX(cap->max_send_sge * SEGMENT, INLINE_HEADER + cap->max_inline_data);
    return cap->max_send_wr * ROUND_UP(HEADERS + payload, BLOCK) / BLOCK;
}

static bool within_limits(const struct ibv_qp_cap *cap, const struct knobs *knobs)
{
    return cap->max_inline_data <= knobs->max_inline && MAX(cap->max_send_sge, cap->max_recv_sge) <= MAX_SGE &&
           MAX(cap->max_send_wr, cap->max_recv_wr) <= knobs->max_qp_wr && send_queue_blocks(cap) <= MAX_QP_WR;
}

static void count_in_parents(struct ibv_qp *qp, int delta)
{
    ((struct domain *)qp->pd)->children += delta;
    ((struct completion_queue *)qp->send_cq)->children += delta;
    ((struct completion_queue *)qp->recv_cq)->children += delta;
    if (qp->srq)
        ((struct shared_queue *)qp->srq)->children += delta;
    counters.live_queue_pairs += delta;
    const struct ibv_qp_cap *cap = &((struct queue_pair *)qp)->cap;
    uint64_t receives = receive_queue_bytes(cap->max_recv_wr, cap->max_recv_sge);
    counters.pinned_bytes += delta * (queue_bytes(send_queue_blocks(cap), BLOCK) + receives);
}

static struct ring new_ring(uint32_t depth)
{
    return (struct ring){.slots = allocate(depth, sizeof(struct slot)), .depth = depth};
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    if (attr->qp_type != IBV_QPT_RC)
        die("only reliable-connected queue pairs are modelled");
    enum profile profile = context_of(pd->context)->knobs.profile;
    if (profile == EFA || profile == MANA_RAW) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    if (attr->srq)
        attr->cap.max_recv_wr = attr->cap.max_recv_sge = 0;
    /* No explanation: the inline limit can only be found by trying. */
    if (!within_limits(&attr->cap, &context_of(pd->context)->knobs)) {
        errno = EINVAL;
        return NULL;
    }

    struct queue_pair *qp = allocate(1, sizeof *qp);
    struct ibv_qp_init_attr underneath = *attr;
    underneath.qp_context = qp;
    underneath.send_cq = ((struct completion_queue *)attr->send_cq)->real;
    underneath.recv_cq = ((struct completion_queue *)attr->recv_cq)->real;
    underneath.srq = attr->srq ? ((struct shared_queue *)attr->srq)->real : NULL;
    qp->real = real.ibv_create_qp(((struct domain *)pd)->real, &underneath);
    if (!qp->real) {
        free(qp);
        return NULL;
    }
    qp->public = (struct ibv_qp){.context = pd->context, .qp_context = attr->qp_context, .pd = pd,
                                 .send_cq = attr->send_cq, .recv_cq = attr->recv_cq, .srq = attr->srq,
                                 .qp_num = qp->real->qp_num, .state = IBV_QPS_RESET, .qp_type = IBV_QPT_RC};
    qp->cap = attr->cap;
    qp->send = new_ring(attr->cap.max_send_wr);
    qp->receive = new_ring(attr->cap.max_recv_wr);
    qp->signal_all = attr->sq_sig_all;
    const char *scatter = getenv("MLX5_SCATTER_TO_CQE");
    qp->scatter_to_cqe = !scatter || strcmp(scatter, "0");
    count_in_parents(&qp->public, 1);

    pthread_mutex_lock(&nic_lock);
    renew(qp);
    qp->next = queue_pairs;
    queue_pairs = qp;
    pthread_mutex_unlock(&nic_lock);
    return &qp->public;
}

static int check_limits(struct ibv_context *context, const struct ibv_qp_attr *attr, int mask)
{
    struct ibv_port_attr port;
    if ((mask & IBV_QP_AV) && context_of(context)->knobs.profile == IWARP)
        return refuse(EINVAL, "only rdma_cm connects an iWARP queue pair");
    if ((mask & IBV_QP_PATH_MTU) && !query_port(context, 1, &port, sizeof port) && attr->path_mtu > port.active_mtu)
        return refuse(EINVAL, "path MTU %d is above the active %d", 128 << attr->path_mtu, 128 << port.active_mtu);
    if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) && attr->max_rd_atomic > MAX_RD_ATOMIC)
        return refuse(EINVAL, "max_rd_atomic %d is above %d", attr->max_rd_atomic, MAX_RD_ATOMIC);
    if ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && attr->max_dest_rd_atomic > MAX_RD_ATOMIC)
        return refuse(EINVAL, "max_dest_rd_atomic %d is above %d", attr->max_dest_rd_atomic, MAX_RD_ATOMIC);
    return 0;
}

int ibv_modify_qp(struct ibv_qp *public, struct ibv_qp_attr *attr, int mask)
{
    struct queue_pair *qp = (struct queue_pair *)public;
    struct ibv_qp_attr underneath = *attr;
    int error = check_limits(public->context, attr, mask);
    if (!error && (mask & IBV_QP_AV))
        error = translate_path(public->context, &underneath.ah_attr);
    if (!error)
        error = real.ibv_modify_qp(qp->real, &underneath, mask);
    if (error || !(mask & IBV_QP_STATE))
        return error;

    pthread_mutex_lock(&nic_lock);
    public->state = attr->qp_state;
    if (attr->qp_state == IBV_QPS_RESET)
        renew(qp);
    pthread_mutex_unlock(&nic_lock);
    return 0;
}

int ibv_query_qp(struct ibv_qp *public, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
    struct queue_pair *qp = (struct queue_pair *)public;
    int error = real.ibv_query_qp(qp->real, attr, mask, init);
    attr->cap = init->cap = qp->cap;
    init->qp_context = public->qp_context;
    init->srq = public->srq;
    init->send_cq = public->send_cq;
    init->recv_cq = public->recv_cq;
    return error;
}

int ibv_destroy_qp(struct ibv_qp *public)
{
    struct queue_pair *qp = (struct queue_pair *)public;
    require_acknowledged(__func__, &qp->unacknowledged);
    int error = real.ibv_destroy_qp(qp->real);
    if (error)
        return error;

    pthread_mutex_lock(&nic_lock);
    struct queue_pair **link = &queue_pairs;
    while (*link != qp)
        link = &(*link)->next;
    *link = qp->next;
    pthread_mutex_unlock(&nic_lock);

    count_in_parents(public, -1);
    free(qp->send.slots);
    free(qp->receive.slots);
    free(qp);
    return 0;
}
