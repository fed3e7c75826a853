// What the attention kernels are given, and which keys each query sees.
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
    int64 output, joined;  // So many heads take turns in the rows of the output.
    int64 lse, status;

    // A matrix's sequence and head in a tensor map, where a dimension that is broadcast has size 1.
    int2 in_map(const PerHead<1>& tensor, uint32 matrix) const {
        int sequence = matrix / uint32(heads), head = matrix % uint32(heads) / uint32(tensor.group);
        return {tensor.outer[0] ? sequence : 0, tensor.head ? head : 0};
    }
};

// So many rows of a matrix, each of so many elements.
template <class T>
struct Lines {
    const T* start;
    int64 row, column;
    int count;
    int64 width;

    Lines from(int first, int64 left = 0) const {
        return {start + first * row + left * column, row, column, count - first, width - left};
    }

    Lines until(int end) const { return {start, row, column, end, width}; }
};

// What one query makes of a run of keys, which are counted from its start.
template <class Mask, class Score>
struct Outlook {
    int low, high;
    Score scale, slope, ahead;  // The last is how far the run starts past the query.
    const Mask* mask;
    int64 step;

    bool sees(int key) const { return low <= key && key < high; }

    // A product of the query and a key, scaled and with every bias and mask applied.
    Score adjust(Score product, int key) const {
        Mask entry = Mask();
        if constexpr (!same<Mask, NoMask>)
            if (sees(key)) entry = mask[key * step];
        return sees(key) ? biased(product, key, entry) : -infinity<Score>();
    }

    // The same for a key that it sees, given the mask's entry.
    Score biased(Score product, int key, Mask entry) const {
        Score score = product * scale + slope * (ahead + key);
        if constexpr (same<Mask, NoMask>) return score;
        else if constexpr (same<Mask, bool>) return entry ? score : -infinity<Score>();
        else return score + convert<Score>(entry);
    }

    Pack<Mask, 2> pair(int key) const {
        if constexpr (same<Mask, NoMask>) return {};
        else return load<Mask, 2>(int64(mask), key);
    }
};

// Some queries of one head. It is plain data, which one thread can work out for the rest.
template <class Mask, class Score>
struct Queries {
    const Mask* mask;
    Score slope;
    int64 first_output;  // The output row of the first query.
    int first, count;
    int position;    // Where the first of them stands among the keys.
    int begin, end;  // The keys that any of them sees.
};

// One block's share of the problem: a tile of up to `Rows` queries.
template <class T, class Mask, int Rank, int Rows>
struct Share : Queries<Mask, Wide<T>> {
    using Score = Wide<T>;
    using Base = Queries<Mask, Score>;
    using Base::begin, Base::count, Base::end, Base::first, Base::first_output, Base::mask, Base::position, Base::slope;

    const Problem<Rank>& p;
    const T *query, *key, *value;

    static uint32 tiles(const Problem<Rank>& p) { return (uint32(p.queries) + Rows - 1) / Rows; }

    Share(const Problem<Rank>& p, const Base& queries) : Base(queries), p(p) {}

    // Under a causal mask the last queries have the most work, so they start first.
    Share(const Problem<Rank>& p, uint32 block) : Share(p, block / tiles(p), tiles(p) - 1 - block % tiles(p)) {}

    Share(const Problem<Rank>& p, uint32 matrix, uint32 tile) : p(p) {
        first = tile * Rows;
        count = min(int(p.queries) - first, Rows);
        first_output = (matrix / uint32(p.joined) * p.queries + first) * p.joined + matrix % uint32(p.joined);
        Site<Rank, int64> sequence(matrix / uint32(p.heads), p.outer);
        int head = matrix % uint32(p.heads);
        query = p.query.template find<T>(sequence, head) + first * p.query.row;
        key = p.key.template find<T>(sequence, head);
        value = p.value.template find<T>(sequence, head);
        if constexpr (!same<Mask, NoMask>) mask = p.mask.template find<Mask>(sequence, head) + first * p.mask.row;
        slope = p.slopes.base ? *p.slopes.template find<Score>(sequence, head) : 0;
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

    Lines<T> queries() const { return {query, p.query.row, p.query.column, count, p.depth}; }
    Lines<T> keys() const { return {key, p.key.row, p.key.column, end, p.depth}; }
    Lines<T> values() const { return {value, p.value.row, p.value.column, end, p.value_depth}; }

    // Whether every query sees all of these keys, the mask aside.
    bool sees_all(int start, int keys) const {
        return start >= max(position + count - 1 - int(p.before), 0) &&
               start + keys <= min(position + 1 + int(p.after), end);
    }

    // Whether each row of the mask, from there on, can be read two entries at a time.
    bool has_aligned_pairs(int start) const {
        if constexpr (same<Mask, NoMask>) return true;
        else return p.mask.column == 1 && p.mask.row % 2 == 0 && uint64(mask + start) % (2 * sizeof(Mask)) == 0;
    }

    // A row past the last query repeats it.
    Outlook<Mask, Score> outlook(int row, int start) const {
        row = min(row, count - 1);
        int own = position + row;
        int low = max(own - int(p.before), 0), high = min(own + 1 + int(p.after), end);
        const Mask* line = nullptr;
        if constexpr (!same<Mask, NoMask>) {
            line = mask + row * p.mask.row + start * p.mask.column;
            __builtin_assume(__isGlobal(line));
        }
        return {low - start, high - start, Score(p.scale), slope, Score(start - own), line, p.mask.column};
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
