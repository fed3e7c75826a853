// Cheaper forms of some functors, for results that become halves.
//
// They are good to about 1 in 10^5, for a third of the instructions, which keeps them bound by memory.
#pragma once

#include "types.cuh"

inline float coarse_sigmoid(float x, float slope) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1 + fast_exp2(x * (slope * -1.44269504f))));
    return result;
}

// The normal distribution's mass beyond t >= 0. The polynomial is a minimax fit to its logarithm,
// up to where a bfloat16 underflows, and falls without bound from there.
inline float coarse_normal_tail(float t) {
    constexpr float terms[] = {1.35795528e-7f, -4.49536917e-6f, 8.52510761e-5f, -1.04124870e-3f, 8.78854670e-3f,
                               -5.43255128e-2f, -4.58259675e-1f, -1.15127475f, -1};
    float logarithm = -1.76945498e-9f;
#pragma unroll
    for (float term : terms) logarithm = fma(logarithm, t, term);
    return fast_exp2(logarithm);
}

struct CoarseExp { float operator()(float x) const { return __expf(x); } };
struct CoarseSigmoid { float operator()(float x) const { return coarse_sigmoid(x, 1); } };
struct CoarseSilu { float operator()(float x) const { return x * coarse_sigmoid(x, 1); } };

// Near 0 the difference would cancel, but there the tanh of a half rounds to that half.
struct CoarseTanh {
    float operator()(float x) const { return fabs(x) < 0x1p-6f ? x : 2 * coarse_sigmoid(x, 2) - 1; }
};

struct CoarseGelu {
    float operator()(float x) const {
        float tail = coarse_normal_tail(fabs(x));
        return x * (x > 0 ? 1 - tail : tail);
    }
};

// (1 + tanh(u)) / 2 is sigmoid(2 * u).
struct CoarseGeluTanh {
    float operator()(float x) const { return x * coarse_sigmoid(x * fma(x * x, 0.044715f, 1.0f), 1.59576912f); }
};

struct CoarseSwiglu { float operator()(float x, float gate) const { return x * CoarseSilu{}(gate); } };
struct CoarseGeglu { float operator()(float x, float gate) const { return x * CoarseGelu{}(gate); } };
