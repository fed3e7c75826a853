// How the tiles of one row learn the state of those before them, in a single pass.
//
// Each tile posts its own state on a board that starts as zeros, and the last of every `Threads`
// posts that of the row so far. A tile folds what its group has posted onto the latter, always in
// the same order. It waits only for blocks with lower numbers, which the device starts first.
#pragma once

#include "types.cuh"
#include "warp.cuh"

// A word of the state and the flag that it has arrived share each atomic store.
template <class State>
struct Posting {
    static constexpr int count = (sizeof(State) + 3) / 4;
    static_assert(count <= 4);
    volatile uint64 slots[4];

    void put(State state) {
        uint32 words[count] = {};
        memcpy(words, &state, sizeof state);
#pragma unroll
        for (int i = 0; i < count; i++) slots[i] = uint64(1) << 32 | words[i];
    }

    State wait() const {
        uint32 words[count];
#pragma unroll
        for (int i = 0; i < count; i++) {
            uint64 slot;
            while (!(slot = slots[i])) __nanosleep(100);
            words[i] = slot;
        }
        State state;
        memcpy(&state, words, sizeof state);
        return state;
    }
};

// The whole block calls it, and its last thread brings the tile's state.
template <class Function, int Threads, class State>
State look_back(Posting<State>* board, uint32 tile, State own) {
    uint32 place = tile % Threads;
    bool posts = threadIdx.x == Threads - 1, ends_group = place == Threads - 1;
    if (posts && !ends_group) board[tile].put(own);
    State before = Function::template identity<State>();
    if (threadIdx.x <= place && threadIdx.x < tile) before = board[tile - 1 - threadIdx.x].wait();
    before = fold_together<Function>(before, Threads);
    if (posts && ends_group) board[tile].put(Function::combine(before, own));
    return before;
}
