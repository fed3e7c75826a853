// The scan skeletons, which store the state of a fold after every value.
//
// `Scan` runs along memory, in one pass. A row is cut into tiles of `lanes` threads, each warp takes
// a run of its tile, and each thread `Items` packs of that run. `ScanColumns` runs across memory: a
// thread walks down a pack of columns, or down a chunk of them if there are too few. Memory
// bandwidth is the limit.
#pragma once

#include "folds.cuh"
#include "look_back.cuh"
#include "source.cuh"

using Cumsum = Sum;
using Cumprod = Prod;
using Logcumsumexp = Logsumexp;

template <bool Largest>
struct RunningPeak : PlaceOfPeak<Largest, true> {
    static constexpr bool has_indices = true;
    template <class S> static auto finish(S best, double) { return best.value; }
};
using Cummax = RunningPeak<true>;
using Cummin = RunningPeak<false>;

// Scans the states of chunks into states.
template <class Function>
struct Carrying : Merging<Function> {
    template <class S> static S finish(S state, double) { return state; }
};

// A state's index counts steps of the scan, which with `Reverse` start from the end.
template <class Function, class Out, int Rank, bool Reverse>
struct ScanResults {
    int64 values, indices;
    int64 strides[Rank];

    template <class State, int Width, class Index>
    void put(const Site<Rank, Index>& site, const Pack<State, Width>& states, Index size) const {
        Pack<Out, Width> results;
#pragma unroll
        for (int i = 0; i < Width; i++) results[i] = convert<Out>(Function::finish(states[i], 1));
        store(values, site.offset(strides), results);
        if constexpr (requires { Function::has_indices; }) {
            Pack<int64, Width> places;
#pragma unroll
            for (int i = 0; i < Width; i++) places[i] = Reverse ? size - 1 - states[i].index : states[i].index;
            store(indices, site.offset(strides), places);
        }
    }
};

template <class Function, class In, class State, class Out, int Rank, int Width, bool Reverse, int Items,
          class Index>
struct Scan {
    static constexpr int threads = 256;

    struct Params {
        int64 rows, size, lane_bits, tiles, board;
        int64 sizes[Rank];
        ScanResults<Function, Out, Rank + 1, Reverse> out;
        In in;
    };

    static State nothing() { return Function::template identity<State>(); }

    template <class T>
    static Pack<T, Width> turned(const Pack<T, Width>& pack) {
        Pack<T, Width> result;
#pragma unroll
        for (int i = 0; i < Width; i++) result[i] = pack[Reverse ? Width - 1 - i : i];
        return result;
    }

    // Gives the state of all before this thread in its `span`, and moves `carry` past that span.
    static State scan_span(State state, int span, State& carry) {
        int lane = threadIdx.x & (span - 1);
        auto lower = [=](State own, int apart) {
            return shuffled(own, [=](unsigned word) { return __shfl_up_sync(~0u, word, apart, span); });
        };
#pragma unroll
        for (int apart = 1; apart < 32; apart *= 2)
            if (State other = lower(state, apart); lane >= apart) state = Function::combine(other, state);
        State previous = lower(state, 1), before = lane ? Function::combine(carry, previous) : carry;
        carry = Function::combine(carry, from_lane(state, span - 1, span));
        return before;
    }

    // The state of the row before this thread's warp.
    static State scan_warps(const Params& p, State total, int lanes, uint32 tile) {
        __shared__ State totals[threads / 32];
        State before = nothing();
        if (lanes <= 32) return before;
        int warp = threadIdx.x / 32;
        if (threadIdx.x % 32 == 0) totals[warp] = total;
        __syncthreads();
#pragma unroll 1
        for (int other = warp & -(lanes / 32); other < warp; other++)
            before = Function::combine(before, totals[other]);
        if (p.tiles == 1) return before;
        auto* board = (Posting<State>*)p.board + (blockIdx.x - tile);
        State own = Function::combine(before, total);
        return Function::combine(look_back<Function, threads>(board, tile, own), before);
    }

