// GPUDirect RDMA: dma-buf export, the flush, and what the strict NIC asks of the driver.
#include <unistd.h>

#include "allocation.h"
#include "simulated_gpu.h"

namespace {

// A dma-buf is the allocation's memfd, opened anew. Its file position holds the exported range, in
// pages, so the range follows the fd through dup and ends with it, and no table can go stale.
constexpr int first_page_shift = 31;

off_t position_for(uint64_t offset, uint64_t len) {
    return off_t(offset / page_size() << first_page_shift | len / page_size());
}

// Where a NIC finds the first byte of a range. The rest follow it in the same memfd.
struct Bytes {
    int fd;
    uint64_t offset;
};

// Nothing if a NIC cannot have the range.
std::optional<Bytes> bytes_for_a_nic(const Allocation &memory, CUdeviceptr address, size_t len) {
    if (!memory.is_rdma_capable(address, len)) return std::nullopt;
    if (memory.kind != Kind::reserved) {
        if (settings.rdma_needs_vmm) return std::nullopt;
        return Bytes{memory.backing->fd, address - memory.first_page()};
    }
    const auto mappings = memory.mappings_under(address, len);
    for (size_t i = 1; i < mappings.size(); i++)
        if (!mappings[i - 1]->chunk->is_followed_by(*mappings[i]->chunk))
            die("a NIC asks for the chunks at %#llx, which were not first mapped side by side: "
                "that is not simulated", address);
    const Mapping &first = *mappings.front();
    return Bytes{first.chunk->fd, first.chunk->offset + (address - first.base)};
}

}  // namespace

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size, unsigned type,
                                       unsigned long long flags) {
    return call([&](Lock &) {
        current_context();
        require(handle && type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        require(flags == 0 || flags == CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE);
        // Only a GPU with a second way to the host offers the choice.
        require(flags == 0 || settings.c2c, CUDA_ERROR_NOT_SUPPORTED);
        require(settings.dmabuf, CUDA_ERROR_NOT_SUPPORTED);
        require(size > 0 && address % page_size() == 0 && size % page_size() == 0);
        const Allocation *memory = allocation_around(address);
        require(memory && size <= memory->backing->len - (address - memory->first_page()));
        auto bytes = bytes_for_a_nic(*memory, address, size);
        require(bytes.has_value());

        int fd = Backing::reopen(bytes->fd);
        if (lseek(fd, position_for(bytes->offset, size), SEEK_SET) < 0)
            die("cannot set the position of a memfd");
        *static_cast<int *>(handle) = fd;
        counters.dmabuf_exports++;
        counters.dmabuf_pcie_exports += flags != 0;
    });
}

// Here even a running kernel sees a NIC's writes at once, so this has nothing to do but count.
CUresult cuFlushGPUDirectRDMAWrites(unsigned target, unsigned scope) {
    return call([&](Lock &) {
        current_context();
        require(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX);
        require(scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER ||
                scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
        require(settings.can_flush, CUDA_ERROR_NOT_SUPPORTED);
        counters.flushes++;
    });
}

int simulated_gpu_backing(uint64_t address, size_t len, int *fd, uint64_t *offset) {
    Lock lock(driver_mutex);
    const Allocation *memory = allocation_at(address);
    if (memory ? memory->on_host() : !is_device_address(address)) return 0;
    if (!memory || !memory->holds(address, len)) return -1;
    auto bytes = bytes_for_a_nic(*memory, address, len);
    if (!bytes) return -1;
    *fd = bytes->fd;
    *offset = bytes->offset;
    return 1;
}

int simulated_gpu_dmabuf(int fd, uint64_t *offset, uint64_t *len) {
    off_t position = Backing::is_one(fd) && !Chunk::is_one(fd) ? lseek(fd, 0, SEEK_CUR) : 0;
    if (position <= 0) return 0;
    *offset = (position >> first_page_shift) * page_size();
    *len = position % (off_t(1) << first_page_shift) * page_size();
    return 1;
}

void simulated_gpu_pin(uint64_t address, size_t len, int delta) {
    Lock lock(driver_mutex);
    if (!is_device_address(address)) return;
    Allocation *memory = allocation_around(address);
    const auto uses = memory ? memory->uses_of(address, std::max<size_t>(len, 1)) : std::vector<Uses *>();
    if (uses.empty())
        die("a NIC reports %zu bytes at %#llx, which are not allocated", len, CUdeviceptr(address));
    for (Uses *counts : uses) {
        counts->nic_registrations += delta;
        if (counts->nic_registrations < 0)
            die("a NIC gives up %zu bytes at %#llx, which it had not registered", len, CUdeviceptr(address));
    }
}
