// One stable pass of a radix sort over long rows, which are cut into tiles.
//
// `Count` finds how often each digit occurs, `Offsets` adds those counts up along each row, and
// `Scatter` moves the tiles' entries. No block waits for another. The same kernels find the k-th
// key a byte at a time, from the top, and then move the keys before it to the front.
#pragma once

#include "sort/keys.cuh"

namespace sorting {

constexpr int radix = 256;

template <class T>
T sum_through_lane(T value) {
#pragma unroll
    for (int apart = 1; apart < 32; apart *= 2) {
        T below = __shfl_up_sync(~0u, value, apart);
        if (threadIdx.x % 32 >= apart) value += below;
    }
    return value;
}

// The sum over the lower digits, each of which is a thread's. The whole block must call it.
template <class T>
T sum_below_digit(T value, T (&warps)[radix / 32]) {
    T sum = sum_through_lane(value);
    if (threadIdx.x % 32 == 31 && threadIdx.x < radix) warps[threadIdx.x / 32] = sum;
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < radix / 32 - 1; warp++) sum += warp < threadIdx.x / 32 ? warps[warp] : 0;
    return sum - value;
}

// The lanes in which `bit` is zero or not, as it is in this one.
inline uint32 lanes_that_agree(uint32 bit) {
    // From C++ the compiler tests the bit twice, and takes six instructions for these three.
    uint32 votes;
    asm volatile("{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, -1; @!set mad.lo.s32 %0, %0, %2, %2; }"
                 : "=r"(votes) : "r"(bit), "r"(-1));
    return votes;
}

inline uint32 all_three(uint32 a, uint32 b, uint32 c) {
    asm("lop3.b32 %0, %0, %1, %2, 0x80;" : "+r"(a) : "r"(b), "r"(c));  // After the above, `&` takes two.
    return a;
}

// Only keys that agree with `pivot` in the bits of `mask` are counted.
struct ByByte {
    static constexpr int bits = 8;
    int64 shift, mask;

    uint32 digit(uint32 key, uint32) const { return __byte_perm(key, 0, 0x4440 | uint32(shift) / 8); }
    uint32 digit(uint64 key, uint64) const { return uint32(key >> int(shift)) & 255; }
    template <class Key> bool counts(Key key, Key pivot) const { return !((key ^ pivot) & Key(mask)); }
    bool counts_all() const { return !mask; }
};

// Before the pivot, equal to it, or after it. The last are never kept.
struct BySide {
    static constexpr int bits = 2;
    int64 pivots;

    template <class Key> uint32 digit(Key key, Key pivot) const { return (key >= pivot) + (key > pivot); }
    template <class Key> bool counts(Key key, Key pivot) const { return key <= pivot; }
    bool counts_all() const { return false; }
};

// Each table holds `radix` counts for each of its parts of each row. A span is a run of tiles.
struct Tables {
    int64 tiles, span_tiles, spans;
    int64 before_tile;  // Within its span. It may be null for `Count`.
    int64 in_span, before_span, in_row;
};

// The top bytes of a row's k-th key, and which it is of the keys that have them.
struct Pivot {
    uint64 key, rank;
};

// Adds the byte at `shift`, whose counts the last pass left, to the pivots `known`, if any.
struct Narrowing {
    int64 known, found, shift, k;

    template <class Place>
    uint64 pivot(int64 row, const Place* counts, bool stores) const {
        __shared__ Place warps[radix / 32];
        __shared__ uint64 key;
        Pivot prior = known ? global<Pivot>(known)[row] : Pivot{0, uint64(k)};
        Place count = counts[row * radix + threadIdx.x], below = sum_below_digit(count, warps);
        if (below < prior.rank && prior.rank - below <= count) {
            key = prior.key | uint64(threadIdx.x) << shift;
            if (stores) global<Pivot>(found)[row] = {key, prior.rank - below};
        }
        __syncthreads();
        return key;
    }
};

// Only a row's last tile may not be whole, and has to check each place.
template <int Apart, class Held, int Items, class T>
void read_apart(Held (&held)[Items], const T* first, int valid, bool is_whole) {
    if (is_whole) {
#pragma unroll
        for (int i = 0; i < Items; i++) held[i] = first[i * Apart];
    } else {
#pragma unroll
        for (int i = 0; i < Items; i++) held[i] = i * Apart < valid ? first[i * Apart] : 0;
    }
}

// A pass reads values if it is the first, and otherwise the keys that the last one stored.
template <class Keys>
struct PassInput {
    using Key = typename Keys::Key;
    Unsorted<Keys> from;
    int64 is_first;

