// The skeleton of gathers and scatters: each place of a shape has a key, which names a slice.
//
// A thread takes `count` packs, a block apart. It loads all their keys, then all that those lead
// to, and only then stores, since the limit is the bytes in flight behind a dependent load.
#pragma once

#include "source.cuh"

// A tensor that stands at its first slice, and repeats along the dimensions of the keys.
template <int Rank>
struct Sliced {
    int64 base, step;
    int64 strides[Rank];

    template <class Place>
    int64 offset(const Place& site, int64 slice) const {
        return slice * step + site.offset(strides);
    }
};

// A bad key is reported, and then taken for 0. An action has `fetch`, and `apply` for what that gave.
template <class Action, class Key, int Rank, int Width, int Count, class Index>
struct Keyed {
    static constexpr int threads = 256, count = Count;
    using Place = Site<Rank, Index>;

    struct Params {
        int64 packs, slices, wrap, status;  // `wrap` is added to a negative key.
        int64 sizes[Rank];                  // The last counts packs.
        Strided<Rank> keys;
        Action action;
    };

    // Places past the end read the last one again, so that no branch parts the loads.
    static void run(const Params& p) {
        Index first = Index(blockIdx.x) * (threads * count) + threadIdx.x, packs = p.packs;
        Place sites[count];
        int64 slices[count], fault = 0;
#pragma unroll
        for (int i = 0; i < count; i++) {
            sites[i] = Place(min(first + i * threads, packs - 1), p.sizes);
            sites[i].at[Rank - 1] *= Width;
            int64 key = load<Key>(p.keys.base, sites[i].offset(p.keys.strides))[0];
            int64 slice = key < 0 ? key + p.wrap : key;
            bool is_good = uint64(slice) < uint64(p.slices);
            // The status may lie on the host, so a row that shares a key reports it just once.
            bool reports = sites[i].at[Rank - 1] == 0 || p.keys.strides[Rank - 1];
            fault = !is_good && reports ? key : fault;
            slices[i] = is_good ? slice : 0;
        }
        decltype(p.action.template fetch<Width>(sites[0], 0)) fetched[count];
#pragma unroll
        for (int i = 0; i < count; i++) fetched[i] = p.action.template fetch<Width>(sites[i], slices[i]);
#pragma unroll
        for (int i = 0; i < count; i++)
            if (first + i * threads < packs) p.action.apply(sites[i], slices[i], fetched[i]);
        if (fault) report(p.status, fault);
    }
};

template <int Rank, class T>
struct TakeSlices {
    Sliced<Rank> table, out;

    template <int Width, class Place>
    Pack<T, Width> fetch(const Place& site, int64 slice) const {
        return load<T, Width>(table.base, table.offset(site, slice));
    }

    template <class Place, int Width>
    void apply(const Place& site, int64, const Pack<T, Width>& values) const {
        store(out.base, site.offset(out.strides), values);
    }
};

template <int Rank, class T, class In>
struct PutSlices {
    Sliced<Rank> out;
    In in;

    template <int Width, class Place>
    Pack<T, Width> fetch(const Place& site, int64) const {
        auto values = in.template read<Width>(site);
        Pack<T, Width> results;
#pragma unroll
        for (int i = 0; i < Width; i++) results[i] = convert<T>(values[i]);
        return results;
    }

    template <class Place, int Width>
    void apply(const Place& site, int64 slice, const Pack<T, Width>& values) const {
        store(out.base, out.offset(site, slice), values);
    }
};

// Three launches let the last of repeated keys win. Each key clears the claim on its slice, then
// raises it to its own turn, and then writes if the claim is still its own.
//
// The first also clears the word `failed`, which is the second's status. So a bad key anywhere
// stops the third, and the destination stays as it was.
template <int Rank, class Turn>
struct Claims {
    Sliced<Rank> claims;
    int64 turns[Rank];
    int64 failed;

    template <class Place>
    Turn* claim(const Place& site, int64 slice) const {
        return (Turn*)claims.base + claims.offset(site, slice);
    }

    template <int Width, class Place>
    Turn fetch(const Place& site, int64) const {
        return site.offset(turns);
    }
};

template <int Rank, class Turn>
struct ClearClaims : Claims<Rank, Turn> {
    template <class Place>
    void apply(const Place& site, int64 slice, Turn) const {
        *this->claim(site, slice) = 0;
        if (blockIdx.x == 0 && threadIdx.x == 0) *(int64*)this->failed = 0;
    }
};

template <int Rank, class Turn>
struct RaiseClaims : Claims<Rank, Turn> {
    template <class Place>
    void apply(const Place& site, int64 slice, Turn turn) const {
        atomicMax(this->claim(site, slice), turn);
    }
};

template <int Rank, class Turn, class T, class In>
struct PutClaimed {
    Claims<Rank, Turn> claims;
    PutSlices<Rank, T, In> put;

    template <int Width>
    struct Fetched {
        Pack<T, Width> values;
        bool wins;
    };

    template <int Width, class Place>
    Fetched<Width> fetch(const Place& site, int64 slice) const {
        bool is_last = *claims.claim(site, slice) == claims.template fetch<1>(site, slice);
        bool is_clean = load<int64>(claims.failed, 0)[0] == 0;
        return {put.template fetch<Width>(site, slice), is_last && is_clean};
    }

    template <class Place, int Width>
    void apply(const Place& site, int64 slice, const Fetched<Width>& fetched) const {
        if (fetched.wins) put.apply(site, slice, fetched.values);
    }
};
