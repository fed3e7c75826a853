// The backwards of softmax and the norms: a fold of a row of the input with one of the gradient,
// and then a map of both.
//
// `Lanes` threads of a block share a row, and go on from row to row. A thread keeps to its columns,
// and so sums the parameters' gradients as it goes; a later launch adds up those parts. It holds one
// row in registers while the next is on its way. A row too wide for that `Streams`: it is read again
// for each step, and the sums stay in memory. Memory bandwidth is the limit.
#pragma once

#include "norm.cuh"

template <class T, int Count>
struct Totals {
    T of[Count];

    static Totals combine(Totals a, Totals b) {
#pragma unroll
        for (int i = 0; i < Count; i++) a.of[i] += b.of[i];
        return a;
    }
};

// A functor is made from a row, by calls of `fold(lift)`, no two of which may have one type of state.
// `lift(each)` gives the state of a thread's own elements, and `each(visit)` calls visit(input,
// gradient) for those. `unit` is the forward op's result before any weight, and `slope` is the
// input's gradient.
template <class T, bool Logarithm>
struct ExponentialBackward {
    static constexpr int parameters = 0;
    T peak, factor, product;

    struct State {
        T peak, total, product;

        static State combine(State a, State b) {
            T peak = Amax::combine(a.peak, b.peak), from = Exponentials::origin(peak);
            T of_a = quick_exp(a.peak - from), of_b = quick_exp(b.peak - from);
            T product = Logarithm ? a.product + b.product : a.product * of_a + b.product * of_b;
            return {peak, a.total * of_a + b.total * of_b, product};
        }
    };

    template <class Fold>
    ExponentialBackward(Fold fold, T, T) {
        State row = fold([](auto each) {
            State s{-infinity<T>(), 0, 0};
            each([&](T x, T) { s.peak = Amax::combine(s.peak, x); });
            each([&](T x, T g) {
                T power = quick_exp(x - Exponentials::origin(s.peak));
                s.total += power;
                s.product += Logarithm ? g : g * power;
            });
            return s;
        });
        peak = row.peak;
        factor = Portion<false>::prepared(Complex<T>{peak, row.total});
        product = Logarithm ? row.product : row.product * factor;
    }

    T unit(T x) const { return Portion<false>::of(x, peak, factor); }
    T slope(T unit, T g) const { return Logarithm ? g - unit * product : unit * (g - product); }
};

template <class T> using SoftmaxBackward = ExponentialBackward<T, false>;
template <class T> using LogSoftmaxBackward = ExponentialBackward<T, true>;

template <class T>
struct RmsNormBackward {
    static constexpr int parameters = 1;
    T scale, product;

    template <class Fold>
    RmsNormBackward(Fold fold, T inverse_size, T eps) {
        auto totals = fold([](auto each) {
            Totals<T, 2> s{};
            each([&](T x, T g) { s.of[0] += x * x, s.of[1] += g * x; });
            return s;
        });
        scale = rsqrt(totals.of[0] * inverse_size + eps);
        product = totals.of[1] * inverse_size * scale;
    }

    T unit(T x) const { return x * scale; }
    T slope(T unit, T g) const { return scale * (g - unit * product); }
};

// The second fold measures from the mean that the first found, and corrects its rounding.
template <class T>
struct LayerNormBackward {
    static constexpr int parameters = 2;
    T mean, scale, level, product;

    template <class Fold>
    LayerNormBackward(Fold fold, T inverse_size, T eps) {
        T rough = inverse_size * fold([](auto each) {
            Totals<T, 1> s{};
            each([&](T x, T) { s.of[0] += x; });
            return s;
        }).of[0];
        auto totals = fold([=](auto each) {
            Totals<T, 4> s{};
            each([&](T x, T g) {
                T apart = x - rough;
                s.of[0] += apart, s.of[1] += apart * apart, s.of[2] += g, s.of[3] += g * apart;
            });
            return s;
        });
        T shift = totals.of[0] * inverse_size;
        mean = rough + shift;
        scale = rsqrt(fmax(totals.of[1] * inverse_size - shift * shift, T(0)) + eps);
        level = totals.of[2] * inverse_size;
        product = (totals.of[3] * inverse_size - shift * level) * scale;
    }