    // Gives keys `Apart` apart. Those from `valid` on are the last key, so they stay at the end.
    template <int Apart, int Items>
    void read(Key (&keys)[Items], const typename Keys::Raw* first, int valid, bool is_whole) const {
        read_apart<Apart>(keys, first, valid, is_whole);
        if (is_first) {
#pragma unroll
            for (int i = 0; i < Items; i++) keys[i] = from.keys.key(keys[i]);
        }
        if (!is_whole) {
#pragma unroll
            for (int i = 0; i < Items; i++) keys[i] = i * Apart < valid ? keys[i] : Keys::last;
        }
    }
};

// A block takes a span. It counts the padding of a last tile too, which comes after every real key
// and so moves none. Memory bandwidth is the limit.
template <class Keys, class Place, class Digits, int Tile>
struct Count {
    static constexpr int threads = radix, items = Tile / threads;
    using Key = typename Keys::Key;

    struct Params {
        PassInput<Keys> in;
        Digits digits;
        Tables tables;
        Narrowing narrowing;
    };

    static void run(const Params& p) {
        __shared__ uint32 counts[radix];
        const Tables& t = p.tables;
        int64 row = blockIdx.x / uint32(t.spans);
        int first = blockIdx.x % uint32(t.spans) * t.span_tiles, end = min(first + t.span_tiles, t.tiles);
        Key pivot = p.narrowing.found ? p.narrowing.pivot(row, global<Place>(t.in_row), first == 0) : 0;
        auto* input = p.in.from.row(row) + threadIdx.x;
        counts[threadIdx.x] = 0;
        for (int tile = first; tile < end; tile++) {
            int64 start = int64(tile) * Tile;
            int valid = min(p.in.from.length - start, int64(Tile));
            Key keys[items];
            p.in.template read<threads>(keys, input + start, valid - threadIdx.x, valid == Tile);
            if (t.before_tile)
                global<Place>(t.before_tile)[(row * t.tiles + tile) * radix + threadIdx.x] = counts[threadIdx.x];
            __syncthreads();
            if (p.digits.counts_all()) {
#pragma unroll
                for (int i = 0; i < items; i++) atomicAdd(&counts[p.digits.digit(keys[i], pivot)], 1u);
            } else {
#pragma unroll
                for (int i = 0; i < items; i++)
                    if (p.digits.counts(keys[i], pivot)) atomicAdd(&counts[p.digits.digit(keys[i], pivot)], 1u);
            }
            __syncthreads();
        }
        global<Place>(t.in_span)[int64(blockIdx.x) * radix + threadIdx.x] = counts[threadIdx.x];
    }
};

// A block takes a sector's worth of one row's digits, and each thread a run of spans. Latency is
// the limit.
template <class Place>
struct Offsets {
    static constexpr int threads = 256, digits = 8, runs = threads / digits;
    using Params = Tables;

    static void run(const Params& p) {
        __shared__ Place sums[runs][digits];
        int run = threadIdx.x / digits, own = threadIdx.x % digits;
        int64 counter = int64(blockIdx.x) * digits + own, start = counter / radix * p.spans * radix + counter % radix;
        const Place* __restrict__ counts = global<Place>(p.in_span) + start;
        Place* __restrict__ before = global<Place>(p.before_span) + start;
        int each = (p.spans + runs - 1) / runs, first = run * each, end = min(first + each, int(p.spans));
        Place in_run = 0, sum = 0;
#pragma unroll 16
        for (int span = first; span < end; span++) in_run += counts[span * radix];
        sums[run][own] = in_run;
        __syncthreads();
#pragma unroll
        for (int other = 0; other < runs; other++) sum += other < run ? sums[other][own] : 0;
        if (run == runs - 1) global<Place>(p.in_row)[counter] = sum + in_run;
#pragma unroll 8
        for (int span = first; span < end; span++) {
            before[span * radix] = sum;
            sum += counts[span * radix];
        }
    }
};

// A block takes a tile, and a warp a run of it. The tile is put in order in shared memory, so that
// the entries of a digit are stored together. Ranking and memory bandwidth limit it about equally.
template <class Keys, class Place, class Digits, int Threads, int Items>
struct Scatter {
    static constexpr int threads = Threads, warps = Threads / 32, tile_size = Threads * Items;
    using Raw = typename Keys::Raw;
    using Key = typename Keys::Key;
    using E = Entry<Raw, Place>;

    struct Params {
        PassInput<Keys> in;
        Digits digits;
        Tables tables;
        int64 places;  // If null, the entries are still where they began.
        Unsorted<Keys> original;
        int64 to_keys, to_places, kept;  // Dense rows. The first may be null.
        int64 is_last;
    };

    static uint32 lanes_with(uint32 digit) {
        uint32 lanes = ~0u;
#pragma unroll
        for (int bit = 0; bit < Digits::bits; bit += 2)
            lanes = all_three(lanes, lanes_that_agree(digit & 1 << bit), lanes_that_agree(digit & 2 << bit));
        return lanes;
    }

