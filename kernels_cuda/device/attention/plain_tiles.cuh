// Products in full precision, for any strides and head sizes, by a block of 16 x 16 threads.
//
// Each has 4 x 4 of a tile's 64 x 64 scores, and 4 x `Span` of its outputs.
#pragma once

#include "problem.cuh"

template <class T, int Span>
struct PlainTiles {
    static constexpr int threads = 256;
    static constexpr int side = 64, slice = 16, columns = 16 * Span;

    using Score = Wide<T>;
    using Scores = Score[4][4];
    using Outputs = Score[4][Span];

    struct Shared {
        Score left[side][slice + 1], right[side][slice + 1], weights[side][side + 1], values[slice][columns + 1];
    };

    static int own_row(int i) { return threadIdx.x / 16 + 16 * i; }
    static int own_column(int j) { return threadIdx.x % 16 + 16 * j; }

    // Whatever lies past the lines' ends becomes zero.
    template <int Rows, int Pitch>
    static void fetch(Score (&tile)[Rows][Pitch], const Lines<T>& lines) {
        for (int i = threadIdx.x; i < Rows * (Pitch - 1); i += threads) {
            int row = i / (Pitch - 1), column = i % (Pitch - 1);
            bool inside = row < lines.count && column < lines.width;
            tile[row][column] = inside ? convert<Score>(lines.start[row * lines.row + column * lines.column]) : 0;
        }
    }

    // scores += left * right^T
    static void multiply(Scores& scores, Shared& shared, const Lines<T>& left, const Lines<T>& right) {
        for (int64 d = 0; d < left.width; d += slice) {
            fetch(shared.left, left.from(0, d));
            fetch(shared.right, right.from(0, d));
            __syncthreads();
#pragma unroll 4
            for (int k = 0; k < slice; k++)
#pragma unroll
                for (int n = 0; n < 16; n++)
                    scores[n / 4][n % 4] += shared.left[own_row(n / 4)][k] * shared.right[own_column(n % 4)][k];
            __syncthreads();
        }
    }

    // outputs += weights * values
    static void add_weighted(Outputs& outputs, Shared& shared, const Scores& weights, const Lines<T>& values) {
#pragma unroll
        for (int n = 0; n < 16; n++) shared.weights[own_row(n / 4)][own_column(n % 4)] = weights[n / 4][n % 4];
        for (int first = 0; first < min(values.count, side); first += slice) {
            fetch(shared.values, values.from(first));
            __syncthreads();
#pragma unroll 4
            for (int k = 0; k < slice; k++)
#pragma unroll
                for (int n = 0; n < 4 * Span; n++)
                    outputs[n / Span][n % Span] +=
                        shared.weights[own_row(n / Span)][first + k] * shared.values[k][own_column(n % Span)];
            __syncthreads();
        }
    }

    // A thread's part of one row, from column `left`.
    static void write(T* line, int64 left, int64 width, const Score (&outputs)[Span], Score factor) {
#pragma unroll
        for (int j = 0; j < Span; j++)
            if (int64 column = left + own_column(j); column < width) line[column] = convert<T>(outputs[j] * factor);
    }
};
