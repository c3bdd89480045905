// What every call shares: the settings, the counters, the one lock, and the ways to say no.
//
// The lock guards all state. Only waits and running stream work let go of it.
// No state has a destructor that runs at exit, since streams may still be at work then.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <new>
#include <optional>
#include <system_error>

#include "cuda_api.h"

// Whether this thread's call holds up other threads' launches, copies and fills until it returns.
struct BlockingLaunch {
    bool always;
    // Set while a blocking free waits, which takes the same lock.
    static inline thread_local bool this_call;

    operator bool() const { return always || this_call; }
};

struct Settings {
    // Of the visible ones.
    int device_count;
    int compute_major, compute_minor;
    bool c2c;
    bool peer_access;
    bool peer_atomics;
    bool ipc_ignores_topology;
    bool free_while_open;
    bool blocking_free;
    bool rdma_needs_vmm;
    bool dmabuf;
    bool ipc;
    uint64_t memory;
    uint64_t copy_delay_us;
    uint64_t failing_copy;
    bool writes_ordered;
    bool can_flush;
    bool one_queue;
    BlockingLaunch blocking_launch;
    std::optional<uint64_t> seed;
    // Empty if unset.
    const char *weaken;
    unsigned resident_blocks;
};
extern Settings settings;

struct Counters {
    std::atomic<uint64_t> bytes_to_device, bytes_to_host, bytes_on_device, copies, queued_copies, flushes, ipc_opens,
        dmabuf_exports, live_allocations, live_ipc_mappings, launches, graph_launches, synchronizations,
        instructions, system_fences,
        host_accesses, initialisations, live_chunks, chunk_imports, dmabuf_pcie_exports,
        ipc_bytes_shared_by_accident;
};
extern Counters counters;

// Tells this process's driver from any other, even one with the same pid in another namespace.
extern uint64_t driver_id;

extern std::mutex driver_mutex;
using Lock = std::unique_lock<std::mutex>;

// Ends the call with an error that the documentation promises.
inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
    if (!condition) throw otherwise;
}

// Ends the process, for what a real driver leaves undefined or this one does not simulate.
[[noreturn]] __attribute__((format(printf, 1, 2))) void die(const char *format, ...);

// The caller's place for a result.
template <class T> T &out(T *pointer) {
    require(pointer != nullptr);
    return *pointer;
}

// False before cuInit, and for good in the child of a process that has called it.
bool initialized();

// Runs the body of an entry point under the lock, and turns a refusal into its result.
template <class Body> CUresult call(Body body) {
    if (!initialized()) return CUDA_ERROR_NOT_INITIALIZED;
    try {
        Lock lock(driver_mutex);
        body(lock);
        return CUDA_SUCCESS;
    } catch (CUresult refusal) {
        return refusal;
    } catch (const std::bad_alloc &) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    } catch (const std::system_error &) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
}

// A handle that is never reused, so that a destroyed one is always recognised.
template <class Handle> Handle new_handle() {
    static uintptr_t last = 0x1000;
    return reinterpret_cast<Handle>(last += 0x10);
}

template <class Map, class Unwanted> void erase_values(Map &map, Unwanted unwanted) {
    for (auto next = map.begin(); next != map.end();)
        next = unwanted(next->second) ? map.erase(next) : std::next(next);
}

inline void require_device(CUdevice device) {
    require(device >= 0 && device < settings.device_count, CUDA_ERROR_INVALID_DEVICE);
}
