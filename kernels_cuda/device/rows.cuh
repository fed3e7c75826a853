// The row skeleton: a functor takes statistics of a row, and then rewrites it.
//
// `Lanes` threads share a row and each keeps `Items` packs in registers, so the row is read once.
// With no items the row is too wide for that, and every pass reads it again, mostly from L2.
// Memory bandwidth is the limit.
#pragma once

#include "source.cuh"
#include "warp.cuh"

// The source `In` gives values that are already rounded to `Out`, and widened.
template <class In, class Out, int Rank, int Width, int Lanes, int Items, class Index>
struct Row {
    using T = Wide<Out>;
    using Values = Pack<T, Width>;
    static constexpr int width = Width;

    const In& input;
    Site<Rank, Index> site;
    int64 output;
    Index size, out_step;
    bool exists;  // Threads past the last row repeat it, to keep the shuffles whole.
    Values held[Items ? Items : 1];

    template <int W = Width>
    Pack<T, W> read(Index column) const {
        return input.template read<W>(site.then(Site<1, Index>(column, {size})));
    }

    void hold() {
#pragma unroll
        for (int i = 0; i < Items; i++)
            if (Index column = column_of(i); column < size) held[i] = read(column);
    }

    static Index column_of(Index item) { return (item * Lanes + threadIdx.x % Lanes) * Width; }

    template <class Visit>
    void visit(Visit visit) const {
        if constexpr (Items) {
#pragma unroll
            for (int i = 0; i < Items; i++)
                if (Index column = column_of(i); column < size) visit(held[i], column);
        } else {
#pragma unroll 2
            for (Index column = column_of(0); column < size; column += Lanes * Width)
                visit(read(column), column);
        }
    }

    T first() const { return read<1>(0)[0]; }

    // Combines term(x) over the row.
    template <class Combine, class Term>
    T fold(T identity, Combine combine, Term term) const {
        T total = identity;
        visit([&](const Values& values, Index) {
#pragma unroll
            for (int i = 0; i < Width; i++) total = combine(total, term(values[i]));
        });
        return fold_lanes<Lanes>(total, combine);
    }

    // Stores each pack after change(values, column) has altered it.
    template <class Change>
    void write(Change change) const {
        if (!exists) return;
        visit([&](Values values, Index column) {
            change(values, column);
            Pack<Out, Width> results;
#pragma unroll
            for (int i = 0; i < Width; i++) results[i] = convert<Out>(values[i]);
            store(output, Width > 1 ? column : column * out_step, results);
        });
    }
};

template <class Function, class In, class Out, int Rank, int Width, int Lanes, int Items, class Index>
struct Rows {
    static constexpr int threads = Lanes > 32 ? Lanes : 128;

    struct Params {
        int64 rows, size, out_step;
        int64 sizes[Rank];
        Strided<Rank> out;
        In in;
        Function function;
    };

    static void run(const Params& p) {
        Index number = Index(blockIdx.x) * (threads / Lanes) + threadIdx.x / Lanes;
        Site<Rank, Index> site(min(number, Index(p.rows) - 1), p.sizes);
        Row<In, Out, Rank, Width, Lanes, Items, Index> row{
            p.in, site, int64((const Out*)p.out.base + site.offset(p.out.strides)),
            Index(p.size), Index(p.out_step), number < Index(p.rows)};
        row.hold();
        p.function(row);
    }
};
