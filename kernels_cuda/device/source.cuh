// What a skeleton reads: function(in...), over broadcast, strided operands.
//
// A plain tensor is the identity of one input. A fused chain of ops is one generated functor.
#pragma once

#include "memory.cuh"

struct Identity { template <class T> T operator()(T x) const { return x; } };

// How an operand lies along the last dimension, which is the one that packs run along.
enum class Access { Packed, Repeated, Scattered };

// A tensor of T, rounded to As. Its words are an address and strides.
template <class T, class As, Access access>
struct FromTensor {
    template <int Width, int Rank, class Index>
    static Pack<Wide<As>, Width> read(const int64* words, const Site<Rank, Index>& site) {
        Index step = access == Access::Scattered ? words[Rank] : access == Access::Packed;
        Index offset = site.template offset<Rank - 1>(words + 1) + site.at[Rank - 1] * step;
        Pack<T, Width> stored;
        if constexpr (access == Access::Packed) stored = load<T, Width>(words[0], offset);
        Pack<Wide<As>, Width> values;
#pragma unroll
        for (int i = 0; i < Width; i++) {
            if constexpr (access != Access::Packed) stored[i] = load<T>(words[0], offset + i * step)[0];
            values[i] = widen<As>(stored[i]);
        }
        return values;
    }
};

// A number of type T that lies in its own two words, rounded to As.
template <class T, class As>
struct FromConstant {
    template <int Width, int Rank, class Index>
    static Pack<Wide<As>, Width> read(const int64* words, const Site<Rank, Index>&) {
        T number;
        memcpy(&number, words, sizeof number);
        Pack<Wide<As>, Width> values;
#pragma unroll
        for (int i = 0; i < Width; i++) values[i] = widen<As>(number);
        return values;
    }
};

// The element's own indices, weighted by the operand's strides and added to its base.
struct FromPosition {
    template <int Width, int Rank, class Index>
    static Pack<int64, Width> read(const int64* words, const Site<Rank, Index>& site) {
        Pack<int64, Width> values;
#pragma unroll
        for (int i = 0; i < Width; i++) values[i] = words[0] + site.offset(words + 1) + i * words[Rank];
        return values;
    }
};

// The states of a fold, which an earlier launch left. Its words are an address and strides.
template <class State>
struct FromStates {
    template <int Width, int Rank, class Index>
    static Pack<State, 1> read(const int64* words, const Site<Rank, Index>& site) {
        return load<State>(words[0], site.offset(words + 1));
    }
};

// An input, and where its words start among the source's.
template <int First, class Reader>
struct Input : Reader {
    static constexpr int first = First;
};

// It is part of a kernel's parameters.
template <class Function, int Words, class... Inputs>
struct Source {
    int64 words[Words];

    template <int Width, class... Packs>
    static auto apply(const Packs&... packs) {
        Pack<decltype(Function{}(packs[0]...)), Width> results;
#pragma unroll
        for (int i = 0; i < Width; i++) results[i] = Function{}(packs[i]...);
        return results;
    }

    // The values at `site` and after it, as the functor gives them.
    template <int Width, class Place>
    auto read(const Place& site) const {
        return apply<Width>(Inputs::template read<Width>(words + Inputs::first, site)...);
    }
};
