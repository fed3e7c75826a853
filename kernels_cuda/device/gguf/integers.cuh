// Packed weights times a few rows of input, rounded to 8 bits, by dp4a. routing.cuh says which.
//
// A warp takes `Rows` rows of weights at a time, and a lane every 32nd unit of them, and loads the
// next `Steps` units of each row while it multiplies the last. Neighbouring rows go to different blocks,
// so a last round that is not full still keeps every multiprocessor loading. Memory bandwidth is the limit.
//
// `T` is the type of a `LoneRow`, or else `RoundedTile`, if `Round` has done the rounding. If `Gated`,
// a warp takes a row of weights and the row that gates it, as in SwiGLU.
#pragma once

#include "../elementwise.cuh"
#include "../overlap.cuh"
#include "formats.cuh"
#include "lone.cuh"

namespace gguf {

struct RoundedUnit {
    Pack<int, 4> halves[2];
    Summary summary;

    RoundedUnit(const RoundedTile& tile, int lane)
        : halves{tile.halves[0][lane], tile.halves[1][lane]}, summary(tile.summaries[lane]) {}

    // `factor` times the sum of the codes in one of `Runs` runs.
    template <int Runs>
    int sum(int run, int factor) const {
        return __dp2a_lo(summary.sums, (factor & 255) * (Runs == 1 ? 0x0101 : 1 << 8 * run), 0);
    }
};

// Everything but the scales is exact.
template <class F>
float dot(const Unit<F>& weights, const RoundedUnit& inputs) {
    float total;
#pragma unroll
    for (int run = 0; run < F::runs; run++) {
        int whole = F::zero ? inputs.sum<F::runs>(run, -F::zero) : 0;
#pragma unroll
        for (int i = run * 4; i < run * 4 + 8 / F::runs; i++) whole = __dp4a(int(weights.quad(i)), inputs.halves[i / 4][i % 4], whole);
        Factors factors = weights.scales.of_run(run);
        total = run ? total + factors.step * whole : factors.step * whole;
        if constexpr (F::has_lows) total -= factors.low * inputs.sum<F::runs>(run, 1);
    }
    return total * inputs.summary.scale;
}

// Adds up each of `Count` values over a warp, and gives sum `lane * Count / 32`. At each step a lane
// hands on half of those that it still has.
template <int Count, int Apart = 16>
float sum_each(const float* values) {
    if constexpr (Count == 1) {
        return fold_lanes<2 * Apart + !Apart>(values[0], Plus{});
    } else {
        bool is_upper = threadIdx.x & Apart;
        float kept[Count / 2];
#pragma unroll
        for (int i = 0; i < Count / 2; i++) {
            float lower = values[i], upper = values[Count / 2 + i];
            kept[i] = (is_upper ? upper : lower) + __shfl_xor_sync(~0u, is_upper ? lower : upper, Apart);
        }
        return sum_each<Count / 2, Apart / 2>(kept);
    }
}

template <class F, int Align, class T, class Routing, int Tokens, int Rows, int Steps, int Threads, bool Normed, bool Gated>
struct IntegerProduct {
    static constexpr int threads = Threads, sums = Tokens * Rows, outputs = Gated ? 1 : Rows;
    static constexpr bool rounds = !same<T, RoundedTile>;
    static constexpr uint32 prefetched = 4608;  // By each warp.
    static_assert(sums <= 32 && (rounds ? Tokens == 1 : !Normed && !Gated) && (!Gated || Rows == 2));

    struct Params {
        Product product;
        typename Routing::Params routing;
        Neighbours neighbours;
    };

    // A warp's first row of weights, and the first of its tiles of 32 units.
    struct Place {
        uint32 row, tile;
    };

    struct Batch {
        Unit<F> units[Steps][Rows];
    };

