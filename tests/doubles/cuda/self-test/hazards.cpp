// The ways in which a spinning kernel holds up the very call that it is waiting for.
#include <atomic>
#include <chrono>

#include "launching.h"
#include "mapping.h"

namespace {

// A kernel that spins until it is released. Its launch has a thread of its own, since it may block.
class Spinner {
public:
    Spinner() {
        launcher = in_context([this] { OK(launch(function, 1, 32, stream, running, released)); });
        await(running);
    }
    ~Spinner() {
        *released = 1;
        launcher.join();
        OK(cuStreamSynchronize(stream));
    }

    // Checks that none of the calls returns before the release. The pause only gives a wrong one its chance.
    void holds_up(std::initializer_list<std::function<CUresult()>> calls) {
        std::vector<std::thread> callers;
        for (const auto &call : calls)
            callers.push_back(in_context([&] {
                OK(call());
                CHECK(*released);
            }));
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        *released = 1;
        for (std::thread &caller : callers) caller.join();
    }

    // Waits until `waiting`, on another thread, keeps work out, which only the release may end.
    void lets_it_block_others(const std::function<CUresult()> &waiting, const std::function<CUresult()> &other) {
        std::thread waiter = in_context([&] { OK(waiting()); });
        std::atomic<unsigned> returns{0};
        std::atomic<bool> is_over{false};
        std::thread caller = in_context([&] {
            for (; !is_over; returns++) {
                OK(other());
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
            }
        });
        // If nothing blocks the caller, this never ends.
        for (unsigned seen = ~0u; seen != returns;) {
            seen = returns;
            std::this_thread::sleep_for(std::chrono::milliseconds(200));
        }
        is_over = true;
        *released = 1;
        waiter.join();
        caller.join();
    }

    const CUmodule module = load_samples();
    const CUfunction function = kernel("raise_then_await", module);

private:
    const CUstream stream = new_stream();
    const Flag running = pinned<unsigned>(), released = pinned<unsigned>();
    std::thread launcher;
};

}  // namespace

TEST(by_default_other_streams_pass_a_spinning_kernel) {
    start();
    CUdeviceptr word = zeroed_word();
    Spinner spinner;
    CUstream other = new_stream();
    OK(launch(kernel("raise_then_await", spinner.module), 1, 1, other, word, no_flag));
    OK(cuStreamSynchronize(other));
    CHECK(read_word(word) == 1);
}

TEST(with_one_queue_a_spinning_kernel_holds_up_later_kernels_and_copies) {
    set("SIM_GPU_ONE_QUEUE", "1");
    start();
    CUdeviceptr word = zeroed_word();
    Spinner spinner;
    CUstream copying = new_stream(), computing = new_stream();
    OK(cuMemcpyHtoDAsync_v2(word, pinned<unsigned>(), 4, copying));
    OK(launch(spinner.function, 1, 1, computing, no_flag, no_flag));
    spinner.holds_up({
        [&] { return cuStreamSynchronize(copying); },
        [&] { return cuStreamSynchronize(computing); },
    });
}

TEST(a_blocking_launch_returns_once_its_kernel_or_graph_has_ended) {
    set("SIM_GPU_BLOCKING_LAUNCH", "1");
    start();
    CUfunction relay = kernel("relay");
    CUstream stream = new_stream();
    auto *token = pinned<unsigned>();
    OK(launch(relay, 1, 64, stream, token));
    CHECK(*token == 64);
    *token = 0;
    CUgraphExec graph = record(stream, [&] { OK(launch(relay, 1, 64, stream, token)); });
    CHECK(*token == 0);
    OK(cuGraphLaunch(graph, stream));
    CHECK(*token == 64);
}

TEST(a_blocking_launch_holds_up_other_threads_launches_and_copies) {
    set("SIM_GPU_BLOCKING_LAUNCH", "1");
    start();
    CUdeviceptr word = zeroed_word();
    Spinner spinner;
    spinner.holds_up({
        [&] { return launch(spinner.function, 1, 1, new_stream(), no_flag, no_flag); },
        [&] { return cuMemcpyHtoDAsync_v2(word, pinned<unsigned>(), 4, new_stream()); },
        [&] { return cuMemsetD8Async(word + 4, 0, 4, new_stream()); },
    });
}

TEST(loading_code_and_freeing_memory_wait_for_running_kernels) {
    start();
    CUmodule loaded, unloaded = load_samples();
    CUfunction function;
    Spinner spinner;
    spinner.holds_up({
        [&] { return cuModuleLoadData(&loaded, sample_ptx().c_str()); },
        [&] { return cuModuleGetFunction(&function, spinner.module, "add"); },
        [&] { return cuModuleUnload(unloaded); },
        [&] { return cuMemFree_v2(device_memory(1)); },
        [&] { return cuMemFreeHost(pinned<char>()); },
    });
}

TEST(by_default_other_threads_pass_a_free_that_waits) {
    start();
    CUdeviceptr word = zeroed_word();
    std::thread freeing;
    {
        Spinner spinner;
        freeing = in_context([] { OK(cuMemFree_v2(device_memory(1))); });
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        CUstream other = new_stream();
        OK(cuMemsetD8Async(word, 1, 4, other));
        OK(cuStreamSynchronize(other));
    }
    freeing.join();
}

TEST(a_blocking_free_holds_up_other_threads_launches) {
    set("SIM_GPU_BLOCKING_FREE", "1");
    start();
    CUstream other = new_stream();
    Spinner spinner;
    spinner.lets_it_block_others([] { return cuMemFree_v2(device_memory(1)); },
                                 [&] { return launch(spinner.function, 1, 1, other, no_flag, no_flag); });
}

TEST(where_frees_block_so_does_unmapping_a_chunk) {
    set("SIM_GPU_BLOCKING_FREE", "1");
    start();
    CUdeviceptr word = zeroed_word(), mapped = reserve(1);
    map_new_chunk(mapped);
    CUstream other = new_stream();
    Spinner spinner;
    spinner.lets_it_block_others([&] { return cuMemUnmap(mapped, granule); },
                                 [&] { return cuMemsetD8Async(word, 0, 4, other); });
}
