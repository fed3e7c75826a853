// Joins softmaxes over parts of the keys: those of a block's warps, and those of a sequence's slots.
// The order is fixed, so results repeat.
#pragma once

#include "../attention/problem.cuh"
#include "split.cuh"

// Four neighbouring columns of one row's weighted sum of values.
template <class Score>
struct Partial {
    RunningSoftmax<Score> softmax;
    Pack<Score, 4> sums = {};

    template <int Count>
    void add(const Partial (&parts)[Count]) {
        Score peak = -infinity<Score>();
#pragma unroll
        for (const Partial& part : parts) peak = fmax(peak, part.softmax.peak);
        Score shrink = exp(softmax.raise(peak));
        softmax.total *= shrink;
#pragma unroll
        for (int i = 0; i < 4; i++) sums[i] *= shrink;
#pragma unroll
        for (const Partial& part : parts) {
            Score weight = exp(part.softmax.peak - softmax.origin());
            softmax.total += weight * part.softmax.total;
#pragma unroll
            for (int i = 0; i < 4; i++) sums[i] += weight * part.sums[i];
        }
    }

    static Partial left_by(const Destination& to, int64 line, int64 column) {
        Pack<Score, 2> state = load<Score, 2>(to.softmaxes, 2 * line);
        return {{state[0], state[1]}, load<Score, 4>(to.sums, line * to.pitch + column)};
    }

    void leave(const Destination& to, int64 line, int64 column) const {
        store(to.sums, line * to.pitch + column, sums);
        if (column == 0) store(to.softmaxes, 2 * line, Pack<Score, 2>{softmax.peak, softmax.total});
    }

    template <class T>
    void finish(const Destination& to, int64 line, int64 column) const {
        Score normaliser = softmax.normaliser();
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (column + i < to.depth) store(to.output, line * to.depth + column + i, Pack<T, 1>{convert<T>(sums[i] * normaliser)});
    }
};

// What each warp of a block has found, in shared memory. The padding spreads rows over the banks.
template <class T, int Warps, int Rows, int Columns>
struct WarpResults {
    using Score = Wide<T>;

    alignas(16) Score sums[Warps][Rows][Columns + 8];
    RunningSoftmax<Score> softmaxes[Warps][Rows];

    Partial<Score> joined(int row, int column) const {
        Partial<Score> parts[Warps], whole;
#pragma unroll
        for (int w = 0; w < Warps; w++) parts[w] = {softmaxes[w][row], *(const Pack<Score, 4>*)&sums[w][row][column]};
        whole.add(parts);
        return whole;
    }

    // The whole block calls it. `left` is the first of these columns among the output's.
    template <class Mine>
    void deliver(const Mine& mine, int64 left = 0) const {
        const Destination& to = mine.p.to;
        __syncthreads();
#pragma unroll 1
        for (int i = 4 * threadIdx.x; i < mine.rows * Columns; i += 4 * 32 * Warps) {
            int row = i / Columns, column = i % Columns, head = mine.head + row;
            if (left + column >= to.depth) continue;
            Partial<Score> whole = joined(row, column);
            if (mine.slots.count > 1) whole.leave(to, mine.slot * to.heads + head, left + column);
            else whole.template finish<T>(to, mine.sequence * to.heads + head, left + column);
        }
    }
};

// A block takes 128 columns of one head of one sequence, and its warps take turns at the slots.
// Latency is the limit, so a thread has several loads in flight.
template <class T>
struct CombineSplits {
    static constexpr int threads = 256, warps = threads / 32, columns = 128, batch = 5;
    using Score = Wide<T>;
    using Params = Destination;

    static void run(const Params& to) {
        extern __shared__ uint4 memory[];
        auto& results = *(WarpResults<T, warps, 1, columns>*)memory;
        uint32 slabs = (to.depth + columns - 1) / columns, line = blockIdx.x / slabs;
        Slots slots = ((const Slots*)to.slots)[line / uint32(to.heads)];
        if (slots.count == 1) return;
        int warp = threadIdx.x / 32, own = threadIdx.x % 32 * 4, head = line % uint32(to.heads);
        int64 column = blockIdx.x % slabs * int64(columns) + own;
        Partial<Score> mine;
#pragma unroll 1
        for (int first = warp; first < slots.count && column < to.depth; first += batch * warps) {
            Partial<Score> parts[batch];
#pragma unroll
            for (int i = 0; i < batch; i++)
                if (int slot = first + i * warps; slot < slots.count)
                    parts[i] = Partial<Score>::left_by(to, (slots.first + slot) * to.heads + head, column);
            mine.add(parts);
        }
        *(Pack<Score, 4>*)&results.sums[warp][0][own] = mine.sums;
        if (own == 0) results.softmaxes[warp][0] = mine.softmax;
        __syncthreads();
        if (warp == 0 && column < to.depth) results.joined(0, own).template finish<T>(to, line, column);
    }
};
