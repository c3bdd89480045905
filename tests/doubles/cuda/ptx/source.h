// A module's text, and where its functions and variables are. Bodies are not read until a kernel is wanted.
#pragma once

#include <map>

#include "lexer.h"
#include "program.h"

namespace ptx {

struct Declaration {
    // Such as ".shared".
    Text space;
    Text name;
    uint32_t element_len = 0, alignment = 0;
    // Zero for an array of no stated length.
    uint64_t len = 0;
    // Set for global and constant memory.
    char *bytes = nullptr;
};

// Reads what follows the state space, up to the initial value or the end.
Declaration read_declaration(Lexer &lexer, Text space);

struct Definition {
    bool is_kernel;
    std::vector<Declaration> results{}, parameters{};
    unsigned max_threads = max_threads_per_block;
    // At the opening brace.
    Lexer body{{}, 0};
};

class Source {
public:
    explicit Source(std::string text);
    Source(const Source &) = delete;

    bool has_kernel(Text name) const;
    // Aborts on an instruction that is not simulated.
    Program decode(Text kernel) const;

    std::map<Text, Definition> functions;
    std::map<Text, Declaration> variables;

private:
    void read_function(Lexer &lexer, bool is_kernel);
    void read_variable(Lexer &lexer, Text space);

    const std::string text;
};

}  // namespace ptx
