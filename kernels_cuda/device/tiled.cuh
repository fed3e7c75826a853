// The transposing skeletons: they store a source that lies along the output's last dimension but one.
//
// A block takes a square tile, which it reads along the source and writes along the output. In
// `Turned` each thread turns a square of packs in its registers. `Tiled` takes any alignment, and
// turns the tile in shared memory. Memory bandwidth is the limit.
#pragma once

#include "source.cuh"

template <class In, int Rank>
struct TileParams {
    int64 rows, columns;
    int64 sizes[Rank];  // The last two count tiles.
    Strided<Rank> out;
    In in;
};

template <class In, int Rank, class Index, class Result, class Out>
struct Tiled {
    static constexpr int threads = 256, side = 32, passes = side * side / threads;
    using Params = TileParams<In, Rank>;

    static void run(const Params& p) {
        __shared__ Pack<Out, 1> tile[side][side + 1];
        Site<Rank, Index> site(blockIdx.x, p.sizes);
        Index &row = site.at[Rank - 2], &column = site.at[Rank - 1];
        Index top = row * side, left = column * side, rows = p.rows, columns = p.columns;
        int lane = threadIdx.x % side, warp = threadIdx.x / side;
        // Places past an edge read that edge again, so that no branch parts the loads.
        Out values[passes];
        row = min(top + lane, rows - 1);
#pragma unroll
        for (int i = 0; i < passes; i++) {
            column = min(left + warp * passes + i, columns - 1);
            values[i] = convert<Out>(convert<Result>(p.in.template read<1>(site)[0]));
        }
#pragma unroll
        for (int i = 0; i < passes; i++) tile[lane][warp * passes + i][0] = values[i];
        __syncthreads();
        column = left + lane;
#pragma unroll
        for (int i = 0; i < passes; i++) {
            row = top + warp * passes + i;
            if (row < rows && column < columns)
                store(p.out.base, site.offset(p.out.strides), tile[warp * passes + i][lane]);
        }
    }
};

// The source has the last two dimensions in the other order. Both are whole packs.
template <class In, int Rank, class Index, class Result, class Out, int Width>
struct Turned {
    static constexpr int threads = 256, side = 16;
    using Params = TileParams<In, Rank>;

    static void run(const Params& p) {
        Site<Rank, Index> site(blockIdx.x, p.sizes);
        // A warp is 8 squares down and 4 across: long reads matter more than long writes.
        int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
        Index top = (site.at[Rank - 2] * side + warp % 2 * 8 + lane / 4) * Width;
        Index left = (site.at[Rank - 1] * side + warp / 2 * 4 + lane % 4) * Width;
        if (top >= Index(p.rows) || left >= Index(p.columns)) return;
        Pack<Out, Width> square[Width];
        site.at[Rank - 1] = top;
#pragma unroll
        for (int j = 0; j < Width; j++) {
            site.at[Rank - 2] = left + j;
            auto values = p.in.template read<Width>(site);
#pragma unroll
            for (int i = 0; i < Width; i++) square[i][j] = convert<Out>(convert<Result>(values[i]));
        }
        site.at[Rank - 1] = left;
#pragma unroll
        for (int i = 0; i < Width; i++) {
            site.at[Rank - 2] = top + i;
            store(p.out.base, site.offset(p.out.strides), square[i]);
        }
    }
};
