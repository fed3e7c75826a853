// Reads and writes at places that lie on the device. Memory bandwidth is the limit.
#pragma once

#include "map.cuh"

// `Wraps` says whether a negative index counts from the end.
template <bool Wraps>
int64 resolved(int64 index, int64 count) {
    return Wraps && index < 0 ? index + count : index;
}

// Gives the sum of indices times strides, so that several indices act as one. A bad one gives -1.
struct FoldIndices {
    template <class... Rest>
    int64 operator()(int64 status, int64 total, int64 index, int64 size, int64 stride, Rest... rest) const {
        int64 place = resolved<true>(index, size);
        if (place < 0 || place >= size) {
            report(status, index);
            return -1;
        }
        if constexpr (sizeof...(rest) > 0) return (*this)(status, total + place * stride, rest...);
        else return total + place * stride;
    }
};

// A map whose output is moved along `Dims` dimensions, by the source `Starts`.
//
// Every thread checks every start, so that a bad one leaves the output as it was.
template <class Mapping, class Starts, bool Wraps, int Dims>
struct Shifted {
    static constexpr int threads = Mapping::threads;

    struct Params {
        typename Mapping::Params map;
        Starts starts;
        int64 choices[Dims], strides[Dims];
        int64 status;
    };

    static void run(const Params& p) {
        int64 shift = 0;
#pragma unroll
        for (int d = 0; d < Dims; d++) {
            int64 given = p.starts.template read<1>(Site<1, int64>(d, {Dims}))[0];
            int64 start = resolved<Wraps>(given, p.choices[d]);
            if (start < 0 || start >= p.choices[d]) {
                if (blockIdx.x == 0 && threadIdx.x == 0) report(p.status, given);
                return;
            }
            shift += start * p.strides[d];
        }
        Mapping::run(p.map, shift);
    }
};
