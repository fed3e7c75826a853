// The row skeleton: a functor folds a row once, and then rewrites it.
//
// Some threads of a block share a row, or all those of a cluster of `Blocks`. Each keeps `Items`
// packs in registers, so the row is read once. A row too wide for that `Streams`: it is read again
// from its end, much of it from L2. Memory bandwidth is the limit.
#pragma once

#include "cluster.cuh"
#include "folds.cuh"
#include "source.cuh"

// The source `In` gives values that are already rounded to `Out`, and widened.
template <class In, class Out, int Rank, int Width, int Items, int Blocks, bool Streams, class Index>
struct Row {
    using T = Wide<Out>;
    using Values = Pack<T, Width>;
    static constexpr int width = Width;

    const In& input;
    Site<Rank, Index> site;
    int64 output;
    Index number, size, out_step;
    int lanes;
    bool exists;  // Threads past the last row repeat it, to keep the shuffles whole.
    Values held[Items];

    Index step() const { return lanes * (Blocks * Width); }

    Index own_column() const {
        return (blockIdx.x % Blocks * lanes + (threadIdx.x & (lanes - 1))) * Width;
    }

    // Packs past the end read the last one again, so that no branch parts the loads.
    void hold(Index first) {
#pragma unroll
        for (int i = 0; i < Items; i++) {
            Site<1, Index> column(min(first + i * step(), size - Width), {size});
            held[i] = input.template read<Width>(site.then(column));
        }
    }

    template <class Function, class State>
    State take(State state, Index first) const {
        constexpr int group = Width == 1 ? 4 : 1;
#pragma unroll
        for (int i = 0; i < Items; i += group) {
            if (first + (i + group - 1) * step() < size) {
                Pack<T, group * Width> values;
#pragma unroll
                for (int j = 0; j < group * Width; j++) values[j] = held[i + j / Width][j % Width];
                state = Function::combine(state, fold_batch<Function>(values, 0, 0));
                continue;
            }
#pragma unroll
            for (int j = i; j < i + group - 1; j++)
                if (first + j * step() < size) state = Function::combine(state, Function::lift(held[j][0], 0));
        }
        return state;
    }

    template <class Function>
    auto fold() {
        auto state = Function::template identity<StateOf<Function, T, int>>();
        Index first = own_column();
        do {
            hold(first);
            state = take<Function>(state, first);
        } while (Streams && (first += Items * step()) < size);
        return Cluster<Blocks>::template fold<Function>(fold_together<Function>(state, lanes));
    }

    // Stores each pack after change(values, column) has altered it.
    template <class Change>
    void write(Change change) {
        if (!exists) return;
        Index round = Items * step(), first = own_column() + (Streams ? (size - 1) / round * round : 0);
        do {
            if constexpr (Streams) hold(first);
#pragma unroll
            for (int i = 0; i < Items; i++) {
                Index column = first + i * step();
                if (column >= size) continue;
                change(held[i], column);
                Pack<Out, Width> results;
#pragma unroll
                for (int j = 0; j < Width; j++) results[j] = convert<Out>(held[i][j]);
                store(output, Width > 1 ? column : column * out_step, results);
            }
        } while (Streams && (first -= round) >= 0);
    }
};

template <class Function, class In, class Out, int Rank, int Width, int Threads, int Items, int Blocks,
          bool Streams, class Index>
struct Rows {
    static constexpr int threads = Threads;

    struct Params {
        int64 rows, size, out_step, lane_bits;
        int64 sizes[Rank];
        Strided<Rank> out;
        In in;
        Function function;
    };

    static void run(const Params& p) {
        Cluster<Blocks>::start();
        bool is_shared = Threads <= 256 && Blocks == 1 && !Streams;
        int bits = p.lane_bits, lanes = is_shared ? 1 << bits : Threads;
        Index number = blockIdx.x / Blocks;
        if (is_shared) number = number * (Threads >> bits) + (threadIdx.x >> bits);
        Site<Rank, Index> site(min(number, Index(p.rows) - 1), p.sizes);
        Row<In, Out, Rank, Width, Items, Blocks, Streams, Index> row{
            p.in, site, int64((const Out*)p.out.base + site.offset(p.out.strides)),
            number, Index(p.size), Index(p.out_step), lanes, number < Index(p.rows)};
        p.function(row);
    }
};
