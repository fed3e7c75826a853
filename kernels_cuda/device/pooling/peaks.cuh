// The gradient of max pooling, where peaks are few: it is worked out only at those.
//
// A block makes a stretch of the result in shared memory. Its threads take the windows that reach into
// that, and the first to claim a peak puts its own gradient there. Any later one replaces that with the
// sum that `Unpeaked` gives, so the result does not depend on their order. Memory bandwidth is the limit.
#pragma once

#include "pooling/actions.cuh"

namespace pooling {

template <class Axis, class T, class Place, int Rank, int Stretch, class Index>
struct AtPeaks {
    static constexpr int threads = 256, width = 16 / sizeof(T), batch = 4;
    static constexpr bool lingers = true;

    struct Params {
        int64 size, slab_windows;  // A slab is one step of a plane's first dimension.
        Divisor windows, area, slab, lengths[Rank];  // Of a plane.
        Axis axes[Rank];
        Unpeaked<T, Place> action;
    };

    struct Tile {
        Pack<T, width> packs[Stretch / width];
        uint32 claimed[Stretch / 32];

        T& operator[](uint32 at) { return packs[at / width][at % width]; }
        bool claim(uint32 at) { return !(atomicOr(&claimed[at / 32], 1u << at % 32) >> at % 32 & 1); }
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

    // The whole block takes a batch of windows for each thread, of those in the span.
    static void take(const Params& p, Tile& tile, Span<Index> stretch, Span<Index> windows) {
        auto own = [=](int b) { return windows.first + b * threads + Index(threadIdx.x); };
        Index peaks[batch];
        Wide<T> grads[batch];
#pragma unroll
        for (int b = 0; b < batch; b++) {
            Index window = min(own(b), windows.end - 1);
            peaks[b] = p.action.peak_of(window), grads[b] = p.action.read(window);
        }
        uint32 late = 0;
#pragma unroll
        for (int b = 0; b < batch; b++) {
            if (own(b) >= windows.end) continue;
            Index at = p.windows.into(own(b)) * Index(p.area.value) + peaks[b];
            if (at < stretch.first || at >= stretch.end) continue;
            if (tile.claim(at - stretch.first)) tile[at - stretch.first] = convert<T>(0 + grads[b]);
            else late |= 1 << b;
        }
        __syncthreads();
        for (; late; late &= late - 1) {
            Index window = own(__ffs(late) - 1), plane = p.windows.into(window), peak = p.action.peak_of(window);
            tile[plane * Index(p.area.value) + peak - stretch.first] = convert<T>(sum_at(p, plane, peak));
        }
    }

    static void run(const Params& p) {
        __shared__ Tile tile;
        Index first = Index(blockIdx.x) * Stretch, end = min(first + Stretch, Index(p.size));
#pragma unroll
        for (int i = 0; i < Stretch / width; i += threads) *(uint4*)&tile.packs[i + threadIdx.x] = {};
        if (threadIdx.x < Stretch / 32) tile.claimed[threadIdx.x] = 0;
        __syncthreads();
        Span<Index> windows{windows_near(p, first).first, windows_near(p, end - 1).end};
#pragma unroll 1
        for (; windows.first < windows.end; windows.first += batch * threads) take(p, tile, {first, end}, windows);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < Stretch / width; i += threads)
            if (Index at = first + (i + threadIdx.x) * width; at + width <= end)
                *(uint4*)((T*)p.action.out + at) = *(uint4*)&tile.packs[i + threadIdx.x];
        if (Index at = end - 1 - Index(threadIdx.x); threadIdx.x < end % width) ((T*)p.action.out)[at] = tile[at - first];
    }
};

}  // namespace pooling
