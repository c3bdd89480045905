// Modules, launches, and what a kernel's threads see.
#include "kernels/samples.h"
#include "launching.h"

TEST(a_module_has_only_the_kernels_of_its_ptx) {
    start();
    CUmodule module = load_samples();
    CUfunction function;
    for (const char *absent : {"absent", "sum", "global", ""})
        REFUSED(cuModuleGetFunction(&function, module, absent), NOT_FOUND);
    CHECK(kernel("add", module) == kernel("add", module));
    REFUSED(cuModuleLoadData(&module, "not PTX"), INVALID_IMAGE);
}

TEST(a_function_ends_with_its_module_or_context) {
    start();
    CUmodule module = load_samples();
    CUfunction unloaded = kernel("nothing", module), orphaned = kernel("nothing");
    OK(cuModuleUnload(module));
    REFUSED(launch(unloaded, 1, 1, nullptr), INVALID_HANDLE);
    REFUSED(cuModuleUnload(module), INVALID_HANDLE);
    OK(launch(orphaned, 1, 1, nullptr));
    OK(cuDevicePrimaryCtxRelease_v2(0));
    start();
    REFUSED(launch(orphaned, 1, 1, nullptr), INVALID_HANDLE);
}

TEST(a_function_runs_only_on_streams_of_its_context) {
    set("SIM_GPU_COUNT", "2");
    CUcontext first = start(), second, found;
    CUfunction function = kernel("nothing");
    CUstream stream = new_stream();
    OK(cuDevicePrimaryCtxRetain(&second, 1));
    OK(cuCtxSetCurrent(second));
    REFUSED(launch(function, 1, 1, new_stream()), INVALID_HANDLE);
    OK(cuStreamGetCtx(stream, &found));
    CHECK(found == first);
    OK(cuStreamGetCtx(nullptr, &found));
    CHECK(found == second);
}

TEST(a_launch_beyond_the_limits_is_refused) {
    start();
    CUfunction bounded = kernel("nothing"), add = kernel("add");
    CUdeviceptr word = zeroed_word();
    for (dim3 block : {dim3(0), dim3(1025), dim3(32, 33), dim3(1, 1, 65)})
        REFUSED(launch(add, 1, block, nullptr, word, 1), INVALID_VALUE);
    for (dim3 grid : {dim3(1, 0), dim3(1u << 31), dim3(1, 65536), dim3(1, 1, 65536)})
        REFUSED(launch(add, grid, 1, nullptr, word, 1), INVALID_VALUE);
    REFUSED(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr), INVALID_VALUE);
    REFUSED(launch(bounded, 1, 33, nullptr), INVALID_VALUE);
    OK(cuLaunchKernel(bounded, 1, 1, 1, 32, 1, 1, 0, nullptr, nullptr, nullptr));
    CHECK(count("launches") == 1);
}

TEST(every_thread_of_a_3d_grid_runs_once) {
    start();
    constexpr unsigned threads = 2 * 3 * 4 * 5 * 6 * 7;
    auto *numbers = pinned<unsigned>(threads);
    run("number_threads", {2, 3, 4}, {5, 6, 7}, numbers);
    for (unsigned n = 0; n < threads; n++) CHECK(numbers[n] == n + 1);
}

TEST(parameters_are_copied_during_the_launch) {
    start();
    CUfunction echo = kernel("echo");
    char small = 1;
    Mixed mixed{'a', 5, {1, 2, 3}}, *result = pinned<Mixed>();
    unsigned long long large = 1ull << 40;
    void *parameters[] = {&small, &mixed, &large, &result};
    simulated_gpu_hold_copies(1);
    OK(cuLaunchKernel(echo, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, nullptr));
    small = 0, mixed = {}, large = 0;
    simulated_gpu_hold_copies(0);
    OK(cuCtxSynchronize());
    CHECK(result->letter == 'b' && result->wide == (1ull << 40) + 5 && result->narrow[2] == 3);
}

