// The elementwise skeleton: out = function(in...), over broadcast, strided operands.
//
// Where the output's rows are aligned, a thread takes one pack of neighbours. Otherwise it takes
// a few single elements, a block apart. Memory bandwidth is the limit.
#pragma once

#include "memory.cuh"

// How an operand lies along the innermost dimension.
enum class Access { Packed, Repeated, Scattered };

// A tensor of T, rounded to As.
template <class T, class As, Access access>
struct FromTensor {
    template <int Width, int Rank, class Index>
    static Pack<Wide<As>, Width> read(const Strided<Rank>& tensor, const Site<Rank, Index>& site) {
        Index offset = site.offset(tensor.strides);
        Index step = access == Access::Repeated ? 0 : tensor.strides[Rank - 1];
        Pack<T, Width> stored;
        if constexpr (access == Access::Packed) stored = load<T, Width>(tensor.base, offset);
        Pack<Wide<As>, Width> values;
#pragma unroll
        for (int i = 0; i < Width; i++) {
            if constexpr (access != Access::Packed) stored[i] = load<T>(tensor.base, offset + i * step)[0];
            values[i] = widen<As>(stored[i]);
        }
        return values;
    }
};

// A number of type T that lies in the operand's own words, rounded to As.
template <class T, class As>
struct FromConstant {
    template <int Width, int Rank, class Index>
    static Pack<Wide<As>, Width> read(const Strided<Rank>& words, const Site<Rank, Index>&) {
        T number;
        memcpy(&number, &words, sizeof number);
        Pack<Wide<As>, Width> values;
#pragma unroll
        for (int i = 0; i < Width; i++) values[i] = widen<As>(number);
        return values;
    }
};

// The element's own indices, weighted by the operand's strides and added to its base.
struct FromPosition {
    template <int Width, int Rank, class Index>
    static Pack<int64, Width> read(const Strided<Rank>& weights, const Site<Rank, Index>& site) {
        Pack<int64, Width> values;
#pragma unroll
        for (int i = 0; i < Width; i++)
            values[i] = weights.base + site.offset(weights.strides) + i * weights.strides[Rank - 1];
        return values;
    }
};

// An input, and which of the kernel's operands it reads.
template <int Number, class Source>
struct Input : Source {
    static constexpr int number = Number;
};

// The result is rounded to `Result` and then stored as `Out`. They differ only in place.
template <class Function, int Rank, int Width, class Index, class Result, class Out, class... Inputs>
struct Map {
    static constexpr int threads = 256;
    static constexpr int singles = 4;
    using Place = Site<Rank, Index>;

    struct Params {
        int64 packs, columns;
        int64 sizes[Rank];  // The last counts packs.
        Strided<Rank> out, in[sizeof...(Inputs)];
    };

    template <int W, class... Packs>
    static Pack<Out, W> apply(const Packs&... packs) {
        Pack<Out, W> results;
#pragma unroll
        for (int i = 0; i < W; i++) results[i] = convert<Out>(convert<Result>(Function{}(packs[i]...)));
        return results;
    }

    template <int W>
    static Pack<Out, W> evaluate(const Params& p, const Place& site) {
        return apply<W>(Inputs::template read<W>(p.in[Inputs::number], site)...);
    }

    static void run_pack(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x;
        if (place >= Index(p.packs)) return;
        Place site(place, p.sizes);
        Index& column = site.at[Rank - 1];
        column *= Width;
        if (column + Width <= Index(p.columns)) {
            store(p.out.base, site.offset(p.out.strides), evaluate<Width>(p, site));
            return;
        }
#pragma unroll 1
        for (; column < Index(p.columns); column++)
            store(p.out.base, site.offset(p.out.strides), evaluate<1>(p, site));
    }

    // Places past the end read the last element again, so that no branch parts the loads.
    static void run_singles(const Params& p) {
        Index first = Index(blockIdx.x) * (threads * singles) + threadIdx.x, count = p.packs;
        Index offsets[singles];
        Pack<Out, 1> results[singles];
#pragma unroll
        for (int i = 0; i < singles; i++) {
            Place site(min(first + i * threads, count - 1), p.sizes);
            offsets[i] = site.offset(p.out.strides);
            results[i] = evaluate<1>(p, site);
        }
#pragma unroll
        for (int i = 0; i < singles; i++)
            if (first + i * threads < count) store(p.out.base, offsets[i], results[i]);
    }

    static void run(const Params& p) {
        if constexpr (Width > 1) run_pack(p);
        else run_singles(p);
    }
};
