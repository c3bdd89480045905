// A warp: 32 threads that each have a program counter. Those that are at the same instruction run it together.
#pragma once

#include <cstdlib>
#include <memory>

#include "program.h"

namespace ptx {

class Block;

constexpr Lanes all_lanes = ~Lanes(0);

inline unsigned first_lane(Lanes lanes) { return unsigned(__builtin_ctz(lanes)); }
inline unsigned count(Lanes lanes) { return unsigned(__builtin_popcount(lanes)); }

template <class Body> [[gnu::always_inline]] inline void for_each_lane(Lanes lanes, Body body) {
    for (; lanes; lanes &= lanes - 1) body(first_lane(lanes));
}

class Warp {
public:
    Warp(Block &block, unsigned index) : block(block), index(index) {}

    // Makes it ready for the threads of a new block.
    void start();
    // Runs each group of lanes until it waits, ends or has had `quantum` instructions. `skipped` miss this turn.
    void take_turn(unsigned quantum, Lanes skipped);
    Lanes ready() const { return alive & ~(at_block_barrier | at_warp_barrier | asleep); }

    // For handlers.
    const Row &read(Operand operand) const { return (operand.is_constant ? constants : registers.get())[operand.index]; }
    Row &write(Operand operand) { return registers[operand.index]; }
    bool holds(Operand predicate, unsigned lane) const { return (read(predicate)[lane] & 1) != predicate.is_negated; }
    char *local_memory(unsigned lane) { return locals.data() + lane * local_stride; }
    unsigned thread(unsigned lane) const { return index * warp_size + lane; }
    // The instruction after the running one.
    uint32_t next() const { return pc; }
    // Sends some of the running lanes to `target`.
    void jump(Lanes lanes, uint32_t target);
    // Takes lanes out of the running ones and puts them in `set`. They go on at the next instruction.
    void park(Lanes lanes, Lanes &set);
    // The instruction at which a parked lane waits.
    const Instruction &parked_at(unsigned lane) const { return program->code[pcs[lane] - 1]; }
    // Brings the running lanes' turn nearer to its end, since they have polled in vain.
    void shorten_turn() { budget -= std::min(budget - 1, poll_cost); }
    // Ends their turn after the present instruction.
    void end_turn() { budget = 1; }
    [[noreturn]] __attribute__((format(printf, 4, 5))) void fail(const Instruction &at, unsigned lane,
                                                                 const char *format, ...) const;

    Block &block;
    const unsigned index;
    const Program *program = nullptr;
    Lanes alive = 0, at_block_barrier = 0, at_warp_barrier = 0, asleep = 0;
    // Those that run the present instruction, whether or not its guard holds for them.
    Lanes running = 0;
    size_t local_stride = 0;

private:
    static constexpr unsigned poll_cost = 256;

    void choose_lanes(Lanes among);
    void run_chosen_lanes();

    std::unique_ptr<Row[], decltype(&free)> registers{nullptr, free};
    size_t register_capacity = 0;
    const Row *constants = nullptr;
    std::vector<char> locals;
    // Of the lanes that are not running.
    uint32_t pcs[warp_size] = {};
    uint32_t pc = 0;
    // The running lanes stop here, since others wait to join them.
    uint32_t limit = 0;
    unsigned budget = 0;
};

}  // namespace ptx
