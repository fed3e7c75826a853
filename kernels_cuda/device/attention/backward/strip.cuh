// Sixteen held rows of a pass, which a warp has as the tensor cores lay them out.
//
// Four neighbouring threads share rows r and r + 8, and each has two of every 8 walked rows.
#pragma once

#include "../mma.cuh"
#include "pass.cuh"

// Unless `Adjusted`, there is no mask or bias and the scale is positive. One multiply-add then makes
// each exponent, from an origin in bits, and every share is taken for 1.
template <class Mine, bool Adjusted, int Step>
struct Strip {
    using T = typename Mine::Element;
    using Scores = Sums[Step / 8];
    using Weights = Fragment[Step / 16];

    static constexpr bool by_keys = Mine::by_keys;
    static constexpr float log2_e = 1.4426950408889634f;
    static_assert(!by_keys || Step == Notes<float>::count);

    const Mine& mine;
    int top;
    Note<float> own[2];  // By queries alone, as are the totals.
    float totals[2] = {};

    Strip(const Mine& mine, int offset) : mine(mine), top(mine.top + offset) {
#pragma unroll
        for (int half = 0; half < 2 && !by_keys; half++) {
            own[half] = mine.template first_note<4, 8>(row(half));
            if (!Adjusted) own[half].origin *= log2_e;
        }
    }

    // Turns the products with the rows from `start` into weights. By keys, those rows have `notes`.
    void weigh(Scores& scores, int start, const Notes<float>& notes) {
        if (Adjusted || !mine.meets_all(top, 16, start, Step)) adjust(scores, start);
        float rate = float(mine.p.forward.scale) * log2_e;
#pragma unroll
        for (int i = 0; i < Step / 2; i++) {
            float &score = scores[i / 4][i % 4], origin = by_keys ? beside(notes.origins, i) : own[i / 2 % 2].origin;
            score = fast_exp2(Adjusted ? (score - origin) * log2_e : fmaf(score, rate, -origin));
            if constexpr (Adjusted && by_keys) score *= beside(notes.shares, i);
            if constexpr (Adjusted && !by_keys) totals[i / 2 % 2] += score;
        }
    }

    // Turns the weights' gradients into those of the scores.
    void descend(Scores& grads, const Scores& weights, const Notes<float>& notes) const {
#pragma unroll
        for (int i = 0; i < Step / 2; i++) {
            float& grad = grads[i / 4][i % 4];
            grad = weights[i / 4][i % 4] * (grad - (by_keys ? beside(notes.means, i) : own[i / 2 % 2].mean));
        }
    }

    template <int Blocks, int ValueBlocks>
    void finish(const Sums (&first)[Blocks], const Sums (&second)[ValueBlocks]) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            if constexpr (Adjusted && !by_keys)
                own[half].share = RunningSoftmax<float>{0, fold_lanes<4>(totals[half], Plus{})}.normaliser();
            if (!by_keys && quarter() == 0) mine.leave(row(half), own[half]);
            write(0, half, first, (by_keys ? 1 : own[half].share) * float(mine.p.forward.scale));
            if constexpr (by_keys) write(1, half, second, 1);
        }
    }

private:
    static int quarter() { return threadIdx.x % 4; }
    int row(int half) const { return top + threadIdx.x % 32 / 4 + 8 * half; }

    // What the walked row of a thread's i-th score has.
    static float beside(const float* column, int i) {
        return ((const Pack<float, 2>*)column)[i / 4 * 4 + quarter()][i % 2];
    }

    void adjust(Scores& scores, int start) const {
#pragma unroll
        for (int i = 0; i < Step / 2; i++) {
            int half = i / 2 % 2, first = start + 2 * quarter(), further = i / 4 * 8 + i % 2;
            auto outlook = by_keys ? mine.head.outlook(first + further, row(0)) : mine.head.outlook(row(half), first);
            int key = by_keys ? 8 * half : further;
            float& score = scores[i / 4][i % 4];
            if constexpr (Adjusted) score = outlook.adjust(score, key);
            else if (!outlook.sees(key)) score = -infinity<float>();
        }
    }

    // A key past its sequence's length may hold NaN, which has then reached its own sums and no others.
    template <int Blocks>
    void write(int side, int half, const Sums (&sums)[Blocks], float factor) const {
        if (!mine.exists(row(half))) return;
        int width = mine.width(side);
        int64 line = int64(mine.result(side, row(half)));
        bool is_unseen = by_keys && row(half) >= mine.head.end;
#pragma unroll
        for (int block = 0; block < Blocks; block++) {
            uint32 pair = pack_halves<T>(sums[block][2 * half] * factor, sums[block][2 * half + 1] * factor);
            if (8 * block < width) store<uint32, 1>(line, 4 * block + quarter(), {is_unseen ? 0 : pair});
        }
    }
};
