// The host's GPUs, which of them this process sees, and the links between them.
#pragma once

#include <optional>
#include <string_view>

#include "driver.h"

// A GPU as every process of the host knows it. A CUdevice is one process's ordinal for it.
enum class Gpu : unsigned {};

// Applies CUDA_VISIBLE_DEVICES, which is null if unset, and sets `settings.device_count`.
CUresult choose_visible_gpus(unsigned installed, const char *list);

Gpu gpu_of(CUdevice device);
// Nothing if this process does not see the GPU.
std::optional<CUdevice> device_of(Gpu gpu);
CUuuid uuid_of(Gpu gpu);

inline bool can_access(Gpu from, Gpu to) { return from == to || settings.peer_access; }
inline bool has_atomics(Gpu from, Gpu to) {
    return from == to || (settings.peer_access && settings.peer_atomics);
}
