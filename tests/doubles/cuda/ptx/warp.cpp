#include "warp.h"

#include <cstdarg>
#include <cstdio>

#include "block.h"

namespace ptx {

void Warp::start() {
    const Grid &grid = *block.grid;
    program = &grid.program;
    constants = program->constants.data();
    if (register_capacity < program->register_count) {
        // Most registers of a long kernel are never used, and calloc leaves their pages untouched.
        register_capacity = program->register_count;
        registers.reset(static_cast<Row *>(calloc(register_capacity, sizeof(Row))));
        if (!registers) die("there is no memory for the registers of kernel %s", program->name.c_str());
    }
    local_stride = (program->local_len + 15) / 16 * 16;
    if (locals.size() < local_stride * warp_size) locals.resize(local_stride * warp_size, garbage);

    auto threads = unsigned(std::min<uint64_t>(grid.threads.count() - thread(0), warp_size));
    alive = all_lanes >> (warp_size - threads);
    at_block_barrier = at_warp_barrier = asleep = 0;
    for (unsigned lane = 0; lane < threads; lane++) {
        pcs[lane] = program->entry;
        Position position{grid.threads.position(thread(lane)), grid.threads, block.position, grid.blocks, lane, index};
        for (const SpecialRegister &special : program->special_registers)
            write(special.operand)[lane] = special.value(position);
    }
}

// The lanes that are furthest back go first, which brings the sides of a branch together again. Lanes in a call are
// behind those that have returned from it, since a function lies before its callers.
void Warp::choose_lanes(Lanes among) {
    pc = limit = UINT32_MAX;
    for_each_lane(among, [&](unsigned lane) {
        if (pcs[lane] < pc) {
            limit = pc;
            pc = pcs[lane];
            running = 0;
        }
        if (pcs[lane] == pc) running |= 1u << lane;
        else limit = std::min(limit, pcs[lane]);
    });
}

void Warp::run_chosen_lanes() {
    const Instruction *code = program->code.data();
    // Whatever changes `running` also clears `limit`.
    const Lanes chosen = running;
    uint64_t steps = 0;
    do {
        const Instruction &instruction = code[pc++];
        Lanes lanes = chosen;
        if (!instruction.guard.is_constant) {
            const Row &guard = read(instruction.guard);
            Lanes set = 0;
            for_each_lane(chosen, [&](unsigned lane) { set |= Lanes(guard[lane] & 1) << lane; });
            lanes = instruction.guard.is_negated ? chosen & ~set : set;
        }
        if (lanes) instruction.run(*this, instruction, lanes);
        steps++;
    } while (--budget > 0 && pc < limit);
    block.grid->instructions += steps * count(chosen);
    for_each_lane(running, [&](unsigned lane) { pcs[lane] = pc; });
}

void Warp::take_turn(unsigned quantum, Lanes skipped) {
    budget = quantum;
    while (Lanes among = ready() & ~skipped) {
        choose_lanes(among);
        const Lanes chosen = running;
        run_chosen_lanes();
        if (block.caches && block.caches->is_stalled()) return;
        if (budget > 0) continue;
        // They may be spinning on the lanes that are further on.
        skipped |= chosen;
        budget = quantum;
    }
}

void Warp::jump(Lanes lanes, uint32_t target) {
    if (lanes == running) {
        pc = target;
        return;
    }
    for_each_lane(lanes, [&](unsigned lane) { pcs[lane] = target; });
    running &= ~lanes;
    limit = 0;
}

void Warp::park(Lanes lanes, Lanes &set) {
    for_each_lane(lanes, [&](unsigned lane) { pcs[lane] = pc; });
    set |= lanes;
    running &= ~lanes;
    limit = 0;
}

void Warp::fail(const Instruction &at, unsigned lane, const char *format, ...) const {
    char complaint[240];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);
    die("kernel %s %s (PTX line %u, thread %u of block %u,%u,%u)", program->name.c_str(), complaint, at.line,
        thread(lane), block.position.x, block.position.y, block.position.z);
}

}  // namespace ptx
