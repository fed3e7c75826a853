// The elementwise skeleton: stores a source in a strided output.
//
// Where the output's rows are aligned, a thread takes a pack of neighbours, and otherwise single
// elements. It takes `Count` of them, a block apart. Memory bandwidth is the limit.
#pragma once

#include "source.cuh"

// The source is rounded to `Result` and then stored as `Out`. They differ only in place.
template <class In, int Rank, int Width, int Count, class Index, class Result, class Out>
struct Map {
    static constexpr int threads = 256;
    using Place = Site<Rank, Index>;

    struct Params {
        int64 packs, columns;
        int64 sizes[Rank];  // The last counts packs.
        Strided<Rank> out;
        In in;
    };

    template <int W>
    static Pack<Out, W> evaluate(const Params& p, const Place& site) {
        auto values = p.in.template read<W>(site);
        Pack<Out, W> results;
#pragma unroll
        for (int i = 0; i < W; i++) results[i] = convert<Out>(convert<Result>(values[i]));
        return results;
    }

    static void run_pack(const Params& p, Index shift) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x;
        if (place >= Index(p.packs)) return;
        Place site(place, p.sizes);
        Index& column = site.at[Rank - 1];
        column *= Width;
        if (column + Width <= Index(p.columns)) {
            store(p.out.base, shift + site.offset(p.out.strides), evaluate<Width>(p, site));
            return;
        }
#pragma unroll 1
        for (; column < Index(p.columns); column++)
            store(p.out.base, shift + site.offset(p.out.strides), evaluate<1>(p, site));
    }

    // Rows must be whole packs. Places past the end read the last one again, so that no branch
    // parts the loads.
    static void run_several(const Params& p, Index shift) {
        Index first = Index(blockIdx.x) * (threads * Count) + threadIdx.x, count = p.packs;
        Index offsets[Count];
        Pack<Out, Width> results[Count];
#pragma unroll
        for (int i = 0; i < Count; i++) {
            Place site(min(first + i * threads, count - 1), p.sizes);
            site.at[Rank - 1] *= Width;
            offsets[i] = shift + site.offset(p.out.strides);
            results[i] = evaluate<Width>(p, site);
        }
#pragma unroll
        for (int i = 0; i < Count; i++)
            if (first + i * threads < count) store(p.out.base, offsets[i], results[i]);
    }

    // `shift` moves the output by so many elements.
    static void run(const Params& p, Index shift = 0) {
        if constexpr (Count == 1) run_pack(p, shift);
        else run_several(p, shift);
    }
};
