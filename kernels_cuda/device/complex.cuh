// Complex arithmetic. libcu++ has it too, but takes seconds to compile.
#pragma once

#include "types.cuh"

template <class T> Complex<T> operator-(Complex<T> a) { return {-a.re, -a.im}; }
template <class T> Complex<T> operator+(Complex<T> a, Complex<T> b) { return {a.re + b.re, a.im + b.im}; }
template <class T> Complex<T> operator-(Complex<T> a, Complex<T> b) { return {a.re - b.re, a.im - b.im}; }
template <class T> Complex<T> operator*(Complex<T> a, T b) { return {a.re * b, a.im * b}; }
template <class T> Complex<T> operator/(Complex<T> a, T b) { return {a.re / b, a.im / b}; }
template <class T> bool operator==(Complex<T> a, Complex<T> b) { return a.re == b.re && a.im == b.im; }
template <class T> bool operator!=(Complex<T> a, Complex<T> b) { return !(a == b); }

template <class T>
Complex<T> operator*(Complex<T> a, Complex<T> b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// Smith's method, which does not square the divisor and so does not overflow early.
template <class T>
Complex<T> operator/(Complex<T> a, Complex<T> b) {
    if (b.re == 0 && b.im == 0) return a / T(0);
    if (fabs(b.re) >= fabs(b.im)) {
        T ratio = b.im / b.re;
        return Complex<T>{a.re + a.im * ratio, a.im - a.re * ratio} / (b.re + b.im * ratio);
    }
    T ratio = b.re / b.im;
    return Complex<T>{a.re * ratio + a.im, a.im * ratio - a.re} / (b.im + b.re * ratio);
}

template <class T> T fabs(Complex<T> z) { return hypot(z.re, z.im); }
template <class T> bool isfinite(Complex<T> z) { return isfinite(z.re) && isfinite(z.im); }

// These take real numbers too, so that one kernel serves both.
template <class T> T conjugate(T x) { return x; }
template <class T> T real(T x) { return x; }
template <class T> T squared(T x) { return x * x; }
template <class T> T taxicab(T x) { return fabs(x); }
template <class T> T largest_part(T x) { return fabs(x); }
template <class T> Complex<T> conjugate(Complex<T> z) { return {z.re, -z.im}; }
template <class T> T real(Complex<T> z) { return z.re; }
template <class T> T squared(Complex<T> z) { return z.re * z.re + z.im * z.im; }
template <class T> T taxicab(Complex<T> z) { return fabs(z.re) + fabs(z.im); }
template <class T> T largest_part(Complex<T> z) { return fmax(fabs(z.re), fabs(z.im)); }
template <class T> using RealOf = decltype(real(T{}));

// Near the unit circle, a rounded magnitude would leave its logarithm few digits.
template <class T>
Complex<T> log(Complex<T> z) {
    T size = fabs(z), large = largest_part(z), small = fmin(fabs(z.re), fabs(z.im));
    bool is_near = size > T(0.75) && size < T(1.5);
    return {is_near ? log1p(fma(small, small, (large - 1) * (large + 1))) / 2 : log(size), atan2(z.im, z.re)};
}

template <class T>
Complex<T> exp(Complex<T> z) {
    T size = exp(z.re);
    if (z.im == 0) return {size, z.im};
    if (size == 0 && !isfinite(z.im)) return {0, 0};
    return Complex<T>{cos(z.im), sin(z.im)} * size;
}

template <class T>
Complex<T> sqrt(Complex<T> z) {
    if (isinf(z.im)) return {infinity<T>(), z.im};
    if (z.re == 0 && z.im == 0) return {0, z.im};
    T large = sqrt(fabs(z.re) / 2 + fabs(z) / 2), small = fabs(z.im) / (2 * large);
    return z.re >= 0 ? Complex<T>{large, copysign(small, z.im)} : Complex<T>{small, copysign(large, z.im)};
}
