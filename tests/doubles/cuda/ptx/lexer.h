// Cuts PTX into tokens. A word keeps its dots, so `ld.global.u32` and `%tid.x` are one token each.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ptx {

using Text = std::string_view;

class Lexer {
public:
    // `text` begins on line number `line`.
    Lexer(Text text, unsigned line) : rest(text), line_number(line) {}

    // Empty at the end.
    Text peek();
    Text next();
    bool accept(Text token);
    void expect(Text token);
    // The bits of an integer, or of a float in hexadecimal.
    uint64_t number();
    void skip_past(char mark);
    // Skips a body, whose opening brace comes next.
    void skip_body();
    Text rest_of_line() const { return rest.substr(0, rest.find('\n')); }
    void skip_line() { rest.remove_prefix(rest_of_line().size()); }
    unsigned line() const { return line_number; }

    [[noreturn]] void fail(const char *complaint, Text about) const;

private:
    void skip(size_t len);
    bool skip_comment();

    Text rest;
    unsigned line_number;
};

std::optional<uint64_t> parse_number(Text token);

}  // namespace ptx
