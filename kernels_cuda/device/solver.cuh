// The checks around a factorisation, done on the device so that they cost the host no wait.
#pragma once

#include "complex.cuh"
#include "memory.cuh"

// Flags each dense matrix that is not finite, and zeroes the elements at fault, on which an
// iterative solver might never end. A thread takes one element.
template <class T, bool Hermitian>
struct Screen {
    static constexpr int threads = 256;

    struct Params {
        int64 matrices, elements, order, flags;
    };

    static void run(const Params& p) {
        int64 place = int64(blockIdx.x) * threads + threadIdx.x, area = p.order * p.order;
        if (place >= p.elements) return;
        T& x = ((T*)p.matrices)[place];
        if (!isfinite(x)) {
            ((int32*)p.flags)[place / area] = 1;
            x = T{};
        }
        if constexpr (Hermitian && is_complex<T>)
            if (place % area % (p.order + 1) == 0) x.im = 0;
    }
};

// Each matrix's info: -1 if it was flagged, or else the library's own.
struct MergeInfo {
    int32 operator()(int32 flag, int32 info) const { return flag ? -1 : info; }
};

// Reports the first matrix whose info is not 0. It runs as one block.
struct ReportFirst {
    static constexpr int threads = 1024;

    struct Params {
        int64 infos, count, status;
    };

    static void run(const Params& p) {
        __shared__ uint64 first;
        if (threadIdx.x == 0) first = ~0ull;
        __syncthreads();
        for (int64 position = threadIdx.x; position < p.count; position += threads)
            if (uint32 info = ((const uint32*)p.infos)[position]) atomicMin(&first, uint64(position) << 32 | info);
        __syncthreads();
        if (threadIdx.x == 0 && first != ~0ull) report(p.status, first);
    }
};
