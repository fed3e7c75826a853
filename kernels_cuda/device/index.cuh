// Reads and writes at places that lie on the device. Memory bandwidth is the limit.
#pragma once

#include "map.cuh"

// `Wraps` says whether a negative index counts from the end.
template <bool Wraps>
int64 resolved(int64 index, int64 count) {
    return Wraps && index < 0 ? index + count : index;
}

// Copies the slices of a table that keys name, into a dense output. A thread moves one pack.
//
// Keys and table both have the output's shape: the keys repeat along a slice, and the table, which
// stands at its first slice, repeats along the keys.
template <class T, class Key, bool Wraps, int Rank, int Width, class Index>
struct Gather {
    static constexpr int threads = 256;

    struct Params {
        int64 packs, slices, step;
        int64 sizes[Rank];  // The last counts packs.
        Strided<Rank> keys, table;
        int64 output, status;
    };

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x;
        if (place >= Index(p.packs)) return;
        Site<Rank, Index> site(place, p.sizes);
        site.at[Rank - 1] *= Width;
        int64 key = load<Key>(p.keys.base, site.offset(p.keys.strides))[0];
        int64 slice = resolved<Wraps>(key, p.slices);
        if (slice < 0 || slice >= p.slices) {
            // The status lies on the host, so a row that shares a key reports it just once.
            if (site.at[Rank - 1] == 0 || p.keys.strides[Rank - 1]) report(p.status, key);
            slice = 0;
        }
        int64 offset = slice * p.step + site.offset(p.table.strides);
        store(p.output, place * Width, load<T, Width>(p.table.base, offset));
    }
};

// A map whose output is moved along `Dims` dimensions, by the source `Starts`.
//
// Every thread checks every start, so that a bad one leaves the output as it was.
template <class Mapping, class Starts, bool Wraps, int Dims>
struct Shifted {
    static constexpr int threads = Mapping::threads;

    struct Params {
        typename Mapping::Params map;
        Starts starts;
        int64 choices[Dims], strides[Dims];
        int64 status;
    };

    static void run(const Params& p) {
        int64 shift = 0;
#pragma unroll
        for (int d = 0; d < Dims; d++) {
            int64 given = p.starts.template read<1>(Site<1, int64>(d, {Dims}))[0];
            int64 start = resolved<Wraps>(given, p.choices[d]);
            if (start < 0 || start >= p.choices[d]) {
                if (blockIdx.x == 0 && threadIdx.x == 0) report(p.status, given);
                return;
            }
            shift += start * p.strides[d];
        }
        Mapping::run(p.map, shift);
    }
};
