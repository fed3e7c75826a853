// The gradient of max pooling, where peaks are few: it is worked out only at those.
//
// A block fills a stretch of the result with zeros. Its threads then take the windows that reach into
// that, and sum for each one's peak what `Unpeaked` would, while the zeros are still in the cache.
// Windows that share a peak store the same sum, so it needs no atomics. Memory bandwidth is the limit.
#pragma once

#include "pooling/actions.cuh"

namespace pooling {

template <class Axis, class T, class Place, int Rank, int Stretch, class Index>
struct AtPeaks {
    static constexpr int threads = 256, width = 16 / sizeof(T);

    struct Params {
        int64 size, slab_windows;  // A slab is one step of a plane's first dimension.
        Divisor windows, area, slab, lengths[Rank];  // Of a plane.
        Axis axes[Rank];
        Unpeaked<T, Place> action;
    };

    template <int Dim>
    static void visit(const Params& p, const Span<Index> (&spans)[Rank], Index offset, Index peak, Wide<T>& total) {
        if constexpr (Dim == Rank) {
            p.action.take(total, Index(0), offset, Wide<T>(1), peak);
        } else {
#pragma unroll 1
            for (Index i = spans[Dim].first; i < spans[Dim].end; i++)
                visit<Dim + 1>(p, spans, offset + i * Index(p.axes[Dim].stride), peak, total);
        }
    }

    static Wide<T> sum_at(const Params& p, Index plane, Index peak) {
        Span<Index> spans[Rank];
        Index rest = peak;
#pragma unroll
        for (int d = Rank - 1; d >= 0; d--) {
            Index outer = p.lengths[d].into(rest);
            spans[d] = p.axes[d].span(rest - outer * Index(p.lengths[d].value));
            rest = outer;
        }
        Wide<T> total = 0;
        visit<0>(p, spans, plane * Index(p.windows.value), peak, total);
        return total;
    }

    // Those that may lie over this element's slab.
    static Span<Index> windows_near(const Params& p, Index element) {
        Index plane = p.area.into(element), start = plane * Index(p.windows.value), step = p.slab_windows;
        Span<Index> near = p.axes[0].span(p.slab.into(element - plane * Index(p.area.value)));
        return {start + near.first * step, start + near.end * step};
    }

    static void run(const Params& p) {
        Index first = Index(blockIdx.x) * Stretch, end = min(first + Stretch, Index(p.size));
        for (Index at = first + threadIdx.x * width; at + width <= end; at += threads * width)
            store(p.action.out, at, Pack<T, width>{});
        if (threadIdx.x < end % width) p.action.write(end - 1 - Index(threadIdx.x), 0);
        __syncthreads();
        Index last = windows_near(p, end - 1).end;
        for (Index window = windows_near(p, first).first + threadIdx.x; window < last; window += threads) {
            Index plane = p.windows.into(window), peak = p.action.peak_of(window), at = plane * Index(p.area.value) + peak;
            if (first <= at && at < end) p.action.write(at, sum_at(p, plane, peak));
        }
    }
};

}  // namespace pooling
