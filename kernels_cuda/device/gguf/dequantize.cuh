// Writes the values of packed rows: of all in order, or of those that indices name.
//
// A warp takes 1024 columns of a row, and a thread a quad at a time. Writing them is the limit.
#pragma once

#include "formats.cuh"

namespace gguf {

template <class F, class T>
struct Dequantize {
    static constexpr int threads = 256, quads = 8;

    struct Params {
        int64 weights, pitch, rows, units, out, stretches, warps;
        int64 indices, index_step, is_wide, status;  // `indices` is 0 if there are none.
    };

    static int64 source_of(const Params& p, int64 row) {
        if (!p.indices) return row;
        int64 at = row * p.index_step;
        return p.is_wide ? load<int64>(p.indices, at)[0] : load<int32>(p.indices, at)[0];
    }

    static Pack<T, 4> values(int64 row, uint32 units, uint32 unit, int i) {
        uint32 first, second = 0;
        int first_word = F::is_signed ? i % 4 : i * F::low_bits / 8, second_word = F::is_signed ? i % 4 : i * F::high_bits / 8;
        read<4, 2, false>(&first, row + F::first_at(units, unit) + 4 * first_word);
        if constexpr (F::second_words) read<4, 2, false>(&second, row + F::second_at(units, unit) + 4 * second_word);
        Scales<F> scales;
        scales.template fetch<2, false>(row, units, unit);
        Pack<T, 4> pack;
#pragma unroll
        for (int j = 0; j < 4; j++) pack[j] = convert<T>(value_of<F>(quad_of<F>(first, second, i), j, scales.of_run(i / 4)));
        return pack;
    }

    static void run(const Params& p) {
        int64 warp = int64(blockIdx.x) * (threads / 32) + threadIdx.x / 32;
        if (warp >= p.warps) return;
        int64 row = warp / p.stretches, source = source_of(p, row);
        if (uint64(source) >= p.rows) return report(p.status, source);
        uint32 units = p.units, start = warp % p.stretches * 32 + threadIdx.x % 32 / quads, i = threadIdx.x % quads;
        Pack<T, 4> packs[quads];
#pragma unroll
        for (int k = 0; k < quads; k++) packs[k] = values(p.weights + source * p.pitch, units, min(start + 4 * k, units - 1), i);
#pragma unroll
        for (int k = 0; k < quads; k++)
            if (start + 4 * k < units) store(p.out, (row * units + start + 4 * k) * 32 + 4 * i, packs[k]);
    }
};

}  // namespace gguf
