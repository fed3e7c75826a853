// The functors that reductions, norms and scans fold values with.
//
// `lift` makes a state of a value and its index, `combine` joins two states, and `finish` gives the
// result. A functor may also have `lift_batch`, a cheaper way to the state of several values.
#pragma once

#include "complex.cuh"
#include "memory.cuh"

template <class Function, class T, class Index>
using StateOf = decltype(Function::lift(T{}, Index{}));

// The state of values whose indices are `step` apart.
template <class Function, class T, int N, class Index>
auto fold_batch(const Pack<T, N>& values, Index first, Index step) {
    if constexpr (N > 1 && requires { Function::lift_batch(values, first, step); }) {
        return Function::lift_batch(values, first, step);
    } else {
        auto state = Function::lift(values[0], first);
#pragma unroll
        for (int i = 1; i < N; i++)
            state = Function::combine(state, Function::lift(values[i], first + i * step));
        return state;
    }
}

struct Sum {
    template <class S> static S identity() { return S{}; }
    template <class T> static T lift(T x, int64) { return x; }
    template <class S> static S combine(S a, S b) { return a + b; }
    template <class S> static S finish(S total, double) { return total; }
};

struct Mean : Sum {
    template <class S> static S finish(S total, double count) { return total / RealOf<S>(count); }
};

struct Prod : Sum {
    template <class S> static S identity() { return convert<S>(1); }
    template <class S> static S combine(S a, S b) { return a * b; }
};

struct Any : Sum {
    template <class T> static int32 lift(T x, int64) { return x != 0; }
    static int32 combine(int32 a, int32 b) { return a | b; }
};

struct All : Any {
    template <class S> static S identity() { return 1; }
    static int32 combine(int32 a, int32 b) { return a & b; }
};

struct CountNonzero : Sum {
    template <class T, class Index> static Index lift(T x, Index) { return x != 0; }
};

template <class T>
T outermost(bool is_upper) {
    if constexpr (is_real<T>) {
        return is_upper ? infinity<T>() : -infinity<T>();
    } else {
        T least = T(-1) < 0 ? T(uint64(1) << (8 * sizeof(T) - 1)) : 0;
        return is_upper ? ~least : least;
    }
}

// NaN beats every number.
template <bool Largest>
struct Peak : Sum {
    template <class S> static S identity() { return outermost<S>(!Largest); }

    template <class S>
    static S combine(S a, S b) {
        if constexpr (!same<S, float>) return (Largest ? a > b : a < b) || a != a ? a : b;
        else if constexpr (Largest) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        else asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        return a;
    }
};
using Amax = Peak<true>;
using Amin = Peak<false>;

template <class T, class Index>
struct Placed {
    T value;
    Index index;
};

template <bool Largest, bool LastOfTie>
struct PlaceOfPeak {
    template <class T, class Index> static Placed<T, Index> lift(T x, Index index) { return {x, index}; }
    template <class S> static int64 finish(S best, double) { return best.index; }

    template <class S>
    static S identity() {
        return {outermost<decltype(S::value)>(!Largest), outermost<decltype(S::index)>(!LastOfTie)};
    }

    template <class S>
    static S combine(S a, S b) {
        auto peak = Peak<Largest>::combine(a.value, b.value);
        bool is_a = a.value == peak || a.value != a.value, is_b = b.value == peak || b.value != b.value;
        return is_b && (!is_a || (b.index < a.index) != LastOfTie) ? b : a;
    }

    template <class T, int N, class Index>
    static Placed<T, Index> lift_batch(const Pack<T, N>& values, Index first, Index step) {
        T peak = fold_batch<Peak<Largest>>(values, first, step);
        int at = LastOfTie ? 0 : N - 1;
        auto find = [&](auto is_peak) {
#pragma unroll
            for (int i = 1; i < N; i++)
                if (int j = LastOfTie ? i : N - 1 - i; is_peak(values[j])) at = j;
        };
        find([=](T x) { return x == peak; });
        if (peak != peak) find([](T x) { return x != x; });
        return {peak, first + at * step};
    }
};
using Argmax = PlaceOfPeak<true, false>;
using Argmin = PlaceOfPeak<false, false>;

