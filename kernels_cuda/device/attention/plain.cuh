// Attention in full precision, for any strides and head sizes, with an online softmax.
//
// A block of 16 x 16 threads takes 64 queries and walks the keys 64 at a time; a thread has 4 x 4
// scores. A block gives 16 * `Span` columns of the output, so wider values take several. Reads of
// shared memory are the limit.
#pragma once

#include "../warp.cuh"
#include "problem.cuh"

template <class T, class Mask, int Rank, int Span>
struct PlainAttention {
    static constexpr int threads = 256;
    static constexpr int side = 64, slice = 16, columns = 16 * Span;

    using Params = Problem<Rank>;
    using Mine = Share<T, Mask, Rank, side>;
    using Score = Wide<T>;

    struct Shared {
        Score query[side][slice + 1], key[side][slice + 1], weights[side][side + 1], value[slice][columns + 1];
    };

    static int own_row(int i) { return threadIdx.x / 16 + 16 * i; }
    static int own_column(int j) { return threadIdx.x % 16 + 16 * j; }

    // Whatever lies past `rows` or `width` becomes zero.
    template <int Rows, int Pitch>
    static void fetch(Score (&tile)[Rows][Pitch], const T* source, const PerHead<Rank>& layout, int rows, int64 width) {
        for (int i = threadIdx.x; i < Rows * (Pitch - 1); i += threads) {
            int row = i / (Pitch - 1), column = i % (Pitch - 1);
            bool inside = row < rows && column < width;
            tile[row][column] = inside ? convert<Score>(source[row * layout.row + column * layout.column]) : 0;
        }
    }

    static void multiply_keys(Score (&scores)[4][4], Shared& shared, const Mine& mine, int start) {
        const Params& p = mine.p;
        for (int64 d = 0; d < p.depth; d += slice) {
            fetch(shared.query, mine.query + d * p.query.column, p.query, mine.count, p.depth - d);
            fetch(shared.key, mine.key + start * p.key.row + d * p.key.column, p.key, mine.end - start, p.depth - d);
            __syncthreads();
#pragma unroll 4
            for (int k = 0; k < slice; k++)
#pragma unroll
                for (int n = 0; n < 16; n++)
                    scores[n / 4][n % 4] += shared.query[own_row(n / 4)][k] * shared.key[own_column(n % 4)][k];
            __syncthreads();
        }
    }

    static void multiply_values(Score (&outputs)[4][Span], Shared& shared, const Mine& mine, int start, int64 left) {
        const Params& p = mine.p;
        for (int first = 0; first < side && start + first < mine.end; first += slice) {
            const T* corner = mine.value + (start + first) * p.value.row + left * p.value.column;
            fetch(shared.value, corner, p.value, mine.end - start - first, p.value_depth - left);
            __syncthreads();
#pragma unroll 4
            for (int k = 0; k < slice; k++)
#pragma unroll
                for (int n = 0; n < 4 * Span; n++)
                    outputs[n / Span][n % Span] +=
                        shared.weights[own_row(n / Span)][first + k] * shared.value[k][own_column(n % Span)];
            __syncthreads();
        }
    }

    static void run(const Params& p) {
        extern __shared__ uint4 memory[];
        Shared& shared = *(Shared*)memory;
        uint32 slabs = max((p.value_depth + columns - 1) / columns, 1ll);
        int64 left = blockIdx.x % slabs * int64(columns);
        Mine mine(p, blockIdx.x / slabs);
        Score outputs[4][Span] = {};
        RunningSoftmax<Score> softmaxes[4];

        for (int start = mine.begin; start < mine.end; start += side) {
            Score scores[4][4] = {};
            multiply_keys(scores, shared, mine, start);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                Score peak = -infinity<Score>();
                auto outlook = mine.outlook(own_row(i), start + own_column(0));
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    scores[i][j] = outlook.adjust(scores[i][j], 16 * j);
                    peak = fmax(peak, scores[i][j]);
                }
                Score shrink = exp(softmaxes[i].raise(fold_lanes<16>(peak, Larger{})));
                softmaxes[i].total *= shrink;
#pragma unroll
                for (int j = 0; j < 4; j++)
                    softmaxes[i].total += shared.weights[own_row(i)][own_column(j)] =
                        exp(scores[i][j] - softmaxes[i].origin());
#pragma unroll
                for (int j = 0; j < Span; j++) outputs[i][j] *= shrink;
            }
            multiply_values(outputs, shared, mine, start, left);
        }

#pragma unroll
        for (int i = 0; i < 4; i++) {
            softmaxes[i].total = fold_lanes<16>(softmaxes[i].total, Plus{});
            if (own_row(i) >= mine.count) continue;
            int64 line = mine.first_output + own_row(i);
            if (p.lse && left + own_column(0) == 0) ((Score*)p.lse)[line] = softmaxes[i].peak + log(softmaxes[i].total);
#pragma unroll
            for (int j = 0; j < Span; j++)
                if (int64 column = left + own_column(j); column < p.value_depth)
                    ((T*)p.output)[line * p.value_depth + column] = convert<T>(outputs[i][j] * softmaxes[i].normaliser());
        }
    }
};
