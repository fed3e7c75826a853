// Scatters that combine what meets at one place.
#pragma once

#include "index_keyed.cuh"

struct TimesAlpha { template <class T> T operator()(T x, T alpha) const { return x * alpha; } };

// How the rows of a segment are combined. A NaN wins both extremes.
struct SegmentSum {
    template <class T> static T neutral() { return 0; }
    template <class T> T operator()(T a, T b) const { return a + b; }
};

struct SegmentProd {
    template <class T> static T neutral() { return 1; }
    template <class T> T operator()(T a, T b) const { return a * b; }
};

struct SegmentMax {
    template <class T> static T neutral() { return -infinity<T>(); }
    template <class T> T operator()(T a, T b) const { return a >= b || a != a ? a : b; }
};

struct SegmentMin {
    template <class T> static T neutral() { return infinity<T>(); }
    template <class T> T operator()(T a, T b) const { return a <= b || a != a ? a : b; }
};

template <class Op, bool Averages>
struct FinishSegment {
    template <class T>
    T operator()(T total, int64 count) const {
        if (!count) return same<Op, SegmentProd> ? 1 : 0;
        return Averages ? total / T(count) : total;
    }
};

template <class Op, class T>
void combine_atomically(T* place, T value) {
    if constexpr (same<T, int64>) {
        atomicAdd((uint64*)place, uint64(value));
    } else if constexpr (same<Op, SegmentSum>) {
        atomicAdd(place, value);
    } else {
        using Word = If<sizeof(T) == 4, uint32, uint64>;
        Word seen = *(volatile Word*)place, old, wanted;
        do {
            T total;
            memcpy(&total, &(old = seen), sizeof total);
            total = Op{}(total, value);
            memcpy(&wanted, &total, sizeof total);
        } while (wanted != old && (seen = atomicCAS((Word*)place, old, wanted)) != old);
    }
}

// It is given packs only for sums of float32 on Hopper, where one atomic takes four.
template <int Rank, class Op, class T, class In>
struct CombineSlices : PutSlices<Rank, T, In> {
    template <class Place, int Width>
    void apply(const Place& site, int64 slice, const Pack<T, Width>& values) const {
        T* place = (T*)this->out.base + this->out.offset(site, slice);
        __builtin_assume(__isGlobal(place));
#if __CUDA_ARCH__ >= 900
        if constexpr (Width == 4) {
            asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(place)),
                         "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]));
            return;
        }
#endif
#pragma unroll
        for (int i = 0; i < Width; i++) combine_atomically<Op>(place + i, values[i]);
    }
};

// What a cell of a tile gathers: the last entry that names it, or the sum of them all.
template <class T>
struct LastEntry {
    using Element = T;
    using Cell = int32;
    static Cell empty() { return -1; }
    static Cell fetch(const T*, int entry) { return entry; }
    static void apply(Cell* cell, Cell entry) { atomicMax(cell, entry); }
    static T merged(T old, Cell entry, const T* source) { return entry < 0 ? old : source[entry]; }
};

template <class T, class Sum>
struct SumOfEntries {
    using Element = T;
    using Cell = Sum;
    static Cell empty() { return -Cell(0); }  // Adding it keeps the sign of a zero.
    static Cell fetch(const T* source, int entry) { return convert<Cell>(source[entry]); }
    static void apply(Cell* cell, Cell value) { combine_atomically<SegmentSum>(cell, value); }
    static T merged(T old, Cell sum, const T*) { return convert<T>(convert<Cell>(old) + sum); }
};

// Scatters along the rows of dense tensors in one pass, with no atomics on global memory.
//
// A block owns a tile of the output, with a cell in shared memory for each element. It goes through
// the entries of every row that meets the tile, and then merges the cells with the input.
template <class Mode, class Key, int Cells>
struct ScatterTile {
    using T = typename Mode::Element;
    using Cell = typename Mode::Cell;
    static constexpr int threads = 512, count = 4, width = 16 / sizeof(T);

    struct Params {
        int64 size, tile, columns, entries;  // The last two are those of one row.
        int64 input, keys, source, output, status;
    };

    static void collect(const Params& p, Cell* cells, int length, int64 first, int entries, int skipped) {
        int64 fault = 0;
        for (int start = threadIdx.x; start < entries; start += threads * count) {
            int64 keys[count];
            Cell values[count];
#pragma unroll
            for (int i = 0; i < count; i++) {
                int entry = min(start + i * threads, entries - 1);
                keys[i] = load<Key>(p.keys, first + entry)[0];
                values[i] = Mode::fetch((const T*)p.source + first, entry);
            }
#pragma unroll
            for (int i = 0; i < count; i++) {
                uint32 entry = start + i * threads;
                uint32 cell = entry / uint32(p.entries) * uint32(p.columns) + uint32(keys[i]) - skipped;
                if (uint64(keys[i]) >= uint64(p.columns)) fault = keys[i];
                else if (entry < uint32(entries) && cell < uint32(length)) Mode::apply(cells + cell, values[i]);
            }
        }
        if (fault) report(p.status, fault);
    }

    template <int Width>
    static void merge(const Params& p, const Cell* cells, int64 at, const T* source) {
        Pack<T, Width> values = load<T, Width>(p.input, at);
        Pack<Cell, Width> own = *(const Pack<Cell, Width>*)cells;
#pragma unroll
        for (int i = 0; i < Width; i++) values[i] = Mode::merged(values[i], own[i], source);
        store(p.output, at, values);
    }

    static void run(const Params& p) {
        __shared__ Pack<Cell, Cells> tile;
        Cell* cells = tile.items;
        int64 start = blockIdx.x * p.tile, top = start / p.columns, first = top * p.entries;
        int length = min(p.tile, p.size - start), skipped = start - top * p.columns;
        int rows = (skipped + length - 1) / int(p.columns) + 1;
        for (int i = threadIdx.x; i < length; i += threads) cells[i] = Mode::empty();
        __syncthreads();
        collect(p, cells, length, first, rows * int(p.entries), skipped);
        __syncthreads();
        const T* source = (const T*)p.source + first;
        int whole = length - length % width, rest = whole + threadIdx.x;
        for (int i = threadIdx.x * width; i < whole; i += threads * width)
            merge<width>(p, cells + i, start + i, source);
        if (rest < length) merge<1>(p, cells + rest, start + rest, source);
    }
};
