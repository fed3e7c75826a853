// Functors that compute an element from its position.
#pragma once

#include "types.cuh"

struct IsZero {
    bool operator()(int64 position) const { return position == 0; }
};

struct Arange {
    template <class T>
    T operator()(int64 position, T start, T step) const {
        if constexpr (is_exact<T>) return start + position * step;
        else return __dadd_rn(start, __dmul_rn(position, step));  // Not fused, as on the host.
    }
};

// Each half is measured from its own end, so that both ends are exact.
struct Linspace {
    double operator()(int64 position, double start, double end, int64 steps) const {
        double step = steps > 1 ? (end - start) / (steps - 1) : 0;
        return 2 * position < steps ? start + position * step : end - (steps - 1 - position) * step;
    }
};
