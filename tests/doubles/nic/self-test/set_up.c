/* Limits, addressing and teardown. */
#include "rig.h"

#define REFUSES_CAP(field, value) refuses(&rig.init.cap.field, value)

static bool refuses(uint32_t *field, uint32_t value)
{
    uint32_t before = *field;
    *field = value;
    struct ibv_qp *qp = ibv_create_qp(rig.pd, &rig.init);
    *field = before;
    CHECK(qp ? !ibv_destroy_qp(qp) : errno == EINVAL);
    return !qp;
}

static int connect_to_itself(void)
{
    CHECK(rig.qp = ibv_create_qp(rig.pd, &rig.init));
    return connect_to(rig.qp, rig.qp);
}

TEST(limits_are_those_of_a_connectx_6)
{
    struct ibv_device_attr device;
    open_nic();
    CHECK(!ibv_query_device(rig.context, &device));
    CHECK(device.max_sge == 30 && device.max_qp_rd_atom == 16 && device.max_qp_init_rd_atom == 16);
    CHECK(device.max_qp_wr <= 32768 && rig.port.max_msg_sz <= 1 << 30);
    CHECK(!REFUSES_CAP(max_send_sge, 30) && REFUSES_CAP(max_send_sge, 31) && REFUSES_CAP(max_recv_sge, 31));
    /* With 64 inline bytes a request takes five blocks. */
    CHECK(!REFUSES_CAP(max_send_wr, 32768 / 5) && REFUSES_CAP(max_send_wr, 32768 / 5 + 1));
}

TEST(knobs_lower_the_limits)
{
    struct ibv_device_attr device;
    set("STRICT_NIC_MAX_INLINE", "100");
    set("STRICT_NIC_MAX_QP_WR", "8");
    open_nic();
    CHECK(!ibv_query_device(rig.context, &device) && device.max_qp_wr == 8);
    CHECK(!REFUSES_CAP(max_inline_data, 100) && REFUSES_CAP(max_inline_data, 101));
    CHECK(!REFUSES_CAP(max_send_wr, 8) && REFUSES_CAP(max_send_wr, 9) && REFUSES_CAP(max_recv_wr, 9));
}

TEST_ABORTS(a_mistyped_knob_aborts, "STRICT_NIC_MAX_INLINE is '1k'")
{
    set("STRICT_NIC_MAX_INLINE", "1k");
    open_nic();
}

TEST_ABORTS(an_unknown_counter_aborts, "no counter named 'doorbell'")
{
    strict_nic_count("doorbell");
}

TEST_SAYS(reads_in_flight_are_limited, "max_rd_atomic 17")
{
    open_nic();
    rig.path.max_rd_atomic = 17;
    CHECK(connect_to_itself() == EINVAL);
}

TEST_SAYS(reads_being_served_are_limited, "max_dest_rd_atomic 17")
{
    open_nic();
    rig.path.max_dest_rd_atomic = 17;
    CHECK(connect_to_itself() == EINVAL);
}

TEST_SAYS(the_path_mtu_cannot_exceed_the_active_one, "path MTU 2048 is above the active 1024")
{
    set("STRICT_NIC_MTU", "1024");
    open_nic();
    CHECK(rig.port.active_mtu == IBV_MTU_1024 && !connect_to_itself());
    rig.path.path_mtu = IBV_MTU_2048;
    CHECK(connect_to_itself() == EINVAL);
}

TEST_SAYS(roce_needs_a_global_route, "needs is_global")
{
    open_nic();
    rig.path.ah_attr.is_global = 0;
    CHECK(connect_to_itself() == EINVAL);
}

TEST(infiniband_is_addressed_by_lid)
{
    struct ibv_gid_entry gid;
    set("STRICT_NIC_LINK", "infiniband");
    start();
    CHECK(rig.port.link_layer == IBV_LINK_LAYER_INFINIBAND && (rig.port.lid & 0xff) == 1);
    CHECK(!ibv_query_gid_ex(rig.context, 1, 0, &gid, 0) && gid.gid_type == IBV_GID_TYPE_IB);
    CHECK(ibv_query_gid_ex(rig.context, 1, 1, &gid, 0) == ENODATA);
    rig.host[0] = 7;
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 1), host_at(100, 1)) && rig.host[100] == 7);
}

TEST_SAYS(infiniband_refuses_a_gid_alone, "needs the LID")
{
    set("STRICT_NIC_LINK", "infiniband");
    open_nic();
    rig.path.ah_attr = (struct ibv_ah_attr){.is_global = 1, .port_num = 1};
    CHECK(!ibv_query_gid(rig.context, 1, 0, &rig.path.ah_attr.grh.dgid));
    CHECK(connect_to_itself() == EINVAL);
}