    T unit(T x) const { return (x - mean) * scale; }
    T slope(T unit, T g) const { return scale * (g - level - unit * product); }
};

template <class Function, class In, class Weight, int Width, int Lanes, bool Streams>
struct RowBackward {
    static constexpr int threads = 512, items = Width == 1 ? 32 / (sizeof(In) < 4 ? 4 : sizeof(In)) : 2;
    static constexpr int parameters = Function::parameters;
    using T = Wide<In>;
    using Index = If<Streams, int64, int32>;
    using Values = Pack<T, Width>;
    using Raw = Bits<sizeof(In) * Width>;

    struct Params {
        int64 rows, size;
        int64 parts;  // The rows of each matrix of sums: one for each team that was planned.
        double eps, inverse_size;
        Strided<1> input, grad;
        int64 weight, out, sums[2];  // Each is dense, or null.
    };

    // As plain bits, since parting them into halves would wait for the load.
    struct Tile {
        Raw inputs[items], grads[items];
    };

    struct Sums {
        Values of[2];
    };

    // The upper bfloat16 of a word needs only a mask, where a conversion would take two instructions.
    static Values widened(Raw bits) {
        Moved<In, Width> moved;
        moved.pieces[0] = bits;
        Values values;
#pragma unroll
        for (int i = 0; i < Width; i++) {
            if constexpr (same<In, bfloat16> && Width > 1) {
                uint32 pair = (&bits.x)[i / 2];
                values[i] = __uint_as_float(i % 2 ? pair & 0xffff0000 : pair << 16);
            } else {
                values[i] = convert<T>(moved.pack[i]);
            }
        }
        return values;
    }

    // A thread's packs, which are a team apart. Those past the end read the last one again.
    struct Columns {
        const Params& p;
        Index first, apart;

        Index at(int item) const { return first + item * apart; }
        bool has(int item) const { return at(item) < Index(p.size); }
        Index nearest(int item) const { return min(at(item), Index(p.size) - Width); }

        Tile fetch(int64 row) const {
            auto read = [&](const Strided<1>& from, int item) {
                return load<Raw>(int64((const In*)from.base + row * from.strides[0] + nearest(item)), 0)[0];
            };
            Tile tile;
#pragma unroll
            for (int i = 0; i < items; i++) tile.inputs[i] = read(p.input, i), tile.grads[i] = read(p.grad, i);
            return tile;
        }

        Pack<Weight, Width> weights(int item) const {
            if (parameters && p.weight) return load<Weight, Width>(p.weight, nearest(item));
            Pack<Weight, Width> ones;
#pragma unroll
            for (int i = 0; i < Width; i++) ones[i] = convert<Weight>(T(1));
            return ones;
        }

        static T weighted(T g, Weight weight) { return parameters ? g * convert<T>(weight) : g; }

        template <class Lift>
        auto lifted(Lift lift, const Tile& tile, const Pack<Weight, Width> (&weights)[items]) const {
            return lift([&](auto visit) {
#pragma unroll
                for (int item = 0; item < items; item++) {
                    if (!has(item)) continue;
                    Values x = widened(tile.inputs[item]), g = widened(tile.grads[item]);
#pragma unroll
                    for (int i = 0; i < Width; i++) visit(x[i], weighted(g[i], weights[item][i]));
                }
            });
        }

        void write(int64 row, int item, const Function& function, const Tile& tile,
                   const Pack<Weight, Width>& weights, Sums& sums) const {
            Values x = widened(tile.inputs[item]), g = widened(tile.grads[item]);
            Pack<In, Width> slopes;
#pragma unroll
            for (int i = 0; i < Width; i++) {
                T unit = function.unit(x[i]);
                slopes[i] = convert<In>(function.slope(unit, weighted(g[i], weights[i])));
                sums.of[0][i] += g[i] * unit, sums.of[1][i] += g[i];
            }
            if (p.out) store(p.out, row * p.size + at(item), slopes);
        }

