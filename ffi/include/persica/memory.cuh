// Ordered accesses, copies, signals and atomics on memory that this GPU reaches. Part of persica.cuh.
#ifndef PERSICA_MEMORY_CUH
#define PERSICA_MEMORY_CUH

#include "layout.cuh"
#include "scope.cuh"

// Each ordering is named for its purpose. The tests take them away one at a time, by that name.
#define PERSICA_FENCE(scope, purpose) asm volatile("fence.acq_rel." #scope "; // order: " #purpose ::: "memory")

namespace persica {
namespace detail {

// Volatile accesses are relaxed at system scope.
inline __device__ Word load(const Word &word) { return *static_cast<const volatile Word *>(&word); }
inline __device__ void store(Word &word, Word value) { *static_cast<volatile Word *>(&word) = value; }

struct Pair {
    Word first, second;
};

// The two words that begin `offset` bytes after the aligned `address`. Each is atomic, and the pair is not.
template <size_t offset = 0> __device__ Pair load_pair(Word address) {
    Pair pair;
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2+%3];"
                 : "=l"(pair.first), "=l"(pair.second)
                 : "l"(address), "n"(offset)
                 : "memory");
    return pair;
}

inline __device__ Word address_of(const void *global) { return __cvta_generic_to_global(global); }

inline __device__ void store_pair(void *place, Word first, Word second) {
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(address_of(place)), "l"(first), "l"(second)
                 : "memory");
}

// Reads a flag, and with it all that its writer had written before. It costs no fence.
inline __device__ Word observe(const Word &flag) {
    Word value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1]; // order: data_after_flag"
                 : "=l"(value)
                 : "l"(address_of(&flag))
                 : "memory");
    return value;
}

// Puts this thread's earlier stores in place, and those that it has seen at a barrier.
inline __device__ void complete_stores() { PERSICA_FENCE(sys, stores_complete); }

// Keeps later loads from reading what this multiprocessor has cached of memory that other ranks write.
inline __device__ void refresh_sources() { PERSICA_FENCE(sys, fresh_sources); }

