// QR factors of small matrices, as LAPACK packs them, and products with their Q.
#pragma once

#include "solver/tile.cuh"

// x -= factor * v (v^H x), from row k down, where v is 1 and then the rest of column k.
template <class T, int Threads>
void reflect(const Tile<T, Threads>& packed, int k, T factor, const Tile<T, Threads>& x, int column) {
    const T* __restrict__ v = &packed(0, k);
    T* __restrict__ own = &x(0, column);
    T overlap = own[k * x.pitch];
#pragma unroll 4
    for (int i = k + 1; i < x.rows; i++) overlap = overlap + conjugate(v[i * packed.pitch]) * own[i * x.pitch];
    overlap = overlap * factor;
    own[k * x.pitch] = own[k * x.pitch] - overlap;
#pragma unroll 4
    for (int i = k + 1; i < x.rows; i++) own[i * x.pitch] = own[i * x.pitch] - v[i * packed.pitch] * overlap;
}

// The threads share the rows while they make a reflector, and the columns while they apply it.
template <class T, int Threads>
struct Householder {
    static constexpr int threads = Threads;
    static constexpr bool lingers = true;
    using Real = RealOf<T>;

    struct Params {
        Matrices<T> source, target;
        int64 rows, columns, taus, infos;
    };

    // Turns column k into its reflector, beneath the diagonal of R, and gives tau. It works on the
    // column divided by its largest part, so that no square overflows.
    static T make_reflector(const Tile<T, Threads>& a, int k) {
        Real below = 0, squares = 0;
        for (int i = k + 1 + threadIdx.x; i < a.rows; i += Threads) below = fmax(below, largest_part(a(i, k)));
        below = fold_lanes<Threads>(below, Larger{});
        T alpha = a(k, k);
        if (below == 0 && alpha == conjugate(alpha)) return T{};
        Real scale = fmax(below, largest_part(alpha));
        for (int i = k + threadIdx.x; i < a.rows; i += Threads) squares += squared(a(i, k) / scale);
        Real beta = -copysign(sqrt(fold_lanes<Threads>(squares, Plus{})), real(alpha));
        T head = alpha / scale - convert<T>(beta);
        __syncthreads();
        for (int i = k + threadIdx.x; i < a.rows; i += Threads)
            a(i, k) = i == k ? convert<T>(beta * scale) : a(i, k) / scale / head;
        return -head / beta;
    }

    static void run(const Params& p) {
        Tile<T, Threads> a(p.rows, p.columns);
        set_info(p.infos, a.load(p.source, blockIdx.x), 0);
        int steps = min(a.rows, a.columns);
        for (int k = 0; k < steps; k++) {
            T tau = make_reflector(a, k);
            if (threadIdx.x == 0) ((T*)p.taus)[int64(blockIdx.x) * steps + k] = tau;
            __syncthreads();
            for (int j = k + 1 + threadIdx.x; j < a.columns && tau != T{}; j += Threads)
                reflect(a, k, conjugate(tau), a, j);
            __syncthreads();
        }
        a.store(p.target, blockIdx.x);
    }
};

// Q, or its adjoint, times the source, which is the identity if it has no base. A thread takes a
// column.
template <class T>
struct Reflect {
    static constexpr int threads = Panel::width;
    static constexpr bool lingers = true;

    struct Params {
        Matrices<T> packed, taus, source, target;
        int64 rows, columns, reflectors, is_adjoint;
    };

    static void run(const Params& p) {
        Panel panel(p.columns);
        Tile<T, threads> packed(p.rows, p.reflectors), x(p.rows, panel.columns, packed.size());
        packed.load(p.packed, panel.matrix);
        if (p.source.base) x.load(p.source, panel.matrix, panel.first);
        if (int own = threadIdx.x; own < x.columns) {
            for (int i = 0; i < x.rows && !p.source.base; i++) x(i, own) = convert<T>(int(i == panel.first + own));
            for (int done = 0; done < packed.columns; done++) {
                int k = p.is_adjoint ? done : packed.columns - 1 - done;
                T tau = p.taus.of(panel.matrix)[k * p.taus.down];
                if (tau != T{}) reflect(packed, k, p.is_adjoint ? conjugate(tau) : tau, x, own);
            }
        }
        x.store(p.target, panel.matrix, panel.first);
    }
};
