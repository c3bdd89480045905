// How a call reaches the proxy, which is the runtime on the host. Part of persica.cuh.
//
// A call that needs no answer posts units in its stream's ring. One that does fills a cell and rings a doorbell
// that all streams share. The proxy takes every doorbell at once, so a stream that is held up holds up no other.
#ifndef PERSICA_PROXY_CUH
#define PERSICA_PROXY_CUH

#include "jobs.cuh"

namespace persica {
namespace detail {

inline __device__ bool is_healthy(const persica_stream_twin &stream) { return load(entry_of(stream).id) == stream.id; }

inline __device__ void add_unit(Call &call, UnitKind kind, Word small, Word id, Word offset, Word second) {
    const Word first = Word(kind) << 59 | small << 48 | id % slot_count << 32 | unsigned(offset);
    call.units[call.unit_count++] = {first, second};
}

// The first unit has the bits of the second's offsets and length that it has no room for, if there are any.
inline __device__ __noinline__ void add_transfer(Call &call) {
    const Request &request = call.request;
    const Word here = request.local.offset, there = request.remote.offset, len = request.len;
    if ((here | there) >> 32 != 0 || len >> 26 != 0)
        add_unit(call, UnitKind::high_bits, 0, 0, here >> 32, len >> 26 << 32 | there >> 32);
    add_unit(call, request.kind == get ? UnitKind::get : UnitKind::put, len % 2048, request.local.id, here,
             len / 2048 % 32768 << 48 | request.remote.id % slot_count << 32 | unsigned(there));
}

// The small bits are the value's top bit, the verb, and whether the word has only 32 bits.
inline __device__ __noinline__ void add_change(Call &call, Word verb, bool is_narrow) {
    const persica_handle_twin word = call.request.word;
    const Word value = call.request.value;
    if (word.offset >> 32 != 0) add_unit(call, UnitKind::high_bits, 0, 0, word.offset >> 32, 0);
    add_unit(call, UnitKind::change, value >> 63 | verb << 1 | is_narrow << 5, word.id, word.offset, value & ~top_bit);
}

inline __device__ __noinline__ void draw_tickets(Call &call) {
    call.ticket = atomicAdd(&entry_of(call.stream).tickets, Word(call.unit_count)) + call.unit_count;
}

// Writes the call's units into the ring, unless that has no room yet. A stream that has failed drops them.
inline __device__ __noinline__ bool write_units(Call &call) {
    const Word ring = load(entry_of(call.stream).ring);
    if (ring == 0 || !is_healthy(call.stream)) return true;
    if (call.ticket > load(entry_of(call.stream).taken) + unit_count) {
        const Word taken = load(at<Ring>(ring)->taken);
        atomicMax(&entry_of(call.stream).taken, taken);
        if (call.ticket > taken + unit_count) {
            store(mailbox_of(call.stream).has_waiter, 1);
            return false;
        }
    }
    PERSICA_FENCE(sys, sources_before_request);
#pragma unroll 1
    for (unsigned i = 0; i < call.unit_count; i++) {
        const unsigned place = unsigned(call.ticket) - call.unit_count + i;
        const unsigned lap = ~place / unit_count % 2, more = i + 1 < call.unit_count;
        store_pair(&at<Ring>(ring)->units[place % unit_count], Word(2 * lap + more) << 62 | call.units[i].first,
                   Word(lap) << 63 | call.units[i].second);
    }
    return true;
}

// Posts the call's units. One thread calls it.
inline __device__ void post(Call &call) {
    draw_tickets(call);
    work_until<Thread, write_units>(call);
    call.unit_count = 0;
}

inline __device__ __noinline__ bool fill_cell(Call &call) {
    call.cell = (call.cell + 61) % cell_count;
    if (atomicCAS(&state_of(call.stream).cell_in_use[call.cell], 0u, 1u) != 0) return false;
    call.request.after = is_healthy(call.stream) ? load(entry_of(call.stream).tickets) : 0;
    Cell &cell = mailbox_of(call.stream).cells[call.cell];
    store_pair(&cell.stream, call.stream.id, call.stream.senders);
    store_pair(&cell.timeout, call.stream.timeout, call.stream.deadline);
    store_pair(&cell.request, call.question, call.request.is_retry);
#pragma unroll 1
    for (unsigned i = 2; i < sizeof(Request) / sizeof(Word); i += 2)
        store_pair(&cell.request.kind + i, (&call.request.kind)[i], (&call.request.kind)[i + 1]);
    store_pair(cell.reply, 0, 0);
    call.request.launch = 0;
    return true;
}

inline __device__ __noinline__ void ring_doorbell(Call &call) {
    const Word ticket = atomicAdd(&state_of(call.stream).doorbells, Word(1)) + 1;
    PERSICA_FENCE(sys, request_before_doorbell);
    store(mailbox_of(call.stream).doorbells[ticket % cell_count], ticket * cell_count + call.cell);
}

inline __device__ __noinline__ bool take_reply(Call &call) {
    const Pair reply = load_pair(address_of(mailbox_of(call.stream).cells[call.cell].reply));
    if ((reply.first & reply.second & top_bit) == 0) return false;
    PERSICA_FENCE(sys, data_after_reply);
    atomicExch(&state_of(call.stream).cell_in_use[call.cell], 0u);
    call.answer = reply.second << 32 | unsigned(reply.first);
    call.status = reply.first >> 32 & 0xff;
    return true;
}

// False if the runtime speaks another protocol, which it is then told.
inline __device__ __noinline__ bool begin_asking(Call &call, Word kind) {
    if (call.stream.senders >> 32 != protocol) {
        store(mailbox_of(call.stream).refused_protocol, protocol);
        store(mailbox_of(call.stream).refused_stream, call.stream.id);
        return false;
    }
    call.question = unsigned(kind);
    call.cell = unsigned(load(state_of(call.stream).doorbells)) + Block::index();
    return true;
}

// Asks about the call, and waits for the reply. Every thread gets its status, and the first its value too.
template <class Scope> __device__ unsigned ask(Call &call, Word kind) {
    if (!begin_asking(call, kind)) return status_failed;
    if (!work_until<Scope, fill_cell>(call)) return status_closed;
    if (Scope::index() == 0) ring_doorbell(call);
    if (!work_until<Scope, take_reply>(call)) return status_closed;
    return unsigned(Scope::share(call.status));
}

} // namespace detail
} // namespace persica

#endif
