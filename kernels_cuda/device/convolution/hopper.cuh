// A convolution of halves for sm_90a, as a matrix product whose windows are never stored.
//
// A block stays on its multiprocessor, and takes one tile of `Filters` by `Pixels` outputs after
// another. One thread loads a ring, in steps of 64 channels of one tap: their weights, and by an
// im2col map what that tap sees from each pixel. Two groups of four warps multiply those. Pixels
// are counted on through the batch, and TMA gives zeros for the padding and past every end. The
// tensor cores are the limit, or for few filters the L2 cache, which serves each tap anew.
#pragma once

#include <baracuda/ring.cuh>

#include "../attention/wgmma.cuh"
#include "../memory.cuh"

// A plane of the output is whole packs of `Width`. The block has `Bytes` of shared memory.
template <class T, int Filters, int Pixels, int Width, int Bytes>
struct HopperConvolution {
    static constexpr int warps = 8, threads = 32 * (warps + 1);
    // Each group has 64 filters. If those are all there are, the groups share out the pixels.
    static constexpr int own_pixels = Filters == 64 ? Pixels / 2 : Pixels;

    struct Axis {
        int64 windows, taps, stride, dilation, padding;
    };

    struct Params {
        int64 output, bias, bias_stride;
        int64 pixels, filters, channels;
        Axis y, x;
    };

    struct Stage {
        SwizzledTile<Filters, 64> weights;
        SwizzledTile<Pixels, 64> image;
    };

    // 64 pixels of a warp's 16 filters, in pairs. Padding spreads the rows over the banks.
    using Patch = uint32[16][32 + 4];
    static constexpr int stages = (Bytes - warps * sizeof(Patch) - 1024) / sizeof(Stage);
    using Ring = baracuda::Ring<stages>;
    using Cursor = typename Ring::Cursor;
    using Outputs = Sums[own_pixels / 8];

    struct Shared {
        Stage buffers[stages];
        Patch patches[warps];
        Ring ring;
    };
    static_assert(stages >= 2 && sizeof(Shared) <= Bytes);

    // Blocks that run together have the same pixels, which so come from memory only once.
    template <class Visit>
    static void each_tile(const Params& p, Visit visit) {
        uint32 down = uint32(p.filters + Filters - 1) / Filters, across = uint32(p.pixels + Pixels - 1) / Pixels;
#pragma unroll 1
        for (uint32 tile = blockIdx.x; tile < down * across; tile += gridDim.x)
            visit(tile % down * Filters, tile / down * Pixels);
    }

    static void load_steps(const Params& p, const baracuda::TensorMap* maps, Shared& shared, Cursor& cursor,
                           int filter, uint32 pixel) {
        uint32 columns = p.x.windows, rows = p.y.windows, line = pixel / columns;
        int image = line / rows;
        int top = int(line % rows) * int(p.y.stride) - int(p.y.padding);
        int left = int(pixel % columns) * int(p.x.stride) - int(p.x.padding);
#pragma unroll 1
        for (int y = 0; y < int(p.y.taps); y++)
#pragma unroll 1
            for (int x = 0; x < int(p.x.taps); x++)
#pragma unroll 1
                for (int channel = 0; channel < int(p.channels); channel += 64, cursor.advance()) {
                    Stage& stage = shared.buffers[cursor.stage];
                    baracuda::Barrier& full = shared.ring.acquire(cursor);
                    full.arrive_expecting(sizeof stage);
                    baracuda::load_tile(stage.weights.slabs, maps[0], full, filter, y, x, channel);
                    baracuda::load_im2col(stage.image.slabs, maps[1], full, {image, top, left, channel},
                                          {y * int(p.y.dilation), x * int(p.x.dilation)});
                }
    }

    struct Warp {
        const Params& p;
        Shared& shared;
        int number;
        Cursor loaded, used;

        // Where its group's outputs start in a tile.
        int top() const { return Filters == 64 ? 0 : number / 4 * 64; }
        int left() const { return Filters == 64 ? number / 4 * own_pixels : 0; }

