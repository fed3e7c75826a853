// Transforms of 256 to 4096 points down neighbouring columns, in one trip through memory.
//
// A cluster takes `Width` columns, so that it reads and writes whole cache lines, and a thread holds 16
// points of one. The first step of radix 16 leaves 16 shorter transforms, which go to the shared memory
// of the blocks that finish them, in a second such step and one of the radix that is left.
// An inverse is the conjugate of the transform of the conjugate. Memory bandwidth limits it.
#pragma once

#include "cluster.cuh"
#include "fft_radix.cuh"

namespace fft {

template <int Points, int Width, int Blocks>
struct Columns {
    static constexpr int part = Points / 16, last = part / 16, parts_here = 16 / Blocks;
    static constexpr int threads = part * Width / Blocks;

    // The strides are from one matrix to the next, and from one row to the next.
    struct Params {
        Strided<2> source, out;
        int64 columns, tiles, is_inverse;
        double scale;
    };

    static void run(const Params& p) {
        extern __shared__ complex64 parts[];
        Cluster<Blocks>::start();
        uint32 team = blockIdx.x / Blocks, matrix = team / uint32(p.tiles), lane = threadIdx.x % Width;
        uint32 place = (blockIdx.x % Blocks * threads + threadIdx.x) / Width;
        int64 column = int64(team % uint32(p.tiles)) * Width + lane;
        float sign = p.is_inverse ? -1 : 1;

        complex64 x[16];
        int64 from = matrix * p.source.strides[0] + place * p.source.strides[1] + min(column, p.columns - 1);
#pragma unroll
        for (int i = 0; i < 16; i++, from += part * p.source.strides[1]) x[i] = load<complex64>(p.source.base, from)[0];
#pragma unroll
        for (int i = 0; i < 16; i++) x[i].im *= sign;
        auto y = twiddled(x, float(place) / Points);
        Cluster<Blocks>::await_start();
#pragma unroll
        for (int k = 0; k < 16; k++)
            store_in(Cluster<Blocks>::in_block(parts + place * Width + lane, k / parts_here), k % parts_here * part, y[k]);
        Cluster<Blocks>::sync();

        uint32 frequency = place / last, within = place % last;
        complex64* own = parts + frequency % parts_here * part * Width + lane;
#pragma unroll
        for (int i = 0; i < 16; i++) x[i] = load_from(own, within + last * i);
        y = last > 1 ? twiddled(x, float(within) / part) : spectrum<16>(x);
#pragma unroll
        for (int k = 0; k < 16; k++) store_in(own, within + last * k, y[k]);
        __syncthreads();

        if (column >= p.columns) return;
#pragma unroll
        for (int i = 0; i < 16; i++) x[i] = load_from(own, 16 * within + i);
        int64 to = matrix * p.out.strides[0] + (frequency + 256 / last * within) * p.out.strides[1] + column;
        float scale = p.scale;
#pragma unroll
        for (int i = 0; i < 16 / last; i++) {
            auto z = spectrum<last>(x + last * i);
#pragma unroll
            for (int k = 0; k < last; k++)
                store<complex64, 1>(p.out.base, to + (16 * i + 256 * k) * p.out.strides[1], {z[k].re * scale, z[k].im * (sign * scale)});
        }
    }

    static complex64 load_from(const complex64* column, int row) { return column[row * Width]; }
    static void store_in(complex64* column, int row, complex64 x) { column[row * Width] = x; }
};

}  // namespace fft
