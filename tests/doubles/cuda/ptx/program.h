// A kernel and the functions that it calls, decoded for execution.
//
// There is no recursion, so each function has its registers and its frame at a fixed place, and all that a thread
// needs in order to go on is a program counter.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace ptx {

constexpr unsigned warp_size = 32, max_threads_per_block = 1024;

// A set of a warp's lanes.
using Lanes = uint32_t;
// One register of every lane. Bits above an instruction's type may hold anything, so each reader cuts them off.
using Row = std::array<uint64_t, warp_size>;

// The index of a row, among a warp's registers or the program's constants.
struct Operand {
    uint32_t index : 30 = 0, is_constant : 1 = 1, is_negated : 1 = 0;
};

// Shared memory, local memory and the kernel's parameters each have a window of addresses. An address is the same
// in its own space as in the generic one, so `cvta` changes nothing.
constexpr uint64_t window_len = 1 << 24;
constexpr uint64_t shared_window = 0x71000000, local_window = 0x72000000, parameter_window = 0x73000000;

enum class Space : uint8_t { generic, global, shared, local, parameter };
enum class Order : uint8_t { weak, relaxed, acquire, release, acq_rel };
enum class Scope : uint8_t { cta, gpu, sys };

inline bool acquires(Order order) { return order == Order::acquire || order == Order::acq_rel; }
inline bool releases(Order order) { return order == Order::release || order == Order::acq_rel; }

class Warp;
struct Instruction;
using Handler = void (*)(Warp &, const Instruction &, Lanes);

struct Instruction {
    Handler run = nullptr;
    // The results come first, as in the text. A vector takes one for each element.
    std::array<Operand, 6> operands{};
    // A constant means that there is none.
    Operand guard{};
    // An address's offset, a branch's target, or an index into one of the program's tables.
    uint64_t immediate = 0;
    // What `run` goes on to, where it only sets the stage.
    Handler inner = nullptr;
    unsigned line = 0;
    // Which of a handler's operations this is.
    uint8_t variant = 0;
    uint8_t elements = 1;
    Space space = Space::generic;
    Order order = Order::weak;
    Scope scope = Scope::sys;
};

struct Extent {
    uint32_t offset, len;
};

struct Call {
    // A parameter or a result, on its way from one frame to the other.
    struct Move {
        uint32_t to, from, len;
    };
    uint32_t entry;
    Operand return_address;
    std::vector<Move> parameters, results;
};

struct Shape {
    unsigned x, y, z;
    uint64_t count() const { return uint64_t(x) * y * z; }
    Shape position(uint64_t n) const { return {unsigned(n % x), unsigned(n / x % y), unsigned(n / x / y)}; }
};

// What the special registers tell a thread.
struct Position {
    Shape thread, threads, block, blocks;
    unsigned lane, warp;
};

struct SpecialRegister {
    Operand operand;
    uint32_t (*value)(const Position &);
};

// Memory of a module's __device__ or __constant__ variable.
struct Variable {
    char *bytes;
    size_t len;
};

struct Program {
    std::string name;
    // A function lies before its callers. See Warp::choose_lanes.
    std::vector<Instruction> code;
    uint32_t entry = 0;
    std::vector<Row> constants;
    std::vector<Call> calls;
    std::vector<std::vector<uint32_t>> jump_tables;
    std::vector<SpecialRegister> special_registers;
    std::vector<Variable> variables;
    std::vector<Extent> parameters;
    uint32_t register_count = 0, parameter_len = 0, local_len = 0, shared_len = 0;
    unsigned max_threads = max_threads_per_block;
    // Whether any barrier states a number of threads.
    bool has_partial_barriers = false;
};

}  // namespace ptx
