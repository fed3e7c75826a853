// One token's attention in full precision, for any strides and head sizes.
//
// A block takes one query head. Its warps take turns at four keys, with a lane for each column. The
// heads of a group each read the cache, so the limit is the bandwidth of L2.
#pragma once

#include "combine.cuh"

template <class T, class Entry>
struct PlainDecode {
    static constexpr int threads = 256, warps = threads / 32, keys = 4, span = 4, columns = 32 * span;

    using Params = Decoding<Entry>;
    using Mine = Split<Entry, 1, keys>;
    using Score = Wide<T>;

    // Offsets into the two caches.
    struct Token {
        bool is_read;
        int64 key, value;
    };

    static Token find(const Mine& mine, int key) {
        const Params& p = mine.p;
        auto page = mine.page_of(key);
        uint32 row = p.table.row_of(key);
        return {mine.reads(key, page), p.key.offset(page, mine.kv_head, row), p.value.offset(page, mine.kv_head, row)};
    }

    static Score read(const Heads& tensor, int64 offset, int64 column) {
        return convert<Score>(load<T>(tensor.base, offset + column * tensor.column)[0]);
    }

    static void multiply_keys(Score (&scores)[keys], const Mine& mine, const Token (&tokens)[keys]) {
        const Params& p = mine.p;
        int64 query = p.query.offset(mine.sequence, mine.head, 0);
#pragma unroll 2
        for (int64 d = threadIdx.x % 32; d < p.depth; d += 32) {
            Score factor = read(p.query, query, d);
#pragma unroll
            for (int k = 0; k < keys; k++) scores[k] += factor * (tokens[k].is_read ? read(p.key, tokens[k].key, d) : 0);
        }
#pragma unroll
        for (int k = 0; k < keys; k++) {
            Score product = fold_lanes<32>(scores[k], Plus{});
            scores[k] = tokens[k].is_read ? product * Score(p.scale) : -infinity<Score>();
        }
    }

    // This warp's keys, for the `span` columns of this lane.
    static Partial<Score> attend(const Mine& mine, int64 left) {
        const Params& p = mine.p;
        Partial<Score> whole;
        for (int start = mine.begin + threadIdx.x / 32 * keys; start < mine.end; start += warps * keys) {
            Token tokens[keys];
            Partial<Score> parts[keys];
            Score scores[keys] = {};
#pragma unroll
            for (int k = 0; k < keys; k++) tokens[k] = find(mine, start + k);
#pragma unroll
            for (int n = 0; n < keys * span; n++)
                if (int64 column = left + 32 * (n % span); tokens[n / span].is_read && column < p.to.depth)
                    parts[n / span].sums[n % span] = read(p.value, tokens[n / span].value, column);
            multiply_keys(scores, mine, tokens);
#pragma unroll
            for (int k = 0; k < keys; k++) parts[k].softmax = {scores[k], 1};
            whole.add(parts);
        }
        return whole;
    }

    static void run(const Params& p) {
        extern __shared__ uint4 memory[];
        auto& results = *(WarpResults<T, warps, 1, columns>*)memory;
        int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        Mine mine(p);
        if (mine.is_idle()) return;
#pragma unroll 1
        for (int64 left = 0; left < p.to.depth; left += columns) {
            Partial<Score> own = attend(mine, left + lane);
            __syncthreads();  // The columns before these may still be being read.
#pragma unroll
            for (int i = 0; i < span; i++) results.sums[warp][0][lane + 32 * i] = own.sums[i];
            if (lane == 0) results.softmaxes[warp][0] = own.softmax;
            results.deliver(mine, left);
        }
    }
};
