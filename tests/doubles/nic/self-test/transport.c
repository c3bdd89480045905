/* What the NIC underneath does. These run on Soft-RoCE too, which checks the software NIC against it. */
#include "rig.h"

#include <poll.h>
#include <unistd.h>

static uint64_t *word_at(size_t offset)
{
    return (uint64_t *)(rig.host + offset);
}

static enum ibv_wc_status run_add(struct ibv_sge word, uint64_t addend)
{
    CHECK(!post_add(host_at(0, 8), word, addend, IBV_SEND_SIGNALED));
    return next_completion().status;
}

static struct ibv_wc next_completion_of(const struct ibv_qp *qp)
{
    struct ibv_wc completion = next_completion();
    return completion.qp_num == qp->qp_num ? completion : next_completion_of(qp);
}

TEST(atomics_change_their_word_and_return_its_old_value)
{
    start();
    *word_at(64) = 5;
    CHECK(!run_add(host_at(64, 8), -2) && *word_at(0) == 5 && *word_at(64) == 3);
    struct ibv_sge result = host_at(0, 8);
    struct ibv_send_wr *bad, swap = {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .sg_list = &result, .num_sge = 1,
                                     .send_flags = IBV_SEND_SIGNALED,
                                     .wr.atomic = {host_at(64, 8).addr, 4, 9, rig.mr->rkey}};
    CHECK(!ibv_post_send(rig.qp, &swap, &bad) && !next_completion().status && *word_at(64) == 3);
    swap.wr.atomic.compare_add = 3;
    CHECK(!ibv_post_send(rig.qp, &swap, &bad) && next_completion().opcode == IBV_WC_COMP_SWAP);
    CHECK(*word_at(0) == 3 && *word_at(64) == 9 && strict_nic_count("atomics") == 3);
}

TEST(an_atomic_needs_an_aligned_word)
{
    start();
    /* Soft-RoCE's provider refuses the post, where hardware leaves it to the responder. */
    int error = post_add(host_at(0, 8), host_at(68, 8), 1, 0);
    CHECK(error ? error == EINVAL : next_completion().status == IBV_WC_REM_INV_REQ_ERR);
    CHECK(!*word_at(64));
}

TEST_SAYS(an_atomic_needs_8_bytes_for_its_result, "not 4")
{
    start();
    CHECK(!post_add(host_at(0, 4), host_at(64, 8), 1, 0) && next_completion().status == IBV_WC_LOC_LEN_ERR);
}

static struct ibv_sge registered_with(unsigned access)
{
    struct ibv_mr *mr = ibv_reg_mr(rig.pd, rig.host + 64, 8, IBV_ACCESS_LOCAL_WRITE | access);
    CHECK(mr);
    connect_pair();
    return (struct ibv_sge){(uintptr_t)mr->addr, 8, mr->rkey};
}

TEST(each_remote_access_needs_its_own_permission)
{
    open_nic();
    *word_at(0) = 1;
    CHECK(run(IBV_WR_RDMA_WRITE, host_at(0, 8), registered_with(IBV_ACCESS_REMOTE_READ)) == IBV_WC_REM_ACCESS_ERR);
    CHECK(run(IBV_WR_RDMA_READ, host_at(0, 8), registered_with(IBV_ACCESS_REMOTE_WRITE)) == IBV_WC_REM_ACCESS_ERR);
    CHECK(run_add(registered_with(ALL_ACCESS & ~IBV_ACCESS_REMOTE_ATOMIC), 1) == IBV_WC_REM_ACCESS_ERR);
    rig.path.qp_access_flags &= ~IBV_ACCESS_REMOTE_ATOMIC;
    CHECK(run_add(registered_with(ALL_ACCESS), 1) == IBV_WC_REM_INV_REQ_ERR && !*word_at(64));
}

