// A row-major matrix times a vector.
//
// A block takes `Rows` rows, and a thread the same packs of each, so that it loads and widens the
// vector once for all of them. Memory bandwidth is the limit.
#pragma once

#include "memory.cuh"
#include "warp.cuh"

template <class T, int Rows, int Threads, int Batch>
struct Matvec {
    static constexpr int threads = Threads, width = 16 / sizeof(T);

    struct Params {
        int64 matrix, leading, vector, out, rows, packs;
    };

    // `Count` packs of each row, a block apart. All their loads are in flight together.
    template <int Count>
    static void add(const Params& p, const int64 (&starts)[Rows], int first, float (&totals)[Rows]) {
        Pack<T, width> entries[Count][Rows], factors[Count];
#pragma unroll
        for (int i = 0; i < Count; i++) {
            int place = (first + i * threads) * width;
#pragma unroll
            for (int r = 0; r < Rows; r++) entries[i][r] = load<T, width>(starts[r], place);
            factors[i] = load<T, width>(p.vector, place);
        }
#pragma unroll
        for (int i = 0; i < Count * width; i++) {
            float factor = float(factors[i / width][i % width]);
#pragma unroll
            for (int r = 0; r < Rows; r++) totals[r] += float(entries[i / width][r][i % width]) * factor;
        }
    }

    static void run(const Params& p) {
        int64 top = int64(blockIdx.x) * Rows, starts[Rows];
#pragma unroll
        for (int r = 0; r < Rows; r++) starts[r] = p.matrix + min(top + r, p.rows - 1) * p.leading * sizeof(T);
        float totals[Rows] = {};
        int pack = threadIdx.x, packs = p.packs;
#pragma unroll 1
        for (; pack + (Batch - 1) * threads < packs; pack += Batch * threads) add<Batch>(p, starts, pack, totals);
#pragma unroll 1
        for (; pack < packs; pack += threads) add<1>(p, starts, pack, totals);
#pragma unroll
        for (int r = 0; r < Rows; r++) {
            float total = fold_lanes<threads>(totals[r], Plus{});
            if (threadIdx.x == 0 && top + r < p.rows) ((T*)p.out)[top + r] = T(total);
        }
    }
};
