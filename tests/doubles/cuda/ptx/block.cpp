#include "block.h"

#include <algorithm>
#include <span>
#include <utility>

namespace ptx {

namespace {

constexpr unsigned barrier_count = 16, usual_quantum = 2048, most_passes = 8;

// The threads that wait at one of the block's barriers.
struct Arrivals {
    const Instruction *first = nullptr;
    unsigned threads = 0, expected = 0, votes = 0;
};

// The decoder leaves a barrier's operands in this order.
enum { result, number, expected_threads, vote };

}  // namespace

void Block::start(Grid &of) {
    grid = &of;
    position = grid->blocks.position(grid->blocks_started);
    shared.assign(grid->program.shared_len + grid->dynamic_shared_len, garbage);
    warp_count = unsigned((grid->threads.count() + warp_size - 1) / warp_size);
    while (warps.size() < warp_count) warps.push_back(std::make_unique<Warp>(*this, warps.size()));
    for (unsigned i = 0; i < warp_count; i++) warps[i]->start();
    runs_downwards = grid->blocks_started % 2;
    if (caches) caches->start(unsigned(grid->threads.count()));
}

bool Block::has_ended() const {
    if (caches && caches->is_stalled()) return false;
    return std::none_of(warps.begin(), warps.begin() + warp_count, [](const auto &warp) { return warp->alive; });
}

void Block::note_poll(Warp &warp, uint64_t address, uint64_t value) {
    uint64_t &known = polled[address * golden_ratio >> 56], found = address ^ value * golden_ratio;
    if (std::exchange(known, found) != found) {
        new_polls++;
        return;
    }
    repeated_polls++;
    warp.shorten_turn();
}

// Warps go upwards and downwards in turn, so that no kernel can lean on their order.
void Block::run_warps() {
    runs_downwards = !runs_downwards;
    Random *random = caches ? &caches->random : nullptr;
    const unsigned first = random ? random->below(warp_count) : 0;
    for (unsigned i = 0; i < warp_count; i++) {
        Warp &warp = *warps[(first + (runs_downwards ? warp_count - 1 - i : i)) % warp_count];
        if (!random) warp.take_turn(usual_quantum, 0);
        else if (caches->is_stalled()) return;
        else if (!random->one_in(4)) warp.take_turn(4u << random->below(10), random->one_in(8) ? random->next() : 0);
    }
}

bool Block::open_barriers() {
    Arrivals barriers[barrier_count];
    unsigned alive = 0;
    auto for_each_waiter = [&](auto body) {
        for (const auto &warp : std::span(warps.data(), warp_count))
            for_each_lane(warp->at_block_barrier, [&](unsigned lane) {
                const Instruction &at = warp->parked_at(lane);
                body(*warp, lane, at, barriers[warp->read(at.operands[number])[lane] % barrier_count]);
            });
    };
    for (unsigned i = 0; i < warp_count; i++) alive += count(warps[i]->alive);
    for_each_waiter([&](Warp &warp, unsigned lane, const Instruction &at, Arrivals &barrier) {
        auto stated = uint32_t(warp.read(at.operands[expected_threads])[lane]);
        if (!barrier.first) barrier = {&at, 0, stated ? std::min(stated, alive) : alive, 0};
        // `immediate` marks an aligned barrier.
        if (barrier.first != &at && at.immediate && !stated)
            warp.fail(at, lane, "has threads that wait at different barriers, one on line %u", barrier.first->line);
        barrier.threads++;
        barrier.votes += warp.holds(at.operands[vote], lane);
    });
    auto is_complete = [](const Arrivals &barrier) { return barrier.first && barrier.threads >= barrier.expected; };
    if (std::ranges::none_of(barriers, is_complete)) return false;

    if (caches)
        for_each_waiter([&](Warp &warp, unsigned lane, const Instruction &at, Arrivals &barrier) {
            if (is_complete(barrier) && releases(at.order)) caches->release(warp.index, 1u << lane, Scope::cta);
        });
    for_each_waiter([&](Warp &warp, unsigned lane, const Instruction &at, Arrivals &barrier) {
        if (!is_complete(barrier)) return;
        if (caches && acquires(at.order)) caches->acquire(warp.index, 1u << lane, Scope::cta);
        if (at.variant == count_votes) warp.write(at.operands[result])[lane] = barrier.votes;
        if (at.variant == all_vote) warp.write(at.operands[result])[lane] = barrier.votes == barrier.threads;
        if (at.variant == any_votes) warp.write(at.operands[result])[lane] = barrier.votes > 0;
        warp.at_block_barrier &= ~(1u << lane);
    });
    return true;
}

bool Block::take_turn() {
    if (caches && caches->is_stalled()) return false;
    if (caches) caches->drain_some();
    new_polls = repeated_polls = 0;
    has_waited = has_progressed = false;
    for (unsigned i = 0; i < warp_count; i++) warps[i]->asleep = 0;

    auto any_warp = [&](auto holds) { return std::any_of(warps.begin(), warps.begin() + warp_count, holds); };
    for (unsigned pass = 0; pass < most_passes; pass++) {
        run_warps();
        if (caches && caches->is_stalled()) return true;
        bool can_go_on = any_warp([](const auto &warp) { return warp->ready() | warp->asleep; });
        // Only a barrier with a thread count can be complete while others still run.
        if (can_go_on && !grid->program.has_partial_barriers) break;
        if (open_barriers()) continue;
        if (!can_go_on && any_warp([](const auto &warp) { return warp->alive; }))
            die("kernel %s is in deadlock: each thread of a block waits at a barrier, vote or shuffle that others "
                "will never reach", grid->program.name.c_str());
        break;
    }
    return has_progressed || !(has_waited || repeated_polls > new_polls);
}

}  // namespace ptx