TEST(a_remote_key_covers_only_its_own_bytes_while_it_is_registered)
{
    open_nic();
    struct ibv_sge word = registered_with(ALL_ACCESS);
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 8), word));
    CHECK(run(IBV_WR_RDMA_WRITE, host_at(0, 9), word) == IBV_WC_REM_ACCESS_ERR);
    connect_pair();
    word.addr--;
    CHECK(run(IBV_WR_RDMA_READ, host_at(0, 1), word) == IBV_WC_REM_ACCESS_ERR);

    struct ibv_mr *stale = ibv_reg_mr(rig.pd, rig.host, 8, ALL_ACCESS);
    word = (struct ibv_sge){(uintptr_t)rig.host, 8, stale->rkey};
    CHECK(!ibv_dereg_mr(stale));
    connect_pair();
    CHECK(run(IBV_WR_RDMA_WRITE, host_at(0, 8), word) == IBV_WC_REM_ACCESS_ERR);

    word.lkey = ibv_reg_mr(ibv_alloc_pd(rig.context), rig.host, 8, ALL_ACCESS)->rkey;
    connect_pair();
    CHECK(run(IBV_WR_RDMA_WRITE, host_at(0, 8), word) == IBV_WC_REM_ACCESS_ERR);
}

TEST(a_send_waits_for_a_receive_as_often_as_it_may)
{
    struct ibv_wc completion;
    start();
    rig.host[0] = 7;
    CHECK(!post(IBV_WR_SEND, host_at(0, 8), host_at(0, 0), 0));
    usleep(20000);
    CHECK(!ibv_poll_cq(rig.cq, 1, &completion) && strict_nic_count("completion_polls") == 1);
    CHECK(!post_receive(host_at(100, 50)));
    completion = next_completion();
    CHECK(!completion.status && completion.opcode == IBV_WC_RECV && completion.byte_len == 8 && rig.host[100] == 7);
    rig.path.rnr_retry = 2;
    connect_pair();
    CHECK(run(IBV_WR_SEND, host_at(0, 8), host_at(0, 0)) == IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(a_write_with_an_immediate_takes_a_receive)
{
    start();
    rig.host[0] = 7;
    struct ibv_sge local = host_at(0, 8);
    struct ibv_send_wr *bad, work = request(IBV_WR_RDMA_WRITE_WITH_IMM, &local, host_at(100, 8), 0);
    work.imm_data = 42;
    CHECK(!post_receive(host_at(200, 0)) && !ibv_post_send(rig.qp, &work, &bad));
    struct ibv_wc completion = next_completion();
    CHECK(completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM && completion.imm_data == 42 && rig.host[100] == 7);
}

TEST(a_send_that_is_too_long_for_its_receive_fails)
{
    start();
    CHECK(!post_receive(host_at(100, 7)) && !post(IBV_WR_SEND, host_at(0, 8), host_at(0, 0), 0));
    CHECK(next_completion().status && next_completion().status);
}

TEST(a_peer_that_is_gone_exhausts_the_retries_and_the_rest_is_flushed)
{
    open_nic();
    rig.path.timeout = 10;
    connect_pair();
    CHECK(!ibv_destroy_qp(rig.peer));
    rig.peer = rig.qp;
    CHECK(!post_receive(host_at(100, 8)));
    CHECK(run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8)) == IBV_WC_RETRY_EXC_ERR);
    struct ibv_wc flushed = next_completion();
    CHECK(flushed.status == IBV_WC_WR_FLUSH_ERR && flushed.wr_id == host_at(100, 8).addr);
    CHECK(run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8)) == IBV_WC_WR_FLUSH_ERR);
}

static bool wakes_within(int milliseconds)
{
    struct ibv_cq *cq;
    void *context;
    if (!poll(&(struct pollfd){.fd = rig.channel->fd, .events = POLLIN}, 1, milliseconds))
        return false;
    CHECK(!ibv_get_cq_event(rig.channel, &cq, &context));
    ibv_ack_cq_events(cq, 1);
    return true;
}

