// Sparsemax of dense rows: what is left of each value above a threshold, which makes that sum to 1.
//
// The values that reach one guess give the next, (sum - 1) / count. Guesses rise to the threshold
// and stop there after a few steps, so nothing is sorted. Values are measured from the row's peak:
// none is then positive, and no sum cancels.
#pragma once

#include "memory.cuh"
#include "warp.cuh"

namespace sparsemax {

// The values that reach a guess. A NaN reaches any, and so spoils its row.
template <class T>
struct Tally {
    T sum = 0, count = 0;

    void add(T value, T guess) {
        if (!(value < guess)) sum += value, count += 1;
    }
};

// `guess` is at most the threshold. Rows that share barriers go on while `any` of them has to.
template <class T, class TallyAt, class Any>
T threshold_from(T guess, TallyAt tally_at, Any any) {
    auto before = infinity<decltype(tally_at(guess).count)>();
    while (true) {
        auto tally = tally_at(guess);
        bool has_shrunk = tally.count < before;
        if (has_shrunk) guess = (tally.sum - 1) / tally.count, before = tally.count;
        if (!any(has_shrunk)) return guess;
    }
}

struct Excess {
    template <class T>
    T operator()(T x, T peak, T threshold) const {
        T excess = x - peak - threshold;
        return excess < 0 ? 0 : excess;
    }
};

// One thread's part of a run of `length` values, which `lanes` threads share. The rest are -inf.
template <class Stored, int Width, int Items>
struct Part {
    using T = Wide<Stored>;
    static constexpr int packs = Items / Width;
    int length, lane, lanes;
    T values[Items];

    int column(int pack) const { return (pack * lanes + lane) * Width; }

    // Packs past the end read the last again, so that no branch parts the loads.
    Part(int64 base, int64 start, int length, int lane, int lanes) : length(length), lane(lane), lanes(lanes) {
        Pack<Stored, Width> held[packs];
        base += start * sizeof(Stored);
#pragma unroll
        for (int i = 0; i < packs; i++) held[i] = load<Stored, Width>(base, min(column(i), length - Width));
#pragma unroll
        for (int i = 0; i < Items; i++)
            values[i] = column(i / Width) < length ? convert<T>(held[i / Width][i % Width]) : -infinity<T>();
    }

    // A NaN counts as infinite.
    T peak() const {
        T peak = -infinity<T>();
#pragma unroll
        for (int i = 0; i < Items; i++) peak = fmax(peak, fmin(values[i], infinity<T>()));
        return peak;
    }

    void lower(T peak) {
#pragma unroll
        for (int i = 0; i < Items; i++) values[i] -= peak;
    }

    Tally<T> tally(T guess) const {
        Tally<T> tally;
#pragma unroll
        for (int i = 0; i < Items; i++) tally.add(values[i], guess);
        return tally;
    }

    void write(int64 base, int64 start, T threshold) const {
        base += start * sizeof(Stored);
#pragma unroll
        for (int i = 0; i < packs; i++) {
            Pack<Stored, Width> results;
#pragma unroll
            for (int j = 0; j < Width; j++) results[j] = convert<Stored>(Excess{}(values[i * Width + j], T(0), threshold));
            if (column(i) < length) store(base, column(i), results);
        }
    }
};

// A power of two of neighbouring threads keep a row in registers. Bandwidth is the limit for
// float32, and the steps' arithmetic for halves.
template <class Stored, int Width, int Items, int Threads>
struct Held {
    static constexpr int threads = Threads;
    using T = Wide<Stored>;

    struct Params {
        int64 in, out, rows, length, lane_bits;
    };

    template <class Combine>
    static T fold(T value, int lanes, Combine combine) {
        __shared__ T warps[Threads / 32];
        for (int apart = min(lanes, 32) / 2; apart; apart /= 2) value = combine(value, __shfl_xor_sync(~0u, value, apart));
        if (lanes <= 32) return value;
        __syncthreads();  // An earlier fold may still be reading.
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
        __syncthreads();
        value = warps[(threadIdx.x & -lanes) / 32 + (threadIdx.x & (lanes / 32 - 1))];
        for (int apart = lanes / 64; apart; apart /= 2) value = combine(value, __shfl_xor_sync(~0u, value, apart));
        return value;
    }

