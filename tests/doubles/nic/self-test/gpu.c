/* GPU memory, from the simulated driver. */
#include "rig.h"

#include <unistd.h>

/* Tests register from SKEW on, so that the start is on no page boundary. */
enum { SKEW = 4096 + 24, LENGTH = 10000 };

static struct ibv_mr *by_dmabuf(void)
{
    return ibv_reg_dmabuf_mr(rig.pd, SKEW, LENGTH, gpu + SKEW, dmabuf, ALL_ACCESS);
}

static struct ibv_mr *by_peermem(void)
{
    return ibv_reg_mr(rig.pd, (void *)(gpu + SKEW), LENGTH, ALL_ACCESS);
}

static struct ibv_sge gpu_buffer(struct ibv_mr *mr, uint32_t length)
{
    CHECK(mr);
    return (struct ibv_sge){gpu + SKEW, length, mr->lkey};
}

static void start_with_gpu(void)
{
    start();
    open_gpu();
}

static void round_trip(struct ibv_mr *mr)
{
    unsigned char on_gpu[LENGTH];
    struct ibv_sge buffer = gpu_buffer(mr, LENGTH);
    for (int i = 0; i < LENGTH; i++)
        rig.host[i] = i % 251;
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, LENGTH), buffer) && !run(IBV_WR_RDMA_WRITE, buffer, host_at(LENGTH, 0)));
    CHECK(!cuMemcpyDtoH_v2(on_gpu, buffer.addr, LENGTH));
    CHECK(!memcmp(on_gpu, rig.host, LENGTH) && !memcmp(on_gpu, rig.host + LENGTH, LENGTH));
    CHECK(strict_nic_count("gpu_bytes") == LENGTH && !ibv_dereg_mr(mr) && !cuMemFree_v2(gpu));
}

TEST(a_dmabuf_carries_data_after_its_fd_is_closed)
{
    start_with_gpu();
    struct ibv_mr *mr = by_dmabuf();
    close(dmabuf);
    round_trip(mr);
    CHECK(strict_nic_count("dmabuf_registrations") == 1 && !strict_nic_count("peermem_registrations"));
}

TEST(peermem_carries_data_where_dmabuf_is_missing)
{
    set("STRICT_NIC_DMABUF", "0");
    set("STRICT_NIC_PEERMEM", "1");
    start_with_gpu();
    CHECK(!by_dmabuf() && errno == EOPNOTSUPP);
    round_trip(by_peermem());
    CHECK(strict_nic_count("peermem_registrations") == 1 && !strict_nic_count("dmabuf_registrations"));
}

int mlx5dv_get_data_direct_sysfs_path(struct ibv_context *context, char *path, size_t room);
struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                    int access, int is_data_direct);

TEST_SAYS(data_direct_is_off_by_default_and_takes_whole_pages, "needs an iova on a page")
{
    char path[64];
    start_with_gpu();
    CHECK(mlx5dv_get_data_direct_sysfs_path(rig.context, path, sizeof path) == ENODEV);
    CHECK(!mlx5dv_reg_dmabuf_mr(rig.pd, 0, GPU_BYTES, gpu, dmabuf, ALL_ACCESS, 1) && errno == EOPNOTSUPP);
    set("STRICT_NIC_DATA_DIRECT", "1");
    start();
    CHECK(!mlx5dv_get_data_direct_sysfs_path(rig.context, path, sizeof path));
    CHECK(!mlx5dv_reg_dmabuf_mr(rig.pd, SKEW, LENGTH, gpu + SKEW, dmabuf, ALL_ACCESS, 1) && errno == EINVAL);
    round_trip(mlx5dv_reg_dmabuf_mr(rig.pd, 0, GPU_BYTES, gpu, dmabuf, ALL_ACCESS, 1));
    CHECK(strict_nic_count("data_direct_registrations") == 1);
}

TEST(by_default_there_is_dmabuf_and_no_peermem)
{
    start_with_gpu();
    CHECK(!ibv_reg_dmabuf_mr(rig.pd, 0, 0, 0, -1, 0) && errno == EBADF);
    CHECK(!by_peermem() && errno == EFAULT);
}

