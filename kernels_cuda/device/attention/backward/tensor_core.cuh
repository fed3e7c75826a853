// A pass of attention's backward on halves, by mma.sync.
//
// Each of four warps holds 16 rows, and the block walks the others 64 at a time. The next step's
// first tile arrives during this step, and its second during the last product.
#pragma once

#include <baracuda/copy.cuh>

#include "strip.cuh"

// `Depth` covers both head sizes.
template <class T, class Mask, bool Adjusted, int Rank, bool ByKeys, int Depth>
struct TensorCoreAttentionPass {
    static constexpr int threads = 128, side = 64;

    using Params = BackwardProblem<Rank>;
    using Mine = Pass<T, Mask, Rank, ByKeys, side>;
    using OwnStrip = Strip<Mine, Adjusted, side>;
    using Scores = typename OwnStrip::Scores;
    using Tile = SharedTile<side, Depth>;

    struct Shared {
        uint8 held[2][Tile::bytes], first[2][Tile::bytes], second[Tile::bytes];
        Notes<float> notes[2];
    };

    static Tile tile(const uint8* bytes) { return {uint32(__cvta_generic_to_shared(bytes))}; }
    static int offset() { return threadIdx.x / 32 * 16; }

    static void fetch(const uint8* bytes, const Lines<T>& lines) {
        if (lines.count > 0) tile(bytes).template fetch<threads>(lines.start, lines.row, lines.count, lines.width);
    }

    static void fetch_first(Shared& shared, int stage, const Mine& mine, int start) {
        fetch(shared.first[stage], mine.walked(0, start));
        if (ByKeys && start < mine.end && threadIdx.x < sizeof(Notes<float>) / 16)
            baracuda::copy_piece<16>((uint4*)&shared.notes[stage] + threadIdx.x, (uint4*)mine.notes(start) + threadIdx.x);
    }

    static void multiply_rows(Scores& scores, Tile held, Tile walked) {
#pragma unroll
        for (int d = 0; d < Depth; d += 16) {
            Fragment left = held.left(offset(), d);
#pragma unroll
            for (int pair = 0; pair < side / 16; pair++) multiply_pair(scores, pair, left, walked.right_transposed(16 * pair, d));
        }
    }

    static void add_weighted(Sums* sums, const Scores& weights, Tile walked) {
#pragma unroll
        for (int step = 0; step < side / 16; step++) {
            Fragment left = as_left<T>(weights[2 * step], weights[2 * step + 1]);
#pragma unroll
            for (int pair = 0; pair < Depth / 16; pair++) multiply_pair(sums, pair, left, walked.right(16 * step, 16 * pair));
        }
    }

    static void multiply_pair(Sums* sums, int pair, const Fragment& left, const Fragment& right) {
        multiply<T>(sums[2 * pair], left, right, 0);
        multiply<T>(sums[2 * pair + 1], left, right, 1);
    }

    static void run(const Params& p) {
        extern __shared__ uint4 memory[];
        Shared& shared = *(Shared*)memory;
        Mine mine(p, blockIdx.x);
        if (mine.begin < mine.end) {
            fetch(shared.held[0], mine.held(0)), fetch(shared.held[1], mine.held(1));
            fetch_first(shared, 0, mine, mine.begin), fetch(shared.second, mine.walked(1, mine.begin));
        }
        OwnStrip strip(mine, offset());
        Sums first[Depth / 8] = {}, second[Depth / 8] = {};

        for (int start = mine.begin, stage = 0; start < mine.end; start += side, stage ^= 1) {
            Scores scores = {}, grads = {};
            await_fetches();
            fetch_first(shared, stage ^ 1, mine, start + side);
            multiply_rows(scores, tile(shared.held[0]), tile(shared.first[stage]));
            strip.weigh(scores, start, shared.notes[stage]);
            if constexpr (ByKeys) add_weighted(second, scores, tile(shared.second));
            multiply_rows(grads, tile(shared.held[1]), tile(shared.second));
            __syncthreads();
            fetch(shared.second, mine.walked(1, start + side));
            strip.descend(grads, scores, shared.notes[stage]);
            add_weighted(first, grads, tile(shared.first[stage]));
        }
        strip.finish(first, second);
    }
};
