// The reduction skeleton: folds the reduced dimensions of a strided tensor into a dense output.
//
// A block is `lanes` threads for each of several outputs. Neighbouring threads run along whichever
// of the two is nearer in memory, and so do packs. With few outputs, `splits` blocks share each and
// a second launch folds their partial results. The order of the sums is fixed. Memory bandwidth is
// the limit.
#pragma once

#include "complex.cuh"
#include "memory.cuh"

struct Sum {
    template <class T> static T identity() { return T{}; }
    template <class T> static T combine(T a, T b) { return a + b; }
    template <class T> static T finish(T total, int64) { return total; }
};

struct Mean : Sum {
    template <class T>
    static T finish(T total, int64 count) {
        if constexpr (is_complex<T>) return total / typename T::Real(count);
        else return total / T(count);
    }
};

// Elements of type In are rounded to As. `Partial` leaves out the functor's last step.
template <class Function, class In, class As, class Out, bool Partial, int KeptRank, int FoldedRank,
          bool AlongFolded, int Width, class Index>
struct Reduce {
    static constexpr int threads = 256;
    static constexpr int results = AlongFolded ? 1 : Width;
    using T = Wide<As>;

    struct Params {
        int64 input, output;
        int64 kept, folded;  // Counted in packs where packs run along them, like the sizes below.
        int64 lanes, splits, count;
        int64 kept_sizes[KeptRank], kept_strides[KeptRank];
        int64 folded_sizes[FoldedRank], folded_strides[FoldedRank];
    };

    static Pack<T, results> fold_own(const Params& p, Index kept, Index first) {
        Pack<T, Width> totals;
#pragma unroll
        for (int i = 0; i < Width; i++) totals[i] = Function::template identity<T>();
        Index start = Site<KeptRank, Index>(kept, p.kept_sizes).offset(p.kept_strides);
        Index end = kept < Index(p.kept) ? p.folded : 0, step = p.lanes * p.splits;
#pragma unroll 4
        for (Index place = first; place < end; place += step) {
            Index offset = Site<FoldedRank, Index>(place, p.folded_sizes).offset(p.folded_strides);
            auto values = load<In, Width>(p.input, start + offset);
#pragma unroll
            for (int i = 0; i < Width; i++) totals[i] = Function::combine(totals[i], widen<As>(values[i]));
        }
        Pack<T, results> own;
#pragma unroll
        for (int i = 0; i < Width; i++)
            own[i % results] = i < results ? totals[i] : Function::combine(own[0], totals[i]);
        return own;
    }

    static void run(const Params& p) {
        __shared__ T shared[results][threads];
        int lanes = p.lanes, outputs = threads / lanes, spacing = AlongFolded ? 1 : outputs;
        int lane = threadIdx.x / spacing % lanes;
        Index split = blockIdx.x % uint32(p.splits), tile = blockIdx.x / uint32(p.splits);
        Index kept = tile * outputs + (AlongFolded ? threadIdx.x / lanes : threadIdx.x % outputs);
        Pack<T, results> totals = fold_own(p, kept, split * lanes + lane);

        for (int half = lanes / 2; half; half /= 2) {
            if (lane >= half && lane < 2 * half)
                for (int i = 0; i < results; i++) shared[i][threadIdx.x] = totals[i];
            __syncthreads();
            if (lane < half)
                for (int i = 0; i < results; i++)
                    totals[i] = Function::combine(totals[i], shared[i][threadIdx.x + half * spacing]);
        }
        if (lane || kept >= Index(p.kept)) return;
        Pack<Out, results> out;
#pragma unroll
        for (int i = 0; i < results; i++)
            out[i] = convert<Out>(Partial ? totals[i] : Function::finish(totals[i], p.count));
        store(p.output, (split * p.kept + kept) * results, out);
    }
};
