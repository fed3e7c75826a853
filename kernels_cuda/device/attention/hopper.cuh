// Attention on halves for sm_90a, with TMA, wgmma and warps that each have one role.
//
// A block stays on its multiprocessor, and takes one tile of queries after another. One thread
// loads queries, keys and values into rings. Each of `Groups` groups of four warps owns 64 queries.
// A group weighs one step's scores while the tensor cores add up the values of the step before,
// and the groups take turns to start their products. The tensor cores are the limit, or for heads
// of 64 the exponentials.
//
// Steps go backwards from the last key that is seen. So what lies past a sequence's length is never
// loaded, and what lies before key 0 is outside the tensor, where TMA gives zeros.
#pragma once

#include <baracuda/ring.cuh>

#include "band.cuh"
#include "groups.cuh"

// `Depth` and `ValueDepth` are multiples of 64 that cover the head sizes. A step has `Keys` keys.
template <class T, class Mask, bool Adjusted, int Depth, int ValueDepth, int Groups, int Keys, int QueryStages>
struct HopperAttention {
    static constexpr int threads = 128 * (1 + Groups);
    static constexpr int rows = 64 * Groups, stages = 2;

    struct Params {
        Problem<1> problem;
        int64 together;  // So many matrices are worked through side by side, longest tiles first.
        int64 counter;   // Of the tiles handed out, unless they all take as long.
    };

    using Mine = Share<T, Mask, 1, rows>;
    using OwnBand = Band<T, Adjusted, Keys, ValueDepth>;
    using Scores = typename OwnBand::Scores;
    using Weights = Fragment[Keys / 16];
    using QueryRing = baracuda::Ring<QueryStages>;
    using KeyRing = baracuda::Ring<stages>;

    struct Shared {
        SwizzledTile<rows, Depth> query[QueryStages];
        SwizzledTile<Keys, Depth> key[stages];
        SwizzledTile<Keys, ValueDepth> value[stages];
        typename Mine::Base work[QueryStages];  // It comes with the queries. A count of 0 is the end.
        QueryRing queries;
        KeyRing keys, values;
    };

    struct Role {
        const Params& p;
        Shared& shared;
        typename QueryRing::Cursor query;
        typename KeyRing::Cursor key, value;
    };

    struct Loader : Role {
        using Role::p, Role::shared, Role::query, Role::key, Role::value;

        void run(const baracuda::TensorMap* maps) {
            uint32 tiles = Mine::tiles(p.problem), together = p.together;
            uint32 matrices = p.problem.outer[0] * p.problem.heads, jobs = matrices * tiles;
            for (uint32 job = blockIdx.x; job < jobs; job = next(job)) {
                uint32 left = jobs - 1 - job, first = left / (together * tiles) * together;
                uint32 place = left - first * tiles, width = min(together, matrices - first);
                load(maps, first + place % width, place / width);
            }
            baracuda::Barrier& full = shared.queries.acquire(query);
            shared.work[query.stage].count = 0;
            full.arrive();
        }

        uint32 next(uint32 job) const { return gridDim.x + (p.counter ? atomicAdd((uint32*)p.counter, 1) : job); }

        // Keys are needed one step before their values.
        void load(const baracuda::TensorMap* maps, uint32 matrix, uint32 tile) {
            Mine mine(p.problem, matrix, tile);
            int2 q = p.problem.in_map(p.problem.query, matrix), k = p.problem.in_map(p.problem.key, matrix);
            int2 v = p.problem.in_map(p.problem.value, matrix);
            auto load_keys_before = [&](int end) {
                if (end <= mine.begin) return;
                shared.key[key.stage].load(maps[1], shared.keys.acquire(key), k.x, k.y, end - Keys);
                key.advance();
            };
            load_keys_before(mine.end);
            baracuda::Barrier& full = shared.queries.acquire(query);
            shared.work[query.stage] = mine;
            shared.query[query.stage].load(maps[0], full, q.x, q.y, mine.first);
            query.advance();
#pragma unroll 1
            for (int end = mine.end; end > mine.begin; end -= Keys) {
                load_keys_before(end - Keys);
                shared.value[value.stage].load(maps[2], shared.values.acquire(value), v.x, v.y, end - Keys);
                value.advance();
            }
        }
    };

