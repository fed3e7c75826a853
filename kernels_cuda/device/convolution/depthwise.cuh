// A convolution in which each channel has a filter of its own, for any strides.
//
// `sizes[2]` neighbouring threads share a plane. Each makes `Each` of its pixels, that many apart, so
// one load of a weight serves them all. Taps come from the cache, whose rate is the limit.
#pragma once

#include "../memory.cuh"

// `Width` is the window's, or 0 if the loop over it is not unrolled.
template <class T, int Width, int Each, class Index>
struct Depthwise {
    static constexpr int threads = 256;

    struct Axis {
        int64 length, windows, size, stride, dilation, padding;

        Index corner(Index window) const { return window * Index(stride) - Index(padding); }
        bool has(Index place) const { return place >= 0 && place < Index(length); }
    };

    struct Params {
        int64 output, count;
        int64 sizes[3];  // Images, channels, and the threads of each plane.
        Strided<4> input, weight;
        Strided<1> bias;  // It may be null.
        Axis y, x;
    };

    template <int Rank>
    static Wide<T> read(const Strided<Rank>& tensor, Index offset) {
        return convert<Wide<T>>(load<T>(tensor.base, offset)[0]);
    }

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x;
        if (place >= Index(p.count)) return;
        Site<3, Index> site(place, p.sizes);
        Index channel = site.at[1], plane = site.template offset<2>(p.input.strides), apart = p.sizes[2];
        Index pixels = p.y.windows * p.x.windows, tops[Each], lefts[Each];
        Wide<T> sums[Each], bias = p.bias.base ? read(p.bias, channel * Index(p.bias.strides[0])) : 0;
#pragma unroll
        for (int i = 0; i < Each; i++) {
            Site<2, Index> pixel(min(site.at[2] + i * apart, pixels - 1), {p.y.windows, p.x.windows});
            tops[i] = p.y.corner(pixel.at[0]), lefts[i] = p.x.corner(pixel.at[1]), sums[i] = bias;
        }
#pragma unroll 1
        for (Index down = 0; down < Index(p.y.size); down++)
#pragma unroll(Width ? Width : 1)
            for (Index across = 0; across < (Width ? Width : Index(p.x.size)); across++) {
                Index tap = down * Index(p.weight.strides[2]) + across * Index(p.weight.strides[3]);
                Wide<T> weight = read(p.weight, channel * Index(p.weight.strides[0]) + tap);
#pragma unroll
                for (int i = 0; i < Each; i++) {
                    Index y = tops[i] + down * Index(p.y.dilation), x = lefts[i] + across * Index(p.x.dilation);
                    Wide<T> value = 0;
                    if (p.y.has(y) && p.x.has(x))
                        value = read(p.input, plane + y * Index(p.input.strides[2]) + x * Index(p.input.strides[3]));
                    sums[i] += value * weight;
                }
            }
        Index first = (site.at[0] * Index(p.sizes[1]) + channel) * pixels;
#pragma unroll
        for (int i = 0; i < Each; i++)
            if (Index pixel = site.at[2] + i * apart; pixel < pixels) store<T, 1>(p.output, first + pixel, {convert<T>(sums[i])});
    }
};
