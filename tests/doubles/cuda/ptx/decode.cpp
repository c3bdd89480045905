// Turns the bodies of a kernel and of the functions that it calls into one program.
#include <deque>
#include <unordered_map>

#include "../driver.h"
#include "source.h"
#include "statement.h"

namespace ptx {

namespace {

#define SPECIAL(name, formula) {name, [](const Position &at) -> uint32_t { return formula; }}
#define SPECIAL_SHAPE(name, shape) \
    SPECIAL(name ".x", at.shape.x), SPECIAL(name ".y", at.shape.y), SPECIAL(name ".z", at.shape.z)
constexpr std::pair<Text, uint32_t (*)(const Position &)> special_registers[] = {
    SPECIAL_SHAPE("%tid", thread),
    SPECIAL_SHAPE("%ntid", threads),
    SPECIAL_SHAPE("%ctaid", block),
    SPECIAL_SHAPE("%nctaid", blocks),
    SPECIAL("%laneid", at.lane),
    SPECIAL("%warpid", at.warp),
    SPECIAL("%lanemask_eq", 1u << at.lane),
    SPECIAL("%lanemask_lt", (1u << at.lane) - 1),
    SPECIAL("%lanemask_le", (2u << at.lane) - 1),
    SPECIAL("%lanemask_gt", -(2u << at.lane)),
    SPECIAL("%lanemask_ge", -(1u << at.lane)),
};

uint32_t allot(uint32_t &used, const Declaration &declared) {
    uint32_t offset = (used + declared.alignment - 1) / declared.alignment * declared.alignment;
    if (offset + declared.len > window_len / 2) die("%s is too large", std::string(declared.name).c_str());
    used = offset + uint32_t(declared.len);
    return offset;
}

// Whether the comment that ends the line is the label which SIM_GPU_WEAKEN names.
bool is_weakened(Text rest_of_line) {
    constexpr Text mark = "// order:";
    size_t label = rest_of_line.find(mark);
    if (label == Text::npos || rest_of_line.find(';') < label) return false;
    return Lexer(rest_of_line.substr(label + mark.size()), 0).peek() == settings.weaken;
}

// How a caller reaches a function that has been decoded.
struct Callee {
    uint32_t entry;
    Operand return_address;
    std::vector<Extent> parameters{}, results{};
};

// What is known between a pair of braces.
struct Names {
    std::unordered_map<Text, Operand> operands;
    // The `%r` of `%r<10>`. Such a register gets its row when it is first used.
    std::vector<Text> register_families;
    std::unordered_map<Text, uint32_t> labels, jump_tables;
    // Uses of labels, which may come before them.
    struct Use {
        Text label;
        uint32_t index;
        // Where in jump table `index`, or else negative, for the branch at `index`.
        int place;
    };
    std::vector<Use> uses;
};

class Decoder {
public:
    Decoder(const Source &source, Text kernel) : source(source) {
        program.name = kernel;
        program.max_threads = source.functions.at(kernel).max_threads;
        constant(0);
        program.entry = decode_function(kernel).entry;
        if (!dynamic_shared) return;
        // Dynamic shared memory follows the static.
        program.shared_len = (program.shared_len + 127) / 128 * 128;
        program.constants[dynamic_shared->index].fill(shared_window + program.shared_len);
    }

    Program program;

private:
    Operand new_register() { return {program.register_count++, false, false}; }

    Operand new_constant(uint64_t value) {
        program.constants.emplace_back().fill(value);
        return {uint32_t(program.constants.size() - 1), true, false};
    }

    Operand constant(uint64_t value) {
        auto known = constants.find(value);
        return known != constants.end() ? known->second : constants[value] = new_constant(value);
    }

    // Gives a variable its memory, and returns its address.
    Operand place(const Declaration &declared) {
        if (declared.bytes) {
            program.variables.push_back({declared.bytes, declared.len});
            return constant(uint64_t(declared.bytes));
        }
        if (declared.space != ".shared") return constant(local_window + allot(program.local_len, declared));
        if (declared.len > 0) return constant(shared_window + allot(program.shared_len, declared));
        if (!dynamic_shared) dynamic_shared = new_constant(0);
        return *dynamic_shared;
    }

    Operand look_up(Text name) {
        Text family = name.substr(0, name.find_last_not_of("0123456789") + 1);
        for (auto names = scopes.rbegin(); names != scopes.rend(); ++names) {
            if (auto known = names->operands.find(name); known != names->operands.end()) return known->second;
            if (std::ranges::count(names->register_families, family)) return names->operands[name] = new_register();
        }
        return scopes.front().operands[name] = look_up_outside_functions(name);
    }

