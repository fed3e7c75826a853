// Singular values of small, tall matrices, by rotating pairs of columns until all are orthogonal.
//
// Two neighbouring threads take a pair, and every other row each. The pairs of a round have no
// column in common, and the rounds of a sweep are those of a round-robin tournament. With `vectors`,
// the identity lies beneath A and is rotated too, which gives A V above V.
#pragma once

#include "solver/tile.cuh"

template <class T, int Threads>
struct Jacobi {
    static constexpr int threads = Threads, most_sweeps = 60;
    static constexpr bool lingers = true;
    using Real = RealOf<T>;
    using Columns = Tile<T, Threads>;
    static constexpr Real epsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;

    struct Params {
        Matrices<T> source, products, vectors;
        int64 rows, columns, values, infos;
    };

    template <class V>
    static V with_neighbour(V x) {
        if constexpr (is_complex<V>) return {with_neighbour(x.re), with_neighbour(x.im)};
        else return fold_lanes<2>(x, Plus{});
    }

    // Says whether they needed it. The first `rows` rows are A's.
    static bool rotate(const Columns& a, int rows, int left, int right) {
        bool exists = max(left, right) < a.columns && threadIdx.x < a.columns + a.columns % 2;
        T *__restrict__ x = &a(0, exists ? left : 0), *__restrict__ y = &a(0, exists ? right : 0);
        int first = threadIdx.x % 2 * a.pitch, step = 2 * a.pitch;
        Real xx = 0, yy = 0;
        T xy{};
#pragma unroll 4
        for (int i = first; i < (exists ? rows * a.pitch : 0); i += step) {
            xx += squared(x[i]), yy += squared(y[i]);
            xy = xy + conjugate(x[i]) * y[i];
        }
        xx = with_neighbour(xx), yy = with_neighbour(yy), xy = with_neighbour(xy);
        // The largest element is 1, so a column as short as epsilon squared counts for nothing.
        Real overlap = fabs(xy), least = epsilon * epsilon * epsilon * epsilon;
        if (!(overlap > epsilon * sqrt(rows * xx) * sqrt(yy) && fmin(xx, yy) > least)) return false;
        Real ratio = (yy - xx) / (2 * overlap);
        Real tangent = copysign(1 / (fabs(ratio) + hypot(Real(1), ratio)), ratio);
        // Working from 1 - cosine keeps small rotations from stretching the columns.
        Real secant = sqrt(1 + tangent * tangent), versine = tangent * tangent / (secant * (1 + secant));
        T sine = xy * (tangent / (secant * overlap));
#pragma unroll 4
        for (int i = first; i < a.size(); i += step) {
            T from = x[i], to = y[i];
            x[i] = from - (from * versine + conjugate(sine) * to);
            y[i] = to - (to * versine - sine * from);
        }
        return true;
    }

    static bool converge(const Columns& a, int rows) {
        int last = (a.columns - 1) | 1, pair = threadIdx.x / 2 % last;
        for (int sweep = 0; sweep < most_sweeps; sweep++) {
            bool has_moved = false;
            for (int round = 0; round < last; round++) {
                int left = round + pair - (round + pair < last ? 0 : last);
                int right = round - pair + (round < pair ? last : 0);
                has_moved |= rotate(a, rows, left, pair ? right : last);
                __syncthreads();
            }
            if (!__syncthreads_or(has_moved)) return true;
        }
        return false;
    }

    // Each thread stores its column in the place of its length, longest first.
    static void store_sorted(const Params& p, const Columns& a, Real scale) {
        __shared__ Real lengths[Threads];
        int own = threadIdx.x, rows = p.rows, place = 0;
        Real squares = 0;
        for (int i = 0; i < rows && own < a.columns; i++) squares += squared(a(i, own));
        Real length = lengths[own] = sqrt(squares);
        __syncthreads();
        if (own >= a.columns) return;
        for (int j = 0; j < a.columns; j++) place += lengths[j] > length || (lengths[j] == length && j < own);
        ((Real*)p.values)[int64(blockIdx.x) * a.columns + place] = length * scale;
        for (int i = 0; i < a.rows && p.vectors.base; i++) {
            const Matrices<T>& to = i < rows ? p.products : p.vectors;
            to.of(blockIdx.x)[(i < rows ? i : i - rows) * to.down + place * to.across] = to.seen(a(i, own));
        }
    }

    static void run(const Params& p) {
        int rows = p.rows, own = threadIdx.x;
        Columns a(rows, p.columns);
        bool is_finite = a.load(p.source, blockIdx.x);
        Real scale = 0;
        for (int i = 0; i < rows && own < a.columns; i++) scale = fmax(scale, largest_part(a(i, own)));
        scale = fold_lanes<Threads>(scale, Larger{});
        if (p.vectors.base) a.rows += a.columns;
        for (int i = 0; i < a.rows && own < a.columns; i++)
            a(i, own) = i < rows && is_finite && scale > 0 ? a(i, own) / scale : convert<T>(int(i - rows == own));
        __syncthreads();
        set_info(p.infos, is_finite, !converge(a, rows));
        store_sorted(p, a, scale);
    }
};