TEST(arming_gives_one_event_for_a_later_completion)
{
    start();
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8)) && !ibv_req_notify_cq(rig.cq, 0) && !wakes_within(20));
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8)) && wakes_within(-1));
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8)) && !wakes_within(20));
}

static int post_shared(size_t offset)
{
    struct ibv_sge buffer = host_at(offset, 8);
    struct ibv_recv_wr *bad, work = {.wr_id = offset, .sg_list = &buffer, .num_sge = 1};
    return ibv_post_srq_recv(rig.init.srq, &work, &bad);
}

static void start_with_shared_queue(void)
{
    open_nic();
    CHECK(rig.init.srq = ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 3, .max_sge = 1}}));
    CHECK(!post_shared(100) && !post_shared(200) && !post_shared(300));
    connect_pair();
}

TEST_SAYS(queue_pairs_share_a_receive_queue_and_a_completion_queue, "all 3 shared receive slots are taken")
{
    start_with_shared_queue();
    CHECK(post_shared(400) == ENOMEM && post_receive(host_at(400, 8)) == EINVAL);
    for (size_t round = 0; round < 7; round++) {
        size_t offset = 100 * (1 + round % 3);
        rig.host[0] = 1 + round;
        connect_pair();
        CHECK(!post(IBV_WR_SEND, host_at(0, 8), host_at(0, 0), 0));
        struct ibv_wc completion = next_completion();
        CHECK(!completion.status && completion.qp_num == rig.peer->qp_num && completion.wr_id == offset);
        CHECK(rig.host[offset] == 1 + round && !post_shared(offset));
    }
}

TEST(a_shared_queue_reports_its_limit)
{
    start_with_shared_queue();
    CHECK(!ibv_modify_srq(rig.init.srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
    CHECK(!post(IBV_WR_SEND, host_at(0, 8), host_at(0, 0), 0) && !next_completion_of(rig.peer).status);
    CHECK(!poll(&(struct pollfd){.fd = rig.context->async_fd, .events = POLLIN}, 1, 20));
    CHECK(!post(IBV_WR_SEND, host_at(0, 8), host_at(0, 0), 0));
    CHECK(expect_event(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == rig.init.srq);
}

TEST(a_failed_queue_pair_leaves_the_shared_receives_to_the_others)
{
    start_with_shared_queue();
    CHECK(!ibv_modify_qp(rig.peer, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    CHECK(expect_event(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == rig.peer);
    connect_pair();
    CHECK(!post(IBV_WR_SEND, host_at(0, 8), host_at(0, 0), 0));
    struct ibv_wc completion = next_completion();
    CHECK(!completion.status && completion.wr_id == 100);
}

TEST_ABORTS(a_shared_queue_outlives_its_queue_pairs, "ibv_destroy_srq while 2 object(s)")
{
    start_with_shared_queue();
    ibv_destroy_srq(rig.init.srq);
}

TEST(a_resized_completion_queue_keeps_its_completions_in_order)
{
    start();
    for (uint32_t length = 1; length <= 3; length++)
        CHECK(!post(IBV_WR_RDMA_READ, host_at(0, length), host_at(64, length), IBV_SEND_SIGNALED));
    usleep(50000);
    CHECK(!ibv_resize_cq(rig.cq, 1000) && rig.cq->cqe >= 1000);
    CHECK(!post(IBV_WR_RDMA_READ, host_at(0, 4), host_at(64, 4), IBV_SEND_SIGNALED));
    for (uint32_t length = 1; length <= 4; length++)
        CHECK(next_completion().byte_len == length);
}

TEST_SAYS(a_nic_can_lack_shared_receive_queues, "no shared receive queues")
{
    set("STRICT_NIC_SRQ", "0");
    open_nic();
    struct ibv_device_attr limits;
    CHECK(!ibv_query_device(rig.context, &limits) && !limits.max_srq);
    CHECK(!ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}) && errno == EOPNOTSUPP);
}
