// The axes of the pooling skeleton.
//
// For a place along its dimension of the output, an axis gives a `span` of numbers, and for each of
// those a `tap` in the source. One whose name starts with `Un` goes from a result back to its input,
// and so gathers a gradient with no atomics.
#pragma once

#include "pooling/skeleton.cuh"

namespace pooling {

// Its numbers are the source's own indices.
struct Direct {
    static constexpr int unrolled = 1;
    int64 stride;

    template <class Real, class Index>
    Tap<Index, Real> tap(Index, Index i) const { return {i * Index(stride)}; }
};

struct Same : Direct {
    template <class Index>
    Span<Index> span(Index at) const { return {at, at + 1}; }
};

// The last window may hang over the end.
struct Sliding : Direct {
    int64 step, size, length;

    template <class Index>
    Span<Index> span(Index at) const { return {at * Index(step), min(at * Index(step) + Index(size), Index(length))}; }
};

// `count` windows that cover `length` evenly. With the two swapped, it gives the windows over a place.
struct Even {
    int64 length;
    Divisor count;

    template <class Index>
    Span<Index> span(Index at) const {
        return {count.into(at * Index(length)), count.into((at + 1) * Index(length) - 1) + 1};
    }
};

struct Adaptive : Direct, Even {};

// Each window's weight is its share in a mean.
struct Unaveraged : Adaptive {
    Even windows;

    template <class Real, class Index>
    Tap<Index, Real> tap(Index, Index i) const {
        Span<Index> window = windows.span(i);
        return {i * Index(stride), 1 / Real(window.end - window.first)};
    }
};

// A window at the start of its plane, which the action moves.
struct Leading : Direct {
    int64 size;

    template <class Index>
    Span<Index> span(Index) const { return {0, Index(size)}; }
};

// The windows that may lie over a place, wherever a sample puts them. There are `density` to an
// element, and one that covers a place is due to start between `before` ahead of it and `after` past it.
struct Unscattered : Direct {
    int64 count;
    double density, before, after;

    template <class Index>
    Span<Index> span(Index at) const {
        float first = ceilf((float(at) - float(before)) * float(density));
        float last = (float(at) + float(after)) * float(density);
        return {Index(fmaxf(first, 0)), min(Index(last) + 1, Index(count))};
    }
};

// Result `at` lies at `(at + half) * step - half` among `length` pixels, and reads `Taps` of them.
template <int Taps, class Coordinate>
struct Resized {
    static constexpr int unrolled = Taps;
    int64 stride, length;
    double step, half;

    template <class Index>
    Coordinate coordinate(Index at) const {
        return fmax((Coordinate(at) + Coordinate(half)) * Coordinate(step) - Coordinate(half), Coordinate(0));
    }

    // The pixel that a result reads first, or next.
    template <class Index>
    Index pixel(Index at, Index next = 0) const { return min(Index(coordinate(at)) + next, Index(length) - 1); }

    template <class Index>
    Coordinate weight(Index at, Index next) const {
        Coordinate past = fmin(coordinate(at) - Coordinate(pixel(at)), Coordinate(1));
        return Taps == 1 ? 1 : next ? past : 1 - past;
    }

    template <class Index>
    Span<Index> span(Index) const { return {0, Taps}; }

    template <class Real, class Index>
    Tap<Index, Real> tap(Index at, Index i) const { return {pixel(at, i) * Index(stride), Real(weight(at, i))}; }
};

template <int Taps, class Coordinate>
struct Unresized : Resized<Taps, Coordinate> {
    static constexpr int unrolled = 1;
    int64 count;
    double density;

    // The first result that reads this pixel first, or a later one. An estimate is put right by
    // the forward's own arithmetic, from which only rounding parts it.
    template <class Index>
    Index first_from(Index pixel) const {
        if (pixel <= 0 || pixel >= Index(this->length)) return pixel <= 0 ? 0 : Index(count);
        Coordinate half = this->half, guess = ceil((Coordinate(pixel) + half) * Coordinate(density) - half);
        Index i = min(Index(guess), Index(count));
        while (i > 0 && this->pixel(i - 1) >= pixel) i--;
        while (i < Index(count) && this->pixel(i) < pixel) i++;
        return i;
    }

    template <class Index>
    Span<Index> span(Index at) const { return {first_from(at + 1 - Taps), first_from(at + 1)}; }

    template <class Real, class Index>
    Tap<Index, Real> tap(Index at, Index i) const {
        Real weight = Taps == 1;
#pragma unroll
        for (Index next = 0; Taps > 1 && next < Taps; next++)
            weight += this->pixel(i, next) == at ? Real(this->weight(i, next)) : 0;
        return {i * Index(this->stride), weight};
    }
};

// The sliding windows over a place. The source has a dimension of them, and one that lies within them.
struct Unslid {
    static constexpr int unrolled = 1;
    int64 stride, inner_stride, count, before, extent;
    Divisor step, dilation;

    template <class Index>
    Span<Index> span(Index at) const {
        Index padded = at + Index(before), excess = padded - Index(extent);
        return {excess < 0 ? 0 : step.into(excess) + 1, min(step.into(padded) + 1, Index(count))};
    }

    template <class Real, class Index>
    Tap<Index, Real> tap(Index at, Index i) const {
        Index apart = at + Index(before) - i * Index(step.value), inner = dilation.into(apart);
        return {i * Index(stride) + inner * Index(inner_stride), 1, inner * Index(dilation.value) == apart};
    }
};

}  // namespace pooling
