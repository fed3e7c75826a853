// A convolution in which each channel has a filter of its own, for any strides.
//
// A thread makes `Each` neighbouring pixels of a row, so one load of a weight serves them all. If
// `Slides`, their windows are dense and one apart, and share their loads too. Taps come from the
// cache, whose rate is the limit.
#pragma once

#include "../memory.cuh"

// `Width` is the window's, or 0 if the loop over it is not unrolled.
template <class T, int Width, bool Slides, int Each, class Index>
struct Depthwise {
    static constexpr int threads = 256;

    struct Axis {
        int64 length, windows, size, stride, dilation, padding;

        Index corner(Index window) const { return window * Index(stride) - Index(padding); }
    };

    struct Params {
        int64 output, count;
        int64 sizes[4];  // Images, channels, rows, and the threads of each row.
        Strided<4> input, weight;
        Strided<1> bias;  // It may be null.
        Axis y, x;
    };

    template <int Rank>
    static Wide<T> read(const Strided<Rank>& tensor, Index offset) {
        return convert<Wide<T>>(load<T>(tensor.base, offset)[0]);
    }

    // Padding is zeros. It reads the nearest pixel all the same, so that no branch parts the loads.
    static void add_row(Wide<T> (&sums)[Each], const Params& p, Index row, bool has_row, Index left, Index weights) {
        Index stride = Slides ? 1 : Index(p.x.stride), dilation = Slides ? 1 : Index(p.x.dilation);
#pragma unroll(Width ? Width : 1)
        for (Index across = 0; across < (Width ? Width : Index(p.x.size)); across++) {
            Wide<T> weight = read(p.weight, weights + across * Index(p.weight.strides[3]));
#pragma unroll
            for (int i = 0; i < Each; i++) {
                Index x = left + (i * stride + across * dilation), nearest = min(max(x, Index(0)), Index(p.x.length) - 1);
                Wide<T> value = read(p.input, row + nearest * Index(p.input.strides[3]));
                sums[i] += (has_row && x == nearest ? value : 0) * weight;
            }
        }
    }

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x;
        if (place >= Index(p.count)) return;
        Site<4, Index> site(place, p.sizes);
        Index channel = site.at[1], first = site.at[3] * Each, plane = site.template offset<2>(p.input.strides);
        Wide<T> sums[Each], bias = p.bias.base ? read(p.bias, channel * Index(p.bias.strides[0])) : 0;
#pragma unroll
        for (int i = 0; i < Each; i++) sums[i] = bias;
#pragma unroll 1
        for (Index down = 0; down < Index(p.y.size); down++) {
            Index y = p.y.corner(site.at[2]) + down * Index(p.y.dilation), nearest = min(max(y, Index(0)), Index(p.y.length) - 1);
            Index weights = channel * Index(p.weight.strides[0]) + down * Index(p.weight.strides[2]);
            add_row(sums, p, plane + nearest * Index(p.input.strides[2]), y == nearest, p.x.corner(first), weights);
        }
        Index row = (site.at[0] * Index(p.sizes[1]) + channel) * Index(p.sizes[2]) + site.at[2];
#pragma unroll
        for (int i = 0; i < Each; i++)
            if (first + i < Index(p.x.windows)) store<T, 1>(p.output, row * Index(p.x.windows) + first + i, {convert<T>(sums[i])});
    }
};