        void compute(int filter, uint32 pixel) {
            filter += top() + number % 4 * 16;
            int own = filter + threadIdx.x % 32 / 4;
            float biases[2] = {bias_of(own), bias_of(own + 8)};
            Outputs outputs;
            multiply(outputs);
#pragma unroll
            for (int first = 0; first < own_pixels; first += 64) {
                fill_patch(outputs + first / 8, biases);
                __syncwarp();
                write_patch(filter, pixel + left() + first);
                __syncwarp();
            }
        }

        float bias_of(int filter) const {
            bool exists = p.bias && filter < int(p.filters);
            return exists ? convert<float>(load<T>(p.bias, filter * p.bias_stride)[0]) : 0;
        }

        // A step starts before the one before it has ended, so a warp holds two stages.
        void multiply(Outputs& outputs) {
            int steps = int(p.y.taps) * int(p.x.taps) * (int(p.channels + 63) / 64);
            start_step(outputs, false);
#pragma unroll 1
            for (int step = 1; step < steps; step++) {
                start_step(outputs, true);
                await_products<1>(outputs);
                release();
            }
            await_products<0>(outputs);
            release();
        }

        void start_step(Outputs& outputs, bool adds) {
            const Stage& stage = shared.buffers[loaded.stage];
            shared.ring.wait(loaded);
            start_products();
#pragma unroll
            for (int c = 0; c < 64; c += 16)
                multiply_tiles<T>(outputs, stage.weights.columns(top(), c), stage.image.columns(left(), c), adds || c > 0);
            end_batch();
            loaded.advance();
        }

        void release() {
            if (threadIdx.x % 32 == 0) shared.ring.release(used);
            used.advance();
        }

        void fill_patch(const Sums* blocks, const float (&biases)[2]) {
            int lane = threadIdx.x % 32;
#pragma unroll
            for (int i = 0; i < 16; i++) {
                int block = i / 2, half = i % 2;
                const float* pair = blocks[block] + 2 * half;
                shared.patches[number][lane / 4 + 8 * half][4 * block + lane % 4] =
                    pack_halves<T>(pair[0] + biases[half], pair[1] + biases[half]);
            }
        }

        // Lanes lie along the pixels. The patch may cross from one image into others, but no pack does.
        void write_patch(int filter, uint32 pixel) const {
            constexpr int lanes = Width == 1 ? 32 : 64 / Width, rows = 32 / lanes;
            uint32 plane = uint32(p.y.windows) * uint32(p.x.windows);
            int first_row = threadIdx.x % 32 / lanes, rows_left = int(p.filters) - filter - first_row;
#pragma unroll
            for (int start = 0; start < 64; start += lanes * Width) {
                uint32 column = start + threadIdx.x % lanes * Width, place = pixel + column;
                int64 offset = (place / plane * p.filters + filter + first_row) * plane + place % plane;
#pragma unroll
                for (int row = 0; row < 16; row += rows, offset += int64(rows) * plane) {
                    Moved<uint16, Width> moved;
                    moved.pieces[0] = ((const Bits<2 * Width>*)shared.patches[number][first_row + row])[column / Width];
                    if (place < uint32(p.pixels) && row < rows_left) store(p.output, offset, moved.pack);
                }
            }
        }
    };

    static void run(const Params& p, const baracuda::TensorMap* maps) {
        extern __shared__ __align__(1024) uint8 swizzled[];
        Shared& shared = *(Shared*)swizzled;
        if (threadIdx.x == 0) {
            baracuda::prefetch(maps[0]), baracuda::prefetch(maps[1]);
            shared.ring.init(warps);
            baracuda::fence_proxy();
        }
        __syncthreads();
        int number = for_whole_warp(threadIdx.x / 32);
        if (number < warps) {
            Warp warp{p, shared, number};
            each_tile(p, [&](int filter, uint32 pixel) { warp.compute(filter, pixel); });
        } else if (threadIdx.x % 32 == 0) {
            Cursor cursor;
            each_tile(p, [&](int filter, uint32 pixel) { load_steps(p, maps, shared, cursor, filter, pixel); });
        }
    }
};
