// Attention in full precision, for any strides and head sizes, with an online softmax.
//
// A block takes 64 queries and walks the keys 64 at a time. It gives 16 * `Span` columns of the
// output, so wider values take several. Reads of shared memory are the limit.
#pragma once

#include "../warp.cuh"
#include "plain_tiles.cuh"

template <class T, class Mask, int Rank, int Span>
struct PlainAttention : PlainTiles<T, Span> {
    using Tiles = PlainTiles<T, Span>;
    using Tiles::columns, Tiles::own_column, Tiles::own_row, Tiles::side;

    using Params = Problem<Rank>;
    using Mine = Share<T, Mask, Rank, side>;
    using Score = Wide<T>;

    static void run(const Params& p) {
        extern __shared__ uint4 memory[];
        auto& shared = *(typename Tiles::Shared*)memory;
        uint32 slabs = max((p.value_depth + columns - 1) / columns, 1ll);
        int64 left = blockIdx.x % slabs * int64(columns);
        Mine mine(p, blockIdx.x / slabs);
        Score outputs[4][Span] = {};
        RunningSoftmax<Score> softmaxes[4];

        for (int start = mine.begin; start < mine.end; start += side) {
            Score scores[4][4] = {};
            Tiles::multiply(scores, shared, mine.queries(), mine.keys().from(start));
#pragma unroll
            for (int i = 0; i < 4; i++) {
                Score peak = -infinity<Score>();
                auto outlook = mine.outlook(own_row(i), start + own_column(0));
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    scores[i][j] = outlook.adjust(scores[i][j], 16 * j);
                    peak = fmax(peak, scores[i][j]);
                }
                Score shrink = exp(softmaxes[i].raise(fold_lanes<16>(peak, Larger{})));
                softmaxes[i].total *= shrink;
#pragma unroll
                for (Score& score : scores[i]) softmaxes[i].total += score = exp(score - softmaxes[i].origin());
#pragma unroll
                for (int j = 0; j < Span; j++) outputs[i][j] *= shrink;
            }
            Tiles::add_weighted(outputs, shared, scores, mine.values().from(start, left));
        }

#pragma unroll
        for (int i = 0; i < 4; i++) {
            softmaxes[i].total = fold_lanes<16>(softmaxes[i].total, Plus{});
            if (own_row(i) >= mine.count) continue;
            int64 line = mine.first_output + own_row(i) * p.joined;
            if (p.lse && left + own_column(0) == 0) ((Score*)p.lse)[line] = softmaxes[i].peak + log(softmaxes[i].total);
            Tiles::write((T*)p.output + line * p.value_depth, left, p.value_depth, outputs[i], softmaxes[i].normaliser());
        }
    }
};
