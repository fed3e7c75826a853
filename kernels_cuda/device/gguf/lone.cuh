// A lone row of input, which each block rounds for itself while its first weights are on their way.
//
// If `Normed`, the row first passes through an RMS norm. Rounding does not depend on the norm's one
// factor, so that is left for the sums, and nothing waits for it.
#pragma once

#include "rounding.cuh"

namespace gguf {

// The ops that a pipeline has moved into a product. An address is 0 if there is no such op.
struct Neighbours {
    int64 gates, scales;
    double eps;
};

template <class T, int Threads, bool Normed>
struct LoneRow {
    int64 inputs;
    const Neighbours& neighbours;
    uint32 units;

    struct Eight {
        Pack<T, 8> inputs, scales;
    };

    Eight fetch(uint32 place) const {
        if constexpr (Normed) return {eight_of<T>(inputs, units, place), eight_of<T>(neighbours.scales, units, place)};
        else return {eight_of<T>(inputs, units, place)};
    }

    // Gives the sum of their squares.
    float round_eight(RoundedTile* tiles, uint32 place, const Eight& eight) const {
        Pack<float, 8> values;
        float squares = 0;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            values[i] = float(eight.inputs[i]);
            squares += values[i] * values[i];
            if constexpr (Normed) values[i] *= float(eight.scales[i]);
        }
        round_into(tiles, place, values);
        return place < 4 * units ? squares : 0;
    }

    // Gives the norm's factor. Every warp asks for its inputs before any asks for weights, behind
    // which they would arrive late.
    template <class Start>
    float round(RoundedTile* tiles, Start start_weights) const {
        constexpr int early = sizeof(T) == 2 && !Normed ? 2 : 1;
        uint32 places = (4 * units + 31) / 32 * 32;
        Eight first[early];
#pragma unroll
        for (int i = 0; i < early; i++) first[i] = fetch(threadIdx.x + i * Threads);
        __syncthreads();
        start_weights();
        float squares = 0;
#pragma unroll
        for (int i = 0; i < early; i++)
            if (threadIdx.x + i * Threads < places) squares += round_eight(tiles, threadIdx.x + i * Threads, first[i]);
#pragma unroll 1
        for (uint32 place = threadIdx.x + early * Threads; place < places; place += Threads)
            squares += round_eight(tiles, place, fetch(place));
        __syncthreads();
        if constexpr (Normed) return rsqrt(fold_lanes<Threads>(squares, Plus{}) / (32 * units) + float(neighbours.eps));
        else return 1;
    }
};

}  // namespace gguf
