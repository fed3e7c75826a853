// The functors of the norm family. Their members are words of the kernel's parameters.
#pragma once

#include "rows.cuh"

struct Softmax {
    int64 unused;

    template <class Row>
    void operator()(const Row& row) const {
        using T = typename Row::T;
        T peak = row.fold(-infinity<T>(), Larger{}, [](T x) { return x; });
        T scale = 1 / row.fold(0, Plus{}, [=](T x) { return exp(x - peak); });
        row.write([=](auto& values, auto) {
#pragma unroll
            for (int i = 0; i < Row::width; i++) values[i] = exp(values[i] - peak) * scale;
        });
    }
};

// `weight` and `bias` are dense rows, or null.
template <class Weight, class Bias>
struct LayerNorm {
    int64 weight, bias;
    double eps;

    template <class Row>
    void operator()(const Row& row) const {
        using T = typename Row::T;
        // Measuring from the first element keeps a large mean from swamping the differences.
        T origin = row.first();
        T mean = row.fold(0, Plus{}, [=](T x) { return x - origin; }) / row.size;
        auto centred = [=](T x) { return x - origin - mean; };
        T variance = row.fold(0, Plus{}, [=](T x) { return centred(x) * centred(x); }) / row.size;
        T scale = rsqrt(variance + T(eps));
        row.write([&](auto& values, auto column) {
            Pack<Weight, Row::width> weights;
            Pack<Bias, Row::width> biases;
            if (weight) weights = load<Weight, Row::width>(weight, column);
            if (bias) biases = load<Bias, Row::width>(bias, column);
#pragma unroll
            for (int i = 0; i < Row::width; i++) {
                values[i] = centred(values[i]) * scale;
                if (weight) values[i] *= convert<T>(weights[i]);
                if (bias) values[i] += convert<T>(biases[i]);
            }
        });
    }
};

// `weight` is a dense row, or null.
template <class Weight>
struct RmsNorm {
    int64 weight;
    double eps;

    template <class Row>
    void operator()(const Row& row) const {
        using T = typename Row::T;
        T scale = rsqrt(row.fold(0, Plus{}, [](T x) { return x * x; }) / row.size + T(eps));
        row.write([&](auto& values, auto column) {
            Pack<Weight, Row::width> weights;
            if (weight) weights = load<Weight, Row::width>(weight, column);
#pragma unroll
            for (int i = 0; i < Row::width; i++) {
                values[i] *= scale;
                if (weight) values[i] *= convert<T>(weights[i]);
            }
        });
    }
};
