// Folds over neighbouring threads. Every one of them gets the same result.
#pragma once

struct Plus { template <class T> T operator()(T a, T b) const { return a + b; } };
struct Larger { template <class T> T operator()(T a, T b) const { return fmax(a, b); } };

// `Lanes` is a power of two: at most a warp, or else the whole block.
template <int Lanes, class T, class Combine>
T fold_lanes(T value, Combine combine) {
#pragma unroll
    for (int apart = (Lanes < 32 ? Lanes : 32) / 2; apart; apart /= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, apart));
    if constexpr (Lanes > 32) {
        __shared__ T warps[Lanes / 32];
        __syncthreads();  // An earlier fold may still be reading.
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
        __syncthreads();
        value = fold_lanes<Lanes / 32>(warps[threadIdx.x % (Lanes / 32)], combine);
    }
    return value;
}
