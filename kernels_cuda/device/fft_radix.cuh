// The steps of a transform that one thread takes in its registers.
#pragma once

#include "complex.cuh"
#include "memory.cuh"

namespace fft {

// Clockwise, by less than half a turn.
inline complex64 turned(complex64 x, int sixteenths) {
    constexpr float cosines[] = {1, 0.923879533f, 0.707106781f, 0.382683432f, 0, -0.382683432f, -0.707106781f, -0.923879533f};
    if (sixteenths % 4 == 0) return sixteenths ? complex64{x.im, -x.re} : x;
    return x * complex64{cosines[sixteenths], -cosines[abs(sixteenths - 4)]};
}

// Of up to 16 values in registers, `step` apart.
template <int Points>
Pack<complex64, Points> spectrum(const complex64* x, int step = 1) {
    Pack<complex64, Points> out = {*x};
    if constexpr (Points > 1) {
        auto even = spectrum<Points / 2>(x, 2 * step), odd = spectrum<Points / 2>(x + step, 2 * step);
#pragma unroll
        for (int k = 0; k < Points / 2; k++) {
            complex64 term = turned(odd[k], 16 / Points * k);
            out[k] = even[k] + term, out[k + Points / 2] = even[k] - term;
        }
    }
    return out;
}

inline complex64 root(float turns) {
    complex64 z;
    sincospif(-2 * turns, &z.im, &z.re);
    return z;
}

// The spectrum of 16 values, with frequency k turned by k * turns. Two roots keep the powers low, and so accurate.
inline Pack<complex64, 16> twiddled(const complex64* x, float turns) {
    Pack<complex64, 16> out = spectrum<16>(x);
    complex64 one = root(turns), four = root(4 * turns), low = one, high = four;
#pragma unroll
    for (int power = 1; power < 4; power++, low = low * one, high = high * four)
#pragma unroll
        for (int i = 0; i < 4; i++) out[4 * i + power] = out[4 * i + power] * low, out[4 * power + i] = out[4 * power + i] * high;
    return out;
}

}  // namespace fft
