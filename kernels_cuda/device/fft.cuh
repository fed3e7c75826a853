// Readies a spectrum for a transform to real output, which is undefined unless it is Hermitian.
//
// Only the last axis's first frequency, and its last if the length is even, can break that. Each of
// these planes becomes its Hermitian part, as taking the real part of the result would make it. A
// thread takes one element, and the lesser of each pair changes both.
#pragma once

#include "complex.cuh"

template <class T>
struct MakeHermitian {
    static constexpr int threads = 256;

    struct Params {
        int64 spectra, count, outer, inner, length, planes;
    };

    static void run(const Params& p) {
        int64 place = int64(blockIdx.x) * threads + threadIdx.x, row = place / p.planes;
        if (place >= p.count) return;
        int64 i = row / p.inner % p.outer, j = row % p.inner;
        int64 mirror = row + ((p.outer - i) % p.outer - i) * p.inner + (p.inner - j) % p.inner - j;
        if (mirror < row) return;
        T* plane = (T*)p.spectra + place % p.planes * (p.length - 1);
        T &own = plane[row * p.length], &other = plane[mirror * p.length];
        T mean = mirror == row ? T{own.re, 0} : own / RealOf<T>(2) + conjugate(other) / RealOf<T>(2);
        other = conjugate(mean);
        own = mean;
    }
};
