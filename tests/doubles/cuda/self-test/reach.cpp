// The memory that a kernel may touch, and its atomics.
#include <numeric>

#include "launching.h"

TEST(a_kernel_reaches_device_pool_managed_pinned_and_registered_memory) {
    start();
    constexpr unsigned vectors = 100, len = 16 * vectors;
    alignas(16) static char registered[len];
    char *source = pinned_memory(len, 0);
    std::iota(source, source + len, 0);
    CUdeviceptr device = device_memory(len), pool, managed, mapped;
    OK(cuMemAllocAsync(&pool, len, nullptr));
    OK(cuMemAllocManaged(&managed, len, CU_MEM_ATTACH_GLOBAL));
    REFUSED(cuMemHostGetDevicePointer_v2(&mapped, registered, 0), INVALID_VALUE);
    OK(cuMemHostRegister_v2(registered, len, CU_MEMHOSTREGISTER_DEVICEMAP));
    OK(cuMemHostGetDevicePointer_v2(&mapped, registered, 0));
    CUdeviceptr from = CUdeviceptr(source);
    for (CUdeviceptr to : {device, pool, managed, mapped}) {
        run("copy_vectors", 1, 32, to, from, vectors);
        from = to;
    }
    CHECK(memcmp(registered, source, len) == 0);
}

TEST(a_kernel_reaches_memory_whose_free_is_queued_behind_it) {
    start();
    CUfunction add = kernel("add");
    CUdeviceptr pool;
    OK(cuMemAllocAsync(&pool, 4, nullptr));
    simulated_gpu_hold_copies(1);
    OK(launch(add, 1, 1, nullptr, pool, 1));
    OK(cuMemFreeAsync(pool, nullptr));
    simulated_gpu_hold_copies(0);
    OK(cuCtxSynchronize());
}

TEST(memory_may_come_and_go_while_a_kernel_runs) {
    start();
    CUdeviceptr word = zeroed_word();
    Flag reads = pinned<unsigned>(), stop = pinned<unsigned>();
    run("add", 1, 1, word, 1);
    OK(launch(kernel("keep_reading"), 1, 1, new_stream(), word, reads, stop));
    await(reads);
    for (int i = 0; i < 2000; i++) {
        CUdeviceptr pool;
        OK(cuMemAllocAsync(&pool, 4, nullptr));
        OK(cuMemFree_v2(pool));
    }
    *stop = 1;
    OK(cuCtxSynchronize());
}

TEST_ABORTS(a_kernel_cannot_reach_past_its_shared_memory, "out of bounds") {
    start();
    run("overrun_shared_memory", 1, 1, 8, zeroed_word());
}

TEST_ABORTS(an_access_cannot_straddle_the_end_of_an_allocation, "cannot reach 16 bytes") {
    start();
    run("copy_vectors", 1, 1, device_memory(8), device_memory(16), 1);
}

TEST_ABORTS(a_kernel_cannot_reach_pageable_memory, "that host memory is not pinned") {
    start();
    unsigned word;
    run("number_threads", 1, 1, &word);
}

TEST_ABORTS(a_kernel_cannot_reach_memory_freed_since_it_last_did, "that device memory is freed") {
    start();
    CUdeviceptr word = zeroed_word();
    run("add", 1, 1, word, 1);
    OK(cuMemFree_v2(word));
    run("add", 1, 1, word, 1);
}

TEST_ABORTS(a_kernel_cannot_reach_past_an_allocation, "out of bounds") {
    start();
    run("number_threads", 1, 3, device_memory(8));
}

TEST_ABORTS(a_kernel_cannot_reach_another_devices_memory, "another device's") {
    set("SIM_GPU_COUNT", "2");
    start();
    CUdeviceptr word = zeroed_word();
    CUcontext other;
    OK(cuDevicePrimaryCtxRetain(&other, 1));
    OK(cuCtxSetCurrent(other));
    run("add", 1, 1, word, 1);
}

TEST_ABORTS(a_misaligned_access_aborts, "is not a multiple of 16") {
    start();
    run("copy_vectors", 1, 1, device_memory(32) + 8, device_memory(32), 1);
}

TEST(each_atomic_returns_the_old_value_and_leaves_the_new) {
    start();
    constexpr unsigned old[] = {12, 13, 5, 7, 14, 6, 15, 15, 4};
    auto *narrow = pinned<unsigned>(std::size(old));
    auto *wide = pinned<unsigned long long>(std::size(old));
    run("each_atomic", 1, 1, zeroed_word(), narrow, wide);
    for (size_t i = 0; i < std::size(old); i++)
        CHECK(narrow[i] == old[i] << 28 && wide[i] == uint64_t(old[i]) << 60);
}

TEST(atomics_from_two_streams_lose_no_update) {
    start();
    CUfunction add = kernel("add");
    CUdeviceptr word = zeroed_word();
    for (int stream = 0; stream < 2; stream++) OK(launch(add, 2000, 256, new_stream(), word, 1));
    OK(cuCtxSynchronize());
    CHECK(read_word(word) == 2 * 2000 * 256);
}

TEST_ABORTS(an_atomic_on_host_memory_aborts, "kernel add uses an atomic on host memory") {
    start();
    run("add", 1, 1, pinned<unsigned>(), 1);
}
