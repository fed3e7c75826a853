// The gradient of max pooling, where peaks are few: it is stored only at those, over zeros.
//
// A thread takes a window, and sums for its peak what `Unpeaked` would. Windows that share a peak
// thus store the same sum, and need no atomics. Its scattered stores are the limit.
#pragma once

#include "pooling/actions.cuh"

namespace pooling {

template <class Axis, class Unpeaked, int Rank, class Index>
struct AtPeaks {
    static constexpr int threads = 256;
    using Real = typename Unpeaked::Real;

    struct Params {
        int64 count, area;
        Divisor windows, lengths[Rank];
        Axis axes[Rank];
        Unpeaked action;
    };

    template <int Dim>
    static void visit(const Params& p, const Span<Index> (&spans)[Rank], Index offset, Index peak, Real& total) {
        if constexpr (Dim == Rank) {
            p.action.take(total, Index(0), offset, Real(1), peak);
        } else {
#pragma unroll 1
            for (Index i = spans[Dim].first; i < spans[Dim].end; i++)
                visit<Dim + 1>(p, spans, offset + i * Index(p.axes[Dim].stride), peak, total);
        }
    }

    static void run(const Params& p) {
        Index window = Index(blockIdx.x) * threads + threadIdx.x;
        if (window >= Index(p.count)) return;
        Index plane = p.windows.into(window), peak = p.action.peak_of(window), rest = peak;
        Span<Index> spans[Rank];
#pragma unroll
        for (int d = Rank - 1; d >= 0; d--) {
            Index outer = p.lengths[d].into(rest);
            spans[d] = p.axes[d].span(rest - outer * Index(p.lengths[d].value));
            rest = outer;
        }
        Real total = 0;
        visit<0>(p, spans, plane * Index(p.windows.value), peak, total);
        p.action.write(plane * Index(p.area) + peak, total);
    }
};

}  // namespace pooling
