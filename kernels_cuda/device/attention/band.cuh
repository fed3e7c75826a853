// The softmax and the output of 16 queries, which a warp holds as the tensor cores lay them out.
//
// Four neighbouring threads share rows r and r + 8. Each keeps its own part of their totals, and
// they add those up only at the end.
#pragma once

#include "../warp.cuh"
#include "mma.cuh"
#include "problem.cuh"

// Unless `Adjusted`, there is no mask or bias and the scale is positive, so scaling can wait for
// the exponential.
template <class T, bool Adjusted, int Keys, int Width>
struct Band {
    using Scores = Sums[Keys / 8];

    // A weight may reach 2^headroom before the row's peak is raised, so outputs seldom need shrinking.
    static constexpr float headroom = 8;
    static constexpr float log2_e = 1.4426950408889634f;

    Sums outputs[Width / 8] = {};
    RunningSoftmax<float> softmaxes[2];
    float shrinks[2];

    static int own_row(int top, int half) { return top + threadIdx.x % 32 / 4 + 8 * half; }
    static int quarter() { return threadIdx.x % 4; }
    template <class Mine> static float scale(const Mine& mine) { return Adjusted ? 1 : mine.p.scale; }

    // Turns the products of the queries from `top` and the keys from `start` into weights. It leaves
    // `outputs` alone, so a product may be adding to them, but shrink() must come before the next.
    template <class Mine>
    void weigh(Scores& scores, const Mine& mine, int top, int start) {
        if (!mine.sees_all(start, Keys) || !mine.has_aligned_pairs(start)) adjust_each(scores, mine, top, start);
        else if constexpr (Adjusted) adjust_pairs(scores, mine, top, start);
        float rate = scale(mine) * log2_e, biases[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            RunningSoftmax<float>& softmax = softmaxes[half];
            float peak = peak_of(scores, half);
            bool rises = (peak - softmax.peak) * rate > headroom;
            shrinks[half] = rises ? fast_exp2((softmax.peak - peak) * rate) : 1;
            softmax.peak = rises ? peak : softmax.peak;
            softmax.total *= shrinks[half];
            biases[half] = -softmax.origin() * rate;
        }
        // One fused multiply-add makes each exponent, unless the rounding of its bias would show.
        if (fmaxf(fabsf(biases[0]), fabsf(biases[1])) > 1024) {
#pragma unroll
            for (int i = 0; i < Keys / 2; i++) scores[i / 4][i % 4] -= softmaxes[i / 2 % 2].origin();
            biases[0] = biases[1] = 0;
        }
#pragma unroll
        for (int i = 0; i < Keys / 2; i++) {
            float& score = scores[i / 4][i % 4];
            score = fast_exp2(fmaf(score, rate, biases[i / 2 % 2]));
            softmaxes[i / 2 % 2].total += score;
        }
    }

    void shrink() {
        if (!__any_sync(~0u, shrinks[0] != 1 || shrinks[1] != 1)) return;
#pragma unroll
        for (int i = 0; i < Width / 2; i++) outputs[i / 4][i % 4] *= shrinks[i / 2 % 2];
    }

    // The output's rows are aligned to 16 bytes.
    template <class Mine>
    void write(const Mine& mine, int top) {
        int depth = mine.p.value_depth;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            RunningSoftmax<float>& softmax = softmaxes[half];
            softmax.total = fold_lanes<4>(softmax.total, Plus{});
            int64 line = mine.first_output + own_row(top, half) * mine.p.joined;
            bool exists = own_row(top, half) < mine.count;
            if (mine.p.lse && exists && quarter() == 0)
                ((float*)mine.p.lse)[line] = softmax.peak * scale(mine) + logf(softmax.total);
            float normaliser = softmax.normaliser();
#pragma unroll
            for (int block = 0; block < Width / 8; block += 4) {
                int column = 8 * (block + quarter());
                Pack<uint32, 4> eight = eight_outputs(block, half, normaliser);
                if (exists && column < depth) store(mine.p.output, (line * depth + column) >> 1, eight);
            }
        }
    }

private:
    template <class Mine>
    static void adjust_each(Scores& scores, const Mine& mine, int top, int start) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            auto outlook = mine.outlook(own_row(top, half), start + 2 * quarter());
#pragma unroll
            for (int i = 0; i < Keys / 4; i++) {
                float& score = scores[i / 2][2 * half + i % 2];
                int key = i / 2 * 8 + i % 2;
                if constexpr (Adjusted) score = outlook.adjust(score, key);
                else if (!outlook.sees(key)) score = -infinity<float>();
            }
        }
    }

    template <class Mine>
    static void adjust_pairs(Scores& scores, const Mine& mine, int top, int start) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            auto outlook = mine.outlook(own_row(top, half), start + 2 * quarter());
#pragma unroll
            for (int block = 0; block < Keys / 8; block++) {
                auto entries = outlook.pair(8 * block);
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    float& score = scores[block][2 * half + i];
                    score = outlook.biased(score, 8 * block + i, entries[i]);
                }
            }
        }
    }

    static float peak_of(const Scores& scores, int half) {
        float even = scores[0][2 * half], odd = scores[0][2 * half + 1];
#pragma unroll
        for (int block = 1; block < Keys / 8; block++) {
            even = fmaxf(even, scores[block][2 * half]);
            odd = fmaxf(odd, scores[block][2 * half + 1]);
        }
        return fold_lanes<4>(fmaxf(even, odd), Larger{});
    }

    // Each of a row's threads has two columns of four blocks. They trade, for one whole block each.
    Pack<uint32, 4> eight_outputs(int block, int half, float normaliser) const {
        Pack<uint32, 4> pairs;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const Sums& sums = outputs[block + i];
            pairs[i] = pack_halves<T>(sums[2 * half] * normaliser, sums[2 * half + 1] * normaliser);
        }
        auto trade = [](uint32& low, uint32& high, int bit) {
            bool upper = threadIdx.x & bit;
            uint32 theirs = __shfl_xor_sync(~0u, upper ? low : high, bit);
            low = upper ? theirs : low;
            high = upper ? high : theirs;
        };
        trade(pairs[0], pairs[1], 1), trade(pairs[2], pairs[3], 1);
        trade(pairs[0], pairs[2], 2), trade(pairs[1], pairs[3], 2);
        return pairs;
    }
};
