// Rounds rows of input to 8 bits, with one scale for each unit of 32.
//
// A rounded row is tiles of 32 units, so that a warp reads each part of one with no gaps. Four
// neighbouring threads round a unit, and whole warps must take part.
#pragma once

#include "../warp.cuh"
#include "routing.cuh"

namespace gguf {

struct alignas(8) Summary {
    float scale;
    int sums;  // Of the codes of each half, as two int16. A weight's zero and its low multiply them.
};

struct RoundedTile {
    Pack<int, 4> halves[2][32];
    Summary summaries[32];
};

// Eight inputs, starting at `8 * place`. Past the end of the row they are its last.
template <class T>
Pack<T, 8> eight_of(int64 row, uint32 units, uint32 place) {
    return load<T, 8>(row, 8 * min(place, 4 * units - 1));
}

template <class T>
void round_into(RoundedTile* tiles, uint32 place, const Pack<T, 8>& inputs) {
    // Compared as bits, NaN is the largest, and so reaches the result through the scale. The floor
    // keeps the scale's inverse finite.
    uint32 largest = __float_as_uint(0x1p-100f);
#pragma unroll
    for (int i = 0; i < 8; i++) largest = max(largest, __float_as_uint(float(inputs[i])) & 0x7fffffffu);
    float peak = __uint_as_float(fold_lanes<4>(largest, [](uint32 a, uint32 b) { return max(a, b); }));
    float inverse = 127 / peak;
    uint32 codes[8];
#pragma unroll  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the lowest bits.
    for (int i = 0; i < 8; i++) codes[i] = __float_as_uint(__fmul_rn(float(inputs[i]), inverse) + 0x1.8p23f);
    auto quad = [](const uint32* c) { return int(__byte_perm(__byte_perm(c[0], c[1], 0x40), __byte_perm(c[2], c[3], 0x40), 0x5410)); };
    Pack<int, 2> quads = {quad(codes), quad(codes + 4)};
    int sum = fold_lanes<2>(__dp4a(quads[0], 0x01010101, __dp4a(quads[1], 0x01010101, 0)), Plus{});
    int other = __shfl_xor_sync(~0u, sum, 2);
    RoundedTile& tile = tiles[place / 128];
    uint32 unit = place / 4 % 32;
    ((Pack<int, 2>*)&tile.halves[place / 2 % 2][unit])[place % 2] = quads;
    float scale = isinf(peak) ? peak - peak : peak * (1.0f / 127);  // An infinity leaves no code valid.
    if (place % 4 == 0) tile.summaries[unit] = {scale, int(__byte_perm(sum, other, 0x5410))};
}

// A block rounds one tile, into memory.
template <class T>
struct Round {
    static constexpr int threads = 128;

    struct Params {
        int64 inputs, input_pitch, units, tiles, out;
    };

    static void run(const Params& p) {
        uint32 row = blockIdx.x / uint32(p.tiles), place = blockIdx.x % uint32(p.tiles) * threads + threadIdx.x;
        round_into((RoundedTile*)p.out + row * p.tiles, place, eight_of<T>(p.inputs + row * p.input_pitch, p.units, place));
    }
};

}  // namespace gguf