    static void run(const Params& p) {
        int bits = p.lane_bits, lanes = 1 << bits, span = min(lanes, 32);
        int lane = threadIdx.x & (lanes - 1), in_span = lane & (span - 1);
        uint32 tile = blockIdx.x % uint32(p.tiles);
        Index row = Index(blockIdx.x / uint32(p.tiles)) * (threads >> bits) + (threadIdx.x >> bits);
        Index size = p.size, first = ((Index(tile) * lanes + lane - in_span) * Items + in_span) * Width;
        Site<Rank, Index> start(min(row, Index(p.rows) - 1), p.sizes);
        auto step_of = [=](int item) { return first + item * span * Width; };
        auto site_of = [=](Index step) {
            return start.then(Site<1, Index>(Reverse ? size - Width - step : step, {size}));
        };

        // Packs past the end read the last one again. They change only states that are not stored.
        decltype(p.in.template read<Width>(site_of(0))) held[Items];
#pragma unroll
        for (int i = 0; i < Items; i++)
            held[i] = turned(p.in.template read<Width>(site_of(min(step_of(i), size - Width))));
        State before[Items], carry = nothing();
#pragma unroll
        for (int i = 0; i < Items; i++)
            before[i] = scan_span(fold_batch<Function>(held[i], step_of(i), Index(1)), span, carry);
        carry = scan_warps(p, carry, lanes, tile);

#pragma unroll
        for (int i = 0; i < Items; i++) {
            if (row >= Index(p.rows) || step_of(i) >= size) return;
            Pack<State, Width> states;
            State state = Function::combine(carry, before[i]);
#pragma unroll
            for (int j = 0; j < Width; j++)
                states[j] = state = Function::combine(state, Function::lift(held[i][j], step_of(i) + j));
            p.out.put(site_of(step_of(i)), turned(states), size);
        }
    }
};

// The scanned dimension is the first. With `Totals` it stores only the state of each chunk. Without,
// it starts each chunk from those states, which have been scanned meanwhile.
template <class Function, class In, class State, class Out, int Rank, int Width, bool Reverse, bool Totals,
          class Index>
struct ScanColumns {
    static constexpr int threads = 256, batch = Width == 1 ? 8 : 4;

    struct Params {
        int64 packs, size, chunk_size, chunk_states;
        int64 sizes[Rank];  // The last counts packs.
        ScanResults<Function, Out, Rank + 1, Reverse> out;
        In in;
    };

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x, packs = p.packs, size = p.size;
        Index step = place / packs * Index(p.chunk_size), end = min(step + Index(p.chunk_size), size);
        if (step >= size) return;
        Site<Rank, Index> start(place % packs, p.sizes);
        start.at[Rank - 1] *= Width;
        auto site_of = [=](Index at) { return Site<1, Index>(Reverse ? size - 1 - at : at, {size}).then(start); };

        Pack<State, Width> states;
#pragma unroll
        for (int i = 0; i < Width; i++) states[i] = Function::template identity<State>();
        if (!Totals && step) states = load<State, Width>(p.chunk_states, (place - packs) * Width);
#pragma unroll 1
        for (; step < end; step += batch) {
            decltype(p.in.template read<Width>(site_of(0))) held[batch];
#pragma unroll
            for (int b = 0; b < batch; b++) held[b] = p.in.template read<Width>(site_of(min(step + b, end - 1)));
#pragma unroll
            for (int b = 0; b < batch; b++) {
                bool exists = step + b < end;
#pragma unroll
                for (int i = 0; i < Width; i++)
                    if (exists) states[i] = Function::combine(states[i], Function::lift(held[b][i], step + b));
                if (!Totals && exists) p.out.put(site_of(step + b), states, size);
            }
        }
        if constexpr (Totals) store(p.chunk_states, place * Width, states);
    }
};