TEST(a_barrier_holds_a_block_and_each_has_its_own_shared_memory) {
    start();
    CUfunction sum_block = kernel("sum_block");
    constexpr unsigned blocks = 20, sizes[] = {1024, 256, 32};
    unsigned *sums[3];
    for (int i = 0; i < 3; i++) sums[i] = pinned<unsigned>(blocks);
    for (int i = 0; i < 3; i++) OK(launch(sum_block, blocks, sizes[i], new_stream(), sums[i]));
    OK(cuCtxSynchronize());
    for (int i = 0; i < 3; i++)
        for (unsigned block = 0; block < blocks; block++)
            CHECK(sums[i][block] == sizes[i] * (sizes[i] - 1) / 2 + sizes[i] * block);
}

TEST(every_thread_learns_the_result_of_a_vote) {
    start();
    int *results = pinned<int>(3 * 64);
    for (int in_favour : {0, 1, 63, 64}) {
        run("vote", 1, 64, in_favour, results);
        for (int *row = results; row < results + 3 * 64; row += 3)
            CHECK(row[0] == in_favour && row[1] == (in_favour > 0) && row[2] == (in_favour == 64));
    }
}

TEST(threads_that_have_ended_hold_up_no_barrier) {
    start();
    CUdeviceptr stayed = zeroed_word();
    run("leave_early", 2, 96, stayed);
    CHECK(read_word(stayed) == 64);
}

TEST_ABORTS(threads_at_different_barriers_abort, "kernel diverge has threads that wait at different barriers") {
    start();
    run("diverge", 1, 2);
}

TEST(a_missing_barrier_shows) {
    start();
    CUdeviceptr saw_first_thread = zeroed_word();
    run("forget_barrier", 2, 64, saw_first_thread);
    CHECK(read_word(saw_first_thread) == 1);
}

TEST(functions_have_frames_and_take_pointers_to_any_memory) {
    start();
    Mixed mixed{'a', 1000, {1, 2, 4}};
    auto *sums = pinned<unsigned>(64);
    void *parameters[] = {&mixed, &sums};
    OK(cuLaunchKernel(kernel("call_functions"), 1, 1, 1, 64, 1, 1, 64 * 4, nullptr, parameters, nullptr));
    OK(cuCtxSynchronize());
    constexpr unsigned odd_sums[] = {1021, 1047, 1030, 1055};
    for (unsigned n = 0; n < 64; n++) CHECK(sums[n] == (n % 2 ? odd_sums[n % 8 / 2] : 3 * n * (n - 1) / 2));
}

TEST(lanes_shuffle_and_vote) {
    start();
    auto *results = pinned<WarpResults>(64);
    run("use_the_warp", 1, 64, results);
    for (unsigned n = 0; n < 64; n++) {
        const WarpResults &got = results[n];
        const unsigned lane = n % 32, own = 100 + n;
        CHECK(got.from_third == 100 + n / 8 * 8 + 3 && got.from_neighbour == 100 + (n ^ 1));
        CHECK(got.from_below == (lane % 16 < 2 ? own : own - 2) && got.from_above == (lane < 27 ? own + 5 : own));
        CHECK(got.ballot == 0x22222222 && got.alike == 0xFFu << lane / 8 * 8);
        CHECK(got.all == (lane < 16) && !got.any);
    }
}

TEST(lanes_part_at_a_branch_and_meet_again) {
    start();
    auto *masks = pinned<unsigned>(64);
    run("converge", 1, 32, masks);
    for (unsigned lane = 0; lane < 32; lane++) CHECK(masks[lane] == lane % 2 * 0xAAAAAAAA && masks[32 + lane] == ~0u);
}

TEST_ABORTS(a_warp_barrier_that_a_lane_never_reaches_aborts, "kernel leave_a_lane_waiting is in deadlock") {
    start();
    run("leave_a_lane_waiting", 1, 2);
}

TEST(a_trap_ends_every_kernel_and_poisons_the_context) {
    start();
    CUfunction spin = kernel("raise_then_await"), trap = kernel("trap_one_thread");
    Flag running = pinned<unsigned>(), never = pinned<unsigned>();
    CUstream spinning = new_stream();
    OK(launch(spin, 1, 32, spinning, running, never));
    await(running);
    OK(launch(trap, 4, 32, new_stream()));
    REFUSED(cuStreamSynchronize(spinning), LAUNCH_FAILED);
    REFUSED(launch(spin, 1, 1, spinning, no_flag, no_flag), LAUNCH_FAILED);
    OK(cuDevicePrimaryCtxRelease_v2(0));
}
