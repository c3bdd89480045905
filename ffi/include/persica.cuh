// Persica from a running CUDA kernel. It needs sm_70 and C++14, and links with nothing.
//
// The host makes twins of a stream, regions, handles, chains and teams, and passes them to the kernel. Each call
// takes a scope: `Thread`, the default, or `Warp` or `Block`, where every thread of that group makes the same call.
// Between GPUs of one host, the calling threads do the work themselves. All else goes to the host's proxy.
//
//     extern "C" __global__ void send(persica::Stream stream, persica::Local from, persica::Remote to,
//                                     persica::Remote arrived, size_t len) {
//         persica::put_signal<persica::Block>(stream, from, to, len, arrived, persica::add(1));
//         persica::flush<persica::Block>(stream);
//     }
//
// Calls on one stream's twins form one queue, with the host's rules of order. A put sends what its scope wrote
// before it. Once a wait or flush returns, its scope sees the data; others do after the usual barriers. Do not
// read such data through `const __restrict__` pointers or `__ldg`, whose cache ignores fences.
//
// A call that does not wait reports nothing. Any failure fails the stream for good: it sends nothing more, its
// waits and flushes return the status, and the host's next call on it gives the whole error.
#ifndef PERSICA_CUH
#define PERSICA_CUH

#include "persica/chains.cuh"
#include "persica/teams.cuh"