    Operand look_up_outside_functions(Text name) {
        if (name == "_") return new_register();
        if (name == "WARP_SZ") return constant(warp_size);
        if (source.variables.contains(name)) return place(source.variables.at(name));
        for (auto [special, value] : special_registers)
            if (special == name) return program.special_registers.emplace_back(new_register(), value).operand;
        lexer.fail("this operand is not simulated:", name);
    }

    Operand read_operand() {
        bool is_negated = lexer.accept("!");
        if (lexer.peek() == "-" || parse_number(lexer.peek())) return constant(lexer.number());
        Operand operand = look_up(lexer.next());
        operand.is_negated = is_negated;
        return operand;
    }

    void read_arguments(Statement &statement) {
        unsigned count = 0;
        auto read = [&] {
            if (count == statement.instruction.operands.size()) lexer.fail("too many operands for", statement.opcode);
            statement.instruction.operands[count++] = read_operand();
            statement.widths.back()++;
        };
        if (lexer.peek() == ";") return;
        do {
            statement.widths.push_back(0);
            if (lexer.accept("%globaltimer") || lexer.accept("%clock64") || lexer.accept("%clock")) {
                statement.reads_clock = true;
            } else if (lexer.accept("{")) {
                do read();
                while (lexer.accept(","));
                lexer.expect("}");
            } else if (lexer.accept("[")) {
                read();
                if (lexer.accept("+") || lexer.peek() == "-") statement.instruction.immediate = lexer.number();
                lexer.expect("]");
            } else {
                do read();
                while (lexer.accept("|"));
            }
        } while (lexer.accept(","));
    }

    // The offsets, in the caller's frame, of the parameters or results in brackets.
    std::vector<uint32_t> read_call_list() {
        std::vector<uint32_t> offsets;
        if (!lexer.accept("(")) return offsets;
        while (!lexer.accept(")")) {
            Operand address = read_operand();
            if (!address.is_constant) lexer.fail("this is not simulated:", "a call with registers as parameters");
            offsets.push_back(uint32_t(program.constants[address.index][0] - local_window));
            lexer.accept(",");
        }
        return offsets;
    }

    void read_call(Instruction &instruction) {
        std::vector<uint32_t> results = read_call_list();
        lexer.accept(",");
        Text name = lexer.next();
        if (!callees.contains(name)) lexer.fail("an indirect, recursive or external call is not simulated:", name);
        lexer.accept(",");
        std::vector<uint32_t> parameters = read_call_list();

        const Callee &callee = callees.at(name);
        if (parameters.size() != callee.parameters.size() || results.size() != callee.results.size())
            lexer.fail("the call does not match", name);
        instruction.immediate = program.calls.size();
        Call &call = program.calls.emplace_back(Call{callee.entry, callee.return_address, {}, {}});
        for (size_t i = 0; i < parameters.size(); i++)
            call.parameters.push_back({callee.parameters[i].offset, parameters[i], callee.parameters[i].len});
        for (size_t i = 0; i < results.size(); i++)
            call.results.push_back({results[i], callee.results[i].offset, callee.results[i].len});
    }

    void read_indexed_branch(Instruction &instruction) {
        instruction.operands[0] = read_operand();
        lexer.expect(",");
        Text table = lexer.next();
        auto names = std::find_if(scopes.rbegin(), scopes.rend(), [&](Names &n) { return n.jump_tables.count(table); });
        if (names == scopes.rend()) lexer.fail("there is no jump table", table);
        instruction.immediate = names->jump_tables[table];
    }

    void read_instruction(Text word, Operand return_address) {
        Statement statement;
        Instruction &instruction = statement.instruction;
        if (word == "@") {
            instruction.guard = read_operand();
            word = lexer.next();
        }
        instruction.line = lexer.line();
        statement.opcode = word.substr(0, word.find('.'));
        for (Text rest = word.substr(statement.opcode.size()); !rest.empty();) {
            statement.modifiers.push_back(rest.substr(1, rest.find('.', 1) - 1));
            rest.remove_prefix(statement.modifiers.back().size() + 1);
        }

        if (statement.opcode == "bra") scopes.back().uses.push_back({lexer.next(), here(), -1});
        else if (statement.opcode == "brx") read_indexed_branch(instruction);
        else if (statement.opcode == "call") read_call(instruction);
        else if (statement.opcode == "ret") instruction.operands[0] = return_address;
        else read_arguments(statement);
        lexer.expect(";");
        statement.is_weakened = *settings.weaken && is_weakened(lexer.rest_of_line());
        if (!choose_handler(statement)) lexer.fail("this instruction is not simulated:", word);
    }

