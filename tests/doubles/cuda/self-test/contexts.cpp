// Start-up, devices and contexts.
#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "harness.h"

static int attribute(CUdevice_attribute which) {
    int value = -1;
    OK(cuDeviceGetAttribute(&value, which, 0));
    return value;
}

TEST(only_the_version_and_error_texts_work_before_init) {
    int number;
    const char *name;
    REFUSED(cuDeviceGetCount(&number), NOT_INITIALIZED);
    OK(cuDriverGetVersion(&number));
    OK(cuGetErrorName(CUDA_ERROR_NO_DEVICE, &name));
    CHECK(std::string(name) == "CUDA_ERROR_NO_DEVICE");
    REFUSED(cuGetErrorString(CUresult(12345), &name), INVALID_VALUE);
    CHECK(name == nullptr);
}

TEST(init_fails_with_no_device) {
    set("SIM_GPU_COUNT", "0");
    int devices;
    REFUSED(cuInit(0), NO_DEVICE);
    REFUSED(cuDeviceGetCount(&devices), NOT_INITIALIZED);
}

TEST(each_device_has_its_own_bus) {
    set("SIM_GPU_COUNT", "2");
    start();
    char first[13], second[13];
    OK(cuDeviceGetPCIBusId(first, sizeof first, 0));
    OK(cuDeviceGetPCIBusId(second, sizeof second, 1));
    CHECK(std::string(first) == "0000:A1:00.0" && std::string(second) == "0000:A2:00.0");
    CUdevice device;
    REFUSED(cuDeviceGet(&device, 2), INVALID_DEVICE);
}

TEST(the_default_device_has_dmabuf_and_orders_writes) {
    start();
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) == 1);
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) == 100);
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) == 1);
}

TEST(attributes_follow_the_settings) {
    set("SIM_GPU_DMABUF", "0");
    set("SIM_GPU_WRITES_ORDERING", "none");
    set("SIM_GPU_CAN_FLUSH", "0");
    start();
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) == 0);
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) == 0);
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) == 0);
}

TEST(the_default_device_is_of_capability_9_on_pcie) {
    start();
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) == 9);
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) == 0);
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) == 0);
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED) == 0);
}

TEST(the_capability_and_the_host_link_follow_the_settings) {
    set("SIM_GPU_COMPUTE_CAPABILITY", "10.3");
    set("SIM_GPU_C2C", "1");
    start();
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) == 10);
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) == 3);
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) == 1);
    CHECK(attribute(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED) == 1);
}

TEST_ABORTS(a_capability_with_no_dot_aborts, "SIM_GPU_COMPUTE_CAPABILITY is \"90\"") {
    set("SIM_GPU_COMPUTE_CAPABILITY", "90");
    cuInit(0);
}

TEST(init_leaves_a_thread_and_descriptors_for_good) {
    using Listing = std::filesystem::directory_iterator;
    auto descriptors = [] { return std::distance(Listing("/proc/self/fd"), Listing()); };
    auto before = descriptors();
    CHECK(count("initialisations") == 0);
    start();
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRelease_v2(0));
    CHECK(descriptors() == before + 3 && count("initialisations") == 2);
    int drivers = 0;
    for (const auto &task : Listing("/proc/self/task")) {
        std::string name;
        std::ifstream(task.path() / "comm") >> name;
        drivers += name == "cuda00001400006";
    }
    CHECK(drivers == 1);
}

TEST(the_toolkits_stub_cannot_be_initialised) {
    void *stub = dlopen("target/doubles/stubs/libcuda.so", RTLD_NOW);
    CHECK(stub != nullptr);
    REFUSED(reinterpret_cast<decltype(&cuInit)>(dlsym(stub, "cuInit"))(0), STUB_LIBRARY);
}

TEST_ABORTS(a_misspelt_setting_aborts, "SIM_GPU_IPC is \"yes\"") {
    set("SIM_GPU_IPC", "yes");
    cuInit(0);
}

TEST_ABORTS(an_unknown_counter_aborts, "no counter named \"bytes\"") { count("bytes"); }

TEST(a_context_is_current_on_one_thread_only) {
    CUcontext context = start();
    std::thread([&] {
        CUdeviceptr address;
        CUcontext popped;
        REFUSED(cuMemAlloc_v2(&address, 8), INVALID_CONTEXT);
        OK(cuCtxPushCurrent_v2(context));
        OK(cuMemAlloc_v2(&address, 8));
        OK(cuCtxPopCurrent_v2(&popped));
        CHECK(popped == context);
        REFUSED(cuMemFree_v2(address), INVALID_CONTEXT);
        REFUSED(cuCtxPopCurrent_v2(&popped), INVALID_CONTEXT);
    }).join();
}

TEST(the_last_release_destroys_what_the_context_holds) {
    start();
    start();
    CUstream stream = new_stream();
    device_memory(8);
    OK(cuDevicePrimaryCtxRelease_v2(0));
    CHECK(count("live_allocations") == 1);
    OK(cuDevicePrimaryCtxRelease_v2(0));
    CHECK(count("live_allocations") == 0);
    REFUSED(cuCtxSynchronize(), CONTEXT_IS_DESTROYED);
    REFUSED(cuDevicePrimaryCtxRelease_v2(0), INVALID_CONTEXT);
    start();
    REFUSED(cuStreamQuery(stream), INVALID_HANDLE);
}

TEST(a_forked_child_cannot_use_the_driver) {
    start();
    CHECK(join(spawn([] {
              REFUSED(cuCtxSynchronize(), NOT_INITIALIZED);
              REFUSED(cuInit(0), NOT_INITIALIZED);
          })) == 0);
    OK(cuCtxSynchronize());
}

TEST(capture_modes_are_exchanged) {
    start();
    unsigned mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK(mode == CU_STREAM_CAPTURE_MODE_RELAXED);
}