namespace persica {

using Stream = persica_stream_twin;
using Local = persica_region_twin;
using Remote = persica_handle_twin;
using Chain = persica_chain_twin;
using Team = persica_gpu_team_twin;

enum class Status : unsigned {
    ok = 0,
    // A rank was lost, or has left.
    peer_gone = 1,
    timed_out = 2,
    // A twin is stale, a range does not fit, or the like.
    failed = 3,
    // This rank has left the job.
    closed = detail::status_closed,
};

// The place `bytes` further on.
inline __host__ __device__ Local at(Local place, size_t bytes) { return {place.id, place.offset + bytes}; }
inline __host__ __device__ Remote at(Remote place, size_t bytes) { return {place.id, place.offset + bytes}; }

// What an operation does to a signal.
struct Update {
    uint64_t how, value;
};
inline __device__ Update set(uint64_t value) { return {0, value}; }
inline __device__ Update add(uint64_t value) { return {1, value}; }

// What a wait wants of a signal's value, compared without sign.
struct Until {
    uint64_t how, value;
};
inline __device__ Until at_least(uint64_t value) { return {0, value}; }
inline __device__ Until at_most(uint64_t value) { return {1, value}; }
inline __device__ Until equal(uint64_t value) { return {2, value}; }
inline __device__ Until not_equal(uint64_t value) { return {3, value}; }

// What an atomic does to its word. `compare_swap` stores the operand if the word is as expected.
enum class Op : unsigned { fetch = 1, swap, compare_swap, add, bit_and, bit_or, bit_xor };

namespace detail {

template <class T> struct Same {
    using Type = T;
};

template <class Scope, class T>
__device__ Status change_as(Stream stream, Kind kind, Remote word, Op op, T operand, T expected, T *old) {
    static_assert((sizeof(T) == 4 || sizeof(T) == 8) && T(1) / 2 == 0, "an atomic acts on 32 or 64 bits of integer");
    Call call(stream, kind);
    call.request = {kind, 0, 0, 0, {}, {}, word, sizeof(T), Word(op), Word(operand), Word(expected)};
    Scope::sync();
    const unsigned status = Scope::index() == 0 ? change(call) : 0;
    if (old == nullptr) return Status::ok;
    *old = T(Scope::share(status == 0 ? call.answer : 0));
    return Status(Scope::share(status));
}

} // namespace detail

// Copies `len` bytes. The source must stay unchanged until a flush.
template <class Scope = Thread> __device__ void put(Stream stream, Local from, Remote to, size_t len) {
    detail::transfer<Scope, detail::put>(stream, from, to, len, {}, 0, 0);
}

// Fetches `len` bytes. They are there after a flush of either kind.
template <class Scope = Thread> __device__ void get(Stream stream, Remote from, Local into, size_t len) {
    detail::transfer<Scope, detail::get>(stream, into, from, len, {}, 0, 0);
}

// Updates a signal, once every earlier put of this stream to that rank is in place.
template <class Scope = Thread> __device__ void signal(Stream stream, Remote word, Update update) {
    detail::transfer<Scope, detail::signal>(stream, {}, {}, 0, word, update.how, update.value);
}

// A put and then a signal to the same rank, sent as one.
template <class Scope = Thread>
__device__ void put_signal(Stream stream, Local from, Remote to, size_t len, Remote word, Update update) {
    detail::transfer<Scope, detail::put_signal>(stream, from, to, len, word, update.how, update.value);
}

// Changes an aligned word of 32 or 64 bits, as wide as `operand`. Like a put, it is complete after a flush.
template <class Scope = Thread, class T>
__device__ void atomic(Stream stream, Remote word, Op op, T operand, typename detail::Same<T>::Type expected = 0) {
    detail::change_as<Scope, T>(stream, detail::atomic, word, op, operand, expected, nullptr);
}

// Changes a word as wide as `*old`, waits for that, and gives what the word was before.
template <class Scope = Thread, class T>
__device__ Status fetch_atomic(Stream stream, Remote word, T *old, Op op, typename detail::Same<T>::Type operand = 0,
                               typename detail::Same<T>::Type expected = 0) {
    return detail::change_as<Scope, T>(stream, detail::fetch_atomic, word, op, operand, expected, old);
}

// Starts a prepared chain. Its signals cover its own puts, and the stream's flushes wait for it.
template <class Scope = Thread> __device__ void start(Stream stream, Chain chain) {
    detail::Call call(stream, detail::start);
    call.request.local.id = chain.id;
    detail::run_chain<Scope>(call, 0, 1, [](detail::Way) { return detail::Turn::last; });
}

// Makes later puts, atomics and signals to each rank land after the earlier ones to that rank. It does not wait.
template <class Scope = Thread> __device__ void fence(Stream stream) {
    Scope::sync();
    if (Scope::index() == 0) detail::order_writes(stream);
}

// Waits until every earlier operation is complete: puts are in their targets' memory, and gets in ours.
template <class Scope = Thread> __device__ Status flush(Stream stream) {
    return Status(detail::complete<Scope>(stream, detail::flush));
}

// Waits only until the sources of earlier puts may be written again, and earlier gets have landed.
template <class Scope = Thread> __device__ Status flush_local(Stream stream) {
    return Status(detail::complete<Scope>(stream, detail::flush_local));
}

// Waits until one of this rank's signals is as wanted, and gives its value unless `value` is null.
template <class Scope = Thread>
__device__ Status wait(Stream stream, Local word, Until until, uint64_t *value = nullptr) {
    return Status(detail::wait_for<Scope>(stream, word, until.how, until.value, value));
}

// The nth such wait on a set of signals, from host or GPU, returns once all of them are n or more.
template <class Scope = Thread> __device__ Status wait_next(Stream stream, Local signals) {
    detail::Call call(stream, detail::wait_next);
    call.request.local = signals;
    return Status(detail::wait_the_long_way<Scope>(call));
}

// Waits until `condition()` is true, which only the scope's first thread calls. It reads memory by volatile loads. A
// loss or a time limit ends this wait as it does any other, and it carries out the work that its condition may depend
// on.
template <class Scope = Thread, class Condition> __device__ Status wait_for(Stream stream, Condition condition) {
    return Status(detail::wait_for_condition<Scope>(stream, condition));
}

// Collective: waits until every member has come to it. One scope of each calls it. It completes no operation.
template <class Scope = Thread> __device__ Status barrier(Team team) {
    return Status(detail::call_in_one_lane<Scope>(team, detail::barrier_call, 0, 0, 0, detail::NoTerms{}));
}

// Collective: sets each of the `count` elements of `into` to the combination of that element of all members' `from`.
// Both are in global memory, and are the same or apart. All members call it from a kernel. It suits up to some
// kilobytes.
template <class Scope = Thread, class T>
__device__ Status allreduce(Team team, const T *from, T *into, size_t count, Operator op) {
    using Element = detail::ElementOf<T>;
    if (Element::family == detail::floating && op > Operator::max) return Status::failed;
    const unsigned code = detail::code_of(sizeof(T), Element::family, op);
    // The high bit of the detail tells it from the same call on a stream, which may have more lanes.
    const detail::Word len = count * sizeof(T), what = detail::Word(code | 4096) << detail::detail_shift;
    return Status(detail::call_in_one_lane<Scope>(team, detail::allreduce_call | detail::stamp_of_len(len) | what,
                                                  detail::address_of(from), detail::address_of(into), len,
                                                  detail::CombineAs<Scope, Element>{code}));
}

} // namespace persica

#endif
