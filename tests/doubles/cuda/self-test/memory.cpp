// Allocations, their attributes, and their ends.
#include <thread>

#include "harness.h"

static uint64_t attribute(CUpointer_attribute which, CUdeviceptr address) {
    uint64_t value = 0;
    OK(cuPointerGetAttribute(&value, which, address));
    return value;
}

TEST_CRASHES(the_cpu_cannot_read_device_memory) {
    start();
    CHECK(*reinterpret_cast<volatile char *>(device_memory(8)) != 0);
}

TEST_CRASHES(the_cpu_cannot_write_device_memory) {
    start();
    *reinterpret_cast<volatile char *>(device_memory(8)) = 1;
}

TEST(fresh_memory_holds_garbage) {
    start();
    CUdeviceptr address = device_memory(10000);
    CHECK(read_byte(address) != 0 && read_byte(address + 9999) != 0);
}

TEST(a_freed_address_recurs_with_a_new_buffer_id) {
    start();
    CUdeviceptr address = device_memory(100);
    device_memory(100);
    uint64_t id = attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
    OK(cuMemFree_v2(address));
    CHECK(device_memory(100) == address);
    CHECK(attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, address) != id);
}

TEST(memory_runs_out_and_comes_back) {
    set("SIM_GPU_MEMORY", "1000");
    start();
    CUdeviceptr first = device_memory(600), second;
    REFUSED(cuMemAlloc_v2(&second, 0), INVALID_VALUE);
    REFUSED(cuMemAlloc_v2(&second, 401), OUT_OF_MEMORY);
    OK(cuMemFree_v2(first));
    OK(cuMemAlloc_v2(&second, 1000));
}

TEST(only_the_base_of_a_live_allocation_can_be_freed) {
    start();
    CUdeviceptr address = device_memory(100);
    REFUSED(cuMemFree_v2(address + 1), INVALID_VALUE);
    REFUSED(cuMemFree_v2(CUdeviceptr(pinned_memory(8, 0))), INVALID_VALUE);
    OK(cuMemFree_v2(address));
    REFUSED(cuMemFree_v2(address), INVALID_VALUE);
}

TEST(a_copy_stays_within_live_memory_of_the_right_kind) {
    start();
    CUdeviceptr address = device_memory(100);
    char host[101] = {};
    REFUSED(cuMemcpyHtoD_v2(address, host, 101), INVALID_VALUE);
    REFUSED(cuMemcpyDtoH_v2(host, address + 1, SIZE_MAX), INVALID_VALUE);
    REFUSED(cuMemcpyDtoH_v2(pinned_memory(99, 0), address, 100), INVALID_VALUE);
    REFUSED(cuMemsetD8_v2(address + 100, 0, 1), INVALID_VALUE);
    REFUSED(cuMemcpyDtoD_v2(address, CUdeviceptr(host), 1), INVALID_VALUE);
    OK(cuMemFree_v2(address));
    REFUSED(cuMemcpy(CUdeviceptr(host), address, 1), INVALID_VALUE);
    CHECK(count("copies") == 0);
}

TEST(an_inner_address_leads_to_its_allocation) {
    start();
    CUdeviceptr address = device_memory(100), base;
    size_t size;
    OK(cuMemGetAddressRange_v2(&base, &size, address + 99));
    CHECK(base == address && size == 100);
    REFUSED(cuMemGetAddressRange_v2(&base, &size, address + 100), NOT_FOUND);
}

TEST(a_small_allocation_lies_inside_a_larger_mapping) {
    start();
    CUdeviceptr address = device_memory(100);
    CHECK(attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address + 1) == address);
    CHECK(attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, address + 1) == 100);
    CUdeviceptr mapping = attribute(CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, address);
    CHECK(mapping < address &&
          mapping + attribute(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, address) > address + 100);
}

