// The rules of the assembling skeleton. `at` gives the stretch at a place in the output, for
// elements of `Size` bytes. The step of blanks is zero.
#pragma once

#include "assemble.cuh"

// The elements of a view, in order.
template <int Rank>
struct ViewRule {
    static constexpr bool goes_backwards = true;
    int64 base, limit;
    int64 strides[Rank];

    template <int Size, class Index>
    Stretch<Index> at(const Site<Rank, Index>& site) const {
        int64 address = base + int64(site.offset(strides)) * Size;
        return {address, limit, Index(strides[Rank - 1]), Stretch<Index>::endless};
    }
};

// Those whose weighted indices add up to between two bounds. The last weight is 0 or 1.
template <int Rank>
struct BandRule {
    static constexpr bool goes_backwards = false;
    ViewRule<Rank> view;
    int64 weights[Rank];
    int64 least, greatest;

    template <int Size, class Index>
    Stretch<Index> at(const Site<Rank, Index>& site) const {
        Index sum = site.offset(weights), endless = Stretch<Index>::endless;
        bool grows = weights[Rank - 1];
        if (sum < Index(least)) return {0, 0, 0, grows ? Index(least) - sum : endless};
        if (sum > Index(greatest)) return {0, 0, 0, endless};
        Stretch<Index> stretch = view.template at<Size>(site);
        stretch.length = grows ? Index(greatest) - sum + 1 : endless;
        return stretch;
    }
};

enum class PadMode { constant, reflect, replicate, circular };

// A view that starts `before` into each dimension, with the mode saying what lies around it.
template <PadMode mode, int Rank>
struct PadRule {
    static constexpr bool goes_backwards = false;
    ViewRule<Rank> view;
    int64 sizes[Rank], before[Rank];

    template <class Index>
    static Index stand_in(Index index, Index size) {
        if constexpr (mode == PadMode::reflect) return index < 0 ? -index : size - 2 - (index - size);
        if constexpr (mode == PadMode::circular) return index < 0 ? index + size : index - size;
        return index < 0 ? 0 : size - 1;
    }

    template <int Size, class Index>
    Stretch<Index> at(Site<Rank, Index> site) const {
        Index index, size;
        bool is_outside, is_any_outside = false;
#pragma unroll
        for (int d = 0; d < Rank; d++) {
            index = site.at[d] - Index(before[d]), size = sizes[d];
            is_outside = index < 0 || index >= size;
            is_any_outside |= is_outside;
            site.at[d] = is_outside ? stand_in(index, size) : index;
        }
        Index length = index < 0 ? -index : is_outside ? Stretch<Index>::endless : size - index;
        if (mode == PadMode::constant && is_any_outside) return {0, 0, 0, length};
        Stretch<Index> stretch = view.template at<Size>(site);
        if (is_outside) stretch.step *= mode == PadMode::reflect ? -1 : mode == PadMode::circular;
        stretch.length = length;
        return stretch;
    }
};

// One of several views that lie side by side, from `start` up to `end`.
template <int Rank>
struct JoinedPiece {
    int64 start, end;
    ViewRule<Rank> view;
};

// Up to `Room` pieces are among the parameters. With no room, `pieces` is the address of a table.
template <int Room, int Rank>
struct JoinRule {
    static constexpr bool goes_backwards = false;
    using Piece = JoinedPiece<Rank>;
    int64 along[Rank];  // 1 for the axis and else 0. Indexing by an axis would need local memory.
    int64 count;
    int64 length;  // That of every piece, or zero if they differ.
    If<Room != 0, Piece[Room ? Room : 1], int64> pieces;

    const Piece& piece(int number) const {
        if constexpr (Room) return pieces[number];
        else return ((const Piece*)pieces)[number];
    }

    template <class Index>
    int number_of(Index index) const {
        if (!Room && length) return index / Index(length);
        int number = 0;
#pragma unroll 1
        for (int rest = count; rest > 1; rest -= rest / 2)
            if (Index(piece(number + rest / 2).start) <= index) number += rest / 2;
        return number;
    }

    template <int Size, class Index>
    Stretch<Index> at(Site<Rank, Index> site) const {
        Index index = site.offset(along);
        const Piece& found = piece(number_of(index));
#pragma unroll
        for (int d = 0; d < Rank; d++) site.at[d] -= Index(along[d]) * Index(found.start);
        Stretch<Index> stretch = found.view.template at<Size>(site);
        if (int(along[Rank - 1])) stretch.length = Index(found.end) - index;
        return stretch;
    }
};

// Stores its parameters, which is how a table of addresses reaches the device.
template <int Room>
struct StoreWords {
    static constexpr int threads = Room;

    struct Params {
        int64 out, count;
        int64 words[Room];
    };

    static void run(const Params& p) {
        if (threadIdx.x < p.count) ((int64*)p.out)[threadIdx.x] = p.words[threadIdx.x];
    }
};
