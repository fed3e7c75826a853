// Reads packed rows, whose layout docs/quantised.md gives, a unit of 32 weights at a time.
//
// In every format a weight is `step * (code - zero) - low`. A quad is the codes of four neighbouring
// weights, one in each byte of a word, which is what dp4a takes.
#pragma once

#include "../memory.cuh"

namespace gguf {

// What a block's factors, and a unit's two bytes of scales if it has any, stand for.
enum class Scaling { half, half_and_offset, single, nibbles, signed_bytes, step_and_low };

template <int Weights, int Low, int High, int Zero, Scaling How>
struct Format {
    static constexpr Scaling scaling = How;
    static constexpr int units_in_block = Weights / 32, low_bits = Low, high_bits = High, zero = Zero;
    static constexpr bool is_signed = Low == 8;
    static constexpr bool has_scales = How >= Scaling::nibbles;
    static constexpr bool has_lows = How == Scaling::half_and_offset || How == Scaling::nibbles || How == Scaling::step_and_low;
    // The runs of a unit that have a step of their own.
    static constexpr int runs = How == Scaling::nibbles || How == Scaling::signed_bytes ? 2 : 1;
    // A unit's words in the two planes of codes.
    static constexpr int first_words = is_signed ? 4 : Low, second_words = is_signed ? 4 : High;
    static constexpr int header_bytes = has_lows || How == Scaling::single ? 4 : 2;

    // Where each part of a unit lies, in bytes from the start of a row of `units`.
    static uint32 first_at(uint32 units, uint32 unit) { return 4 * first_words * unit; }
    static uint32 second_at(uint32 units, uint32 unit) { return 4 * (first_words * units + second_words * unit); }
    static uint32 scales_at(uint32 units, uint32 unit) { return second_at(units, units) + 2 * unit; }
    static uint32 header_at(uint32 units, uint32 unit) {
        return scales_at(units, has_scales ? units : 0) + unit / units_in_block * header_bytes;
    }
};

struct Q4_0 : Format<32, 4, 0, 8, Scaling::half> {};
struct Q4_1 : Format<32, 4, 0, 0, Scaling::half_and_offset> {};
struct Q5_0 : Format<32, 4, 1, 16, Scaling::half> {};
struct Q5_1 : Format<32, 4, 1, 0, Scaling::half_and_offset> {};
struct Q8_0 : Format<32, 8, 0, 0, Scaling::half> {};
struct Q2_K : Format<256, 2, 0, 0, Scaling::nibbles> {};
struct Q3_K : Format<256, 2, 1, 4, Scaling::signed_bytes> {};
struct Q4_K : Format<256, 4, 0, 0, Scaling::step_and_low> {};
struct Q5_K : Format<256, 4, 1, 0, Scaling::step_and_low> {};
struct Q6_K : Format<256, 4, 2, 32, Scaling::signed_bytes> {};
struct Q8_K : Format<256, 8, 0, 0, Scaling::single> {};

// Loads as wide as `Align`, which divides the address of every row, allows. Bytes that are read
// `Once` leave the caches first.
template <int Bytes, int Align, bool Once>
void read(uint32* words, int64 address) {
    using Piece = Bits<(Bytes < Align ? Bytes : Align)>;
    auto piece = [&](int i) { return Once ? __ldcs((const Piece*)address + i) : __ldca((const Piece*)address + i); };
#pragma unroll
    for (int i = 0; i < Bytes / sizeof(Piece); i++) {
        Piece bits = piece(i);
        if constexpr (sizeof(Piece) > 2) memcpy(words + i * sizeof(Piece) / 4, &bits, sizeof bits);
        else words[i / 2] = i % 2 ? words[i / 2] | uint32(bits) << 16 : bits;
    }
}

// Quad `i` of a field of `Width` bits, from the word that holds it, moved up to bit `To`.
template <int Width, int To>
uint32 field(uint32 word, int i) {
    int from = i * Width % 8;
    return (from > To ? word >> (from - To) : word << (To - from)) & ((1u << Width) - 1) * 0x01010101u << To;
}

// Quad `i`, from the word that it has in each plane.
template <class F>
uint32 quad_of(uint32 first, uint32 second, int i) {
    if constexpr (F::is_signed) return i < 4 ? first : second;
    else return field<F::low_bits, 0>(first, i) | field<F::high_bits, F::low_bits>(second, i);
}

struct Factors {
    float step, low;
};

template <class F>
struct Scales {
    uint32 bytes, header;

    template <int Align, bool Once>
    void fetch(int64 row, uint32 units, uint32 unit, int ahead = 0) {
        if constexpr (F::has_scales) read<2, Align, Once>(&bytes, row + F::scales_at(units, unit) + F::scales_at(0, ahead));
        read<F::header_bytes, Align, Once>(&header, row + F::header_at(units, unit) + F::header_at(0, ahead));
    }

    // Each product is exact in float32.
    Factors of_run(int run) const {
        float d = __half2float(__ushort_as_half(header)), m = __half2float(__ushort_as_half(header >> 16));
        if constexpr (F::scaling == Scaling::half) return {d, 0};
        else if constexpr (F::scaling == Scaling::half_and_offset) return {d, -m};
        else if constexpr (F::scaling == Scaling::single) return {__uint_as_float(header), 0};
        else if constexpr (F::scaling == Scaling::nibbles) return {d * int(bytes >> 8 * run & 15), m * int(bytes >> 8 * run + 4 & 15)};
        else if constexpr (F::scaling == Scaling::signed_bytes) return {d * (int(bytes << 24 - 8 * run) >> 24), 0};
        else return {d * int(bytes & 255), m * int(bytes >> 8)};
    }
};

// Weight `j` of a quad. A byte placed in the lowest bits of 2^23 needs no conversion, which is slow.
template <class F>
float value_of(uint32 quad, int j, Factors factors) {
    uint32 biased = __byte_perm(F::is_signed ? quad ^ 0x80808080u : quad, 0x4b000000u, 0x7650 + j);
    float code = __uint_as_float(biased) - (0x1p23f + (F::is_signed ? 128 : F::zero));
    return F::has_lows ? factors.step * code - factors.low : factors.step * code;
}

// A unit as it is stored, in registers.
template <class F>
struct Unit {
    uint32 first[F::first_words], second[F::second_words ? F::second_words : 1];
    Scales<F> scales;

    // Of `unit + ahead`. That is a constant number of whole blocks, which a load adds for nothing.
    template <int Align, bool Once>
    void fetch(int64 row, uint32 units, uint32 unit, int ahead = 0) {
        read<4 * F::first_words, Align, Once>(first, row + F::first_at(units, unit) + F::first_at(0, ahead));
        if constexpr (F::second_words)
            read<4 * F::second_words, Align, Once>(second, row + F::second_at(units, unit) + F::second_at(0, ahead));
        scales.template fetch<Align, Once>(row, units, unit, ahead);
    }

    uint32 quad(int i) const {
        if constexpr (F::is_signed) return quad_of<F>(first[i % 4], second[i % 4], i);
        else return quad_of<F>(first[i * F::low_bits / 8], F::high_bits ? second[i * F::high_bits / 8] : 0, i);
    }
};

}  // namespace gguf
