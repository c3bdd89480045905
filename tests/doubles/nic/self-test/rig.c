#include "rig.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct rig rig;
uint64_t gpu;
int dmabuf;

void set(const char *variable, const char *value)
{
    CHECK(!setenv(variable, value, 1));
}

static struct ibv_ah_attr own_address(void)
{
    if (rig.port.link_layer == IBV_LINK_LAYER_INFINIBAND)
        return (struct ibv_ah_attr){.dlid = rig.port.lid, .port_num = 1};
    /* The first GID is link-local, and the second is the node's IPv4 address. */
    struct ibv_ah_attr address = {.is_global = 1, .grh = {.sgid_index = 1, .hop_limit = 1}, .port_num = 1};
    CHECK(!ibv_query_gid(rig.context, 1, 1, &address.grh.dgid));
    return address;
}

void open_device(int index)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices[index] && (rig.context = ibv_open_device(devices[index])));
    ibv_free_device_list(devices);
    CHECK(!ibv_query_port(rig.context, 1, &rig.port));
    CHECK(rig.pd = ibv_alloc_pd(rig.context));
    CHECK(rig.channel = ibv_create_comp_channel(rig.context));
    CHECK(rig.cq = ibv_create_cq(rig.context, 4 * DEPTH, &rig, rig.channel, 0));
    CHECK(rig.host = calloc(1, HOST_BYTES));
    CHECK(rig.mr = ibv_reg_mr(rig.pd, rig.host, HOST_BYTES, ALL_ACCESS));
    rig.init = (struct ibv_qp_init_attr){
        .send_cq = rig.cq, .recv_cq = rig.cq, .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = INLINE}};
    rig.path = (struct ibv_qp_attr){
        .port_num = 1, .qp_access_flags = ALL_ACCESS, .path_mtu = rig.port.active_mtu, .ah_attr = own_address(),
        .max_rd_atomic = 16, .max_dest_rd_atomic = 16, .min_rnr_timer = 12, .timeout = 20, .retry_cnt = 7, .rnr_retry = 7};
}

void open_nic(void)
{
    open_device(0);
}

void open_gpu(void)
{
    enum { DMA_BUF_FD = 1 };
    void *context;
    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    CHECK(!cuMemAlloc_v2(&gpu, GPU_BYTES) && !cuMemGetHandleForAddressRange(&dmabuf, gpu, GPU_BYTES, DMA_BUF_FD, 0));
}

int connect_to_number(struct ibv_qp *qp, uint32_t remote)
{
    static const int masks[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
    struct ibv_qp_attr attr = rig.path;
    int error = 0;
    attr.dest_qp_num = remote;
    for (attr.qp_state = IBV_QPS_INIT; !error && attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
    return error;
}

int connect_to(struct ibv_qp *qp, struct ibv_qp *remote)
{
    return connect_to_number(qp, remote->qp_num);
}

void connect_pair(void)
{
    CHECK((rig.qp = ibv_create_qp(rig.pd, &rig.init)) && (rig.peer = ibv_create_qp(rig.pd, &rig.init)));
    CHECK(!connect_to(rig.qp, rig.peer) && !connect_to(rig.peer, rig.qp));
}

void start(void)
{
    open_nic();
    connect_pair();
}

struct ibv_sge host_at(size_t offset, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)rig.host + offset, length, rig.mr->lkey};
}

struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *local, struct ibv_sge remote, unsigned flags)
{
    return (struct ibv_send_wr){.wr_id = local->addr, .opcode = opcode, .sg_list = local, .num_sge = 1,
                                .send_flags = flags, .wr.rdma = {remote.addr, remote.lkey}};
}

int post(enum ibv_wr_opcode opcode, struct ibv_sge local, struct ibv_sge remote, unsigned flags)
{
    struct ibv_send_wr work = request(opcode, &local, remote, flags), *bad = NULL;
    int error = ibv_post_send(rig.qp, &work, &bad);
    CHECK(!error || bad == &work);
    return error;
}

int post_add(struct ibv_sge result, struct ibv_sge word, uint64_t addend, unsigned flags)
{
    struct ibv_send_wr *bad, work = {.wr_id = result.addr, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .sg_list = &result,
                                     .num_sge = 1, .send_flags = flags, .wr.atomic = {word.addr, addend, 0, word.lkey}};
    return ibv_post_send(rig.qp, &work, &bad);
}

struct ibv_async_event expect_event(enum ibv_event_type type)
{
    struct ibv_async_event event;
    CHECK(!ibv_get_async_event(rig.context, &event) && event.event_type == type);
    ibv_ack_async_event(&event);
    return event;
}

int post_receive(struct ibv_sge buffer)
{
    struct ibv_recv_wr work = {.wr_id = buffer.addr, .sg_list = &buffer, .num_sge = 1}, *bad = NULL;
    int error = ibv_post_recv(rig.peer, &work, &bad);
    CHECK(!error || bad == &work);
    return error;
}

struct ibv_wc next_completion(void)
{
    struct ibv_wc completion;
    int polled;
    while (!(polled = ibv_poll_cq(rig.cq, 1, &completion)))
        usleep(100);
    CHECK(polled == 1);
    return completion;
}

enum ibv_wc_status run(enum ibv_wr_opcode opcode, struct ibv_sge local, struct ibv_sge remote)
{
    CHECK(!post(opcode, local, remote, IBV_SEND_SIGNALED));
    struct ibv_wc completion = next_completion();
    CHECK(completion.wr_id == local.addr);
    return completion.status;
}

static struct test {
    const char *name, *says;
    void (*body)(void);
    bool aborts;
} tests[256];
static size_t test_count;

void add_test(const char *name, void (*body)(void), bool aborts, const char *says)
{
    CHECK(test_count < sizeof tests / sizeof *tests);
    tests[test_count++] = (struct test){name, says, body, aborts};
}

static bool passes(const struct test *test)
{
    enum { HUNG_SECONDS = 120 };
    int log = memfd_create("stderr", 0), status;
    pid_t child = fork();
    CHECK(log >= 0 && child >= 0);
    if (!child) {
        dup2(log, STDERR_FILENO);
        alarm(HUNG_SECONDS);
        test->body();
        _exit(0);
    }
    char said[4096] = {0};
    CHECK(waitpid(child, &status, 0) == child && pread(log, said, sizeof said - 1, 0) >= 0);
    close(log);
    bool ended_right = test->aborts ? WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT : !status;
    if (ended_right && (*test->says ? strstr(said, test->says) != NULL : !*said))
        return true;
    printf("FAILED %s: wait status %#x; expected \"%s\" and heard:\n%s", test->name, status, test->says, said);
    return false;
}

/* An argument chooses the tests whose names hold it. */
int main(int count, char **arguments)
{
    size_t passed = 0, failed = 0;
    setlinebuf(stdout);
    for (size_t i = 0; i < test_count; i++)
        if (count < 2 || strstr(tests[i].name, arguments[1]))
            ++*(passes(&tests[i]) ? &passed : &failed);
    printf("%zu passed, %zu failed\n", passed, failed);
    return failed || !passed;
}
