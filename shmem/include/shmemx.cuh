// OpenSHMEM from CUDA kernels and on streams, on the addresses of `shmemx_gpu_malloc`. It needs sm_70 and C++14.
// docs/openshmem.md lists the calls, beside NVSHMEM's.
//
// A kernel's thread calls them by their usual names. With `shmemx_` and `_warp` or `_block`, every thread of that group
// makes the same call. With `shmemx_` and `_on_stream`, the host enqueues it.
#ifndef PERSICA_SHMEMX_CUH
#define PERSICA_SHMEMX_CUH

#include "persica_shmem/streams.cuh"

// Names that end in an underscore are not for programs.
#define SHMEMX_ persica::shmem
// shmem.h has declared these for both sides. The host's are libshmem's.
#define SHMEMX_THREAD_ inline SHMEM_API_
// The templates are compiled only where they are called.
#define SHMEMX_GROUP_ template <int = 0> __device__
#define SHMEMX_STREAM_ template <class Scope = persica::Block>

#define SHMEMX_BITWISE_TYPES_(X) \
    X(unsigned int, uint) X(unsigned long, ulong) X(unsigned long long, ulonglong) X(int32_t, int32) X(int64_t, int64) \
    X(uint32_t, uint32) X(uint64_t, uint64)
#define SHMEMX_ATOMIC_TYPES_(X) \
    SHMEMX_BITWISE_TYPES_(X) X(int, int) X(long, long) X(long long, longlong) X(size_t, size) X(ptrdiff_t, ptrdiff)
#define SHMEMX_WORD_TYPES_(X) \
    SHMEMX_ATOMIC_TYPES_(X) X(float, float) X(double, double)
#define SHMEMX_TYPES_(X) \
    SHMEMX_WORD_TYPES_(X) X(char, char) X(signed char, schar) X(short, short) X(unsigned char, uchar) \
    X(unsigned short, ushort) X(int8_t, int8) X(int16_t, int16) X(uint8_t, uint8) X(uint16_t, uint16)

// The arguments are the head of each definition, its scope, how its names start and end, and the types of a pointer
// and of what is counted.
#define SHMEMX_TRANSFERS_(HEAD, Scope, put, get, end, T, Item, waits) \
    HEAD void put##end(T *dest, const T *source, size_t count, int pe) { \
        SHMEMX_::transfer<Scope>(true, source, dest, SHMEMX_::len_of<Item>(count), pe, waits); \
    } \
    HEAD void get##end(T *dest, const T *source, size_t count, int pe) { \
        SHMEMX_::transfer<Scope>(false, dest, source, SHMEMX_::len_of<Item>(count), pe, waits); \
    } \
    HEAD void put##_signal##end(T *dest, const T *source, size_t count, uint64_t *word, uint64_t value, int how, \
                                int pe) { \
        SHMEMX_::put_and_signal<Scope>(dest, source, SHMEMX_::len_of<Item>(count), word, value, how, pe, waits); \
    }
#define SHMEMX_STREAM_TRANSFERS_(put_, get_, end, T, Item, waits) \
    SHMEMX_STREAM_ void put_##end(T *dest, const T *source, size_t count, int pe, cudaStream_t stream) { \
        const size_t len = SHMEMX_::len_of<Item>(count); \
        SHMEMX_::enqueue<Scope>({SHMEMX_::Step::put, dest, source, len, pe, waits, 0, 0, 0}, stream); \
    } \
    SHMEMX_STREAM_ void get_##end(T *dest, const T *source, size_t count, int pe, cudaStream_t stream) { \
        const size_t len = SHMEMX_::len_of<Item>(count); \
        SHMEMX_::enqueue<Scope>({SHMEMX_::Step::get, dest, source, len, pe, waits, 0, 0, 0}, stream); \
    } \
    SHMEMX_STREAM_ void put_##_signal##end(T *dest, const T *source, size_t count, uint64_t *word, uint64_t value, \
                                           int how, int pe, cudaStream_t stream) { \
        const size_t len = SHMEMX_::len_of<Item>(count); \
        SHMEMX_::enqueue<Scope>({SHMEMX_::Step::put_signal, dest, source, len, pe, waits, word, value, how}, stream); \
    }
#define SHMEMX_EXTENDED_TRANSFERS_(put, get, T, Item) \
    SHMEMX_TRANSFERS_(SHMEMX_GROUP_, persica::Warp, put, get, _warp, T, Item, true) \
    SHMEMX_TRANSFERS_(SHMEMX_GROUP_, persica::Warp, put, get, _nbi_warp, T, Item, false) \
    SHMEMX_TRANSFERS_(SHMEMX_GROUP_, persica::Block, put, get, _block, T, Item, true) \
    SHMEMX_TRANSFERS_(SHMEMX_GROUP_, persica::Block, put, get, _nbi_block, T, Item, false) \
    SHMEMX_STREAM_TRANSFERS_(put, get, _on_stream, T, Item, true) \
    SHMEMX_STREAM_TRANSFERS_(put, get, _nbi_on_stream, T, Item, false)