    bool choose_handler(const Statement &written) {
        for (auto decode : {decode_control, decode_access, decode_arithmetic, decode_float}) {
            attempt = written;
            attempt.instruction.run = decode(attempt);
            if (!attempt.instruction.run || !attempt.modifiers.empty()) continue;
            program.code.push_back(attempt.instruction);
            program.has_partial_barriers |= attempt.is_partial_barrier;
            return true;
        }
        return false;
    }

    void read_registers() {
        while (lexer.peek().starts_with('.')) lexer.next();
        do {
            Text name = lexer.next();
            if (lexer.accept("<")) {
                scopes.back().register_families.push_back(name);
                lexer.skip_past('>');
            } else {
                scopes.back().operands[name] = new_register();
            }
        } while (lexer.accept(","));
        lexer.expect(";");
    }

    void read_label(Text label) {
        Names &names = scopes.back();
        names.labels[label] = here();
        if (!lexer.accept(".branchtargets")) return;
        auto index = names.jump_tables[label] = uint32_t(program.jump_tables.size());
        int count = 0;
        do names.uses.push_back({lexer.next(), index, count++});
        while (lexer.accept(","));
        lexer.expect(";");
        program.jump_tables.emplace_back(count);
    }

    // Reads up to the closing brace.
    void read_scope(Operand return_address) {
        scopes.emplace_back();
        for (Text word; (word = lexer.next()) != "}";) {
            if (word == "{") read_scope(return_address);
            else if (word == ".reg" || word.starts_with(".reg.")) read_registers();
            else if (word == ".pragma") lexer.skip_past(';');
            else if (word == ".loc") lexer.skip_line();
            else if (word == ".local" || word == ".shared" || word == ".param") read_variable(word);
            else if (lexer.accept(":")) read_label(word);
            else if (word != ";") read_instruction(word, return_address);
        }
        Names names = std::move(scopes.back());
        scopes.pop_back();
        for (const Names::Use &use : names.uses) {
            auto label = names.labels.find(use.label);
            if (label == names.labels.end()) scopes.back().uses.push_back(use);
            else if (use.place < 0) program.code[use.index].immediate = label->second;
            else program.jump_tables[use.index][use.place] = label->second;
        }
    }

    void read_variable(Text space) {
        Declaration declared = read_declaration(lexer, space);
        scopes.back().operands[declared.name] = place(declared);
        lexer.expect(";");
    }

    void decode_callees(Lexer body) {
        int depth = 0;
        do {
            Text word = body.next();
            depth += (word == "{") - (word == "}");
            bool is_function = source.functions.contains(word) && !source.has_kernel(word);
            if (is_function && !std::ranges::count(begun, word)) decode_function(word);
        } while (depth > 0);
    }

    Callee decode_function(Text name) {
        const Definition &function = source.functions.at(name);
        begun.push_back(name);
        decode_callees(function.body);

        Callee callee{here(), function.is_kernel ? Operand{} : new_register()};
        Names &names = scopes.emplace_back();
        auto declare = [&](const Declaration &declared) {
            uint32_t offset = allot(function.is_kernel ? program.parameter_len : program.local_len, declared);
            names.operands[declared.name] = constant((function.is_kernel ? parameter_window : local_window) + offset);
            return Extent{offset, uint32_t(declared.len)};
        };
        for (const Declaration &parameter : function.parameters) callee.parameters.push_back(declare(parameter));
        for (const Declaration &result : function.results) callee.results.push_back(declare(result));
        if (function.is_kernel) program.parameters = callee.parameters;

        lexer = function.body;
        lexer.expect("{");
        read_scope(callee.return_address);
        if (!names.uses.empty()) lexer.fail("there is no label", names.uses[0].label);
        // A body may end without a return.
        lexer = Lexer(";", lexer.line());
        read_instruction("ret", callee.return_address);
        scopes.pop_back();
        return callees[name] = callee;
    }

    uint32_t here() const { return uint32_t(program.code.size()); }

    const Source &source;
    Lexer lexer{{}, 0};
    // The first holds what is outside all functions.
    std::deque<Names> scopes{1};
    std::vector<Text> begun;
    std::map<Text, Callee> callees;
    std::unordered_map<uint64_t, Operand> constants;
    std::optional<Operand> dynamic_shared;
    // Kept from one instruction to the next, to spare allocations.
    Statement attempt;
};

}  // namespace

Program Source::decode(Text kernel) const { return std::move(Decoder(*this, kernel).program); }

}  // namespace ptx
