// Questions about an address.
#include <cstring>

#include "allocation.h"
#include "stream.h"

namespace {

// The manual lets any query fail for want of a context. Only these are known to work without one.
bool needs_context(CUpointer_attribute attribute) {
    return attribute != CU_POINTER_ATTRIBUTE_MEMORY_TYPE && attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL &&
           attribute != CU_POINTER_ATTRIBUTE_IS_MANAGED && attribute != CU_POINTER_ATTRIBUTE_CONTEXT;
}

CUdevice device_holding(const Allocation &memory, const Mapping *mapping) {
    return (mapping ? device_of(mapping->chunk->gpu) : std::nullopt).value_or(memory.context->device);
}

// Stores an attribute at its own width, as zero if the address is not CUDA's.
void store_attribute(void *place, CUpointer_attribute attribute, const Allocation *memory,
                     CUdeviceptr address) {
    require(place);
    if (needs_context(attribute)) current_context();
    auto narrow = [&](uint32_t value) { memcpy(place, &value, sizeof value); };
    auto wide = [&](uint64_t value) { memcpy(place, &value, sizeof value); };
    auto is = [&](Kind kind) { return memory && memory->kind == kind; };
    const Mapping *mapping = memory ? memory->mapping_at(address) : nullptr;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return wide(memory && !is(Kind::pool) ? uint64_t(memory->context) : 0);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        if (!memory) return narrow(0);
        return narrow(memory->on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return wide(memory ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: return wide(memory && memory->cpu_accessible() ? address : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: return narrow(memory && memory->sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return wide(memory ? memory->buffer_id : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return narrow(is(Kind::managed));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return narrow(memory ? device_holding(*memory, mapping) : 0);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return narrow(is(Kind::device));
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return narrow(memory && memory->is_rdma_capable(address, 1));
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return wide(memory ? memory->base : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return wide(memory ? memory->size : 0);
    case CU_POINTER_ATTRIBUTE_MAPPED: return narrow(mapping || (memory && !is(Kind::reserved)));
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return wide(mapping ? mapping->base : memory ? memory->first_page() : 0);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return wide(mapping ? mapping->chunk->size : memory ? pages_around(memory->base, memory->size) : 0);
    // A device has one pool, so anything that is the device's own serves as its handle.
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return wide(is(Kind::pool) ? uint64_t(memory->context) : 0);
    }
    die("pointer attribute %d is not simulated", attribute);
}

}  // namespace

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    return call([&](Lock &) {
        current_context();
        const Allocation *memory = allocation_at(address);
        const Mapping *mapping = memory ? memory->mapping_at(address) : nullptr;
        require(mapping || (memory && memory->kind != Kind::reserved), CUDA_ERROR_NOT_FOUND);
        if (base) *base = mapping ? mapping->base : memory->base;
        if (size) *size = mapping ? mapping->chunk->size : memory->size;
    });
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *pointer, unsigned flags) {
    return call([&](Lock &) {
        current_context();
        const Allocation *memory = allocation_at(CUdeviceptr(pointer));
        require(memory && memory->on_host() && flags == 0);
        out(address) = CUdeviceptr(pointer);
    });
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    return call([&](Lock &) {
        const Allocation *memory = allocation_at(address);
        require(memory);
        if (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER) require(memory->cpu_accessible());
        store_attribute(value, attribute, memory, address);
    });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address) {
    return call([&](Lock &) {
        require(attributes && values);
        for (unsigned i = 0; i < count; i++)
            store_attribute(values[i], attributes[i], allocation_at(address), address);
    });
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    return call([&](Lock &lock) {
        Allocation *memory = allocation_at(address);
        require(value && memory && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        require(memory->kind != Kind::reserved, CUDA_ERROR_NOT_SUPPORTED);
        memory->sync_memops = *static_cast<const unsigned *>(value) != 0;
        // Earlier synchronous copies may not have landed yet, and they all go through the NULL stream.
        if (memory->sync_memops) wait(lock, {null_stream(*memory->context)->end()});
    });
}
