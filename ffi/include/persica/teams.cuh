// Collective calls of a team on GPUs. Part of persica.cuh. runtime/src/gpu/team.rs mirrors its structures.
//
// A call runs in lanes, each of which talks only with the same lane of the other members. A lane goes through rounds.
// In each it writes a slot in every member's inbox, signals, waits for all the others, and reads its own slots. So it
// is never more than one round ahead of anyone, and two sets of slots need no credit.
//
// A slot's header has a piece of the input right before it. A long reduction or broadcast has a second phase, in which
// the result for the previous round's piece follows the header.
#ifndef PERSICA_TEAMS_CUH
#define PERSICA_TEAMS_CUH

#include "waits.cuh"

namespace persica {
namespace detail {

constexpr unsigned max_lanes = 32, line = 128, everyone = ~0u, nobody = ~0u - 1;
constexpr Word listed = ~Word(0);

struct Member {
    // Both are 0 unless both are mapped.
    Word workspace, signals;
    Word workspace_id, signals_id, rank, is_far;
};

// The members follow it, and then the inbox and the outbox.
struct alignas(512) Workspace {
    Word me, size, longest_piece, inbox, outbox, signals, signals_id;
    // How many rounds each lane has had, and how many lanes of this launch have ended.
    Word rounds[max_lanes];
    unsigned ended_lanes;

    __device__ const Member &member(unsigned number) const {
        return reinterpret_cast<const Member *>(this + 1)[number];
    }
};

struct Range {
    Word address, len;
};

// A buffer, as one block for each member. With a step of 0, each is the whole of it.
struct Blocks {
    Word address, len, step;
    const Word *starts;
    unsigned only, unused;

    // At most `piece` bytes of a member's block, from `skip` on.
    __device__ Range part(unsigned member, Word skip, Word piece) const {
        const Word start = step == listed ? starts[member] : min(member * step, len);
        const Word end = step == listed ? starts[member + 1] : step == 0 ? len : min(start + step, len);
        return {address + start + skip, skip < end - start ? min(piece, end - start - skip) : 0};
    }

    __device__ Range used_part(unsigned member, Word skip, Word piece) const {
        return only == everyone || only == member ? part(member, skip, piece) : Range{0, 0};
    }
};

struct Plan {
    Blocks from, into;
    Word stamp, longest, piece;
    // Whose pieces make this member's result: everyone's combined, or one member's. With nobody, they are only copied.
    unsigned source;
    // Who gets those results in a second phase. With nobody, they go straight to the output.
    unsigned gatherer;