    static void run(const Params& p) {
        int lanes = 1 << p.lane_bits;
        int64 row = (int64(blockIdx.x) * Threads + threadIdx.x) >> p.lane_bits;
        int64 start = min(row, p.rows - 1) * p.length;
        Part<Stored, Width, Items> part(p.in, start, p.length, threadIdx.x & (lanes - 1), lanes);
        part.lower(fold(part.peak(), lanes, Larger{}));
        auto tally_at = [&](T guess) {
            Tally<T> own = part.tally(guess);
            return Tally<T>{fold(own.sum, lanes, Plus{}), fold(own.count, lanes, Plus{})};
        };
        auto any = [&](bool own) { return lanes > 32 ? __syncthreads_or(own) : __any_sync(~0u, own); };
        T threshold = threshold_from(T(-1), tally_at, any);
        if (row < p.rows) part.write(p.out, start, threshold);
    }
};

// Longer rows are cut into groups, each of which a warp reads.
template <class Stored, int Width, int Items>
struct Grouped {
    int64 in, length, groups, group_peaks;

    Part<Stored, Width, Items> part(int64 row, int64 group) const {
        int64 first = group * (32 * Items);
        return {in, row * length + first, int(min(length - first, int64(32 * Items))), int(threadIdx.x % 32), 32};
    }
};

// Finds the peak of every group. Bandwidth is the limit.
template <class Stored, int Width, int Items, int Threads>
struct GroupPeaks {
    static constexpr int threads = Threads;

    struct Params {
        Grouped<Stored, Width, Items> from;
        int64 count;
    };

    static void run(const Params& p) {
        int64 at = int64(blockIdx.x) * (Threads / 32) + threadIdx.x / 32;
        if (at >= p.count) return;
        auto peak = fold_lanes<32>(p.from.part(at / p.from.groups, at % p.from.groups).peak(), Larger{});
        if (threadIdx.x % 32 == 0) store(p.from.group_peaks, at, Pack<Wide<Stored>, 1>{peak});
    }
};

// A block takes a row. The threshold of the groups' peaks alone is a close first guess, and only
// groups whose peaks reach a guess are read again. Latency is the limit.
template <class Stored, int Items, int Threads>
struct Threshold {
    static constexpr int threads = Threads, warps = Threads / 32;
    using T = Wide<Stored>;

    struct Params {
        Grouped<Stored, 1, Items> from;
        int64 peaks, thresholds;
    };

    static T peak_of(const Params& p, int64 group) {
        return group < p.from.groups ? load<T>(p.from.group_peaks, blockIdx.x * p.from.groups + group)[0] : -infinity<T>();
    }

    // A row may have more values than float32 can count.
    static Tally<double> of_block(Tally<double> own) {
        return {fold_lanes<Threads>(own.sum, Plus{}), fold_lanes<Threads>(own.count, Plus{})};
    }

    static Tally<double> tally_peaks(const Params& p, T peak, T guess) {
        Tally<double> total;
#pragma unroll 4
        for (int64 group = threadIdx.x; group < p.from.groups; group += Threads) total.add(peak_of(p, group) - peak, guess);
        return of_block(total);
    }

    // Neighbouring groups go to different warps, so that all have work in a row of few.
    static Tally<double> tally_values(const Params& p, T peak, T guess) {
        Tally<double> total;
        for (int64 first = threadIdx.x / 32; first < p.from.groups; first += Threads) {
            bool reaches = peak_of(p, first + threadIdx.x % 32 * warps) - peak >= guess;
            for (uint32 left = __ballot_sync(~0u, reaches); left; left &= left - 1) {
                auto part = p.from.part(blockIdx.x, first + (__ffs(left) - 1) * warps);
                part.lower(peak);
                Tally<T> own = part.tally(guess);
                total.sum += own.sum, total.count += own.count;
            }
        }
        return of_block(total);
    }

    static void run(const Params& p) {
        T peak = -infinity<T>();
#pragma unroll 4
        for (int64 group = threadIdx.x; group < p.from.groups; group += Threads) peak = fmax(peak, peak_of(p, group));
        peak = fold_lanes<Threads>(peak, Larger{});
        auto any = [](bool own) { return own; };
        T guess = threshold_from(T(-1), [&](T at) { return tally_peaks(p, peak, at); }, any);
        if (guess == guess) guess = threshold_from(guess, [&](T at) { return tally_values(p, peak, at); }, any);
        if (threadIdx.x) return;
        store(p.peaks, blockIdx.x, Pack<T, 1>{peak});
        store(p.thresholds, blockIdx.x, Pack<T, 1>{guess});
    }
};

}  // namespace sparsemax
