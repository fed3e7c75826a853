// The first k entries of each row, for a small k.
//
// A row is cut into groups of neighbours, and one pass at the speed of memory finds the best key of
// each. The answer lies in the k best groups, and comes no later than the last of their best keys.
// So only those groups are read again, and few of their entries have to be ranked.
#pragma once

#include "sort/keys.cuh"

namespace sorting {

inline float larger_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

template <bool Largest> float better(float a, float b) { return Largest ? larger_or_nan(a, b) : fminf(a, b); }
template <bool Largest, class Pair> Pair better(Pair a, Pair b) { return Largest ? __hmax2_nan(a, b) : __hmin2(a, b); }

// The type in which one instruction compares a word of values, if there is one.
template <class Keys> struct Comparable { using Type = void; };
template <> struct Comparable<FloatKeys<uint32, 0x7f800000>> { using Type = float; };
template <> struct Comparable<FloatKeys<uint16, 0x7f80>> { using Type = __nv_bfloat162; };
template <> struct Comparable<FloatKeys<uint16, 0x7c00>> { using Type = __half2; };

template <class To, class From>
To with_bits(const From& from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <bool Largest, class Keys>
typename Keys::Key best_key(const Keys& keys, uint4 pack) {
    using Raw = typename Keys::Raw;
    using Word = typename Comparable<Keys>::Type;
    if constexpr (same<Word, void>) {
        auto raw = with_bits<Pack<Raw, 16 / sizeof(Raw)>>(pack);
        auto best = Keys::last;
#pragma unroll
        for (int i = 0; i < 16 / sizeof(Raw); i++) best = min(best, keys.key(raw[i]));
        return best;
    } else {
        auto of = [](uint32 a, uint32 b) { return with_bits<uint32>(better<Largest>(with_bits<Word>(a), with_bits<Word>(b))); };
        uint32 best = of(of(pack.x, pack.y), of(pack.z, pack.w));
        return keys.key(Raw(sizeof(Raw) == 2 ? of(best, best >> 16) : best));
    }
}

// One row. Its groups start at multiples of 16 bytes, so the first is short by `skew` elements.
template <class Keys>
struct Groups {
    using Raw = typename Keys::Raw;
    using Key = typename Keys::Key;
    static constexpr int width = 16 / sizeof(Raw);

    const Keys& keys;
    const Raw* row;
    int length, bits, skew;

    Groups(const Unsorted<Keys>& in, int64 number, int bits)
        : keys(in.keys), row(settled(in.row(number))), length(in.length), bits(bits), skew(uint64(row) % 16 / sizeof(Raw)) {}

    int start(int group) const { return (group << bits) - skew; }

    // Four lanes read four groups together, in whole packs. A group has at least four.
    template <bool Largest, int Depth>
    void fold_packs(Key (&best)[4], int group) const {
        auto* packs = settled((const uint4*)(row - skew));
        int size = (1 << bits) / width, lowest = skew > 0, highest = (length + skew) / width - 1;
        int first = group / 4 * 4 * size + group % 4;
#pragma unroll 1
        for (int along = first; along < first + size; along += 4 * Depth) {
            auto place = [&](int i) { return along + i / Depth * size + i % Depth * 4; };
            auto clamped = [&](int i) { return min(max(place(i), lowest), highest); };
            uint4 held[4 * Depth];
#pragma unroll
            for (int i = 0; i < 4 * Depth; i++) held[i] = packs[clamped(i)];
#pragma unroll
            for (int i = 0; i < 4 * Depth; i++) {
                Key key = best_key<Largest>(keys, held[i]);
                if (place(i) == clamped(i)) best[i / Depth] = min(best[i / Depth], key);
            }
        }
    }

    template <bool Largest>
    void fold_packs(Key (&best)[4], int group) const {
        if (1 << bits > 4 * width) fold_packs<Largest, 2>(best, group);
        else fold_packs<Largest, 1>(best, group);
    }

    Key fold_singles(Key best, int from, int to) const {
#pragma unroll 1
        for (int column = from; column < to; column++) best = min(best, keys.key(row[column]));
        return best;
    }

    // The lanes of a warp must ask for 32 groups in a row. One past the end has the last key.
    Key best_of(int group) const {
        Key best[4] = {Keys::last, Keys::last, Keys::last, Keys::last};
        if (same<typename Comparable<Keys>::Type, void> || keys.flip) fold_packs<true>(best, group);
        else fold_packs<false>(best, group);
        auto trade = [&](Key low, Key high, int apart) {
            bool is_high = group & apart;
            return min(is_high ? high : low, __shfl_xor_sync(~0u, is_high ? low : high, apart));
        };
        Key even = trade(best[0], best[2], 2), odd = trade(best[1], best[3], 2), own = trade(even, odd, 1);
        int tail = length - (length + skew) % width;
        if (skew && group == 0) own = fold_singles(own, 0, width - skew);
        return group == (tail + skew) >> bits ? fold_singles(own, tail, length) : own;
    }
};

template <class E>
E sort_lanes(E own) {
#pragma unroll
    for (int half = 1; half < 32; half *= 2) {
        own = pick(own, own.across(2 * half - 1), threadIdx.x & half);
#pragma unroll
        for (int apart = half / 2; apart; apart /= 2) own = pick(own, own.across(apart), threadIdx.x & apart);
    }
    return own;
}

// The entries before `bound` that a warp or a block has met, with room for one for each thread.
// When it is full it keeps the first k, at most half, and the last of those becomes the bound.
template <class E, int Team>
struct Shortlist {
    static constexpr int batch = 8;

    struct Shared {
        E entries[Team];
        int groups[Team / 2];
        int count;
    };

    Shared& shared;
    int k;
    E bound = E::none();
    int count = 0;  // A block has its own in shared memory.

    static int member() { return threadIdx.x % Team; }
    static void sync() { Team == 32 ? __syncwarp() : __syncthreads(); }

    void resize(int size) {
        count = size;
        if (Team > 32 && member() == 0) shared.count = size;
        sync();
    }

    int claim(bool wanted) {
        if constexpr (Team > 32) return wanted ? atomicAdd(&shared.count, 1) : 0;
        uint32 votes = __ballot_sync(~0u, wanted);
        int slot = count + __popc(votes & ((1u << member()) - 1));
        count += __popc(votes);
        return slot;
    }

    // Leaves the first k in order. There must be that many.
    void shorten() {
        int size = min(Team > 32 ? shared.count : count, Team), rank = k;
        E own;
        if (member() < size) {
            own = shared.entries[member()], rank = 0;
#pragma unroll 4
            for (int i = 0; i < size; i++) rank += shared.entries[i] < own;
        }
        sync();
        if (rank < k) shared.entries[rank] = own;
        resize(k);
        bound = pick(bound, shared.entries[k - 1], false);
    }

    void offer(E (&offered)[batch]) {
        while (true) {
            bool is_left = false;
#pragma unroll
            for (int i = 0; i < batch; i++) {
                bool wanted = offered[i] < bound;
                int slot = claim(wanted);
                is_left |= wanted && slot >= Team;
                if (wanted && slot < Team) shared.entries[slot] = offered[i], offered[i] = E::none();
            }
            if constexpr (Team == 32) __syncwarp();
            if (!(Team == 32 ? count > Team : __syncthreads_or(is_left))) return;
            shorten();
        }
    }

    // Stores the result. The first k threads each bring one of the best groups, in order.
    template <class Keys>
    void finish(const Groups<Keys>& groups, E own, E last, const Sorted& out, int64 row) {
        using Raw = typename Keys::Raw;
        if (member() < k) shared.groups[member()] = groups.start(own.place());
        bound = E::of(last.key(), groups.start(last.place() + 1));
        resize(0);
        uint32 last_column = groups.length - 1;
        for (int first = 0; first < k << groups.bits; first += batch * Team) {
            uint32 columns[batch];
            typename Keys::Key raw[batch];
#pragma unroll
            for (int i = 0; i < batch; i++) {
                int at = first + i * Team + member(), group = at >> groups.bits;
                columns[i] = group < k ? shared.groups[group] + (at & ((1 << groups.bits) - 1)) : -1;
                raw[i] = groups.row[min(columns[i], last_column)];
            }
            E offered[batch];
#pragma unroll
            for (int i = 0; i < batch; i++) {
                // A place outside the row gets the last key and place, and so is past any bound.
                bool is_outside = columns[i] > last_column;
                offered[i] = E::of(groups.keys.key(raw[i]) | (is_outside ? Keys::last : 0), is_outside ? ~0u : columns[i]);
            }
            offer(offered);
        }
        shorten();
        if (member() >= k) return;
        E entry = shared.entries[member()];
        int64 at = out.rows.start(row) + member() * out.rows.step;
        global<Raw>(out.values)[at] = groups.keys.value(entry.key(), groups.row + entry.place());
        global<int64>(out.indices)[at] = entry.place();
    }
};

// A warp does it all for a row of up to 32 groups.
template <class Keys, int Threads>
struct BestOfShort {
    static constexpr int threads = Threads;
    using E = ShortEntry<typename Keys::Raw>;
    using List = Shortlist<E, 32>;

    struct Params {
        Unsorted<Keys> in;
        Sorted out;
        int64 rows, group_bits;
    };

    static void run(const Params& p) {
        __shared__ typename List::Shared shared[Threads / 32];
        int64 row = int64(blockIdx.x) * (Threads / 32) + threadIdx.x / 32;
        if (row >= p.rows) return;
        Groups<Keys> groups(p.in, row, p.group_bits);
        List list{shared[threadIdx.x / 32], int(p.out.kept)};
        E own = sort_lanes(E::of(groups.best_of(list.member()), list.member()));
        list.finish(groups, own, own.from(list.k - 1), p.out, row);
    }
};

// The best key of each group of long rows. A warp takes 32 groups, and `groups` is a multiple of that.
template <class Keys, int Threads>
struct GroupBests {
    static constexpr int threads = Threads;

    struct Params {
        Unsorted<Keys> in;
        int64 bests, groups, group_bits, rows;
    };

    static void run(const Params& p) {
        int64 place = int64(blockIdx.x) * Threads + threadIdx.x, row = place / p.groups;
        if (row >= p.rows) return;
        Groups<Keys> groups(p.in, row, p.group_bits);
        global<typename Keys::Raw>(p.bests)[place] = groups.best_of(place - row * p.groups);
    }
};

// A block takes a row whose groups' best keys are known. Latency is the limit.
template <class Keys, int Threads>
struct BestOfLong {
    static constexpr int threads = Threads, warps = Threads / 32;
    using Raw = typename Keys::Raw;
    using E = Entry<Raw, uint32>;
    using List = Shortlist<E, Threads>;

    struct Params {
        Unsorted<Keys> in;
        int64 bests, groups, group_bits;
        Sorted out;
    };

    // An entry with k of these before it, since each warp has its share of k before it.
    static E bound_of(const E (&offered)[List::batch], int k) {
        __shared__ E bounds[warps];
        E best = offered[0];
#pragma unroll
        for (int i = 1; i < List::batch; i++) best = pick(best, offered[i], false);
        best = sort_lanes(best);
        if (threadIdx.x % 32 == (k + warps - 1) / warps) bounds[threadIdx.x / 32] = best;
        __syncthreads();
        E bound = bounds[0];
#pragma unroll
        for (int warp = 1; warp < warps; warp++) bound = pick(bound, bounds[warp], true);
        return bound;
    }

    static void run(const Params& p) {
        __shared__ typename List::Shared shared;
        List list{shared, int(p.out.kept)};
        const Raw* bests = global<Raw>(p.bests) + blockIdx.x * p.groups;
        list.resize(0);
        for (int first = 0, count = p.groups; first < count; first += List::batch * Threads) {
            E offered[List::batch];
#pragma unroll
            for (int i = 0; i < List::batch; i++) {
                int group = first + i * Threads + threadIdx.x;
                E entry = E::of(bests[min(group, count - 1)], group);
                offered[i] = group < count ? entry : E::none();
            }
            list.bound = pick(list.bound, bound_of(offered, list.k), false);
            list.offer(offered);
        }
        list.shorten();
        E own = shared.entries[min(int(threadIdx.x), list.k - 1)], last = shared.entries[list.k - 1];
        __syncthreads();
        list.finish(Groups<Keys>(p.in, blockIdx.x, p.group_bits), own, last, p.out, blockIdx.x);
    }
};

}  // namespace sorting