    struct Group : Role {
        using Role::p, Role::shared, Role::query, Role::key, Role::value;
        int number;

        int top() const { return 64 * number + threadIdx.x / 32 % 4 * 16; }

        // Each group has a named barrier, on which the one before it arrives.
        void await_turn() const { asm volatile("bar.sync %0, 256;" :: "r"(1 + number) : "memory"); }
        void pass_turn() const {
            asm volatile("bar.arrive %0, 256;" :: "r"(number + 1 < Groups ? 2 + number : 1) : "memory");
        }

        template <class Ring>
        static void release(Ring& ring, typename Ring::Cursor& cursor) {
            if (threadIdx.x % 32 == 0) ring.release(cursor);
            cursor.advance();
        }

        void run() {
            if (number == Groups - 1) pass_turn();
            for (;;) {
                shared.queries.wait(query);
                Mine mine(p.problem, shared.work[query.stage]);
                if (!mine.count) return;
                OwnBand band;
                __syncwarp();  // One lane releases the stage for all.
                if (mine.begin < mine.end) attend(band, mine);
                else release(shared.queries, query);
                band.write(mine, top());
                __syncwarp();  // Without it, the compiler takes the loop for divergent.
            }
        }

        void attend(OwnBand& band, const Mine& mine) {
            Scores scores;
            Weights weights;
            int start = mine.end - Keys;
            shared.keys.wait(key);
            multiply_keys(scores);
            await_products<0>(scores);
            weigh(band, scores, mine, start);
            narrow<T>(weights, scores);
#pragma unroll 1
            while (start > mine.begin) {
                start -= Keys;
                shared.keys.wait(key);
                await_turn();
                multiply_keys(scores);
                multiply_values(band, weights);
                pass_turn();
                await_products<1>(scores);
                weigh(band, scores, mine, start);
                await_values(band);
                narrow<T>(weights, scores);
                band.shrink();
            }
            multiply_values(band, weights);
            await_values(band);
        }

        void multiply_keys(Scores& scores) {
            start_rows_product<T>(scores, shared.query[query.stage], 64 * number, shared.key[key.stage]);
        }

        void weigh(OwnBand& band, Scores& scores, const Mine& mine, int start) {
            release(shared.keys, key);
            if (start <= mine.begin) release(shared.queries, query);
            band.weigh(scores, mine, top(), start);
            pin(scores);
        }

        void multiply_values(OwnBand& band, Weights& weights) {
            shared.values.wait(value);
            start_weighted_sum<T>(band.outputs, weights, shared.value[value.stage]);
        }

        void await_values(OwnBand& band) {
            await_products<0>(band.outputs);
            release(shared.values, value);
        }
    };

    static void run(const Params& p, const baracuda::TensorMap* maps) {
        extern __shared__ __align__(1024) uint8 swizzled[];
        Shared& shared = *(Shared*)swizzled;
        if (threadIdx.x == 0) {
            for (int i = 0; i < 3; i++) baracuda::prefetch(maps[i]);
            shared.queries.init(4 * Groups), shared.keys.init(4 * Groups), shared.values.init(4 * Groups);
            baracuda::fence_proxy();
        }
        __syncthreads();
        int group = for_whole_warp(threadIdx.x / 128);
        if (group == 0) {
            give_up_registers<Groups == 2 ? 40 : 32>();
            if (threadIdx.x == 0) Loader{{p, shared}}.run(maps);
        } else {
            take_registers<Groups == 2 ? 232 : 160>();
            Group{{p, shared}, group - 1}.run();
        }
    }
};
