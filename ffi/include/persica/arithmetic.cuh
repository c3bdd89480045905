// How elements are combined on a GPU. Part of persica.cuh. runtime/src/base/element.rs does the same on a CPU.
#ifndef PERSICA_ARITHMETIC_CUH
#define PERSICA_ARITHMETIC_CUH

#include "layout.cuh"

namespace persica {

// Integers wrap around, and a NaN makes a minimum or maximum NaN. The last three are for integers only.
enum class Operator : unsigned { sum, product, min, max, bit_and, bit_or, bit_xor };

namespace detail {

enum Family : unsigned { unsigned_integer = 1, signed_integer, floating, brain_floating };

// A type and an operator in one number.
constexpr __host__ __device__ unsigned code_of(unsigned len, Family family, Operator op) {
    return len << 6 | family << 3 | unsigned(op);
}
inline __device__ unsigned len_in(unsigned code) { return code >> 6; }
inline __device__ Family family_in(unsigned code) { return Family(code >> 3 & 7); }
inline __device__ Operator operator_in(unsigned code) { return Operator(code & 7); }

// Each of these says how an element is stored, and in which type it is combined. Signed integers are stored as
// unsigned ones, so that the two share their code.
template <class T, class W = T> struct Plain {
    using Stored = T;
    using Wide = W;
    static __device__ Wide widen(T value) { return value; }
    static __device__ T narrow(Wide value) { return T(value); }
};

struct Half {
    using Stored = unsigned short;
    using Wide = float;

    static __device__ float widen(Stored bits) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }

    static __device__ Stored narrow(float value) {
        Stored bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    }
};

// Only sm_80 has instructions for these.
struct BrainFloat {
    using Stored = unsigned short;
    using Wide = float;

    static __device__ float widen(Stored bits) { return __uint_as_float(unsigned(bits) << 16); }

