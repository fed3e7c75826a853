// The functors of the elementwise family, each named as its message. They see widened values.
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

struct Assign { template <class T> T operator()(T, T x) const { return x; } };
struct Exp { template <class T> T operator()(T x) const { return exp(x); } };
struct Sqrt { template <class T> T operator()(T x) const { return sqrt(x); } };
struct Neg { template <class T> T operator()(T x) const { return -x; } };
struct Relu { template <class T> T operator()(T x) const { return x < 0 ? 0 : x; } };
struct Silu { template <class T> T operator()(T x) const { return x / (1 + exp(-x)); } };
struct Sigmoid { template <class T> T operator()(T x) const { return 1 / (1 + exp(-x)); } };
struct Tanh { template <class T> T operator()(T x) const { return tanh(x); } };

// The coarse forms are for results that become halves. They are good to about 1 in 10^5, for a
// third of the instructions, which keeps a fused chain of them bound by memory.
inline float coarse_sigmoid(float x, float slope) {
    float power, result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * (slope * -1.44269504f)));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1 + power));
    return result;
}

struct CoarseSigmoid { float operator()(float x) const { return coarse_sigmoid(x, 1); } };
struct CoarseSilu { float operator()(float x) const { return x * coarse_sigmoid(x, 1); } };

// Near 0 the difference would cancel, but there the tanh of a half rounds to that half.
struct CoarseTanh {
    float operator()(float x) const { return fabs(x) < 0x1p-6f ? x : 2 * coarse_sigmoid(x, 2) - 1; }
};

struct Abs {
    template <class T>
    auto operator()(T x) const {
        if constexpr (is_exact<T>) return x > 0 ? x : T(-x);
        else return fabs(x);
    }
};

struct Gelu {
    template <class T>
    T operator()(T x) const {
        return product(T(0.5) * x, 1 + erf(x * T(0.70710678118654752440)));
    }
};

struct GeluTanh {
    template <class T>
    T operator()(T x) const {
        return product(T(0.5) * x, 1 + tanh(T(0.79788456080286535588) * (x + T(0.044715) * x * x * x)));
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

struct Maximum { template <class T> T operator()(T a, T b) const { return a > b || a != a ? a : b; } };
struct Minimum { template <class T> T operator()(T a, T b) const { return a < b || a != a ? a : b; } };
struct Eq { template <class T> bool operator()(T a, T b) const { return a == b; } };
struct Ne { template <class T> bool operator()(T a, T b) const { return a != b; } };
struct Lt { template <class T> bool operator()(T a, T b) const { return a < b; } };
struct Le { template <class T> bool operator()(T a, T b) const { return a <= b; } };
struct Gt { template <class T> bool operator()(T a, T b) const { return a > b; } };
struct Ge { template <class T> bool operator()(T a, T b) const { return a >= b; } };
struct Where { template <class T> T operator()(bool pick, T a, T b) const { return pick ? a : b; } };
