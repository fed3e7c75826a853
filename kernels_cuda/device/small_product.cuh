// activation(input @ weight.T + bias) of halves, so small that latency is the limit.
//
// A block takes 16 rows of input and 8 of weights, and its warps share out their depth. Packs go from
// memory straight to the tensor cores: both sides then see the depth in one wrong order, which a sum
// does not mind. Several layers of one input can share a launch.
#pragma once

#include "attention/mma.cuh"
#include "elementwise/activations.cuh"
#include "source.cuh"

template <class T, class Activation, int Warps, int Layers>
struct SmallProduct {
    static constexpr int threads = 32 * Warps, batch = 4, step = 32 * Warps;
    static_assert(threads >= 16 * 8);

    struct Layer {
        int64 first_block, weight, weight_step, bias, out, outputs;
    };

    struct Params {
        int64 input, input_step, rows, depth;
        Layer layers[Layers];
    };

    static Fragment pack_at(int64 row, int column, int depth) {
        Pack<uint32, 4> words = {};
        if (column < depth) words = load<uint32, 4>(row, column / 2);
        return {words[0], words[1], words[2], words[3]};
    }

    // Rows past the end repeat the last.
    static void add(Sums& sums, const Params& p, const Layer& layer, int top, int first_output) {
        int group = threadIdx.x % 32 / 4, depth = p.depth;
        auto input = [&](int row) { return p.input + min(row, int(p.rows) - 1) * p.input_step; };
        int64 upper = input(top + group), lower = input(top + group + 8);
        int64 weights = layer.weight + min(first_output + group, int(layer.outputs) - 1) * layer.weight_step;
#pragma unroll 1
        for (int start = threadIdx.x / 32 * 32; start < depth; start += batch * step) {
            Fragment a[batch], b[batch], right[batch];
#pragma unroll
            for (int i = 0; i < batch; i++) {
                int column = start + i * step + threadIdx.x % 4 * 8;
                a[i] = pack_at(upper, column, depth), b[i] = pack_at(lower, column, depth);
                right[i] = pack_at(weights, column, depth);
            }
#pragma unroll
            for (int i = 0; i < 2 * batch; i++) {
                const uint32 *x = a[i / 2].parts + i % 2 * 2, *y = b[i / 2].parts + i % 2 * 2;
                multiply<T>(sums, {x[0], y[0], x[1], y[1]}, right[i / 2], i % 2);
            }
        }
    }

    // Thread 4l + i adds up sum i of lane l of each warp.
    static void run(const Params& p) {
        Layer layer = p.layers[0];
#pragma unroll
        for (int i = 1; i < Layers; i++)
            if (blockIdx.x >= p.layers[i].first_block) layer = p.layers[i];
        uint32 bands = (uint32(p.rows) + 15) / 16, block = blockIdx.x - layer.first_block, own = threadIdx.x;
        int top = block % bands * 16, first_output = block / bands * 8;
        int row = top + own / 16 + own / 2 % 2 * 8, output = first_output + own / 4 % 4 * 2 + own % 2;
        bool has_result = own < 16 * 8 && row < p.rows && output < layer.outputs;
        T bias = has_result && layer.bias ? load<T>(layer.bias, output)[0] : T(0.0f);

        __shared__ Pack<float, 4> parts[Warps][32];
        Pack<float, 4> sums = {};
        add(sums.items, p, layer, top, first_output);
        parts[own / 32][own % 32] = sums;
        __syncthreads();
        if (!has_result) return;
        float total = float(bias);
#pragma unroll
        for (int warp = 0; warp < Warps; warp++) total += parts[warp][own / 4][own % 4];
        store(layer.out, row * layer.outputs + output, Pack<T, 1>{T(Activation{}(total))});
    }
};
