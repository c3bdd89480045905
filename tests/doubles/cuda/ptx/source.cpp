#include "source.h"

#include <algorithm>
#include <cstring>

namespace ptx {

namespace {

std::vector<Declaration> read_parameters(Lexer &lexer) {
    std::vector<Declaration> parameters;
    if (!lexer.accept("(") || lexer.accept(")")) return parameters;
    do {
        lexer.expect(".param");
        parameters.push_back(read_declaration(lexer, ".param"));
    } while (lexer.accept(","));
    lexer.expect(")");
    return parameters;
}

}  // namespace

Declaration read_declaration(Lexer &lexer, Text space) {
    Declaration declared{space, {}};
    bool is_pointer = false;
    while (lexer.peek().starts_with('.')) {
        Text word = lexer.next();
        if (word == ".align") {
            // After `.ptr`, it is about the memory that is pointed to.
            auto alignment = uint32_t(lexer.number());
            if (!is_pointer) declared.alignment = alignment;
        } else if (word.starts_with(".ptr")) {
            is_pointer = true;
        } else if (!is_pointer) {
            auto bits = parse_number(word.substr(2));
            if (!bits || *bits < 8) lexer.fail("this type is not simulated:", word);
            declared.element_len = uint32_t(*bits / 8);
        }
    }
    declared.name = lexer.next();
    declared.alignment = std::max(declared.alignment, declared.element_len);
    declared.len = declared.element_len;
    while (lexer.accept("[")) {
        declared.len *= lexer.peek() == "]" ? 0 : lexer.number();
        lexer.expect("]");
    }
    return declared;
}

Source::Source(std::string whole) : text(std::move(whole)) {
    Lexer lexer(text, 1);
    while (!lexer.peek().empty()) {
        Text word = lexer.next();
        if (word == ".entry" || word == ".func") read_function(lexer, word == ".entry");
        else if (word == ".global" || word == ".const" || word == ".shared") read_variable(lexer, word);
        else if (word == ".version" || word == ".target" || word == ".file") lexer.skip_line();
        else if (word == ".address_size") lexer.expect("64");
        else if (word == ".section") lexer.skip_past('}');
        else if (word != ".visible" && word != ".weak" && word != ".extern")
            lexer.fail("this directive is not simulated:", word);
    }
}

void Source::read_function(Lexer &lexer, bool is_kernel) {
    Definition function{is_kernel};
    function.results = read_parameters(lexer);
    Text name = lexer.next();
    function.parameters = read_parameters(lexer);
    while (lexer.peek() != "{") {
        Text word = lexer.next();
        if (word == ";") return;
        if (word != ".maxntid" && word != ".reqntid") continue;
        uint64_t threads = lexer.number();
        while (lexer.accept(",")) threads *= lexer.number();
        function.max_threads = unsigned(std::min<uint64_t>(threads, max_threads_per_block));
    }
    function.body = lexer;
    lexer.skip_body();
    functions.emplace(name, std::move(function));
}

void Source::read_variable(Lexer &lexer, Text space) {
    Declaration variable = read_declaration(lexer, space);
    // Never freed, since the GPU's cache may remember the address.
    if (space != ".shared")
        variable.bytes = new (std::align_val_t(std::max(variable.alignment, 8u))) char[variable.len + 8]();
    if (lexer.accept("=")) {
        bool is_list = lexer.accept("{");
        uint64_t offset = 0;
        do {
            if (!variable.bytes || offset >= variable.len) lexer.fail("there are too many values for", variable.name);
            uint64_t value = lexer.number();
            memcpy(variable.bytes + offset, &value, std::min<size_t>(variable.element_len, sizeof value));
            offset += variable.element_len;
        } while (lexer.accept(","));
        if (is_list) lexer.expect("}");
    }
    lexer.expect(";");
    variables.emplace(variable.name, variable);
}

bool Source::has_kernel(Text name) const {
    auto found = functions.find(name);
    return found != functions.end() && found->second.is_kernel;
}

}  // namespace ptx
