// The table of all memory that the driver knows, and the addresses that it hands out.
#pragma once

#include <map>

#include "backing.h"
#include "context.h"

enum class Kind { device, pool, reserved, imported, managed, pinned, registered };

// What cuMemCreate makes, and cuMemMap puts into a reserved range.
struct Chunk {
    size_t size;
    bool rdma_capable;
};

struct Allocation {
    Kind kind;
    Context *context;
    CUdeviceptr base;
    size_t size;
    uint64_t buffer_id;
    // The whole pages around it. Registered memory is the caller's, and has none.
    std::shared_ptr<Backing> backing;

    bool sync_memops = false;
    bool free_is_queued = false;
    unsigned queued_uses = 0;
    unsigned ipc_references = 0;
    int nic_registrations = 0;
    // What is mapped in a reserved range, by address.
    std::map<CUdeviceptr, Chunk> chunks = {};

    bool on_host() const { return kind == Kind::pinned || kind == Kind::registered; }
    bool cpu_accessible() const { return on_host() || kind == Kind::managed; }
    bool holds(CUdeviceptr address, size_t len) const {
        return address - base < size && len <= size - (address - base);
    }
    CUdeviceptr first_page() const;
    const std::pair<const CUdeviceptr, Chunk> *chunk_at(CUdeviceptr address) const;
    bool is_rdma_capable(CUdeviceptr address, size_t len) const;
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
CUdeviceptr free_device_pages(size_t len, CUdeviceptr avoided = 0);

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
