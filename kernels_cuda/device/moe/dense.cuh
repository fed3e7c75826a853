// Products with dense experts, whose rows, like those of the input, are whole aligned packs.
#pragma once

#include "../attention/mma.cuh"
#include "../warp.cuh"
#include "routing.cuh"

namespace moe {

// The blocks of a share are neighbours, and each takes some rows of its expert.
template <class T, class Out, class Routing>
struct Problem : Places<Routing, Out> {
    int64 input, input_step, row_step, depth, blocks_per_share;

    Share share() const { return this->routing.share(blockIdx.x / uint32(blocks_per_share)); }
    int64 part() const { return blockIdx.x % uint32(blocks_per_share); }

    const T* input_of(int slot) const { return (const T*)input + this->row_of(slot) * input_step; }
    const T* entries_of(const Share& share, int64 row) const { return (const T*)this->weights_of(share) + row * row_step; }
};

// A warp takes `Rows` rows of an expert, and up to `Slots` inputs. A lane has the same packs of each.
// For one slot, memory bandwidth is the limit, and for more, L1's.
template <class T, class Out, class Routing, int Slots, int Rows, int Batch>
struct Vectors {
    static constexpr int threads = 128, width = 16 / sizeof(T);
    using Params = Problem<T, Out, Routing>;
    using Totals = Wide<T>[Slots][Rows];

    // `Count` packs of each, a warp apart. All their loads are in flight together.
    template <int Count>
    static void add(Totals& totals, const int64 (&inputs)[Slots], const int64 (&rows)[Rows], int64 first) {
        Pack<T, width> entries[Count][Rows], factors[Count][Slots];
#pragma unroll
        for (int i = 0; i < Count; i++) {
#pragma unroll
            for (int r = 0; r < Rows; r++) entries[i][r] = load<T, width>(rows[r], first + i * 32 * width);
#pragma unroll
            for (int s = 0; s < Slots; s++) factors[i][s] = load<T, width>(inputs[s], first + i * 32 * width);
        }
#pragma unroll
        for (int i = 0; i < Count * width; i++) {
#pragma unroll
            for (int j = 0; j < Slots * Rows; j++) {
                Wide<T> factor = factors[i / width][j / Rows][i % width], entry = entries[i / width][j % Rows][i % width];
                totals[j / Rows][j % Rows] = fma(factor, entry, totals[j / Rows][j % Rows]);
            }
        }
    }

    // Slots and rows past the end repeat the last.
    static void run(const Params& p) {
        Share share = p.share();
        int64 top = (p.part() * (threads / 32) + threadIdx.x / 32) * Rows, inputs[Slots], rows[Rows];
        if (!share.count || top >= p.outputs) return;
        int lane = threadIdx.x % 32, slots[Slots];
#pragma unroll
        for (int s = 0; s < Slots; s++) inputs[s] = int64(p.input_of(slots[s] = p.routing.slot(share, min(s, share.count - 1))));
#pragma unroll
        for (int r = 0; r < Rows; r++) rows[r] = int64(p.entries_of(share, min(top + r, p.outputs - 1)));
        Totals totals = {};
        constexpr int step = 32 * width;
        int64 column = lane * width;
#pragma unroll 1
        for (; column + (Batch - 1) * step < p.depth; column += Batch * step) add<Batch>(totals, inputs, rows, column);
#pragma unroll 1
        for (; Batch > 1 && column < p.depth; column += step) add<1>(totals, inputs, rows, column);
#pragma unroll
        for (int j = 0; j < Slots * Rows; j++) {
            int s = j / Rows, r = j % Rows;
            auto total = fold_lanes<32>(totals[s][r], Plus{});
            if (lane == 0 && s < share.count && top + r < p.outputs)
                store(p.product_of(slots[s]), top + r, Pack<Out, 1>{convert<Out>(total)});
        }
    }
};

// A block takes 128 rows of an expert, and up to `Slots` inputs, on tensor cores.
//
// Four warps split the rows. Two such teams take bands of 16 inputs in turn, and skip those that
// the share does not reach. Until an expert has hundreds of slots, reading it is the limit.
template <class T, class Out, int Slots, int Stages>
struct Tiles {
    static constexpr int threads = 256, rows = 128, deep = 64, bands = Slots / 32;
    static_assert(Slots % 32 == 0);
    using Params = Problem<T, Out, Grouped>;
    using Inputs = SharedTile<Slots, deep>;
    using Weights = SharedTile<rows, deep>;

