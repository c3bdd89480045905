// Branches, calls, barriers, time, and what the lanes of a warp do together.
#include <time.h>

#include <cstring>

#include "block.h"
#include "statement.h"

namespace ptx {

namespace {

void branch(Warp &warp, const Instruction &instruction, Lanes lanes) {
    warp.jump(lanes, uint32_t(instruction.immediate));
}

void branch_by_index(Warp &warp, const Instruction &instruction, Lanes lanes) {
    const std::vector<uint32_t> &targets = warp.program->jump_tables[instruction.immediate];
    for_each_lane(lanes, [&](unsigned lane) {
        auto index = uint32_t(warp.read(instruction.operands[0])[lane]);
        if (index >= targets.size()) warp.fail(instruction, lane, "branches past the end of a jump table");
        warp.jump(1u << lane, targets[index]);
    });
}

void move_between_frames(Warp &warp, unsigned lane, const std::vector<Call::Move> &moves) {
    char *local = warp.local_memory(lane);
    for (const Call::Move &move : moves) memcpy(local + move.to, local + move.from, move.len);
}

void call_function(Warp &warp, const Instruction &instruction, Lanes lanes) {
    const Call &call = warp.program->calls[instruction.immediate];
    for_each_lane(lanes, [&](unsigned lane) {
        move_between_frames(warp, lane, call.parameters);
        warp.write(call.return_address)[lane] = warp.next();
    });
    warp.jump(lanes, call.entry);
}

void return_to_caller(Warp &warp, const Instruction &instruction, Lanes lanes) {
    const Program &program = *warp.program;
    for_each_lane(lanes, [&](unsigned lane) {
        auto address = uint32_t(warp.read(instruction.operands[0])[lane]);
        move_between_frames(warp, lane, program.calls[program.code[address - 1].immediate].results);
        warp.jump(1u << lane, address);
    });
}

// A thread that has ended holds up no barrier.
void end_threads(Warp &warp, const Instruction &, Lanes lanes) {
    Lanes ended = 0;
    warp.park(lanes, ended);
    warp.alive &= ~ended;
    open_warp_barriers(warp);
}

void trap(Warp &warp, const Instruction &instruction, Lanes lanes) {
    CUresult healthy = CUDA_SUCCESS;
    warp.block.grid->context.sticky_error.compare_exchange_strong(healthy, CUDA_ERROR_LAUNCH_FAILED);
    end_threads(warp, instruction, lanes);
}

// PTX lets a sleep be as short as nothing. This one lasts until the block's next turn.
void sleep(Warp &warp, const Instruction &, Lanes lanes) {
    warp.block.note_wait();
    warp.park(lanes, warp.asleep);
}

// The clock ticks once a nanosecond, and so serves for cycles too.
void read_clock(Warp &warp, const Instruction &instruction, Lanes lanes) {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for_each_lane(lanes, [&](unsigned lane) {
        warp.write(instruction.operands[0])[lane] = uint64_t(now.tv_sec) * 1'000'000'000 + uint64_t(now.tv_nsec);
    });
    warp.block.note_poll(warp, instruction.line, 0);
}

void read_active_mask(Warp &warp, const Instruction &instruction, Lanes lanes) {
    for_each_lane(lanes, [&](unsigned lane) { warp.write(instruction.operands[0])[lane] = lanes; });
}

void wait_for_block(Warp &warp, const Instruction &, Lanes lanes) { warp.park(lanes, warp.at_block_barrier); }

void wait_for_lanes(Warp &warp, const Instruction &, Lanes lanes) {
    warp.park(lanes, warp.at_warp_barrier);
    open_warp_barriers(warp);
}

// The `variant` of an instruction that waits for lanes, and the order in which the decoder leaves its operands.
enum Collective { up, down, butterfly, by_index, all, any, uniform, ballot, match, barrier };
enum { result, in_range, value, source, segments, members };

void shuffle(Warp &warp, unsigned lane, Lanes group, const Row &values) {
    const Instruction &at = warp.parked_at(lane);
    const int self = int(lane), b = warp.read(at.operands[source])[lane] & 31;
    const uint64_t c = warp.read(at.operands[segments])[lane];
    const int segment_bits = c >> 8 & 31, first = self & segment_bits, bound = first | (int(c & 31) & ~segment_bits);
    const int choices[] = {self - b, self + b, self ^ b, first | (b & ~segment_bits)};
    const bool is_in_range = at.variant == up ? choices[up] >= bound : choices[at.variant] <= bound;
    const int from = is_in_range ? choices[at.variant] : self;
    warp.write(at.operands[result])[lane] = group >> from & 1 ? values[from] : golden_ratio;
    if (!at.operands[in_range].is_constant) warp.write(at.operands[in_range])[lane] = is_in_range;
}

// Lanes may meet at different instructions, so each brings its own operands.
void complete(Warp &warp, Lanes group) {
    Row values;
    Lanes votes = 0, ordered = 0;
    for_each_lane(group, [&](unsigned lane) {
        const Instruction &at = warp.parked_at(lane);
        // `immediate` has the bits that a match compares.
        values[lane] = warp.read(at.operands[value])[lane] & at.immediate;
        votes |= Lanes(warp.holds(at.operands[value], lane)) << lane;
        ordered |= Lanes(at.order == Order::acq_rel) << lane;
    });
    for_each_lane(group, [&](unsigned lane) {
        const Instruction &at = warp.parked_at(lane);
        if (at.variant <= by_index) return shuffle(warp, lane, group, values);
        if (at.variant == barrier) return;
        uint64_t &answer = warp.write(at.operands[result])[lane] = 0;
        if (at.variant == all) answer = votes == group;
        if (at.variant == any) answer = votes != 0;
        if (at.variant == uniform) answer = votes == 0 || votes == group;
        if (at.variant == ballot) answer = votes;
        if (at.variant == match)
            for_each_lane(group, [&](unsigned other) { answer |= Lanes(values[other] == values[lane]) << other; });
    });
    if (BlockCaches *caches = warp.block.caches.get()) {
        caches->release(warp.index, ordered, Scope::cta);
        caches->acquire(warp.index, ordered, Scope::cta);
    }
    warp.at_warp_barrier &= ~group;
}

Handler decode_collective(Statement &s, int collective) {
    auto &operands = s.instruction.operands;
    const auto written = operands;
    if (collective < 0 || !s.take("sync") || s.widths.empty()) return nullptr;
    s.instruction.variant = uint8_t(collective);
    s.instruction.immediate = s.take_type() == Type::u64 ? UINT64_MAX : UINT32_MAX;
    if (collective == barrier) {
        operands = {};
        operands[members] = written[0];
        s.instruction.order = s.is_weakened ? Order::weak : Order::acq_rel;
    } else if (collective > by_index) {
        operands = {written[0], {}, written[1], {}, {}, written[2]};
    } else if (s.widths[0] == 1) {
        operands = {written[0], {}, written[1], written[2], written[3], written[4]};
    }
    return wait_for_lanes;
}

// Leaves the operands as result, barrier, number of threads and vote. Those that are absent are zero.
Handler decode_barrier(Statement &s) {
    s.take("cta");
    s.instruction.immediate = s.take("aligned") || s.opcode == "bar";
    s.instruction.order = s.is_weakened ? Order::weak : Order::acq_rel;
    auto &operands = s.instruction.operands;
    if (s.take("sync")) {
        s.is_partial_barrier = s.widths.size() == 2;
        operands = {Operand{}, operands[0], operands[1]};
        return wait_for_block;
    }
    if (!s.take("red")) return nullptr;
    s.instruction.variant = uint8_t(count_votes + s.take_one({"popc", "and", "or"}));
    s.take_type();
    s.is_partial_barrier = s.widths.size() == 4;
    if (!s.is_partial_barrier) std::swap(operands[2], operands[3]);
    return wait_for_block;
}

}  // namespace

void open_warp_barriers(Warp &warp) {
    auto members_of = [&](unsigned lane) { return Lanes(warp.read(warp.parked_at(lane).operands[members])[lane]); };
    for (Lanes left = warp.at_warp_barrier; left;) {
        const unsigned lane = first_lane(left);
        const Instruction &at = warp.parked_at(lane);
        const Lanes named = members_of(lane);
        Lanes group = 0;
        for_each_lane(left, [&](unsigned other) {
            group |= Lanes(members_of(other) == named && warp.parked_at(other).variant == at.variant) << other;
        });
        if (group & ~named) warp.fail(at, first_lane(group & ~named), "has a lane that is not in its own member mask");
        if (group == (named & warp.alive)) complete(warp, group);
        left &= ~group;
    }
}

Handler decode_control(Statement &s) {
    const Text op = s.opcode;
    if (op == "bra" || op == "brx" || op == "call" || op == "ret") s.take("uni");
    if (op == "bra") return branch;
    if (op == "brx") return s.take("idx") ? branch_by_index : nullptr;
    if (op == "call") return call_function;
    // A kernel has no return address.
    if (op == "ret") return s.instruction.operands[0].is_constant ? end_threads : return_to_caller;
    if (op == "exit") return end_threads;
    if (op == "trap") return trap;
    if (op == "nanosleep") return s.take("u32") ? sleep : nullptr;
    if (op == "activemask") return s.take("b32") ? read_active_mask : nullptr;
    if (op == "mov" && s.reads_clock) return s.take_type() != Type::none ? read_clock : nullptr;
    if (op == "shfl") return decode_collective(s, s.take_one({"up", "down", "bfly", "idx"}));
    if (op == "vote") {
        const int mode = s.take_one({"all", "any", "uni", "ballot"});
        return mode < 0 ? nullptr : decode_collective(s, all + mode);
    }
    if (op == "match") return s.take("any") ? decode_collective(s, match) : nullptr;
    if (op == "bar" && s.take("warp")) return decode_collective(s, barrier);
    if (op == "bar" || op == "barrier") return decode_barrier(s);
    return nullptr;
}

}  // namespace ptx
