// Which expert a block applies, and to which slots. A slot is one of a token's choices.
//
// A routing hands out shares by number. No sum depends on a slot's place in its share, so results
// repeat although those places do not.
#pragma once

#include "../memory.cuh"

namespace moe {

// `count` slots of one expert. A share of none is to be skipped.
struct alignas(16) Share {
    int expert, first, count;
};

// Each slot is a share of its own.
template <class Id>
struct EachSlot {
    int64 ids, step, experts, status;

    int64 id(int slot) const { return load<Id>(ids, slot * step)[0]; }

    bool accepts(int64 expert) const {
        bool is_good = expert >= 0 && expert < experts;
        if (!is_good) report(status, expert);
        return is_good;
    }

    Share share(int slot) const {
        int64 expert = id(slot);
        return {int(expert), slot, accepts(expert)};
    }

    int slot(const Share& share, int) const { return share.first; }
};

// The shares that `GroupSlots` has left.
struct Grouped {
    int64 shares, order;

    Share share(int number) const { return load<Share>(shares, number)[0]; }
    int slot(const Share& share, int i) const { return load<int>(order, share.first + i)[0]; }
};

// Where a slot's input, weights and product lie. The step is in bytes.
template <class Routing, class Out>
struct Places {
    Routing routing;
    int64 slots_per_row, experts, expert_step, out, outputs;

    int64 row_of(int slot) const { return slot / uint32(slots_per_row); }
    int64 weights_of(const Share& share) const { return experts + share.expert * expert_step; }
    int64 product_of(int slot) const { return out + slot * outputs * sizeof(Out); }
};

// A share as a job of the products with packed weights. See gguf/routing.cuh.
template <class Routing, class Out>
struct Job {
    using Params = Places<Routing, Out>;

    const Params& p;
    Share share;
    int64 weights;
    int count;

    Job(const Params& p, uint32 job)
        : p(p), share(p.routing.share(job)), weights(p.weights_of(share)), count(share.count) {}

    int64 input(int i) const { return p.row_of(p.routing.slot(share, i)); }

    void store(int i, int64 column, float sum) const {
        ::store(p.product_of(p.routing.slot(share, i)), column, Pack<Out, 1>{convert<Out>(sum)});
    }
};

// One block sorts the slots by expert, and cuts each expert's into shares of up to `size`.
//
// That takes a few microseconds for thousands of slots, and far less than their products for more.
template <class Id, int MaxExperts>
struct GroupSlots {
    static constexpr int threads = 1024;

    struct Params {
        EachSlot<Id> each;
        Grouped out;
        int64 slots, shares, size;
    };

    // By one warp. Turns counts into starts, and gives the number of shares.
    static int cut(const Params& p, int* counts) {
        int2 done{};
        for (int expert = threadIdx.x, size = p.size; expert < (p.each.experts + 31 & -32); expert += 32) {
            int count = expert < p.each.experts ? counts[expert] : 0, shares = (count + size - 1) / size;
            int2 end{count, shares};
#pragma unroll
            for (int apart = 1; apart < 32; apart *= 2) {
                int2 before{__shfl_up_sync(~0u, end.x, apart), __shfl_up_sync(~0u, end.y, apart)};
                if (threadIdx.x >= apart) end.x += before.x, end.y += before.y;
            }
            int first = done.x + end.x - count;
            Share* own = (Share*)p.out.shares + (done.y + end.y - shares);
            for (int i = 0; i < shares; i++) own[i] = {expert, first + i * size, min(size, count - i * size)};
            if (count) counts[expert] = first;
            done.x += __shfl_sync(~0u, end.x, 31), done.y += __shfl_sync(~0u, end.y, 31);
        }
        return done.y;
    }

    // Calls visit(slot, expert) for each good one. A thread has several ids in flight.
    template <class Visit>
    static void each_slot(const Params& p, Visit visit) {
        constexpr int batch = 4;
        for (int first = threadIdx.x, slots = p.slots; first < slots; first += batch * threads) {
            int64 ids[batch];
#pragma unroll
            for (int i = 0; i < batch; i++) ids[i] = p.each.id(min(first + i * threads, slots - 1));
#pragma unroll
            for (int i = 0; i < batch; i++)
                if (first + i * threads < slots && p.each.accepts(ids[i])) visit(first + i * threads, int(ids[i]));
        }
    }

    static void run(const Params& p) {
        __shared__ int counts[MaxExperts];
        for (int expert = threadIdx.x; expert < p.each.experts; expert += threads) counts[expert] = 0;
        __syncthreads();
        each_slot(p, [&](int, int expert) { atomicAdd(counts + expert, 1); });
        __syncthreads();
        if (threadIdx.x < 32)
            for (int unused = cut(p, counts) + threadIdx.x; unused < p.shares; unused += 32)
                ((Share*)p.out.shares)[unused] = {};
        __syncthreads();
        each_slot(p, [&](int slot, int expert) { ((int*)p.out.order)[atomicAdd(counts + expert, 1)] = slot; });
    }
};

}  // namespace moe
