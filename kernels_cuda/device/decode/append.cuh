// Writes new tokens into both caches, or nothing at all if any of them has no place there.
#pragma once

#include "cache.cuh"

template <class Entry>
struct Room {
    int64 sequences, tokens, pages, capacity;  // `pages` is the most that a sequence's tokens reach.
    PerSequence offsets;
    PageTable<Entry> table;
    int64 status;
    int64 verdict;  // Where `CheckRoom` has left its answer, or null.

    // The status for the offset of a sequence, and for one of the pages after that.
    int64 fault_at(int64 sequence, int64 number) const {
        int64 offset = offsets[sequence];
        if (offset < 0 || offset > capacity - tokens) return status_of(Fault::Count, offset);
        if (!tokens) return 0;
        auto page = table.page_of(sequence, offset + min(number * table.page_size, tokens - 1));
        return table.has(page) ? 0 : status_of(Fault::PageNumber, page);
    }

    // The whole block calls it.
    bool is_lacking() const {
        int64 fault = 0;
#pragma unroll 1
        for (int64 i = threadIdx.x; i < sequences * pages && !fault; i += blockDim.x) fault = fault_at(i / pages, i % pages);
        if (fault) report(status, fault);
        return __syncthreads_or(fault != 0);
    }
};

template <class Entry>
struct CheckRoom {
    static constexpr int threads = 256;
    using Params = Room<Entry>;

    static void run(const Params& room) {
        bool is_lacking = room.is_lacking();
        if (threadIdx.x == 0) *(int32*)room.verdict = is_lacking;
    }
};

// A thread moves a pack of a key and the same of its value. For a step of decoding latency is the
// limit, so every block checks the room itself, while those packs are on their way.
template <class T, int Width, class Entry, class Index>
struct Append {
    static constexpr int threads = 256;

    struct Params {
        Room<Entry> room;
        int64 packs, sizes[4], depths[2];
        Heads caches[2], sources[2];
    };

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x;
        bool is_inside = place < Index(p.packs);
        Site<4, Index> site = {};
        if (is_inside) site = Site<4, Index>(place, p.sizes);
        int64 sequence = site.at[0], head = site.at[1], column = int64(site.at[3]) * Width;
        Pack<T, Width> packs[2];
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (const Heads& from = p.sources[i]; is_inside && column < p.depths[i])
                packs[i] = load<T, Width>(from.base, from.offset(sequence, head, site.at[2]) + column * from.column);

        const Room<Entry>& room = p.room;
        if ((room.verdict ? load<int32>(room.verdict, 0)[0] : room.is_lacking()) || !is_inside) return;
        uint32 token = room.offsets[sequence] + site.at[2], row = room.table.row_of(token);
        int64 page = room.table.page_of(sequence, token);
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (const Heads& to = p.caches[i]; column < p.depths[i])
                store(to.base, to.offset(page, head, row) + column * to.column, packs[i]);
    }
};
