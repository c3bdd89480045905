#include "harness.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <vector>

namespace {

constexpr unsigned seconds_until_hung = 120;

std::vector<const Test *> &tests() {
    static std::vector<const Test *> all;
    return all;
}

void forget_inherited_settings() {
    unsetenv("CUDA_VISIBLE_DEVICES");
    for (size_t i = 0; environ[i];) {
        std::string entry = environ[i];
        if (entry.rfind("SIM_GPU_", 0) == 0) unsetenv(entry.substr(0, entry.find('=')).c_str());
        else i++;
    }
}

bool passes(const Test &test) {
    int errors[2];
    CHECK(pipe(errors) == 0);
    pid_t child = spawn([&] {
        dup2(errors[1], STDERR_FILENO);
        test.body();
    });
    close(errors[1]);
    std::string said;
    char chunk[256];
    for (ssize_t len; (len = read(errors[0], chunk, sizeof chunk)) > 0;) said.append(chunk, len);
    close(errors[0]);

    int status = join(child);
    bool passed = test.signal ? WIFSIGNALED(status) && WTERMSIG(status) == test.signal : status == 0;
    passed &= said.find(test.last_words) != std::string::npos;
    if (passed) printf("ok      %s\n", test.name);
    else printf("FAILED  %s (wait status %#x)\n%s", test.name, status, said.c_str());
    return passed;
}

}  // namespace

Test::Test(const char *name, void (*body)(), int signal, const char *last_words)
    : name(name), body(body), signal(signal), last_words(last_words) {
    tests().push_back(this);
}

void check(bool holds, const char *what, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: expected %s\n", file, line, what);
    _exit(1);
}

CUcontext start() {
    OK(cuInit(0));
    return use_device(0);
}

CUcontext use_device(CUdevice device) {
    CUcontext context;
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

CUdeviceptr device_memory(size_t size) {
    CUdeviceptr address;
    OK(cuMemAlloc_v2(&address, size));
    return address;
}

char *pinned_memory(size_t size, char value) {
    void *pointer;
    OK(cuMemHostAlloc(&pointer, size, CU_MEMHOSTALLOC_PORTABLE));
    return static_cast<char *>(memset(pointer, value, size));
}

CUstream new_stream(unsigned flags) {
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

CUevent new_event() {
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

char read_byte(CUdeviceptr address) {
    char byte = 0;
    OK(cuMemcpyDtoH_v2(&byte, address, 1));
    return byte;
}

pid_t spawn(const std::function<void()> &body) {
    fflush(stdout);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(seconds_until_hung);
    body();
    exit(0);
}

int join(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

int main() {
    rlimit no_core_files{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_files);
    forget_inherited_settings();
    size_t passed = 0;
    for (const Test *test : tests()) passed += passes(*test);
    printf("%zu passed, %zu failed\n", passed, tests().size() - passed);
    return passed == tests().size() ? 0 : 1;
}
