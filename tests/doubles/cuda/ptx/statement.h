// An instruction as it is written, on its way to a handler.
//
// A decoder takes the modifiers that it understands. If any is left over, the instruction is not simulated.
#pragma once

#include <algorithm>

#include "lexer.h"
#include "program.h"

namespace ptx {

// In the order of `Statement::take_type`. The bit types count as unsigned.
enum class Type { u8, u16, u32, u64, s8, s16, s32, s64, f32, f64, pred, none };

struct Statement {
    Text opcode;
    std::vector<Text> modifiers;
    Instruction instruction;
    // How many operands each argument has: more than one for a vector, or for `value|predicate`.
    std::vector<unsigned> widths;
    // Set where the instruction reads a timer, which has no row.
    bool reads_clock = false;
    // Set where SIM_GPU_WEAKEN names its label.
    bool is_weakened = false;
    // The decoder sets it for a barrier that states a number of threads.
    bool is_partial_barrier = false;

    bool take(Text modifier) { return std::erase(modifiers, modifier) > 0; }

    // Takes the first modifier that is among `choices`, and gives its index there, or else -1.
    int take_one(std::initializer_list<Text> choices) {
        for (auto modifier = modifiers.begin(); modifier != modifiers.end(); ++modifier) {
            auto choice = std::find(choices.begin(), choices.end(), *modifier);
            if (choice == choices.end()) continue;
            modifiers.erase(modifier);
            return int(choice - choices.begin());
        }
        return -1;
    }

    Type take_type() {
        int index = take_one(
            {"u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64", "f32", "f64", "pred", "b8", "b16", "b32", "b64"});
        return index < 0 ? Type::none : Type(index % int(Type::none));
    }
};

// Each gives null for an instruction that is not its own, or that it lacks.
Handler decode_arithmetic(Statement &statement);
Handler decode_float(Statement &statement);
Handler decode_access(Statement &statement);
Handler decode_control(Statement &statement);

}  // namespace ptx
