/* GPUs that do not order RDMA writes. Each test signals in a faulty way and sees stale data, or in a right one. */
#include "../../nic/self-test/rig.h"

#include <unistd.h>

enum { DATA = 0, DATA_BYTES = 256, FLAG = 1024, MARK = 0x77 };

static struct ibv_mr *gpu_mr;
static uint64_t stale_data, old_flag;

static struct ibv_sge gpu_at(size_t offset, uint32_t length)
{
    return (struct ibv_sge){gpu + offset, length, gpu_mr->lkey};
}

static uint64_t gpu_word(size_t offset)
{
    uint64_t word;
    CHECK(!cuMemcpyDtoH_v2(&word, gpu + offset, sizeof word));
    return word;
}

static bool data_has_landed(void)
{
    uint64_t word = gpu_word(DATA);
    CHECK(word == stale_data || !memcmp(&word, rig.host, sizeof word));
    return word != stale_data;
}

static void start_holding(const char *mode, const char *milliseconds)
{
    set("SOFT_NIC_GPU_WRITES", mode);
    set("SOFT_NIC_HOLD_MS", milliseconds);
    start();
    open_gpu();
    CHECK(gpu_mr = ibv_reg_dmabuf_mr(rig.pd, 0, GPU_BYTES, gpu, dmabuf, ALL_ACCESS));
    stale_data = gpu_word(DATA);
    old_flag = gpu_word(FLAG);
    memset(rig.host, MARK, DATA_BYTES);
}

static void write_data(const char *mode)
{
    start_holding(mode, "1000000");
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, DATA_BYTES), gpu_at(DATA, 0)));
}

static void read_gpu(void)
{
    CHECK(!run(IBV_WR_RDMA_READ, host_at(2000, 1), gpu_at(GPU_BYTES - 1, 1)));
}

static uint64_t add_to_flag(void)
{
    CHECK(!post_add(host_at(2000, 8), gpu_at(FLAG, 8), 1, IBV_SEND_SIGNALED) && !next_completion().status);
    return *(uint64_t *)(rig.host + 2000);
}

TEST(by_default_gpu_writes_land_at_once)
{
    write_data("");
    CHECK(data_has_landed());
}

TEST(a_signal_in_host_memory_passes_held_data_until_the_gpu_is_read)
{
    write_data("held");
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 8), host_at(3000, 8)) && rig.host[3000] == MARK);
    CHECK(!post_receive(host_at(4000, 8)) && !post(IBV_WR_SEND, host_at(0, 8), host_at(0, 0), 0));
    CHECK(!next_completion().status && !run(IBV_WR_RDMA_READ, host_at(2000, 1), host_at(0, 1)));
    CHECK(!run(IBV_WR_RDMA_READ, host_at(2000, 0), gpu_at(DATA, 0)) && !data_has_landed());
    read_gpu();
    CHECK(data_has_landed());
}

TEST(a_read_through_another_device_releases_nothing)
{
    set("SOFT_NIC_DEVICES", "2");
    write_data("held");
    for (int device = 1; device >= 0; device--) {
        open_device(device);
        connect_pair();
        memset(rig.host, MARK, DATA_BYTES);
        CHECK(gpu_mr = ibv_reg_dmabuf_mr(rig.pd, 0, GPU_BYTES, gpu, dmabuf, ALL_ACCESS));
        read_gpu();
        CHECK(data_has_landed() == (device == 0));
    }
}

TEST(held_writes_and_atomics_keep_their_order_and_see_each_other)
{
    write_data("held");
    CHECK(add_to_flag() == old_flag && add_to_flag() == old_flag + 1);
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 8), gpu_at(FLAG, 8)));
    uint64_t written = add_to_flag();
    CHECK(!memcmp(&written, rig.host, 8) && gpu_word(FLAG) == old_flag && !data_has_landed());
    read_gpu();
    CHECK(gpu_word(FLAG) == written + 1 && data_has_landed());
}

TEST(held_writes_land_by_themselves_in_time)
{
    start_holding("held", "");
    CHECK(!post(IBV_WR_RDMA_WRITE, host_at(0, DATA_BYTES), gpu_at(DATA, 0), 0));
    add_to_flag();
    while (gpu_word(FLAG) == old_flag)
        usleep(100);
    CHECK(data_has_landed());
}

TEST(a_flag_or_atomic_on_the_gpu_passes_unordered_data)
{
    write_data("unordered");
    CHECK(add_to_flag() == old_flag && gpu_word(FLAG) == old_flag + 1);
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 8), gpu_at(FLAG, 8)) && (gpu_word(FLAG) & 0xff) == MARK);
    CHECK(!data_has_landed());
    read_gpu();
    CHECK(data_has_landed());
}

TEST(unordered_writes_to_one_byte_keep_their_order)
{
    write_data("unordered");
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, DATA_BYTES), gpu_at(FLAG, 0)));
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(3000, 8), gpu_at(DATA, 0)));
    read_gpu();
    CHECK(gpu_word(DATA) == 0 && (gpu_word(DATA + 8) & 0xff) == MARK);
}

/* Reads the GPU, and then writes a signal that shows whether the read had returned. */
static bool signal_follows_read(unsigned flags)
{
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, DATA_BYTES), gpu_at(DATA, 0)));
    rig.host[2000] = rig.host[3000] = 0;
    CHECK(!post(IBV_WR_RDMA_READ, host_at(2000, 1), gpu_at(DATA, 1), 0));
    CHECK(!post(IBV_WR_RDMA_WRITE, host_at(2000, 1), host_at(3000, 1), flags | IBV_SEND_SIGNALED));
    CHECK(!next_completion().status);
    return rig.host[3000] == MARK;
}

TEST(a_signal_passes_the_flushing_read_unless_it_is_fenced)
{
    start_holding("held", "1000000");
    for (int round = 0; round < 20; round++)
        CHECK(signal_follows_read(IBV_SEND_FENCE));
    while (signal_follows_read(0)) {}
}

TEST(what_is_read_into_the_gpu_can_be_held_too)
{
    set("SOFT_NIC_HOLD_RESPONSES", "1");
    start_holding("held", "1000000");
    CHECK(!run(IBV_WR_RDMA_READ, gpu_at(DATA, DATA_BYTES), host_at(0, 0)) && !data_has_landed());
    CHECK(!ibv_dereg_mr(gpu_mr) && data_has_landed());
}
