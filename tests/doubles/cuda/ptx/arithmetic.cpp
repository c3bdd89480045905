// Moves, and instructions on integers, bits and predicates.
#include "lanewise.h"

namespace ptx {

namespace {

// Where the low bits of a result depend only on the low bits of the operands, one handler serves every width.
using Bits = uint64_t;

template <class T> constexpr unsigned width = 8 * sizeof(T);
template <class T> using Widest = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;

Bits low_bits(unsigned count) { return count >= 64 ? ~Bits(0) : (Bits(1) << count) - 1; }

// `immediate` is the width of a piece.
void pack(Warp &warp, const Instruction &instruction, Lanes lanes) {
    const auto bits = unsigned(instruction.immediate);
    for_each_lane(lanes, [&](unsigned lane) {
        Bits whole = 0;
        for (unsigned i = 0; i < instruction.elements; i++)
            whole |= (warp.read(instruction.operands[1 + i])[lane] & low_bits(bits)) << i * bits;
        warp.write(instruction.operands[0])[lane] = whole;
    });
}

void unpack(Warp &warp, const Instruction &instruction, Lanes lanes) {
    for_each_lane(lanes, [&](unsigned lane) {
        Bits whole = warp.read(instruction.operands[instruction.elements])[lane];
        for (unsigned i = 0; i < instruction.elements; i++)
            warp.write(instruction.operands[i])[lane] = whole >> i * instruction.immediate;
    });
}

Handler decode_move(Statement &s, Type type) {
    if (s.widths.size() != 2 || s.widths[0] * s.widths[1] <= 1) return lanewise(s, [](Bits a) { return a; });
    s.instruction.elements = uint8_t(s.widths[0] * s.widths[1]);
    s.instruction.immediate = bits_in(type) / s.instruction.elements;
    return s.widths[0] > 1 ? unpack : pack;
}

template <class T> Bits high_half(T a, T b) { return Bits(Widest<T>(a) * b >> width<T>); }

template <class T> Handler decode_multiply(Statement &s, bool adds) {
    switch (s.take_one({"hi", "wide"})) {
    case 0:
        return adds ? lanewise(s, [](T a, T b, Bits c) { return high_half(a, b) + c; })
                    : lanewise(s, [](T a, T b) { return high_half(a, b); });
    case 1:
        return adds ? lanewise(s, [](T a, T b, Bits c) { return Bits(a) * Bits(b) + c; })
                    : lanewise(s, [](T a, T b) { return Bits(a) * Bits(b); });
    }
    return nullptr;
}

template <class T> Handler decode_comparison(Statement &s) {
    switch (s.take_one({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"})) {
    case 0: return lanewise(s, [](T a, T b) { return a == b; });
    case 1: return lanewise(s, [](T a, T b) { return a != b; });
    case 2: case 6: return lanewise(s, [](T a, T b) { return a < b; });
    case 3: case 7: return lanewise(s, [](T a, T b) { return a <= b; });
    case 4: case 8: return lanewise(s, [](T a, T b) { return a > b; });
    case 5: case 9: return lanewise(s, [](T a, T b) { return a >= b; });
    }
    return nullptr;
}

// A division by zero has no stated result, and does not trap.
template <class T> T divide(T a, T b) {
    if (b == 0) return T(-1);
    return std::is_signed_v<T> && b == T(-1) ? T(-Bits(a)) : T(a / b);
}

template <class T> T shift_right(T a, uint32_t n) { return T(n < width<T> ? a >> n : a >> (width<T> - 1) >> 1); }

template <class T> Bits extract_field(T a, uint8_t position, uint8_t len) {
    // An arithmetic shift supplies the sign for bits beyond the top.
    Bits shifted = Bits(Widest<T>(a) >> std::min<unsigned>(position, 64)), field = low_bits(len);
    bool is_negative = std::is_signed_v<T> && len > 0 && (shifted >> std::min(len - 1, 63) & 1);
    return is_negative ? shifted | ~field : shifted & field;
}

Bits insert_field(Bits field, Bits into, uint8_t position, uint8_t len) {
    if (position >= 64) return into;
    Bits mask = low_bits(len) << position;
    return (into & ~mask) | (field << position & mask);
}

uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
    uint32_t result = 0;
    for (unsigned i = 0; i < 4; i++, selectors >>= 4) {
        auto byte = uint8_t((Bits(b) << 32 | a) >> 8 * (selectors & 7));
        if (selectors & 8) byte = byte & 0x80 ? 0xFF : 0;
        result |= uint32_t(byte) << 8 * i;
    }
    return result;
}

uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint8_t table) {
    uint32_t result = 0;
    for (unsigned row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

template <class T> Bits reverse(T a) {
    Bits result = 0;
    for (unsigned i = 0; i < width<T>; i++) result = result << 1 | (a >> i & 1);
    return result;
}

Handler decode_funnel_shift(Statement &s) {
    using U = uint32_t;
    switch (2 * s.take_one({"l", "r"}) + s.take_one({"wrap", "clamp"})) {
    case 0: return lanewise(s, [](U a, Bits b, U c) { return (b << 32 | a) << (c & 31) >> 32; });
    case 1: return lanewise(s, [](U a, Bits b, U c) { return (b << 32 | a) << std::min(c, 32u) >> 32; });
    case 2: return lanewise(s, [](U a, Bits b, U c) { return (b << 32 | a) >> (c & 31); });
    case 3: return lanewise(s, [](U a, Bits b, U c) { return (b << 32 | a) >> std::min(c, 32u); });
    }
    return nullptr;
}

template <class T> Handler decode_bit_count(Statement &s) {
    const Text op = s.opcode;
    if (op == "popc") return lanewise(s, [](T a) { return std::popcount(a); });
    if (op == "clz") return lanewise(s, [](T a) { return std::countl_zero(a); });
    if (op == "brev") return lanewise(s, [](T a) { return reverse(a); });
    if (op != "bfind") return nullptr;
    if (s.take("shiftamt")) return lanewise(s, [](T a) { return a ? std::countl_zero(a) : -1; });
    return lanewise(s, [](T a) { return int(std::bit_width(a)) - 1; });
}

template <class T> Handler decode_typed(Statement &s) {
    const Text op = s.opcode;
    if (op == "setp") return decode_comparison<T>(s);
    if (op == "mul" || op == "mad") return decode_multiply<T>(s, op == "mad");
    if (op == "div") return lanewise(s, [](T a, T b) { return divide(a, b); });
    if (op == "rem") return lanewise(s, [](T a, T b) { return Bits(a) - Bits(divide(a, b)) * Bits(b); });
    if (op == "min") return lanewise(s, [](T a, T b) { return std::min(a, b); });
    if (op == "max") return lanewise(s, [](T a, T b) { return std::max(a, b); });
    if (op == "abs") return lanewise(s, [](T a) { return a > 0 ? Bits(a) : -Bits(a); });
    if (op == "shr") return lanewise(s, [](T a, uint32_t n) { return shift_right(a, n); });
    if (op == "bfe") return lanewise(s, [](T a, uint8_t at, uint8_t len) { return extract_field(a, at, len); });
    if constexpr (std::is_unsigned_v<T>) return decode_bit_count<T>(s);
    return nullptr;
}

// The narrower of the two types decides which bits count, and how they are extended.
Handler decode_conversion(Statement &s, Type to, Type from) {
    if (from >= Type::f32) return nullptr;
    return for_type<uint8_t, uint16_t, uint32_t, uint64_t, int8_t, int16_t, int32_t, int64_t>(
        bits_in(from) < bits_in(to) ? from : to, [&]<class T>(T) { return lanewise(s, [](T a) { return a; }); });
}

}  // namespace

Handler decode_arithmetic(Statement &s) {
    const Text op = s.opcode;
    const Type type = s.take_type();
    if (type == Type::none) return nullptr;
    if (op == "mov") return decode_move(s, type);
    if (op == "selp") return lanewise(s, [](Bits a, Bits b, bool c) { return c ? a : b; });
    if (is_float(type)) return nullptr;

    if (op == "cvta") {
        s.take("to");
        return s.take_one({"global", "shared", "local", "const", "param"}) < 0 ? nullptr : decode_move(s, type);
    }
    if (op == "cvt") return decode_conversion(s, type, s.take_type());
    if (op == "add") return lanewise(s, [](Bits a, Bits b) { return a + b; });
    if (op == "sub") return lanewise(s, [](Bits a, Bits b) { return a - b; });
    if (op == "mul" && s.take("lo")) return lanewise(s, [](Bits a, Bits b) { return a * b; });
    if (op == "mad" && s.take("lo")) return lanewise(s, [](Bits a, Bits b, Bits c) { return a * b + c; });
    if (op == "neg") return lanewise(s, [](Bits a) { return -a; });
    if (op == "and") return lanewise(s, [](Bits a, Bits b) { return a & b; });
    if (op == "or") return lanewise(s, [](Bits a, Bits b) { return a | b; });
    if (op == "xor") return lanewise(s, [](Bits a, Bits b) { return a ^ b; });
    if (op == "not") return lanewise(s, [](Bits a) { return ~a; });
    if (op == "shl") return lanewise(s, [](Bits a, uint32_t n) { return n < 64 ? a << n : 0; });
    if (op == "shf") return decode_funnel_shift(s);
    if (op == "bfi") return lanewise(s, [](Bits a, Bits b, uint8_t c, uint8_t d) { return insert_field(a, b, c, d); });
    if (op == "prmt") return lanewise(s, [](uint32_t a, uint32_t b, uint32_t c) { return permute(a, b, c); });
    if (op == "lop3")
        return lanewise(s, [](uint32_t a, uint32_t b, uint32_t c, uint8_t d) { return look_up_bits(a, b, c, d); });
    return for_integer(type, [&]<class T>(T) { return decode_typed<T>(s); });
}

}  // namespace ptx
