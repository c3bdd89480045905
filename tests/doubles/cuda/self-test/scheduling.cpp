// Who runs when: lanes and blocks that wait for each other, places on the GPU, and priorities.
#include <sys/resource.h>

#include "launching.h"

namespace {

CUstream stream_with_priority(int priority) {
    CUstream stream;
    OK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, priority));
    return stream;
}

void expect_the_cpu_to_be_given_up(const char *name) {
    start();
    Flag running = pinned<unsigned>(), released = pinned<unsigned>();
    OK(launch(kernel(name), 4, 64, nullptr, running, released));
    await(running);
    auto sleeps = [] {
        rusage usage;
        getrusage(RUSAGE_SELF, &usage);
        return usage.ru_nvcsw;
    };
    // This thread never sleeps, so the test hangs unless the kernel's does.
    for (long before = sleeps(); sleeps() < before + 20;) {}
    *released = 1;
    OK(cuCtxSynchronize());
}

}  // namespace

TEST(a_sleeping_kernel_gives_up_the_cpu) { expect_the_cpu_to_be_given_up("raise_then_await"); }

TEST(a_polling_kernel_gives_up_the_cpu) { expect_the_cpu_to_be_given_up("spin"); }

TEST(threads_of_a_block_may_wait_for_each_other) {
    start();
    for (const char *name : {"relay", "relay_down"}) {
        auto *token = pinned<unsigned>();
        run(name, 1, 100, token);
        CHECK(*token == 100);
    }
}

TEST(lanes_and_blocks_may_contend_for_a_lock) {
    start();
    CUdeviceptr sum = zeroed_word();
    run("lock_and_add", 3, 40, zeroed_word(), sum);
    CHECK(read_word(sum) == 120);
}

TEST(kernels_on_two_streams_run_at_once) {
    start();
    CUfunction function = kernel("raise_then_await");
    CUdeviceptr first = zeroed_word(), second = zeroed_word();
    OK(launch(function, 1, 32, new_stream(), first, second));
    OK(launch(function, 1, 32, new_stream(), second, first));
    OK(cuCtxSynchronize());
}

TEST(priorities_are_clamped_to_their_range) {
    start();
    int least, greatest, priority;
    OK(cuCtxGetStreamPriorityRange(&least, &greatest));
    CHECK(least == 0 && greatest < -1);
    for (auto [asked, given] : {std::pair{7, least}, {-1, -1}, {-100, greatest}}) {
        OK(cuStreamGetPriority(stream_with_priority(asked), &priority));
        CHECK(priority == given);
    }
}

TEST(a_full_gpu_runs_copies_and_gives_each_freed_place_to_the_highest_priority) {
    set("SIM_GPU_RESIDENT_BLOCKS", "3");
    start();
    CUfunction note_start = kernel("note_start");
    CUdeviceptr starts = zeroed_word();
    Flag tags = pinned<unsigned>(8), released = pinned<unsigned>();
    OK(launch(note_start, 5, 1, stream_with_priority(0), starts, tags, 1, released));
    await(tags + 2);
    OK(launch(note_start, 1, 1, stream_with_priority(-1), starts, tags, 2, released));
    OK(launch(note_start, 2, 1, stream_with_priority(-2), starts, tags, 3, released));
    // Nothing tells when a stream has handed its kernel to the GPU. Meanwhile no block may lose its place.
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    CHECK(read_word(starts) == 3);
    for (unsigned turn = 3; turn < 8; turn++) {
        *released = turn - 2;
        await(tags + turn);
    }
    *released = 8;
    OK(cuCtxSynchronize());
    constexpr unsigned expected[] = {1, 1, 1, 3, 3, 2, 1, 1};
    for (unsigned turn = 0; turn < 8; turn++) CHECK(tags[turn] == expected[turn]);
}
