// Loads, stores, atomics and fences.
#include <atomic>
#include <cinttypes>

#include "block.h"
#include "lanewise.h"

namespace ptx {

namespace {

Span find_span(Warp &warp, const Instruction &instruction, unsigned lane, uint64_t address, size_t len) {
    Block &block = warp.block;
    const Space space = instruction.space;
    const uint64_t window = address - address % window_len;
    const char *why_not = nullptr;
    Span span;
    if (window == shared_window && (space == Space::generic || space == Space::shared)) {
        span = {window, block.shared.size(), block.shared.data()};
    } else if (window == local_window && space != Space::global && space != Space::shared) {
        span = {window, warp.program->local_len, warp.local_memory(0), warp.local_stride};
    } else if (window == parameter_window && (space == Space::generic || space == Space::parameter)) {
        span = {window, block.grid->parameters.size(), block.grid->parameters.data()};
    } else if (space == Space::generic || space == Space::global) {
        for (const Variable &variable : warp.program->variables)
            if (address - uint64_t(variable.bytes) < variable.len)
                span = {uint64_t(variable.bytes), variable.len, variable.bytes, 0, true};
        if (!span.bytes) span = block.reach.find(address, why_not);
    }
    if (!span.holds(address, len))
        warp.fail(instruction, lane, "cannot reach %zu bytes at %#" PRIx64 ": %s", len, address,
                  why_not ? why_not : "they are out of bounds");
    return span;
}

// Checks each lane's access, and calls `body` with the lane, its bytes and their span.
template <class Body>
[[gnu::always_inline]] inline void for_each_access(Warp &warp, const Instruction &instruction, Lanes lanes,
                                                   Operand base, size_t len, Body body) {
    const Row &bases = warp.read(base);
    const uint64_t offset = instruction.immediate;
    // An address in a window may be in a register of 32 bits.
    const uint64_t address_bits = instruction.space <= Space::global ? UINT64_MAX : UINT32_MAX;
    Span span;
    uint64_t host_accesses = 0;
    for (; lanes; lanes &= lanes - 1) {
        const unsigned lane = first_lane(lanes);
        const uint64_t address = (bases[lane] + offset) & address_bits;
        if (address & (len - 1)) [[unlikely]]
            warp.fail(instruction, lane, "makes a misaligned access: %#" PRIx64 " is not a multiple of %zu", address,
                      len);
        if (!span.holds(address, len)) [[unlikely]]
            span = find_span(warp, instruction, lane, address, len);
        host_accesses += span.is_host;
        body(lane, span.bytes + (address - span.begin) + lane * span.lane_stride, span);
    }
    warp.block.grid->host_accesses += host_accesses;
}

void release(Warp &warp, const Instruction &instruction, Lanes lanes) {
    if (!releases(instruction.order)) return;
    if (instruction.scope == Scope::sys) warp.block.grid->system_fences += count(lanes);
    if (warp.block.caches) warp.block.caches->release(warp.index, lanes, instruction.scope);
    std::atomic_thread_fence(std::memory_order_seq_cst);
}

void acquire(Warp &warp, const Instruction &instruction, Lanes lanes) {
    if (!acquires(instruction.order)) return;
    std::atomic_thread_fence(std::memory_order_acquire);
    if (warp.block.caches) warp.block.caches->acquire(warp.index, lanes, instruction.scope);
}

void fence(Warp &warp, const Instruction &instruction, Lanes lanes) {
    release(warp, instruction, lanes);
    acquire(warp, instruction, lanes);
}

void end_write(Warp &warp) {
    if (warp.block.caches && warp.block.caches->is_stalled()) warp.end_turn();
}

template <class T, unsigned elements> void load(Warp &warp, const Instruction &instruction, Lanes lanes) {
    BlockCaches *caches = warp.block.caches.get();
    const bool is_strong = instruction.order != Order::weak;
    uint64_t *results[elements];
    for (unsigned i = 0; i < elements; i++) results[i] = warp.write(instruction.operands[i]).data();
    const unsigned first = first_lane(lanes);
    const uint64_t first_address = warp.read(instruction.operands[elements])[first] + instruction.immediate;

    for_each_access(warp, instruction, lanes, instruction.operands[elements], sizeof(T) * elements,
                    [&](unsigned lane, char *bytes, const Span &span) {
        for (unsigned i = 0; i < elements; i++, bytes += sizeof(T))
            results[i][lane] = to_bits(caches && span.is_global
                                           ? T(caches->load(warp.thread(lane), bytes, sizeof(T), is_strong))
                                           : __atomic_load_n(reinterpret_cast<T *>(bytes), __ATOMIC_RELAXED));
    });
    if (is_strong) warp.block.note_poll(warp, first_address, results[0][first]);
    acquire(warp, instruction, lanes);
}

template <class T, unsigned elements> void store(Warp &warp, const Instruction &instruction, Lanes lanes) {
    BlockCaches *caches = warp.block.caches.get();
    const bool is_strong = instruction.order != Order::weak;
    const uint64_t *values[elements];
    for (unsigned i = 0; i < elements; i++) values[i] = warp.read(instruction.operands[1 + i]).data();
    bool is_global = false;

    release(warp, instruction, lanes);
    for_each_access(warp, instruction, lanes, instruction.operands[0], sizeof(T) * elements,
                    [&](unsigned lane, char *bytes, const Span &span) {
        is_global |= span.is_global;
        for (unsigned i = 0; i < elements; i++, bytes += sizeof(T))
            if (caches && span.is_global) caches->store(warp.thread(lane), bytes, sizeof(T), values[i][lane], is_strong);
            else __atomic_store_n(reinterpret_cast<T *>(bytes), T(values[i][lane]), __ATOMIC_RELAXED);
    });
    if (is_global) warp.block.note_progress();
    end_write(warp);
}

enum Operation { add, exchange, compare_swap, bit_and, bit_or, bit_xor, minimum, maximum, increment, decrement };

template <class T> T apply(Operation operation, T old, T b, T c) {
    if constexpr (std::is_floating_point_v<T>) return old + b;
    else switch (operation) {
        case add: return T(uint64_t(old) + uint64_t(b));
        case exchange: return b;
        case compare_swap: return old == b ? c : old;
        case bit_and: return old & b;
        case bit_or: return old | b;
        case bit_xor: return old ^ b;
        case minimum: return std::min(old, b);
        case maximum: return std::max(old, b);
        case increment: return old >= b ? 0 : old + 1;
        case decrement: return old == 0 || old > b ? b : old - 1;
        }
    return old;
}

// The operands are the result, which `red` lacks, the address and the values. `variant` is the operation.
template <class T> void modify(Warp &warp, const Instruction &instruction, Lanes lanes) {
    BlockCaches *caches = warp.block.caches.get();
    const auto &operands = instruction.operands;
    release(warp, instruction, lanes);
    for_each_access(warp, instruction, lanes, operands[1], sizeof(T), [&](unsigned lane, char *bytes, const Span &span) {
        if (!span.has_atomics)
            warp.fail(instruction, lane, "uses an atomic on %s memory, which is not atomic across PCIe",
                      span.is_host ? "host" : "another GPU's");
        const T b = from_bits<T>(warp.read(operands[2])[lane]), c = from_bits<T>(warp.read(operands[3])[lane]);
        if (caches && span.is_global) caches->before_atomic(warp.thread(lane), bytes);
        std::atomic_ref word(*reinterpret_cast<T *>(bytes));
        T old = word.load(), changed;
        do changed = apply(Operation(instruction.variant), old, b, c);
        while (!word.compare_exchange_weak(old, changed));
        if (caches && span.is_global) caches->after_atomic(warp.thread(lane), bytes);

        if (!operands[0].is_constant) warp.write(operands[0])[lane] = to_bits(old);
        if (changed != old) warp.block.note_progress();
        else warp.block.note_poll(warp, uint64_t(bytes), to_bits(old));
    });
    acquire(warp, instruction, lanes);
    end_write(warp);
}

template <uint64_t window> Handler is_in_window(Statement &s) {
    return lanewise(s, [](uint64_t address) { return address - window < window_len; });
}

Handler decode_space_test(Statement &s) {
    if (s.take("shared")) return is_in_window<shared_window>(s);
    if (s.take("local")) return is_in_window<local_window>(s);
    if (!s.take("global")) return nullptr;
    return lanewise(s, [](uint64_t address) { return address - shared_window >= parameter_window - shared_window; });
}

void take_ordering(Statement &s, Order usual, Scope usual_scope) {
    constexpr Order orders[] = {Order::weak,    Order::relaxed, Order::relaxed, Order::acquire,
                                Order::release, Order::acq_rel, Order::acq_rel};
    const int order = s.take_one({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
    const int scope = s.take_one({"cta", "gpu", "sys"});
    s.instruction.order = order < 0 ? usual : orders[order];
    s.instruction.scope = scope < 0 ? usual_scope : Scope(scope);
    if (s.is_weakened) s.instruction.order = std::min(s.instruction.order, Order::relaxed);
}

void take_space(Statement &s) {
    constexpr Space spaces[] = {Space::generic, Space::global, Space::global,   Space::shared,
                                Space::shared,  Space::local,  Space::parameter};
    s.instruction.space = spaces[1 + s.take_one({"global", "const", "shared", "shared::cta", "local", "param"})];
}

Handler decode_load_or_store(Statement &s, bool is_load) {
    take_space(s);
    take_ordering(s, Order::weak, Scope::sys);
    // Hints about caches promise nothing.
    s.take("nc");
    s.take_one({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
    std::erase_if(s.modifiers, [](Text modifier) { return modifier.starts_with("L1::") || modifier.starts_with("L2::"); });
    const unsigned elements = 1u << (1 + s.take_one({"v2", "v4"}));
    if (s.widths != (is_load ? std::vector{elements, 1u} : std::vector{1u, elements})) return nullptr;

    Type type = s.take_type();
    if (is_float(type)) type = type == Type::f32 ? Type::u32 : Type::u64;
    return for_type<uint8_t, uint16_t, uint32_t, uint64_t, int8_t, int16_t, int32_t, int64_t>(type, [&]<class T>(T) {
        using U = std::make_unsigned_t<T>;
        if (is_load) return elements == 1 ? load<T, 1> : elements == 2 ? load<T, 2> : load<T, 4>;
        return elements == 1 ? store<U, 1> : elements == 2 ? store<U, 2> : store<U, 4>;
    });
}

Handler decode_atomic(Statement &s, bool has_result) {
    take_space(s);
    take_ordering(s, Order::relaxed, Scope::gpu);
    const int operation = s.take_one({"add", "exch", "cas", "and", "or", "xor", "min", "max", "inc", "dec"});
    const Type type = s.take_type();
    if (operation < 0 || (is_float(type) && operation != add)) return nullptr;
    s.instruction.variant = uint8_t(operation);
    auto &operands = s.instruction.operands;
    if (!has_result) std::rotate(operands.begin(), operands.end() - 1, operands.end());
    return for_type<uint16_t, uint32_t, uint64_t, int32_t, int64_t, float, double>(
        type, []<class T>(T) -> Handler { return modify<T>; });
}

}  // namespace

Handler decode_access(Statement &s) {
    const Text op = s.opcode;
    if (op == "ld" || op == "ldu" || op == "st") return decode_load_or_store(s, op != "st");
    if (op == "atom" || op == "red") return decode_atomic(s, op == "atom");
    if (op == "isspacep") return decode_space_test(s);
    if (op != "fence" && op != "membar") return nullptr;
    if (op == "membar") s.take("gl");
    take_ordering(s, Order::acq_rel, Scope::gpu);
    return fence;
}

}  // namespace ptx
