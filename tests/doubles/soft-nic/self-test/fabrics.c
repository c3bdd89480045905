/* Fabrics that reorder, drop and fail, and the NICs of other makers. */
#include "../../nic/self-test/rig.h"
#include "../soft_nic.h"

#include <unistd.h>

enum { FIRST = 0, SECOND = 8, SCRATCH = 16, TARGET = 5000 };

static enum ibv_wc_status write_on_a_new_pair(uint32_t length)
{
    connect_pair();
    return run(IBV_WR_RDMA_WRITE, host_at(0, length), host_at(TARGET, length));
}

/* Writes one byte twice, with a read between if `flags` is not negative, and says whether the second write stays. */
static bool second_write_stays(int flags)
{
    rig.host[FIRST] = 1;
    rig.host[SECOND] = 2;
    CHECK(!post(IBV_WR_RDMA_WRITE, host_at(FIRST, 1), host_at(TARGET, 1), 0));
    CHECK(flags < 0 || !post(IBV_WR_RDMA_READ, host_at(SCRATCH, 1), host_at(0, 1), 0));
    CHECK(!post(IBV_WR_RDMA_WRITE, host_at(SECOND, 1), host_at(TARGET, 1), flags < 0 ? 0 : flags));
    CHECK(!run(IBV_WR_RDMA_READ, host_at(SCRATCH, 1), host_at(TARGET, 1)));
    return rig.host[SCRATCH] == 2;
}

TEST(a_write_passes_another_unless_it_is_fenced_behind_a_read)
{
    set("SOFT_NIC_REORDER", "1");
    start();
    for (int round = 0; round < 50; round++)
        CHECK(second_write_stays(IBV_SEND_FENCE));
    while (second_write_stays(-1)) {}
    while (second_write_stays(0)) {}
}

TEST(a_send_follows_reordered_writes)
{
    set("SOFT_NIC_REORDER", "1");
    start();
    for (int round = 1; round < 50; round++) {
        rig.host[FIRST] = round;
        CHECK(!post_receive(host_at(100, 8)) && !post(IBV_WR_RDMA_WRITE, host_at(FIRST, 1), host_at(TARGET, 1), 0));
        CHECK(!post(IBV_WR_SEND, host_at(0, 8), host_at(0, 0), IBV_SEND_SIGNALED));
        CHECK(!next_completion().status && rig.host[TARGET] == round && !next_completion().status);
    }
}

TEST(a_switch_drops_packets_above_its_mtu)
{
    set("SOFT_NIC_SWITCH_MTU", "1024");
    open_nic();
    rig.path.timeout = 8;
    CHECK(!write_on_a_new_pair(1024) && write_on_a_new_pair(1025) == IBV_WC_RETRY_EXC_ERR);
    rig.path.path_mtu = IBV_MTU_1024;
    CHECK(!write_on_a_new_pair(4096));
}

TEST(a_port_that_leads_nowhere_is_active_and_reaches_itself)
{
    set("SOFT_NIC_CUT", "0");
    open_nic();
    rig.path.timeout = 8;
    CHECK(rig.port.state == IBV_PORT_ACTIVE && write_on_a_new_pair(8) == IBV_WC_RETRY_EXC_ERR);
    CHECK((rig.qp = ibv_create_qp(rig.pd, &rig.init)) && !connect_to(rig.qp, rig.qp));
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(TARGET, 8)));
}

TEST(an_unplugged_port_goes_down_and_comes_back)
{
    open_nic();
    rig.path.timeout = 8;
    soft_nic_unplug(0, 1);
    CHECK(expect_event(IBV_EVENT_PORT_ERR).element.port_num == 1);
    CHECK(!ibv_query_port(rig.context, 1, &rig.port) && rig.port.state == IBV_PORT_DOWN);
    CHECK(write_on_a_new_pair(8) == IBV_WC_RETRY_EXC_ERR);
    soft_nic_unplug(0, 0);
    expect_event(IBV_EVENT_PORT_ACTIVE);
    CHECK(!write_on_a_new_pair(8));
}

