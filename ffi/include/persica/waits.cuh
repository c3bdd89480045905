// Waits for signals and conditions. Part of persica.cuh.
//
// The proxy watches a signal in host memory, and replies. One in GPU memory is read where it is, and the proxy is
// asked only when the wait may have to fail.
#ifndef PERSICA_WAITS_CUH
#define PERSICA_WAITS_CUH

#include "transfers.cuh"

namespace persica {
namespace detail {

// `how` is that of `Until`.
inline __device__ bool holds(Word value, Word how, Word wanted) {
    return how == 0 ? value >= wanted : how == 1 ? value <= wanted : how == 2 ? value == wanted : value != wanted;
}

// A wait for a member of a team names that member's signals as the remote place. Nothing alerts it if the member has
// failed or dropped the team, so it asks now and then.
inline __device__ Word until_next_review(const Call &call, Word left) {
    constexpr Word longest_ns = 250000000;
    return call.request.remote.id != 0 ? min(left, longest_ns) : left;
}

inline __device__ void start_clock(Call &call) {
    call.watch.since = nanoseconds();
    // Only the proxy knows how far off a deadline is.
    call.watch.due = call.stream.deadline != ~Word(0) ? 0 : until_next_review(call, call.stream.timeout);
}

// Begins the watch if the call names sound signals of this GPU.
inline __device__ __noinline__ bool begin_watch(Call &call) {
    Watch &watch = call.watch;
    Request &request = call.request;
    const Found &signals = call.local;
    if (!is_healthy(call.stream) || !find(call, words_of(request.local), 0, is_region, call.local)) return false;
    if (signals.address == 0 || signals.owner % 2 == 0 || request.how > 3) return false;
    watch.next = signals.address;
    if (request.kind == wait) {
        if (!is_signal_at(request.local.offset, signals.limit)) return false;
        watch.end = watch.next + sizeof(Signal);
    } else {
        if (request.local.offset % sizeof(Signal) != 0) return false;
        watch.end = watch.next - request.local.offset + signals.limit - 1 - sizeof(Rounds);
        request.value = atomicAdd(&at<Rounds>(watch.end)->waits, Word(1)) + 1;
    }
    start_clock(call);
    return true;
}

inline __device__ __noinline__ bool has_arrived(Call &call, unsigned looks) {
    Watch &watch = call.watch;
    while (watch.next < watch.end && looks > 0) {
        watch.value = read_signal(watch.next);
        if (holds(watch.value, call.request.how, call.request.value)) watch.next += sizeof(Signal);
        else looks--;
    }
    return watch.next >= watch.end;
}

inline __device__ __noinline__ bool may_have_to_end(const Call &call) {
    const persica_stream_twin &stream = call.stream;
    const Word ring = load(entry_of(stream).ring);
    store(mailbox_of(stream).has_waiter, 1);
    return ring == 0 || !is_healthy(stream) ||
           load(entry_of(stream, call.request.local.id).id) != call.request.local.id ||
           nanoseconds() - call.watch.since >= call.watch.due ||
           (load(at<Ring>(ring)->alerts) >> min(unsigned(stream.senders), 63u) & 1) != 0;
}

// Says whether what is waited for has come, after at most so many looks.
using Look = bool (*)(Call &, unsigned);

template <Look has_come> __device__ bool has_news(Call &call) {
    // A look at the host takes a microsecond, in which the signal goes unseen. These take about twenty.
    constexpr unsigned looks = 32;
    return has_come(call, looks) || may_have_to_end(call);
}

template <class Scope, Look has_come> __device__ unsigned keep_watch(Call &call) {
    Watch &watch = call.watch;
    for (bool must_end = false;;) {
        if (!must_end && !work_until<Scope, has_news<has_come>>(call)) return status_closed;
        // After the proxy has named a reason to end, so a signal sent before a departure is never missed.
        if (Scope::share(Scope::index() == 0 && has_come(call, 1))) break;
        if (Scope::index() == 0) {
            call.request.len = nanoseconds() - watch.since;
            call.request.expected = watch.value;
        }
        const unsigned status = ask<Scope>(call, must_end ? give_up : review);
        if (status != 0) return status;
        // The answer is the time that is left.
        must_end = Scope::share(call.answer) == 0;
        if (Scope::index() == 0)
            watch.due = call.request.len + min(until_next_review(call, call.answer), ~call.request.len);
    }
    call.answer = watch.value;
    return 0;
}

// The first thread gets the signal's value as the call's answer.
template <class Scope> __device__ __noinline__ unsigned wait_the_long_way(Call &call) {
    for (;;) {
        if (Scope::share(Scope::index() == 0 && begin_watch(call))) return keep_watch<Scope, has_arrived>(call);
        const unsigned status = ask<Scope>(call, call.request.kind);
        if (status != status_again) return status;
        call.request.is_retry = 1;
    }
}

template <class Scope>
__device__ unsigned wait_for(persica_stream_twin stream, persica_region_twin word, Word how, Word wanted,
                             uint64_t *value) {
    Word seen = 0;
    bool is_there = false;
    if (Scope::index() == 0) {
        const Mapped signals(stream, word.id);
        if (is_healthy(stream) & signals.is(word.id) & (signals.owner() % 2 == 1) & (how <= 3) &
            is_signal_at(word.offset, signals.limit)) {
            seen = read_signal(signals.address() + word.offset);
            is_there = holds(seen, how, wanted);
        }
    }
    unsigned status = 0;
    if (!Scope::share(is_there)) {
        Call call(stream, wait);
        call.request.local = word;
        call.request.how = how;
        call.request.value = wanted;
        status = wait_the_long_way<Scope>(call);
        seen = status == 0 ? call.answer : 0;
    }
    if (value != nullptr) *value = Scope::share(seen);
    return status;
}

// The watch's `next` is the condition's address.
template <class Condition> __device__ __noinline__ bool is_met(Call &call, unsigned looks) {
    while (looks-- > 0)
        if ((*reinterpret_cast<const Condition *>(call.watch.next))()) return true;
    return false;
}

template <class Scope, class Condition>
__device__ __noinline__ unsigned watch_condition(Call &call, const Condition condition) {
    call.watch.next = reinterpret_cast<Word>(&condition);
    call.watch.value = 0;
    start_clock(call);
    return keep_watch<Scope, is_met<Condition>>(call);
}

template <class Scope, class Condition>
__device__ unsigned wait_for_condition(persica_stream_twin stream, Condition condition) {
    unsigned status = 0;
    if (!Scope::share(Scope::index() == 0 && condition())) {
        Call call(stream, wait);
        status = watch_condition<Scope>(call, condition);
    }
    if (Scope::index() == 0) refresh_sources();
    Scope::sync();
    return status;
}

} // namespace detail
} // namespace persica

#endif