#define SHMEMX_THREAD_TRANSFERS_(put, get, T, Item) \
    SHMEMX_TRANSFERS_(SHMEMX_THREAD_, persica::Thread, put, get, , T, Item, true) \
    SHMEMX_TRANSFERS_(SHMEMX_THREAD_, persica::Thread, put, get, _nbi, T, Item, false)

#define SHMEMX_REDUCTION_(HEAD, Scope, name, T, op) \
    HEAD int name(shmem_team_t team, T *dest, const T *source, size_t count) { \
        return SHMEMX_::reduce<Scope>(team, dest, source, count, persica::Operator::op); \
    }
#define SHMEMX_THREAD_REDUCTION_(name, T, op) \
    SHMEMX_REDUCTION_(SHMEMX_THREAD_, persica::Thread, shmem_##name, T, op)
#define SHMEMX_EXTENDED_REDUCTION_(name, T, op) \
    SHMEMX_REDUCTION_(SHMEMX_GROUP_, persica::Warp, shmemx_##name##_warp, T, op) \
    SHMEMX_REDUCTION_(SHMEMX_GROUP_, persica::Block, shmemx_##name##_block, T, op) \
    template <class Element = T> \
    int shmemx_##name##_on_stream(shmem_team_t team, T *dest, const T *source, size_t count, cudaStream_t stream) { \
        return SHMEMX_::enqueue_reduction<Element>(team, dest, source, count, persica::Operator::op, stream); \
    }
#define SHMEMX_REDUCTIONS_(EACH, T, N) \
    EACH(N##_sum_reduce, T, sum) EACH(N##_prod_reduce, T, product) EACH(N##_min_reduce, T, min) \
    EACH(N##_max_reduce, T, max)

#define SHMEMX_EACH_(T, N) \
    SHMEMX_EXTENDED_TRANSFERS_(shmemx_##N##_put, shmemx_##N##_get, T, T) \
    SHMEMX_REDUCTIONS_(SHMEMX_EXTENDED_REDUCTION_, T, N)
SHMEMX_TYPES_(SHMEMX_EACH_)
#undef SHMEMX_EACH_
SHMEMX_EXTENDED_TRANSFERS_(shmemx_putmem, shmemx_getmem, void, char)

SHMEMX_GROUP_ void shmemx_barrier_all_warp() { SHMEMX_::barrier_all<persica::Warp>(); }
SHMEMX_GROUP_ void shmemx_barrier_all_block() { SHMEMX_::barrier_all<persica::Block>(); }
SHMEMX_GROUP_ void shmemx_sync_all_warp() { SHMEMX_::sync<persica::Warp>(SHMEM_TEAM_WORLD); }
SHMEMX_GROUP_ void shmemx_sync_all_block() { SHMEMX_::sync<persica::Block>(SHMEM_TEAM_WORLD); }
SHMEMX_GROUP_ void shmemx_signal_op(uint64_t *word, uint64_t value, int how, int pe) {
    SHMEMX_::update(word, value, how, pe);
}

#define SHMEMX_EACH_(name, verb) \
    SHMEMX_STREAM_ void name(cudaStream_t stream) { \
        SHMEMX_::enqueue<Scope>({SHMEMX_::Step::verb, 0, 0, 0, 0, true, 0, 0, 0}, stream); \
    }
SHMEMX_EACH_(shmemx_quiet_on_stream, quiet)
SHMEMX_EACH_(shmemx_sync_all_on_stream, sync)
SHMEMX_EACH_(shmemx_barrier_all_on_stream, barrier)
#undef SHMEMX_EACH_

SHMEMX_STREAM_ void shmemx_signal_op_on_stream(uint64_t *word, uint64_t value, int how, int pe, cudaStream_t stream) {
    SHMEMX_::enqueue<Scope>({SHMEMX_::Step::signal, 0, 0, 0, pe, true, word, value, how}, stream);
}
SHMEMX_STREAM_ void shmemx_signal_wait_until_on_stream(uint64_t *word, int how, uint64_t value, cudaStream_t stream) {
    SHMEMX_::enqueue<Scope>({SHMEMX_::Step::wait, 0, 0, 0, 0, true, word, value, how}, stream);
}

#ifdef __CUDA_ARCH__
extern "C" {

SHMEMX_THREAD_ int shmem_my_pe() { return SHMEMX_::state.me; }
SHMEMX_THREAD_ int shmem_n_pes() { return SHMEMX_::state.size; }
SHMEMX_THREAD_ void *shmem_ptr(const void *dest, int pe) {
    const bool exists = unsigned(pe) < unsigned(shmem_n_pes()) && SHMEMX_::is_in_heap(dest, 1);
    return exists ? SHMEMX_::mapped(dest, pe) : nullptr;
}
SHMEMX_THREAD_ void shmem_fence() { SHMEMX_::order<persica::Thread>(); }
SHMEMX_THREAD_ void shmem_quiet() { SHMEMX_::quiet<persica::Thread>(); }
SHMEMX_THREAD_ void shmem_barrier_all() { SHMEMX_::barrier_all<persica::Thread>(); }
SHMEMX_THREAD_ int shmem_team_sync(shmem_team_t team) { return SHMEMX_::sync<persica::Thread>(team); }
SHMEMX_THREAD_ void shmem_sync_all() { shmem_team_sync(SHMEM_TEAM_WORLD); }
SHMEMX_THREAD_ uint64_t shmem_signal_fetch(const uint64_t *word) {
    const uint64_t value = SHMEMX_::get_one(word, shmem_my_pe());
    persica::detail::refresh_sources();
    return value;
}
SHMEMX_THREAD_ uint64_t shmem_signal_wait_until(uint64_t *word, int how, uint64_t value) {
    return SHMEMX_::wait_until<persica::Thread>(word, how, value);
}
SHMEMX_THREAD_TRANSFERS_(shmem_putmem, shmem_getmem, void, char)

#define SHMEMX_EACH_(T, N) \
    SHMEMX_THREAD_ void shmem_##N##_p(T *dest, T value, int pe) { SHMEMX_::put_one(dest, value, pe); } \
    SHMEMX_THREAD_ T shmem_##N##_g(const T *source, int pe) { return SHMEMX_::get_one(source, pe); } \
    SHMEMX_THREAD_TRANSFERS_(shmem_##N##_put, shmem_##N##_get, T, T) \
    SHMEMX_REDUCTIONS_(SHMEMX_THREAD_REDUCTION_, T, N)
SHMEMX_TYPES_(SHMEMX_EACH_)
#undef SHMEMX_EACH_

#define SHMEMX_ATOMIC_(T, N, fetching, plain, op) \
    SHMEMX_THREAD_ T shmem_##N##_atomic##fetching(T *dest, T value, int pe) { \
        return SHMEMX_::change<true>(dest, pe, persica::Op::op, value); \
    } \
    SHMEMX_THREAD_ void shmem_##N##_atomic##plain(T *dest, T value, int pe) { \
        SHMEMX_::change<false>(dest, pe, persica::Op::op, value); \
    }

#define SHMEMX_EACH_(T, N) \
    SHMEMX_ATOMIC_(T, N, _swap, _set, swap) \
    SHMEMX_THREAD_ T shmem_##N##_atomic_fetch(const T *source, int pe) { \
        return SHMEMX_::change<true>(source, pe, persica::Op::fetch); \
    }
SHMEMX_WORD_TYPES_(SHMEMX_EACH_)
#undef SHMEMX_EACH_

#define SHMEMX_EACH_(T, N) \
    SHMEMX_ATOMIC_(T, N, _fetch_add, _add, add) \
    SHMEMX_THREAD_ T shmem_##N##_atomic_fetch_inc(T *dest, int pe) { \
        return shmem_##N##_atomic_fetch_add(dest, 1, pe); \
    } \
    SHMEMX_THREAD_ void shmem_##N##_atomic_inc(T *dest, int pe) { shmem_##N##_atomic_add(dest, 1, pe); } \
    SHMEMX_THREAD_ T shmem_##N##_atomic_compare_swap(T *dest, T expected, T value, int pe) { \
        return SHMEMX_::change<true>(dest, pe, persica::Op::compare_swap, value, expected); \
    } \
    SHMEMX_THREAD_ void shmem_##N##_wait_until(T *variable, int how, T value) { \
        SHMEMX_::wait_until<persica::Thread>(variable, how, value); \
    } \
    SHMEMX_THREAD_ int shmem_##N##_test(T *variable, int how, T value) { return SHMEMX_::test(variable, how, value); }
SHMEMX_ATOMIC_TYPES_(SHMEMX_EACH_)
#undef SHMEMX_EACH_

#define SHMEMX_EACH_(T, N) \
    SHMEMX_ATOMIC_(T, N, _fetch_and, _and, bit_and) \
    SHMEMX_ATOMIC_(T, N, _fetch_or, _or, bit_or) \
    SHMEMX_ATOMIC_(T, N, _fetch_xor, _xor, bit_xor)
SHMEMX_BITWISE_TYPES_(SHMEMX_EACH_)
#undef SHMEMX_EACH_

} // extern "C"
#endif

#endif
