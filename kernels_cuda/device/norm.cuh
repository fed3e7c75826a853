// The functors of the norm family. Their members are words of the kernel's parameters.
#pragma once

#include "rows.cuh"

// A row with an infinite peak gives NaN throughout, as in PyTorch.
template <bool Logarithm>
struct Portion {
    template <class T>
    static T prepared(Complex<T> state) {
        return (Logarithm ? log(state.im) : 1 / state.im) + (state.re - state.re);
    }

    template <class T>
    static T of(T x, T peak, T prepared) {
        return Logarithm ? x - peak - prepared : quick_exp(x - peak) * prepared;
    }

    // For the map skeleton, after a reduction by `Portions`.
    template <class T> T operator()(T x, Complex<T> portions) const { return of(x, portions.re, portions.im); }
};

template <bool Logarithm>
struct Portions : Exponentials {
    template <class S> static S finish(S state, double) { return {state.re, Portion<Logarithm>::prepared(state)}; }
};

template <bool Logarithm>
struct Softmax {
    int64 unused;

    template <class Row>
    void operator()(Row& row) const {
        auto portions = Portions<Logarithm>::finish(row.template fold<Exponentials>(), 0);
        row.write([=]<class T, int width>(Pack<T, width>& values, auto) {
#pragma unroll
            for (int i = 0; i < width; i++) values[i] = Portion<Logarithm>{}(values[i], portions);
        });
    }
};

// `weight` and `bias` are dense rows, or null.
template <class Weight, class Bias>
struct LayerNorm {
    int64 weight, bias;
    double eps;

    template <class Row>
    void operator()(Row& row) const {
        using T = typename Row::T;
        auto weights_at = row.template parameters<Weight>(weight);
        auto biases_at = row.template parameters<Bias>(bias);
        Moments<T> moments = row.template fold<Var>();
        T scale = rsqrt(moments.spread / row.size + T(eps));
        row.write([&]<int width>(Pack<T, width>& values, auto column) {
            auto weights = weights_at(column);
            auto biases = biases_at(column);
#pragma unroll
            for (int i = 0; i < width; i++) {
                values[i] = (values[i] - moments.mean) * scale;
                if (weight) values[i] *= convert<T>(weights[i]);
                if (bias) values[i] += convert<T>(biases[i]);
            }
        });
    }
};

// A row is one group of `channels`, each a `plane` of whole packs. `weight` and `bias` may be null.
template <class Weight, class Bias>
struct GroupNorm {
    int64 weight, bias;
    double eps;
    int64 groups, channels, plane;

    template <class Row>
    void operator()(Row& row) const {
        using T = typename Row::T;
        using Index = decltype(row.size);
        Moments<T> moments = row.template fold<Var>();
        T scale = rsqrt(moments.spread / row.size + T(eps));
        Index first = row.number % Index(groups) * Index(channels);
        row.write([&]<int width>(Pack<T, width>& values, Index column) {
            Index channel = first + column / Index(plane);
            T slope = weight ? scale * convert<T>(load<Weight>(weight, channel)[0]) : scale;
            T shift = bias ? convert<T>(load<Bias>(bias, channel)[0]) : 0;
#pragma unroll
            for (int i = 0; i < width; i++) values[i] = (values[i] - moments.mean) * slope + shift;
        });
    }
};

// `weight` is a dense row, or null.
template <class Weight>
struct RmsNorm {
    int64 weight;
    double eps;

    template <class Row>
    void operator()(Row& row) const {
        using T = typename Row::T;
        auto weights_at = row.template parameters<Weight>(weight);
        T scale = rsqrt(row.template fold<SumOfSquares>() / row.size + T(eps));
        row.write([&]<int width>(Pack<T, width>& values, auto column) {
            auto weights = weights_at(column);
#pragma unroll
            for (int i = 0; i < width; i++) {
                values[i] *= scale;
                if (weight) values[i] *= convert<T>(weights[i]);
            }
        });
    }
};

// `scales` has one float32 for each row.
struct DynamicQuantize {
    int64 scales;

    template <class Row>
    void operator()(Row& row) const {
        using T = typename Row::T;
        float scale = float(row.template fold<NormInfinity>()) / 127;
        if (row.exists && row.own_place() == 0) ((float*)scales)[row.number] = scale;
        bool is_usable = scale >= 0x1p-126f && scale < infinity<float>();
        T inverse = 1 / scale;
        row.write([=]<int width>(Pack<T, width>& values, auto) {
#pragma unroll
            for (int i = 0; i < width; i++) values[i] = is_usable ? rint(values[i] * inverse) : 0;
        });
    }
};
