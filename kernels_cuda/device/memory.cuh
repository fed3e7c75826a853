// Reaching elements: packs of neighbours, and positions in a strided layout.
#pragma once

#include "types.cuh"

// Neighbouring elements that move in loads and stores of up to 16 bytes.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Pack {
    using Item = T;
    T items[Width];
    T& operator[](int i) { return items[i]; }
    const T& operator[](int i) const { return items[i]; }
};

template <int Bytes>
using Bits = If<Bytes == 1, uint8, If<Bytes == 2, uint16, If<Bytes == 4, uint32, If<Bytes == 8, uint2, uint4>>>>;

// Packs move as plain bits. A copy of a struct of halves would be made one half at a time.
template <class T, int Width>
union Moved {
    using Piece = Bits<alignof(Pack<T, Width>)>;
    static constexpr int count = sizeof(Pack<T, Width>) / sizeof(Piece);
    Pack<T, Width> pack;
    Piece pieces[count];
    Moved() {}
};

// Every parameter of a kernel is a 64-bit word, so a base is an address as an integer.
template <class T, int Width = 1, class Index>
Pack<T, Width> load(int64 base, Index offset) {
    Moved<T, Width> moved;
    if constexpr (is_nibble<T>) {
        Index at = offset + T::phase;
        int bits = ((const uint8*)base)[at >> 1] >> (at & 1) * 4 & 15;
        moved.pack[0].value = T::is_signed ? (bits ^ 8) - 8 : bits;
    } else {
        auto* from = (const typename Moved<T, Width>::Piece*)((const T*)base + offset);
        __builtin_assume(__isGlobal(from));
#pragma unroll
        for (int i = 0; i < moved.count; i++) moved.pieces[i] = from[i];
    }
    return moved.pack;
}

template <class T, int Width, class Index>
void store(int64 base, Index offset, const Pack<T, Width>& pack) {
    if constexpr (is_nibble<T>) {
        // Other threads write the rest of the word.
        int64 at = 2 * base + offset + T::phase;
        uint32* word = (uint32*)(at >> 3 << 2);
        atomicAnd(word, ~(15u << at % 8 * 4));
        atomicOr(word, (pack[0].value & 15u) << at % 8 * 4);
    } else {
        Moved<T, Width> moved;
        moved.pack = pack;
        auto* to = (typename Moved<T, Width>::Piece*)((T*)base + offset);
        __builtin_assume(__isGlobal(to));
#pragma unroll
        for (int i = 0; i < moved.count; i++) to[i] = moved.pieces[i];
    }
}

// A position in a shape, found from its place in row-major order.
template <int Rank, class Index>
struct Site {
    Index at[Rank];

    Site() = default;

    Site(Index place, const int64 (&sizes)[Rank]) {
        using Unsigned = If<sizeof(Index) == 4, uint32, uint64>;
        Unsigned rest = place;
#pragma unroll
        for (int d = Rank - 1; d > 0; d--) {
            at[d] = rest % Unsigned(sizes[d]);
            rest /= Unsigned(sizes[d]);
        }
        at[0] = rest;
    }

    // By its first `Dims` dimensions.
    template <int Dims = Rank>
    Index offset(const int64* strides) const {
        Index total = 0;
#pragma unroll
        for (int d = 0; d < Dims; d++) total += at[d] * Index(strides[d]);
        return total;
    }

    // This position in the outer dimensions, and `inner` in the rest.
    template <int Inner>
    Site<Rank + Inner, Index> then(const Site<Inner, Index>& inner) const {
        Site<Rank + Inner, Index> both;
#pragma unroll
        for (int d = 0; d < Rank; d++) both.at[d] = at[d];
#pragma unroll
        for (int d = 0; d < Inner; d++) both.at[Rank + d] = inner.at[d];
        return both;
    }
};

template <int Rank>
struct Strided {
    int64 base;
    int64 strides[Rank];
};

// Tells the host of an error in the data. The word arrives with the request's completion.
inline void report(int64 status, int64 value) { *(volatile int64*)status = value; }
