// Puts, gets, signals and atomics: by the calling threads where this GPU has the memory mapped, and otherwise by the
// proxy. Part of persica.cuh.
//
// A call checks every twin against the table before it moves a byte. If one is missing or a check fails, it asks the
// proxy, which enters the twin or fails the stream with the reason.
#ifndef PERSICA_TRANSFERS_CUH
#define PERSICA_TRANSFERS_CUH

#include "proxy.cuh"

namespace persica {
namespace detail {

inline __device__ bool fits(Word offset, Word len, Word limit) { return (offset < limit) & (len < limit - offset); }

inline __device__ bool is_signal_at(Word offset, Word limit) {
    return (offset % sizeof(Signal) == 0) & ((offset | (sizeof(Signal) - 1)) < limit);
}

// Whether the twin is entered, is of that sort, and has `len` bytes at its offset.
inline __device__ __noinline__ bool find(const Call &call, const Word *twin, Word len, Fact sort, Found &found) {
    const Word entry = address_of(&entry_of(call.stream, twin[0]));
    const Pair name = load_pair<offsetof(Entry, id)>(entry), size = load_pair<offsetof(Entry, limit)>(entry);
    const Word address = load_pair(entry).second;
    found = {address == 0 ? 0 : address + twin[1], name.second, size.second, size.first};
    return name.first == twin[0] && (found.facts & sort) != 0 && found.owner != 0 &&
           (address != 0) == ((found.facts & is_mapped) != 0) && fits(twin[1], len, found.limit);
}

template <class Twin> __device__ const Word *words_of(const Twin &twin) {
    return reinterpret_cast<const Word *>(&twin);
}

inline __device__ bool has_data(Word kind) { return kind == put || kind == get || kind == put_signal; }
inline __device__ bool has_signal(Word kind) { return kind == signal || kind == put_signal; }

inline __device__ bool find_word(Call &call) {
    const Request &request = call.request;
    const Found &word = call.word;
    const Word len = has_signal(request.kind) ? sizeof(Word) : request.len;
    if (!find(call, words_of(request.word), len, is_handle, call.word)) return false;
    if (((request.word.offset + word.facts / skew_unit) & (len - 1)) != 0) return false;
    const bool is_gpu_signal = word.owner % 2 == 1;
    if (!has_signal(request.kind)) return !is_gpu_signal && request.how >= fetch && request.how <= bit_xor;
    if (request.how > 1 || (request.kind == put_signal && word.owner / 2 != call.remote.owner / 2)) return false;
    return is_gpu_signal ? is_signal_at(request.word.offset, word.limit) : (word.facts & is_on_gpu) == 0;
}

__device__ __forceinline__ bool find_all(Call &call) {
    const Request &request = call.request;
    if (!is_healthy(call.stream) || load(entry_of(call.stream).ring) == 0) return false;
    if (request.kind == start) return find(call, words_of(request.local), 0, is_chain, call.local);
    if (has_data(request.kind) && !(find(call, words_of(request.local), request.len, is_region, call.local) &&
                                    find(call, words_of(request.remote), request.len, is_handle, call.remote)))
        return false;
    return request.kind == put || request.kind == get || find_word(call);
}

// Returns `status_again` once the table has all that the call names. Any other status is the call's own: it has
// failed, or the table had no room and the proxy has carried it out.
inline __device__ unsigned resolve(Call &call) {
    unsigned status = status_again;
    while (status == status_again && !find_all(call)) {
        status = ask<Thread>(call, call.request.kind);
        call.request.is_retry = 1;
    }
    return status;
}

// Notes that the proxy has completed the stream's work within this host up to `ticket`.
inline __device__ __noinline__ void forget_near_work(StreamEntry &entry, Word ticket) {
    const Word hold = load(entry.hold), near = load(entry.near);
    if (hold <= ticket) atomicCAS(&entry.hold, hold, Word(0));
    if (near <= ticket) atomicCAS(&entry.near, near, Word(0));
}

// A store cannot be held back, so this waits for the proxy's work that it must not overtake. False on a failure.
inline __device__ bool may_store(Call &call, bool must_ask = false) {
    if (!must_ask && load(entry_of(call.stream).hold) == 0) return true;
    if (ask<Thread>(call, settle) != 0) return false;
    forget_near_work(entry_of(call.stream), call.request.after);
    return true;
}

// Keeps guarded memory from being given back to its owner. False if that has begun.
inline __device__ __noinline__ bool pin(const Call &call, Word id, Word facts) {
    if ((facts & is_guarded) == 0) return true;
    Word *const users = &entry_of(call.stream, id).users;
    if ((atomicAdd(users, Word(1)) & top_bit) == 0) return true;
    atomicAdd(users, ~Word(0));
    return false;
}

inline __device__ __noinline__ void unpin(const Call &call, Word id, Word facts) {
    if ((facts & is_guarded) == 0) return;
    complete_stores();
    atomicAdd(&entry_of(call.stream, id).users, ~Word(0));
}

inline __device__ __noinline__ bool pin_both_ends(const Call &call) {
    if (!pin(call, call.request.remote.id, call.remote.facts)) return false;
    if (pin(call, call.request.local.id, call.local.facts)) return true;
    unpin(call, call.request.remote.id, call.remote.facts);
    return false;
}

inline __device__ __noinline__ void unpin_both_ends(const Call &call) {
    unpin(call, call.request.remote.id, call.remote.facts);
    unpin(call, call.request.local.id, call.local.facts);
}

// Posts the call's units, if it has any. The flags say whether this GPU's own stores could overtake them, and
// whether they must not even without a fence.
inline __device__ void post_and_note(Call &call, bool is_near_write, bool holds_stores) {
    if (call.unit_count == 0) return;
    post(call);
    if (is_near_write) atomicMax(&entry_of(call.stream).near, call.ticket);
    if (is_near_write && holds_stores) atomicMax(&entry_of(call.stream).hold, call.ticket);
}

enum class Way : Word { finished, by_proxy, by_threads };

// How a group finds the others once it has done its share. One may have found a twin stale that another found sound.
enum class Turn : Word { early, last, last_with_gaps };

// The first step of a put, get or signal, for the first thread: chooses who moves the data.
template <class Scope> __device__ __forceinline__ Way begin_transfer(Call &call) {
    if (resolve(call) != status_again) return Way::finished;
    const Request &request = call.request;
    if (!has_data(request.kind) || request.len == 0) return Way::by_proxy;
    if (call.local.address != 0 && call.remote.address != 0 && request.len <= Scope::longest_copy &&
        may_store(call) && pin_both_ends(call)) {
        if (request.kind == get) refresh_sources();
        return Way::by_threads;
    }
    add_transfer(call);
    return Way::by_proxy;
}

// The second, for all threads: copies the `len` bytes from `skip` on.
template <class Scope> __device__ void move_part(Call &call, Word skip, Word len) {
    const Word here = Scope::share(call.local.address) + skip, there = Scope::share(call.remote.address) + skip;
    const bool is_get = call.request.kind == get;
    move_dense<Scope>(is_get ? here : there, is_get ? there : here, len);
    Scope::sync();
    if (Scope::index() == 0) unpin_both_ends(call);
}

// The last, for the first thread: signals, and posts what is the proxy's to do.
__device__ __forceinline__ void end_transfer(Call &call) {
    const Request &request = call.request;
    const bool has_units = call.unit_count > 0;
    if (has_signal(request.kind)) {
        const bool is_mine = !has_units && call.word.address != 0;
        if (is_mine && (request.how == 0 || (call.word.facts & takes_atomics) != 0) && may_store(call) &&
            pin(call, request.word.id, call.word.facts)) {
            update_signal(call.word.address, request.how != 0, request.value);
            return unpin(call, request.word.id, call.word.facts);
        }
        add_change(call, request.how != 0 ? add_signal : set_signal, false);
    }
    const Word facts = has_units ? call.remote.facts : call.word.facts;
    post_and_note(call, request.kind != get && (facts & is_near) != 0, has_units);
}

template <class Scope> __device__ void transfer_the_long_way(Call &call) {
    Way way = Way::finished;
    if (Scope::index() == 0) way = begin_transfer<Scope>(call);
    way = Way(Scope::share(Word(way)));
    if (way == Way::by_threads) move_part<Scope>(call, 0, call.request.len);
    if (way != Way::finished && Scope::index() == 0) end_transfer(call);
}

// What the short way reads of an entry.
struct Mapped {
    Word slot;
    Pair name;
    Word limit;

