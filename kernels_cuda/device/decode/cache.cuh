// Where a token of a sequence lies in a key-value cache, with or without pages.
#pragma once

#include "../memory.cuh"

// A tensor of four dimensions. The outer one counts sequences, or else pages.
struct Heads {
    int64 base, outer, head, row, column;

    int64 offset(int64 outer_index, int64 head_index, int64 row_index) const {
        return outer_index * outer + head_index * head + row_index * row;
    }
};

// A length or an offset for each sequence.
struct PerSequence {
    int64 base, stride, is_long;

    int64 operator[](int64 sequence) const {
        return is_long ? load<int64>(base, sequence * stride)[0] : load<int32>(base, sequence * stride)[0];
    }
};

// The lowest bit of a status word says which is at fault, and the rest hold its value.
enum class Fault { Count, PageNumber };

inline int64 status_of(Fault fault, int64 value) {
    constexpr int64 limit = int64(1) << 61;
    return 2 * min(max(value, -limit), limit) + int(fault);
}

// Without a table, each sequence has one page of its own.
struct NoPages {};

template <class Entry>
struct PageTable {
    int64 base, row, column, page_size, pages;

    static constexpr bool is_paged = !same<Entry, NoPages>;
    using Page = If<is_paged, Entry, int64>;

    Page page_of(int64 sequence, uint32 token) const {
        if constexpr (is_paged) return load<Entry>(base, sequence * row + token / uint32(page_size) * column)[0];
        else return sequence;
    }

    uint32 row_of(uint32 token) const { return is_paged ? token % uint32(page_size) : token; }
    bool has(Page page) const { return !is_paged || (page >= 0 && page < pages); }
};
