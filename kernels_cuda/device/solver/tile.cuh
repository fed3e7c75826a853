// What the kernels for small matrices share. A block works on one matrix, in shared memory, and the
// limit is how fast that can be read.
#pragma once

#include "complex.cuh"
#include "warp.cuh"

// A strided batch in global memory, as part of a kernel's parameters.
template <class T>
struct Matrices {
    int64 base, step, down, across, is_conjugated;

    T* of(int64 matrix) const { return (T*)base + matrix * step; }
    T seen(T x) const { return is_conjugated ? conjugate(x) : x; }
};

// Its pitch is odd, so that neither a row nor a column has two elements in one bank.
template <class T, int Threads>
struct Tile {
    T* items;
    int rows, columns, pitch;

    Tile(int rows, int columns, int skip = 0) : rows(rows), columns(columns), pitch(columns | 1) {
        extern __shared__ __align__(16) uint8 dynamic[];
        items = (T*)dynamic + skip;
    }

    int size() const { return rows * pitch; }
    T& operator()(int row, int column) const { return items[row * pitch + column]; }

    // Neighbouring threads take the neighbours of a batch in global memory.
    template <class Visit>
    void each(const Matrices<T>& batch, Visit visit) const {
        bool along_rows = abs(batch.across) <= abs(batch.down);
        int length = along_rows ? columns : rows, lines = along_rows ? rows : columns;
        int64 near = along_rows ? batch.across : batch.down, far = along_rows ? batch.down : batch.across;
        int together = min(max(length, 1), Threads), apart = Threads / together, first = threadIdx.x / together;
#pragma unroll 1
        for (int place = threadIdx.x % together; place < length && first < apart; place += together) {
            int64 offset = place * near + first * far;
#pragma unroll 8
            for (int line = first; line < lines; line += apart, offset += apart * far)
                visit(along_rows ? line : place, along_rows ? place : line, offset);
        }
    }

    // Says whether all that it read is finite. `first` is the batch's column that is its column 0.
    // A lower triangle has zeros above it.
    bool load(const Matrices<T>& batch, int64 matrix, int64 first = 0, bool is_lower = false) const {
        const T* __restrict__ from = batch.of(matrix) + first * batch.across;
        bool is_finite = true;
        each(batch, [&](int row, int column, int64 offset) {
            T x = batch.seen(from[offset]);
            if (is_lower && column > row) x = T{};
            is_finite &= isfinite(x);
            (*this)(row, column) = x;
        });
        return __syncthreads_and(is_finite);
    }

    void store(const Matrices<T>& batch, int64 matrix, int64 first = 0) const {
        T* to = batch.of(matrix) + first * batch.across;
        __syncthreads();
        each(batch, [&](int row, int column, int64 offset) { to[offset] = batch.seen((*this)(row, column)); });
    }
};

// A block's share of some right-hand sides: up to one column for each thread of its single warp.
struct Panel {
    static constexpr int width = 32;
    int64 matrix, first;
    int columns;

    Panel(int64 all_columns) {
        uint32 panels = (all_columns + width - 1) / width;
        matrix = blockIdx.x / panels;
        first = int64(blockIdx.x % panels) * width;
        columns = min(all_columns - first, int64(width));
    }
};

inline void set_info(int64 infos, bool is_finite, int code) {
    if (threadIdx.x == 0) ((int32*)infos)[blockIdx.x] = is_finite ? code : -1;
}
