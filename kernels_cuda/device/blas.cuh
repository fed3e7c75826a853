// The functors of the blas family, for the map and the reduction skeletons.
#pragma once

#include "elementwise.cuh"
#include "reduce.cuh"

// |re| + |im|, by which BLAS compares numbers.
struct Taxicab {
    template <class T> auto operator()(T x) const { return taxicab(x); }
};

struct ConjugateMul {
    template <class T> T operator()(T x, T y) const { return conjugate(x) * y; }
};

// Squares of narrower numbers fit in float64. Those of float64 do not, so they go to `Hypot`.
struct WideSquare {
    template <class T>
    double operator()(T x) const { return squared(convert<If<is_complex<T>, complex128, double>>(x)); }
};

struct RootOfSum : Sum {
    static double finish(double total, double) { return sqrt(total); }
};

struct Hypot : Sum {
    template <class T> static T combine(T a, T b) { return hypot(a, b); }
};

struct UnlessZero {
    template <class T> T operator()(T x, T beta) const { return beta == T{} ? T{} : x; }
};

// cuBLASLt has no uint8, so 128 is taken off each value, and `Rescale` puts its share back.
struct Recentre {
    int8 operator()(uint8 x) const { return x - 128; }
};

template <class Activation>
struct Rescale {
    template <class Total>
    float operator()(Total total, int64 row_sum, int64 column_sum, int32 exact_bias, float row_scale,
                     float column_scale, float bias) const {
        float whole = total;
        if constexpr (is_exact<Total>) whole = total + 128 * (row_sum + column_sum) + exact_bias;
        return Activation{}(whole * row_scale * column_scale + bias);
    }
};
