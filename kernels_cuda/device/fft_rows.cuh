// Transforms of 256 to 4096 complex points along rows, or twice as many real ones, in one trip through memory.
//
// A thread holds 16 points of a row, `team` apart. Two steps of radix 16 and one of the radix that is left
// exchange them through shared memory. A real signal is transformed as pairs, so a frequency of its spectrum
// comes from the same frequency of theirs and its mirror image.
// An inverse is the conjugate of the transform of the conjugate. Memory bandwidth limits it.
#pragma once

#include "fft_radix.cuh"

namespace fft {

template <int Points, int RowsHere, bool IsReal, bool IsInverse>
struct Rows {
    static constexpr int team = Points / 16, last = team / 16, threads = team * RowsHere;
    static constexpr int pitch = team + 1;  // Odd, so that 16 neighbouring threads reach 16 banks.
    using Held = Pack<complex64, 16>;

    // Strides count complex numbers, or pairs of real ones.
    struct Params {
        Strided<1> source, out;
        int64 rows;
        double scale;
    };

    static void run(const Params& p) {
        extern __shared__ complex64 shared[];
        int place = threadIdx.x % team, row_here = threadIdx.x / team;
        int64 row = int64(blockIdx.x) * RowsHere + row_here;
        bool is_spare = RowsHere > 1 && row >= p.rows;
        complex64* parts = shared + row_here * 16 * pitch;
        int64 from = p.source.base + (is_spare ? 0 : row) * p.source.strides[0] * sizeof(complex64);
        int64 to = p.out.base + row * p.out.strides[0] * sizeof(complex64);
        float scale = IsReal && !IsInverse ? p.scale / 2 : p.scale;
        auto read = [&](int at) { return oriented(load<complex64>(from, at)[0]); };
        auto write = [&](int at, complex64 z) { if (!is_spare) store<complex64, 1>(to, at, {oriented(z) * scale}); };

        Held x;
        if constexpr (IsReal && IsInverse) {
            x = from_half_spectrum(read, parts, place);
        } else {
#pragma unroll
            for (int i = 0; i < 16; i++) x[i] = read(place + team * i);
        }
        x = transformed(x, parts, place);
        if constexpr (IsReal && !IsInverse) {
            to_half_spectrum(x, write, parts, place);
        } else {
#pragma unroll
            for (int i = 0; i < 16; i++) write(place + team * i, x[i]);
        }
    }

    static complex64 oriented(complex64 z) { return IsInverse ? conjugate(z) : z; }

    // Where a thread puts its point `i` after the first step, and finds it before the last. Each is its own.
    static int first_slot(int place, int i) { return i * pitch + place; }
    static int last_slot(int place, int i) { return place % 16 * pitch + place / 16 * last + i / last * last * last + i % last; }

    static Held transformed(Held x, complex64* parts, int place) {
        x = twiddled(x.items, float(place) / Points);
#pragma unroll
        for (int i = 0; i < 16; i++) parts[first_slot(place, i)] = x[i];
        __syncthreads();

        complex64* own = parts + place % 16 * pitch + place / 16;
#pragma unroll
        for (int i = 0; i < 16; i++) x[i] = own[last * i];
        if constexpr (last == 1) return spectrum<16>(x.items);
        x = twiddled(x.items, float(place / 16) / team);
#pragma unroll
        for (int i = 0; i < 16; i++) own[last * i] = x[i];
        __syncthreads();

        Held out;
#pragma unroll
        for (int i = 0; i < 16; i++) x[i] = parts[last_slot(place, i)];
#pragma unroll
        for (int i = 0; i < 16 / last; i++) {
            auto z = spectrum<last>(x.items + last * i);
#pragma unroll
            for (int k = 0; k < last; k++) out[i + 16 / last * k] = z[k];
        }
        return out;
    }

    // The image of a thread's point `i` is point 15 - i of this one. But those of thread 0 are its own 16 - i.
    static int mirror(int place) { return (team - place) % team; }

    // Takes a thread's frequency `i` and its image from the pairs' spectrum to twice the signal's, or their conjugates back.
    static Pack<complex64, 2> untangled(complex64 z, complex64 image, complex64 first_root, int i) {
        constexpr complex64 step = {0.980785280f, -0.195090322f};  // A 32nd of a turn.
        complex64 twiddle = turned(i % 2 ? first_root * step : first_root, i / 2 + 4);
        complex64 even = z + conjugate(image), odd = (z - conjugate(image)) * twiddle;
        return {even + odd, conjugate(even - odd)};
    }

    template <class Write>
    static void to_half_spectrum(const Held& z, Write write, complex64* parts, int place) {
#pragma unroll
        for (int i = 8; i < 16; i++) parts[last_slot(place, i)] = place ? z[i] : z[(i + 1) % 16];
        __syncthreads();
        complex64 first_root = root(float(place) / (2 * Points));
#pragma unroll
        for (int i = 0; i < 8; i++) {
            auto pair = untangled(z[i], parts[last_slot(mirror(place), 15 - i)], first_root, i);
            write(place + team * i, pair[0]), write(Points - place - team * i, pair[1]);
        }
        if (!place) write(Points / 2, conjugate(z[8]) * 2.0f);
    }

    template <class Read>
    static Held from_half_spectrum(Read read, complex64* parts, int place) {
        Held z;
#pragma unroll
        for (int i = 0; i < 8; i++) z[i] = read(place + team * i), z[15 - i] = read(Points - place - team * i);
        complex64 middle = conjugate(read(Points / 2)) * 2.0f, first_root = root(float(place) / (2 * Points));
        if (!place) z[0].im = z[15].im = 0;  // This leaves the spectrum's Hermitian part.
#pragma unroll
        for (int i = 0; i < 8; i++) {
            auto pair = untangled(z[i], z[15 - i], first_root, i);
            z[i] = pair[0], parts[first_slot(mirror(place), 15 - i)] = pair[1];
        }
        __syncthreads();
#pragma unroll
        for (int i = 8; i < 16; i++) z[i] = parts[first_slot(place, place ? i : i - 1)];
        if (!place) z[8] = middle;
        return z;
    }
};

}  // namespace fft
