// The actions of the pooling skeleton.
//
// One `start`s a state, `take`s each tap into it, `combine`s those of threads that share a window, and
// `finish`es by storing. It may `shift` each plane's window by its own number of elements.
#pragma once

#include "folds.cuh"
#include "pooling/skeleton.cuh"

namespace pooling {

template <class T>
struct Action {
    using Real = Wide<T>;
    int64 source, out;

    template <class Index> Real read(Index at) const { return convert<Real>(load<T>(source, at)[0]); }
    template <class Index> void write(Index at, Real value) const { store(out, at, Pack<T, 1>{convert<T>(value)}); }
    template <class Index, int Rank> Index shift(Index, const Index (&)[Rank]) const { return 0; }
};

template <class T>
struct Summed : Action<T> {
    using Real = Wide<T>;
    template <class Index> using State = Real;

    template <class Index> Real start(Index) const { return 0; }
    static Real combine(Real a, Real b) { return a + b; }

    template <class Index>
    void take(Real& total, Index origin, Index offset, Real weight, Index) const {
        total += weight * this->read(origin + offset);
    }

    template <class Index>
    void finish(Real total, Index at, Index, Real) const { this->write(at, total); }
};

// For windows of one tap. It moves bits.
template <class T>
struct Copied : Action<T> {
    using Real = float;
    template <class Index> using State = Pack<T, 1>;

    template <class Index> Pack<T, 1> start(Index) const { return {}; }

    template <class Index>
    void take(Pack<T, 1>& value, Index origin, Index offset, Real, Index) const { value = load<T>(this->source, origin + offset); }

    template <class Index>
    void finish(Pack<T, 1> value, Index at, Index, Real) const { store(this->out, at, value); }
};

template <class T>
struct Averaged : Summed<T> {
    template <class Index>
    void finish(Wide<T> total, Index at, Index, Wide<T> count) const { this->write(at, total / count); }
};

// The p-norm of a window, scaled to one of `whole` taps. `Small` is p if that is 1 to 4, and else 0.
template <class T, int Small>
struct Normed : Summed<T> {
    using Real = Wide<T>;
    double p, inverse, whole;

    template <class Index>
    void take(Real& total, Index origin, Index offset, Real, Index) const {
        Real x = this->read(origin + offset), power = Small ? x : pow(x, Real(p));
#pragma unroll
        for (int i = 1; i < Small; i++) power *= x;
        total += power;
    }

    template <class Index>
    void finish(Real total, Index at, Index, Real count) const {
        if (count != Real(whole)) total *= Real(whole) / count;
        this->write(at, Small == 1 ? total : Small == 2 ? sqrt(total) : pow(total, Real(inverse)));
    }
};

// The same for an infinite p. `Extreme` is a functor of folds.cuh.
template <class T, class Extreme>
struct Magnitudes : Summed<T> {
    using Real = Wide<T>;

    template <class Index> Real start(Index) const { return Extreme::template identity<Real>(); }
    static Real combine(Real a, Real b) { return Extreme::combine(a, b); }

    template <class Index>
    void take(Real& peak, Index origin, Index offset, Real, Index) const { peak = combine(peak, fabs(this->read(origin + offset))); }
};

// Stores the first largest value or the last NaN, its place in its dense plane, or both.
template <class T, class Place>
struct Peaks : Action<T> {
    using Real = Wide<T>;
    int64 places;

    template <class Index>
    struct State {
        Real value;
        Index offset;
    };

    template <class Index> State<Index> start(Index corner) const { return {-infinity<Real>(), corner}; }

    template <class Index>
    void take(State<Index>& best, Index origin, Index offset, Real, Index) const {
        Real value = this->read(origin + offset);
        if (value > best.value || value != value) best = {value, offset};
    }

    template <class S>
    static S combine(S a, S b) {
        if (b.value != b.value) return a.value != a.value && a.offset > b.offset ? a : b;
        return b.value > a.value || (b.value == a.value && b.offset < a.offset) ? b : a;
    }

    template <class Index>
    void finish(State<Index> best, Index at, Index shift, Real) const {
        if (this->out) this->write(at, best.value);
        if (places) store(places, at, Pack<Place, 1>{Place(best.offset + shift)});
    }
};

// The same in windows that are spaced by a sample for each plane and dimension.
template <class T, class Place, class Sample, int Rank>
struct ScatteredPeaks : Peaks<T, Place> {
    using Real = Wide<T>;
    int64 samples, plane_stride, status;

    struct {
        int64 column, stride, last_window, last_start;
        double spacing;
    } dims[Rank];

    template <class Index>
    Index shift(Index plane, const Index (&at)[Rank]) const {
        Index total = 0;
        bool is_good = true;
#pragma unroll
        for (int d = 0; d < Rank; d++) {
            Real given = convert<Real>(load<Sample>(samples, plane * Index(plane_stride) + Index(dims[d].column))[0]);
            Real sample = fmin(fmax(given, Real(0)), Real(1)), spacing = dims[d].spacing;
            Index start = Index((Real(at[d]) + sample) * spacing) - Index(sample * spacing), last = dims[d].last_start;
            total += (at[d] == Index(dims[d].last_window) ? last : min(start, last)) * Index(dims[d].stride);
            is_good &= sample == given;
        }
        if (!is_good) report(status, 1);
        return total;
    }
};

// Sums the gradients of the windows whose peak is this place. Their `places` lie as they do.
template <class T, class Place>
struct Unpeaked : Summed<T> {
    int64 places;

    template <class Index> Index peak_of(Index window) const { return load<Place>(places, window)[0]; }

    template <class Index>
    void take(Wide<T>& total, Index origin, Index offset, Wide<T>, Index own) const {
        Wide<T> grad = this->read(origin + offset);
        total += peak_of(origin + offset) == own ? grad : 0;
    }
};

}  // namespace pooling
