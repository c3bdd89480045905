// Weak memory: what PTX's model forbids never happens, and what it allows happens soon.
#include "kernels/litmus.h"

#include <sys/mman.h>

#include <atomic>
#include <numeric>

#include "launching.h"

namespace {

// A missing order has to show within so many rounds.
constexpr unsigned rounds = 60;

CUfunction litmus(const char *name) { return kernel(name, load_text(sample_ptx("litmus"))); }

template <class T> T *shared_with_children() {
    void *memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return static_cast<T *>(memory);
}

// Sleeps between looks, as a process that shares its core would.
void await_count(unsigned &word, unsigned count) {
    while (std::atomic_ref(word) < count) std::this_thread::sleep_for(std::chrono::microseconds(20));
}

void play_on_the_cpu(Channel &channel, Part part, unsigned words) {
    for (unsigned round = 1; round <= rounds; round++) {
        if (part == sender) {
            await_count(channel.received, round - 1);
            // The receiver gets back to its wait first.
            std::this_thread::sleep_for(std::chrono::microseconds(300));
            std::fill_n(channel.data, words, round);
            std::atomic_ref(channel.sent) = round;
        } else {
            await_count(channel.sent, round);
            for (unsigned i = 0; i < words; i++) channel.stale[0] += std::atomic_ref(channel.data[i]) != round;
            std::atomic_ref(channel.received) = round;
        }
    }
}

enum class Route { block_to_block, gpu_to_cpu, cpu_to_gpu, process_to_process };

struct Trial {
    const char *kernel;
    Route route;
    unsigned words = litmus_threads;
    unsigned blocks = 1;
    bool launches_each_round = false;
};

void play_on_a_gpu(const Trial &trial, Channel *channel, Part part) {
    start();
    CUfunction function = litmus(trial.kernel);
    if (trial.route == Route::block_to_block) {
        CUdeviceptr on_gpu = device_memory(sizeof *channel);
        OK(cuMemsetD8_v2(on_gpu, 0, sizeof *channel));
        run(function, 2, litmus_threads, on_gpu, sender, Rounds{1, rounds, trial.words});
        OK(cuMemcpyDtoH_v2(channel, on_gpu, sizeof *channel));
        return;
    }
    OK(cuMemHostRegister_v2(channel, sizeof *channel, CU_MEMHOSTREGISTER_DEVICEMAP));
    const unsigned step = trial.launches_each_round ? 1 : rounds;
    for (unsigned first = 1; first <= rounds; first += step)
        run(function, trial.blocks, litmus_threads, channel, part, Rounds{first, first + step - 1, trial.words});
}

unsigned stale_words(const Trial &trial, unsigned seed, const char *weakened) {
    set("SIM_GPU_SEED", std::to_string(seed).c_str());
    set("SIM_GPU_WEAKEN", weakened);
    Channel *channel = shared_with_children<Channel>();
    auto play = [&](Part part) {
        bool is_on_cpu = trial.route == (part == sender ? Route::cpu_to_gpu : Route::gpu_to_cpu);
        if (is_on_cpu) play_on_the_cpu(*channel, part, trial.words);
        else if (part == sender || trial.route != Route::block_to_block) play_on_a_gpu(trial, channel, part);
    };
    pid_t sending = spawn([&] { play(sender); }), receiving = spawn([&] { play(receiver); });
    CHECK(join(sending) == 0 && join(receiving) == 0 && channel->received == rounds);
    unsigned stale = std::accumulate(channel->stale, channel->stale + litmus_threads, 0u);
    fprintf(stderr, "%s with seed %u, less \"%s\": %u stale words\n", trial.kernel, seed, weakened, stale);
    return stale;
}

// Whether the other side gets a core in time is luck, so there is more than one try.
void expect_stale_words(const Trial &trial, const char *weakened = "") {
    unsigned seed = 1;
    while (stale_words(trial, seed, weakened) == 0) CHECK(++seed <= 5);
}

void expect_to_need(const Trial &trial, std::initializer_list<const char *> labels) {
    for (unsigned seed : {1, 2}) CHECK(stale_words(trial, seed, "") == 0);
    for (const char *label : labels) expect_stale_words(trial, label);
}

unsigned rounds_with_both_loads_early(const char *weakened) {
    set("SIM_GPU_SEED", "1");
    set("SIM_GPU_WEAKEN", weakened);
    start();
    CUfunction function = litmus("store_buffering");
    unsigned both_early = 0, *words = pinned<unsigned>(4), *seen = pinned<unsigned>(2);
    for (unsigned round = 0; round < 200; round++) {
        words[0] = words[2] = 0;
        run(function, 2, 1, words, seen);
        both_early += !seen[0] && !seen[1];
    }
    return both_early;
}

}  // namespace

