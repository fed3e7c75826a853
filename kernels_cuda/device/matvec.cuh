// A row-major matrix times a vector.
//
// A block takes `Rows` rows, and a thread the same packs of each, so that it loads and widens the
// vector once for all of them. Memory bandwidth is the limit.
//
// If `Normed`, the vector first passes through an RMS norm. Its one factor is applied to the totals,
// so no load waits for it. If `Gated`, half of a block's rows gate the others, as in SwiGLU.
#pragma once

#include "elementwise.cuh"
#include "overlap.cuh"
#include "warp.cuh"

template <class T, int Rows, int Threads, int Batch, bool Normed, bool Gated>
struct Matvec {
    static constexpr int threads = Threads, warps = threads / 32, width = 16 / sizeof(T);
    static constexpr int outputs = Gated ? Rows / 2 : Rows;
    static constexpr int sums = Rows + Normed;  // The last is of the vector's squares.

    struct Params {
        int64 matrix, gates, leading, vector, scales, bias, out, rows, packs;
        double eps;
    };

    // `Count` packs of each row, a block apart. All their loads are in flight together.
    template <int Count>
    static void add(const Params& p, const int64 (&starts)[Rows], int first, float (&totals)[sums]) {
        Pack<T, width> entries[Count][Rows], factors[Count], scales[Count];
#pragma unroll
        for (int i = 0; i < Count; i++) {
            int place = (first + i * threads) * width;
#pragma unroll
            for (int r = 0; r < Rows; r++) entries[i][r] = load<T, width>(starts[r], place);
            factors[i] = load<T, width>(p.vector, place);
            if constexpr (Normed) scales[i] = load<T, width>(p.scales, place);
        }
#pragma unroll
        for (int i = 0; i < Count * width; i++) {
            float factor = float(factors[i / width][i % width]);
            if constexpr (Normed) {
                totals[Rows] += factor * factor;
                factor *= float(scales[i / width][i % width]);
            }
#pragma unroll
            for (int r = 0; r < Rows; r++) totals[r] += float(entries[i / width][r][i % width]) * factor;
        }
    }

    static int64 start_of(const Params& p, int r) {
        int64 row = min(int64(blockIdx.x) * outputs + r % outputs, p.rows - 1);
        return (r < outputs ? p.matrix : p.gates) + row * p.leading * sizeof(T);
    }

    // Later blocks than these start too late to gain.
    static void prefetch(const Params& p) {
        if (blockIdx.x < 1024 && threadIdx.x < Rows) prefetch_bytes(start_of(p, threadIdx.x), min(16 * p.packs, 1024ll));
    }

    static void run(const Params& p) {
        int64 own = int64(blockIdx.x) * outputs + threadIdx.x, starts[Rows];
#pragma unroll
        for (int r = 0; r < Rows; r++) starts[r] = start_of(p, r);
        bool has_output = threadIdx.x < outputs && own < p.rows;
        Pack<T, 1> bias = {T(0.0f)};
        if (has_output && p.bias) bias = load<T>(p.bias, own);

        float totals[sums] = {};
        int pack = threadIdx.x, packs = p.packs;
#pragma unroll 1
        for (; pack + (Batch - 1) * threads < packs; pack += Batch * threads) add<Batch>(p, starts, pack, totals);
#pragma unroll 1
        for (; pack < packs; pack += threads) add<1>(p, starts, pack, totals);

        __shared__ Pack<float, warps> parts[sums];
#pragma unroll
        for (int r = 0; r < sums; r++) {
            float part = fold_lanes<32>(totals[r], Plus{});
            if (threadIdx.x % 32 == 0) parts[r][threadIdx.x / 32] = part;
        }
        __syncthreads();
        if (!has_output) return;
        float scale = Normed ? rsqrt(total_of(parts[sums - 1]) / (packs * width) + float(p.eps)) : 1;
        float value = scale * total_of(parts[threadIdx.x]) + float(bias[0]);
        if constexpr (Gated) value = Swiglu{}(value, scale * total_of(parts[outputs + threadIdx.x]));
        store(p.out, own, Pack<T, 1>{T(value)});
    }

    static float total_of(const Pack<float, warps>& parts) {
        float total = 0;
#pragma unroll
        for (int w = 0; w < warps; w++) total += parts[w];
        return total;
    }
};
