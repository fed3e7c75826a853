// Counts dense values in equal bins. A fixed grid strides over them, and bandwidth is the limit.
#pragma once

#include "sort/keys.cuh"
#include "warp.cuh"

namespace sorting {

template <class T, int Threads, int Packs>
struct Sweep {
    static constexpr int width = 16 / sizeof(T);
    int64 base, size;

    template <class Visit>
    void visit(Visit visit) const {
        int64 round = Threads * Packs * width, start = blockIdx.x * round;
        for (; start + round <= size; start += gridDim.x * round) {
            Pack<T, width> packs[Packs];
#pragma unroll
            for (int i = 0; i < Packs; i++) packs[i] = load<T, width>(base, start + (i * Threads + threadIdx.x) * width);
#pragma unroll
            for (int i = 0; i < Packs * width; i++) visit(packs[i / width][i % width]);
        }
        for (int64 at = start + threadIdx.x; at < size; at += Threads) visit(global<T>(base)[at]);
    }
};

// A NaN makes it infinite.
template <class T>
struct Range {
    T low, high;

    static Range empty() { return {infinity<T>(), -infinity<T>()}; }
    void add(T least, T most) { low = fmin(low, least), high = most == most ? fmax(high, most) : infinity<T>(); }

    template <int Threads>
    Range of_block() const {
        auto larger = [](T a, T b) { return fmax(a, b); };
        T least = -fold_lanes<Threads>(-low, larger);
        return {least, fold_lanes<Threads>(high, larger)};
    }
};

// The range of each block's values.
template <class T, int Threads, int Packs>
struct Ranges {
    static constexpr int threads = Threads;

    struct Params {
        Sweep<T, Threads, Packs> values;
        int64 ranges;
    };

    static void run(const Params& p) {
        auto range = Range<T>::empty();
        p.values.visit([&](T x) { range.add(x, x); });
        range = range.template of_block<Threads>();
        if (threadIdx.x == 0) global<Range<T>>(p.ranges)[blockIdx.x] = range;
    }
};

// A block first counts in shared memory, unless `OwnBins` is 0.
template <class T, int Threads, int Packs, int OwnBins>
struct Histogram {
    static constexpr int threads = Threads;

    struct Params {
        Sweep<T, Threads, Packs> values;
        double low, high;
        int64 ranges, status;  // If not null, `Ranges` on the same grid has found the limits.
        int64 bins, counts;
    };

    static Range<T> limits(const Params& p) {
        if (!p.ranges) return {T(p.low), T(p.high)};
        auto range = Range<T>::empty();
        for (int block = threadIdx.x; block < gridDim.x; block += Threads) {
            Range<T> part = global<Range<T>>(p.ranges)[block];
            range.add(part.low, part.high);
        }
        return range.template of_block<Threads>();
    }

    static void run(const Params& p) {
        __shared__ uint32 own[OwnBins ? OwnBins : 1];
        uint64* counts = global<uint64>(p.counts);
        Range<T> range = limits(p);
        if (range.low == -infinity<T>() || range.high == infinity<T>()) {
            if (blockIdx.x == 0 && threadIdx.x == 0) report(p.status, 1);
            return;
        }
        if (range.low == range.high) range.low -= 1, range.high += 1;
        int bins = p.bins, own_bins = OwnBins ? bins : 0;
        for (int bin = threadIdx.x; bin < own_bins; bin += Threads) own[bin] = 0;
        __syncthreads();
        p.values.visit([&](T x) {
            if (!(range.low <= x && x <= range.high)) return;
            // Where adding 1 changed nothing, the values still belong in the middle.
            T place = (x - range.low) * T(bins) / (range.high - range.low);
            int bin = place == place ? min(uint32(fmin(place, T(bins))), uint32(bins - 1)) : bins / 2;
            if constexpr (OwnBins) atomicAdd(&own[bin], 1u);
            else atomicAdd(&counts[bin], 1ull);
        });
        __syncthreads();
        for (int bin = threadIdx.x; bin < own_bins; bin += Threads)
            if (own[bin]) atomicAdd(&counts[bin], uint64(own[bin]));
    }
};

}  // namespace sorting
