// The functors of powers, logarithms, trigonometry, special functions and rounding.
#pragma once

#include "elementwise/arithmetic.cuh"

struct Exp { template <class T> T operator()(T x) const { return exp(x); } };
struct Exp2 { template <class T> T operator()(T x) const { return exp2(x); } };
struct Expm1 { template <class T> T operator()(T x) const { return expm1(x); } };
struct Log { template <class T> T operator()(T x) const { return log(x); } };
struct Log2 { template <class T> T operator()(T x) const { return log2(x); } };
struct Log10 { template <class T> T operator()(T x) const { return log10(x); } };
struct Log1p { template <class T> T operator()(T x) const { return log1p(x); } };
struct Sqrt { template <class T> T operator()(T x) const { return sqrt(x); } };
struct Rsqrt { template <class T> T operator()(T x) const { return rsqrt(x); } };
struct Cbrt { template <class T> T operator()(T x) const { return cbrt(x); } };
struct Sin { template <class T> T operator()(T x) const { return sin(x); } };
struct Cos { template <class T> T operator()(T x) const { return cos(x); } };
struct Tan { template <class T> T operator()(T x) const { return tan(x); } };
struct Asin { template <class T> T operator()(T x) const { return asin(x); } };
struct Acos { template <class T> T operator()(T x) const { return acos(x); } };
struct Atan { template <class T> T operator()(T x) const { return atan(x); } };
struct Sinh { template <class T> T operator()(T x) const { return sinh(x); } };
struct Cosh { template <class T> T operator()(T x) const { return cosh(x); } };
struct Tanh { template <class T> T operator()(T x) const { return tanh(x); } };
struct Asinh { template <class T> T operator()(T x) const { return asinh(x); } };
struct Acosh { template <class T> T operator()(T x) const { return acosh(x); } };
struct Atanh { template <class T> T operator()(T x) const { return atanh(x); } };
struct Erf { template <class T> T operator()(T x) const { return erf(x); } };
struct Erfc { template <class T> T operator()(T x) const { return erfc(x); } };
struct Lgamma { template <class T> T operator()(T x) const { return lgamma(x); } };
struct Sigmoid { template <class T> T operator()(T x) const { return 1 / (1 + exp(-x)); } };
struct Logit { template <class T> T operator()(T x) const { return log(x / sum_of(T(1), -x)); } };

struct ClampedLogit {
    template <class T>
    T operator()(T x, T eps) const { return Logit{}(eps < 0 ? x : x < eps ? eps : x > 1 - eps ? 1 - eps : x); }
};

struct Ceil { template <class T> T operator()(T x) const { return ceil(x); } };
struct Floor { template <class T> T operator()(T x) const { return floor(x); } };
struct Trunc { template <class T> T operator()(T x) const { return trunc(x); } };
struct Frac { template <class T> T operator()(T x) const { return sum_of(x, -trunc(x)); } };
struct Step { template <class T> T operator()(T x) const { return x > 0; } };
struct Sign { template <class T> T operator()(T x) const { return (x > 0) - (x < T(0)); } };

struct Rint { template <class T> T operator()(T x) const { return rint(x); } };

struct Round {
    template <class T>
    T operator()(T x, T decimals) const {
        if (decimals == 0) return rint(x);
        // Products are exact for as long as they can be, which `exp10` does not promise.
        double power = 1;
#pragma unroll 1
        for (int left = fmin(fabs(decimals), T(309)); left; left--) power *= 10;
        T scale = power;
        return decimals > 0 ? rint(x * scale) / scale : product(rint(x / scale), scale);
    }
};

struct Atan2 { template <class T> T operator()(T a, T b) const { return atan2(a, b); } };
struct Hypotenuse { template <class T> T operator()(T a, T b) const { return hypot(a, b); } };
struct Copysign { template <class T> T operator()(T a, T b) const { return copysign(a, b); } };
struct Nextafter { template <class T> T operator()(T a, T b) const { return nextafter(a, b); } };

// The bits of a half count its magnitude.
template <class Half>
float next_half(float from, float to) {
    if (from != from || to != to) return from + to;
    if (from == to) return to;
    Half half = Half(from == 0 ? copysign(0.0f, to) : from);
    uint16 bits;
    memcpy(&bits, &half, sizeof bits);
    bits += from == 0 || (to > from) == (from > 0) ? 1 : -1;
    memcpy(&half, &bits, sizeof bits);
    return float(half);
}

struct NextFloat16 { float operator()(float a, float b) const { return next_half<float16>(a, b); } };
struct NextBfloat16 { float operator()(float a, float b) const { return next_half<bfloat16>(a, b); } };

struct RealPart { template <class T> auto operator()(T z) const { return real(z); } };
struct Imag { template <class T> auto operator()(T z) const { return z.im; } };
struct Angle { template <class T> auto operator()(T z) const { return atan2(z.im, z.re); } };
struct Conj { template <class T> T operator()(T z) const { return conjugate(z); } };
struct FromParts { template <class T> Complex<T> operator()(T re, T im) const { return {re, im}; } };
