// What the devices say about themselves.
#include <cstdio>

#include "module.h"
#include "topology.h"

namespace {

// It has a letter in it: the real driver prints capitals, and sysfs wants small ones.
int pci_bus(CUdevice device) { return 0xA1 + int(gpu_of(device)); }

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: return 0;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED: return 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return settings.compute_major;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return settings.compute_minor;
    case CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES: return settings.c2c;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    // A multiprocessor holds one block, of any size.
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return int(settings.resident_blocks);
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 1;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return max_threads_per_block;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return pci_bus(device);
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: return settings.dmabuf;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
        return settings.can_flush ? int(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) : 0;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
        return settings.writes_ordered ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
                                       : CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE;
    }
    die("device attribute %d is not simulated", attribute);
}

}  // namespace

CUresult cuDeviceGetCount(int *count) {
    return call([&](Lock &) { out(count) = settings.device_count; });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return call([&](Lock &) {
        require_device(ordinal);
        out(device) = ordinal;
    });
}

CUresult cuDeviceGetName(char *name, int len, CUdevice device) {
    return call([&](Lock &) {
        require_device(device);
        require(name && len > 0);
        snprintf(name, len, "Simulated GPU");
    });
}

CUresult cuDeviceGetPCIBusId(char *id, int len, CUdevice device) {
    return call([&](Lock &) {
        require_device(device);
        require(id && len > 0);
        snprintf(id, len, "0000:%02X:00.0", pci_bus(device));
    });
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    return call([&](Lock &) {
        require_device(device);
        out(uuid) = uuid_of(gpu_of(device));
    });
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    return call([&](Lock &) {
        require_device(device);
        out(bytes) = settings.memory;
    });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    return call([&](Lock &) {
        require_device(device);
        out(value) = attribute_of(device, attribute);
    });
}
