// Chunks of one granule each, and the ranges into which they are mapped.
#pragma once

#include "harness.h"

constexpr size_t granule = 2 << 20;
using ChunkHandle = unsigned long long;

inline CUmemAllocationProp shareable_on(CUdevice device) {
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    properties.gpuDirectRDMACapable = 1;
    return properties;
}

inline ChunkHandle new_chunk(CUmemAllocationProp properties = shareable_on(0)) {
    ChunkHandle chunk;
    OK(cuMemCreate(&chunk, granule, &properties, 0));
    return chunk;
}

inline CUdeviceptr reserve(size_t granules) {
    CUdeviceptr address;
    OK(cuMemAddressReserve(&address, granules * granule, 0, 0, 0));
    return address;
}

inline CUresult set_access(CUdeviceptr address, CUdevice device, size_t len = granule,
                           int flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
    return cuMemSetAccess(address, len, &access, 1);
}

// For the first device.
inline void map_and_open(CUdeviceptr address, ChunkHandle chunk) {
    OK(cuMemMap(address, granule, 0, chunk, 0));
    OK(set_access(address, 0));
}

// Only the mapping holds it.
inline void map_new_chunk(CUdeviceptr address) {
    ChunkHandle chunk = new_chunk();
    map_and_open(address, chunk);
    OK(cuMemRelease(chunk));
}

inline int export_chunk(ChunkHandle chunk) {
    int fd;
    OK(cuMemExportToShareableHandle(&fd, chunk, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    return fd;
}