TEST(requests_whose_answers_are_lost_take_effect_once)
{
    struct ibv_wc completion;
    open_nic();
    rig.path.timeout = 17;
    connect_pair();
    volatile uint64_t *word = (uint64_t *)(rig.host + TARGET);
    soft_nic_lose_answers(0, 1);
    CHECK(!post_add(host_at(FIRST, 8), host_at(TARGET, 8), 1, 0));
    CHECK(!post_add(host_at(SECOND, 8), host_at(TARGET, 8), 1, IBV_SEND_SIGNALED));
    while (*word != 2)
        usleep(100);
    CHECK(!ibv_poll_cq(rig.cq, 1, &completion));
    soft_nic_lose_answers(0, 0);
    CHECK(!next_completion().status && *word == 2);

    soft_nic_lose_answers(0, 1);
    rig.path.timeout = 8;
    rig.host[0] = 9;
    CHECK(write_on_a_new_pair(1) == IBV_WC_RETRY_EXC_ERR && rig.host[TARGET] == 9);
}

TEST(one_queue_pair_fails_on_demand)
{
    start();
    CHECK(!soft_nic_fail_queue_pair(0, 2) && soft_nic_fail_queue_pair(0, 0));
    CHECK(expect_event(IBV_EVENT_QP_FATAL).element.qp == rig.qp);
    CHECK(run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8)) == IBV_WC_WR_FLUSH_ERR && !write_on_a_new_pair(8));
    soft_nic_raise(0, IBV_EVENT_CQ_ERR);
    CHECK(expect_event(IBV_EVENT_CQ_ERR).element.cq == rig.cq);
}

TEST(a_moved_gid_leaves_a_hole)
{
    open_nic();
    soft_nic_move_gid(0, 2);
    expect_event(IBV_EVENT_GID_CHANGE);
    CHECK((rig.qp = ibv_create_qp(rig.pd, &rig.init)) && connect_to(rig.qp, rig.qp) == EINVAL);
    rig.path.ah_attr.grh.sgid_index = 3;
    CHECK(!write_on_a_new_pair(8));
}

TEST(limited_members_of_a_partition_cannot_talk)
{
    set("SOFT_NIC_PKEYS", "0x7fff,0x8002");
    open_nic();
    rig.path.timeout = 8;
    CHECK(write_on_a_new_pair(8) == IBV_WC_RETRY_EXC_ERR);
    rig.path.pkey_index = 1;
    CHECK(!write_on_a_new_pair(8));
}

TEST_SAYS(mana_grants_inline_data_and_then_wants_its_key, "is not registered")
{
    set("STRICT_NIC_PROFILE", "mana");
    start();
    struct ibv_sge keyless = {(uintptr_t)rig.host, 8, 0};
    CHECK(!post(IBV_WR_RDMA_WRITE, keyless, host_at(8, 8), IBV_SEND_INLINE | IBV_SEND_SIGNALED));
    CHECK(next_completion().status == IBV_WC_LOC_PROT_ERR);
}

TEST_SAYS(iwarp_and_efa_take_no_connection_by_address, "rdma_cm")
{
    set("SOFT_NIC_DEVICES", "2");
    set("STRICT_NIC_PROFILE", "iwarp,efa");
    open_nic();
    CHECK(rig.context->device->transport_type == IBV_TRANSPORT_IWARP);
    CHECK((rig.qp = ibv_create_qp(rig.pd, &rig.init)) && connect_to(rig.qp, rig.qp) == EINVAL);

    struct ibv_device *efa = ibv_get_device_list(NULL)[1];
    struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(efa));
    CHECK(efa->transport_type == IBV_TRANSPORT_UNSPECIFIED && !ibv_create_qp(pd, &rig.init) && errno == EOPNOTSUPP);
    CHECK(!ibv_reg_mr(pd, rig.host, 8, ALL_ACCESS) && errno == EOPNOTSUPP);
}
