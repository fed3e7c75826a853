// The reduction skeleton: folds the reduced dimensions of a source into a dense output.
//
// A block is `lanes` threads for each of several outputs. Neighbouring threads run along whichever
// of the two is nearer in memory, and so do packs. With few outputs, `splits` blocks share each and
// a second launch folds their partial results. The order of the sums is fixed. Memory bandwidth is
// the limit.
#pragma once

#include "complex.cuh"
#include "source.cuh"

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

// The source `In` gives values of type T. Its dimensions are the kept ones and the folded ones, with
// those that packs run along last. `Partial` leaves out the functor's last step.
template <class Function, class In, class T, class Out, bool Partial, int KeptRank, int FoldedRank,
          bool AlongFolded, int Width, class Index>
struct Reduce {
    static constexpr int threads = 256;
    static constexpr int batch = 4;
    static constexpr int results = AlongFolded ? 1 : Width;

    struct Params {
        int64 output;
        int64 kept, folded;  // Counted in packs where packs run along them, like the sizes below.
        int64 lanes, splits, count;
        int64 kept_sizes[KeptRank], folded_sizes[FoldedRank];
        In in;
    };

    static Pack<T, Width> read(const Params& p, const Site<KeptRank, Index>& kept, Index place) {
        Site<FoldedRank, Index> folded(place, p.folded_sizes);
        auto site = AlongFolded ? kept.then(folded) : folded.then(kept);
        site.at[KeptRank + FoldedRank - 1] *= Width;
        return p.in.template read<Width>(site);
    }

    static Pack<T, results> fold_own(const Params& p, Index kept, Index first) {
        Pack<T, Width> totals;
#pragma unroll
        for (int i = 0; i < Width; i++) totals[i] = Function::template identity<T>();
        Site<KeptRank, Index> start(kept, p.kept_sizes);
        Index end = kept < Index(p.kept) ? p.folded : 0, step = p.lanes * p.splits;
        auto take = [&](Index place) {
            Pack<T, Width> values = read(p, start, place);
#pragma unroll
            for (int i = 0; i < Width; i++) totals[i] = Function::combine(totals[i], values[i]);
        };
        // No branch parts the steps of a batch, so that their loads are in flight together.
        Index place = first;
#pragma unroll 1
        for (; place + (batch - 1) * step < end; place += batch * step) {
#pragma unroll
            for (int i = 0; i < batch; i++) take(place + i * step);
        }
#pragma unroll 1
        for (; place < end; place += step) take(place);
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
