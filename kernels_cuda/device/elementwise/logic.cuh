// The functors that compare, choose, or work on truth values and bits.
#pragma once

#include "complex.cuh"

struct Maximum { template <class T> T operator()(T a, T b) const { return a > b || a != a ? a : b; } };
struct Minimum { template <class T> T operator()(T a, T b) const { return a < b || a != a ? a : b; } };
struct Eq { template <class T> bool operator()(T a, T b) const { return a == b; } };
struct Ne { template <class T> bool operator()(T a, T b) const { return a != b; } };
struct Lt { template <class T> bool operator()(T a, T b) const { return a < b; } };
struct Le { template <class T> bool operator()(T a, T b) const { return a <= b; } };
struct Gt { template <class T> bool operator()(T a, T b) const { return a > b; } };
struct Ge { template <class T> bool operator()(T a, T b) const { return a >= b; } };
struct Where { template <class T> T operator()(bool pick, T a, T b) const { return pick ? a : b; } };
struct Fmax { template <class T> T operator()(T a, T b) const { return fmax(a, b); } };
struct Fmin { template <class T> T operator()(T a, T b) const { return fmin(a, b); } };
struct Clamp { template <class T> T operator()(T x, T low, T high) const { return Minimum{}(Maximum{}(x, low), high); } };
struct MaskedFill { template <class T> T operator()(T x, bool mask, T value) const { return mask ? value : x; } };

struct Isnan { template <class T> bool operator()(T x) const { return x != x; } };
struct Isfinite { template <class T> bool operator()(T x) const { return isfinite(x); } };

struct Isinf {
    template <class T>
    bool operator()(T x) const {
        if constexpr (is_complex<T>) return isinf(x.re) || isinf(x.im);
        else return isinf(x);
    }
};

struct LogicalNot { bool operator()(bool x) const { return !x; } };
struct LogicalAnd { bool operator()(bool a, bool b) const { return a && b; } };
struct LogicalOr { bool operator()(bool a, bool b) const { return a || b; } };
struct LogicalXor { bool operator()(bool a, bool b) const { return a != b; } };

struct BitwiseNot { template <class T> T operator()(T x) const { return x ^ T(-1); } };
struct BitwiseAnd { template <class T> T operator()(T a, T b) const { return a & b; } };
struct BitwiseOr { template <class T> T operator()(T a, T b) const { return a | b; } };
struct BitwiseXor { template <class T> T operator()(T a, T b) const { return a ^ b; } };

// A negative count, read as unsigned, is too wide as well.
template <class T> bool shifts_out(T count) { return uint64(count) >= 8 * sizeof(T); }

struct BitwiseLeftShift {
    template <class T>
    T operator()(T x, T count) const { return shifts_out(count) ? 0 : T(uint64(x) << count); }
};

struct BitwiseRightShift {
    template <class T>
    T operator()(T x, T count) const { return shifts_out(count) ? T(-(int64(x) < 0)) : T(x >> count); }
};
