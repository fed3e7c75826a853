// Gives each window along a row of halves one pixel, whose channels are those of all its taps.
//
// A thread gathers one pack of 8 channels, with zeros for the padding and past the last tap. The
// input is small and comes from the cache, so writing is the limit.
#pragma once

#include "../memory.cuh"

template <class Index>
struct TapsAsChannels {
    static constexpr int threads = 256;

    struct Params {
        int64 output, packs;
        int64 sizes[4];  // Images, rows, windows, and the packs of each.
        Strided<4> input;  // With its channels last.
        int64 length, channels, taps, stride, dilation, padding;
    };

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x;
        if (place >= Index(p.packs)) return;
        Site<4, Index> site(place, p.sizes);
        Index row = site.template offset<2>(p.input.strides);
        uint32 channels = p.channels, first = 8 * site.at[3], tap = first / channels, channel = first % channels;
        // Unsigned, so that a place before the row is past its end too.
        uint32 corner = uint32(site.at[2]) * uint32(p.stride) - uint32(p.padding);
        Pack<uint16, 8> pack;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            uint32 x = corner + tap * uint32(p.dilation);
            pack[i] = 0;
            if (tap < uint32(p.taps) && x < uint32(p.length)) {
                Index within = Index(x) * Index(p.input.strides[2]) + Index(channel) * Index(p.input.strides[3]);
                pack[i] = load<uint16>(p.input.base, row + within)[0];
            }
            if (++channel == channels) channel = 0, tap++;
        }
        store(p.output, 8 * place, pack);
    }
};
