// The backward of attention is two passes, which work out the weights again and store none.
//
// In each, a block holds rows of two tensors and walks those of two others. By queries, it holds
// queries and the output's gradient, walks keys and values, and sums the queries' gradient. By keys
// it is the reverse, and sums the other two. That makes seven products where one pass has five, but
// nothing is added by atomics, so results repeat.
#pragma once

#include "../../warp.cuh"
#include "../problem.cuh"

template <int Rank>
struct BackwardProblem {
    Problem<Rank> forward;  // Its lse is an input here, and its output is unused.
    PerHead<Rank> output, grad;
    int64 grad_lse, notes;  // The first may be null.
    int64 results[2];       // The gradients of what is held, for each of the queries' heads.
};

// A query's weight is `share * exp(score - origin)`. The share is 1 but for the rounding of the
// origin, which swallows the whole sum in a row that a mask has lowered by 1e38.
template <class Score>
struct Note {
    Score origin, share;
    Score mean;  // Of the weights' gradients, by weight. A score's gradient is measured from it.
};

// What the pass by queries leaves for the pass by keys.
template <class Score>
struct alignas(16) Notes {
    static constexpr int count = 64;
    Score origins[count], shares[count], means[count];

    Note<Score> operator[](int i) const { return {origins[i], shares[i], means[i]}; }
};

// One block's part: it holds `Rows` rows from `top`, and walks the others from `begin` to `end`.
template <class T, class Mask, int Rank, bool ByKeys, int Rows>
struct Pass {
    using Element = T;
    using Score = Wide<T>;
    static constexpr bool by_keys = ByKeys;

    const BackwardProblem<Rank>& p;
    uint32 matrix;
    Share<T, Mask, Rank, 1 << 29> head;  // Every query of it.
    int top, begin, end;

    static int extent(const Problem<Rank>& p) { return ByKeys ? p.keys : p.queries; }
    static uint32 tiles(const Problem<Rank>& p) { return (uint32(extent(p)) + Rows - 1) / Rows; }

    // Under a causal mask the last queries, and the first keys, have the most work.
    Pass(const BackwardProblem<Rank>& p, uint32 block) : p(p), matrix(block / tiles(p.forward)), head(p.forward, matrix, 0) {
        uint32 tile = block % tiles(p.forward);
        int before = p.forward.before, after = p.forward.after;
        top = (ByKeys ? tile : tiles(p.forward) - 1 - tile) * Rows;
        int bottom = min(top + Rows, ByKeys ? head.end : head.count);
        if constexpr (ByKeys) {
            begin = max(top - after - head.position, 0) & -Notes<Score>::count;
            end = top < bottom ? min(bottom + before - head.position, head.count) : 0;
        } else {
            begin = max(top + head.position - before, 0);
            end = min(bottom + head.position + after, head.end);
        }
    }

    // Side 0 is the queries or the keys, and side 1 is the output's gradient or the values.
    Lines<T> held(int side) const { return lines(ByKeys, side).from(top); }
    Lines<T> walked(int side, int start) const { return lines(!ByKeys, side).until(end).from(start); }

    // Whether each of so many held rows meets each of so many walked ones, the mask aside.
    bool meets_all(int row, int rows, int start, int steps) const {
        int first = ByKeys ? start : row, last = first + (ByKeys ? steps : rows) - 1;
        int low = ByKeys ? row : start, high = low + (ByKeys ? rows : steps);
        return low >= max(head.position + last - int(p.forward.before), 0) &&
               high <= min(head.position + first + 1 + int(p.forward.after), head.end);
    }

    // So many neighbouring threads work it out together, `Width` elements at a time. A query that
    // does not exist, or sees nothing, gets weights of 0.
    template <int Lanes, int Width>
    Note<Score> first_note(int query) const {
        bool exists = query < head.count;
        Lines<T> output = of(p.output).from(query), grad = of(p.grad).from(query);
        Score mean = 0;
        for (int64 d = threadIdx.x % Lanes * Width; exists && d < grad.width; d += Lanes * Width) {
            auto a = load<T, Width>(int64(output.start), d * output.column);
            auto b = load<T, Width>(int64(grad.start), d * grad.column);
#pragma unroll
            for (int i = 0; i < Width; i++) mean += convert<Score>(a[i]) * convert<Score>(b[i]);
        }
        mean = fold_lanes<Lanes>(mean, Plus{});
        Score lse = exists ? load<Score>(p.forward.lse, head.first_output + query)[0] : -infinity<Score>();
        if (lse == -infinity<Score>()) return {infinity<Score>(), 1, 0};
        return {lse, 1, p.grad_lse ? mean - load<Score>(p.grad_lse, head.first_output + query)[0] : mean};
    }

    // Those of the queries around this one.
    Notes<Score>* notes(int query) const {
        constexpr int count = Notes<Score>::count;
        return (Notes<Score>*)p.notes + int64(matrix) * ((head.count + count - 1) / count) + query / count;
    }

    void leave(int query, const Note<Score>& note) const {
        int i = query % Notes<Score>::count;
        if (query - i >= head.count) return;
        Notes<Score>& all = *notes(query);
        all.origins[i] = note.origin, all.shares[i] = note.share, all.means[i] = note.mean;
    }

    int64 width(int side) const { return side ? p.forward.value_depth : p.forward.depth; }
    bool exists(int row) const { return row < extent(p.forward); }
    T* result(int side, int row) const {
        return (T*)p.results[side] + (int64(matrix) * extent(p.forward) + row) * width(side);
    }

private:
    Lines<T> lines(bool of_keys, int side) const {
        return of_keys ? (side ? head.values() : head.keys()) : (side ? of(p.grad) : head.queries());
    }

    Lines<T> of(const PerHead<Rank>& tensor) const {
        Site<Rank, int64> sequence(matrix / uint32(p.forward.heads), p.forward.outer);
        const T* start = tensor.template find<T>(sequence, matrix % uint32(p.forward.heads));
        return {start, tensor.row, tensor.column, head.count, p.forward.value_depth};
    }
};
