// Sorts rows that fit in a block, by a bitonic network. Integer arithmetic is the limit.
//
// A thread holds `Items` neighbouring entries of the result in registers, and a power of two of
// threads share a row. They are neighbours too, unless rows lie side by side in memory, in which
// case neighbouring threads take neighbouring rows.
#pragma once

#include "sort/keys.cuh"

namespace sorting {

template <class Keys, int Threads, int Items>
struct Network {
    static constexpr int threads = Threads;
    using Raw = typename Keys::Raw;
    using E = ShortEntry<Raw>;
    using Held = E[Items];
    using Board = E[Threads + (sizeof(E) == 4 ? 2 : 1)];  // The padding spreads a column over the banks.

    struct Params {
        Unsorted<Keys> in;
        Sorted out;
        int64 origins, origin_bytes;  // If not null, the index that each place of the input stands for.
        int64 rows, lane_bits, lane_shift, row_shift;
    };

    static void order(E& a, E& b) {
        E first = pick(a, b, false);
        // Picking again would compare again.
        if constexpr (sizeof(E) == 8) b.word ^= a.word ^ first.word;
        else b = pick(a, b, true);
        a = first;
    }

    template <int Apart>
    static void finish_merge(Held& held) {
        if constexpr (Apart > 0) {
#pragma unroll
            for (int i = 0; i < Items; i++)
                if (!(i & Apart)) order(held[i], held[i | Apart]);
            finish_merge<Apart / 2>(held);
        }
    }

    template <int Run>
    static void sort_runs(Held& held) {
        if constexpr (Run > 1) {
            sort_runs<Run / 2>(held);
#pragma unroll
            for (int i = 0; i < Items; i++)
                if (!(i & Run / 2)) order(held[i], held[i ^ (Run - 1)]);
            finish_merge<Run / 4>(held);
        }
    }

    static void post(const Held& held, Board* board) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < Items; i++) board[i][threadIdx.x] = held[i];
        __syncthreads();
    }

    // Meets the thread whose number differs in the bits `apart`. A merge starts `Mirrored`, so that
    // every run can rise.
    template <bool Mirrored>
    static void exchange(Held& held, Board* board, int apart, bool later) {
        if (apart >= 32) {
            post(held, board);
#pragma unroll
            for (int i = 0; i < Items; i++)
                held[i] = pick(held[i], board[Mirrored ? Items - 1 - i : i][threadIdx.x ^ apart], later);
            return;
        }
#pragma unroll
        for (int i = 0; i < Items / 2; i++) {
            E &low = held[i], &high = held[Items - 1 - i];
            E their_low = low.across(apart), their_high = high.across(apart);
            low = pick(low, Mirrored ? their_high : their_low, later);
            high = pick(high, Mirrored ? their_low : their_high, later);
        }
    }

    static void sort(Held& held, Board* board, int lanes, int spacing) {
        sort_runs<Items>(held);
#pragma unroll 1
        for (int half = spacing; half < lanes * spacing; half *= 2) {
            exchange<true>(held, board, 2 * half - spacing, threadIdx.x & half);
#pragma unroll 1
            for (int apart = half / 2; apart >= spacing; apart /= 2)
                exchange<false>(held, board, apart, threadIdx.x & apart);
            finish_merge<Items / 2>(held);
        }
    }

    // Places past the end read the last again, so that no branch parts the loads.
    static void read(const Params& p, Held& held, const Raw* row, uint32 lane, uint32 lanes) {
        uint32 last = p.in.length - 1;
        typename Keys::Key raw[Items];
#pragma unroll
        for (int i = 0; i < Items; i++) raw[i] = *element(row, min(i * lanes + lane, last), p.in.rows.step);
#pragma unroll
        for (int i = 0; i < Items; i++) {
            uint32 column = i * lanes + lane;
            held[i] = E::of(p.in.keys.key(raw[i]) | (column > last ? Keys::last : 0), column);
        }
    }

    // `own` starts at the column of the board that holds the start of the row.
    static void write(const Params& p, const E* own, const Raw* input, int64 row, uint32 lane, uint32 lanes) {
        uint32 kept = p.out.kept;
        int64 start = p.out.rows.start(row);
        auto store = [&](auto* result, auto of) {
            result = settled(result + start);
#pragma unroll 4
            for (uint32 column = lane; column < kept; column += lanes) {
                E entry = own[column % Items * (sizeof(Board) / sizeof(E)) + (column / Items << p.lane_shift)];
                *element(result, column, p.out.rows.step) = of(entry.key(), entry.place());
            }
        };
        if (p.out.values) {
            store(global<Raw>(p.out.values), [&](auto key, uint32 place) {
                return p.in.keys.value(key, element(input, place, p.in.rows.step));
            });
        }
        if (!p.origins) return store(global<int64>(p.out.indices), [](auto, uint32 place) { return place; });
        store(global<int64>(p.out.indices), [&](auto, uint32 place) {
            int64 at = row * p.in.length + place;
            return p.origin_bytes == 4 ? global<uint32>(p.origins)[at] : global<int64>(p.origins)[at];
        });
    }

    static void run(const Params& p) {
        extern __shared__ uint4 shared[];
        Board* board = (Board*)shared;
        int lanes = 1 << p.lane_bits, shift = p.lane_shift, rows = Threads >> p.lane_bits;
        int lane = threadIdx.x >> shift & (lanes - 1);
        int64 row = int64(blockIdx.x) * rows + (threadIdx.x >> p.row_shift & (rows - 1));
        const Raw* input = settled(p.in.row(min(row, p.rows - 1)));
        Held held;
        read(p, held, input, lane, lanes);
        sort(held, board, lanes, 1 << shift);
        post(held, board);
        if (row < p.rows) write(p, (E*)shared + (threadIdx.x - (lane << shift)), input, row, lane, lanes);
    }
};

}  // namespace sorting
