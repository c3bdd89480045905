// Each test runs in a process of its own, which has not yet called cuInit.
#pragma once

#include <csignal>
#include <cstdlib>
#include <functional>
#include <string>

#include "../cuda_api.h"
#include "../simulated_gpu.h"

struct Test {
    // With a `signal`, the test passes only by dying of it, having printed `last_words`.
    Test(const char *name, void (*body)(), int signal = 0, const char *last_words = "");

    const char *name;
    void (*body)();
    int signal;
    const char *last_words;
};

#define DEFINE_TEST(name, ...)                               \
    static void name();                                      \
    static const Test name##_test(#name, name, __VA_ARGS__); \
    static void name()
#define TEST(name) DEFINE_TEST(name, 0)
#define TEST_ABORTS(name, last_words) DEFINE_TEST(name, SIGABRT, last_words)
#define TEST_CRASHES(name) DEFINE_TEST(name, SIGSEGV)

void check(bool holds, const char *what, const char *file, int line);
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == CUDA_SUCCESS)
#define REFUSED(call, error) CHECK((call) == CUDA_ERROR_##error)

inline void set(const char *setting, const char *value) { setenv(setting, value, 1); }
// A call that must wait then returns too early if it does not. No test needs the delay to pass.
inline void slow_copies() { set("SIM_GPU_COPY_DELAY_US", "30000"); }
inline uint64_t count(const char *name) { return simulated_gpu_count(name); }

// Initialises the driver, and makes the first device's context current.
CUcontext start();
// Makes another device's context current.
CUcontext use_device(CUdevice device);
CUdeviceptr device_memory(size_t size);
char *pinned_memory(size_t size, char value);
CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
CUevent new_event();
// The first byte at `address`, through the NULL stream.
char read_byte(CUdeviceptr address);

// Runs `body` in a child process, which dies with this one.
pid_t spawn(const std::function<void()> &body);
// The child's wait status, which is zero for success.
int join(pid_t child);