    // Counts a digit of each lane, and gives how many like it the warp had before.
    static uint32 rank(uint32 digit, uint32* counts) {
        uint32 peers = lanes_with(digit), own = 1u << threadIdx.x % 32;
        uint32 before = counts[digit] + __popc(peers & (own - 1));
        __syncwarp();
        if (!(peers & ~(2 * own - 1))) counts[digit] = before + 1;
        __syncwarp();
        return before;
    }

    // Where the tile's first entry with this thread's digit goes.
    static Place destination(const Tables& t, int64 row, uint32 tile) {
        __shared__ Place sums[radix / 32];
        uint32 span = tile / uint32(t.span_tiles);
        Place total = 0, before = 0;
        if (threadIdx.x < radix) {
            total = global<Place>(t.in_row)[row * radix + threadIdx.x];
            before = global<Place>(t.before_tile)[int64(blockIdx.x) * radix + threadIdx.x];
            if (span) before += global<Place>(t.before_span)[(row * t.spans + span) * radix + threadIdx.x];
        }
        return before + sum_below_digit(total, sums);
    }

    // Turns the warps' counts into their starts in the ordered tile, and gives the digit's start.
    static uint32 lay_out(uint32 (&counts)[warps][radix]) {
        __shared__ uint32 sums[radix / 32];
        uint32 total = 0;
        if (threadIdx.x < radix) {
#pragma unroll
            for (int warp = 0; warp < warps; warp++) total += counts[warp][threadIdx.x];
        }
        uint32 start = sum_below_digit(total, sums), next = start;
        if (threadIdx.x < radix) {
#pragma unroll
            for (int warp = 0; warp < warps; warp++) {
                uint32 count = counts[warp][threadIdx.x];
                counts[warp][threadIdx.x] = next;
                next += count;
            }
        }
        return start;
    }

    // The padding of a last tile goes past the end of the row, so it is not kept.
    template <bool Values, class Index>
    static void write(const Params& p, const E* ordered, const Place* moves, int64 row, Key pivot) {
        Raw* keys = settled(global<Raw>(p.to_keys) + row * p.kept);
        Index* places = settled(global<Index>(p.to_places) + row * p.kept);
        const Raw* original = Values ? settled(p.original.row(row)) : nullptr;
        Place kept = p.kept, keys_kept = p.to_keys ? kept : 0;
#pragma unroll
        for (int i = 0; i < Items; i++) {
            E entry = ordered[i * Threads + threadIdx.x];
            Place to = moves[p.digits.digit(entry.key(), pivot)] + i * Threads + threadIdx.x;
            if (to < kept) places[to] = entry.place();
            if constexpr (Values) {
                if (to < keys_kept) keys[to] = p.original.keys.value(entry.key(), original + entry.place());
            } else {
                if (to < kept) keys[to] = entry.key();
            }
        }
    }

    static void run(const Params& p) {
        extern __shared__ uint4 shared[];
        __shared__ uint32 counts[warps][radix];
        __shared__ Place moves[radix];
        E* ordered = (E*)shared;
        int64 row = blockIdx.x / uint32(p.tables.tiles), length = p.in.from.length;
        uint32 tile = blockIdx.x % uint32(p.tables.tiles), *own = counts[threadIdx.x / 32];
        int lane = threadIdx.x % 32, first = threadIdx.x / 32 * (32 * Items) + lane;
        int64 start = int64(tile) * tile_size;
        int valid = min(length - start, int64(tile_size));
        Key pivot = 0;
        if constexpr (same<Digits, BySide>) pivot = global<Pivot>(p.digits.pivots)[row].key;

        Key keys[Items];
        p.in.template read<32>(keys, p.in.from.row(row) + start + first, valid - first, valid == tile_size);
#pragma unroll
        for (int i = 0; i < radix / 32; i++) own[i * 32 + lane] = 0;
        Place to = destination(p.tables, row, tile);
        uint32 ranks[Items];
#pragma unroll
        for (int i = 0; i < Items; i++) ranks[i] = rank(p.digits.digit(keys[i], pivot), own);

        Place places[Items];
        if (p.places) {
            read_apart<32>(places, global<Place>(p.places) + row * length + start + first, valid - first, valid == tile_size);
        } else {
#pragma unroll
            for (int i = 0; i < Items; i++) places[i] = Place(start) + first + i * 32;
        }
        __syncthreads();
        uint32 from = lay_out(counts);
        if (threadIdx.x < radix) moves[threadIdx.x] = to - from;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < Items; i++)
            ordered[own[p.digits.digit(keys[i], pivot)] + ranks[i]] = E::of(keys[i], places[i]);
        __syncthreads();

        if constexpr (same<Digits, BySide>) write<true, Place>(p, ordered, moves, row, pivot);
        else if (p.is_last) write<true, int64>(p, ordered, moves, row, pivot);
        else write<false, Place>(p, ordered, moves, row, pivot);
    }
};

}  // namespace sorting
