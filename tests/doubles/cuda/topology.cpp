#include "topology.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <string>

#include "context.h"

namespace {

Gpu visible[max_devices];

// As nvidia-smi prints it.
std::string uuid_text(Gpu gpu) {
    const CUuuid uuid = uuid_of(gpu);
    std::string text = "GPU";
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
        char digits[3];
        snprintf(digits, sizeof digits, "%02x", static_cast<unsigned char>(uuid.bytes[i]));
        text += digits;
    }
    return text;
}

// By its index, or by enough of the start of its UUID to tell it from the rest.
std::optional<Gpu> gpu_named(std::string_view name, unsigned installed) {
    unsigned index = 0;
    auto [end, error] = std::from_chars(name.begin(), name.end(), index);
    if (error == std::errc() && end == name.end())
        return index < installed ? std::optional(Gpu(index)) : std::nullopt;
    if (name.substr(0, 4) != "GPU-") return std::nullopt;
    std::optional<Gpu> found;
    for (index = 0; index < installed; index++) {
        if (uuid_text(Gpu(index)).rfind(name, 0) != 0) continue;
        if (found) return std::nullopt;
        found = Gpu(index);
    }
    return found;
}

void require_pair(CUdevice one, CUdevice other) {
    require_device(one);
    require_device(other);
}

}  // namespace

CUresult choose_visible_gpus(unsigned installed, const char *list) {
    int &count = settings.device_count;
    if (!list)
        for (unsigned index = 0; index < installed; index++) visible[count++] = Gpu(index);
    for (std::string_view rest = list ? list : ""; !rest.empty();) {
        std::string_view name = rest.substr(0, rest.find(','));
        rest.remove_prefix(std::min(rest.size(), name.size() + 1));
        auto gpu = gpu_named(name, installed);
        if (!gpu) break;
        if (device_of(*gpu)) return CUDA_ERROR_INVALID_DEVICE;
        visible[count++] = *gpu;
    }
    return count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

Gpu gpu_of(CUdevice device) { return visible[device]; }

std::optional<CUdevice> device_of(Gpu gpu) {
    for (CUdevice device = 0; device < settings.device_count; device++)
        if (visible[device] == gpu) return device;
    return std::nullopt;
}

CUuuid uuid_of(Gpu gpu) {
    CUuuid uuid;
    for (size_t i = 0; i < sizeof uuid.bytes; i++) uuid.bytes[i] = char(0xA0 + i);
    uuid.bytes[3] = char(gpu);
    return uuid;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    return call([&](Lock &) {
        require_pair(device, peer);
        // A device is not its own peer.
        out(can) = device != peer && settings.peer_access;
    });
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice from, CUdevice to) {
    return call([&](Lock &) {
        require_pair(from, to);
        require(from != to, CUDA_ERROR_INVALID_DEVICE);
        if (attribute == CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED)
            out(value) = can_access(gpu_of(from), gpu_of(to));
        else if (attribute == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)
            out(value) = has_atomics(gpu_of(from), gpu_of(to));
        else die("peer attribute %d is not simulated", attribute);
    });
}
