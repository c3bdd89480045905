// Several GPUs: which of them a process sees, and how they reach each other.
#include <cstring>

#include "mapping.h"

namespace {

// Starts a process that has three GPUs and this list, and checks the last digit of each visible one's bus.
void check_visible(const char *list, const std::string &expected) {
    CHECK(join(spawn([&] {
              set("SIM_GPU_COUNT", "3");
              set("CUDA_VISIBLE_DEVICES", list);
              if (expected.empty()) return REFUSED(cuInit(0), NO_DEVICE);
              OK(cuInit(0));
              int devices;
              OK(cuDeviceGetCount(&devices));
              CHECK(size_t(devices) == expected.size());
              for (CUdevice device = 0; device < devices; device++) {
                  char bus[13];
                  CUuuid uuid;
                  OK(cuDeviceGetPCIBusId(bus, sizeof bus, device));
                  OK(cuDeviceGetUuid_v2(&uuid, device));
                  CHECK(bus[6] == expected[device] && uuid.bytes[3] == expected[device] - '1');
              }
          })) == 0);
}

int link_attribute(CUdevice_P2PAttribute which) {
    int value = -1;
    OK(cuDeviceGetP2PAttribute(&value, which, 0, 1));
    return value;
}

}  // namespace

TEST(the_visible_gpus_keep_their_buses_and_uuids) {
    check_visible("2,1", "32");
    check_visible("0,2,-1,1", "13");
    check_visible("GPU-a0a1a202-a4a5,GPU-a0a1a200", "31");
    for (const char *nothing : {"", "3,0", "GPU-a0a1"}) check_visible(nothing, "");
}

TEST(peer_access_is_enabled_once_and_one_way) {
    set("SIM_GPU_COUNT", "2");
    CUcontext first = start(), second = use_device(1);
    int can = -1;
    OK(cuDeviceCanAccessPeer(&can, 1, 0));
    CHECK(can == 1 && link_attribute(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED) == 1);
    REFUSED(cuDeviceGetP2PAttribute(&can, CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, 1, 1), INVALID_DEVICE);
    REFUSED(cuCtxEnablePeerAccess(second, 0), INVALID_CONTEXT);
    OK(cuCtxEnablePeerAccess(first, 0));
    REFUSED(cuCtxEnablePeerAccess(first, 0), PEER_ACCESS_ALREADY_ENABLED);
    OK(cuCtxSetCurrent(first));
    REFUSED(cuCtxDisablePeerAccess(second), PEER_ACCESS_NOT_ENABLED);
}

TEST(peer_access_ends_with_either_context) {
    set("SIM_GPU_COUNT", "2");
    CUcontext first = start();
    use_device(1);
    for (CUdevice ended : {0, 1, 0}) {
        OK(cuCtxEnablePeerAccess(first, 0));
        OK(cuDevicePrimaryCtxRelease_v2(ended));
        CUcontext again;
        OK(cuDevicePrimaryCtxRetain(&again, ended));
    }
}

TEST(peers_may_lack_atomics) {
    set("SIM_GPU_COUNT", "2");
    set("SIM_GPU_PEER_ATOMICS", "0");
    start();
    CHECK(link_attribute(CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED) == 1);
    CHECK(link_attribute(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED) == 0);
}

TEST(with_no_peer_access_only_copies_go_between_gpus) {
    set("SIM_GPU_COUNT", "2");
    set("SIM_GPU_PEER_ACCESS", "0");
    CUcontext first = start();
    CUdeviceptr plain = device_memory(8), mapped = reserve(1);
    map_new_chunk(mapped);
    use_device(1);
    int can = -1;
    OK(cuDeviceCanAccessPeer(&can, 1, 0));
    CHECK(can == 0 && link_attribute(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED) == 0);
    REFUSED(cuCtxEnablePeerAccess(first, 0), PEER_ACCESS_UNSUPPORTED);
    REFUSED(set_access(mapped, 1), INVALID_DEVICE);
    CUdeviceptr own = device_memory(8);
    OK(cuMemcpyDtoD_v2(own, plain, 8));
    CHECK(read_byte(own) == read_byte(plain));
}