    static __device__ Stored narrow(float value) {
        const unsigned bits = __float_as_uint(value), to_nearest_even = 0x7fff + (bits >> 16 & 1);
        return Stored(value != value ? bits >> 16 | 0x40 : (bits + to_nearest_even) >> 16);
    }
};

template <unsigned len> struct Integer;
template <> struct Integer<1> : Plain<unsigned char, unsigned> {};
template <> struct Integer<2> : Plain<unsigned short, unsigned> {};
template <> struct Integer<4> : Plain<unsigned> {};
template <> struct Integer<8> : Plain<Word> {};

template <class T> struct ElementOf : Integer<sizeof(T)> {
    static_assert(T(1) / 2 == 0, "a GPU combines integers, float and double");
    static constexpr Family family = T(-1) < T(1) ? signed_integer : unsigned_integer;
};
template <> struct ElementOf<float> : Plain<float> {
    static constexpr Family family = floating;
};
template <> struct ElementOf<double> : Plain<double> {
    static constexpr Family family = floating;
};

template <class T, unsigned count, class Combine>
__device__ void combine_each(T (&these)[count], const T (&those)[count], Combine combine) {
#pragma unroll
    for (unsigned i = 0; i < count; i++) these[i] = combine(these[i], those[i]);
}

template <class T, unsigned count>
__device__ void combine_floats(unsigned code, T (&these)[count], const T (&those)[count]) {
    switch (operator_in(code)) {
    case Operator::sum: return combine_each(these, those, [](T a, T b) { return a + b; });
    case Operator::product: return combine_each(these, those, [](T a, T b) { return a * b; });
    case Operator::min: return combine_each(these, those, [](T a, T b) { return b < a || b != b ? b : a; });
    default: return combine_each(these, those, [](T a, T b) { return b > a || b != b ? b : a; });
    }
}

// Sets each of `these` to its combination with the same one of `those`.
template <class T, unsigned count> __device__ void combine(unsigned code, T (&these)[count], const T (&those)[count]) {
    const T sign = T(family_in(code) == signed_integer) << (8 * len_in(code) - 1);
    switch (operator_in(code)) {
    case Operator::sum: return combine_each(these, those, [](T a, T b) { return a + b; });
    case Operator::product: return combine_each(these, those, [](T a, T b) { return a * b; });
    case Operator::min: return combine_each(these, those, [&](T a, T b) { return (b ^ sign) < (a ^ sign) ? b : a; });
    case Operator::max: return combine_each(these, those, [&](T a, T b) { return (b ^ sign) > (a ^ sign) ? b : a; });
    case Operator::bit_and: return combine_each(these, those, [](T a, T b) { return a & b; });
    case Operator::bit_or: return combine_each(these, those, [](T a, T b) { return a | b; });
    default: return combine_each(these, those, [](T a, T b) { return a ^ b; });
    }
}
template <unsigned count> __device__ void combine(unsigned code, float (&these)[count], const float (&those)[count]) {
    combine_floats(code, these, those);
}
template <unsigned count> __device__ void combine(unsigned code, double (&these)[count], const double (&those)[count]) {
    combine_floats(code, these, those);
}

// `count` runs of `len` bytes that start `pitch` apart, aligned to 16, and where their combination goes.
struct Terms {
    Word to, from, pitch;
    unsigned count, len;
};

// Combines the runs in their order, from byte `first` to byte `end`, with `width` elements at once in each thread.
template <class Scope, class Element, unsigned width>
__device__ void combine_runs_as(unsigned code, const Terms &terms, unsigned first, unsigned end) {
    using Stored = typename Element::Stored;
    struct alignas(width * sizeof(Stored)) Vector {
        Stored at[width];
    };
#pragma unroll 1
    for (unsigned byte = first + Scope::index() * sizeof(Vector); byte < end; byte += Scope::size() * sizeof(Vector)) {
        typename Element::Wide results[width] = {}, others[width];
        Vector next = *at<Vector>(terms.from + byte);
#pragma unroll 1
        for (unsigned run = 0; run < terms.count; run++) {
            for (unsigned i = 0; i < width; i++) others[i] = Element::widen(next.at[i]);
            // The next load is under way during the arithmetic.
            if (run + 1 < terms.count) next = *at<Vector>(terms.from + (run + 1) * terms.pitch + byte);
            if (run > 0) combine(code, results, others);
            else combine_each(results, others, [](auto, auto other) { return other; });
        }
        for (unsigned i = 0; i < width; i++) next.at[i] = Element::narrow(results[i]);
        *at<Vector>(terms.to + byte) = next;
    }
}

template <class Scope, class Element> __device__ __noinline__ void combine_runs(unsigned code, const Terms terms) {
    constexpr unsigned len = sizeof(typename Element::Stored), width = len == 1 ? 8 : 16 / len;
    const unsigned in_vectors = terms.to % 16 == 0 ? terms.len - terms.len % 16 : 0;
    combine_runs_as<Scope, Element, width>(code, terms, 0, in_vectors);
    combine_runs_as<Scope, Element, 1>(code, terms, in_vectors, terms.len);
}

// A sum, a minimum or a maximum of two words, which hold floating-point numbers if the code says so.
template <class Bits, class Float> __device__ Bits combine_bits(unsigned code, Bits old, Bits operand) {
    const Operator op = operator_in(code);
    if (family_in(code) != floating) {
        const Bits sign = Bits(family_in(code) == signed_integer) << (8 * sizeof(Bits) - 1);
        return op == Operator::sum                                          ? old + operand
               : ((operand ^ sign) < (old ^ sign)) == (op == Operator::min) ? operand
                                                                            : old;
    }
    Float a, b;
    memcpy(&a, &old, sizeof a);
    memcpy(&b, &operand, sizeof b);
    a = op == Operator::sum ? a + b : (op == Operator::min ? b < a : b > a) || b != b ? b : a;
    memcpy(&old, &a, sizeof a);
    return old;
}

// A GPU's own atomic add of a float flushes subnormal numbers to zero, so every element takes a compare-and-swap.
template <class Bits, class Float> __device__ void accumulate_as(unsigned code, Word to, Word from) {
    const Bits operand = *at<Bits>(from);
    for (Bits old = *at<volatile Bits>(to), found;; old = found)
        if ((found = atomicCAS(at<Bits>(to), old, combine_bits<Bits, Float>(code, old, operand))) == old) return;
}

inline __device__ __noinline__ void accumulate_element(unsigned code, Word to, Word from) {
    if (len_in(code) == sizeof(Word)) accumulate_as<Word, double>(code, to, from);
    else accumulate_as<unsigned, float>(code, to, from);
}

} // namespace detail
} // namespace persica

#endif
