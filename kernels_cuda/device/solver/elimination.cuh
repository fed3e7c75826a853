// Cholesky and LU factors of small matrices, and substitution with them.
#pragma once

#include "solver/tile.cuh"

template <class T>
void exchange(T& a, T& b) {
    T kept = a;
    a = b;
    b = kept;
}

// A thread takes a row. Each column is finished from those before it, which needs no stores between.
template <class T, int Threads>
struct Cholesky {
    static constexpr int threads = Threads;
    static constexpr bool lingers = true;

    struct Params {
        Matrices<T> source, target;
        int64 order, infos;
    };

    static void run(const Params& p) {
        int order = p.order, row = threadIdx.x, code = 0;
        Tile<T, Threads> a(order, order);
        bool is_finite = a.load(p.source, blockIdx.x, 0, true);
        for (int j = 0; j < order; j++) {
            T rest{};
            if (j <= row && row < order) {
                rest = a(row, j);
#pragma unroll 4
                for (int k = 0; k < j; k++) rest = rest - a(row, k) * conjugate(a(j, k));
                a(row, j) = rest;
            }
            __syncthreads();
            RealOf<T> pivot = real(a(j, j)), root = sqrt(pivot);
            if (!(pivot > 0)) {
                code = j + 1;
                break;
            }
            if (j < row && row < order) a(row, j) = rest / root;
            __syncthreads();
            if (row == j) a(j, j) = convert<T>(root);
        }
        a.store(p.target, blockIdx.x);
        set_info(p.infos, is_finite, code);
    }
};

// A thread takes a row, but a column while two rows change places.
template <class T, int Threads>
struct Lu {
    static constexpr int threads = Threads;
    static constexpr bool lingers = true;

    struct Params {
        Matrices<T> source, target;
        int64 rows, columns, pivots, infos;
    };

    // The first of the largest, from the diagonal down.
    static int pivot_row(const Tile<T, Threads>& a, int k) {
        int row = threadIdx.x;
        RealOf<T> size = k <= row && row < a.rows ? taxicab(a(row, k)) : -1;
        bool is_largest = size == fold_lanes<Threads>(size, Larger{}) && size >= 0;
        int first = fold_lanes<Threads>(is_largest ? row : Threads, [](int a, int b) { return min(a, b); });
        return first == Threads ? k : first;
    }

    // Loads come in fours, ahead of their stores, or each would wait for the store before it.
    static void eliminate(T* own, const T* top, int k, int columns) {
        T factor = own[k] = own[k] / top[k];
        int j = k + 1;
#pragma unroll 1
        for (; j + 4 <= columns; j += 4) {
            T rest[4];
#pragma unroll
            for (int i = 0; i < 4; i++) rest[i] = own[j + i] - factor * top[j + i];
#pragma unroll
            for (int i = 0; i < 4; i++) own[j + i] = rest[i];
        }
#pragma unroll 1
        for (; j < columns; j++) own[j] = own[j] - factor * top[j];
    }

    static void run(const Params& p) {
        Tile<T, Threads> a(p.rows, p.columns);
        bool is_finite = a.load(p.source, blockIdx.x);
        int steps = min(a.rows, a.columns), own = threadIdx.x, code = 0, own_pivot = 0;
        for (int k = 0; k < steps; k++) {
            int pivot = pivot_row(a, k);
            if (own == k) own_pivot = pivot + 1;
            __syncthreads();
            if (own < a.columns) exchange(a(k, own), a(pivot, own));
            __syncthreads();
            if (a(k, k) == T{}) code = code ? code : k + 1;
            else if (k < own && own < a.rows) eliminate(&a(own, 0), &a(k, 0), k, a.columns);
        }
        a.store(p.target, blockIdx.x);
        if (own < steps) ((int32*)p.pivots)[int64(blockIdx.x) * steps + own] = own_pivot;
        set_info(p.infos, is_finite, code);
    }
};

enum Sweep : int64 { skipped, divided, unit };

// Solves with the lower triangle and then the upper. Any pivots are applied before both or, in
// reverse, after them. A thread takes a right-hand side.
template <class T>
struct Substitute {
    static constexpr int threads = Panel::width;
    static constexpr bool lingers = true;

    struct Params {
        Matrices<T> factors, sides, target;
        Matrices<int32> pivots;
        int64 order, columns;
        Sweep lower, upper;
        int64 pivots_last;
    };

    // Two rows at a time share the loads of what is already solved. `way` is 1 to go down.
    template <int way>
    static void sweep(const Tile<T, threads>& a, const Tile<T, threads>& x, Sweep kind) {
        int own = threadIdx.x, first = way > 0 ? 0 : a.rows - 1;
        for (int done = 0; done < a.rows && kind != skipped; done += 2) {
            int i = first + way * done, next = done + 1 < a.rows ? i + way : i;
            T rest = x(i, own), next_rest = x(next, own);
#pragma unroll 4
            for (int k = first; k != i; k += way) {
                rest = rest - a(i, k) * x(k, own);
                next_rest = next_rest - a(next, k) * x(k, own);
            }
            x(i, own) = rest = kind == unit ? rest : rest / a(i, i);
            next_rest = next_rest - a(next, i) * rest;
            if (next != i) x(next, own) = kind == unit ? next_rest : next_rest / a(next, next);
        }
    }

    static void permute(const Params& p, const Tile<T, threads>& x, int64 matrix) {
        const int32* pivots = p.pivots.of(matrix);
        for (int done = 0; done < x.rows; done++) {
            int i = p.pivots_last ? x.rows - 1 - done : done;
            exchange(x(i, threadIdx.x), x(pivots[i * p.pivots.down] - 1, threadIdx.x));
        }
    }

    static void run(const Params& p) {
        Panel panel(p.columns);
        Tile<T, threads> a(p.order, p.order), x(p.order, panel.columns, a.size());
        a.load(p.factors, panel.matrix);
        x.load(p.sides, panel.matrix, panel.first);
        if (threadIdx.x < x.columns) {
            if (p.pivots.base && !p.pivots_last) permute(p, x, panel.matrix);
            sweep<1>(a, x, p.lower);
            sweep<-1>(a, x, p.upper);
            if (p.pivots.base && p.pivots_last) permute(p, x, panel.matrix);
        }
        x.store(p.target, panel.matrix, panel.first);
    }
};
