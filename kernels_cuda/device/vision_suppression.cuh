// Non-maximum suppression, in memory that is linear in the number of boxes.
//
// The boxes are lined up by score, in strips. `FindRivals` compares those within each strip. Then,
// strip by strip, one block decides which are kept, and `Suppress` compares those alone with all
// later boxes. The latency of those launches is the limit, or with very many boxes the arithmetic.
#pragma once

#include "elementwise/arithmetic.cuh"

namespace suppression {

constexpr int strip = 1024, strip_words = strip / 32;

// What the kernels share. A box is known by its place in the order.
struct Line {
    int64 count, order, boxes;
    int64 rivals;   // [strip_words][count]: a bit for each earlier box of its strip that overlaps it.
    int64 dropped;  // A flag for each box that an earlier strip has suppressed.
    int64 winners;  // A bit for each box that the latest strip keeps.
    double threshold;

    template <class T>
    static T area(const Pack<T, 4>& box) { return product(box[2] - box[0], box[3] - box[1]); }

    template <class T>
    bool overlap(const Pack<T, 4>& a, const Pack<T, 4>& b) const {
        T width = fmax(fmin(a[2], b[2]) - fmax(a[0], b[0]), T(0));
        T height = fmax(fmin(a[3], b[3]) - fmax(a[1], b[1]), T(0));
        T shared = product(width, height), limit = threshold;
        // Most pairs are apart, and need no division.
        return (shared > 0 || limit < 0) && shared / (area(a) + area(b) - shared) > limit;
    }

    // Of the boxes from `first` on that have a bit in `others`, those that overlap this one.
    template <class T>
    uint32 overlapping(int box, int first, uint32 others) const {
        auto own = load<T, 4>(boxes, 4 * box);
        uint32 found = 0;
        for (; others; others &= others - 1) {
            int bit = __ffs(others) - 1;
            found |= uint32(overlap(load<T, 4>(boxes, 4 * (first + bit)), own)) << bit;
        }
        return found;
    }
};

// A thread copies a box to its place.
template <class T>
struct LineUp {
    static constexpr int threads = 256;

    struct Params {
        Line line;
        Strided<2> input;
    };

    static void run(const Params& p) {
        int box = blockIdx.x * threads + threadIdx.x;
        if (box >= p.line.count) return;
        int64 row = load<int64>(p.line.order, box)[0] * p.input.strides[0];
        Pack<T, 4> corners;
#pragma unroll
        for (int i = 0; i < 4; i++) corners[i] = load<T>(p.input.base, row + i * p.input.strides[1])[0];
        store(p.line.boxes, 4 * box, corners);
        ((bool*)p.line.dropped)[box] = false;
    }
};

// In these two, a thread compares one box with a word of a strip, which is the same for its block.
struct Pairing {
    static constexpr int threads = 256;
    static int box() { return blockIdx.x / strip_words * threads + threadIdx.x; }
    static int word() { return blockIdx.x % strip_words; }
};

template <class T>
struct FindRivals : Pairing {
    using Params = Line;

    static void run(const Line& line) {
        int own = box(), first = own / strip * strip + 32 * word();
        if (own >= line.count || own < first) return;
        uint32 earlier = own - first < 32 ? (1u << (own - first)) - 1 : ~0u;
        ((uint32*)line.rivals)[word() * line.count + own] = line.overlapping<T>(own, first, earlier);
    }
};

template <class T>
struct Suppress : Pairing {
    struct Params {
        Line line;
        int64 first;
    };

    // Other blocks may be setting the same flag. Missing that costs only time.
    static void run(const Params& p) {
        int own = p.first + strip + box();
        auto* is_dropped = (volatile bool*)p.line.dropped + own;
        uint32 winners = ((const uint32*)p.line.winners)[word()];
        if (own >= p.line.count || *is_dropped) return;
        if (p.line.template overlapping<T>(own, p.first + 32 * word(), winners)) *is_dropped = true;
    }
};

// One block, with a thread for each box of a strip. Its warps decide in turn.
struct Decide {
    static constexpr int threads = strip;
    static constexpr bool lingers = true;

    struct Params {
        Line line;
        int64 first, kept, total;
    };

    // Each round settles at least one more box, since a box depends only on earlier ones.
    static uint32 winners_of_warp(bool is_alive, uint32 rivals) {
        uint32 winners = 0, before;
        do {
            before = winners;
            winners = __ballot_sync(~0u, is_alive && !(rivals & before));
        } while (winners != before);
        return winners;
    }

    static void run(const Params& p) {
        __shared__ uint32 winners[strip_words];
        int box = p.first + threadIdx.x, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        bool is_alive = box < p.line.count && !((const bool*)p.line.dropped)[box];
        int64 rank = p.first ? *(const int64*)p.total : 0;
        uint32 rivals[strip_words];
#pragma unroll
        for (int word = 0; word < strip_words; word++)
            rivals[word] = is_alive && word <= warp ? load<uint32>(p.line.rivals, word * int(p.line.count) + box)[0] : 0;
#pragma unroll
        for (int word = 0; word < strip_words; word++) {
            if (word == warp) {
                uint32 own = winners_of_warp(is_alive, rivals[word]);
                if (lane == 0) ((uint32*)p.line.winners)[word] = winners[word] = own;
            }
            __syncthreads();
            is_alive &= !(rivals[word] & winners[word]);
        }
        rank += __reduce_add_sync(~0u, lane < warp ? __popc(winners[lane]) : 0);
        rank += __popc(winners[warp] & ((1u << lane) - 1));
        if (is_alive) ((int64*)p.kept)[rank] = load<int64>(p.line.order, box)[0];
        if (threadIdx.x == threads - 1) *(int64*)p.total = rank + is_alive;
    }
};

}  // namespace suppression
