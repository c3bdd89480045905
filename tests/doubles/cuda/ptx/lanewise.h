// Makes a handler of a function from operands to a result, for each type that an instruction may have.
#pragma once

#include <bit>
#include <type_traits>
#include <utility>

#include "statement.h"
#include "warp.h"

namespace ptx {

template <class T> T from_bits(uint64_t bits) {
    if constexpr (std::is_same_v<T, float>) return std::bit_cast<float>(uint32_t(bits));
    else if constexpr (std::is_same_v<T, double>) return std::bit_cast<double>(bits);
    else if constexpr (std::is_same_v<T, bool>) return bits & 1;
    else return T(bits);
}

// An integer is extended by its own signedness, as a load or conversion into a wider register needs.
template <class T> uint64_t to_bits(T value) {
    if constexpr (std::is_same_v<T, float>) return std::bit_cast<uint32_t>(value);
    else if constexpr (std::is_same_v<T, double>) return std::bit_cast<uint64_t>(value);
    else return uint64_t(value);
}

template <class Function, class Signature = decltype(&Function::operator())> struct Lanewise;

template <class Function, class Result, class... Inputs>
struct Lanewise<Function, Result (Function::*)(Inputs...) const> {
    static void run(Warp &warp, const Instruction &instruction, Lanes lanes) {
        [&]<size_t... i>(std::index_sequence<i...>) {
            const uint64_t *inputs[] = {warp.read(instruction.operands[i + 1]).data()...};
            uint64_t *result = warp.write(instruction.operands[0]).data();
            auto compute = [&](unsigned lane) {
                result[lane] = to_bits(Function()(from_bits<Inputs>(inputs[i][lane])...));
            };
            if (lanes != all_lanes) return for_each_lane(lanes, compute);
#pragma GCC ivdep
            for (unsigned lane = 0; lane < warp_size; lane++) compute(lane);
        }(std::index_sequence_for<Inputs...>());
    }
};

// Null unless the statement has one plain operand for the result and for each input.
template <class Function> Handler lanewise(const Statement &statement, Function function) {
    auto input_count = []<class Result, class... Inputs>(Result (*)(Inputs...)) { return sizeof...(Inputs); };
    const auto &widths = statement.widths;
    bool fits = widths.size() == 1 + input_count(+function) && std::ranges::count(widths, 1u) == std::ssize(widths);
    return fits && !statement.instruction.operands[0].is_constant ? Lanewise<Function>::run : nullptr;
}

template <class T> constexpr Type type_of() {
    if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Type::f32 : Type::f64;
    else return Type(std::countr_zero(sizeof(T)) + (std::is_signed_v<T> ? int(Type::s8) : 0));
}

// Calls `make` with a value of whichever of the `Choices` is `type`. Null if none is.
template <class... Choices, class Make> Handler for_type(Type type, Make make) {
    Handler handler = nullptr;
    ((type == type_of<Choices>() && (handler = make(Choices()))), ...);
    return handler;
}

template <class Make> Handler for_integer(Type type, Make make) {
    return for_type<uint16_t, uint32_t, uint64_t, int16_t, int32_t, int64_t>(type, make);
}

template <class Make> Handler for_float(Type type, Make make) { return for_type<float, double>(type, make); }

inline bool is_float(Type type) { return type == Type::f32 || type == Type::f64; }
inline unsigned bits_in(Type type) { return is_float(type) ? 32 << (type == Type::f64) : 8 << int(type) % 4; }

}  // namespace ptx
