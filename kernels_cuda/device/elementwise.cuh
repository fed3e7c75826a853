// The functors of the elementwise family, each named as its message. They see widened values.
#pragma once

#include "complex.cuh"

struct Identity { template <class T> T operator()(T x) const { return x; } };
struct Assign { template <class T> T operator()(T, T x) const { return x; } };
struct Exp { template <class T> T operator()(T x) const { return exp(x); } };
struct Sqrt { template <class T> T operator()(T x) const { return sqrt(x); } };
struct Neg { template <class T> T operator()(T x) const { return -x; } };
struct Relu { template <class T> T operator()(T x) const { return x < 0 ? 0 : x; } };
struct Silu { template <class T> T operator()(T x) const { return x / (1 + exp(-x)); } };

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
        return T(0.5) * x * (1 + erf(x * T(0.70710678118654752440)));
    }
};

struct GeluTanh {
    template <class T>
    T operator()(T x) const {
        return T(0.5) * x * (1 + tanh(T(0.79788456080286535588) * (x + T(0.044715) * x * x * x)));
    }
};

// A complex product with 1 is not exact: it turns an infinite part into NaN.
template <class T>
T scaled(T x, T alpha) {
    if constexpr (is_complex<T>) return alpha.im == 0 ? x * alpha.re : x * alpha;
    else return x * alpha;
}

struct Add { template <class T> T operator()(T a, T b, T alpha) const { return a + scaled(b, alpha); } };
struct Sub { template <class T> T operator()(T a, T b, T alpha) const { return a - scaled(b, alpha); } };
struct Mul { template <class T> T operator()(T a, T b) const { return a * b; } };
struct Scale { template <class T, class Real> T operator()(T a, Real b) const { return a * b; } };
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
            return exponent == 2 ? base * base : pow(base, exponent);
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
