// Element types, and the one way to convert between them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float16 = __half;
using bfloat16 = __nv_bfloat16;
using float32 = float;
using float64 = double;

template <class T>
struct alignas(2 * sizeof(T)) Complex {
    using Real = T;
    T re, im;
};
using complex64 = Complex<float>;
using complex128 = Complex<double>;

// A 4-bit integer. `Phase` says which half of the first byte holds element 0.
template <bool Signed, int Phase>
struct Nibble {
    static constexpr bool is_signed = Signed;
    static constexpr int phase = Phase;
    int8 value;
    Nibble() = default;
    explicit Nibble(float x) : value(x != x ? 0 : fminf(fmaxf(x, Signed ? -8 : 0), Signed ? 7 : 15)) {}
    explicit operator int8() const { return value; }
};

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_complex = false;
template <class T> constexpr bool is_complex<Complex<T>> = true;
template <class T> constexpr bool is_nibble = false;
template <bool S, int P> constexpr bool is_nibble<Nibble<S, P>> = true;
template <class T> constexpr bool is_real = same<T, float> || same<T, double>;
template <class T> constexpr bool is_exact = !__is_class(T) && !is_real<T>;

template <bool Condition, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool Condition, class A, class B> using If = typename Choice<Condition, A, B>::Type;

// The type in which values of T are computed: float32 for halves and float8.
template <class T>
using Wide = If<is_nibble<T>, int8, If<__is_class(T) && !is_complex<T>, float, T>>;

template <class To, class From>
To convert(From x) {
    if constexpr (same<To, From>) {
        return x;
    } else if constexpr (!same<From, Wide<From>>) {
        return convert<To>(Wide<From>(x));
    } else if constexpr (is_complex<From> && is_complex<To>) {
        return {typename To::Real(x.re), typename To::Real(x.im)};
    } else if constexpr (is_complex<From>) {
        return same<To, bool> ? convert<To>(x.re != 0 || x.im != 0) : convert<To>(x.re);
    } else if constexpr (is_complex<To>) {
        return {typename To::Real(x), 0};
    } else if constexpr (!same<To, Wide<To>>) {
        return To(float(x));
    } else if constexpr (is_exact<To> && !same<To, bool> && !same<To, int32>) {
        return To(int64(x));  // Narrow integers wrap, as they do on the host.
    } else {
        return To(x);
    }
}

// Rounds to `As`, and widens that for computing.
template <class As, class From>
Wide<As> widen(From x) {
    if constexpr (same<As, bfloat16> && !same<From, bfloat16>) {
        // A bfloat16 with a zero packed below it is already its float32: one instruction, not two.
        uint32 pair;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(convert<float>(x)), "f"(0.0f));
        return __uint_as_float(pair);
    } else {
        return convert<Wide<As>>(convert<As>(x));
    }
}

template <class T>
T infinity() {
    return T(__int_as_float(0x7f800000));
}

inline float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
