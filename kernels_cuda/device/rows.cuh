// The row skeleton: a functor folds a row once, and then rewrites it.
//
// Some threads of a block share a row, or all those of a cluster of `Blocks`. Each keeps `Items`
// packs in registers, so the row is read once. A row too wide for that `Streams`: it is read again
// from its end, much of it from L2. Memory bandwidth is the limit.
#pragma once

#include "cluster.cuh"
#include "folds.cuh"
#include "source.cuh"

// The source `In` gives each `Value` widened, or else the bits of halves, of which registers hold twice
// as many. If it `Peels`, the row's packs start at its first aligned element, and each element before
// or after them is the `edge` of one thread.
template <class In, class Value, class Out, int Rank, int Width, int Items, int Blocks, bool Streams, bool Peels,
          class Index>
struct Row {
    using T = Wide<Value>;
    using Place = Site<Rank + 1, Index>;
    using Held = decltype(((In*)0)->template read<Width>(Place{}));
    static constexpr bool is_compact = same<typename Held::Item, uint16>;

    const In& input;
    Site<Rank, Index> site;
    int64 output;
    Index number, size, out_step;
    int lanes;
    bool exists;  // Threads past the last row repeat it, to keep the shuffles whole.
    Index begin = Peels ? Index(uint64(-output) / sizeof(Out) % Width) : 0;
    Index end = Peels ? size - (size - begin) % Width : size;
    Held held[Items];
    Pack<T, 1> edge;

    template <int W>
    auto read(Index column) const {
        return input.template read<W>(site.then(Site<1, Index>(column, {size})));
    }

    template <class Item, int W>
    static Pack<T, W> widened(const Pack<Item, W>& pack) {
        Pack<T, W> values;
#pragma unroll
        for (int i = 0; i < W; i++) {
            If<is_compact, Value, T> value;
            memcpy(&value, &pack[i], sizeof value);
            values[i] = convert<T>(value);
        }
        return values;
    }

    Index step() const { return lanes * (Blocks * Width); }

    Index own_place() const { return blockIdx.x % Blocks * lanes + (threadIdx.x & (lanes - 1)); }
    Index own_column() const { return begin + own_place() * Width; }
    Index edge_column() const { return own_place() < begin ? own_place() : end + own_place() - begin; }

    // Packs past the end read the last one again, so that no branch parts the loads.
    void hold(Index first) {
#pragma unroll
        for (int i = 0; i < Items; i++) held[i] = read<Width>(min(first + i * step(), end - Width));
    }

    // Gives a function of the column for the packs of a dense row, or of null. A thread that has only
    // one loads it now, so that it arrives during the fold.
    template <class Parameter>
    auto parameters(int64 base) const {
        static_assert(!Peels);
        auto at = [=](Index column) {
            Pack<Parameter, Width> pack;
            if (base) pack = load<Parameter, Width>(base, column);
            return pack;
        };
        if constexpr (Items > 1 || Streams) return at;
        else return [pack = at(min(own_column(), end - Width))](Index) { return pack; };
    }

    template <class Function, class State>
    State take(State state, Index first) const {
        constexpr int group = Width == 1 ? 4 : 1;
#pragma unroll
        for (int i = 0; i < Items; i += group) {
            if (first + (i + group - 1) * step() < end) {
                Pack<typename Held::Item, group * Width> values;
#pragma unroll
                for (int j = 0; j < group * Width; j++) values[j] = held[i + j / Width][j % Width];
                state = Function::combine(state, fold_batch<Function>(widened(values), 0, 0));
                continue;
            }
#pragma unroll
            for (int j = i; j < i + group - 1; j++)
                if (first + j * step() < end) state = Function::combine(state, Function::lift(widened(held[j])[0], 0));
        }
        return state;
    }

    template <class Function>
    auto fold() {
        auto state = Function::template identity<StateOf<Function, T, int>>();
        if constexpr (Peels) edge = widened(read<1>(min(edge_column(), size - 1)));
        Index first = own_column();
        do {
            hold(first);
            state = take<Function>(state, first);
        } while (Streams && (first += Items * step()) < end);
        if (Peels && edge_column() < size) state = Function::combine(state, Function::lift(edge[0], 0));
        return Cluster<Blocks>::template fold<Function>(fold_together<Function>(state, lanes));
    }

    template <int W, class Change>
    void put(Pack<T, W> values, Index column, Change change) const {
        change(values, column);
        Pack<Out, W> results;
#pragma unroll
        for (int i = 0; i < W; i++) results[i] = convert<Out>(If<is_exact<Out>, int32, T>(values[i]));
        store(output, Width > 1 ? column : column * out_step, results);
    }

    // Stores each pack after change(values, column) has altered it.
    template <class Change>
    void write(Change change) {
        if (!exists) return;
        Index round = Items * step(), first = own_column() + (Streams ? (end - begin - 1) / round * round : 0);
        do {
            if constexpr (Streams) hold(first);
#pragma unroll
            for (int i = 0; i < Items; i++)
                if (Index column = first + i * step(); column < end) put(widened(held[i]), column, change);
        } while (Streams && (first -= round) >= 0);
        if constexpr (Peels)
            if (edge_column() < size) put(edge, edge_column(), change);
    }
};

template <class Function, class In, class Value, class Out, int Rank, int Width, int Threads, int Items,
          int Blocks, bool Streams, bool Peels, class Index>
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
        Row<In, Value, Out, Rank, Width, Items, Blocks, Streams, Peels, Index> row{
            p.in, site, int64((const Out*)p.out.base + site.offset(p.out.strides)),
            number, Index(p.size), Index(p.out_step), lanes, number < Index(p.rows)};
        p.function(row);
    }
};
