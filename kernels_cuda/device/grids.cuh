// `grid_sample` and its two gradients.
//
// A thread takes one point of the grid, works out its taps once, and then goes through a run of
// channels, several at a time so that their loads are in flight together. The caches limit it or, for
// the input's gradient, the atomics.
#pragma once

#include "memory.cuh"

namespace grids {

enum Padding { zeros, border, reflection };

// A place among pixels, and its derivative by the grid's value.
template <class Real>
struct Coordinate {
    Real at, slope;

    // NaN goes to pixel 0, unless the padding is zeros.
    Coordinate padded(Real length, int padding, bool aligns) const {
        if (padding == zeros) return *this;
        Coordinate inside = padding == border ? *this : reflected(aligns ? 0 : -0.5f, aligns ? length - 1 : length);
        bool is_clipped = inside.at <= 0 || inside.at >= length - 1;
        return {fmin(fmax(inside.at, Real(0)), length - 1), is_clipped ? 0 : inside.slope};
    }

    Coordinate reflected(Real low, Real extent) const {
        if (extent == 0) return {0, 0};
        Real apart = fabs(at - low), turned = apart < 2 * extent ? apart : fmod(apart, 2 * extent);
        bool is_mirrored = turned >= extent;
        return {(is_mirrored ? 2 * extent - turned : turned) + low, is_mirrored != (at < low) ? -slope : slope};
    }
};

// The cubic convolution's weight at a distance, and its derivative by that.
template <class Real>
Coordinate<Real> cubic(Real x, bool is_near) {
    constexpr Real a = -0.75;
    if (is_near) return {((a + 2) * x - (a + 3)) * x * x + 1, (3 * (a + 2) * x - 2 * (a + 3)) * x};
    return {((a * x - 5 * a) * x + 8 * a) * x - 4 * a, (3 * a * x - 10 * a) * x + 8 * a};
}

// The pixels that a point reads along one dimension. Pixel 0 stands in for one outside the image.
template <int Count, class Real, class Index>
struct Taps {
    Index pixels[Count];
    bool is_inside[Count];
    Real weights[Count], slopes[Count];

    Taps(Real given, Index size, int padding, bool aligns) {
        Real length = size;
        Coordinate<Real> point = {((given + 1) * length - 1) / 2, length / 2};
        if (aligns) point = {(given + 1) / 2 * (length - 1), (length - 1) / 2};
        if constexpr (Count < 4) {
            point = point.padded(length, padding, aligns);
            point.at = fmin(fmax(point.at, Real(-2)), length + 1);
        }
        Real whole = Count == 1 ? rint(point.at) : floor(point.at), past = point.at - whole;
#pragma unroll
        for (int i = 0; i < Count; i++) {
            Real pixel = whole + (Count == 4 ? i - 1 : i);
            if constexpr (Count == 4) {
                pixel = Coordinate<Real>{pixel, 0}.padded(length, padding, aligns).at;
                Coordinate<Real> curve = cubic(i < 2 ? past + (1 - i) : (i - 1) - past, i == 1 || i == 2);
                weights[i] = curve.at, slopes[i] = (i < 2 ? curve.slope : -curve.slope) * point.slope;
            } else {
                weights[i] = Count == 1 ? 1 : i ? past : 1 - past;
                slopes[i] = Count == 1 ? 0 : i ? point.slope : -point.slope;
            }
            is_inside[i] = pixel >= 0 && pixel <= length && Index(pixel) < size;
            pixels[i] = is_inside[i] ? Index(pixel) : 0;
        }
    }
};

struct Params {
    int64 points, run, channels, height, width, padding, aligns;
    int64 sizes[4];  // Images, runs of channels, and the grid's rows and columns.
    Strided<4> image, grid, values;  // `values` has the shape of the op's result.
    Strided<4> sums;  // The image's gradient, in the type that it is computed in. It starts as zeros.
    int64 by_grid;
};

// One thread's point, in the channels from `first` up to `end`.
template <class T, int Count, class Index>
struct Point {
    using Real = Wide<T>;
    static constexpr int batch = Count == 4 ? 1 : 4;
    const Params& p;
    Site<4, Index> site;
    Taps<Count, Real, Index> x, y;
    Index first, end;

    Point(const Params& p, Index place)
        : p(p), site(place, p.sizes), x(taps(0, p.width)), y(taps(1, p.height)), first(site.at[1] * Index(p.run)),
          end(min(first + Index(p.run), Index(p.channels))) {}

