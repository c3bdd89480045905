#include "lexer.h"

#include <algorithm>
#include <charconv>

#include "../driver.h"

namespace ptx {

namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_in_word(char c) {
    return is_digit(c) || ((c | ' ') >= 'a' && (c | ' ') <= 'z') || c == '.' || c == '_' || c == '%' || c == '$';
}

}  // namespace

void Lexer::skip(size_t len) {
    len = std::min(len, rest.size());
    line_number += unsigned(std::count(rest.begin(), rest.begin() + len, '\n'));
    rest.remove_prefix(len);
}

bool Lexer::skip_comment() {
    if (rest.starts_with("//")) skip_line();
    else if (rest.starts_with("/*")) skip(std::min(rest.find("*/"), rest.size()) + 2);
    else return false;
    return true;
}

Text Lexer::peek() {
    do {
        while (!rest.empty() && rest[0] <= ' ') skip(1);
    } while (skip_comment());
    if (rest.starts_with('"')) return rest.substr(0, rest.find('"', 1) + 1);
    size_t len = 0;
    while (len < rest.size()) {
        if (is_in_word(rest[len])) len++;
        else if (rest.substr(len).starts_with("::")) len += 2;
        else break;
    }
    return rest.substr(0, std::max<size_t>(len, 1));
}

Text Lexer::next() {
    Text token = peek();
    if (token.empty()) fail("the text ends too early", "");
    rest.remove_prefix(token.size());
    return token;
}

bool Lexer::accept(Text token) {
    if (peek() != token) return false;
    rest.remove_prefix(token.size());
    return true;
}

void Lexer::expect(Text token) {
    if (!accept(token)) fail("this syntax is not simulated:", rest_of_line());
}

uint64_t Lexer::number() {
    bool negative = accept("-");
    Text token = next();
    std::optional<uint64_t> value = parse_number(token);
    if (!value) fail("this number is not simulated:", token);
    return negative ? -*value : *value;
}

void Lexer::skip_past(char mark) {
    while (next() != Text(&mark, 1)) {}
}

void Lexer::skip_body() {
    expect("{");
    for (unsigned depth = 1; depth > 0;) {
        auto is_mark = [](char c) { return c == '{' || c == '}' || c == '/'; };
        skip(std::find_if(rest.begin(), rest.end(), is_mark) - rest.begin());
        if (skip_comment()) continue;
        Text mark = next();
        depth += (mark == "{") - (mark == "}");
    }
}

void Lexer::fail(const char *complaint, Text about) const {
    die("PTX line %u: %s %.*s", line_number, complaint, int(about.size()), about.data());
}

std::optional<uint64_t> parse_number(Text token) {
    if (token.empty() || !is_digit(token[0])) return std::nullopt;
    if (token.ends_with('U')) token.remove_suffix(1);
    int base = token[0] == '0' ? 8 : 10;
    if (token.size() > 2 && token[0] == '0' && !is_digit(token[1])) {
        base = (token[1] | ' ') == 'b' ? 2 : 16;
        token.remove_prefix(2);
    }
    uint64_t value = 0;
    auto [end, error] = std::from_chars(token.begin(), token.end(), value, base);
    if (error != std::errc() || end != token.end()) return std::nullopt;
    return value;
}

}  // namespace ptx
