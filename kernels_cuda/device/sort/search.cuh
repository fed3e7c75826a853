// Binary searches in dense, sorted rows. Scattered loads are the limit.
#pragma once

#include "sort/keys.cuh"

namespace sorting {

// A row is searched as if its last value went on for ever, so all threads take the same steps.
template <class Keys, class Index, class Out>
struct Search {
    using Raw = typename Keys::Raw;
    using Key = typename Keys::Key;
    Keys keys;
    int64 sequence, length, is_right;
    int64 sought, each, out;

    Key key_at(Index row, Index place) const {
        return keys.key(global<Raw>(sequence)[row * Index(length) + min(place, Index(length) - 1)]);
    }

    Key wanted(Index at) const { return keys.key(global<Raw>(sought)[at]); }
    bool precedes(Key key, Key wanted) const { return is_right ? key <= wanted : key < wanted; }
    void store(Index at, Index place) const { global<Out>(out)[at] = min(place, Index(length)); }

    // Each answer is one of the `choices` places from `places` on.
    template <int Items>
    void bisect(Index row, const Key (&wanted)[Items], Index (&places)[Items], Index choices) const {
        for (; choices > 1; choices -= choices / 2) {
#pragma unroll
            for (int i = 0; i < Items; i++)
                places[i] += precedes(key_at(row, places[i] + choices / 2 - 1), wanted[i]) ? choices / 2 : 0;
        }
    }
};

// A thread takes one value. It suits rows in which few are sought.
template <class Keys, class Index, class Out, int Threads>
struct SearchEach {
    static constexpr int threads = Threads;

    struct Params {
        Search<Keys, Index, Out> search;
        int64 count;
    };

    static void run(const Params& p) {
        Index at = Index(blockIdx.x) * Threads + threadIdx.x, places[1] = {0};
        if (at >= p.count) return;
        typename Keys::Key wanted[1] = {p.search.wanted(at)};
        p.search.bisect(at / Index(p.search.each), wanted, places, p.search.length + 1);
        p.search.store(at, places[0]);
    }
};

// A block takes values of one row. The keys that their first steps meet, `segment` apart, are in
// shared memory, a level of the tree after another so that they spread over its banks.
template <class Keys, class Index, class Out, int Threads, int Items, int MaxLevels>
struct SearchTree {
    static constexpr int threads = Threads;
    using Key = typename Keys::Key;

    struct Params {
        Search<Keys, Index, Out> search;
        int64 row_blocks, rounds, levels, segment;
    };

    static void run(const Params& p) {
        __shared__ Key tree[1 << MaxLevels];
        auto& search = p.search;
        Index row = blockIdx.x / uint32(p.row_blocks), each = search.each, segment = p.segment;
        int levels = p.levels;
#pragma unroll 4
        for (int node = threadIdx.x + 1; node < 1 << levels; node += Threads) {
            int level = 31 - __clz(node), rank = (2 * (node - (1 << level)) + 1) << (levels - 1 - level);
            tree[node] = search.key_at(row, rank * segment - 1);
        }
        __syncthreads();

        Index share = p.rounds * Threads * Items, start = blockIdx.x % uint32(p.row_blocks) * share;
        for (Index first = start + threadIdx.x; first < min(start + share, each); first += Threads * Items) {
            Key wanted[Items];
            Index places[Items];
#pragma unroll
            for (int i = 0; i < Items; i++) {
                wanted[i] = search.wanted(row * each + min(first + i * Threads, each - 1));
                places[i] = 1;
            }
            for (int level = 0; level < levels; level++) {
#pragma unroll
                for (int i = 0; i < Items; i++) places[i] = 2 * places[i] + search.precedes(tree[places[i]], wanted[i]);
            }
#pragma unroll
            for (int i = 0; i < Items; i++) places[i] = (places[i] - (1 << levels)) * segment;
            search.bisect(row, wanted, places, segment);
#pragma unroll
            for (int i = 0; i < Items; i++)
                if (first + i * Threads < each) search.store(row * each + first + i * Threads, places[i]);
        }
    }
};

// Puts each dense row in the order that `sorter` gives. A thread moves one element.
template <class T, class Sorter, int Threads>
struct Permute {
    static constexpr int threads = Threads;

    struct Params {
        int64 count, length, rows, sorter, out, status;
    };

    static void run(const Params& p) {
        int64 at = int64(blockIdx.x) * Threads + threadIdx.x;
        if (at >= p.count) return;
        int64 place = global<Sorter>(p.sorter)[at];
        if (place < 0 || place >= p.length) report(p.status, place), place = 0;
        global<T>(p.out)[at] = global<T>(p.rows)[at - at % p.length + place];
    }
};

}  // namespace sorting