    Taps<Count, Real, Index> taps(int column, Index size) const {
        Site<4, Index> own = site;
        own.at[1] = site.at[2], own.at[2] = site.at[3], own.at[3] = column;
        return {convert<Real>(load<T>(p.grid.base, own.offset(p.grid.strides))[0]), size, int(p.padding), p.aligns != 0};
    }

    // The address of a channel's plane. Channels past the end give the last again, so that no branch
    // parts the loads.
    template <class Element>
    int64 plane(const Strided<4>& tensor, Index channel) const {
        Index offset = site.at[0] * Index(tensor.strides[0]) + min(channel, end - 1) * Index(tensor.strides[1]);
        return tensor.base + int64(offset) * int64(sizeof(Element));
    }

    static Index within(const Strided<4>& tensor, Index row, Index column) {
        return row * Index(tensor.strides[2]) + column * Index(tensor.strides[3]);
    }

    Index own() const { return within(p.values, site.at[2], site.at[3]); }
    Index pixel(const Strided<4>& tensor, int j, int i) const { return within(tensor, y.pixels[j], x.pixels[i]); }
    bool is_inside(int j, int i) const { return y.is_inside[j] && x.is_inside[i]; }
    Real grad(Index channel) const { return convert<Real>(load<T>(plane<T>(p.values, channel), own())[0]); }

    Real sum(Index channel, const Real (&down)[Count], const Real (&across)[Count]) const {
        Real total = 0;
#pragma unroll
        for (int j = 0; j < Count; j++) {
            Real row = 0;
#pragma unroll
            for (int i = 0; i < Count; i++) {
                Real value = convert<Real>(load<T>(plane<T>(p.image, channel), pixel(p.image, j, i))[0]);
                row += across[i] * (is_inside(j, i) ? value : 0);
            }
            total += down[j] * row;
        }
        return total;
    }

    void spread(Index channel, Real grad) const {
#pragma unroll
        for (int tap = 0; tap < Count * Count; tap++) {
            int j = tap / Count, i = tap % Count;
            Real* total = (Real*)plane<Real>(p.sums, channel) + pixel(p.sums, j, i);
            __builtin_assume(__isGlobal(total));
            if (is_inside(j, i)) atomicAdd(total, grad * y.weights[j] * x.weights[i]);
        }
    }
};

struct Sample {
    template <class T, int Count, class Index>
    static void apply(const Point<T, Count, Index>& point, Index) {
        for (Index channel = point.first; channel < point.end; channel += point.batch) {
            Pack<T, 1> results[Point<T, Count, Index>::batch];
#pragma unroll
            for (int k = 0; k < point.batch; k++)
                results[k][0] = convert<T>(point.sum(channel + k, point.y.weights, point.x.weights));
#pragma unroll
            for (int k = 0; k < point.batch; k++)
                if (channel + k < point.end) store(point.template plane<T>(point.p.values, channel + k), point.own(), results[k]);
        }
    }
};

// For the grid's, a run is all the channels. A batch's loads come before its atomics, which they
// could not pass.
template <bool ToInput, bool ToGrid>
struct Gradients {
    template <class T, int Count, class Index>
    static void apply(const Point<T, Count, Index>& point, Index place) {
        Wide<T> by_x = 0, by_y = 0;
        for (Index channel = point.first; channel < point.end; channel += point.batch) {
            Wide<T> grads[Point<T, Count, Index>::batch];
#pragma unroll
            for (int k = 0; k < point.batch; k++) {
                grads[k] = point.grad(channel + k);
                if constexpr (ToGrid) {
                    Wide<T> across = grads[k] * point.sum(channel + k, point.y.weights, point.x.slopes);
                    Wide<T> down = grads[k] * point.sum(channel + k, point.y.slopes, point.x.weights);
                    if (channel + k < point.end) by_x += across, by_y += down;
                }
            }
#pragma unroll
            for (int k = 0; k < point.batch; k++)
                if (ToInput && channel + k < point.end) point.spread(channel + k, grads[k]);
        }
        if constexpr (ToGrid) store(point.p.by_grid, 2 * place, Pack<T, 2>{convert<T>(by_x), convert<T>(by_y)});
    }
};

template <class Task, class T, int Count, class Index>
struct Points {
    static constexpr int threads = 256;
    using Params = grids::Params;

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x;
        if (place < Index(p.points)) Task::apply(Point<T, Count, Index>(p, place), place);
    }
};

}  // namespace grids