TEST(peermem_cannot_pin_managed_memory)
{
    enum { ATTACH_GLOBAL = 1 };
    set("STRICT_NIC_PEERMEM", "1");
    start_with_gpu();
    CHECK(!cuMemAllocManaged(&gpu, GPU_BYTES, ATTACH_GLOBAL) && !by_peermem() && errno == EFAULT);
}

TEST_SAYS(offset_and_iova_share_their_page_offset, "differ in their page offset")
{
    start_with_gpu();
    CHECK(!ibv_reg_dmabuf_mr(rig.pd, 0, LENGTH, gpu + 8, dmabuf, ALL_ACCESS) && errno == EINVAL);
}

TEST_SAYS(a_registration_stays_inside_its_dmabuf, "run past the dma-buf")
{
    start_with_gpu();
    CHECK(!ibv_reg_dmabuf_mr(rig.pd, 8, GPU_BYTES, gpu + 8, dmabuf, ALL_ACCESS) && errno == EINVAL);
}

TEST_SAYS(another_file_is_no_dmabuf, "is not a dma-buf")
{
    start_with_gpu();
    CHECK(!ibv_reg_dmabuf_mr(rig.pd, 0, 8, gpu, STDIN_FILENO, ALL_ACCESS) && errno == EINVAL);
}

TEST_ABORTS(the_driver_hears_of_a_registration, "regist")
{
    start_with_gpu();
    CHECK(by_dmabuf());
    cuMemFree_v2(gpu);
}

TEST(the_bar_limits_what_is_registered_at_once)
{
    set("STRICT_NIC_BAR_BYTES", "65536");
    start_with_gpu();
    struct ibv_mr *first = by_dmabuf();
    CHECK(first && !by_dmabuf() && errno == ENOMEM);
    CHECK(!ibv_dereg_mr(first) && by_dmabuf());
}

TEST(gpu_transfers_can_fail_at_either_end)
{
    set("STRICT_NIC_GPU_TRANSFERS_FAIL", "1");
    start_with_gpu();
    struct ibv_mr *mr = by_dmabuf();
    struct ibv_sge buffer = gpu_buffer(mr, 100);
    CHECK(!run(IBV_WR_RDMA_WRITE, host_at(0, 100), host_at(100, 0)));
    CHECK(run(IBV_WR_RDMA_WRITE, buffer, host_at(0, 0)) == IBV_WC_LOC_PROT_ERR);
    connect_pair();
    CHECK(run(IBV_WR_RDMA_READ, buffer, host_at(0, 0)) == IBV_WC_LOC_PROT_ERR);
    connect_pair();
    buffer.lkey = mr->rkey;
    CHECK(run(IBV_WR_RDMA_WRITE, host_at(0, 100), buffer) == IBV_WC_REM_ACCESS_ERR);
}

TEST_ABORTS(inline_data_cannot_come_from_the_gpu, "inline request makes the CPU read GPU address")
{
    start_with_gpu();
    post(IBV_WR_RDMA_WRITE, gpu_buffer(by_dmabuf(), 8), host_at(0, 0), IBV_SEND_INLINE);
}

static void receive_on_gpu(uint32_t length)
{
    CHECK(!post_receive(gpu_buffer(by_dmabuf(), LENGTH)) && !post(IBV_WR_SEND, host_at(0, length), host_at(0, 0), 0));
    CHECK(!next_completion().status);
}

TEST_ABORTS(a_small_receive_cannot_land_on_the_gpu, "scatter-to-CQE")
{
    start_with_gpu();
    receive_on_gpu(64);
}

TEST_ABORTS(a_small_read_cannot_land_on_the_gpu_when_all_is_signalled, "scatter-to-CQE")
{
    open_nic();
    open_gpu();
    rig.init.sq_sig_all = 1;
    connect_pair();
    run(IBV_WR_RDMA_READ, gpu_buffer(by_dmabuf(), 64), host_at(0, 0));
}

TEST(scatter_spares_large_receives_and_selectively_signalled_reads)
{
    start_with_gpu();
    receive_on_gpu(65);
    CHECK(!run(IBV_WR_RDMA_READ, gpu_buffer(by_dmabuf(), 8), host_at(0, 0)));
}

TEST(scatter_can_be_turned_off)
{
    set("MLX5_SCATTER_TO_CQE", "0");
    start_with_gpu();
    receive_on_gpu(8);
}
