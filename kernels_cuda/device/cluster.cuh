// The blocks of a cluster, which can reach each other's shared memory. More than one needs Hopper.
#pragma once

#include "types.cuh"
#include "warp.cuh"

template <int Blocks>
struct Cluster {
    // A block's memory may be written only once it has started, which it announces and the others await.
    static void start() { asm volatile("barrier.cluster.arrive.relaxed;"); }
    static void await_start() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
    static void sync() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

    // The same place in another block's shared memory.
    template <class T>
    static T* in_block(T* own, uint32 block) {
        T* theirs;
        asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(own), "r"(block));
        return theirs;
    }

    // Once in a kernel. Every thread brings its block's state, and gets that of them all.
    template <class Function, class State>
    static State fold(State state) {
        __shared__ State shared[Blocks];
        await_start();
        if (threadIdx.x < Blocks) in_block(shared, threadIdx.x)[blockIdx.x % Blocks] = state;
        sync();
        return from_lane(fold_span<Function>(shared[threadIdx.x % Blocks], 1, Blocks), 0, 32);
    }
};

template <>
struct Cluster<1> {
    static void start() {}
    static void await_start() {}
    static void sync() { __syncthreads(); }
    template <class T> static T* in_block(T* own, uint32) { return own; }
    template <class Function, class State> static State fold(State state) { return state; }
};
