// A pass of attention's backward on halves for sm_90a, with TMA and wgmma.
//
// One thread loads what is held, and then what is walked into a ring. Each of two groups of four
// warps holds 64 rows. A group weighs while its second product runs, and the other group fills the
// tensor cores' remaining gaps. As in the forward kernel, keys are walked backwards, so that what
// lies past a sequence's length is never mixed in.
#pragma once

#include <baracuda/copy.cuh>
#include <baracuda/ring.cuh>

#include "../groups.cuh"
#include "strip.cuh"

// `Depth` and `ValueDepth` are multiples of 64 that cover the head sizes. A step has `Step` rows.
// The maps are those of the two tensors that are held, and then of the two that are walked.
template <class T, class Mask, bool Adjusted, bool ByKeys, int Depth, int ValueDepth, int Step, int Stages>
struct HopperAttentionPass {
    static constexpr int threads = 384, rows = 128;

    using Params = BackwardProblem<1>;
    using Mine = Pass<T, Mask, 1, ByKeys, rows>;
    using OwnStrip = Strip<Mine, Adjusted, Step>;
    using Ring = baracuda::Ring<Stages>;

    // Its loads make two arrivals.
    template <int Rows>
    struct Both {
        SwizzledTile<Rows, Depth> first;
        SwizzledTile<Rows, ValueDepth> second;

        void load(const baracuda::TensorMap* maps, baracuda::Barrier& full, const int2 (&matrices)[2], int row) {
            first.load(maps[0], full, matrices[0].x, matrices[0].y, row);
            second.load(maps[1], full, matrices[1].x, matrices[1].y, row);
        }
    };

    struct Shared {
        Both<rows> held;
        Both<Step> walked[Stages];
        Notes<float> notes[Stages];
        baracuda::Barrier is_held;
        Ring ring;
    };

    static int steps(const Mine& mine) { return (mine.end - mine.begin + Step - 1) / Step; }
    static int start_of(const Mine& mine, int step) { return ByKeys ? mine.begin + step * Step : mine.end - (step + 1) * Step; }

    static void load(Shared& shared, const Mine& mine, const baracuda::TensorMap* maps) {
        const Problem<1>& p = mine.p.forward;
        auto find = [&](const PerHead<1>& tensor) { return p.in_map(tensor, mine.matrix); };
        int2 of_queries[] = {find(p.query), find(mine.p.grad)}, of_keys[] = {find(p.key), find(p.value)};
        shared.held.load(maps, shared.is_held, ByKeys ? of_keys : of_queries, mine.top);
        typename Ring::Cursor cursor;
#pragma unroll 1
        for (int step = 0; step < steps(mine); step++, cursor.advance()) {
            int start = start_of(mine, step);
            baracuda::Barrier& full = shared.ring.acquire(cursor);
            if constexpr (ByKeys) {
                full.expect(sizeof(Notes<float>));
                baracuda::copy_bulk(&shared.notes[cursor.stage], mine.notes(start), sizeof(Notes<float>), full);
            }
            shared.walked[cursor.stage].load(maps + 2, full, ByKeys ? of_queries : of_keys, start);
        }
    }

    static void walk(Shared& shared, const Mine& mine, int group) {
        OwnStrip strip(mine, 64 * group + threadIdx.x / 32 % 4 * 16);
        Sums first[Depth / 8] = {}, second[ValueDepth / 8] = {};
        typename Ring::Cursor cursor;
        if (mine.begin < mine.end) shared.is_held.wait_parity(0);
#pragma unroll 1
        for (int step = 0; step < steps(mine); step++, cursor.advance()) {
            const Both<Step>& walked = shared.walked[cursor.stage];
            typename OwnStrip::Scores scores, grads;
            typename OwnStrip::Weights weights, slopes;
            shared.ring.wait(cursor);
            start_rows_product<T>(scores, shared.held.first, 64 * group, walked.first);
            start_rows_product<T>(grads, shared.held.second, 64 * group, walked.second);
            await_products<1>(scores);
            strip.weigh(scores, start_of(mine, step), shared.notes[cursor.stage]);
            pin(scores);
            await_products<0>(grads);
            strip.descend(grads, scores, shared.notes[cursor.stage]);
            narrow<T>(slopes, grads);
            if constexpr (ByKeys) narrow<T>(weights, scores);
            start_weighted_sum<T>(first, slopes, walked.first);
            if constexpr (ByKeys) start_weighted_sum<T>(second, weights, walked.second);
            await_products<0>(first);
            if constexpr (ByKeys) pin(second);
            __syncwarp();  // One lane releases the stage for all.
            if (threadIdx.x % 32 == 0) shared.ring.release(cursor);
        }
        strip.finish(first, second);
    }

    static void run(const Params& p, const baracuda::TensorMap* maps) {
        extern __shared__ __align__(1024) uint8 swizzled[];
        Shared& shared = *(Shared*)swizzled;
        if (threadIdx.x == 0) {
            for (int i = 0; i < 4; i++) baracuda::prefetch(maps[i]);
            shared.is_held.init(2), shared.ring.init(8, 2);
            baracuda::fence_proxy();
        }
        __syncthreads();
        Mine mine(p, blockIdx.x);
        mine.begin = for_whole_warp(mine.begin), mine.end = for_whole_warp(mine.end);
        if (int group = for_whole_warp(threadIdx.x / 128); group == 0) {
            give_up_registers<40>();
            if (threadIdx.x == 0 && mine.begin < mine.end) load(shared, mine, maps);
        } else {
            take_registers<232>();
            walk(shared, mine, group - 1);
        }
    }
};
