// The selecting skeleton: finds, in order, the elements of a dense tensor that pass a test.
//
// `MarkTiles` reads the tensor once, and leaves a bit for each element and a count for each tile.
// `OffsetTiles` sums the counts. `EmitMarked` then hands each marked position, with its rank, to a
// functor. A block takes a tile, and memory bandwidth is the limit.
#pragma once

#include "ragged.cuh"
#include "warp.cuh"

constexpr int marked_tile = 8192;

// The sum over the block's earlier threads. All of them get the `total`.
template <int Threads, class T>
T sum_of_earlier(T own, T& total) {
    __shared__ T warps[Threads / 32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    T sum = own;
#pragma unroll
    for (int apart = 1; apart < 32; apart *= 2) {
        T other = __shfl_up_sync(~0u, sum, apart);
        if (lane >= apart) sum += other;
    }
    __syncthreads();  // An earlier call may still be reading.
    if (lane == 31) warps[warp] = sum;
    __syncthreads();
    total = 0;
#pragma unroll
    for (int i = 0; i < Threads / 32; i++) {
        if (i == warp) sum += total;
        total += warps[i];
    }
    return sum - own;
}

// A test sees an element, the one before it, and whether there is none before it.
struct MarkNonzero {
    template <class T>
    bool operator()(T x, T, bool) const { return convert<bool>(x); }
};

struct MarkChange {
    template <class T>
    bool operator()(T x, T previous, bool is_first) const { return is_first || x != previous; }
};

template <class Test, class T>
struct MarkTiles {
    static constexpr int threads = 256, width = sizeof(T) == 1 ? 16 : 8;
    static constexpr int passes = marked_tile / (threads * width);

    struct Params {
        int64 size, input, marks, counts;
    };

    template <bool IsWhole>
    static int mark(const Params& p) {
        int64 first = int64(blockIdx.x) * marked_tile + threadIdx.x * width;
        uint32 bits[passes] = {};
#pragma unroll
        for (int pass = 0; pass < passes; pass++) {
            int64 place = first + pass * threads * width;
            auto pack = load_within<T, width, IsWhole>(p.input, place, p.size);
            auto previous = convert<Wide<T>>(load<T>(p.input, min(max(place, 1ll), p.size) - 1)[0]);
#pragma unroll
            for (int i = 0; i < width; i++) {
                auto value = convert<Wide<T>>(pack[i]);
                bool passed = Test{}(value, previous, i == 0 && place == 0);
                bits[pass] |= uint32(passed && (IsWhole || place + i < p.size)) << i;
                previous = value;
            }
        }
        int count = 0;
#pragma unroll
        for (int pass = 0; pass < passes; pass++) {
            ((Bits<width / 8>*)p.marks)[first / width + pass * threads] = bits[pass];
            count += __popc(bits[pass]);
        }
        return count;
    }

    static void run(const Params& p) {
        int count = blockIdx.x + 1 < gridDim.x ? mark<true>(p) : mark<false>(p);
        count = fold_lanes<threads>(count, Plus{});
        if (threadIdx.x == 0) ((int32*)p.counts)[blockIdx.x] = count;
    }
};

// One block. A round sums too few tiles to overflow 32 bits.
struct OffsetTiles {
    static constexpr int threads = 1024, width = 8;

    struct Params {
        int64 tiles, counts, offsets, total;
    };

    static void run(const Params& p) {
        int64 before = 0;
        for (int64 first = 0; first < p.tiles; first += threads * width) {
            int64 place = first + threadIdx.x * width;
            auto counts = load_within<int32, width>(p.counts, place, p.tiles);
            Pack<int64, width> offsets;
            int own = 0, total;
#pragma unroll
            for (int i = 0; i < width; i++) offsets[i] = own, own += counts[i];
            int64 start = before + sum_of_earlier<threads>(own, total);
#pragma unroll
            for (int i = 0; i < width; i++) offsets[i] += start;
            store_within(p.offsets, place, p.tiles, offsets);
            before += total;
        }
        if (threadIdx.x == 0) *(int64*)p.total = before;
    }
};

// The marks of a block's tile, a word for each thread.
struct TileMarks {
    static constexpr int threads = marked_tile / 32;
    int64 marks, offsets;

    uint32 word() const { return ((const uint32*)marks)[int64(blockIdx.x) * threads + threadIdx.x]; }
    int64 offset() const { return ((const int64*)offsets)[blockIdx.x]; }
    static int64 start() { return int64(blockIdx.x) * marked_tile; }
};

// The positions pass through shared memory, so that neighbouring threads have neighbouring ranks.
// The sink first reads what it needs for several of them, and then writes.
template <class Sink>
struct EmitMarked {
    static constexpr int threads = TileMarks::threads, batch = 4;

    struct Params {
        TileMarks tile;
        Sink sink;
    };

    // Where most are marked, threads would otherwise all write to the same banks.
    static int skewed(int rank) { return rank + (rank >> 5) * 2; }

    static void run(const Params& p) {
        __shared__ uint16 positions[marked_tile + marked_tile / 16];
        uint32 word = p.tile.word();
        int64 offset = p.tile.offset();
        int count, rank = sum_of_earlier<threads>(int(__popc(word)), count);
        for (; word; word &= word - 1) positions[skewed(rank++)] = threadIdx.x * 32 + __ffs(word) - 1;
        __syncthreads();
        for (int first = threadIdx.x; first < count; first += threads * batch) {
            decltype(p.sink.read(0)) items[batch];
#pragma unroll
            for (int i = 0; i < batch; i++) {
                int own = min(first + i * threads, count - 1);
                items[i] = p.sink.read(p.tile.start() + positions[skewed(own)]);
            }
#pragma unroll
            for (int i = 0; i < batch; i++)
                if (first + i * threads < count) p.sink.write(offset + first + i * threads, items[i]);
        }
    }
};

// Stores the indices of a position, `Width` at a time. Those of the next rank lie `step` further.
template <int Rank, int Width, class Index>
struct EmitIndices {
    int64 count, step;
    int64 sizes[Rank], outs[Rank / Width];

    Index read(int64 position) const { return position; }

    void write(int64 rank, Index position) const {
        if (uint64(rank) >= uint64(count)) return;  // The offsets were some other request's.
        Site<Rank, Index> site(position, sizes);
#pragma unroll
        for (int d = 0; d < Rank; d += Width) {
            Pack<int64, Width> indices;
#pragma unroll
            for (int i = 0; i < Width; i++) indices[i] = site.at[d + i];
            store(outs[d / Width], rank * step, indices);
        }
    }
};

// Stores the element at a position, and the position, at whichever of the two addresses is not 0.
template <class T>
struct EmitRuns {
    int64 input, values, starts;

    struct Item {
        Pack<T, 1> value;
        int64 position;
    };

    Item read(int64 position) const { return {values ? load<T>(input, position) : Pack<T, 1>{}, position}; }

    void write(int64 rank, const Item& item) const {
        if (values) store(values, rank, item.value);
        if (starts) store(starts, rank, Pack<int64, 1>{item.position});
    }
};

// One thread ends the list of where runs start.
struct EndRuns {
    static constexpr int threads = 1;

    struct Params {
        int64 starts, total, size;
    };

    static void run(const Params& p) { ((int64*)p.starts)[*(const int64*)p.total] = p.size; }
};

// Gives every element the rank of the last mark at or before it.
struct RankByMarks {
    static constexpr int threads = TileMarks::threads;

    struct Params {
        TileMarks tile;
        int64 size, out;
    };

    static void run(const Params& p) {
        __shared__ uint32 words[threads];
        __shared__ int earlier[threads];
        uint32 word = words[threadIdx.x] = p.tile.word();
        int64 offset = p.tile.offset() - 1;
        int count;
        earlier[threadIdx.x] = sum_of_earlier<threads>(int(__popc(word)), count);
        __syncthreads();
#pragma unroll 4
        for (int at = 2 * threadIdx.x; at < marked_tile; at += 2 * threads) {
            Pack<int64, 2> ranks;
#pragma unroll
            for (int i = 0; i < 2; i++)
                ranks[i] = offset + earlier[at / 32] + __popc(words[at / 32] << (31 - i - at % 32));
            store_within(p.out, p.tile.start() + at, p.size, ranks);
        }
    }
};

// Flags each slice of a dense tensor that differs from the one before. A thread takes an element.
template <class T, class Index>
struct FlagChangedSlices {
    static constexpr int threads = 256;

    struct Params {
        int64 size;
        int64 sizes[3];  // The slices are counted by the second.
        int64 input, flags;
    };

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x;
        if (place >= Index(p.size)) return;
        Index slice = Site<3, Index>(place, p.sizes).at[1];
        auto value = convert<Wide<T>>(load<T>(p.input, place)[0]);
        auto previous = convert<Wide<T>>(load<T>(p.input, place - (slice ? Index(p.sizes[2]) : 0))[0]);
        // Many threads may set one flag, and stores to one address are slower than loads.
        bool* flag = (bool*)p.flags + slice;
        if (MarkChange{}(value, previous, slice == 0) && !*flag) *flag = true;
    }
};
