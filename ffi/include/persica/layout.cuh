// The memory that kernels share with the runtime. Part of persica.cuh: programs use nothing in here.
//
// The mailbox and the streams' rings are pinned host memory, and the state is GPU memory. Across PCIe only aligned
// loads and stores are atomic, so whatever needs a read-modify-write is in the state.
//
// This is compiled into programs, so it changes only together with `protocol`. runtime/src/gpu/layout.rs mirrors it.
#ifndef PERSICA_LAYOUT_CUH
#define PERSICA_LAYOUT_CUH

#include <stddef.h>

#include "../persica_twins.h"

namespace persica {
namespace detail {

using Word = unsigned long long;

constexpr Word protocol = 2;
constexpr unsigned job_count = 512, cell_count = 8192, unit_count = 2048, slot_count = 1 << 16;

// A signal in GPU memory. Its value is the sum of two words, since a NIC's adds and a GPU's are not atomic with
// each other. A set of them ends in `Rounds`.
struct alignas(64) Signal {
    Word by_gpus, by_nic;
};

struct Rounds {
    Word waits, unused[3];
};

// One side of a copy: planes of `rows` rows of `width` bytes at `origin`, from `column` of `row` on.
// Width 0 has no gaps.
struct Side {
    Word origin, row_pitch, plane_pitch;
    unsigned column, width, row, rows;
};

// The atomics have the numbers of `Op`.
enum Verb : Word {
    move_bytes, fetch, swap, compare_swap, add, bit_and, bit_or, bit_xor,
    set_signal, add_signal, enter_twin, erase_twin, section,
    // Above its low byte, a job with this verb has the code of a type and an operator.
    accumulate
};

// Work for any kernel of this GPU, or a step of a chain. What `operands` holds is said where each is carried out.
struct alignas(16) Job {
    Word verb, len;
    union {
        struct {
            Side to, from;
        } copy;
        Word operands[10];
    };
};

struct JobEntry {
    Word done, unused;
    Job job;
};

// What a kernel asks of the proxy when it needs an answer. Each kind uses only some of the fields.
enum Kind : Word {
    put = 1, get, signal, put_signal, start, fence, flush, flush_local, wait, wait_next, atomic, fetch_atomic,
    settle, review, give_up, enter, disagree
};

struct Request {
    // `is_retry` is set if the twins have been entered once already, and `after` is the stream's latest ticket.
    Word kind, is_retry, after, launch;
    persica_region_twin local;
    persica_handle_twin remote, word;
    Word len, how, value, expected;
};

// Each word of a reply has its top bit set and half of the value. The first has the status too.
struct alignas(16) Cell {
    Word stream, senders, timeout, deadline;
    Request request;
    Word reply[2];
};

constexpr Word top_bit = Word(1) << 63;
constexpr unsigned status_failed = 3, status_again = 254, status_closed = 255;

// A call that needs no answer is one or more units in its stream's ring. The two words may land apart, so the top
// bit of each is the parity of the ring's lap. Below that, the first has: a bit for "more follows", 3 bits of kind,
// 11 small bits, a slot and the low half of an offset.
enum class UnitKind : Word { put, get, change, start, start_rest, fence, high_bits };

struct alignas(16) Unit {
    Word first, second;
};

struct Ring {
    // `alerts` has a bit for each set of senders whose waits have a reason to end. Sets from 63 on share the last.
    alignas(128) Word taken;
    Word alerts;
    // The latest launch that has ended, of those that the host has numbered.
    Word ended;
    alignas(128) Unit units[unit_count];
};

// What host-started chains have under way within this host, which a chain that the GPU runs must not overtake.
constexpr Word puts_under_way = 1, signals_under_way = 2;

struct Mailbox {
    Word protocol_1_closed;
    // Where a kernel of another protocol says so, in every release: the stream's id and that protocol.
    Word refused_stream, refused_protocol;
    // Kernels of protocol 1 find their mailbox here, and are turned away.
    char protocol_1[(384 << 10) - 3 * sizeof(Word)];
    // `jobs_published` is all ones once the rank has left.
    Word jobs_published, jobs_done;
    alignas(128) Word chains;
    alignas(128) Word has_waiter;
    alignas(128) JobEntry jobs[job_count];
    // Each holds a ticket times `cell_count`, plus the number of a cell.
    Word doorbells[cell_count];
    Cell cells[cell_count];
};

// What this GPU knows of a twin, in the slot that the low bits of its id name. A slot is all zeros until the twin is
// entered, and no word that is in use is zero. So a reader needs no fence to tell a half-written entry.
struct alignas(64) Entry {
    // The id again, if this GPU may load and store at `address` with no more ado.
    Word direct_id, address;
    // One more than the length. The owner is twice (rank + 1), plus one for signals in GPU memory.
    Word limit, owner;
    Word id, facts;
    // How many calls are storing into guarded memory, with the top bit set once no more may begin.
    Word users;
};

enum Fact : Word {
    is_region = 1, is_handle = 2, is_chain = 4,
    is_on_gpu = 8, is_mapped = 16, takes_atomics = 32,
    // Its owner may reuse or unmap the memory as soon as it hears that this rank has let go.
    is_guarded = 64,
    // The proxy's work on it could be overtaken by this GPU's own stores.
    is_near = 128,
    // Of a chain: the proxy's part goes before the GPU's or after it, and who signals within this host.
    rest_goes_first = 256, rest_goes_last = 512, rest_signals_near = 1024, gpu_signals = 2048,
    // The region's address modulo 8 is above these.
    skew_unit = 4096
};

// A stream's entry. Its id is cleared when it fails. All else is a ticket of its ring, counted from 1.
struct alignas(64) StreamEntry {
    // This GPU's own stores wait until `hold` is complete, unless that is 0.
    Word id, hold;
    // `near` is the latest write within this host that the proxy may not have completed.
    Word ring, near;
    // `taken` is a copy of the ring's, never ahead of it, that spares most calls a trip over PCIe.
    Word tickets, taken;
    Word flushed, flushed_locally;
};

struct State {
    char protocol_1[64 << 10];
    alignas(128) Word doorbells;
    alignas(128) Word claims[job_count];
    unsigned cell_in_use[cell_count];
    alignas(64 << 10) Entry entries[slot_count];
    // For launches of several blocks: a count for each stream's slot, and as many for launches that are captured.
    unsigned finished_blocks[2 * slot_count];
};

template <class T> __device__ T *at(Word address) { return static_cast<T *>(__cvta_global_to_generic(address)); }

inline __device__ Mailbox &mailbox_of(const persica_stream_twin &stream) { return *at<Mailbox>(stream.mailbox); }
inline __device__ State &state_of(const persica_stream_twin &stream) { return *at<State>(stream.counters); }

inline __device__ Entry &entry_of(const persica_stream_twin &stream, Word id) {
    return state_of(stream).entries[id % slot_count];
}

inline __device__ StreamEntry &entry_of(const persica_stream_twin &stream) {
    return reinterpret_cast<StreamEntry &>(entry_of(stream, stream.id));
}

} // namespace detail
} // namespace persica

#endif
