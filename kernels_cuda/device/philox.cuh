// Philox4x32-10, and the values that are made of its words. `docs/random.md` specifies both.
#pragma once

#include "source.cuh"

// A stream of words, any block of four of which can be computed alone.
struct Philox {
    uint64 seed, draw;

    Pack<uint32, 4> block(uint64 number) const {
        uint32 a = number, b = number >> 32, c = draw, d = draw >> 32;
#pragma unroll
        for (uint32 turn = 0; turn < 10; turn++) {
            uint64 first = uint64(a) * 0xD2511F53u, second = uint64(c) * 0xCD9E8D57u;
            a = uint32(second >> 32) ^ b ^ (uint32(seed) + turn * 0x9E3779B9u);
            c = uint32(first >> 32) ^ d ^ (uint32(seed >> 32) + turn * 0xBB67AE85u);
            b = second, d = first;
        }
        return {a, b, c, d};
    }
};

// In [0, 1).
inline float uniform(uint32 word) { return float(word >> 8) * 0x1p-24f; }
inline double uniform(uint32 low, uint32 high) { return double((uint64(high) << 32 | low) >> 11) * 0x1p-53; }

// In (0, 1], and closest together near 0, where a logarithm needs them to be.
inline float above_zero(uint32 word) { return float(word) * 0x1p-32f + 0x1p-33f; }

// -log(x), by the special function unit. Near 1 only its absolute error is small.
inline float minus_log(float x) {
    float bits;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(bits) : "f"(x));
    return bits * -0.69314718f;
}

// The same to about 1e-6 of its size, given also 1 - x, at a third of the cost of `logf`.
inline float minus_log(float x, float complement) {
    float series = 0;
#pragma unroll
    for (int power = 7; power; power--) series = series * complement + 1.0f / power;
    return complement < 0.125f ? series * complement : minus_log(x);
}

// The inner logarithm has to be accurate near 0, since that is where the winners of a long row lie.
template <class T>
T gumbel(uint32 word) {
    float chance = fminf(above_zero(word), 1 - 0x1p-24f);
    if constexpr (same<T, float>) return minus_log(minus_log(1 - chance, chance));
    else return -log(-log1p(-double(chance)));
}