TEST(attributes_tell_the_kinds_of_memory_apart) {
    start();
    CUdeviceptr plain = device_memory(8), pinned = CUdeviceptr(pinned_memory(8, 0)), managed, pooled;
    OK(cuMemAllocManaged(&managed, 8, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAllocAsync(&pooled, 8, nullptr));
    for (CUdeviceptr address : {plain, pinned, managed, pooled}) {
        CHECK(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) ==
              (address == pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE));
        CHECK(attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, address) == (address == managed));
        CHECK((attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address) != 0) == (address == pooled));
        CHECK(attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, address) == (address == plain));
        CHECK(attribute(CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, address) == (address == plain));
    }
}

TEST(a_plain_pointer_fails_one_query_and_zeroes_the_other) {
    start();
    unsigned type = 7;
    CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    void *place = &type;
    REFUSED(cuPointerGetAttribute(place, which, CUdeviceptr(place)), INVALID_VALUE);
    OK(cuPointerGetAttributes(1, &which, &place, CUdeviceptr(place)));
    CHECK(type == 0);
}

TEST(only_four_attributes_are_given_with_no_context) {
    start();
    CUdeviceptr address = device_memory(8);
    std::thread([&] {
        for (auto which : {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                           CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_CONTEXT})
            attribute(which, address);
        for (auto which : {CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, CU_POINTER_ATTRIBUTE_MAPPED,
                           CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE}) {
            uint64_t value;
            void *place = &value;
            REFUSED(cuPointerGetAttribute(place, which, address), INVALID_CONTEXT);
            REFUSED(cuPointerGetAttributes(1, &which, &place, address), INVALID_CONTEXT);
        }
    }).join();
}

TEST(managed_memory_is_open_to_the_cpu) {
    start();
    CUdeviceptr managed;
    OK(cuMemAllocManaged(&managed, 8, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemsetD8_v2(managed, 'm', 8));
    CHECK(*reinterpret_cast<char *>(managed) == 'm');
}

TEST(freeing_waits_for_unrelated_work) {
    slow_copies();
    start();
    CUdeviceptr idle = device_memory(8), busy = device_memory(8);
    OK(cuMemcpyHtoDAsync_v2(busy, pinned_memory(8, 1), 8, new_stream()));
    OK(cuMemFree_v2(idle));
    CHECK(count("copies") == 1);
}

TEST(pool_memory_is_freed_in_stream_order) {
    start();
    CUstream stream = new_stream();
    CUdeviceptr pooled;
    OK(cuMemAllocAsync(&pooled, 8, stream));
    simulated_gpu_hold_copies(1);
    OK(cuMemsetD8Async(pooled, 0, 8, stream));
    OK(cuMemFreeAsync(pooled, stream));
    REFUSED(cuMemsetD8Async(pooled, 0, 8, stream), INVALID_VALUE);
    CHECK(count("live_allocations") == 1);
    simulated_gpu_hold_copies(0);
    OK(cuStreamSynchronize(stream));
    CHECK(count("live_allocations") == 0);
}

TEST_ABORTS(freeing_pool_memory_under_queued_work_aborts, "queued work still uses") {
    start();
    CUdeviceptr pooled;
    OK(cuMemAllocAsync(&pooled, 8, nullptr));
    simulated_gpu_hold_copies(1);
    OK(cuMemsetD8Async(pooled, 0, 8, nullptr));
    cuMemFree_v2(pooled);
}

TEST(host_memory_is_registered_once) {
    start();
    char host[100];
    OK(cuMemHostRegister_v2(host + 10, 10, 0));
    REFUSED(cuMemHostRegister_v2(host, 11, 0), HOST_MEMORY_ALREADY_REGISTERED);
    REFUSED(cuMemHostRegister_v2(host + 19, 10, 0), HOST_MEMORY_ALREADY_REGISTERED);
    OK(cuMemHostUnregister(host + 10));
    REFUSED(cuMemHostUnregister(host + 10), HOST_MEMORY_NOT_REGISTERED);
}

TEST_ABORTS(unpinning_memory_under_queued_work_aborts, "cuMemHostUnregister ends 8 bytes") {
    start();
    char host[8];
    OK(cuMemHostRegister_v2(host, 8, 0));
    simulated_gpu_hold_copies(1);
    OK(cuMemcpyDtoHAsync_v2(host, device_memory(8), 8, nullptr));
    cuMemHostUnregister(host);
}