        Sums recall(int64 part, int item) const {
            Sums sums{};
#pragma unroll
            for (int k = 0; k < parameters; k++)
                if (p.sums[k]) sums.of[k] = load<T, Width>(p.sums[k], part * p.size + at(item));
            return sums;
        }

        void keep(int64 part, int item, const Sums& sums) const {
#pragma unroll
            for (int k = 0; k < parameters; k++)
                if (p.sums[k]) store(p.sums[k], part * p.size + at(item), sums.of[k]);
        }
    };

    // `own(lift)` gives the state of all this thread's part of the row.
    template <class Own>
    static Function measured(const Params& p, Own own) {
        auto fold = [&](auto lift) { return fold_together<decltype(own(lift)), true>(own(lift), Lanes); };
        Function function(fold, T(p.inverse_size), T(p.eps));
        if (Lanes > 32) __syncthreads();  // The next row's folds must not overtake these.
        return function;
    }

    // Teams past the last row repeat it, to keep the shuffles whole.
    static void run_held(const Params& p) {
        int teams = threads / Lanes, team = threadIdx.x / Lanes;
        int first = blockIdx.x * teams, stride = gridDim.x * teams;
        Columns columns{p, int(threadIdx.x % Lanes) * Width, Lanes * Width};
        Tile next = columns.fetch(min(int64(first + team), p.rows - 1));
        Pack<Weight, Width> weights[items];
#pragma unroll
        for (int i = 0; i < items; i++) weights[i] = columns.weights(i);
        Sums sums[items] = {};
#pragma unroll 1
        for (int64 row = first + team; row - team < p.rows; row += stride) {
            Tile tile = next;
            next = columns.fetch(min(row + stride, p.rows - 1));
            Function function = measured(p, [&](auto lift) { return columns.lifted(lift, tile, weights); });
#pragma unroll
            for (int i = 0; i < items; i++)
                if (row < p.rows && columns.has(i)) columns.write(row, i, function, tile, weights[i], sums[i]);
        }
        // The grid may be smaller than was planned, which leaves parts that must be zeros.
#pragma unroll 1
        for (int part = first + team; part < p.parts; part += stride) {
#pragma unroll
            for (int i = 0; i < items; i++) {
                if (columns.has(i)) columns.keep(part, i, sums[i]);
                sums[i] = {};
            }
        }
    }

    template <class Visit>
    static void each_tile(const Params& p, int64 row, Visit visit) {
        Columns columns{p, threadIdx.x * Width, threads * Width};
#pragma unroll 1
        for (; columns.has(0); columns.first = columns.at(items)) visit(columns, columns.fetch(row));
    }

    template <class Lift>
    static auto lift_streamed(const Params& p, int64 row, Lift lift) {
        auto state = lift([](auto) {});
        each_tile(p, row, [&](const Columns& columns, const Tile& tile) {
            Pack<Weight, Width> weights[items];
#pragma unroll
            for (int i = 0; i < items; i++) weights[i] = columns.weights(i);
            state = state.combine(state, columns.lifted(lift, tile, weights));
        });
        return state;
    }

    static void run_streamed(const Params& p) {
#pragma unroll 1
        for (int64 row = blockIdx.x; row < p.rows; row += gridDim.x) {
            Function function = measured(p, [&](auto lift) { return lift_streamed(p, row, lift); });
            each_tile(p, row, [&](const Columns& columns, const Tile& tile) {
#pragma unroll
                for (int i = 0; i < items; i++) {
                    if (!columns.has(i)) continue;
                    Sums sums = row == blockIdx.x ? Sums{} : columns.recall(blockIdx.x, i);
                    columns.write(row, i, function, tile, columns.weights(i), sums);
                    columns.keep(blockIdx.x, i, sums);
                }
            });
        }
    }

    static void run(const Params& p) {
        if constexpr (Streams) run_streamed(p);
        else run_held(p);
    }
};
