// Folds over the blocks of a cluster, through each other's shared memory. It needs Hopper.
#pragma once

#include "warp.cuh"

template <int Blocks>
struct Cluster {
    // A block's memory may be written only once it has started, which this announces.
    static void start() { asm volatile("barrier.cluster.arrive.relaxed;"); }

    // Once in a kernel. Every thread brings its block's state, and gets that of them all.
    template <class Function, class State>
    static State fold(State state) {
        __shared__ State shared[Blocks];
        asm volatile("barrier.cluster.wait;" ::: "memory");
        if (threadIdx.x < Blocks) {
            State* theirs;
            asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(shared), "r"(threadIdx.x));
            theirs[blockIdx.x % Blocks] = state;
        }
        asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
        return from_lane(fold_span<Function>(shared[threadIdx.x % Blocks], 1, Blocks), 0, 32);
    }
};

template <>
struct Cluster<1> {
    static void start() {}
    template <class Function, class State> static State fold(State state) { return state; }
};
