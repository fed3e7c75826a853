// The margin losses, which compare each label of a row with each class that is not one.
//
// A warp takes a row. It holds a tile of classes in registers while it goes through the labels.
// With one label memory bandwidth is the limit, and with several the arithmetic.
#pragma once

#include "memory.cuh"
#include "warp.cuh"

namespace margins {

constexpr int block_threads = 256, items = 8, tile = 32 * items;

struct Problem {
    int64 rows, classes, room, is_listed;  // A row of targets has `room` places.
    Strided<2> input, target;
    double margin;
    int64 is_squared, status;
};

template <class T, class Key>
struct Row {
    using W = Wide<T>;

    const Problem& p;
    int64 row = int64(blockIdx.x) * (block_threads / 32) + threadIdx.x / 32;
    int lane = threadIdx.x % 32;
    int64 labels = 0;

    int64 label(int64 j) const { return load<Key>(p.target.base, row * p.target.strides[0] + j * p.target.strides[1])[0]; }
    int length(int64 first) const { return min(p.classes - first, int64(tile)); }

    W score(int64 first, uint32 further = 0) const {
        auto* start = (const T*)p.input.base + (row * p.input.strides[0] + first * p.input.strides[1]);
        return convert<W>(load<T>(int64(start), further * p.input.strides[1])[0]);
    }

    // The labels end before the first target that is no class.
    void count_labels() {
        uint32 ends = 0;
        while (!ends) {
            int64 j = labels + lane;
            ends = __ballot_sync(~0u, j >= p.room || uint64(label(j)) >= uint64(p.classes));
            labels += ends ? __ffs(ends) - 1 : 32;
        }
        if (labels < p.room && !(p.is_listed && label(labels) == -1)) report(p.status, label(labels));
    }

    // This thread's classes of a tile. Those that are no rivals are -inf, and so exceed nothing.
    Pack<W, items> rivals(int64 first) const {
        Pack<W, items> scores;
        uint32 hidden = 0;
#pragma unroll
        for (int k = 0; k < items; k++) scores[k] = score(first, min(lane + 32 * k, length(first) - 1));
        for (int64 j = 0; j < labels; j++)
            if (uint64 at = label(j) - first; at < tile && at % 32 == lane) hidden |= 1u << at / 32;
#pragma unroll
        for (int k = 0; k < items; k++)
            if (hidden >> k & 1 || lane + 32 * k >= length(first)) scores[k] = -infinity<W>();
        return scores;
    }

    // As in PyTorch, a pair that gives NaN counts for nothing.
    Pack<W, items> excesses(Pack<W, items> rivals, int64 j) const {
        W limit = W(p.margin) - score(label(j));
#pragma unroll
        for (int k = 0; k < items; k++) rivals[k] = fmax(limit + rivals[k], W(0));
        return rivals;
    }
};

template <class T, class Key>
struct Terms {
    using W = Wide<T>;
    static constexpr int threads = block_threads;

    struct Params {
        Problem problem;
        int64 out;
    };

    static void run(const Params& p) {
        Row<T, Key> own{p.problem};
        if (own.row >= p.problem.rows) return;
        own.count_labels();
        W total = 0;
        for (int64 first = 0; first < p.problem.classes; first += tile) {
            auto rivals = own.rivals(first);
            W part = 0;
            for (int64 j = 0; j < own.labels; j++) {
                auto excess = own.excesses(rivals, j);
#pragma unroll
                for (int k = 0; k < items; k++) part += p.problem.is_squared ? excess[k] * excess[k] : excess[k];
            }
            total += part;
        }
        total = fold_lanes<32>(total, Plus{});
        if (own.lane == 0) ((W*)p.out)[own.row] = total / W(p.problem.classes);
    }
};

// A label's slope is known only after the last tile. Until then it grows in `sums`, where one thread
// alone touches it. That uses an atomic only because it need not wait for one.
template <class T, class Key>
struct Slopes {
    using W = Wide<T>;
    static constexpr int threads = block_threads;

    struct Params {
        Problem problem;
        Strided<1> grad;
        int64 sums, out;
    };

    const Row<T, Key>& own;
    W scale, *sums;
    T* out;

    void write_tile(int64 first) const {
        auto rivals = own.rivals(first);
        W slopes[items] = {};
        for (int64 j = 0; j < own.labels; j++) {
            auto excess = own.excesses(rivals, j);
            W total = 0;
#pragma unroll
            for (int k = 0; k < items; k++) {
                W slope = own.p.is_squared ? 2 * excess[k] : W(excess[k] > 0);
                slopes[k] += slope, total += slope;
            }
            total = fold_lanes<32>(total, Plus{});
            if (j % 32 == own.lane) atomicAdd(sums + j, total);
        }
#pragma unroll
        for (int k = 0; k < items; k++)
            if (int c = own.lane + 32 * k; c < own.length(first)) out[first + c] = convert<T>(slopes[k] * scale);
    }

    void write_label(int64 j) const {
        int64 label = own.label(j), repeats = 0;
        for (int64 other = 0; other < own.labels; other++) repeats += own.label(other) == label;
        out[label] = convert<T>(-sums[j] * W(repeats) * scale);
    }

    static void run(const Params& p) {
        const Problem& problem = p.problem;
        Row<T, Key> own{problem};
        if (own.row >= problem.rows) return;
        own.count_labels();
        W scale = load<W>(p.grad.base, own.row * p.grad.strides[0])[0] / W(problem.classes);
        Slopes row{own, scale, (W*)p.sums + own.row * problem.room, (T*)p.out + own.row * problem.classes};
        for (int64 j = own.lane; j < own.labels; j += 32) row.sums[j] = 0;
        for (int64 first = 0; first < problem.classes; first += tile) row.write_tile(first);
        __syncwarp();
        for (int64 j = own.lane; j < own.labels; j += 32) row.write_label(j);
    }
};

}  // namespace margins
