// Attention on halves, with an online softmax: scores exist only in registers.
//
// A block of four warps walks the keys 64 at a time. Each warp owns `Bands` bands of 16 queries.
// The values arrive while the scores are multiplied, and the next keys while the values are. The
// limits are the rate of mma.sync and the registers, which hold two blocks on a multiprocessor.
#pragma once

#include "../warp.cuh"
#include "mma.cuh"
#include "problem.cuh"

// `Depth` covers both head sizes. Unless `Adjusted`, there is no mask or bias and the scale is
// positive, so scaling can wait for the exponential.
template <class T, class Mask, bool Adjusted, int Rank, int Depth, int Bands>
struct TensorCoreAttention {
    static constexpr int threads = 128;
    static constexpr int queries = 64 * Bands, keys = 64;
    static constexpr float log2_e = 1.4426950408889634f;

    using Params = Problem<Rank>;
    using Mine = Share<T, Mask, Rank, queries>;
    using QueryTile = SharedTile<queries, Depth>;
    using KeyTile = SharedTile<keys, Depth>;
    using Scores = Sums[Bands][keys / 8];
    using Outputs = Sums[Bands][Depth / 8];
    using Softmaxes = RunningSoftmax<float>[Bands][2];

    static int band_row(int band) { return (threadIdx.x / 32 * Bands + band) * 16; }
    static int own_row(int band, int half) { return band_row(band) + threadIdx.x % 32 / 4 + 8 * half; }
    static int own_column(int block) { return 8 * block + threadIdx.x % 4 * 2; }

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

    static void multiply_values(Outputs& outputs, const Scores& weights, KeyTile value) {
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
                    multiply<T>(outputs[i / 2][2 * pair + i % 2], left[i / 2], right, i % 2);
            }
        }
    }

    static void apply_masks(Scores& scores, const Mine& mine, int start) {
        if (!Adjusted && mine.sees_all(start, keys)) return;
#pragma unroll
        for (int band = 0; band < Bands; band++)
#pragma unroll
            for (int i = 0; i < keys / 2; i++) {
                float& score = scores[band][i / 4][i % 4];
                int row = own_row(band, i / 2 % 2), column = start + own_column(i / 4) + i % 2;
                if constexpr (Adjusted) score = mine.adjust(score, row, column);
                else if (!mine.sees(row, column)) score = -infinity<float>();
            }
    }

    // Turns scores into weights. Four threads share a row, and add up their totals only at the end.
    static void weigh(Scores& scores, Softmaxes& softmaxes, Outputs& outputs, float rate) {
#pragma unroll
        for (int row = 0; row < 2 * Bands; row++) {
            int band = row / 2, at = row % 2 * 2;
            RunningSoftmax<float>& softmax = softmaxes[band][row % 2];
            float peak = -infinity<float>();
#pragma unroll
            for (int i = 0; i < keys / 4; i++) peak = fmaxf(peak, scores[band][i / 2][at + i % 2]);
            float shrink = fast_exp2(softmax.raise(fold_lanes<4>(peak, Larger{})) * rate);
            float origin = softmax.origin();
            softmax.total *= shrink;
#pragma unroll
            for (int i = 0; i < keys / 4; i++) {
                float& score = scores[band][i / 2][at + i % 2];
                score = fast_exp2((score - origin) * rate);
                softmax.total += score;
            }
#pragma unroll
            for (int i = 0; i < Depth / 4; i++) outputs[band][i / 2][at + i % 2] *= shrink;
        }
    }

    static void write(const Mine& mine, const Outputs& outputs, Softmaxes& softmaxes, float scale) {
        const Params& p = mine.p;
        int depth = p.value_depth;
#pragma unroll
        for (int row = 0; row < 2 * Bands; row++) {
            int band = row / 2, at = row % 2 * 2, own = own_row(band, row % 2);
            RunningSoftmax<float>& softmax = softmaxes[band][row % 2];
            softmax.total = fold_lanes<4>(softmax.total, Plus{});
            if (own >= mine.count) continue;
            int64 line = mine.first_output + own;
            if (p.lse && threadIdx.x % 4 == 0) ((float*)p.lse)[line] = softmax.peak * scale + logf(softmax.total);
            uint16* out = (uint16*)p.output + line * depth;
            float normaliser = softmax.normaliser();
#pragma unroll
            for (int block = 0; block < Depth / 8; block++) {
                const Sums& sums = outputs[band][block];
                uint32 pair = pack_halves<T>(sums[at] * normaliser, sums[at + 1] * normaliser);
                int column = own_column(block);
                if (depth % 2 == 0) {
                    if (column < depth) *(uint32*)(out + column) = pair;
                } else {
                    if (column < depth) out[column] = pair;
                    if (column + 1 < depth) out[column + 1] = pair >> 16;
                }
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
        float scale = Adjusted ? 1 : p.scale;
        Outputs outputs = {};
        Softmaxes softmaxes;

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
            apply_masks(scores, mine, start);
            weigh(scores, softmaxes, outputs, scale * log2_e);
            multiply_values(outputs, scores, value);
        }
        write(mine, outputs, softmaxes, scale);
    }
};