    // Then each member knows only its own lengths.
    __device__ bool is_pairwise() const { return from.step == listed && into.step == listed; }
};

// The numbers of `Kind` and the bits of `Stamp` in runtime/src/control/teams/call.rs.
enum CallKind : Word { barrier_call = 0, allreduce_call = 2 };
constexpr unsigned detail_shift = 35;

inline __device__ Word stamp_of_len(Word len) {
    constexpr Word long_len = 1 << 30;
    return (len < long_len ? len : long_len | len % (long_len - 35)) << 4;
}

inline __device__ Word stamp_for(const Plan &plan, const Blocks &side, unsigned member) {
    return plan.is_pairwise() ? plan.stamp | stamp_of_len(side.starts[member + 1] - side.starts[member]) : plan.stamp;
}

inline __device__ Word padded(Word len) { return (len + 15) / 16 * 16; }

inline __device__ __noinline__ bool hold_the_long_way(const persica_stream_twin &stream, Word id, Fact sort) {
    for (Call call(stream, enter);;) {
        const Pair name = load_pair<offsetof(Entry, id)>(address_of(&entry_of(stream, id)));
        if (is_healthy(stream) && name.first == id && name.second != 0 && pin(call, id, name.second)) return true;
        if (sort == is_region) call.request.local.id = id;
        else call.request.remote.id = id;
        if (ask<Thread>(call, enter) != status_again) return false;
    }
}

inline __device__ __noinline__ void let_go_the_long_way(const persica_stream_twin &stream, Word id) {
    const Pair name = load_pair<offsetof(Entry, id)>(address_of(&entry_of(stream, id)));
    if (name.first == id) unpin(Call(stream, enter), id, name.second);
}

// Runs `work` if all `count` twins are alive, and keeps their memory meanwhile. The first `regions` of them are
// regions, and the others handles. An id of 0 names none.
template <class Scope, class IdOf, class Work>
__device__ unsigned while_held(const persica_stream_twin &stream, unsigned count, unsigned regions, IdOf id_of,
                               Work work) {
    unsigned next = Scope::index();
    bool has_pinned = false;
    for (; next < count; next += Scope::size()) {
        const Word id = id_of(next);
        if (id == 0 || (is_healthy(stream) & (load(entry_of(stream, id).direct_id) == id))) continue;
        has_pinned = true;
        if (!hold_the_long_way(stream, id, next < regions ? is_region : is_handle)) break;
    }
    unsigned status;
    if (Scope::all(next >= count)) status = work();
    else if ((status = complete<Scope>(stream, flush_local)) == 0) status = status_failed;
    Scope::sync();
    for (unsigned held = Scope::index(); has_pinned && held < min(next, count); held += Scope::size())
        if (id_of(held) != 0) let_go_the_long_way(stream, id_of(held));
    return status;
}

inline __device__ __noinline__ void put_slot(const persica_gpu_team_twin team, const Member to, Word from, Word offset,
                                             Word len, Word signal_offset, Word round) {
    transfer<Thread, put_signal>(team.stream, {team.id, from}, {to.workspace_id, offset}, len,
                                 {to.signals_id, signal_offset}, to.is_far, to.is_far ? 1 : round);
}

// One lane's part in a call. Its steps are out of line: otherwise nvcc 12.0 never finishes optimizing it.
template <class Scope> struct Lane {
    const persica_gpu_team_twin &team;
    const Plan &plan;
    const Workspace &space;
    const unsigned number, me, size;
    const Word piece, pitch;
    Word round;
    // The result of the previous round's piece, if there is a second phase.
    Range result = {0, 0};

    __device__ Lane(const persica_gpu_team_twin &team, const Plan &plan, unsigned number)
        : team(team), plan(plan), space(*at<Workspace>(team.address)), number(number), me(unsigned(space.me)),
          size(unsigned(space.size)), piece(min(plan.piece, space.longest_piece)),
          pitch(2 * space.longest_piece + line), round(load(space.rounds[number])) {}

    // Where, in a box, this round's slot for a member has its header.
    __device__ Word header(unsigned member) const {
        return ((2 * number + round % 2) * size + member) * pitch + space.longest_piece;
    }
    __device__ Word header_from(unsigned member) const { return team.address + space.inbox + header(member); }
    __device__ Word header_to(unsigned member) const {
        const Word mapped = space.member(member).workspace;
        return mapped != 0 ? mapped + space.inbox + header(me) : team.address + space.outbox + header(member);
    }
    __device__ Word signal_of(unsigned member) const { return Word(number * size + member) * sizeof(Signal); }

    __device__ Word result_len_for(unsigned member) const {
        return plan.gatherer == member || (plan.gatherer == everyone && plan.source != member) ? result.len : 0;
    }

    __device__ __noinline__ void send(Word skip) const {
        // Each starts at another member, so that they do not all write to one at once.
#pragma unroll 1
        for (unsigned turn = 1; turn <= size; turn++) {
            const unsigned member = me + turn < size ? me + turn : me + turn - size;
            const Range part = plan.from.used_part(member, skip, piece);
            const Word to = header_to(member), result_len = result_len_for(member);
            if (part.len != 0) move_together<Scope>(to - padded(part.len), part.address, part.len);
            if (result_len != 0) move_together<Scope>(to + line, result.address, result_len);
        }
        Scope::sync();
#pragma unroll 1
        for (unsigned member = Scope::index(); member < size; member += Scope::size()) {
            const Member &to = space.member(member);
            store_pair(at<Pair>(header_to(member)), stamp_for(plan, plan.from, member), plan.longest);
            if (member == me) continue;
            if (to.signals != 0) {
                update_signal(to.signals + signal_of(me), false, round);
                continue;
            }
            const Word before = padded(plan.from.used_part(member, skip, piece).len),
                       result_len = result_len_for(member);
            put_slot(team, to, space.outbox + header(member) - before, space.inbox + header(me) - before,
                     before + (result_len != 0 ? line + result_len : sizeof(Pair)), signal_of(me), round);
        }
    }

    __device__ __noinline__ unsigned wait_for_all() const {
        // For a moment each thread watches a member of its own, which is quickest when all come at once.
        bool have_come = true;
        for (unsigned member = Scope::index(); member < size && have_come; member += Scope::size())
            for (unsigned looks = 32;
                 member != me && have_come && read_signal(space.signals + signal_of(member)) < round;)
                have_come = --looks > 0;
        if (Scope::all(have_come)) return 0;
#pragma unroll 1
        for (unsigned member = 0; member < size; member++) {
            if (member == me) continue;
            Call call(team.stream, wait);
            call.request.local = {space.signals_id, signal_of(member)};
            call.request.remote.id = space.member(member).signals_id;
            call.request.value = round;
            if (const unsigned status = wait_the_long_way<Scope>(call)) return status;
        }
        return 0;
    }

    __device__ bool agrees(unsigned member) const {
        return at<Pair>(header_from(member))->first == stamp_for(plan, plan.into, member);
    }

    __device__ __noinline__ unsigned compare_calls() const {
        bool all_agree = true;
        for (unsigned member = Scope::index(); member < size; member += Scope::size()) all_agree &= agrees(member);
        if (Scope::all(all_agree)) return 0;
        unsigned member = 0;
        while (member + 1 < size && agrees(member)) member++;
        Call call(team.stream, disagree);
        call.request.len = space.member(member).rank;
        call.request.value = at<Pair>(header_from(member))->first;
        call.request.expected = stamp_for(plan, plan.into, member);
        return ask<Scope>(call, disagree);
    }

    // `earlier` is how much of each block came before the previous round's piece, if there was such a round.
    template <class Combine> __device__ __noinline__ void receive(Word skip, Word earlier, Combine combine) {
        const bool has_second_phase = plan.gatherer != nobody;
#pragma unroll 1
        for (unsigned member = 0; member < size && (has_second_phase || plan.source == nobody); member++) {
            const Range part = plan.into.used_part(member, has_second_phase ? earlier : skip, piece);
            const Word from = has_second_phase ? header_from(member) + line : header_from(member) - padded(part.len);
            if (part.len != 0) move_together<Scope>(part.address, from, part.len);
        }
        if (plan.source != nobody) {
            const Word len =
                (has_second_phase ? plan.from.part(me, skip, piece) : plan.from.used_part(me, skip, piece)).len;
            result = {header_from(plan.source == everyone ? me : plan.source) - padded(len), len};
            const Word to = has_second_phase ? result.address : plan.into.address + skip;
            if (plan.source == everyone && len != 0)
                combine(Terms{to, header_from(0) - padded(len), pitch, size, unsigned(len)});
        }
        Scope::sync();
    }

    template <class Combine> __device__ unsigned run(unsigned lanes, Combine combine) {
        const Word stride = lanes * piece, for_second_phase = plan.gatherer != nobody ? stride : 0;
        Word longest = plan.longest;
#pragma unroll 1
        for (Word start = 0; start == 0 || start < longest + for_second_phase; start += stride) {
            const Word skip = start + number * piece;
            round++;
            send(skip);
            if (const unsigned status = wait_for_all()) return status;
            if (start == 0) {
                if (const unsigned status = compare_calls()) return status;
                for (unsigned member = 0; member < size && plan.is_pairwise(); member++)
                    longest = max(longest, at<Pair>(header_from(member))->second);
            }
            receive(skip, start == 0 ? longest : skip - stride, combine);
        }
        if (Scope::index() == 0) store(at<Workspace>(team.address)->rounds[number], round);
        return 0;
    }
};

// Runs lane `number` of `lanes`, and then `finish` if that went well. The ids are those of the buffers' regions, or 0.
template <class Scope, class Combine, class Finish>
__device__ unsigned run_lane(const persica_gpu_team_twin &team, const Plan &plan, Word from_id, Word into_id,
                             unsigned number, unsigned lanes, Combine combine, Finish finish) {
    const auto own_id = [&](unsigned index) { return index == 0 ? Word(team.id) : index == 1 ? from_id : into_id; };
    const Workspace &space = *at<Workspace>(team.address);
    const auto mapped_id = [&](unsigned index) {
        if (index == 0) return space.signals_id;
        const Member &member = space.member((index - 1) / 2);
        return member.signals == 0 ? 0 : index % 2 == 1 ? member.workspace_id : member.signals_id;
    };
    return while_held<Scope>(team.stream, 3, 3, own_id, [&] {
        return while_held<Scope>(team.stream, 1 + 2 * unsigned(space.size), 1, mapped_id, [&] {
            const unsigned status = Lane<Scope>(team, plan, number).run(lanes, combine);
            return status != 0 ? status : finish();
        });
    });
}

// A program's kernel has one lane, and sends all of its input to everyone.
template <class Scope, class Combine>
__device__ __noinline__ unsigned call_in_one_lane(const persica_gpu_team_twin team, Word stamp, Word from, Word into,
                                                  Word len, Combine combine) {
    const Plan plan = {{from, len, 0, nullptr, everyone, 0},
                       {into, len, 0, nullptr, everyone, 0},
                       stamp,
                       len,
                       ~Word(0),
                       everyone,
                       nobody};
    return run_lane<Scope>(team, plan, 0, 0, 0, 1, combine, [] { return 0u; });
}

struct NoTerms {
    __device__ void operator()(const Terms &) const {}
};

template <class Scope, class Element> struct CombineAs {
    unsigned code;
    __device__ void operator()(const Terms &terms) const { combine_runs<Scope, Element>(code, terms); }
};

} // namespace detail
} // namespace persica

#endif
