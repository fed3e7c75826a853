// Reduces runs of neighbouring entries, each of which stands for a row, in a fixed order.
#pragma once

#include "index_scatter.cuh"

constexpr int64 disordered = -9223372036854775807 - 1;

// A thread finds where one segment starts among sorted ids, and checks one id.
template <class Key>
struct SegmentStarts {
    static constexpr int threads = 256;

    struct Params {
        int64 ids, count, starts, segments, status;
    };

    static void run(const Params& p) {
        const Key* ids = (const Key*)p.ids;
        int64 own = int64(blockIdx.x) * threads + threadIdx.x;
        if (own < p.count) {
            int64 id = ids[own], before = own ? ids[own - 1] : 0;
            if (id < 0 || id >= p.segments) report(p.status, id);
            else if (before > id && before < p.segments) report(p.status, disordered);
        }
        if (own >= p.segments) return;
        // The first starts at 0 whatever the ids are, so that a bad one is not also taken for disorder.
        int64 low = 0, high = own ? p.count : 0;
        while (low < high) {
            int64 middle = (low + high) / 2;
            if (ids[middle] < own) low = middle + 1;
            else high = middle;
        }
        ((int64*)p.starts)[own] = low;
    }
};

// Where each bag starts. With `Offset` void they all have one length.
template <class Offset>
struct BagBounds {
    int64 offsets, count, entries, length;

    // False if the offsets are out of order.
    bool find(int64 bag, int64& start, int64& end) const {
        if constexpr (same<Offset, void>) {
            start = bag * length, end = start + length;
            return true;
        } else {
            start = load<Offset>(offsets, bag)[0];
            end = bag + 1 < count ? load<Offset>(offsets, bag + 1)[0] : entries;
            return (bag ? start >= 0 : start == 0) && start <= end && end <= entries;
        }
    }
};

// A thread reduces one pack of columns, over every `parts`-th entry of one bag. It keeps `count`
// rows in flight, which is the limit. With `Key` void, entry i is row i.
//
// If bags are in parts, the totals are the rows of a later launch, and `tallies` says how many rows
// stand behind each.
template <class Op, class T, class Key, class Offset, bool Scaled, int Width, class Out, class Finish>
struct Bags {
    static constexpr int threads = 256, count = 4;
    using Total = Wide<T>;

    struct Params {
        int64 packs, sizes[3];  // Bags, parts, and the packs of a row.
        BagBounds<Offset> bounds;
        int64 keys, padding, scales, tallies;
        int64 table, rows, row_step, column_step;
        int64 output, output_tallies, status;
    };

    // Its row, and how many rows it counts for.
    static int64 row_of(const Params& p, int64 entry, int64& tally, int64& fault) {
        if constexpr (same<Key, void>) {
            tally = same<Offset, void> ? load<int64>(p.tallies, entry)[0] : 1;
            return entry;
        } else {
            int64 key = load<Key>(p.keys, entry)[0];
            bool is_good = uint64(key) < uint64(p.rows);
            fault = is_good ? fault : key;
            tally = key != p.padding;
            return is_good ? key : 0;
        }
    }

    static void run(const Params& p) {
        int64 place = int64(blockIdx.x) * threads + threadIdx.x;
        if (place >= p.packs) return;
        Site<3, int64> site(place, p.sizes);
        int64 parts = p.sizes[1], column = site.at[2] * Width, start, end, tally = 0, fault = 0;
        if (!p.bounds.find(site.at[0], start, end)) start = end = 0, fault = disordered;
        Pack<Total, Width> totals;
#pragma unroll
        for (int k = 0; k < Width; k++) totals[k] = Op::template neutral<Total>();
        for (int64 first = start + site.at[1]; first < end; first += parts * count) {
            int64 rows[count], tallies[count];
            Total scales[count];
            Pack<T, Width> values[count];
#pragma unroll
            for (int i = 0; i < count; i++) {
                int64 entry = min(first + i * parts, end - 1);
                rows[i] = row_of(p, entry, tallies[i], fault);
                scales[i] = Scaled ? convert<Total>(load<T>(p.scales, entry)[0]) : 1;
            }
#pragma unroll
            for (int i = 0; i < count; i++)
                values[i] = load<T, Width>(p.table, rows[i] * p.row_step + column * p.column_step);
#pragma unroll
            for (int i = 0; i < count; i++) {
                bool counts = first + i * parts < end && tallies[i];
                tally += counts ? tallies[i] : 0;
#pragma unroll
                for (int k = 0; k < Width; k++)
                    totals[k] = counts ? Op{}(totals[k], scales[i] * convert<Total>(values[i][k])) : totals[k];
            }
        }
        Pack<Out, Width> results;
#pragma unroll
        for (int k = 0; k < Width; k++) results[k] = convert<Out>(Finish{}(totals[k], tally));
        store(p.output, place * Width, results);
        if (column) return;
        if (p.output_tallies) ((int64*)p.output_tallies)[site.at[0] * parts + site.at[1]] = tally;
        if (fault) report(p.status, fault);
    }
};
