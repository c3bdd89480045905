// Device memory shared between processes. The importer opens the exporter's memfd through /proc.
#include <unistd.h>

#include <cstring>
#include <functional>
#include <string_view>

#include "allocation.h"
#include "capture.h"

namespace {

// What a CUipcMemHandle holds. Every byte counts, so any damage to one is noticed.
struct Export {
    BackingName name;
    uint64_t base, size;
    int64_t owner, fd;
    uint64_t gpu;
    uint64_t checksum;

    uint64_t sum() const {
        return std::hash<std::string_view>()(
            {reinterpret_cast<const char *>(this), offsetof(Export, checksum)});
    }
};
static_assert(sizeof(Export) == sizeof(CUipcMemHandle));

Allocation &import(Context &context, const Export &exported) {
    std::shared_ptr<Backing> backing;
    for (auto &[base, open] : allocations) {
        if (open.kind != Kind::imported || !(open.backing->name == exported.name)) continue;
        if (open.context == &context) return open;
        backing = open.backing;
    }
    size_t offset = exported.base % page_size(), len = pages_around(exported.base, exported.size);
    if (!backing) backing = Backing::import(pid_t(exported.owner), int(exported.fd), exported.name, len);
    CUdeviceptr base = free_device_pages(len, exported.base - offset) + offset;
    Allocation &mapping = add_allocation(Kind::imported, context, base, exported.size, backing);
    mapping.gpu = Gpu(exported.gpu);
    return mapping;
}

}  // namespace

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    return call([&](Lock &) {
        current_context();
        Allocation &memory = allocation_starting_at(address);
        require(handle && memory.kind == Kind::device);
        Export exported{memory.backing->name, memory.base, memory.size, getpid(),
                        memory.backing->fd, uint64_t(memory.gpu), 0};
        exported.checksum = exported.sum();
        memcpy(handle, &exported, sizeof exported);
        memory.is_exported = true;
        count_accidental_sharing(memory.shared_block);
    });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    return call([&](Lock &) {
        Context &context = current_context();
        require(address && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        Export exported;
        memcpy(&exported, &handle, sizeof exported);
        require(exported.checksum == exported.sum(), CUDA_ERROR_INVALID_HANDLE);
        require(exported.name.driver_id != driver_id, CUDA_ERROR_INVALID_CONTEXT);
        require(settings.ipc, CUDA_ERROR_MAP_FAILED);
        require(can_access(gpu_of(context.device), Gpu(exported.gpu)) || settings.ipc_ignores_topology,
                CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);

        Allocation &mapping = import(context, exported);
        mapping.ipc_references++;
        counters.ipc_opens++;
        *address = mapping.base;
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    return call([&](Lock &lock) {
        refuse_if_unsafe();
        Context &context = current_context();
        // The documentation does not say that it waits as cuMemFree does, nor that it does not.
        wait_as_a_free_does(lock, context);
        Allocation &mapping = allocation_starting_at(address);
        require(mapping.kind == Kind::imported);
        require(mapping.context == &context, CUDA_ERROR_INVALID_CONTEXT);
        if (--mapping.ipc_references == 0) release(mapping, "cuIpcCloseMemHandle");
    });
}
