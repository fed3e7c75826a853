// A pass of attention's backward in full precision, for any strides and head sizes.
//
// A block holds 64 rows and walks the others 64 at a time. It gives 16 * `Span` columns of each
// gradient, so wider heads take several. Reads of shared memory are the limit.
#pragma once

#include "../plain_tiles.cuh"
#include "pass.cuh"

template <class T, class Mask, int Rank, bool ByKeys, int Span>
struct PlainAttentionPass : PlainTiles<T, Span> {
    using Tiles = PlainTiles<T, Span>;
    using Tiles::columns, Tiles::own_column, Tiles::own_row, Tiles::side;

    using Params = BackwardProblem<Rank>;
    using Mine = Pass<T, Mask, Rank, ByKeys, side>;
    using Score = Wide<T>;

    // Turns products into weights, and the weights' gradients into those of the scores.
    static void weigh(Score (&scores)[4][4], Score (&grads)[4][4], const Note<Score> (&notes)[4], const Mine& mine, int start) {
#pragma unroll
        for (int n = 0; n < 16; n++) {
            int i = n / 4, j = n % 4, held = mine.top + own_row(i), walked = start + own_column(j);
            const Note<Score>& note = notes[ByKeys ? j : i];
            auto outlook = mine.head.outlook(ByKeys ? walked : held, ByKeys ? held : walked);
            scores[i][j] = note.share * exp(outlook.adjust(scores[i][j], 0) - note.origin);
            grads[i][j] = scores[i][j] * (grads[i][j] - note.mean);
        }
    }

    static void run(const Params& p) {
        extern __shared__ uint4 memory[];
        auto& shared = *(typename Tiles::Shared*)memory;
        uint32 slabs = max((max(p.forward.depth, ByKeys ? p.forward.value_depth : 0) + columns - 1) / columns, 1ll);
        int64 left = blockIdx.x % slabs * int64(columns);
        Mine mine(p, blockIdx.x / slabs);
        Score sums[2][4][Span] = {}, totals[4] = {};
        Note<Score> notes[4];
#pragma unroll
        for (int i = 0; i < 4 && !ByKeys; i++) notes[i] = mine.template first_note<16, 1>(mine.top + own_row(i));

        for (int start = mine.begin; start < mine.end; start += side) {
            Score scores[4][4] = {}, grads[4][4] = {};
            Tiles::multiply(scores, shared, mine.held(0), mine.walked(0, start));
            Tiles::multiply(grads, shared, mine.held(1), mine.walked(1, start));
#pragma unroll
            for (int j = 0; j < 4 && ByKeys; j++) notes[j] = (*mine.notes(start))[own_column(j)];
            weigh(scores, grads, notes, mine, start);
#pragma unroll
            for (int n = 0; n < 16; n++) totals[n / 4] += scores[n / 4][n % 4];
            Tiles::add_weighted(sums[0], shared, grads, mine.walked(0, start).from(0, left));
            if constexpr (ByKeys) Tiles::add_weighted(sums[1], shared, scores, mine.walked(1, start).from(0, left));
        }

#pragma unroll
        for (int i = 0; i < 4; i++) {
            int row = mine.top + own_row(i);
            Score share = 1;
            if constexpr (!ByKeys) {
                notes[i].share = share = RunningSoftmax<Score>{0, fold_lanes<16>(totals[i], Plus{})}.normaliser();
                if (left + own_column(0) == 0) mine.leave(row, notes[i]);
            }
            if (!mine.exists(row)) continue;
            Tiles::write(mine.result(0, row), left, mine.width(0), sums[0][i], share * Score(p.forward.scale));
            if constexpr (ByKeys) Tiles::write(mine.result(1, row), left, mine.width(1), sums[1][i], 1);
        }
    }
};
