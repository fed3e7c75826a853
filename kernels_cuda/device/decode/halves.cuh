// One token's attention on tensor cores: the query heads of a group are the rows of the products.
//
// The warps of a block take turns at `Keys` keys. Each has its own ring of `Stages` in shared memory,
// which it refills by cp.async, so they meet only at the end. Memory bandwidth is the limit.
#pragma once

#include <baracuda/copy.cuh>

#include "../attention/mma.cuh"
#include "combine.cuh"

// Rows of halves, whose 16-byte pieces are permuted to spread a column over the banks. Unlike
// padding, that keeps each line of 128 bytes whole for cp.async.
template <int Columns>
struct SwizzledRows {
    uint4* pieces;

    // `column` is a multiple of 64, and `piece` one of the 8 from there on.
    uint4* at(uint32 row, int column, uint32 piece) const { return pieces + row * (Columns / 8) + (piece ^ row % 8) + column / 8; }

    // Eight lanes start the copy of one row. Whatever lies past `columns` becomes zero.
    template <class T>
    void fetch(int row, const T* source, int columns) const {
        int piece = threadIdx.x % 8;
#pragma unroll
        for (int column = 0; column < Columns; column += 64)
            baracuda::copy_piece<16>(at(row, column, piece), source + 8 * piece + column, 8 * piece + column < columns ? 16 : 0);
    }

    // 16 x 16 as two right operands, side by side.
    Fragment right(int row, int column) const {
        int lane = threadIdx.x % 32;
        return read<true>(row + lane % 16, column, lane / 16);
    }

    // The same, for the transpose of these rows.
    Fragment right_transposed(int row, int column) const {
        int lane = threadIdx.x % 32;
        return read<false>(row + lane % 8 + lane / 16 * 8, column, lane / 8 % 2);
    }

    // Each lane names the piece that it brings.
    template <bool Transpose>
    Fragment read(int row, int column, int piece) const {
        uint32 own = __cvta_generic_to_shared(at(row, column / 64 * 64, column % 64 / 8 + piece));
        return SharedTile<1, 8>{own}.template read<Transpose>(0, 0);
    }
};

// `Depth` covers both head sizes, which are whole packs of 8.
template <class T, class Entry, int Depth, int Keys, int Warps, int Stages>
struct TensorCoreDecode {
    static constexpr int threads = 32 * Warps, stride = Warps * Keys, tile_pieces = Keys * Depth / 8;
    static constexpr float log2_e = 1.4426950408889634f;
    static_assert(Depth % 64 == 0 && (Keys == 16 || Keys == 32));

    using Params = Decoding<Entry>;
    using Mine = Split<Entry, 16, Keys>;
    using Page = typename Mine::Page;
    using Rows = SwizzledRows<Depth>;
    using Query = Fragment[Depth / 16];
    using Scores = Sums[Keys / 8];
    using Outputs = Sums[Depth / 8];
    using Softmaxes = RunningSoftmax<float>[2];

    struct Stage {
        Rows keys, values;
        Stage(uint4* ring, int number) : keys{ring + number * 2 * tile_pieces}, values{keys.pieces + tile_pieces} {}
    };

    static int own_row(int half) { return threadIdx.x % 32 / 4 + 8 * half; }
    static int own_column(int block) { return 8 * block + threadIdx.x % 4 * 2; }
    static int own_key(int start) { return start + threadIdx.x % Keys; }

