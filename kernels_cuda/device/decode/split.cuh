// How the blocks of `decode_attention` share out the keys, by the lengths that they find.
//
// Each group of query heads has a row of slots, with a block in each. The sequences take slots in
// order: one at least, and more in proportion to their lengths. Those that are left over stay idle.
#pragma once

#include "../warp.cuh"
#include "cache.cuh"

// The slots of one sequence.
struct alignas(8) Slots {
    int first, count;
};

// Where results go. A sequence with several slots leaves them unnormalised, for `CombineSplits`.
struct Destination {
    int64 heads, depth, pitch;
    int64 output;     // [sequence][head][depth]
    int64 sums;       // [slot][head][pitch]
    int64 softmaxes;  // [slot][head][2]
    int64 slots;      // [sequence]
};

template <class Entry>
struct Decoding {
    int64 sequences, kv_heads, group, capacity, depth;
    int64 budget;    // The slots to share out, or 0 if every sequence has just one.
    int64 min_keys;  // In a slot that is one of several.
    double scale;
    Heads query, key, value;
    PerSequence lengths;
    PageTable<Entry> table;
    Destination to;
    int64 status;
};

// One block's work: up to `Rows` query heads, against whole steps of `Step` keys. Each warp finds
// this for itself, which takes no barrier.
template <class Entry, int Rows, int Step>
struct Split {
    using Page = typename PageTable<Entry>::Page;

    const Decoding<Entry>& p;
    int slot, sequence;
    Slots slots = {0, 0};
    int kv_head, head, rows;
    int begin, end;

    explicit Split(const Decoding<Entry>& p) : p(p) {
        uint32 bands = (uint32(p.group) + Rows - 1) / Rows, across = uint32(p.kv_heads) * bands;
        uint32 band = blockIdx.x % across % bands;
        slot = blockIdx.x / across;
        kv_head = blockIdx.x % across / bands;
        head = kv_head * int(p.group) + band * Rows;
        rows = min(int(p.group - band * Rows), Rows);
        if (p.budget) find_sequence();
        else sequence = slot, slots = {slot, 1};
        if (is_idle()) return;
        if (p.budget && slot == slots.first && head == 0 && threadIdx.x == 0) ((Slots*)p.to.slots)[sequence] = slots;
        int length = length_of(sequence);
        uint32 steps = (length + Step - 1) / Step, own = slot - slots.first;
        uint32 each = steps / slots.count, longer = steps % slots.count;
        begin = (own * each + min(own, longer)) * Step;
        end = min(int(begin + (each + (own < longer)) * Step), length);
    }

    bool is_idle() const { return slots.count == 0; }

    int length_of(int number) const {
        int64 length = p.lengths[number];
        if (length >= 0 && length <= p.capacity) return length;
        report(p.status, status_of(Fault::Count, length));
        return 0;
    }

    void find_sequence() {
        int lane = threadIdx.x % 32, sequences = p.sequences, taken = 0;
        float total = 0;
#pragma unroll 1
        for (int i = lane; i < sequences; i += 32) total += length_of(i);
        // The half keeps an exact share from being rounded down, and is too little to add a slot.
        float rate = __fdividef(p.budget + 0.5f, fmaxf(fold_lanes<32>(total, Plus{}), 1));
#pragma unroll 1
        for (int first = 0; first < sequences; first += 32) {
            int count = 0;
            if (first + lane < sequences) {
                int length = length_of(first + lane);
                count = max(min(int(length * rate), length / int(p.min_keys)), 1);
            }
            int through = count;
#pragma unroll
            for (int apart = 1; apart < 32; apart *= 2)
                if (int below = __shfl_up_sync(~0u, through, apart); lane >= apart) through += below;
            if (uint32 beyond = __ballot_sync(~0u, taken + through > slot)) {
                int owner = __ffs(beyond) - 1;
                sequence = first + owner;
                slots = {taken + __shfl_sync(~0u, through - count, owner), __shfl_sync(~0u, count, owner)};
                return;
            }
            taken += __shfl_sync(~0u, through, 31);
        }
    }

    // The entries past the end of a sequence may hold anything, and are not read.
    Page page_of(int key) const { return key < end ? p.table.page_of(sequence, key) : 0; }

    // Whether the key, which lies in that page, is to be read.
    bool reads(int key, Page page) const {
        if (key >= end) return false;
        if (!p.table.has(page)) report(p.status, status_of(Fault::PageNumber, page));
        return p.table.has(page);
    }
};
