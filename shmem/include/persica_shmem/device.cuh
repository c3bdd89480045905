// How kernels carry out OpenSHMEM's calls. Include <shmemx.cuh> instead. shmem/src/kernels.rs mirrors the state.
//
// A PE whose heap is mapped here is reached by loads and stores, and any other through Persica's twins.
#ifndef PERSICA_SHMEM_DEVICE_CUH
#define PERSICA_SHMEM_DEVICE_CUH

#include <stdio.h>

#include <persica.cuh>
#include <shmemx.h>

namespace persica {
namespace shmem {

struct Peer {
    Remote heap;
    char *mapped;
};

struct State {
    Team team;
    Local heap, cells;
    Remote complaint;
    char *heap_start;
    size_t heap_len;
    char *cells_start;
    const Peer *peers;
    int me, size, gpu;
};

// The cells' locks come first.
constexpr size_t cell_count = 64, cell_len = 4096;

enum Complaint : unsigned { bad_pe = 1, not_symmetric, misaligned, bad_operation, bad_team };

// Each file has its own, since without -rdc each is a module.
static __device__ State state;

static __global__ void set_state(State given) { state = given; }

inline void require(bool holds, const char *problem) {
    if (holds) return;
    fprintf(stderr, "shmemx.cuh: %s\n", problem);
    shmem_global_exit(1);
}

inline void require(cudaError_t result) { require(result == cudaSuccess, cudaGetErrorString(result)); }

static void adopt(const void *given, size_t size) {
    require(size == sizeof(State), "this program was compiled for another libshmem: compile it again");
    const State &adopted = *static_cast<const State *>(given);
    int before;
    require(cudaGetDevice(&before));
    require(cudaSetDevice(adopted.gpu));
    set_state<<<1, 1>>>(adopted);
    require(cudaGetLastError());
    require(cudaStreamSynchronize(0));
    require(cudaSetDevice(before));
}

static const struct Registration {
    Registration() { shmemx_gpu_register_(adopt); }
} registration;

inline __device__ Stream stream() { return state.team.stream; }

// The host ends the job. Meanwhile the call does nothing.
inline __device__ __noinline__ bool refuse(Complaint complaint) {
    persica::signal(stream(), state.complaint, set(complaint));
    return false;
}

inline __device__ size_t offset_of(const void *address) { return size_t(address) - size_t(state.heap_start); }

inline __device__ bool is_in_heap(const void *address, size_t len) {
    return offset_of(address) < state.heap_len && len <= state.heap_len - offset_of(address);
}

inline __device__ bool is_sound(const void *address, size_t len, int pe) {
    if (unsigned(pe) >= unsigned(state.size)) return refuse(bad_pe);
    return is_in_heap(address, len) || refuse(not_symmetric);
}

template <class T> __device__ bool is_word(const T *address, int pe) {
    return is_sound(address, sizeof(T), pe) && (offset_of(address) % sizeof(T) == 0 || refuse(misaligned));
}

inline __device__ Remote remote(const void *address, int pe) { return at(state.peers[pe].heap, offset_of(address)); }

inline __device__ char *mapped(const void *address, int pe) {
    char *const start = state.peers[pe].mapped;
    return start ? start + offset_of(address) : nullptr;
}

template <class Scope, class T> __device__ bool copy_as(char *to, const char *from, size_t len) {
    if ((size_t(to) | size_t(from) | len) % sizeof(T) != 0) return false;
    for (size_t index = Scope::index(); index < len / sizeof(T); index += Scope::size())
        reinterpret_cast<T *>(to)[index] = reinterpret_cast<const T *>(from)[index];
    return true;
}

// Unlike the runtime's copies, it takes shared and local memory too.
template <class Scope> __device__ __noinline__ void copy(char *to, const char *from, size_t len) {
    Scope::sync();
    if (!copy_as<Scope, uint4>(to, from, len) && !copy_as<Scope, uint64_t>(to, from, len) &&
        !copy_as<Scope, unsigned>(to, from, len))
        copy_as<Scope, char>(to, from, len);
    Scope::sync();
}

// Moves memory that is in no region, through a cell that is.
template <class Scope> __device__ __noinline__ void through_cell(bool is_put, char *here, Remote there, size_t len) {
    unsigned *const locks = reinterpret_cast<unsigned *>(state.cells_start);
    size_t cell = (blockIdx.x + threadIdx.x) % cell_count;
    if (Scope::index() == 0) {
        while (atomicCAS(&locks[2 * cell], 0, 1) != 0) cell = (cell + 1) % cell_count;
        __threadfence();
    }
    cell = Scope::share(cell);
    const size_t offset = 8 * cell_count + cell * cell_len;
    for (size_t done = 0; done < len; done += cell_len) {
        const size_t part = len - done < cell_len ? len - done : cell_len;
        if (is_put) copy<Scope>(state.cells_start + offset, here + done, part);
        if (is_put) persica::put<Scope>(stream(), at(state.cells, offset), at(there, done), part);
        else persica::get<Scope>(stream(), at(there, done), at(state.cells, offset), part);
        if (flush_local<Scope>(stream()) != Status::ok) break;
        if (!is_put) copy<Scope>(here + done, state.cells_start + offset, part);
    }
    if (Scope::index() != 0) return;
    __threadfence();
    atomicExch(&locks[2 * cell], 0);
}

// Says whether the arguments are sound. Unless it `waits`, the local memory is in use until a quiet.
template <class Scope>
__device__ __noinline__ bool transfer(bool is_put, const void *local, const void *symmetric, size_t len, int pe,
                                      bool waits) {
    if (len == 0) return true;
    if (!is_sound(symmetric, len, pe)) return false;
    char *const here = const_cast<char *>(static_cast<const char *>(local)), *const there = mapped(symmetric, pe);
    if (there) {
        if (!is_put) detail::refresh_sources();
        copy<Scope>(is_put ? there : here, is_put ? here : there, len);
    } else if (is_in_heap(here, len)) {
        if (is_put) persica::put<Scope>(stream(), at(state.heap, offset_of(here)), remote(symmetric, pe), len);
        else persica::get<Scope>(stream(), remote(symmetric, pe), at(state.heap, offset_of(here)), len);
        if (waits) flush_local<Scope>(stream());
    } else {
        through_cell<Scope>(is_put, here, remote(symmetric, pe), len);
    }
    return true;
}

// A length that overflows lies in no heap.
template <class T> __host__ __device__ size_t len_of(size_t count) {
    return count <= ~size_t(0) / sizeof(T) ? count * sizeof(T) : ~size_t(0);
}

template <class Scope> __device__ void order() {
    Scope::sync();
    if (Scope::index() == 0) __threadfence_system();
    fence<Scope>(stream());
}

template <class Scope> __device__ void quiet() {
    Scope::sync();
    if (Scope::index() == 0) __threadfence_system();
    flush<Scope>(stream());
}

template <size_t len> struct BitsOf { using Type = unsigned; };
template <> struct BitsOf<8> { using Type = unsigned long long; };

template <class To, class From> __device__ To bits_as(From value) {
    To bits = {};
    memcpy(&bits, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return bits;
}

template <class Bits>
__device__ __noinline__ Bits change_bits(Remote word, Op op, Bits operand, Bits expected, bool fetches) {
    Bits old = 0;
    if (fetches) fetch_atomic(stream(), word, &old, op, operand, expected);
    else atomic(stream(), word, op, operand, expected);
    return old;
}

template <bool fetches, class T> __device__ T change(const T *word, int pe, Op op, T operand = {}, T expected = {}) {
    using Bits = typename BitsOf<sizeof(T)>::Type;
    if (!is_word(word, pe)) return {};
    return bits_as<T>(change_bits(remote(word, pe), op, bits_as<Bits>(operand), bits_as<Bits>(expected), fetches));
}

template <class T> __device__ void put_one(T *dest, T value, int pe) {
    if (!is_word(dest, pe)) return;
    if (char *const there = mapped(dest, pe)) *reinterpret_cast<volatile T *>(there) = value;
    // An atomic carries its value, so it needs no cell and no wait.
    else if (sizeof(T) >= 4) change<false>(dest, pe, Op::swap, value);
    else transfer<Thread>(true, &value, dest, sizeof(T), pe, true);
}

template <class T> __device__ T get_one(const T *source, int pe) {
    T value = {};
    if (!is_word(source, pe)) return value;
    if (const char *there = mapped(source, pe)) return *reinterpret_cast<const volatile T *>(there);
    if (sizeof(T) >= 4) return change<true>(source, pe, Op::fetch);
    transfer<Thread>(false, &value, source, sizeof(T), pe, true);
    return value;
}

inline __device__ bool is_signal(const uint64_t *signal, int operation, int pe) {
    return is_word(signal, pe) &&
           (operation == SHMEM_SIGNAL_SET || operation == SHMEM_SIGNAL_ADD || refuse(bad_operation));
}

inline __device__ void update(uint64_t *signal, uint64_t value, int operation, int pe) {
    if (!is_signal(signal, operation, pe)) return;
    if (operation == SHMEM_SIGNAL_SET) put_one(signal, value, pe);
    else change<false>(signal, pe, Op::add, value);
}

template <class Scope>
__device__ __noinline__ void put_and_signal(void *dest, const void *source, size_t len, uint64_t *signal,
                                            uint64_t value, int operation, int pe, bool waits) {
    if (!is_signal(signal, operation, pe) || !transfer<Scope>(true, source, dest, len, pe, false)) return;
    order<Scope>();
    if (Scope::index() == 0) update(signal, value, operation, pe);
    if (waits && !mapped(signal, pe)) flush_local<Scope>(stream());
}

template <class T> __device__ bool compares(T value, int comparison, T wanted) {
    switch (comparison) {
    case SHMEM_CMP_EQ: return value == wanted;
    case SHMEM_CMP_NE: return value != wanted;
    case SHMEM_CMP_GT: return value > wanted;
    case SHMEM_CMP_GE: return value >= wanted;
    case SHMEM_CMP_LT: return value < wanted;
    case SHMEM_CMP_LE: return value <= wanted;
    default: return !refuse(bad_operation);
    }
}

// Gives the value that ended the wait, to the scope's first thread.
template <class Scope, class T> __device__ T wait_until(const T *variable, int comparison, T wanted) {
    T seen = {};
    if (is_word(variable, state.me))
        wait_for<Scope>(stream(),
                        [&] { return compares(seen = *const_cast<const volatile T *>(variable), comparison, wanted); });
    return seen;
}

template <class T> __device__ int test(const T *variable, int comparison, T wanted) {
    if (!is_word(variable, state.me)) return 1;
    const bool holds = compares(T(*const_cast<const volatile T *>(variable)), comparison, wanted);
    if (holds) detail::refresh_sources();
    return holds;
}

template <class Scope> __device__ int sync(shmem_team_t team) {
    return team == SHMEM_TEAM_WORLD ? int(barrier<Scope>(state.team)) : !refuse(bad_team);
}

template <class Scope> __device__ void barrier_all() {
    quiet<Scope>();
    sync<Scope>(SHMEM_TEAM_WORLD);
}

template <class Scope, class T>
__device__ int reduce(shmem_team_t team, T *dest, const T *source, size_t count, Operator op) {
    if (team != SHMEM_TEAM_WORLD) return !refuse(bad_team);
    if (count != 0 && (!is_word(dest, state.me) || !is_word(source, state.me) ||
                       !is_sound(dest, len_of<T>(count), state.me) || !is_sound(source, len_of<T>(count), state.me)))
        return 1;
    return int(allreduce<Scope>(state.team, source, dest, count, op));
}

} // namespace shmem
} // namespace persica

#endif
