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

// `shuffle` moves one word between the threads of a warp. This moves a value of any type so.
template <class T, class Shuffle>
T shuffled(T value, Shuffle shuffle) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (unsigned& word : words) word = shuffle(word);
    memcpy(&value, words, sizeof value);
    return value;
}

// The value of one thread of each `span` neighbours.
template <class T>
T from_lane(T value, int lane, int span) {
    return shuffled(value, [=](unsigned word) { return __shfl_sync(~0u, word, lane, span); });
}

// Combines the threads that are `spacing` apart among each `span` neighbours in a warp. Both are
// powers of two. The order of the operands differs between threads, and so may the rounding.
// Unrolling pays only where the caller's `span` is a constant.
template <class Function, bool Unrolls = false, class State>
State fold_span(State state, int spacing, int span) {
#pragma unroll Unrolls ? 5 : 1
    for (int apart = spacing; apart < span; apart *= 2) {
        auto across = [=](unsigned word) { return __shfl_xor_sync(~0u, word, apart); };
        state = Function::combine(state, shuffled(state, across));
    }
    return state;
}

// Gives each of `lanes` neighbours, a power of two, the same state of them all. Where that is more
// than a warp, the block must pass a barrier before it calls this again.
template <class Function, bool Unrolls = false, class State>
State fold_together(State state, int lanes) {
    __shared__ State shared[32];
    int span = min(lanes, 32);
    state = fold_span<Function, Unrolls>(state, 1, span);
    if (lanes > 32) {
        if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = state;
        __syncthreads();
        int warps = lanes / 32, first = threadIdx.x / 32 & -warps;
        state = fold_span<Function, Unrolls>(shared[first + (threadIdx.x & (warps - 1))], 1, warps);
    }
    return from_lane(state, 0, span);
}
