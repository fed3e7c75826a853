// Rearranges the blocks of a GGUF file into stored rows. A thread takes a unit.
//
// It runs once for each weight, behind a copy from the host that is far slower.
#pragma once

#include "formats.cuh"

namespace gguf {

// Item `i` where a file has the low `Width` bits of each `Run` bytes, then their next bits, and so on.
template <int Width, int Run>
uint32 spread(const uint8* data, uint32 i) {
    constexpr int in_byte = 8 / Width;
    return data[i / (Run * in_byte) * Run + i % Run] >> i / Run % in_byte * Width & (1 << Width) - 1;
}

// One block as a file has it.
template <class F, int Bytes>
struct FileBlock {
    static constexpr bool has_factors_last = F::runs == 2;
    const uint8* at;

    const uint8* header() const { return has_factors_last ? at + Bytes - F::header_bytes : at; }

    uint32 code(uint32 i) const {
        if constexpr (F::is_signed) return at[F::header_bytes + i];
        else if constexpr (same<F, Q2_K>) return spread<2, 32>(at + 16, i);
        else if constexpr (same<F, Q3_K>) return spread<2, 32>(at + 32, i) | spread<1, 32>(at, i) << 2;
        else if constexpr (same<F, Q4_K>) return spread<4, 32>(at + 16, i);
        else if constexpr (same<F, Q5_K>) return spread<4, 32>(at + 48, i) | spread<1, 32>(at + 16, i) << 4;
        else if constexpr (same<F, Q6_K>) return spread<4, 64>(at, i) | spread<2, 32>(at + 128, i) << 4;
        else return spread<4, 16>(at + Bytes - 16, i) | (F::high_bits ? spread<1, 1>(at + F::header_bytes, i) << 4 : 0);
    }

    // Byte `which` of a unit's scales.
    uint8 scale(uint32 unit, int which) const {
        uint32 run = 2 * unit + which;
        if constexpr (same<F, Q2_K>) return at[run];
        else if constexpr (same<F, Q3_K>) return (spread<4, 8>(at + 96, run) | spread<2, 4>(at + 104, run) << 4) - 32;
        else if constexpr (same<F, Q6_K>) return at[192 + run];
        else {
            uint32 early = at[4 + 4 * which + unit % 4];
            return unit < 4 ? early & 63 : (at[12 + unit % 4] >> 4 * which & 15) | early >> 6 << 4;
        }
    }
};

template <class F, int BlockBytes>
struct Repack {
    static constexpr int threads = 256;

    struct Params {
        int64 blocks, out, row_bytes, units, count;
    };

    // A row may be aligned to no more than two bytes.
    static void write(uint8* to, const uint32* words, int count) {
#pragma unroll
        for (int i = 0; i < 2 * count; i++) ((uint16*)to)[i] = words[i / 2] >> i % 2 * 16;
    }

    static Unit<F> codes_of(FileBlock<F, BlockBytes> block, uint32 unit) {
        Unit<F> made = {};
#pragma unroll
        for (int k = 0; k < 32; k++) {
            uint32 code = block.code(32 * unit + k), i = k / 4, byte = k % 4 * 8;
            if constexpr (F::is_signed) {
                (i < 4 ? made.first : made.second)[i % 4] |= code << byte;
            } else {
                made.first[i * F::low_bits / 8] |= code % (1 << F::low_bits) << byte + i * F::low_bits % 8;
                made.second[i * F::high_bits / 8] |= code >> F::low_bits << byte + i * F::high_bits % 8;
            }
        }
        return made;
    }

    static void run(const Params& p) {
        int64 place = int64(blockIdx.x) * threads + threadIdx.x;
        if (place >= p.count) return;
        uint32 units = p.units, unit = place % units, in_block = unit % F::units_in_block;
        FileBlock<F, BlockBytes> block{(const uint8*)p.blocks + place / F::units_in_block * BlockBytes};
        uint8* row = (uint8*)p.out + place / units * p.row_bytes;
        Unit<F> made = codes_of(block, in_block);
        write(row + F::first_at(units, unit), made.first, F::first_words);
        write(row + F::second_at(units, unit), made.second, F::second_words);
        if constexpr (F::has_scales)
            for (int i = 0; i < 2; i++) row[F::scales_at(units, unit) + i] = block.scale(in_block, i);
        if (in_block == 0)
            for (int i = 0; i < F::header_bytes; i++) row[F::header_at(units, unit) + i] = block.header()[i];
        if (unit == 0)
#pragma unroll 1
            for (uint32 i = F::header_at(units, units); i < p.row_bytes; i++) row[i] = 0;
    }
};

}  // namespace gguf