    static void read_query(Query& query, const Mine& mine) {
        const Params& p = mine.p;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int64 offset = p.query.offset(mine.sequence, mine.head + own_row(half), 0) + own_column(0);
            int64 pairs = p.query.base + 2 * offset;
            int depth = own_row(half) < mine.rows ? p.depth : 0;
#pragma unroll
            for (int block = 0; block < Depth / 8; block++)
                query[block / 2].parts[block % 2 * 2 + half] = 8 * block < depth ? load<uint32>(pairs, 4 * block)[0] : 0;
        }
    }

    // A lane finds one key, in the page that it has looked up, and tells the lanes that copy it.
    // It makes a group of copies even past the end, so that waits can count on that.
    static void fetch(Stage stage, const Mine& mine, int start, Page page) {
        const Params& p = mine.p;
        if (start < mine.end) {
            bool is_read = mine.reads(own_key(start), page);
            uint32 wanted = __ballot_sync(~0u, is_read), row = p.table.row_of(own_key(start));
            int64 key = is_read ? p.key.offset(page, mine.kv_head, row) : 0;
            int64 value = is_read ? p.value.offset(page, mine.kv_head, row) : 0;
#pragma unroll
            for (int first = 0; first < Keys; first += 4) {
                int from = first + threadIdx.x % 32 / 8;
                bool copies = wanted >> from & 1;
                stage.keys.fetch(from, (const T*)p.key.base + __shfl_sync(~0u, key, from), copies ? p.depth : 0);
                stage.values.fetch(from, (const T*)p.value.base + __shfl_sync(~0u, value, from), copies ? p.to.depth : 0);
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    static void multiply_keys(Scores& scores, const Query& query, Rows keys) {
#pragma unroll
        for (int d = 0; d < Depth / 16; d++)
#pragma unroll
            for (int pair = 0; pair < Keys / 16; pair++) {
                Fragment right = keys.right_transposed(16 * pair, 16 * d);
#pragma unroll
                for (int i = 0; i < 2; i++) multiply<T>(scores[2 * pair + i], query[d], right, i);
            }
    }

    static void multiply_values(Outputs& outputs, const Scores& weights, Rows values) {
#pragma unroll
        for (int step = 0; step < Keys / 16; step++) {
            Fragment left = as_left<T>(weights[2 * step], weights[2 * step + 1]);
#pragma unroll
            for (int pair = 0; pair < Depth / 16; pair++) {
                Fragment right = values.right(16 * step, 16 * pair);
#pragma unroll
                for (int i = 0; i < 2; i++) multiply<T>(outputs[2 * pair + i], left, right, i);
            }
        }
    }

    // Turns the products with `count` keys into weights. Four lanes share a row and its total.
    static void weigh(Scores& scores, Softmaxes& softmaxes, Outputs& outputs, float scale, int count) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            RunningSoftmax<float>& softmax = softmaxes[half];
            float peak = -infinity<float>(), scaled[Keys / 4];
#pragma unroll
            for (int i = 0; i < Keys / 4; i++) {
                bool is_key = own_column(i / 2) + i % 2 < count;
                scaled[i] = is_key ? scores[i / 2][2 * half + i % 2] * scale : -infinity<float>();
                peak = fmaxf(peak, scaled[i]);
            }
            float shrink = fast_exp2(softmax.raise(fold_lanes<4>(peak, Larger{})) * log2_e);
            softmax.total *= shrink;
#pragma unroll
            for (int i = 0; i < Keys / 4; i++)
                softmax.total += scores[i / 2][2 * half + i % 2] = fast_exp2((scaled[i] - softmax.origin()) * log2_e);
#pragma unroll
            for (int i = 0; i < Depth / 4; i++) outputs[i / 2][2 * half + i % 2] *= shrink;
        }
    }

    static void deliver(void* memory, const Mine& mine, const Outputs& outputs, Softmaxes& softmaxes) {
        auto& results = *(WarpResults<T, Warps, 16, Depth>*)memory;
        int warp = threadIdx.x / 32;
        __syncthreads();  // The results take the place of the rings.
#pragma unroll
        for (int half = 0; half < 2; half++) {
            softmaxes[half].total = fold_lanes<4>(softmaxes[half].total, Plus{});
            if (own_row(half) >= mine.rows) continue;
            if (threadIdx.x % 4 == 0) results.softmaxes[warp][own_row(half)] = softmaxes[half];
#pragma unroll
            for (int block = 0; block < Depth / 8; block++)
                *(float2*)&results.sums[warp][own_row(half)][own_column(block)] = {outputs[block][2 * half], outputs[block][2 * half + 1]};
        }
        results.deliver(mine);
    }

    static void run(const Params& p) {
        extern __shared__ __align__(128) uint4 rings[];
        Mine mine(p);
        if (mine.is_idle()) return;
        uint4* ring = rings + threadIdx.x / 32 * Stages * 2 * tile_pieces;
        int first = mine.begin + threadIdx.x / 32 * Keys;
        Page page = mine.page_of(own_key(first));
        Query query;
        Outputs outputs = {};
        Softmaxes softmaxes;

        read_query(query, mine);
        // The first turns only fill the ring. A page is looked up a turn before it is needed.
#pragma unroll 1
        for (int start = first - Stages * stride, i = 0; start < mine.end; start += stride, i = (i + 1) % Stages) {
            Stage stage(ring, i);
            Page next = mine.page_of(own_key(start + (Stages + 1) * stride));
            if (start >= first) {
                asm volatile("cp.async.wait_group %0;" :: "n"(Stages - 1) : "memory");
                __syncwarp();
                Scores scores = {};
                multiply_keys(scores, query, stage.keys);
                weigh(scores, softmaxes, outputs, p.scale, mine.end - start);
                multiply_values(outputs, scores, stage.values);
                __syncwarp();
            }
            fetch(stage, mine, start + Stages * stride, page);
            page = next;
        }
        deliver(rings, mine, outputs, softmaxes);
    }
};
