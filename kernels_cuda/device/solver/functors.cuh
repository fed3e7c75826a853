// The steps around a factorisation, done on the device so that they cost the host no wait.
#pragma once

#include "blas.cuh"

// What a copy keeps of each matrix. `side` is 0 on the diagonal, and negative where zeros go.
template <bool Conjugates>
struct Part {
    template <class T>
    T operator()(T x, int64 side) const { return side < 0 ? T{} : Conjugates ? conjugate(x) : x; }
};

// The same, for a library. It marks a matrix that is not finite, and zeroes the elements at fault,
// on which an iteration might never end. A triangle is of a Hermitian matrix.
template <bool Conjugates>
struct Screen {
    template <class T>
    T operator()(T x, int64 side, int64 info) const {
        x = Part<Conjugates>{}(x, side);
        if (isfinite(x)) return side ? x : convert<T>(real(x));
        *(int32*)info = -1;
        return T{};
    }
};

// Of two infos, the first that tells of something.
struct MergeInfo {
    int32 operator()(int32 first, int32 second) const { return first ? first : second; }
};

struct OnlyNotFinite {
    int32 operator()(int32 info) const { return min(info, 0); }
};

struct LeastCode : Sum {
    static int32 combine(int32 a, int32 b) { return a && b ? min(a, b) : a | b; }
};

struct IsBadPivot {
    int32 operator()(int64 pivot, int64 order) const { return pivot < 1 || pivot > order; }
};

struct SafePivot {
    int64 operator()(int64 pivot, int64 order) const { return min(max(pivot, 1ll), order); }
};

// Follows one row back through the swaps that LAPACK's pivots name, or through their undoing.
template <bool IsUndone>
struct RowBeforeSwaps {
    int32 operator()(int32 row, int64 pivots, int32 count) const {
#pragma unroll 8
        for (int32 i = 0; i < count; i++) {
            int32 one = IsUndone ? i : count - 1 - i, other = load<int32>(pivots, one)[0] - 1;
            row = row == one ? other : row == other ? one : row;
        }
        return row;
    }
};

// An element of the column whose address is `top`, and whose rows are `step` bytes apart.
template <class T, bool Conjugates>
struct InRow {
    T operator()(int64 top, int32 row, int64 step) const { return Part<Conjugates>{}(load<T>(top + row * step, 0)[0], 0); }
};

struct SizeInTriangle {
    template <class T> auto operator()(T x, int64 side) const { return side < 0 ? 0 : fabs(x); }
};

// A column's number, if its part that the columns before it leave is too small a share of it.
struct IfDependent {
    template <class T, class Real>
    int32 operator()(T diagonal, Real length, Real tolerance, int64 number) const {
        return fabs(diagonal) <= tolerance * length ? number : 0;
    }
};

// The factors of a determinant's sign and size, from a diagonal element of U and its pivot.
struct Phase {
    template <class T>
    T operator()(T x, int32 pivot, int64 row) const {
        return x == T{} ? T{} : (pivot == row ? x : -x) / fabs(x);
    }
};

struct LogSize {
    template <class T> auto operator()(T x) const { return log(fabs(x)); }
};

// Rounding can leave a square slightly negative.
struct RootOrZero {
    double operator()(double square) const { return sqrt(fmax(square, 0.0)); }
};

struct FlipIfNegative {
    template <class T> T operator()(T x, T sign) const { return real(sign) < 0 ? -x : x; }
};

// LAPACK keeps a conjugate pair of a real matrix's eigenvectors as two real columns.
struct JoinPair {
    template <class T>
    Complex<T> operator()(Complex<T> value, T before, T own, T after) const {
        return value.im < 0 ? Complex<T>{before, -own} : Complex<T>{own, value.im > 0 ? after : 0};
    }
};

// Reports the first matrix whose info is not 0. It runs as one block.
struct ReportFirst {
    static constexpr int threads = 1024;

    struct Params {
        int64 infos, count, status;
    };

    static void run(const Params& p) {
        __shared__ uint64 first;
        if (threadIdx.x == 0) first = ~0ull;
        __syncthreads();
        for (int64 position = threadIdx.x; position < p.count; position += threads)
            if (uint32 info = ((const uint32*)p.infos)[position]) atomicMin(&first, uint64(position) << 32 | info);
        __syncthreads();
        if (threadIdx.x == 0 && first != ~0ull) report(p.status, first);
    }
};
