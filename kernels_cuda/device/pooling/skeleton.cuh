// The pooling skeleton: each element of a dense output folds a window of the same plane of a source.
//
// An *axis* for each dimension names the window's taps, and an *action* reads and folds them. Finding
// a tap costs more than reading it, so a thread takes the same place in `Depth` planes, whose loads
// are then in flight together. Neighbouring threads take neighbouring places or, if `Shares`, the
// parts of one wide window. The order is fixed. Memory bandwidth is the limit.
#pragma once

#include "memory.cuh"
#include "warp.cuh"

namespace pooling {

// Divides a number that is not negative. For 32 bits that is a product and a shift.
struct Divisor {
    int64 value, multiplier, shift;

    int32 into(int32 n) const { return (__umulhi(uint32(n), uint32(multiplier)) + uint32(n)) >> int(shift); }
    int64 into(int64 n) const { return uint64(n) / uint64(value); }
};

template <class Index>
struct Span {
    Index first, end;
};

template <class Index, class Real>
struct Tap {
    Index offset;
    Real weight = 1;
    bool is_used = true;
};

template <class Axis, class Action, int Rank, int Depth, bool Shares, class Index>
struct Pool {
    static constexpr int threads = 256;
    using Real = typename Action::Real;
    using State = typename Action::template State<Index>;

    struct Params {
        int64 places, planes, plane_stride, area;  // A place is an element of `Depth` planes.
        int64 lane_bits[Rank];
        Divisor sizes[Rank];
        Axis axes[Rank];
        Action action;
    };

    // What one thread folds. Its place is `within` its planes.
    struct Window {
        Index at[Rank], within;
        Span<Index> spans[Rank];
        int lanes[Rank];
        Index origins[Depth];
        State states[Depth];
    };

    template <int Dim>
    static void visit(const Params& p, Window& w, Index offset, Real weight) {
        if constexpr (Dim == Rank) {
#pragma unroll
            for (int k = 0; k < Depth; k++) p.action.take(w.states[k], w.origins[k], offset, weight, w.within);
        } else {
            Index step = Shares ? Index(1) << int(p.lane_bits[Dim]) : 1;
#pragma unroll Axis::unrolled
            for (Index i = w.spans[Dim].first + w.lanes[Dim]; i < w.spans[Dim].end; i += step) {
                Tap<Index, Real> tap = p.axes[Dim].template tap<Real>(w.at[Dim], i);
                if (tap.is_used) visit<Dim + 1>(p, w, offset + tap.offset, weight * tap.weight);
            }
        }
    }

    // Gives the first of its planes.
    static Index locate(const Params& p, Window& w, Index place) {
        Index rest = place;
        int lane = threadIdx.x;
#pragma unroll
        for (int d = Rank - 1; d >= 0; d--) {
            Index outer = p.sizes[d].into(rest);
            w.at[d] = rest - outer * Index(p.sizes[d].value), rest = outer;
            w.spans[d] = p.axes[d].span(w.at[d]);
            w.lanes[d] = Shares ? lane & ((1 << int(p.lane_bits[d])) - 1) : 0;
            lane >>= int(p.lane_bits[d]);
        }
        w.within = place - rest * Index(p.area);
        return rest * Depth;
    }

    // Places and planes past the end read the last again, so that no branch parts the loads.
    static void run(const Params& p) {
        int bits = 0;
#pragma unroll
        for (int d = 0; d < Rank; d++) bits += Shares ? int(p.lane_bits[d]) : 0;
        Index place = Index(blockIdx.x) * (threads >> bits) + (threadIdx.x >> bits);
        Window w;
        Index first = locate(p, w, min(place, Index(p.places) - 1)), corner = 0, shifts[Depth];
        Real count = 1;
#pragma unroll
        for (int d = 0; d < Rank; d++) {
            corner += p.axes[d].template tap<Real>(w.at[d], w.spans[d].first).offset;
            count *= Real(w.spans[d].end - w.spans[d].first);
        }
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            Index plane = min(first + k, Index(p.planes) - 1);
            shifts[k] = p.action.shift(plane, w.at);
            w.origins[k] = plane * Index(p.plane_stride) + shifts[k];
            w.states[k] = p.action.start(corner);
        }
        visit<0>(p, w, 0, 1);
        if constexpr (Shares) {
#pragma unroll
            for (int k = 0; k < Depth; k++) w.states[k] = fold_span<Action>(w.states[k], 1, 1 << bits);
        }
        if (place >= Index(p.places) || threadIdx.x & ((1 << bits) - 1)) return;
#pragma unroll
        for (int k = 0; k < Depth; k++)
            if (first + k < Index(p.planes))
                p.action.finish(w.states[k], (first + k) * Index(p.area) + w.within, shifts[k], count);
    }
};

}  // namespace pooling