static void take_completion_event(void)
{
    struct ibv_cq *cq;
    void *context;
    CHECK(!ibv_req_notify_cq(rig.cq, 0) && !run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8)));
    CHECK(!ibv_get_cq_event(rig.channel, &cq, &context) && cq == rig.cq && context == &rig);
}

TEST(teardown_from_the_children_up_leaves_nothing)
{
    start();
    take_completion_event();
    ibv_ack_cq_events(rig.cq, 1);
    CHECK(strict_nic_count("live_queue_pairs") == 2 && strict_nic_count("live_registrations") == 1);
    CHECK(!ibv_destroy_qp(rig.qp) && !ibv_destroy_qp(rig.peer) && !ibv_dereg_mr(rig.mr));
    CHECK(!ibv_destroy_cq(rig.cq) && !ibv_destroy_comp_channel(rig.channel) && !ibv_dealloc_pd(rig.pd));
    CHECK(!ibv_close_device(rig.context));
    CHECK(!strict_nic_count("live_queue_pairs") && !strict_nic_count("live_registrations"));
    CHECK(!strict_nic_count("pinned_bytes"));
}

TEST(pinned_memory_is_counted_in_whole_pages_with_the_queues)
{
    enum { PAGE = 4096 };
    open_nic();
    uint64_t before = strict_nic_count("pinned_bytes");
    void *last_byte_of_a_page = (void *)((uintptr_t)rig.host | (PAGE - 1));
    CHECK(ibv_reg_mr(rig.pd, last_byte_of_a_page, 2, ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING));
    CHECK(strict_nic_count("pinned_bytes") == before + 2 * PAGE && strict_nic_count("relaxed_registrations") == 1);
    /* 100 requests of five blocks round up to 512 blocks, and the receives take a page. */
    rig.init.cap.max_send_wr = 100;
    CHECK(ibv_create_qp(rig.pd, &rig.init) && strict_nic_count("pinned_bytes") == before + 3 * PAGE + 512 * 64);
}

TEST(each_change_of_state_needs_exactly_its_attributes)
{
    open_nic();
    CHECK(rig.qp = ibv_create_qp(rig.pd, &rig.init));
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    rig.path.qp_state = IBV_QPS_INIT;
    CHECK(ibv_modify_qp(rig.qp, &rig.path, mask) == EINVAL);
    CHECK(ibv_modify_qp(rig.qp, &rig.path, mask | IBV_QP_ACCESS_FLAGS | IBV_QP_SQ_PSN) == EINVAL);
    CHECK(!ibv_modify_qp(rig.qp, &rig.path, mask | IBV_QP_ACCESS_FLAGS));
    rig.path.qp_state = IBV_QPS_RTS;
    CHECK(ibv_modify_qp(rig.qp, &rig.path, IBV_QP_STATE) == EINVAL);
}

TEST_ABORTS(a_domain_outlives_its_children, "ibv_dealloc_pd while 3 object(s)")
{
    start();
    ibv_dealloc_pd(rig.pd);
}

TEST_ABORTS(a_completion_queue_outlives_its_queue_pairs, "ibv_destroy_cq while")
{
    start();
    ibv_destroy_cq(rig.cq);
}

TEST_ABORTS(a_channel_outlives_its_completion_queues, "ibv_destroy_comp_channel while 1 object(s)")
{
    open_nic();
    ibv_destroy_comp_channel(rig.channel);
}

TEST_ABORTS(a_device_outlives_its_children, "ibv_close_device while 3 object(s)")
{
    open_nic();
    ibv_close_device(rig.context);
}

TEST_ABORTS(completion_events_must_be_acknowledged, "ibv_destroy_cq would hang on 1")
{
    start();
    take_completion_event();
    CHECK(!ibv_destroy_qp(rig.qp) && !ibv_destroy_qp(rig.peer));
    ibv_destroy_cq(rig.cq);
}

/* Draining a send queue is a dependable way to get an asynchronous event from either NIC. */
static struct ibv_async_event take_asynchronous_event(void)
{
    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    struct ibv_async_event event;
    CHECK(!ibv_modify_qp(rig.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    CHECK(!post(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8), 0));
    CHECK(!ibv_get_async_event(rig.context, &event));
    CHECK(event.event_type == IBV_EVENT_SQ_DRAINED && event.element.qp == rig.qp);
    return event;
}

TEST(an_acknowledged_event_lets_its_queue_pair_go)
{
    start();
    struct ibv_async_event event = take_asynchronous_event();
    ibv_ack_async_event(&event);
    CHECK(!ibv_destroy_qp(rig.qp));
}

TEST_ABORTS(asynchronous_events_must_be_acknowledged, "ibv_destroy_qp would hang on 1")
{
    start();
    take_asynchronous_event();
    ibv_destroy_qp(rig.qp);
}