struct SumOfSquares : Sum {
    template <class T> static auto lift(T x, int64) { return squared(x); }
};

struct NormTwo : SumOfSquares {
    template <class S> static S finish(S total, double) { return sqrt(total); }
};

struct NormOne : Sum {
    template <class T> static auto lift(T x, int64) { return fabs(x); }
};

struct NormInfinity : Amax {
    template <class T> static auto lift(T x, int64) { return fabs(x); }
};

// `spread` is the sum of squared distances from the mean, so a large mean does not swamp it.
template <class T>
struct alignas(16) Moments {
    T mean;
    RealOf<T> spread, count;
};

struct Var : Sum {
    template <class T> static Moments<T> lift(T x, int64) { return {x, squared(x - x), 1}; }
    template <class S> static auto finish(S s, double divisor) { return s.spread / decltype(s.spread)(divisor); }

    template <class T>
    static Moments<T> combine(Moments<T> a, Moments<T> b) {
        RealOf<T> count = a.count + b.count, share;
        if constexpr (same<RealOf<T>, float>) share = __fdividef(b.count, count);
        else share = b.count / count;
        share = a.count ? share : 1;
        T apart = b.mean - a.mean;
        auto between = real(conjugate(apart * (a.count * share)) * apart);
        return {a.mean + apart * share, a.spread + b.spread + between, count};
    }

    // Measured from the first value, the subtraction can cancel only a factor of N.
    template <class T, int N, class Index>
    static Moments<T> lift_batch(const Pack<T, N>& values, Index, Index) {
        T total{};
        RealOf<T> squares = 0;
#pragma unroll
        for (int i = 1; i < N; i++) {
            total = total + (values[i] - values[0]);
            squares += squared(values[i] - values[0]);
        }
        T shift = total * (RealOf<T>(1) / N);
        return {values[0] + shift, squares - real(conjugate(shift) * total), N};
    }
};

struct Std : Var {
    template <class S> static auto finish(S s, double divisor) { return sqrt(Var::finish(s, divisor)); }
};

// For differences from a peak. In float32 its error is that of rounding the argument once more.
template <class T>
T quick_exp(T x) {
    if constexpr (same<T, float>) return fast_exp2(x * 1.44269504f);
    else return exp(x);
}

// The state is a peak, and the sum of the exponentials of the values' differences from it.
struct Exponentials {
    template <class T> static T origin(T peak) { return isinf(peak) ? 0 : peak; }
    template <class S> static S identity() { return {-infinity<typename S::Real>(), 0}; }
    template <class T> static Complex<T> lift(T x, int64) { return {x, 1}; }
    template <class S> static S finish(S state, double) { return state; }

    template <class S>
    static S combine(S a, S b) {
        auto peak = Amax::combine(a.re, b.re), from = origin(peak);
        return {peak, a.im * quick_exp(a.re - from) + b.im * quick_exp(b.re - from)};
    }

    template <class T, int N, class Index>
    static Complex<T> lift_batch(const Pack<T, N>& values, Index first, Index step) {
        T peak = fold_batch<Amax>(values, first, step), total = 0;
#pragma unroll
        for (int i = 0; i < N; i++) total += quick_exp(values[i] - origin(peak));
        return {peak, total};
    }
};

struct Logsumexp : Exponentials {
    // Beside an infinite peak the sum may have overflowed or vanished, and means nothing.
    template <class S>
    static auto finish(S state, double) { return state.re + (isinf(state.re) ? 0 : log(state.im)); }
};

// Folds the states that an earlier launch left.
template <class Function>
struct Merging {
    template <class S> static S identity() { return Function::template identity<S>(); }
    template <class S> static S lift(S state, int64) { return state; }
    template <class S> static S combine(S a, S b) { return Function::combine(a, b); }
    template <class S> static auto finish(S state, double count) { return Function::finish(state, count); }
};