    __device__ Mapped(const persica_stream_twin &stream, Word id)
        : slot(stream.counters + id % slot_count * sizeof(Entry)), name(load_pair<offsetof(State, entries)>(slot)),
          limit(load(entry().limit)) {}

    __device__ const Entry &entry() const { return *at<Entry>(slot + offsetof(State, entries)); }
    __device__ bool is(Word id) const { return (name.first == id) & (name.second != 0); }
    __device__ Word address() const { return name.second; }
    // An owner fits in its word's low half.
    __device__ unsigned owner() const { return *reinterpret_cast<const volatile unsigned *>(&entry().owner); }
};

inline __device__ __noinline__ void set_operands(Call &call, Word len, Word how, Word value) {
    call.request.len = len;
    call.request.how = how;
    call.request.value = value;
}

// The short way is for a healthy stream with nothing to wait for, and memory that needs no guard. All its loads
// are under way at once.
template <class Scope, Kind kind>
__device__ void transfer(persica_stream_twin stream, persica_region_twin local, persica_handle_twin remote, Word len,
                         persica_handle_twin word, Word how, Word value) {
    // What any thread of the scope wrote before the call is what it sends.
    Scope::sync();
    Word here = 0, there = 0, flag = 0;
    bool is_short = false;
    if (Scope::index() == 0) {
        const Pair gate = load_pair<offsetof(State, entries)>(stream.counters + stream.id % slot_count * sizeof(Entry));
        is_short = (gate.first == stream.id) & (gate.second == 0) & (len <= Scope::longest_copy) & (how <= 1);
        unsigned owner = 0;
        if (kind != signal) {
            const Mapped mine(stream, local.id), theirs(stream, remote.id);
            is_short &= mine.is(local.id) & fits(local.offset, len, mine.limit);
            is_short &= theirs.is(remote.id) & fits(remote.offset, len, theirs.limit);
            here = mine.address() + local.offset;
            there = theirs.address() + remote.offset;
            if (kind == put_signal) owner = theirs.owner();
            if (kind == get) refresh_sources();
        }
        if (kind == signal || kind == put_signal) {
            const Mapped signals(stream, word.id);
            is_short &= signals.is(word.id) & is_signal_at(word.offset, signals.limit);
            is_short &= kind == signal ? signals.owner() % 2 == 1 : signals.owner() == (owner | 1);
            flag = signals.address() + word.offset;
        }
    }
    if (!Scope::share(is_short)) {
        Call call(stream, kind);
        call.request.local = local;
        call.request.remote = remote;
        call.request.word = word;
        set_operands(call, len, how, value);
        return transfer_the_long_way<Scope>(call);
    }
    if (kind != signal) {
        here = Scope::share(here);
        there = Scope::share(there);
        move_dense<Scope>(kind == get ? here : there, kind == get ? there : here, len);
        Scope::sync();
    }
    if ((kind == signal || kind == put_signal) && Scope::index() == 0) update_signal(flag, how != 0, value);
}

// An atomic, for one thread. If it fetches, the old value is the call's answer.
inline __device__ __noinline__ unsigned change(Call &call) {
    const unsigned status = resolve(call);
    if (status != status_again) return status;
    const Request &request = call.request;
    if (call.word.address != 0 && (call.word.facts & takes_atomics) != 0 && may_store(call) &&
        pin(call, request.word.id, call.word.facts)) {
        call.answer = apply(request.how, call.word.address, request.len, request.value, request.expected);
        unpin(call, request.word.id, call.word.facts);
        return 0;
    }
    // A unit has no room for a second value, and gets no reply.
    if (request.kind == fetch_atomic || request.how == compare_swap) {
        call.request.is_retry = 1;
        return ask<Thread>(call, request.kind);
    }
    add_change(call, request.how, request.len == sizeof(unsigned));
    post_and_note(call, (call.word.facts & is_near) != 0, false);
    return 0;
}

// Makes this GPU's later stores wait for the proxy's writes within this host so far.
inline __device__ void hold_for_near_work(StreamEntry &entry) {
    const Word near = load(entry.near);
    if (near != 0) atomicMax(&entry.hold, near);
}

inline __device__ __noinline__ void post_fence(Call &call) {
    hold_for_near_work(entry_of(call.stream));
    add_unit(call, UnitKind::fence, 0, 0, 0, 0);
    post(call);
}

// A fence, for one thread.
inline __device__ void order_writes(persica_stream_twin stream) {
    PERSICA_FENCE(sys, writes_in_order);
    const StreamEntry &entry = entry_of(stream);
    if (!is_healthy(stream) || load(entry.tickets) <= load(entry.flushed)) return;
    Call call(stream, fence);
    post_fence(call);
}

// Whether a flush of that kind has anything to ask of the proxy. For one thread.
inline __device__ bool flush_needs_proxy(const persica_stream_twin &stream, Kind kind) {
    const StreamEntry &entry = entry_of(stream);
    if (kind == flush) complete_stores();
    return !is_healthy(stream) || load(entry.tickets) > observe(kind == flush ? entry.flushed : entry.flushed_locally);
}

template <class Scope> __device__ unsigned flush_by_proxy(Call &call, Kind kind) {
    const unsigned status = ask<Scope>(call, kind);
    if (status == 0 && Scope::index() == 0 && call.request.after != 0) {
        StreamEntry &entry = entry_of(call.stream);
        atomicMax(&entry.flushed_locally, call.request.after);
        if (kind == flush) {
            atomicMax(&entry.flushed, call.request.after);
            forget_near_work(entry, call.request.after);
        }
    }
    return status;
}

template <class Scope> __device__ unsigned complete(persica_stream_twin stream, Kind kind) {
    Scope::sync();
    if (!Scope::share(Scope::index() == 0 && flush_needs_proxy(stream, kind))) return 0;
    Call call(stream, kind);
    return flush_by_proxy<Scope>(call, kind);
}

} // namespace detail
} // namespace persica

#endif
