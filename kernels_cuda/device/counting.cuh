// Kernels that give each value of a dense integer tensor a place.
#pragma once

#include "ragged.cuh"
#include "warp.cuh"

// Copies the values as keys, and raises a zeroed word to the largest, compared as unsigned. A
// thread takes several packs, a block apart. Memory bandwidth is the limit.
template <class T, class Key, int Count>
struct CopyKeys {
    static constexpr int threads = 256, width = 16 / sizeof(T);

    struct Params {
        int64 size, input, keys, largest;
    };

    static void run(const Params& p) {
        int64 first = (int64(blockIdx.x) * (threads * Count) + threadIdx.x) * width;
        Pack<T, width> packs[Count];
#pragma unroll
        for (int k = 0; k < Count; k++)
            packs[k] = load_within<T, width>(p.input, first + k * threads * width, p.size);
        auto larger = [](uint64 a, uint64 b) { return a > b ? a : b; };
        uint64 largest = 0;
#pragma unroll
        for (int k = 0; k < Count; k++) {
            Pack<Key, width> keys;
#pragma unroll
            for (int i = 0; i < width; i++) {
                keys[i] = packs[k][i];
                largest = larger(largest, int64(packs[k][i]));
            }
            store_within(p.keys, first + k * threads * width, p.size, keys);
        }
        largest = fold_lanes<threads>(largest, larger);
        if (threadIdx.x == 0) atomicMax((uint64*)p.largest, largest);
    }
};

// Adds each key's weight to its zeroed bin, or one if `Out` is an integer. Blocks stride over the
// keys, and atomics are the limit.
//
// If the bins fit in `Bytes` of shared memory, a block sums there first. It keeps `copies` of each,
// a power of two, so that the threads of a warp seldom meet.
template <class Key, class Out, int Bytes>
struct AddToBins {
    static constexpr int threads = 512, width = 8;
    using Sum = If<is_real<Out>, Out, uint32>;

    struct Params {
        int64 size, keys, weights, bins, copies, out;
    };

    template <class Add>
    static void for_each(const Params& p, Add add) {
        int64 place = (int64(blockIdx.x) * threads + threadIdx.x) * width;
        for (; place < p.size; place += int64(gridDim.x) * threads * width) {
            auto keys = load_within<Key, width>(p.keys, place, p.size);
            Pack<Sum, width> weights;
            if constexpr (is_real<Out>) weights = load_within<Out, width>(p.weights, place, p.size);
#pragma unroll
            for (int i = 0; i < width; i++)
                if (place + i < p.size && uint64(keys[i]) < uint64(p.bins))
                    add(uint32(keys[i]), is_real<Out> ? weights[i] : Sum(1));
        }
    }

    static void run(const Params& p) {
        __shared__ Sum sums[Bytes / sizeof(Sum)];
        auto* out = (If<is_real<Out>, Out, uint64>*)p.out;
        auto add = [&](uint32 bin, Sum sum) { atomicAdd(out + bin, If<is_real<Out>, Out, uint64>(sum)); };
        int copies = p.copies, bins = p.bins, own = threadIdx.x & (copies - 1);
        if (!copies) return for_each(p, add);
        for (int i = threadIdx.x; i < bins * copies; i += threads) sums[i] = 0;
        __syncthreads();
        for_each(p, [&](uint32 bin, Sum weight) { atomicAdd(&sums[bin * copies + own], weight); });
        __syncthreads();
        for (int bin = threadIdx.x; bin < bins; bin += threads) {
            Sum sum = 0;
            for (int i = 0; i < copies; i++) sum += sums[bin * copies + (own ^ i)];
            if (sum != 0) add(bin, sum);
        }
    }
};

// A thread stores several pairs of neighbours, a block apart. Memory bandwidth is the limit.
template <class Key, int Count, class Index>
struct SpreadClasses {
    static constexpr int threads = 256;

    struct Params {
        int64 size;
        int64 sizes[2];  // The keys and the classes.
        int64 keys, out, status;
    };

    static void run(const Params& p) {
        Index first = 2 * (Index(blockIdx.x) * (threads * Count) + threadIdx.x);
        Index last = p.sizes[0] - 1, classes = p.sizes[1], columns[Count][2];
        Key keys[Count][2];
#pragma unroll
        for (int k = 0; k < Count; k++) {
            Site<2, Index> site(first + 2 * k * threads, p.sizes);
            bool ends_row = site.at[1] + 1 == classes;
            columns[k][0] = site.at[1], columns[k][1] = ends_row ? 0 : site.at[1] + 1;
            keys[k][0] = load<Key>(p.keys, min(site.at[0], last))[0];
            keys[k][1] = load<Key>(p.keys, min(site.at[0] + ends_row, last))[0];
        }
#pragma unroll
        for (int k = 0; k < Count; k++) {
            Pack<int64, 2> pair;
#pragma unroll
            for (int i = 0; i < 2; i++) {
                int64 key = keys[k][i];
                // The status lies on the host, so only the start of a row reports.
                if (columns[k][i] == 0 && uint64(key) >= uint64(classes)) report(p.status, key);
                pair[i] = key == columns[k][i];
            }
            store_within(p.out, first + 2 * k * threads, p.size, pair);
        }
    }
};
