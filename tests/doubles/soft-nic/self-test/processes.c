/* Several processes: stopped, killed, on other networks, and in their hundreds. */
#include "../../nic/self-test/rig.h"
#include "../soft_nic.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void *shared(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static pid_t fork_child(void)
{
    pid_t child = fork();
    CHECK(child >= 0 && (child || !prctl(PR_SET_PDEATHSIG, SIGKILL)));
    return child;
}

static uint32_t await(_Atomic uint32_t *word)
{
    while (!*word)
        usleep(1000);
    return *word;
}

/* Connects rig.qp to a process on node 1, which posts a receive at 100 and stops. Gives its memory. */
static struct ibv_sge connect_to_stopped_target(pid_t *target)
{
    struct {
        _Atomic uint32_t numbers[2];
        struct ibv_sge memory;
    } *board = shared(sizeof *board);
    bool is_target = !(*target = fork_child());
    set("SOFT_NIC_NODE", is_target ? "1" : "0");
    open_nic();
    CHECK(rig.qp = rig.peer = ibv_create_qp(rig.pd, &rig.init));
    board->numbers[is_target] = rig.qp->qp_num;
    rig.path.ah_attr.grh.dgid.raw[15] = is_target ? 1 : 2;
    rig.path.timeout = 10;
    CHECK(!connect_to_number(rig.qp, await(&board->numbers[!is_target])));
    if (is_target) {
        board->memory = host_at(0, 8);
        CHECK(!post_receive(host_at(100, 8)) && !raise(SIGSTOP));
        _exit(next_completion().status || rig.host[0] != 8 || rig.host[100] != 8);
    }
    int status;
    CHECK(waitpid(*target, &status, WUNTRACED) == *target && WIFSTOPPED(status));
    return board->memory;
}

TEST(a_stopped_target_takes_writes_atomics_reads_and_sends)
{
    pid_t target;
    int status;
    struct ibv_sge theirs = connect_to_stopped_target(&target);
    rig.host[0] = 5;
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 8), theirs));
    CHECK(!post_add(host_at(8, 8), theirs, 3, 0) && !run(IBV_WR_RDMA_READ, host_at(16, 8), theirs));
    CHECK(rig.host[8] == 5 && rig.host[16] == 8 && !run(IBV_WR_SEND, host_at(16, 8), theirs));
    CHECK(!kill(target, SIGCONT) && waitpid(target, &status, 0) == target && !status);
}

TEST(a_killed_target_exhausts_the_retries)
{
    pid_t target;
    struct ibv_sge theirs = connect_to_stopped_target(&target);
    CHECK(!kill(target, SIGKILL) && waitpid(target, NULL, 0) == target);
    CHECK(run(IBV_WR_RDMA_WRITE, host_at(0, 8), theirs) == IBV_WC_RETRY_EXC_ERR);
}

static enum ibv_wc_status write_on_a_new_pair(void)
{
    connect_pair();
    return run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8));
}

TEST(a_wrong_address_or_sequence_number_gets_no_answer)
{
    open_nic();
    rig.path.timeout = 8;
    CHECK(!write_on_a_new_pair());
    rig.path.ah_attr.grh.dgid.raw[15]++;
    CHECK(write_on_a_new_pair() == IBV_WC_RETRY_EXC_ERR);
    rig.path.ah_attr.grh.dgid.raw[15]--;
    rig.path.sq_psn = 5;
    CHECK(write_on_a_new_pair() == IBV_WC_RETRY_EXC_ERR);
}

TEST(the_target_hears_of_a_refused_access)
{
    start();
    CHECK(run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(HOST_BYTES, 8)) == IBV_WC_REM_ACCESS_ERR);
    CHECK(expect_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == rig.peer);
}

