// What the probes of bench/gpu-goals share. Each times with another library what `persica bench` times.
//
//     PROBE RANKS ITERATIONS [BYTES...]
//
// It forks into one or two ranks, and rank n takes GPU n. Rank 0 prints a line for each test: its name, its size and
// its median. A sample is a batch of ITERATIONS with one synchronisation. Wrong bytes make the status 1.
#ifndef PROBE_CUH
#define PROBE_CUH

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define REQUIRE(condition) require(condition, #condition)
#define CUDA(call) require_cuda(call, #call)

inline void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "the probe failed at %s\n", what);
    _exit(EXIT_FAILURE);
}

inline void require_cuda(cudaError_t error, const char *what) {
    if (error != cudaSuccess) fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
    require(error == cudaSuccess, what);
}

// The operations of an iteration of `persica bench rate`.
constexpr unsigned window = 256;

// A rank's GPU memory. The signal has its cache line to itself.
struct Boxes {
    uint64_t signal;
    alignas(128) uint64_t inbox[window];
    uint64_t outbox[window];
};

// Host memory that both ranks see.
struct Board {
    pthread_barrier_t barrier;
    unsigned char notes[2][256];
};

struct Rank {
    int me = 0, peer = 0, count = 0;
    uint64_t iterations = 0;
    cudaStream_t stream = nullptr;
    Board *board = nullptr;
    pid_t child = 0;

    bool serves() const { return me == 0; }
    void meet() const { pthread_barrier_wait(&board->barrier); }

    // Collective: the value that `owner` passes.
    template <class T> T value_of(int owner, T mine) const {
        static_assert(sizeof(T) <= sizeof board->notes[0], "a note is too long");
        memcpy(board->notes[me], &mine, sizeof mine);
        meet();
        memcpy(&mine, board->notes[owner], sizeof mine);
        meet();
        return mine;
    }
};

// Rank 0 would otherwise wait for ever for a rank that has failed.
inline void end_if_child_failed(int, siginfo_t *child, void *) {
    if (child->si_code != CLD_EXITED || child->si_status != 0) _exit(EXIT_FAILURE);
}

// It forks first, since a child cannot use CUDA once its parent has.
inline Rank start(int argc, char **argv) {
    Rank rank;
    REQUIRE(argc >= 3);
    rank.count = atoi(argv[1]);
    rank.iterations = strtoull(argv[2], nullptr, 10);
    REQUIRE((rank.count == 1 || rank.count == 2) && rank.iterations > 0);

    void *board = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(board != MAP_FAILED);
    rank.board = static_cast<Board *>(board);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&rank.board->barrier, &shared, rank.count);

    if (rank.count == 2) {
        struct sigaction action = {};
        action.sa_sigaction = end_if_child_failed;
        action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP;
        sigaction(SIGCHLD, &action, nullptr);
        rank.child = fork();
        REQUIRE(rank.child >= 0);
        if (rank.child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
        rank.me = rank.child == 0;
        rank.peer = 1 - rank.me;
    }
    CUDA(cudaSetDevice(rank.me));
    CUDA(cudaStreamCreateWithFlags(&rank.stream, cudaStreamNonBlocking));
    return rank;
}

// The exit status.
inline int finish(const Rank &rank) {
    int status = 0;
    if (rank.child > 0) REQUIRE(waitpid(rank.child, &status, 0) == rank.child);
    return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

// The median seconds of an iteration. `enqueue(first, end)` enqueues those iterations, of which `end` is left out.
template <class Enqueue> double time_batches(const Rank &rank, uint64_t iterations, Enqueue enqueue) {
    constexpr int warm_up = 2, timed = 11;
    std::vector<double> samples;
    for (int batch = 0; batch < warm_up + timed; batch++) {
        const auto started = std::chrono::steady_clock::now();
        enqueue(batch * iterations, (batch + 1) * iterations);
        CUDA(cudaGetLastError());
        CUDA(cudaStreamSynchronize(rank.stream));
        const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
        if (batch >= warm_up) samples.push_back(took.count() / iterations);
    }
    std::sort(samples.begin(), samples.end());
    return samples[timed / 2];
}

inline uint64_t word_of(int sender, size_t index) { return (2 * index + sender + 1) * 0x9e3779b97f4a7c15; }

// Collective: clears the signal and the inbox, times the batches, and checks that `words` words have arrived.
template <class Enqueue> double time_checked(const Rank &rank, Boxes *boxes, unsigned words, Enqueue enqueue) {
    Boxes copy = {};
    for (unsigned index = 0; index < window; index++) copy.outbox[index] = word_of(rank.me, index);
    CUDA(cudaMemcpy(boxes, &copy, sizeof copy, cudaMemcpyHostToDevice));
    CUDA(cudaDeviceSynchronize());
    rank.meet();
    const double seconds = time_batches(rank, rank.iterations, enqueue);
    rank.meet();
    CUDA(cudaMemcpy(&copy, boxes, sizeof copy, cudaMemcpyDeviceToHost));
    for (unsigned index = 0; index < window; index++)
        REQUIRE(copy.inbox[index] == (index < words ? word_of(rank.peer, index) : 0));
    return seconds;
}

// A ping-pong of one word, in microseconds a hop. A lone rank answers nothing.
template <class Enqueue> void time_latency(const Rank &rank, const char *test, Boxes *boxes, Enqueue enqueue) {
    const double seconds = time_checked(rank, boxes, 1, enqueue);
    if (rank.serves()) printf("%s 8 %.6g\n", test, seconds * 1e6 / rank.count);
}

// Windows of one-word puts from rank 0 to rank 1, in millions a second.
template <class Enqueue> void time_rate(const Rank &rank, Boxes *boxes, Enqueue enqueue) {
    if (rank.count < 2) return;
    const double seconds = time_checked(rank, boxes, rank.serves() ? 0 : window, [&](uint64_t first, uint64_t end) {
        if (rank.serves()) enqueue(first, end);
    });
    if (rank.serves()) printf("kernel-rate 8 %.6g\n", window / seconds / 1e6);
}

#endif
