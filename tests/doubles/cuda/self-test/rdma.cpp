// What a NIC sees.
#include <unistd.h>

#include "mapping.h"

static const size_t page = getpagesize();

static CUresult export_range(int &fd, CUdeviceptr address, size_t len, unsigned flags = 0) {
    return cuMemGetHandleForAddressRange(&fd, address, len, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, flags);
}

static CUresult flush() {
    return cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                      CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
}

TEST(a_dmabuf_holds_the_exported_range) {
    start();
    CUdeviceptr range = device_memory(4 << 20) + 2 * page;
    int fd;
    uint64_t offset, len;
    OK(export_range(fd, range, 3 * page));
    CHECK(simulated_gpu_dmabuf(dup(fd), &offset, &len) == 1 && len == 3 * page);
    CHECK(pwrite(fd, "n", 1, off_t(offset + 5)) == 1);
    CHECK(read_byte(range + 5) == 'n' && count("dmabuf_exports") == 1);
    close(fd);
    CHECK(simulated_gpu_dmabuf(fd, &offset, &len) == 0);
}

TEST(a_small_allocation_is_exported_only_when_rounded_to_its_pages) {
    start();
    CUdeviceptr address = device_memory(page), first_page = address - address % page;
    int fd;
    REFUSED(export_range(fd, address, page), INVALID_VALUE);
    REFUSED(export_range(fd, first_page, page + 1), INVALID_VALUE);
    REFUSED(export_range(fd, first_page, 3 * page), INVALID_VALUE);
    OK(export_range(fd, first_page, 2 * page));
}

TEST(export_fails_where_dmabuf_is_off) {
    set("SIM_GPU_DMABUF", "0");
    start();
    int fd;
    REFUSED(export_range(fd, device_memory(1 << 20), page), NOT_SUPPORTED);
}

TEST(peermem_reaches_the_bytes_of_device_memory) {
    start();
    CUdeviceptr address = device_memory(100);
    int fd;
    uint64_t offset, len;
    CHECK(simulated_gpu_backing(address + 10, 90, &fd, &offset) == 1);
    CHECK(pwrite(fd, "n", 1, off_t(offset)) == 1);
    CHECK(read_byte(address + 10) == 'n');
    CHECK(simulated_gpu_dmabuf(fd, &offset, &len) == 0);
    CHECK(simulated_gpu_backing(address + 10, 91, &fd, &offset) == -1);
    CHECK(simulated_gpu_backing(uint64_t(pinned_memory(8, 0)), 8, &fd, &offset) == 0);
    CHECK(simulated_gpu_backing(uint64_t(&len), 8, &fd, &offset) == 0);
}

