// Attention on halves, with an online softmax: scores exist only in registers.
//
// A block of four warps walks the keys 64 at a time. Each warp owns `Bands` bands of 16 queries.
// The values arrive while the scores are multiplied, and the next keys while the values are. The
// limits are the rate of mma.sync and the registers, which hold two blocks on a multiprocessor.
#pragma once

#include "band.cuh"

// `Depth` covers both head sizes.
template <class T, class Mask, bool Adjusted, int Rank, int Depth, int Bands>
struct TensorCoreAttention {
    static constexpr int threads = 128;
    static constexpr int queries = 64 * Bands, keys = 64;

    using Params = Problem<Rank>;
    using Mine = Share<T, Mask, Rank, queries>;
    using QueryTile = SharedTile<queries, Depth>;
    using KeyTile = SharedTile<keys, Depth>;
    using Scores = Sums[Bands][keys / 8];
    using OwnBands = Band<T, Adjusted, keys, Depth>[Bands];

    static int band_row(int band) { return (threadIdx.x / 32 * Bands + band) * 16; }

    static void multiply_keys(Scores& scores, QueryTile query, KeyTile key) {
#pragma unroll
        for (int d = 0; d < Depth; d += 16) {
            Fragment left[Bands];
#pragma unroll
            for (int band = 0; band < Bands; band++) left[band] = query.left(band_row(band), d);
#pragma unroll
            for (int pair = 0; pair < keys / 16; pair++) {
                Fragment right = key.right_transposed(16 * pair, d);
#pragma unroll
                for (int i = 0; i < 2 * Bands; i++)
                    multiply<T>(scores[i / 2][2 * pair + i % 2], left[i / 2], right, i % 2);
            }
        }
    }

    static void multiply_values(OwnBands& bands, const Scores& weights, KeyTile value) {
#pragma unroll
        for (int step = 0; step < keys / 16; step++) {
            Fragment left[Bands];
#pragma unroll
            for (int band = 0; band < Bands; band++)
                left[band] = as_left<T>(weights[band][2 * step], weights[band][2 * step + 1]);
#pragma unroll
            for (int pair = 0; pair < Depth / 16; pair++) {
                Fragment right = value.right(16 * step, 16 * pair);
#pragma unroll
                for (int i = 0; i < 2 * Bands; i++)
                    multiply<T>(bands[i / 2].outputs[2 * pair + i % 2], left[i / 2], right, i % 2);
            }
        }
    }

    static void run(const Params& p) {
        extern __shared__ uint4 shared[];
        QueryTile query{uint32(__cvta_generic_to_shared(shared))};
        KeyTile key{query.address + QueryTile::bytes}, value{key.address + KeyTile::bytes};
        Mine mine(p, blockIdx.x);
        auto fetch_keys = [&](int start) {
            if (start < mine.end)
                key.template fetch<threads>(mine.key + start * p.key.row, p.key.row, mine.end - start, p.depth);
        };
        OwnBands bands;

        if (mine.begin < mine.end) query.template fetch<threads>(mine.query, p.query.row, mine.count, p.depth);
        fetch_keys(mine.begin);
        for (int start = mine.begin; start < mine.end; start += keys) {
            await_fetches();
            value.template fetch<threads>(mine.value + start * p.value.row, p.value.row, mine.end - start,
                                          p.value_depth);
            Scores scores = {};
            multiply_keys(scores, query, key);
            await_fetches();
            fetch_keys(start + keys);
#pragma unroll
            for (int band = 0; band < Bands; band++) {
                bands[band].weigh(scores[band], mine, band_row(band), start);
                bands[band].shrink();
            }
            multiply_values(bands, scores, value);
        }
#pragma unroll
        for (int band = 0; band < Bands; band++) bands[band].write(mine, band_row(band));
    }
};
