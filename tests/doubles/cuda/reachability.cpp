// Which memory a device can reach, and where its bytes really are.
#include "allocation.h"

namespace {

Piece on_gpu(CUdevice device, Gpu holder, const Allocation &memory, CUdeviceptr begin, size_t len) {
    const Gpu own = gpu_of(device);
    if (!can_access(own, holder)) return {"that memory is of a GPU to which this one has no peer access"};
    auto place = own == holder ? Piece::Place::this_gpu : Piece::Place::peer_gpu;
    return {nullptr, begin, len, memory.bytes_at(begin), place, has_atomics(own, holder), memory.backing};
}

}  // namespace

Piece reach_from(CUdevice device, CUdeviceptr address) {
    Lock lock(driver_mutex);
    auto after = allocations.upper_bound(address);
    // Memory whose free is queued still serves the work ahead of that free.
    const Allocation *memory = after == allocations.begin() ? nullptr : &std::prev(after)->second;
    if (!memory || !memory->holds(address, 1))
        return {is_device_address(address) ? "that device memory is freed or out of bounds"
                                           : "that host memory is not pinned"};

    if (memory->on_host())
        return {nullptr,      memory->base,   memory->size, memory->bytes_at(memory->base), Piece::Place::host,
                settings.c2c, memory->backing};
    // Managed memory moves to whichever GPU uses it.
    if (memory->kind == Kind::managed)
        return on_gpu(device, gpu_of(device), *memory, memory->base, memory->size);
    if (memory->kind == Kind::reserved) {
        const Mapping *mapping = memory->mapping_at(address);
        if (!mapping) return {"that address is reserved, and has no memory mapped"};
        if (!mapping->open_to[device]) return {"cuMemSetAccess has not opened that memory to this device"};
        return on_gpu(device, mapping->chunk->gpu, *memory, mapping->base, mapping->chunk->size);
    }
    // Peer access covers neither a pool nor what another context has opened through IPC.
    bool is_open = memory->context->device == device ||
                   (memory->kind == Kind::device && memory->context->open_to[device]);
    if (!is_open) return {"that memory is another device's, and peer access is not enabled"};
    return on_gpu(device, memory->gpu, *memory, memory->base, memory->size);
}