TEST(managed_and_pool_memory_are_closed_to_a_nic) {
    start();
    CUdeviceptr managed, pooled;
    OK(cuMemAllocManaged(&managed, 1 << 20, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAllocAsync(&pooled, 1 << 20, nullptr));
    for (CUdeviceptr address : {managed, pooled}) {
        int fd;
        uint64_t offset;
        CHECK(simulated_gpu_backing(address, page, &fd, &offset) == -1);
        REFUSED(export_range(fd, address, page), INVALID_VALUE);
    }
}

TEST(memory_is_freed_once_the_nic_lets_go) {
    start();
    CUdeviceptr address = device_memory(100);
    simulated_gpu_pin(address + 10, 10, +1);
    simulated_gpu_pin(address + 10, 10, -1);
    OK(cuMemFree_v2(address));
}

TEST_ABORTS(freeing_registered_memory_aborts, "a NIC still has them registered") {
    start();
    CUdeviceptr address = device_memory(100);
    simulated_gpu_pin(address + 10, 10, +1);
    cuMemFree_v2(address);
}

TEST(a_gpu_on_pcie_alone_refuses_the_pcie_mapping) {
    start();
    int fd;
    REFUSED(export_range(fd, device_memory(1 << 20), page, CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE),
            NOT_SUPPORTED);
}

TEST(a_gpu_with_c2c_offers_the_pcie_mapping) {
    set("SIM_GPU_C2C", "1");
    start();
    int fd;
    CUdeviceptr address = device_memory(1 << 20);
    OK(export_range(fd, address, page));
    OK(export_range(fd, address, page, CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE));
    REFUSED(export_range(fd, address, page, 2), INVALID_VALUE);
    CHECK(count("dmabuf_exports") == 2 && count("dmabuf_pcie_exports") == 1);
}

TEST(a_nic_reaches_across_the_seam_of_two_chunks_but_not_into_a_hole) {
    start();
    CUdeviceptr seam = reserve(4) + 2 * granule;
    for (CUdeviceptr address : {seam, seam - granule}) map_new_chunk(address);
    int fd;
    uint64_t offset, len;
    CHECK(simulated_gpu_backing(seam - 1, 2, &fd, &offset) == 1 && pwrite(fd, "ab", 2, off_t(offset)) == 2);
    CHECK(read_byte(seam - 1) == 'a' && read_byte(seam) == 'b');
    OK(export_range(fd, seam - page, 2 * page));
    CHECK(simulated_gpu_dmabuf(fd, &offset, &len) == 1 && len == 2 * page);
    CHECK(pwrite(fd, "cd", 2, off_t(offset + page - 1)) == 2);
    CHECK(read_byte(seam - 1) == 'c' && read_byte(seam) == 'd');

    CHECK(simulated_gpu_backing(seam, granule + 1, &fd, &offset) == -1);
    REFUSED(export_range(fd, seam, granule + page), INVALID_VALUE);
    OK(cuMemUnmap(seam, granule));
    map_new_chunk(seam);
    CHECK(simulated_gpu_backing(seam - 1, 2, &fd, &offset) == 1);
}

TEST(a_chunk_reaches_a_nic_only_if_it_was_made_to_and_its_descriptor_is_no_dmabuf) {
    start();
    CUdeviceptr address = reserve(1);
    CUmemAllocationProp properties = shareable_on(0);
    properties.gpuDirectRDMACapable = 0;
    ChunkHandle chunk = new_chunk(properties);
    map_and_open(address, chunk);
    int fd;
    uint64_t offset, len;
    CHECK(simulated_gpu_backing(address, 1, &fd, &offset) == -1);
    REFUSED(export_range(fd, address, page), INVALID_VALUE);
    CHECK(simulated_gpu_dmabuf(export_chunk(chunk), &offset, &len) == 0);
}

TEST_ABORTS(unmapping_a_registered_chunk_aborts, "while a NIC still has them registered") {
    start();
    CUdeviceptr address = reserve(1);
    map_new_chunk(address);
    simulated_gpu_pin(address + 10, 10, +1);
    cuMemUnmap(address, granule);
}

TEST(where_rdma_needs_vmm_plain_memory_claims_to_be_capable_and_is_not) {
    set("SIM_GPU_RDMA_NEEDS_VMM", "1");
    start();
    CUdeviceptr plain = device_memory(1 << 20), mapped = reserve(1);
    map_new_chunk(mapped);
    int fd, capable = 0;
    uint64_t offset;
    OK(cuPointerGetAttribute(&capable, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, plain));
    CHECK(capable && simulated_gpu_backing(plain, page, &fd, &offset) == -1);
    REFUSED(export_range(fd, plain, page), INVALID_VALUE);
    CHECK(simulated_gpu_backing(mapped, page, &fd, &offset) == 1);
    OK(export_range(fd, mapped, page));
}

TEST(flushes_are_counted) {
    start();
    OK(flush());
    REFUSED(cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0), INVALID_VALUE);
    CHECK(count("flushes") == 1);
}

TEST(flushing_fails_where_it_is_off) {
    set("SIM_GPU_CAN_FLUSH", "0");
    start();
    REFUSED(flush(), NOT_SUPPORTED);
}
