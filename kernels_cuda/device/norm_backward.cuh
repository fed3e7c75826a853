// The backwards of softmax and the norms: a fold of a row of the input with one of the gradient,
// and then a map of both.
//
// Some threads of a block share a row, and go on from row to row. A thread keeps to its columns,
// and so sums the parameters' gradients as it goes; a later launch adds up those parts. It holds one
// row in registers while the next is on its way. A row too wide for that `Streams`: it is read twice,
// and the sums stay in memory. Memory bandwidth is the limit.
#pragma once

#include "norm.cuh"

// Each functor is also the state of its fold. `of` makes one from a thread's own elements, for each
// of which `each(visit)` calls visit(input, gradient). After `finish`, `unit` gives the forward op's
// result before any weight, and `slope` the input's gradient.
template <class T, bool Logarithm>
struct ExponentialBackward {
    static constexpr int parameters = 0;
    T peak, total, product;

    template <class Each>
    static ExponentialBackward of(Each each) {
        ExponentialBackward s{-infinity<T>(), 0, 0};
        each([&](T x, T) { s.peak = Amax::combine(s.peak, x); });
        each([&](T x, T g) {
            T power = quick_exp(x - Exponentials::origin(s.peak));
            s.total += power;
            s.product += Logarithm ? g : g * power;
        });
        return s;
    }

    static ExponentialBackward combine(ExponentialBackward a, ExponentialBackward b) {
        T peak = Amax::combine(a.peak, b.peak), from = Exponentials::origin(peak);
        T of_a = quick_exp(a.peak - from), of_b = quick_exp(b.peak - from);
        T product = Logarithm ? a.product + b.product : a.product * of_a + b.product * of_b;
        return {peak, a.total * of_a + b.total * of_b, product};
    }

    void finish(T, T) {
        total = Portion<false>::prepared(Complex<T>{peak, total});
        if constexpr (!Logarithm) product *= total;
    }

    T unit(T x) const { return Portion<false>::of(x, peak, total); }
    T slope(T unit, T g) const { return Logarithm ? g - unit * product : unit * (g - product); }
};

template <class T> using SoftmaxBackward = ExponentialBackward<T, false>;
template <class T> using LogSoftmaxBackward = ExponentialBackward<T, true>;

template <class T>
struct RmsNormBackward {
    static constexpr int parameters = 1;
    T scale, product;  // Until it is finished, `scale` is the sum of the squares.

    template <class Each>
    static RmsNormBackward of(Each each) {
        RmsNormBackward s{};
        each([&](T x, T g) { s.scale += x * x, s.product += g * x; });
        return s;
    }

    static RmsNormBackward combine(RmsNormBackward a, RmsNormBackward b) {
        return {a.scale + b.scale, a.product + b.product};
    }

    void finish(T inverse_size, T eps) {
        scale = rsqrt(scale * inverse_size + eps);
        product *= scale * inverse_size;
    }

    T unit(T x) const { return x * scale; }
    T slope(T unit, T g) const { return scale * (g - unit * product); }
};

// The inputs are measured from their mean, so a large one swamps nothing.
template <class T>
struct LayerNormBackward {
    static constexpr int parameters = 2;
    T count, mean, total;
    RmsNormBackward<T> centred;

    static T share_of(T part, T whole) {
        if constexpr (same<T, float>) return part == whole ? 1 : __fdividef(part, whole);
        else return part == whole ? 1 : part / whole;
    }

    template <class Each>
    static LayerNormBackward of(Each each) {
        LayerNormBackward s{};
        each([&](T x, T g) { s.count += 1, s.mean += x, s.total += g; });
        s.mean /= fmax(s.count, T(1));
        s.centred = RmsNormBackward<T>::of([&](auto visit) { each([&](T x, T g) { visit(x - s.mean, g); }); });
        return s;
    }

