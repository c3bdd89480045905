#include "allocation.h"

#include <sys/mman.h>
#include <unistd.h>

std::map<CUdeviceptr, Allocation> &allocations = *new std::map<CUdeviceptr, Allocation>;
std::atomic<uint64_t> allocations_version;

namespace {

// Device addresses come from one reservation that is never accessible and never given back, so a
// stale device pointer cannot turn into host memory.
constexpr size_t device_space_len = 256ull << 30;
CUdeviceptr device_space = 0;

void reserve_device_space() {
    void *space =
        mmap(nullptr, device_space_len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(space != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    device_space = CUdeviceptr(space);
}

void count(Kind kind, int change) {
    allocations_version++;
    if (kind == Kind::imported) counters.live_ipc_mappings += change;
    else if (kind != Kind::registered) counters.live_allocations += change;
}

Allocation *last_starting_by(CUdeviceptr address) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    Allocation &allocation = std::prev(after)->second;
    return allocation.free_is_queued ? nullptr : &allocation;
}

}  // namespace

CUdeviceptr Allocation::first_page() const { return base - base % page_size(); }

const std::pair<const CUdeviceptr, Chunk> *Allocation::chunk_at(CUdeviceptr address) const {
    for (const auto &chunk : chunks)
        if (address - chunk.first < chunk.second.size) return &chunk;
    return nullptr;
}

bool Allocation::is_rdma_capable(CUdeviceptr address, size_t len) const {
    if (kind != Kind::reserved) return kind == Kind::device;
    for (CUdeviceptr end = address + len; address < end;) {
        const auto *chunk = chunk_at(address);
        if (!chunk || !chunk->second.rdma_capable) return false;
        address = chunk->first + chunk->second.size;
    }
    return true;
}

char *Allocation::bytes_at(CUdeviceptr address) const {
    return backing ? backing->bytes + (address - first_page()) : reinterpret_cast<char *>(address);
}

Piece reach_from(CUdevice device, CUdeviceptr address) {
    Lock lock(driver_mutex);
    auto after = allocations.upper_bound(address);
    // Memory whose free is queued still serves the work ahead of that free.
    const Allocation *memory = after == allocations.begin() ? nullptr : &std::prev(after)->second;
    if (!memory || !memory->holds(address, 1))
        return {is_device_address(address) ? "that device memory is freed or out of bounds"
                                           : "that host memory is not pinned"};
    if (!memory->cpu_accessible() && memory->context->device != device)
        return {"that memory is another device's, and peer access is not enabled"};
    auto place = memory->on_host() ? Piece::Place::host : Piece::Place::this_gpu;
    return {nullptr, memory->base, memory->size, memory->bytes_at(memory->base), place, !memory->on_host(),
            memory->backing};
}

size_t page_size() { return size_t(getpagesize()); }

size_t pages_around(CUdeviceptr address, size_t size) {
    return (address % page_size() + size + page_size() - 1) / page_size() * page_size();
}

bool is_device_address(CUdeviceptr address) {
    return device_space && address - device_space < device_space_len;
}

CUdeviceptr free_device_pages(size_t len, CUdeviceptr avoided) {
    if (!device_space) reserve_device_space();
    auto unless_avoided = [&](CUdeviceptr page) { return page == avoided ? page + page_size() : page; };
    CUdeviceptr start = unless_avoided(device_space);
    for (const auto &[base, allocation] : allocations) {
        if (!is_device_address(base)) continue;
        if (start + len <= allocation.first_page()) break;
        start = unless_avoided(allocation.first_page() + allocation.backing->len);
    }
    require(start + len <= device_space + device_space_len, CUDA_ERROR_OUT_OF_MEMORY);
    return start;
}

Allocation &add_allocation(Kind kind, Context &context, CUdeviceptr base, size_t size,
                           std::shared_ptr<Backing> backing) {
    static uint64_t last_buffer_id = 0;
    auto [place, added] = allocations.emplace(
        base, Allocation{kind, &context, base, size, ++last_buffer_id, std::move(backing)});
    if (!added) die("host memory at %#llx was unmapped before cuMemHostUnregister", base);
    count(kind, +1);
    return place->second;
}

Allocation *allocation_at(CUdeviceptr address) {
    Allocation *allocation = last_starting_by(address);
    return allocation && allocation->holds(address, 1) ? allocation : nullptr;
}

Allocation *allocation_around(CUdeviceptr address) {
    Allocation *allocation = last_starting_by(address | (page_size() - 1));
    bool around =
        allocation && allocation->backing && address - allocation->first_page() < allocation->backing->len;
    return around ? allocation : nullptr;
}

Allocation &allocation_starting_at(CUdeviceptr base) {
    Allocation *allocation = allocation_at(base);
    require(allocation && allocation->base == base);
    return *allocation;
}

void release(Allocation &allocation, const char *by) {
    const CUdeviceptr base = allocation.base;
    auto misuse = [&](const char *user) {
        die("%s ends %zu bytes at %#llx while %s", by, allocation.size, base, user);
    };
    if (allocation.queued_uses > 0) misuse("queued work still uses them");
    if (allocation.nic_registrations > 0) misuse("a NIC still has them registered");
    if (allocation.kind == Kind::device && !allocation.backing->exclude_importers())
        misuse("another process still has them open through IPC");
    count(allocation.kind, -1);
    allocations.erase(base);
}

void release_allocations(Context &context) {
    for (auto next = allocations.begin(); next != allocations.end();) {
        Allocation &allocation = next++->second;
        // A pool belongs to the device, and outlives the context.
        if (allocation.context == &context && allocation.kind != Kind::pool)
            release(allocation, "the last cuDevicePrimaryCtxRelease");
    }
}
