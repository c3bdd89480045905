// The table of all memory that the driver knows, and the addresses that it hands out.
#pragma once

#include <map>
#include <vector>

#include "backing.h"
#include "chunk.h"
#include "context.h"

enum class Kind { device, pool, reserved, imported, managed, pinned, registered };

// What forbids freeing or unmapping memory.
struct Uses {
    int queued = 0;
    int nic_registrations = 0;

    // As a clause, or null if nothing does.
    const char *user() const;
};

// A chunk at an address of a reserved range.
struct Mapping {
    CUdeviceptr base;
    std::shared_ptr<Chunk> chunk;
    // By cuMemSetAccess.
    std::bitset<max_devices> open_to = {};
    Uses uses = {};
};

struct Allocation {
    Kind kind;
    Context *context;
    CUdeviceptr base;
    size_t size;
    uint64_t buffer_id;
    // The whole pages around it. Registered memory is the caller's, and has none.
    std::shared_ptr<Backing> backing;

    // The GPU that holds the bytes, which for an import may not be the context's.
    Gpu gpu = gpu_of(context->device);
    bool sync_memops = false;
    bool free_is_queued = false;
    unsigned ipc_references = 0;
    Uses uses = {};
    // The block that a real driver would have it share with other allocations, or 0 for none.
    uint64_t shared_block = 0;
    bool is_exported = false;
    bool is_exposed_by_accident = false;
    // What is mapped in a reserved range, by address.
    std::map<CUdeviceptr, Mapping> mappings = {};

    bool on_host() const { return kind == Kind::pinned || kind == Kind::registered; }
    bool cpu_accessible() const { return on_host() || kind == Kind::managed; }
    bool holds(CUdeviceptr address, size_t len) const {
        return address - base < size && len <= size - (address - base);
    }
    CUdeviceptr first_page() const;
    const Mapping *mapping_at(CUdeviceptr address) const;
    // Those that hold a range, in order, or none if it has a hole.
    std::vector<const Mapping *> mappings_under(CUdeviceptr address, size_t len) const;
    bool is_rdma_capable(CUdeviceptr address, size_t len) const;
    // The counts for a range: the allocation's, or those of its mappings.
    std::vector<Uses *> uses_of(CUdeviceptr address, size_t len);
    // Where the byte at `address` really is.
    char *bytes_at(CUdeviceptr address) const;
};

// By base address.
extern std::map<CUdeviceptr, Allocation> &allocations;
// Changes whenever memory or access to it comes or goes. A kernel reads it without the lock before it calls
// `reach_from`, and may keep the pieces while it stays the same.
extern std::atomic<uint64_t> allocations_version;

// A run of addresses whose bytes lie together, as one device sees it.
struct Piece {
    enum class Place { host, this_gpu, peer_gpu };

    // Why the device cannot use the address, as a clause. If it is set, nothing else is.
    const char *unreachable = nullptr;
    CUdeviceptr begin = 0;
    size_t len = 0;
    // Where the byte at `begin` really is.
    char *bytes = nullptr;
    Place place = Place::this_gpu;
    // Whether the device's atomics are atomic there.
    bool atomics = false;
    // Keeps `bytes` mapped, even after a free. Registered memory is the caller's, and has no hold.
    std::shared_ptr<const void> hold = nullptr;
};
// The piece around `address`, for a kernel on `device`. The caller must not hold the lock.
Piece reach_from(CUdevice device, CUdeviceptr address);

size_t page_size();
// The length of the whole pages around `size` bytes at `address`.
size_t pages_around(CUdeviceptr address, size_t size);

// Whether `address` is one of those that the CPU cannot touch, allocated or not.
bool is_device_address(CUdeviceptr address);
// The lowest run of free device pages that does not start at `avoided`.
CUdeviceptr free_device_pages(size_t len, CUdeviceptr avoided = 0, size_t alignment = page_size());
size_t free_memory(CUdevice device);

Allocation &add_allocation(Kind kind, Context &context, CUdeviceptr base, size_t size,
                           std::shared_ptr<Backing> backing);
// The allocation that holds `address`, or null.
Allocation *allocation_at(CUdeviceptr address);
// The allocation whose whole pages hold `address`, or null.
Allocation *allocation_around(CUdeviceptr address);
// The allocation that starts at `base`. Refuses if there is none.
Allocation &allocation_starting_at(CUdeviceptr base);

// Ends an allocation on behalf of the call named `by`, and aborts if anything still uses it.
void release(Allocation &allocation, const char *by);
void release_allocations(Context &context);

// Waits for all work in the context, not just that which uses the memory: programs deadlock on that.
void wait_as_a_free_does(Lock &lock, Context &context);
// Counts the bytes that share a block with another allocation that has an IPC handle.
void count_accidental_sharing(uint64_t block);
