// Copies the rows of a table that indices name. A thread moves one pack; bandwidth is the limit.
#pragma once

#include "memory.cuh"

template <class T, class Key, int Rank, int Width, class Index>
struct Embedding {
    static constexpr int threads = 256;

    struct Params {
        int64 packs, packs_in_row, rows;
        int64 sizes[Rank];
        Strided<Rank> keys;
        Strided<2> table;
        int64 output, status;
    };

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x, across = p.packs_in_row;
        if (place >= Index(p.packs)) return;
        Site<Rank, Index> site(place / across, p.sizes);
        int64 row = load<Key>(p.keys.base, site.offset(p.keys.strides))[0];
        if (row < 0 || row >= p.rows) {
            if (place % across == 0) report(p.status, row);
            row = 0;
        }
        int64 offset = row * p.table.strides[0] + place % across * Width * p.table.strides[1];
        store(p.output, place * Width, load<T, Width>(p.table.base, offset));
    }
};
