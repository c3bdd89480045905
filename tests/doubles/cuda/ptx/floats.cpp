// Instructions on floats. The approximate ones are as exact as the C library.
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>

#include "lanewise.h"

namespace ptx {

namespace {

constexpr int rounding_modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};

// `variant` is the rounding mode.
void run_rounded(Warp &warp, const Instruction &instruction, Lanes lanes) {
    fesetround(rounding_modes[instruction.variant]);
    instruction.inner(warp, instruction, lanes);
    fesetround(FE_TONEAREST);
}

Handler rounded(Statement &s, int mode, Handler handler) {
    if (mode <= 0 || !handler) return handler;
    s.instruction.variant = uint8_t(mode);
    s.instruction.inner = handler;
    return run_rounded;
}

template <class To, class From> To to_integer(From value) {
    using Limits = std::numeric_limits<To>;
    // CUDA's manual gives these results for a NaN.
    if (std::isnan(value)) return sizeof(To) == 8 || sizeof(From) == 8 ? To(1ull << (8 * sizeof(To) - 1)) : 0;
    value = std::nearbyint(value);
    if (value <= From(Limits::min())) return Limits::min();
    return value >= std::ldexp(From(1), Limits::digits) ? Limits::max() : To(value);
}

template <class To, class From> Handler decode_conversion(Statement &s, bool to_whole) {
    constexpr bool from_float = std::is_floating_point_v<From>, to_float = std::is_floating_point_v<To>;
    if constexpr (from_float && !to_float) {
        s.take("sat");
        return lanewise(s, [](From a) { return to_integer<To>(a); });
    } else if constexpr (to_float) {
        if constexpr (std::is_same_v<To, From>) {
            if (to_whole) return lanewise(s, [](From a) { return std::nearbyint(a); });
            if (s.take("sat")) return lanewise(s, [](From a) { return a > 0 ? std::min(a, From(1)) : From(0); });
        }
        return lanewise(s, [](From a) { return To(a); });
    }
    return nullptr;
}

// Half floats are only converted, from and to single ones.
Handler decode_half_conversion(Statement &s, int mode, bool to_half) {
    if (!to_half) return lanewise(s, [](uint16_t a) { return float(std::bit_cast<_Float16>(a)); });
    return mode == 0 ? lanewise(s, [](float a) { return std::bit_cast<uint16_t>(_Float16(a)); }) : nullptr;
}

template <class Make> Handler for_number(Type type, Make make) {
    return is_float(type) ? for_float(type, make) : for_integer(type, make);
}

template <class T> Handler decode_comparison(Statement &s) {
    switch (s.take_one({"eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"})) {
    case 0: return lanewise(s, [](T a, T b) { return a == b; });
    case 1: return lanewise(s, [](T a, T b) { return a < b || a > b; });
    case 2: return lanewise(s, [](T a, T b) { return a < b; });
    case 3: return lanewise(s, [](T a, T b) { return a <= b; });
    case 4: return lanewise(s, [](T a, T b) { return a > b; });
    case 5: return lanewise(s, [](T a, T b) { return a >= b; });
    case 6: return lanewise(s, [](T a, T b) { return !(a < b || a > b); });
    case 7: return lanewise(s, [](T a, T b) { return a != b; });
    case 8: return lanewise(s, [](T a, T b) { return !(a >= b); });
    case 9: return lanewise(s, [](T a, T b) { return !(a > b); });
    case 10: return lanewise(s, [](T a, T b) { return !(a <= b); });
    case 11: return lanewise(s, [](T a, T b) { return !(a < b); });
    case 12: return lanewise(s, [](T a, T b) { return !std::isunordered(a, b); });
    case 13: return lanewise(s, [](T a, T b) { return std::isunordered(a, b); });
    }
    return nullptr;
}

template <class T> Handler decode_typed(Statement &s) {
    const Text op = s.opcode;
    if (op == "setp") return decode_comparison<T>(s);
    if (op == "add") return lanewise(s, [](T a, T b) { return a + b; });
    if (op == "sub") return lanewise(s, [](T a, T b) { return a - b; });
    if (op == "mul") return lanewise(s, [](T a, T b) { return a * b; });
    if (op == "div") return lanewise(s, [](T a, T b) { return a / b; });
    if (op == "fma" || op == "mad") return lanewise(s, [](T a, T b, T c) { return std::fma(a, b, c); });
    if (op == "neg") return lanewise(s, [](T a) { return -a; });
    if (op == "abs") return lanewise(s, [](T a) { return std::abs(a); });
    if (op == "min") return lanewise(s, [](T a, T b) { return std::fmin(a, b); });
    if (op == "max") return lanewise(s, [](T a, T b) { return std::fmax(a, b); });
    if (op == "copysign") return lanewise(s, [](T a, T b) { return std::copysign(b, a); });
    if (op == "rcp") return lanewise(s, [](T a) { return 1 / a; });
    if (op == "sqrt") return lanewise(s, [](T a) { return std::sqrt(a); });
    if (op == "rsqrt") return lanewise(s, [](T a) { return 1 / std::sqrt(a); });
    if (op == "ex2") return lanewise(s, [](T a) { return std::exp2(a); });
    if (op == "lg2") return lanewise(s, [](T a) { return std::log2(a); });
    if (op == "sin") return lanewise(s, [](T a) { return std::sin(a); });
    if (op == "cos") return lanewise(s, [](T a) { return std::cos(a); });
    return nullptr;
}

}  // namespace

Handler decode_float(Statement &s) {
    // Subnormal numbers are never flushed.
    s.take("ftz");
    s.take_one({"approx", "full"});
    const int mode = s.take_one({"rn", "rz", "rm", "rp"});
    const bool to_half = !s.modifiers.empty() && s.modifiers.front() == "f16";
    const Type type = s.take_type();
    if (s.take("f16"))
        return s.opcode == "cvt" && type == Type::f32 ? decode_half_conversion(s, mode, to_half) : nullptr;
    if (s.opcode != "cvt") return rounded(s, mode, for_float(type, [&]<class T>(T) { return decode_typed<T>(s); }));

    const int whole_mode = s.take_one({"rni", "rzi", "rmi", "rpi"});
    const Type from = s.take_type();
    return rounded(s, std::max(mode, whole_mode), for_number(type, [&]<class To>(To) {
        return for_number(from, [&]<class From>(From) { return decode_conversion<To, From>(s, whole_mode >= 0); });
    }));
}

}  // namespace ptx
