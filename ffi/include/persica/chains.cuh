// Starts a chain. The GPU runs the part that it has mapped, from a table that was made once, and posts one request
// for the rest. Part of persica.cuh.
//
// The table is a list of sections. Each is a job whose operands are its numbers of copies and of signals and
// whether another section follows, and then those jobs.
#ifndef PERSICA_CHAINS_CUH
#define PERSICA_CHAINS_CUH

#include "transfers.cuh"

namespace persica {
namespace detail {

inline __device__ void post_rest(Call &call) {
    add_unit(call, UnitKind::start_rest, 0, call.request.local.id, 0, 0);
    post_and_note(call, (call.local.facts & rest_signals_near) != 0, false);
}

// The first step, for the first thread: chooses who runs the chain. Of a launch's blocks, only one `leads`.
inline __device__ __noinline__ Way begin_chain(Call &call, Word longest_copy, bool leads) {
    if (resolve(call) != status_again) return Way::finished;
    const Found &chain = call.local;
    if (chain.address == 0 || chain.limit - 1 > longest_copy) return Way::by_proxy;
    // The signals of chains land in the order of their starts, and each byte gets what the latest start put.
    const bool signals = (chain.facts & gpu_signals) != 0;
    const Word under_way = load(mailbox_of(call.stream).chains);
    if (signals) hold_for_near_work(entry_of(call.stream));
    if (!may_store(call, (under_way & (puts_under_way | (signals ? signals_under_way : 0))) != 0) ||
        !pin(call, call.request.local.id, chain.facts))
        return Way::by_proxy;
    // The table was in place before the entry was.
    observe(entry_of(call.stream, call.request.local.id).id);
    if (leads && (chain.facts & rest_goes_first) != 0) post_rest(call);
    return Way::by_threads;
}

// Carries out every `step`th copy of a section, from the `first` on.
template <class Scope> __device__ __noinline__ void move_section(const Job *section, unsigned first, unsigned step) {
#pragma unroll 1
    for (unsigned copy = first; copy < section->operands[0]; copy += step) {
        Run run;
        if (Scope::is_alone) move_job_alone([&]() -> const Job & { return section[1 + copy]; }, run);
        else move_job_together<Scope>(section[1 + copy]);
    }
    Scope::sync();
}

// Gives the signals of a section whose copies are done, and runs all later sections.
template <class Scope> __device__ __noinline__ void finish_sections(const Job *section) {
    for (;;) {
        const Job *const signals = section + 1 + section->operands[0];
#pragma unroll 1
        for (Word i = Scope::index(); i < section->operands[1]; i += Scope::size())
            update_signal(signals[i].operands[0], signals[i].verb == add_signal, signals[i].operands[2]);
        Scope::sync();
        if (section->operands[2] == 0) return;
        if (Scope::index() == 0) complete_stores();
        Scope::sync();
        section = signals + section->operands[1];
        move_section<Scope>(section, 0, 1);
    }
}

// The last step, for the first thread: posts what is the proxy's to do.
inline __device__ __noinline__ void end_chain(Call &call, Way way) {
    if (way == Way::by_threads && (call.local.facts & rest_goes_last) != 0) post_rest(call);
    if (way == Way::by_proxy) {
        add_unit(call, UnitKind::start, 0, call.request.local.id, 0, 0);
        post_and_note(call, (call.local.facts & is_near) != 0, true);
    }
}

// Runs the share of one of `groups` scopes. Each calls `take_turn` once, with its way. True in the last to do so.
template <class Scope, class Count> __device__ bool run_chain(Call &call, unsigned group, unsigned groups, Count take_turn) {
    Scope::sync();
    Way way = Way::finished;
    if (Scope::index() == 0) way = begin_chain(call, Scope::longest_copy, group == 0);
    way = Way(Scope::share(Word(way)));
    const Job *const table = at<Job>(Scope::share(call.local.address));
    if (way == Way::by_threads) move_section<Scope>(table, group, groups);
    const Turn turn = take_turn(way);
    if (way == Way::by_threads && turn == Turn::last) finish_sections<Scope>(table);
    if (Scope::index() == 0) {
        if (way == Way::by_threads) unpin(call, call.request.local.id, call.local.facts);
        // No signal may follow a gap. The proxy finds out what has gone stale.
        if (way == Way::by_threads && turn == Turn::last_with_gaps) way = Way::by_proxy;
        if (turn != Turn::early) end_chain(call, way);
    }
    return turn != Turn::early;
}

} // namespace detail
} // namespace persica

#endif