TEST(a_message_between_blocks_needs_each_of_its_orders) {
    expect_to_need({"at_gpu_scope", Route::block_to_block}, {"gather", "release", "acquire", "spread"});
    expect_to_need({"by_fences_and_an_atomic", Route::block_to_block}, {"release", "acquire"});
}

TEST(a_message_to_the_cpu_needs_a_release) {
    expect_to_need({"at_system_scope", Route::gpu_to_cpu}, {"gather", "release"});
}

TEST(a_message_from_the_cpu_needs_an_acquire) {
    expect_to_need({"at_system_scope", Route::cpu_to_gpu}, {"acquire", "spread"});
}

TEST(a_message_between_processes_needs_both_whatever_its_length) {
    for (unsigned words : {1u, longest_message})
        expect_to_need({"at_system_scope", Route::process_to_process, words}, {"release", "acquire"});
}

TEST(a_kernel_for_each_message_hides_nothing) {
    expect_to_need({"at_system_scope", Route::process_to_process, 2, 1, true}, {"release", "acquire"});
}

TEST(an_order_reaches_no_further_than_its_scope) {
    expect_stale_words({"at_block_scope", Route::block_to_block});
    expect_stale_words({"at_gpu_scope", Route::gpu_to_cpu});
    expect_stale_words({"at_gpu_scope", Route::cpu_to_gpu});
}

TEST(a_release_takes_along_what_its_thread_has_acquired) {
    expect_to_need({"through_a_relay", Route::gpu_to_cpu, 32, 2}, {"gather", "release", "relay"});
}

TEST(a_load_cannot_pass_a_store_over_a_fence) { CHECK(rounds_with_both_loads_early("") == 0); }

TEST(a_load_can_pass_a_store) { CHECK(rounds_with_both_loads_early("between") > 0); }

TEST(a_word_never_tears_or_goes_back_and_its_last_value_arrives) {
    set("SIM_GPU_SEED", "1");
    start();
    CUfunction count_up = litmus("count_up"), watch = litmus("watch_count");
    CUdeviceptr word = zeroed_word(), faults = zeroed_word();
    OK(launch(watch, 3, 40, new_stream(), word, 20000, faults));
    OK(launch(count_up, 1, 1, new_stream(), word, 20000));
    OK(cuCtxSynchronize());
    CHECK(read_word(faults) == 0);
}

TEST(even_a_weak_store_lands_in_the_end) {
    set("SIM_GPU_SEED", "1");
    start();
    Flag word = pinned<unsigned>(), released = pinned<unsigned>();
    OK(launch(litmus("store_weakly_and_wait"), 1, 1, nullptr, word, released));
    await(word);
    *released = 1;
    OK(cuCtxSynchronize());
}

TEST(a_lock_holds_under_weak_memory) {
    set("SIM_GPU_SEED", "1");
    start();
    CUdeviceptr sum = zeroed_word();
    run("lock_and_add", 5, 40, zeroed_word(), sum);
    CHECK(read_word(sum) == 200);
}

TEST(the_first_load_of_a_word_can_be_stale) {
    set("SIM_GPU_SEED", "1");
    set("SIM_GPU_WEAKEN", "acquire");
    start();
    CUfunction function = litmus("at_system_scope");
    Channel zeros{};
    CUdeviceptr channel = device_memory(sizeof zeros);
    OK(cuMemcpyHtoD_v2(channel, &zeros, sizeof zeros));
    OK(cuCtxSynchronize());
    OK(launch(function, 1, 1, new_stream(), channel, receiver, Rounds{1, 1, 4}));
    // Nothing tells when the kernel has begun.
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    const unsigned ones[] = {1, 1, 1, 1};
    OK(cuMemcpyHtoD_v2(channel, ones, sizeof ones));
    OK(cuMemcpyHtoD_v2(channel + offsetof(Channel, sent), ones, sizeof *ones));
    OK(cuCtxSynchronize());
    CHECK(read_word(channel + offsetof(Channel, stale)) > 0);
}
