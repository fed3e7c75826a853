// What both attention kernels are given, and which keys each query sees.
#pragma once

#include "../memory.cuh"

struct NoMask {};

// One matrix for each head of each sequence. `group` neighbouring heads share theirs.
template <int Rank>
struct PerHead {
    int64 base, outer[Rank], head, group, row, column;

    template <class T>
    const T* find(const Site<Rank, int64>& sequence, int number) const {
        const T* start = (const T*)base + sequence.offset(outer) + number / int(group) * head;
        __builtin_assume(__isGlobal(start));
        return start;
    }
};

template <int Rank>
struct Problem {
    int64 outer[Rank], heads;
    int64 queries, keys, depth, value_depth;
    int64 before, after, bottom_right, long_lengths;
    double scale;
    PerHead<Rank> query, key, value, mask, lengths, slopes;  // The last three may be null.
    int64 output, lse, status;
};

// One block's share of the problem: up to `Queries` queries of one head.
template <class T, class Mask, int Rank, int Queries>
struct Share {
    using Score = Wide<T>;

    const Problem<Rank>& p;
    const T *query, *key, *value;
    const Mask* mask;
    Score slope = 0;
    int64 first_output;  // The output row of the first query.
    int first, count;    // The queries.
    int position;        // Where the first of them stands among the keys.
    int begin, end;      // The keys that any of them sees.

    Share(const Problem<Rank>& p, uint32 block) : p(p) {
        uint32 tiles = (uint32(p.queries) + Queries - 1) / Queries, matrix = block / tiles;
        // Under a causal mask the last queries have the most work, so they start first.
        first = (tiles - 1 - block % tiles) * Queries;
        count = min(int(p.queries) - first, Queries);
        first_output = matrix * p.queries + first;
        Site<Rank, int64> sequence(matrix / uint32(p.heads), p.outer);
        int head = matrix % uint32(p.heads);
        query = p.query.template find<T>(sequence, head) + first * p.query.row;
        key = p.key.template find<T>(sequence, head);
        value = p.value.template find<T>(sequence, head);
        if constexpr (!same<Mask, NoMask>) mask = p.mask.template find<Mask>(sequence, head) + first * p.mask.row;
        if (p.slopes.base) slope = *p.slopes.template find<Score>(sequence, head);
        int keys = p.lengths.base ? length_of(sequence, head) : p.keys;
        position = first + (p.bottom_right ? keys - int(p.queries) : 0);
        begin = max(position - int(p.before), 0);
        end = min(position + count + int(p.after), keys);
    }

    int length_of(const Site<Rank, int64>& sequence, int head) const {
        int64 length = p.long_lengths ? *p.lengths.template find<int64>(sequence, head)
                                      : *p.lengths.template find<int32>(sequence, head);
        if (length >= 0 && length <= p.keys) return length;
        if (threadIdx.x == 0) report(p.status, length);
        return 0;
    }

    // Whether every query sees all of these keys, the mask aside.
    bool sees_all(int start, int keys) const {
        return start + keys <= end && start + keys - 1 <= position + int(p.after) &&
               start >= position + count - 1 - int(p.before);
    }

    bool sees(int row, int column) const {
        int ahead = column - position - row;
        return column < end && ahead <= int(p.after) && -ahead <= int(p.before);
    }

    // A product of a query and a key, scaled and with every bias and mask applied.
    Score adjust(Score product, int row, int column) const {
        if (row >= count || !sees(row, column)) return -infinity<Score>();
        Score score = product * Score(p.scale) + slope * (column - position - row);
        if constexpr (same<Mask, NoMask>) {
            return score;
        } else {
            Mask entry = mask[row * p.mask.row + column * p.mask.column];
            if constexpr (same<Mask, bool>) return entry ? score : -infinity<Score>();
            else return score + convert<Score>(entry);
        }
    }
};

// The running softmax of one row: its largest score so far, and the sum of weights against that.
template <class Score>
struct RunningSoftmax {
    Score peak = -infinity<Score>();
    Score total = 0;

    // What scores are measured from. A row that has seen nothing must not give inf - inf.
    Score origin() const { return peak == -infinity<Score>() ? 0 : peak; }

    // Takes in a new peak, and gives the old one's distance below it.
    Score raise(Score candidate) {
        Score old = peak;
        peak = fmax(peak, candidate);
        return old - origin();
    }

    Score normaliser() const { return total == 0 ? 0 : 1 / total; }
};