    static void fetch(Batch& batch, const Params& params, int64 weights, Place at) {
        const Product& p = params.product;
        uint32 rows = p.rows, units = p.units, unit = at.tile * 32 + threadIdx.x % 32;
        int left = at.row < rows ? units - unit : 0;
#pragma unroll
        for (int s = 0; s < Steps; s++) {
#pragma unroll
            for (int r = 0; r < Rows; r++) {
                int64 matrix = r < outputs ? weights : params.neighbours.gates;
                int64 row = matrix + (r % outputs ? min(at.row + r, rows - 1) : at.row) * p.pitch;
                if (32 * s < left) batch.units[s][r].template fetch<Align, true>(row, units, unit, 32 * s);
            }
        }
    }

    static void add(float (&totals)[sums], const Batch& batch, const RoundedTile* (&inputs)[Tokens], uint32 units, uint32 tile) {
        int lane = threadIdx.x % 32, left = units - tile * 32 - lane;
#pragma unroll
        for (int s = 0; s < Steps; s++) {
            if (32 * s >= left) continue;
#pragma unroll
            for (int t = 0; t < Tokens; t++) {
                if constexpr (!rounds) __builtin_assume(__isGlobal(inputs[t]));
                RoundedUnit own((inputs[t] + tile)[s], lane);
#pragma unroll
                for (int r = 0; r < Rows; r++) totals[t * Rows + r] += dot(batch.units[s][r], own);
            }
        }
    }

    static void finish(const float (&totals)[sums], float factor, const Routing& routing, uint32 top, uint32 rows) {
        constexpr int lanes = 32 / (Tokens * outputs);
        float total = sum_each<sums>(totals) * factor;
        if constexpr (Gated) total = Swiglu{}(total, __shfl_xor_sync(~0u, total, 16));
        int which = threadIdx.x % 32 / lanes, token = which / outputs;
        uint32 row = top + which % outputs;
        if (threadIdx.x % lanes == 0 && token < routing.count && row < rows) routing.store(token, row, total);
    }

    static uint32 first_row(uint32 part, uint32 parts) { return (threadIdx.x / 32 * parts + part) * outputs; }

    // The start of each warp's first rows, if their address is known before the last kernel has ended.
    static void prefetch(const Params& params) requires requires { params.routing.weights; } {
        const Product& p = params.product;
        uint32 r = threadIdx.x % 32, row = first_row(blockIdx.x, gridDim.x) + r % outputs;
        int64 matrix = r < outputs ? params.routing.weights : params.neighbours.gates;
        uint32 size = min(F::header_at(p.units, p.units), prefetched / Rows);
        if (r < Rows && row < p.rows) prefetch_bytes(matrix + row * p.pitch, size);
    }

    static void run(const Params& params) {
        const Product& p = params.product;
        uint32 jobs = p.jobs, rows = p.rows, units = p.units, job = 0, part = blockIdx.x, parts = gridDim.x;
        if (jobs > 1) job = part % jobs, part /= jobs, parts /= jobs;
        Routing routing(params.routing, job);
        if (!routing.count) return;

        Place at = {first_row(part, parts), 0};
        Batch batch;
        const RoundedTile* inputs[Tokens];
        auto input = [&](int t) { return p.inputs + routing.input(min(t, routing.count - 1)) * p.input_pitch; };
        float factor = 1;
        if constexpr (rounds) {
            extern __shared__ RoundedTile tiles[];
            LoneRow<T, threads, Normed> lone{input(0), params.neighbours, units};
            factor = lone.round(tiles, [&] { fetch(batch, params, routing.weights, at); });
            inputs[0] = tiles;
        } else {
            fetch(batch, params, routing.weights, at);
#pragma unroll
            for (int t = 0; t < Tokens; t++) inputs[t] = (const RoundedTile*)input(t);
        }

        float totals[sums] = {};
        while (at.row < rows) {
            bool ends = (at.tile + Steps) * 32 >= units;
            Place next = ends ? Place{at.row + parts * (threads / 32 * outputs), 0} : Place{at.row, at.tile + Steps};
            Batch current = batch;
            fetch(batch, params, routing.weights, next);
            add(totals, current, inputs, units, at.tile);
            if (ends) {
                finish(totals, factor, routing, at.row, rows);
#pragma unroll
                for (float& one : totals) one = 0;
            }
            at = next;
        }
    }
};

}  // namespace gguf
