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

const char *Uses::user() const {
    if (queued > 0) return "queued work still uses them";
    return nic_registrations > 0 ? "a NIC still has them registered" : nullptr;
}

const Mapping *Allocation::mapping_at(CUdeviceptr address) const {
    auto after = mappings.upper_bound(address);
    if (after == mappings.begin()) return nullptr;
    const Mapping &mapping = std::prev(after)->second;
    return address - mapping.base < mapping.chunk->size ? &mapping : nullptr;
}

std::vector<const Mapping *> Allocation::mappings_under(CUdeviceptr address, size_t len) const {
    std::vector<const Mapping *> found;
    for (CUdeviceptr next = address; next - address < len;) {
        const Mapping *mapping = mapping_at(next);
        if (!mapping) return {};
        found.push_back(mapping);
        next = mapping->base + mapping->chunk->size;
    }
    return found;
}

bool Allocation::is_rdma_capable(CUdeviceptr address, size_t len) const {
    if (kind != Kind::reserved) return kind == Kind::device;
    const auto under = mappings_under(address, len);
    for (const Mapping *mapping : under) {
        const Chunk &chunk = *mapping->chunk, &first = *under.front()->chunk;
        bool is_alike = chunk.gpu == first.gpu && chunk.handle_types == first.handle_types;
        if (!chunk.rdma_capable || chunk.imported || !is_alike) return false;
    }
    return !under.empty();
}

std::vector<Uses *> Allocation::uses_of(CUdeviceptr address, size_t len) {
    if (kind != Kind::reserved) return {&uses};
    std::vector<Uses *> found;
    for (const Mapping *mapping : mappings_under(address, len))
        found.push_back(&mappings.at(mapping->base).uses);
    return found;
}

char *Allocation::bytes_at(CUdeviceptr address) const {
    return backing ? backing->bytes + (address - first_page()) : reinterpret_cast<char *>(address);
}

size_t page_size() { return size_t(getpagesize()); }

size_t pages_around(CUdeviceptr address, size_t size) {
    return (address % page_size() + size + page_size() - 1) / page_size() * page_size();
}

bool is_device_address(CUdeviceptr address) {
    return device_space && address - device_space < device_space_len;
}

CUdeviceptr free_device_pages(size_t len, CUdeviceptr avoided, size_t alignment) {
    if (!device_space) reserve_device_space();
    require(len <= device_space_len && alignment <= device_space_len, CUDA_ERROR_OUT_OF_MEMORY);
    auto first_from = [&](CUdeviceptr page) {
        page = (page + alignment - 1) / alignment * alignment;
        return page == avoided ? page + alignment : page;
    };
    CUdeviceptr start = first_from(device_space);
    for (const auto &[base, allocation] : allocations) {
        if (!is_device_address(base)) continue;
        if (start + len <= allocation.first_page()) break;
        start = first_from(allocation.first_page() + allocation.backing->len);
    }
    require(start + len <= device_space + device_space_len, CUDA_ERROR_OUT_OF_MEMORY);
    return start;
}

size_t free_memory(CUdevice device) {
    size_t left = settings.memory - Chunk::bytes_created_on(gpu_of(device));
    for (const auto &[base, allocation] : allocations)
        if (allocation.context->device == device &&
            (allocation.kind == Kind::device || allocation.kind == Kind::pool))
            left -= allocation.size;
    return left;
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
    if (const char *user = allocation.uses.user()) misuse(user);
    for (const auto &[address, mapping] : allocation.mappings)
        if (const char *user = mapping.uses.user()) misuse(user);
    if (allocation.kind == Kind::device && !allocation.backing->exclude_importers() &&
        !settings.free_while_open)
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
