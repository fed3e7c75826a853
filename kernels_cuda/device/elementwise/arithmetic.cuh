// The functors of arithmetic.
#pragma once

#include "complex.cuh"
#include "source.cuh"

// Fused steps must round as they do alone. So a functor ends with `product` rather than `*`, which
// the compiler would contract with a sum that follows.
template <class T>
T product(T a, T b) {
    if constexpr (same<T, float>) return __fmul_rn(a, b);
    else if constexpr (same<T, double>) return __dmul_rn(a, b);
    else return a * b;
}

// Likewise, a sum of an argument is a `sum_of`, which is not contracted with a product before it.
template <class T>
T sum_of(T a, T b) {
    if constexpr (same<T, float>) return __fadd_rn(a, b);
    else return __dadd_rn(a, b);
}

struct Assign { template <class T> T operator()(T, T x) const { return x; } };
struct Neg { template <class T> T operator()(T x) const { return -x; } };
struct Square { template <class T> T operator()(T x) const { return product(x, x); } };
struct Cube { template <class T> T operator()(T x) const { return product(x * x, x); } };
struct Reciprocal { template <class T> T operator()(T x) const { return T{1} / x; } };

struct Abs {
    template <class T>
    auto operator()(T x) const {
        if constexpr (is_exact<T>) return x > 0 ? x : T(-x);
        else return fabs(x);
    }
};

// A complex product with 1 is not exact: it turns an infinite part into NaN.
template <class T>
T plus_scaled(T a, T b, T alpha) {
    if constexpr (is_complex<T>) return a + (alpha.im == 0 ? b * alpha.re : b * alpha);
    else if constexpr (is_real<T>) return fma(b, alpha, a);
    else return a + b * alpha;
}

struct Add { template <class T> T operator()(T a, T b, T alpha) const { return plus_scaled(a, b, alpha); } };
struct Sub { template <class T> T operator()(T a, T b, T alpha) const { return plus_scaled<T>(a, -b, alpha); } };
struct Mul { template <class T> T operator()(T a, T b) const { return product(a, b); } };
struct Scale { template <class T, class Real> T operator()(T a, Real b) const { return a * b; } };

struct Affine { template <class T> T operator()(T x, T scale, T offset) const { return plus_scaled(offset, x, scale); } };
struct Addcmul { template <class T> T operator()(T x, T a, T b, T value) const { return fma(a * b, value, x); } };
struct Addcdiv { template <class T> T operator()(T x, T a, T b, T value) const { return fma(a / b, value, x); } };
struct Fma { template <class T> T operator()(T a, T b, T c) const { return fma(a, b, c); } };

// An inexact result takes its odd neighbour, so that it cannot pass for a tie between two halves.
struct FmaToOdd {
    float operator()(float a, float b, float c) const {
        float below = __fmaf_rd(a, b, c);
        return __float_as_int(below) & 1 ? below : __fmaf_ru(a, b, c);
    }
};

// It starts from the nearer end, so that weights of 0 and 1 are exact.
struct Lerp {
    template <class T>
    T operator()(T start, T end, T weight) const {
        T span = sum_of(end, -start);
        return fabs(weight) < T(0.5) ? fma(weight, span, start) : fma(sum_of(weight, T(-1)), span, end);
    }
};

struct Geam {
    template <class T>
    T operator()(T a, T b, T alpha, T beta) const { return plus_scaled(plus_scaled(T{}, a, alpha), b, beta); }
};

struct Ger {
    template <class T>
    T operator()(T x, T y, T alpha, T a = T{}) const { return plus_scaled(a, product(x, y), alpha); }
};

struct Gerc {
    template <class T>
    T operator()(T x, T y, T alpha, T a = T{}) const { return Ger{}(x, conjugate(y), alpha, a); }
};

struct Div { template <class T> T operator()(T a, T b) const { return a / b; } };

struct TruncDivide {
    template <class T>
    T operator()(T a, T b) const {
        if constexpr (is_exact<T>) return b ? a / b : 0;
        else return trunc(a / b);
    }
};

// The remainder of a division towards zero, and whether flooring would go one further.
template <class T>
struct Leftover {
    T value;
    bool wraps;

    Leftover(T a, T b) {
        if constexpr (is_exact<T>) value = b ? a % b : 0;
        else value = fmod(a, b);
        wraps = value != 0 && (value > 0) != (b > 0);
    }
};

struct Fmod { template <class T> T operator()(T a, T b) const { return Leftover<T>(a, b).value; } };

struct Remainder {
    template <class T>
    T operator()(T a, T b) const {
        Leftover<T> left(a, b);
        return left.wraps ? left.value + b : left.value;
    }
};

struct FloorDivide {
    template <class T>
    T operator()(T a, T b) const {
        Leftover<T> left(a, b);
        if constexpr (is_exact<T>) {
            return b ? a / b - left.wraps : 0;
        } else {
            // floor(a / b) is wrong where the quotient rounds up to a whole number.
            T quotient = rint((a - left.value) / b) - left.wraps;
            return b == 0 ? a / b : quotient == 0 ? copysign(T(0), a / b) : quotient;
        }
    }
};

struct Pow {
    template <class T>
    T operator()(T base, T exponent) const {
        if constexpr (is_complex<T>) {
            if (exponent == T{0, 0}) return {1, 0};
            if (exponent == T{2, 0}) return base * base;
            if (base == T{0, 0} && exponent.re > 0) return {0, 0};
            return exp(exponent * log(base));
        } else if constexpr (is_real<T>) {
            return exponent == 2 ? product(base, base) : pow(base, exponent);
        } else {
            if (int64(exponent) < 0) return base == 1 || base == T(-1) ? (exponent & 1 ? base : 1) : 0;
            uint64 result = 1;
            for (uint64 square = base, rest = exponent; rest; rest >>= 1, square *= square)
                if (rest & 1) result *= square;
            return result;
        }
    }
};
