// A block that has a place on the GPU: its warps, shared memory and barriers.
#pragma once

#include "grid.h"
#include "reach.h"
#include "warp.h"
#include "weak_memory.h"

namespace ptx {

// What memory holds before it is written.
constexpr char garbage = 0x5A;

class Block {
public:
    // `weak` is null unless memory is weak.
    Block(Reach &reach, GpuCache *weak) : reach(reach), caches(weak ? new BlockCaches(*weak) : nullptr) {}

    // Becomes the grid's next block. A block is used again and again, since its memory is dear to fault in.
    void start(Grid &grid);
    // Runs the warps for a while. Returns false if they only waited, so that the CPU may as well rest.
    bool take_turn();
    bool has_ended() const;

    // For handlers: a thread has read `value` by a strong load or an atomic.
    void note_poll(Warp &warp, uint64_t address, uint64_t value);
    // A thread has slept, or looked at the time.
    void note_wait() { has_waited = true; }
    // A thread has written to global memory.
    void note_progress() { has_progressed = true; }

    Reach &reach;
    const std::unique_ptr<BlockCaches> caches;
    Grid *grid = nullptr;
    Shape position{};
    std::vector<char> shared;

private:
    void run_warps();
    bool open_barriers();

    std::vector<std::unique_ptr<Warp>> warps;
    unsigned warp_count = 0;
    bool runs_downwards = false;

    // What recent polls found, by a hash of the address.
    uint64_t polled[256] = {};
    unsigned new_polls = 0, repeated_polls = 0;
    bool has_waited = false, has_progressed = false;
};

// Lets the lanes go on whose warp barrier, vote or shuffle is complete.
void open_warp_barriers(Warp &warp);

// An instruction's `variant` at a block's barrier.
enum Reduction { no_reduction, count_votes, all_vote, any_votes };

}  // namespace ptx
