// Start-up, settings, counters and error texts.
#include "driver.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <charconv>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string_view>

#include "context.h"
#include "simulated_gpu.h"
#include "topology.h"

Settings settings;
Counters counters;
uint64_t driver_id;
std::mutex driver_mutex;

namespace {

enum class Phase { fresh, ready, forked };
std::atomic<Phase> phase{Phase::fresh};

std::string_view environment(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

uint64_t number(const char *name, uint64_t fallback, uint64_t most = UINT64_MAX) {
    std::string_view text = environment(name);
    if (text.empty()) return fallback;
    uint64_t value = 0;
    auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end() || value > most)
        die("%s is \"%s\": give a whole number up to %" PRIu64, name, text.data(), most);
    return value;
}

void read_compute_capability() {
    const char *text = environment("SIM_GPU_COMPUTE_CAPABILITY").data();
    char rest;
    if (sscanf(*text ? text : "9.0", "%2d.%1d%c", &settings.compute_major, &settings.compute_minor, &rest) != 2 ||
        settings.compute_major < 1)
        die("SIM_GPU_COMPUTE_CAPABILITY is \"%s\": give one such as 8.0", text);
}

void read_settings() {
    read_compute_capability();
    settings.c2c = number("SIM_GPU_C2C", 0, 1);
    settings.peer_access = number("SIM_GPU_PEER_ACCESS", 1, 1);
    settings.peer_atomics = number("SIM_GPU_PEER_ATOMICS", 1, 1);
    settings.ipc_ignores_topology = number("SIM_GPU_IPC_IGNORES_TOPOLOGY", 0, 1);
    settings.free_while_open = number("SIM_GPU_FREE_WHILE_OPEN", 0, 1);
    settings.blocking_free = number("SIM_GPU_BLOCKING_FREE", 0, 1);
    settings.rdma_needs_vmm = number("SIM_GPU_RDMA_NEEDS_VMM", 0, 1);
    settings.dmabuf = number("SIM_GPU_DMABUF", 1, 1);
    settings.ipc = number("SIM_GPU_IPC", 1, 1);
    settings.memory = number("SIM_GPU_MEMORY", 16ull << 30);
    settings.copy_delay_us = number("SIM_GPU_COPY_DELAY_US", 0, UINT32_MAX);
    settings.failing_copy = number("SIM_GPU_FAIL_COPY", 0);
    settings.can_flush = number("SIM_GPU_CAN_FLUSH", 1, 1);
    settings.one_queue = number("SIM_GPU_ONE_QUEUE", 0, 1);
    settings.blocking_launch.always = number("SIM_GPU_BLOCKING_LAUNCH", 0, 1);
    if (!environment("SIM_GPU_SEED").empty()) settings.seed = number("SIM_GPU_SEED", 0);
    settings.weaken = strdup(environment("SIM_GPU_WEAKEN").data());
    settings.resident_blocks = unsigned(number("SIM_GPU_RESIDENT_BLOCKS", 16, 1024));
    if (settings.resident_blocks == 0) die("SIM_GPU_RESIDENT_BLOCKS is \"0\": give 1 or more");

    std::string_view ordering = environment("SIM_GPU_WRITES_ORDERING");
    if (!ordering.empty() && ordering != "none" && ordering != "owner")
        die("SIM_GPU_WRITES_ORDERING is \"%s\": give none or owner", ordering.data());
    settings.writes_ordered = ordering != "none";
}

void refuse_calls_after_fork() {
    pthread_atfork([] { driver_mutex.lock(); }, [] { driver_mutex.unlock(); },
                   [] {
                       phase = Phase::forked;
                       driver_mutex.unlock();
                   });
}

// The real driver keeps a thread of this name and several descriptors until the process ends.
bool leave_a_thread_and_descriptors() {
    int ends[2];
    if (eventfd(0, EFD_CLOEXEC) < 0 || pipe2(ends, O_CLOEXEC) != 0) return false;
    auto idle = [](void *) -> void * {
        for (;;) pause();
    };
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, nullptr, idle, nullptr) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (started) pthread_setname_np(thread, "cuda00001400006");
    return started;
}

CUresult start_driver() {
    read_settings();
    auto installed = unsigned(number("SIM_GPU_COUNT", 1, max_devices));
    if (CUresult refusal = choose_visible_gpus(installed, getenv("CUDA_VISIBLE_DEVICES"))) return refusal;
    if (!leave_a_thread_and_descriptors()) return CUDA_ERROR_OPERATING_SYSTEM;
    std::random_device random("/dev/urandom");
    driver_id = uint64_t(random()) << 32 | random();
    refuse_calls_after_fork();
    phase = Phase::ready;
    return CUDA_SUCCESS;
}

struct Description {
    const char *name, *text;
};

Description describe(CUresult result) {
    switch (result) {
#define X(name, value, text) \
    case name: return {#name, text};
        CUDA_RESULTS(X)
#undef X
    }
    return {};
}

CUresult give_text(const char **place, const char *text) {
    if (place) *place = text;
    return place && text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

bool initialized() { return phase == Phase::ready; }

void die(const char *format, ...) {
    char message[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "simulated GPU: %s\n", message);
    abort();
}

CUresult cuInit(unsigned flags) {
    if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
    counters.initialisations++;
    static const CUresult started = start_driver();
    if (started != CUDA_SUCCESS) return started;
    return initialized() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int *version) {
    if (!version) return CUDA_ERROR_INVALID_VALUE;
    *version = 12000;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **name) { return give_text(name, describe(result).name); }

CUresult cuGetErrorString(CUresult result, const char **text) {
    return give_text(text, describe(result).text);
}

uint64_t simulated_gpu_count(const char *name) {
    const std::pair<std::string_view, const std::atomic<uint64_t> &> known[] = {
        {"bytes_to_device", counters.bytes_to_device},
        {"bytes_to_host", counters.bytes_to_host},
        {"bytes_on_device", counters.bytes_on_device},
        {"copies", counters.copies},
        {"queued_copies", counters.queued_copies},
        {"flushes", counters.flushes},
        {"ipc_opens", counters.ipc_opens},
        {"dmabuf_exports", counters.dmabuf_exports},
        {"live_allocations", counters.live_allocations},
        {"live_ipc_mappings", counters.live_ipc_mappings},
        {"launches", counters.launches},
        {"graph_launches", counters.graph_launches},
        {"synchronizations", counters.synchronizations},
        {"instructions", counters.instructions},
        {"system_fences", counters.system_fences},
        {"host_accesses", counters.host_accesses},
        {"initialisations", counters.initialisations},
        {"live_chunks", counters.live_chunks},
        {"chunk_imports", counters.chunk_imports},
        {"dmabuf_pcie_exports", counters.dmabuf_pcie_exports},
        {"ipc_bytes_shared_by_accident", counters.ipc_bytes_shared_by_accident},
    };
    for (const auto &[known_name, counter] : known)
        if (known_name == name) return counter;
    die("there is no counter named \"%s\": tests/doubles/cuda/README.md lists them", name);
}