    static LayerNormBackward combine(LayerNormBackward a, LayerNormBackward b) {
        T count = a.count + b.count, apart = b.mean - a.mean, move = apart * share_of(b.count, count);
        auto centred = RmsNormBackward<T>::combine(a.centred, b.centred);
        centred.scale += a.count * move * apart;
        centred.product += b.total * (apart - move) - a.total * move;
        return {count, a.mean + move, a.total + b.total, centred};
    }

    void finish(T inverse_size, T eps) {
        centred.finish(inverse_size, eps);
        total *= inverse_size;
    }

    T unit(T x) const { return centred.unit(x - mean); }
    T slope(T unit, T g) const { return centred.slope(unit, g - total); }
};

template <class Function, class In, class Weight, int Width, bool Streams>
struct RowBackward {
    static constexpr int threads = 512, items = Width == 1 ? 32 / (sizeof(In) < 4 ? 4 : sizeof(In)) : 2;
    static constexpr int parameters = Function::parameters;
    using T = Wide<In>;
    using Index = If<Streams, int64, int32>;
    using Values = Pack<T, Width>;
    using Raw = Bits<sizeof(In) * Width>;

    struct Params {
        int64 rows, size, lane_bits;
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

    static Values widened(Raw bits) {
        Moved<In, Width> moved;
        moved.pieces[0] = bits;
        Values values;
#pragma unroll
        for (int i = 0; i < Width; i++) values[i] = convert<T>(moved.pack[i]);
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

        Function fold(const Tile& tile, const Pack<Weight, Width> (&weights)[items]) const {
            return Function::of([&](auto visit) {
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

    static Function joined(const Params& p, Function own, int lanes) {
        Function function = fold_together<Function>(own, lanes);
        if (lanes > 32) __syncthreads();  // The next row's fold must not overtake this one.
        function.finish(T(p.inverse_size), T(p.eps));
        return function;
    }

    // Teams past the last row repeat it, to keep the shuffles whole.
    static void run_held(const Params& p) {
        int bits = p.lane_bits, lanes = 1 << bits, teams = threads >> bits, team = threadIdx.x >> bits;
        int first = blockIdx.x * teams, stride = gridDim.x * teams;
        Columns columns{p, int(threadIdx.x & (lanes - 1)) * Width, lanes * Width};
        Tile next = columns.fetch(min(int64(first + team), p.rows - 1));
        Pack<Weight, Width> weights[items];
#pragma unroll
        for (int i = 0; i < items; i++) weights[i] = columns.weights(i);
        Sums sums[items] = {};
#pragma unroll 1
        for (int64 row = first + team; row - team < p.rows; row += stride) {
            Tile tile = next;
            next = columns.fetch(min(row + stride, p.rows - 1));
            Function function = joined(p, columns.fold(tile, weights), lanes);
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

    static Function fold_streamed(const Params& p, int64 row) {
        Function state = Function::of([](auto) {});
#pragma unroll 1
        for (Columns columns{p, threadIdx.x * Width, threads * Width}; columns.has(0); columns.first = columns.at(items)) {
            Tile tile = columns.fetch(row);
            Pack<Weight, Width> weights[items];
#pragma unroll
            for (int i = 0; i < items; i++) weights[i] = columns.weights(i);
            state = Function::combine(state, columns.fold(tile, weights));
        }
        return joined(p, state, threads);
    }

    static void run_streamed(const Params& p) {
#pragma unroll 1
        for (int64 row = blockIdx.x; row < p.rows; row += gridDim.x) {
            Function function = fold_streamed(p, row);
#pragma unroll 1
            for (Columns columns{p, threadIdx.x * Width, threads * Width}; columns.has(0); columns.first = columns.at(items)) {
                Tile tile = columns.fetch(row);
#pragma unroll
                for (int i = 0; i < items; i++) {
                    if (!columns.has(i)) continue;
                    Sums sums = row == blockIdx.x ? Sums{} : columns.recall(blockIdx.x, i);
                    columns.write(row, i, function, tile, columns.weights(i), sums);
                    columns.keep(blockIdx.x, i, sums);
                }
            }
        }
    }

    static void run(const Params& p) {
        if constexpr (Streams) run_streamed(p);
        else run_held(p);
    }
};