inline __device__ Word nanoseconds() {
    Word now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

inline __device__ void update_signal(Word address, bool adds, Word value) {
    PERSICA_FENCE(sys, puts_before_signal);
    if (adds) asm volatile("red.relaxed.sys.global.add.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
    else store_pair(at<Signal>(address), value, 0);
}

inline __device__ Word read_signal(Word address) {
    const Signal &signal = *at<Signal>(address);
    return observe(signal.by_gpus) + observe(signal.by_nic);
}

template <class T> __device__ T apply(Word verb, T *word, T operand, T expected) {
    switch (verb) {
    case swap: return atomicExch_system(word, operand);
    case compare_swap: return atomicCAS_system(word, expected, operand);
    case add: return atomicAdd_system(word, operand);
    case bit_and: return atomicAnd_system(word, operand);
    case bit_or: return atomicOr_system(word, operand);
    case bit_xor: return atomicXor_system(word, operand);
    default: return atomicOr_system(word, T(0));
    }
}

inline __device__ Word apply(Word verb, Word address, Word len, Word operand, Word expected) {
    if (len == sizeof(Word)) return apply<Word>(verb, at<Word>(address), operand, expected);
    return apply<unsigned>(verb, at<unsigned>(address), unsigned(operand), unsigned(expected));
}

// A group copies `len` bytes in pieces of type `T`. `to` and `from` give the address of a byte.
template <class Scope, class T, class Size, class To, class From> __device__ void move_as(Size len, To to, From from) {
    // A load from another GPU or the host takes about a microsecond, so each thread keeps several under way.
    constexpr unsigned depth = 4;
    const Size step = Scope::size() * sizeof(T);
#pragma unroll 1
    for (Size byte = Scope::index() * sizeof(T); byte < len; byte += depth * step) {
        T pieces[depth] = {};
        for (unsigned i = 0; i < depth; i++)
            if (byte + i * step < len) pieces[i] = *at<T>(from(byte + i * step));
        for (unsigned i = 0; i < depth; i++)
            if (byte + i * step < len) *at<T>(to(byte + i * step)) = pieces[i];
    }
}

// The same, in the widest pieces that `bits`, all addresses and sizes taken together, allow.
template <class Scope, class Size, class To, class From> __device__ void move(Word bits, Size len, To to, From from) {
    if (bits % 16 == 0) move_as<Scope, uint4>(len, to, from);
    else if (bits % 8 == 0) move_as<Scope, Word>(len, to, from);
    else if (bits % 4 == 0) move_as<Scope, unsigned>(len, to, from);
    else if (bits % 2 == 0) move_as<Scope, unsigned short>(len, to, from);
    else move_as<Scope, unsigned char>(len, to, from);
}

struct Dense {
    Word start;
    __device__ Word operator()(Word byte) const { return start + byte; }
};

template <class Scope> __device__ __noinline__ void move_together(Word to, Word from, Word len) {
    // Odd bytes at either end do not slow down the bytes between them.
    while (len > 0) {
        const Word head = (0 - to) % 16;
        const Word part = len < 16 ? len : head != 0 ? head : len - len % 16;
        move<Scope>(to | from | part, part, Dense{to}, Dense{from});
        to += part;
        from += part;
        len -= part;
    }
}

template <class T> __device__ bool move_piece(Word &to, Word &from, unsigned &len) {
    if (len < sizeof(T) || unsigned(to | from) % sizeof(T) != 0) return false;
    *at<T>(to) = *at<T>(from);
    to += sizeof(T);
    from += sizeof(T);
    len -= sizeof(T);
    return true;
}

// One piece at a time: more would cost registers in every kernel that makes a call in `Thread` scope.
inline __device__ void move_alone(Word to, Word from, unsigned len) {
#pragma unroll 1
    while (move_piece<uint4>(to, from, len) || move_piece<Word>(to, from, len) || move_piece<unsigned>(to, from, len) ||
           move_piece<unsigned short>(to, from, len) || move_piece<unsigned char>(to, from, len)) {}
}

// `len` is at most the scope's longest copy.
template <class Scope> __device__ void move_dense(Word to, Word from, Word len) {
    if (len == sizeof(Word) && (to | from) % sizeof(Word) == 0) {
        if (Scope::index() == 0) *at<Word>(to) = *at<Word>(from);
    } else if (Scope::is_alone) {
        move_alone(to, from, unsigned(len));
    } else {
        move_together<Scope>(to, from, len);
    }
}

// The runtime keeps a job's length and shape small enough for 32-bit division.
inline __device__ Word address_in(const Side &side, unsigned byte) {
    if (side.width == 0) return side.origin + byte;
    const unsigned position = side.column + byte, row = side.row + position / side.width;
    return side.origin + row / side.rows * side.plane_pitch + row % side.rows * side.row_pitch + position % side.width;
}

inline __device__ Word bits_of(const Side &side) {
    return side.origin | side.column | side.width | side.row_pitch | side.plane_pitch;
}

// One thread's way through a job: the bytes that are done, and the next run of them with no gap on either side.
struct Run {
    Word to, from;
    unsigned done, len;
};

// The address at which the run begins on one side. Its length is cut to the end of that row.
inline __device__ __noinline__ Word locate(const Side &side, Run &run) {
    if (side.width != 0) run.len = min(run.len, side.width - (side.column + run.done) % side.width);
    return address_in(side, run.done);
}

inline __device__ __noinline__ void move_run(Run &run) {
    run.done += run.len;
    move_alone(run.to, run.from, run.len);
}

// `job` gives the job again each time, so that no register holds it across the calls.
template <class GetJob> __device__ void move_job_alone(GetJob job, Run &run) {
    for (run.done = 0; (run.len = unsigned(job().len) - run.done) != 0; move_run(run)) {
        run.to = locate(job().copy.to, run);
        run.from = locate(job().copy.from, run);
    }
}

template <class Scope> __device__ __noinline__ void move_job_together(const Job &job) {
    const Side to = job.copy.to, from = job.copy.from;
    const unsigned len = unsigned(job.len);
    if (to.width == 0 && from.width == 0) return move_together<Scope>(to.origin, from.origin, len);
    move<Scope>(
        len | bits_of(to) | bits_of(from), len, [&](unsigned byte) { return address_in(to, byte); },
        [&](unsigned byte) { return address_in(from, byte); });
}

} // namespace detail
} // namespace persica

#endif
