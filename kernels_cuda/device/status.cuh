// In a graph, each op that checks its data has a status word on the device.
#pragma once

#include "memory.cuh"

// One warp finds the first word that is set, and gives the host its value and its index.
struct Report {
    static constexpr int threads = 32;

    struct Params {
        int64 words, count, status;
    };

    static void run(const Params& p) {
        const int64* words = (const int64*)p.words;
        int first = p.count;
        for (int i = threadIdx.x; i < first; i += threads)
            if (words[i]) first = i;
        first = __reduce_min_sync(~0u, first);
        if (threadIdx.x || first == p.count) return;
        report(p.status + sizeof(int64), first);
        report(p.status, words[first]);
    }
};

// Runs a kernel unless any of the first `count` words is set.
template <class Kernel>
struct Guarded {
    static constexpr int threads = Kernel::threads;

    struct Params {
        int64 words, count;
        typename Kernel::Params kernel;
    };

    template <class... Maps>
    static void run(const Params& p, Maps... maps) {
        bool failed = false;
        for (int i = threadIdx.x; i < p.count; i += threads) failed |= ((const int64*)p.words)[i] != 0;
        if (!__syncthreads_or(failed)) Kernel::run(p.kernel, maps...);
    }
};
