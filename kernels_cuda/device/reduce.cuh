// The reduction skeleton: folds the reduced dimensions of a source into a dense output.
//
// A block is `lanes` threads for each of several outputs. Neighbouring threads run along whichever
// of the two is nearer in memory, and so do packs. With few outputs, `splits` blocks share each and
// a second launch folds their states. The order is fixed. Memory bandwidth is the limit.
#pragma once

#include "folds.cuh"
#include "source.cuh"
#include "warp.cuh"

// The dimensions of the source `In` are the kept ones and the folded ones, with those that packs
// run along last. A state takes at most `Room` bytes.
template <class Function, class In, class State, int Room, class Out, int KeptRank, int FoldedRank,
          bool AlongFolded, int Width, class Index>
struct Reduce {
    static_assert(sizeof(State) <= Room);
    static constexpr int threads = 256;
    static constexpr int results = AlongFolded ? 1 : Width;
    using States = Pack<State, results>;
    using Kept = Site<KeptRank, Index>;

    struct Params {
        int64 output;
        int64 kept, folded;  // Counted in packs where packs run along them, like the sizes below.
        int64 lane_bits, splits;
        double divisor;
        int64 kept_sizes[KeptRank], folded_sizes[FoldedRank];
        In in;
    };

    static auto read(const Params& p, const Kept& kept, Index place) {
        Site<FoldedRank, Index> folded(place, p.folded_sizes);
        auto site = AlongFolded ? kept.then(folded) : folded.then(kept);
        site.at[KeptRank + FoldedRank - 1] *= Width;
        return p.in.template read<Width>(site);
    }

    // Takes whole batches. No branch parts the loads of one, so that they are in flight together.
    template <int Batch>
    static void take(const Params& p, const Kept& kept, Index& place, Index end, States& states) {
        Index step = Index(p.splits) << p.lane_bits;
#pragma unroll 1
        for (; place + (Batch - 1) * step < end; place += Batch * step) {
            decltype(read(p, kept, place)) packs[Batch];
#pragma unroll
            for (int b = 0; b < Batch; b++) packs[b] = read(p, kept, place + b * step);
            if constexpr (AlongFolded && Width > 1) {
#pragma unroll
                for (int b = 0; b < Batch; b++) {
                    State more = fold_batch<Function>(packs[b], (place + b * step) * Width, Index(1));
                    states[0] = Function::combine(states[0], more);
                }
            } else {
#pragma unroll
                for (int i = 0; i < Width; i++) {
                    Pack<typename decltype(read(p, kept, place))::Item, Batch> column;
#pragma unroll
                    for (int b = 0; b < Batch; b++) column[b] = packs[b][i];
                    states[i] = Function::combine(states[i], State(fold_batch<Function>(column, place, step)));
                }
            }
        }
    }

    static States fold_own(const Params& p, Index kept, Index place) {
        States states;
#pragma unroll
        for (int i = 0; i < results; i++) states[i] = Function::template identity<State>();
        Kept start(kept, p.kept_sizes);
        Index end = kept < Index(p.kept) ? p.folded : 0;
        // Single narrow values fill the memory system only in longer batches.
        if constexpr (Width == 1 && FoldedRank == 1 && sizeof(read(p, start, place)) <= 4)
            take<16>(p, start, place, end, states);
        take<4>(p, start, place, end, states);
        take<1>(p, start, place, end, states);
        return states;
    }

    // The first of the threads that are `spacing` apart, among each `span`, gets all their states.
    static State fold_block(State state, int spacing, int span) {
        __shared__ State shared[threads];
        state = fold_span<Function>(state, spacing, min(span, 32));
        int step = max(spacing, 32);
        if (span <= step) return state;
        __syncthreads();  // An earlier fold may still be reading.
        shared[threadIdx.x] = state;
        __syncthreads();
        if ((threadIdx.x & (span - 1)) >= spacing) return state;
#pragma unroll 1
        for (int apart = step; apart < span; apart += step)
            state = Function::combine(state, shared[threadIdx.x + apart]);
        return state;
    }

    static void run(const Params& p) {
        int bits = p.lane_bits, lanes = 1 << bits, outputs = threads >> bits;
        int spacing = AlongFolded ? 1 : outputs;
        int lane = AlongFolded ? threadIdx.x & (lanes - 1) : (threadIdx.x << bits) / threads;
        Index tile = blockIdx.x, split = 0;
        if (p.splits > 1) {
            uint32 tiles = gridDim.x / uint32(p.splits);
            tile = blockIdx.x % tiles, split = blockIdx.x / tiles;
        }
        Index kept = tile * outputs + (AlongFolded ? threadIdx.x >> bits : threadIdx.x & (outputs - 1));
        States states = fold_own(p, kept, split * lanes + lane);
#pragma unroll
        for (int i = 0; i < results; i++) states[i] = fold_block(states[i], spacing, lanes * spacing);
        if (lane || kept >= Index(p.kept)) return;
        if (p.splits > 1) return store(p.output, (split * p.kept + kept) * results, states);
        Pack<Out, results> out;
#pragma unroll
        for (int i = 0; i < results; i++) out[i] = convert<Out>(Function::finish(states[i], p.divisor));
        store(p.output, kept * results, out);
    }
};
