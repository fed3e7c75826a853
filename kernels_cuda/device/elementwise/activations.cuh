// The functors of activation functions, and of their gated forms.
#pragma once

#include "elementwise/arithmetic.cuh"
#include "elementwise/logic.cuh"

struct Relu { template <class T> T operator()(T x) const { return x < 0 ? 0 : x; } };
struct Relu6 { template <class T> T operator()(T x) const { return Clamp{}(x, T(0), T(6)); } };
struct Hardtanh { template <class T> T operator()(T x, T low, T high) const { return Clamp{}(x, low, high); } };
struct Threshold { template <class T> T operator()(T x, T limit, T value) const { return x <= limit ? value : x; } };
struct LeakyRelu { template <class T> T operator()(T x, T slope) const { return x > 0 ? x : product(x, slope); } };
struct Elu { template <class T> T operator()(T x, T alpha) const { return x > 0 ? x : product(expm1(x), alpha); } };
struct Silu { template <class T> T operator()(T x) const { return x / (1 + exp(-x)); } };
struct Hardsigmoid { template <class T> T operator()(T x) const { return product(Relu6{}(sum_of(x, T(3))), 1 / T(6)); } };
struct Hardswish { template <class T> T operator()(T x) const { return product(x, Hardsigmoid{}(x)); } };
struct Softsign { template <class T> T operator()(T x) const { return x / (1 + fabs(x)); } };
struct Tanhshrink { template <class T> T operator()(T x) const { return sum_of(x, -tanh(x)); } };
struct Hardshrink { template <class T> T operator()(T x, T limit) const { return fabs(x) <= limit ? 0 : x; } };

struct Softshrink {
    template <class T>
    T operator()(T x, T limit) const { return fabs(x) <= limit ? 0 : sum_of(x, -copysign(limit, x)); }
};

struct Selu {
    template <class T>
    T operator()(T x) const { return product(Elu{}(x, T(1.6732632423543772848)), T(1.0507009873554804934)); }
};

struct Softplus {
    template <class T>
    T operator()(T x, T beta, T limit) const { return x * beta > limit ? x : log1p(exp(x * beta)) / beta; }
};

// tanh(log(1 + e)) is n / (n + 2), where n = e * (e + 2). It has rounded to 1 long before n overflows.
struct Mish {
    template <class T>
    T operator()(T x) const {
        T power = exp(fmin(x, T(30))), n = product(power, sum_of(power, T(2)));
        return product(x, n / (n + 2));
    }
};

struct Gelu {
    template <class T>
    T operator()(T x) const {
        return product(T(0.5) * x, 1 + erf(x * T(0.70710678118654752440)));
    }
};

struct GeluTanh {
    template <class T>
    T operator()(T x) const {
        return product(T(0.5) * x, 1 + tanh(T(0.79788456080286535588) * (x + T(0.044715) * x * x * x)));
    }
};

struct Swiglu { template <class T> T operator()(T x, T gate) const { return product(x, Silu{}(gate)); } };
struct Geglu { template <class T> T operator()(T x, T gate) const { return product(x, Gelu{}(gate)); } };
struct Reglu { template <class T> T operator()(T x, T gate) const { return product(x, Relu{}(gate)); } };