    const Params& p;
    Share share;
    int64 top;
    uint32 shared;
    const T* sources[bands];  // A thread fetches one pack of every 32nd input.
    Sums sums[bands][4];

    Weights weights(int stage) const { return {shared + stage * (Weights::bytes + Inputs::bytes)}; }
    Inputs inputs(int stage) const { return {weights(stage).address + Weights::bytes}; }
    static int own_row() { return threadIdx.x / 32 % 4 * 32; }
    static int band_start(int band) { return 32 * band + threadIdx.x / 128 * 16; }

    // Inputs past the share's end keep what they held, since their sums are never stored.
    void fetch(int stage, int64 start) const {
        int columns = min(p.depth - start, int64(deep)), row = threadIdx.x / 8, column = threadIdx.x % 8 * 8;
        if (columns > 0) {
            int height = min(p.outputs - top, int64(rows));
            weights(stage).template fetch<threads>(p.entries_of(share, top) + start, p.row_step, height, columns);
#pragma unroll
            for (int i = 0; i < bands; i++)
                if (row + 32 * i < share.count)
                    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                                 :: "r"(inputs(stage).address + (row + 32 * i) * Inputs::pitch + 2 * column),
                                    "l"(sources[i] + start + column), "r"(column < columns ? 16 : 0));
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    void add(int stage) {
        Fragment right[deep / 16][2];
#pragma unroll
        for (int i = 0; i < deep / 8; i++) right[i / 2][i % 2] = weights(stage).right_transposed(own_row() + i % 2 * 16, i / 2 * 16);
#pragma unroll
        for (int band = 0; band < bands; band++) {
            if (band_start(band) >= share.count) break;
#pragma unroll
            for (int d = 0; d < deep / 16; d++) {
                Fragment left = inputs(stage).left(band_start(band), 16 * d);
#pragma unroll
                for (int j = 0; j < 4; j++) multiply<T>(sums[band][j], left, right[d][j / 2], j % 2);
            }
        }
    }

    void write() const {
        int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < 2 * bands; i++) {
            int place = band_start(i / 2) + i % 2 * 8 + lane / 4;
            if (place >= share.count) break;
            int64 out = p.product_of(p.routing.slot(share, place));
#pragma unroll
            for (int j = 0; j < 4; j++) {
                int64 column = top + own_row() + 8 * j + lane % 4 * 2;
                Out low = convert<Out>(sums[i / 2][j][i % 2 * 2]), high = convert<Out>(sums[i / 2][j][i % 2 * 2 + 1]);
                if (column >= p.outputs) break;
                if (p.outputs % 2 == 0) {
                    store(out, column, Pack<Out, 2>{low, high});
                } else {
                    store(out, column, Pack<Out, 1>{low});
                    if (column + 1 < p.outputs) store(out, column + 1, Pack<Out, 1>{high});
                }
            }
        }
    }

    static void run(const Params& p) {
        extern __shared__ __align__(16) uint8 expert_stages[];
        Tiles own{p, p.share(), p.part() * rows, uint32(__cvta_generic_to_shared(expert_stages))};
        if (!own.share.count) return;
#pragma unroll
        for (int i = 0; i < bands; i++)
            own.sources[i] = p.input_of(p.routing.slot(own.share, min(int(threadIdx.x) / 8 + 32 * i, own.share.count - 1)));
#pragma unroll
        for (int stage = 0; stage < Stages - 1; stage++) own.fetch(stage, stage * deep);
        int stage = 0, spare = Stages - 1;
#pragma unroll 1
        for (int64 start = 0; start < p.depth; start += deep) {
            asm volatile("cp.async.wait_group %0;" :: "n"(Stages - 2) : "memory");
            __syncthreads();  // This stage is in, and every warp has left the one before.
            own.fetch(spare, start + (Stages - 1) * deep);
            own.add(stage);
            spare = stage, stage = stage + 1 < Stages ? stage + 1 : 0;
        }
        own.write();
    }
};

}  // namespace moe
