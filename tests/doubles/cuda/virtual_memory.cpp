// Chunks, their handles, and the reserved ranges into which they are mapped.
#include <sys/mman.h>

#include "allocation.h"
#include "capture.h"

namespace {

struct Handle {
    std::shared_ptr<Chunk> chunk;
    unsigned references = 0;
};
auto &handles = *new std::map<unsigned long long, Handle>;

unsigned long long add_reference(const std::shared_ptr<Chunk> &chunk) {
    Handle &handle = handles[chunk->handle];
    handle.chunk = chunk;
    handle.references++;
    return chunk->handle;
}

Handle &find_handle(unsigned long long handle, const char *by) {
    auto found = handles.find(handle);
    if (found == handles.end()) die("%s is given the handle %#llx, which has been released", by, handle);
    return found->second;
}

CUdevice device_at(CUmemLocation location) {
    require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    require_device(location.id);
    return location.id;
}

CUdevice device_for(const CUmemAllocationProp *properties) {
    require(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    require((properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) == 0,
            CUDA_ERROR_NOT_SUPPORTED);
    return device_at(properties->location);
}

Allocation &range_holding(CUdeviceptr address, size_t size) {
    Allocation *range = allocation_at(address);
    require(range && range->kind == Kind::reserved && size > 0 && range->holds(address, size));
    require((address - range->base) % granularity == 0 && size % granularity == 0);
    return *range;
}

// Refuses unless whole mappings make up the range.
std::vector<Mapping *> mappings_of(CUdeviceptr address, size_t size) {
    Allocation &range = range_holding(address, size);
    std::vector<Mapping *> mappings;
    for (CUdeviceptr end = address + size; address < end; address += mappings.back()->chunk->size) {
        auto found = range.mappings.find(address);
        require(found != range.mappings.end() && found->second.chunk->size <= end - address);
        mappings.push_back(&found->second);
    }
    return mappings;
}

// The manual says that changing a mapping may synchronise, and not that it does. Each has its own hazard.
void wait_if_frees_block(Lock &lock, CUdeviceptr address, size_t size) {
    if (settings.blocking_free) wait_as_a_free_does(lock, *range_holding(address, size).context);
}

}  // namespace

CUresult cuMemGetAllocationGranularity(size_t *granule, const CUmemAllocationProp *properties,
                                       unsigned option) {
    return call([&](Lock &) {
        device_for(properties);
        require(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
        out(granule) = granularity;
    });
}

CUresult cuMemCreate(unsigned long long *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    return call([&](Lock &) {
        refuse_if_unsafe();
        require(handle && size > 0 && size % granularity == 0 && flags == 0);
        CUdevice device = device_for(properties);
        require(size <= free_memory(device), CUDA_ERROR_OUT_OF_MEMORY);
        *handle = add_reference(std::make_shared<Chunk>(
            gpu_of(device), size, properties->gpuDirectRDMACapable != 0, properties->requestedHandleTypes));
    });
}

CUresult cuMemRelease(unsigned long long handle) {
    return call([&](Lock &) {
        if (--find_handle(handle, "cuMemRelease").references == 0) handles.erase(handle);
    });
}

CUresult cuMemRetainAllocationHandle(unsigned long long *handle, void *address) {
    return call([&](Lock &) {
        const Allocation *range = allocation_at(CUdeviceptr(address));
        const Mapping *mapping = range ? range->mapping_at(CUdeviceptr(address)) : nullptr;
        require(handle && mapping);
        *handle = add_reference(mapping->chunk);
    });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties, unsigned long long handle) {
    return call([&](Lock &) {
        const Chunk &chunk = *find_handle(handle, "cuMemGetAllocationPropertiesFromHandle").chunk;
        out(properties) = {};
        properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties->requestedHandleTypes = chunk.handle_types;
        properties->location = {CU_MEM_LOCATION_TYPE_DEVICE, device_of(chunk.gpu).value_or(-1)};
        properties->gpuDirectRDMACapable = chunk.rdma_capable;
    });
}

CUresult cuMemExportToShareableHandle(void *shareable, unsigned long long handle, int type,
                                      unsigned long long flags) {
    return call([&](Lock &) {
        Chunk &chunk = *find_handle(handle, "cuMemExportToShareableHandle").chunk;
        require(shareable && flags == 0 && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        require(chunk.handle_types & type);
        *static_cast<int *>(shareable) = chunk.exported();
    });
}

CUresult cuMemImportFromShareableHandle(unsigned long long *handle, void *shareable, int type) {
    return call([&](Lock &) {
        require(handle && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        require(settings.ipc, CUDA_ERROR_NOT_SUPPORTED);
        *handle = add_reference(Chunk::import(int(intptr_t(shareable))));
        counters.chunk_imports++;
    });
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr,
                             unsigned long long flags) {
    return call([&](Lock &) {
        require(address && size > 0 && size % granularity == 0 && flags == 0);
        require((alignment & (alignment - 1)) == 0);
        Context &context = current_context();
        *address = free_device_pages(size, 0, std::max(alignment, granularity));
        add_allocation(Kind::reserved, context, *address, size, Backing::create_empty(size));
    });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    return call([&](Lock &) {
        Allocation &range = range_holding(address, size);
        require(size == range.size && range.mappings.empty());
        release(range, "cuMemAddressFree");
    });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, unsigned long long handle,
                  unsigned long long flags) {
    return call([&](Lock &) {
        Allocation &range = range_holding(address, size);
        auto chunk = find_handle(handle, "cuMemMap").chunk;
        require(size == chunk->size && offset == 0 && flags == 0);
        for (size_t at = 0; at < size; at += granularity) require(!range.mapping_at(address + at));
        chunk->map_into(*range.backing, address - range.base);
        range.mappings.emplace(address, Mapping{address, chunk});
    });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    return call([&](Lock &lock) {
        refuse_if_unsafe();
        wait_if_frees_block(lock, address, size);
        Allocation &range = range_holding(address, size);
        for (const Mapping *mapping : mappings_of(address, size))
            if (const char *user = mapping->uses.user())
                die("cuMemUnmap ends %zu bytes at %#llx while %s", mapping->chunk->size, mapping->base, user);
        // A running kernel may be in the middle of an access, so the driver's own mapping must stay valid.
        if (mmap(range.bytes_at(address), size, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
            die("cannot replace the mapping of a chunk");
        range.mappings.erase(range.mappings.find(address), range.mappings.lower_bound(address + size));
        allocations_version++;
    });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    return call([&](Lock &lock) {
        refuse_if_unsafe();
        require(access && count > 0);
        wait_if_frees_block(lock, address, size);
        const std::vector<Mapping *> mappings = mappings_of(address, size);
        for (const CUmemAccessDesc *next = access; next != access + count; next++) {
            CUdevice device = device_at(next->location);
            if (next->flags == CU_MEM_ACCESS_FLAGS_PROT_READ) die("read-only access is not simulated");
            bool granted = next->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
            require(granted || next->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE);
            for (const Mapping *mapping : mappings)
                require(!granted || can_access(gpu_of(device), mapping->chunk->gpu),
                        CUDA_ERROR_INVALID_DEVICE);
            for (Mapping *mapping : mappings) mapping->open_to[device] = granted;
            allocations_version++;
        }
    });
}
