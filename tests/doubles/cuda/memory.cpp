// Allocating, pinning and freeing.
#include <algorithm>

#include "allocation.h"
#include "capture.h"

namespace {

// A real driver packs small allocations, so they need not start on a page. Here they never do.
constexpr size_t small_allocation = 1 << 20;
constexpr size_t small_allocation_offset = 512;

// A real driver also carves what is left over from whole blocks out of a block that others share, and an IPC
// handle opens all of that block. Here the bytes stay apart, and only the sharing is counted.
constexpr size_t block_len = 2 << 20;

size_t bytes_in_shared_block(const Allocation &allocation) { return allocation.size % block_len; }

void join_a_block(Allocation &added) {
    static uint64_t last_block = 0;
    if (bytes_in_shared_block(added) == 0) return;
    std::map<uint64_t, size_t> used;
    for (const auto &[base, other] : allocations)
        if (other.shared_block && other.context == added.context)
            used[other.shared_block] += bytes_in_shared_block(other);
    auto roomy = std::find_if(used.begin(), used.end(), [&](const auto &block) {
        return block.second + bytes_in_shared_block(added) <= block_len;
    });
    added.shared_block = roomy == used.end() ? ++last_block : roomy->first;
    count_accidental_sharing(added.shared_block);
}

CUdeviceptr allocate_on_device(Kind kind, Context &context, size_t size) {
    require(size > 0);
    require(size <= free_memory(context.device), CUDA_ERROR_OUT_OF_MEMORY);
    size_t offset = size < small_allocation ? small_allocation_offset : 0;
    size_t len = pages_around(offset, size);
    CUdeviceptr base = free_device_pages(len) + offset;
    Allocation &added = add_allocation(kind, context, base, size, Backing::create(len));
    if (kind == Kind::device) join_a_block(added);
    return base;
}

CUdeviceptr allocate_cpu_accessible(Kind kind, Context &context, size_t size) {
    require(size > 0);
    auto backing = Backing::create(pages_around(0, size));
    return add_allocation(kind, context, CUdeviceptr(backing->bytes), size, backing).base;
}

void synchronize_and_release(Lock &lock, Allocation &allocation, const char *by) {
    CUdeviceptr base = allocation.base;
    wait_as_a_free_does(lock, *allocation.context);
    release(allocation_starting_at(base), by);
}

std::shared_ptr<Stream> pool_stream(CUstream handle) {
    auto stream = find_stream(handle);
    if (capture_point(*stream)) die("allocating or freeing in a captured stream is not simulated");
    return stream;
}

}  // namespace

void wait_as_a_free_does(Lock &lock, Context &context) {
    if (!settings.blocking_free) return synchronize(lock, context, work_of(context));
    // The wait is a blocking launch of nothing, behind all other work.
    struct Blocking {
        Blocking() { BlockingLaunch::this_call = true; }
        ~Blocking() { BlockingLaunch::this_call = false; }
    } blocking;
    Work nothing;
    nothing.after = work_of(context);
    end_launch(lock, null_stream(context)->enqueue(std::move(nothing)));
}

void count_accidental_sharing(uint64_t block) {
    if (block == 0) return;
    size_t exports = 0;
    for (const auto &[base, member] : allocations) exports += member.shared_block == block && member.is_exported;
    for (auto &[base, member] : allocations) {
        bool another_is_exported = exports > size_t(member.is_exported);
        if (member.shared_block != block || !another_is_exported || member.is_exposed_by_accident) continue;
        member.is_exposed_by_accident = true;
        counters.ipc_bytes_shared_by_accident += bytes_in_shared_block(member);
    }
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    return call([&](Lock &) {
        refuse_if_unsafe();
        require(address);
        *address = allocate_on_device(Kind::device, current_context(), size);
    });
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    return call([&](Lock &) {
        refuse_if_unsafe();
        require(address && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
        *address = allocate_cpu_accessible(Kind::managed, current_context(), size);
    });
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    return call([&](Lock &) {
        require(address);
        *address = allocate_on_device(Kind::pool, pool_stream(stream)->context, size);
    });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return call([&](Lock &lock) {
        refuse_if_unsafe();
        current_context();
        Allocation &allocation = allocation_starting_at(address);
        if (allocation.kind == Kind::pool) return release(allocation, "cuMemFree of pool memory");
        require(allocation.kind == Kind::device || allocation.kind == Kind::managed);
        synchronize_and_release(lock, allocation, "cuMemFree");
    });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
    return call([&](Lock &) {
        auto stream = pool_stream(handle);
        Allocation &allocation = allocation_starting_at(address);
        require(allocation.kind == Kind::pool || allocation.kind == Kind::device);
        Work work;
        work.finish = [&allocation] { release(allocation, "cuMemFreeAsync"); };
        stream->enqueue(std::move(work));
        allocation.free_is_queued = true;
    });
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    return call([&](Lock &) {
        refuse_if_unsafe();
        constexpr unsigned known =
            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
        require(pointer && (flags & ~known) == 0);
        *pointer = reinterpret_cast<void *>(allocate_cpu_accessible(Kind::pinned, current_context(), size));
    });
}

CUresult cuMemFreeHost(void *pointer) {
    return call([&](Lock &lock) {
        refuse_if_unsafe();
        current_context();
        Allocation &allocation = allocation_starting_at(CUdeviceptr(pointer));
        require(allocation.kind == Kind::pinned);
        synchronize_and_release(lock, allocation, "cuMemFreeHost");
    });
}

CUresult cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags) {
    return call([&](Lock &) {
        refuse_if_unsafe();
        Context &context = current_context();
        CUdeviceptr base = CUdeviceptr(pointer);
        require(base && base + size > base && !is_device_address(base));
        require((flags & ~(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP)) == 0);
        bool overlaps =
            allocation_at(base) || allocations.lower_bound(base) != allocations.lower_bound(base + size);
        require(!overlaps, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        add_allocation(Kind::registered, context, base, size, nullptr);
    });
}

CUresult cuMemHostUnregister(void *pointer) {
    return call([&](Lock &) {
        refuse_if_unsafe();
        current_context();
        Allocation *allocation = allocation_at(CUdeviceptr(pointer));
        require(allocation && allocation->kind == Kind::registered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
        require(allocation->base == CUdeviceptr(pointer));
        release(*allocation, "cuMemHostUnregister");
    });
}
