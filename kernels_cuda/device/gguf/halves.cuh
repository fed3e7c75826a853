// Packed weights times many rows of input, on tensor cores. routing.cuh says which.
//
// The weights are the left operand, and go from memory to registers, where they are decoded once for
// all `Tokens` rows of input. A sum does not care in which order it meets the columns, so a thread
// supplies one whole unit of each of four rows, and reads the inputs of the same columns. A warp so
// takes 32 rows and 128 columns at a step. `Splits` warps share their rows and take turns at the
// columns, which gives a small product enough blocks. Decoding limits few tokens, and mma.sync many.
#pragma once

#include <baracuda/copy.cuh>

#include "../attention/mma.cuh"
#include "formats.cuh"
#include "routing.cuh"

namespace gguf {

template <class F, int Align, class T, class Routing, int Tokens, int Warps, int Splits>
struct HalfProduct {
    static constexpr int threads = 32 * Warps, block_rows = threads / Splits;
    // Sixteen threads copy a token's 128 columns.
    static constexpr int tokens_at_once = threads / 16, copies = Tokens / tokens_at_once;
    static constexpr int sums_pitch = block_rows + 4;
    static_assert(copies * tokens_at_once == Tokens);

    struct Params {
        Product product;
        typename Routing::Params routing;
    };

    // Piece `c` of unit `u` is at `4 * c + u`, with pairs of those swapped in odd tokens. The eight
    // threads that read together then meet every bank.
    using Stage = uint4[Splits][Tokens][16];
    using Totals = Sums[2][Tokens / 8];

    struct Weights {
        Unit<F> rows[4];
    };

    // Past the last column the inputs are zeros.
    static void copy_inputs(Stage& stage, const int64 (&sources)[copies], uint32 units, uint32 first_unit) {
        uint32 token = threadIdx.x / 16, slot = threadIdx.x % 16, piece = slot / 4 ^ token % 2;
#pragma unroll
        for (int s = 0; s < Splits; s++) {
            uint32 unit = first_unit + 4 * s + slot % 4, offset = 64 * min(unit, units - 1) + 16 * piece;
#pragma unroll
            for (int i = 0; i < copies; i++)
                baracuda::copy_piece<16>(&stage[s][token + i * tokens_at_once][slot], (const char*)sources[i] + offset, unit < units ? 16 : 0);
        }
    }

    static Weights fetch(const int64 (&rows)[4], uint32 units, uint32 unit) {
        Weights weights;
#pragma unroll
        for (int r = 0; r < 4; r++) weights.rows[r].template fetch<Align, false>(rows[r], units, min(unit, units - 1));
        return weights;
    }

    // Quad `i` of two rows that lie 8 apart.
    static Fragment decoded(const Unit<F>* pair, int i) {
        Fragment left;
#pragma unroll
        for (int r = 0; r < 2; r++) {
            uint32 quad = pair[r].quad(i);
            Factors factors = pair[r].scales.of_run(i / 4);
#pragma unroll
            for (int j = 0; j < 4; j += 2) left.parts[j + r] = pack_halves<T>(value_of<F>(quad, j, factors), value_of<F>(quad, j + 1, factors));
        }
        return left;
    }

    static void add(Totals& totals, const Weights& weights, const uint4 (&inputs)[Tokens][16]) {
        uint32 token = threadIdx.x % 32 / 4, unit = threadIdx.x % 4;
#pragma unroll
        for (int piece = 0; piece < 4; piece++) {
            Fragment left[4];
#pragma unroll
            for (int k = 0; k < 4; k++) left[k] = decoded(weights.rows + k % 2 * 2, 2 * piece + k / 2);
#pragma unroll
            for (int n = 0; n < Tokens / 8; n++) {
                uint4 bits = inputs[8 * n + token][4 * (piece ^ token % 2) + unit];
#pragma unroll
                for (int k = 0; k < 4; k++) multiply<T>(totals[k % 2][n], left[k], {bits.x, bits.y, bits.z, bits.w}, k / 2);
            }
        }
    }

    // Shared memory joins the splits, and turns the sums so that a warp stores neighbours.
    static void finish(const Totals& totals, float* shared, const Routing& routing, uint32 top, uint32 rows) {
        uint32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        float* own = shared + (warp % Splits * Tokens + lane % 4 * 2) * sums_pitch + warp / Splits * 32 + lane / 4;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < Tokens; i++) {
            int n = i / 8, m = i / 4 % 2, k = i % 4;
            own[(8 * n + k % 2) * sums_pitch + 16 * m + k / 2 * 8] = totals[m][n][k];
        }
        __syncthreads();
        uint32 row = threadIdx.x % block_rows;
        if (top + row >= rows) return;
#pragma unroll 4
        for (int token = threadIdx.x / block_rows; token < routing.count; token += Splits) {
            float total = 0;
#pragma unroll
            for (int s = 0; s < Splits; s++) total += shared[(s * Tokens + token) * sums_pitch + row];
            routing.store(token, top + row, total);
        }
    }

    static void run(const Params& params) {
        extern __shared__ uint4 shared[];
        Stage* stages = (Stage*)shared;
        const Product& p = params.product;
        uint32 jobs = p.jobs, rows = p.rows, units = p.units, top = blockIdx.x / jobs * block_rows;
        Routing routing(params.routing, blockIdx.x % jobs);
        if (!routing.count) return;

        uint32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, split = warp % Splits, own_unit = 4 * split + lane % 4;
        int64 starts[4], sources[copies];
#pragma unroll
        for (int r = 0; r < 4; r++) starts[r] = routing.weights + min(top + warp / Splits * 32 + 8 * r + lane / 4, rows - 1) * p.pitch;
#pragma unroll
        for (int i = 0; i < copies; i++)
            sources[i] = p.inputs + routing.input(min(int(threadIdx.x / 16) + i * tokens_at_once, routing.count - 1)) * p.input_pitch;

        copy_inputs(stages[0], sources, units, 0);
        Weights next = fetch(starts, units, own_unit);
        Totals totals = {};
#pragma unroll 1
        for (uint32 unit = 0, turn = 0; unit < units; turn ^= 1) {
            Weights current = next;
            await_fetches();
            unit += 4 * Splits;
            if (unit < units) {
                copy_inputs(stages[turn ^ 1], sources, units, unit);
                next = fetch(starts, units, unit + own_unit);
            }
            add(totals, current, stages[turn][split]);
        }
        finish(totals, (float*)shared, routing, top, rows);
    }
};

}  // namespace gguf