/* Soft-RoCE does not hear of such a receive. */
TEST(a_receive_that_is_posted_after_the_error_is_flushed)
{
    start();
    CHECK(!ibv_modify_qp(rig.peer, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    for (int i = 0; i < 2; i++)
        CHECK(!post_receive(host_at(100, 8)) && next_completion().status == IBV_WC_WR_FLUSH_ERR);
}

TEST(more_reads_than_the_responder_serves_are_refused)
{
    open_nic();
    rig.path.max_dest_rd_atomic = 1;
    connect_pair();
    CHECK(!run(IBV_WR_RDMA_READ, host_at(0, 8), host_at(8, 8)));
    soft_nic_delay(0, 300000);
    CHECK(!post(IBV_WR_RDMA_READ, host_at(0, 8), host_at(8, 8), 0));
    CHECK(run(IBV_WR_RDMA_READ, host_at(0, 8), host_at(8, 8)) == IBV_WC_REM_INV_REQ_ERR);
}

TEST(work_outlasts_a_short_cut_but_not_a_long_one)
{
    struct ibv_wc completion;
    open_nic();
    rig.path.timeout = 17;
    connect_pair();
    soft_nic_cut(0, 1);
    CHECK(!post(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8), IBV_SEND_SIGNALED));
    usleep(20000);
    CHECK(!ibv_poll_cq(rig.cq, 1, &completion));
    soft_nic_cut(0, 0);
    CHECK(!next_completion().status);
    soft_nic_cut(0, 1);
    rig.path.timeout = 8;
    CHECK(write_on_a_new_pair() == IBV_WC_RETRY_EXC_ERR);
}

TEST(a_source_that_is_reused_before_its_completion_spoils_the_write)
{
    start();
    soft_nic_delay(0, 300000);
    rig.host[0] = 1;
    CHECK(!post(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(8, 8), IBV_SEND_SIGNALED));
    rig.host[0] = 2;
    CHECK(!next_completion().status && rig.host[8] == 2);
}

/* Each rank sends its number to the 16 that follow it, which take them from one shared queue. */
enum { RANKS = 256, REACH = 16 };

static void play_rank(int me, _Atomic uint32_t (*numbers)[2][REACH], _Atomic uint32_t *connected)
{
    enum { OUT, IN };
    struct ibv_qp *pairs[2][REACH];
    open_nic();
    CHECK(rig.cq = rig.init.send_cq = rig.init.recv_cq = ibv_create_cq(rig.context, 2 * REACH, NULL, NULL, 0));
    CHECK(rig.init.srq = ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = REACH, .max_sge = 1}}));
    for (int i = 0; i < REACH; i++) {
        struct ibv_sge buffer = host_at(1 + i, 1);
        struct ibv_recv_wr *bad, receive = {.sg_list = &buffer, .num_sge = 1};
        CHECK(!ibv_post_srq_recv(rig.init.srq, &receive, &bad));
        for (int way = OUT; way <= IN; way++) {
            CHECK(pairs[way][i] = ibv_create_qp(rig.pd, &rig.init));
            numbers[me][way][i] = pairs[way][i]->qp_num;
        }
    }
    for (int i = 0; i < REACH; i++) {
        CHECK(!connect_to_number(pairs[OUT][i], await(&numbers[(me + 1 + i) % RANKS][IN][i])));
        CHECK(!connect_to_number(pairs[IN][i], await(&numbers[(me + RANKS - 1 - i) % RANKS][OUT][i])));
    }
    for (++*connected; *connected < RANKS;)
        usleep(20000);

    rig.host[0] = me;
    for (int i = 0; i < REACH; i++) {
        rig.qp = pairs[OUT][i];
        CHECK(!post(IBV_WR_SEND, host_at(0, 1), host_at(0, 0), IBV_SEND_SIGNALED));
    }
    for (int i = 0; i < 2 * REACH; i++)
        CHECK(!next_completion().status);
    for (int i = 0; i < REACH; i++)
        CHECK(memchr(rig.host + 1, (me + RANKS - 1 - i) % RANKS, REACH));
}

TEST(hundreds_of_ranks_talk_at_once)
{
    _Atomic uint32_t(*numbers)[2][REACH] = shared(RANKS * sizeof *numbers), *connected = shared(sizeof *connected);
    for (int rank = 0; rank < RANKS; rank++) {
        if (!fork_child()) {
            play_rank(rank, numbers, connected);
            _exit(0);
        }
    }
    for (int rank = 0, status; rank < RANKS; rank++)
        CHECK(wait(&status) > 0 && !status);
}
