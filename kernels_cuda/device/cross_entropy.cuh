// Cross-entropy of class indices, and its gradient.
//
// Some threads of a block share a sample, and fold its logits as they stream past. For the gradient
// they go over the logits again, and may overwrite them. Memory bandwidth is the limit.
#pragma once

#include "norm.cuh"

// A sample's weight, which is 0 if it is ignored. `weights` has one for each class, or is null.
template <class T>
struct ClassWeight {
    T operator()(int64 target, int64 weights, int64 classes, int64 ignored) const {
        if (target == ignored || uint64(target) >= uint64(classes)) return 0;
        return weights ? load<T>(weights, target)[0] : 1;
    }
};

// Its values are pairs of a term and its weight.
struct WeightedMean : Sum {
    template <class S> static auto finish(S totals, double) { return totals.re / totals.im; }
};

// What the loss needs of some logits. `below` is the weighted sum of their distances from the peak,
// in which large logits have cancelled before anything is rounded.
template <class T, bool Smooths>
struct Logits {
    Complex<T> exponentials;
    T weight, below;

    T origin() const { return Exponentials::origin(exponentials.re); }

    static Logits combine(Logits a, Logits b) {
        Logits both{Exponentials::combine(a.exponentials, b.exponentials)};
        if constexpr (Smooths) {
            both.weight = a.weight + b.weight;
            both.below = a.below + a.weight * (both.origin() - a.origin()) +
                         (b.below + b.weight * (both.origin() - b.origin()));
        }
        return both;
    }
};

// With packs, the logits of a sample are neighbours, and aligned as their gradients are. Unless it
// `Normalises`, their exponentials are taken to add up to 1, and only the target's is read.
template <class In, class Key, int Rank, int Width, bool Normalises, bool Smooths, bool Differentiates, class Index>
struct CrossEntropy {
    static constexpr int threads = 512, batch = (Width == 1 ? 8 : 4) / (Smooths ? 2 : 1);
    using T = Wide<In>;
    using State = Logits<T, Smooths>;

    struct Params {
        int64 samples, classes, lane_bits, ignored, weights, status;
        double smoothing;
        int64 losses, pairs;  // One is null: the terms go out either as they are, or to be summed.
        int64 divisor;        // Null, but for the gradient of a mean.
        int64 sizes[Rank];
        Strided<Rank> targets, grads;
        Strided<Rank + 1> logits, out;
    };

    struct Sample {
        int64 logits, weights;
        Index step, classes;
        int lanes;

        T weight_of(Index column) const { return weights ? load<T>(weights, column)[0] : 1; }

        // Calls visit(packs, column, apart) for whole batches, and gives the column after those.
        template <int W, int Batch, class Visit>
        Index take(Index column, Index end, Visit visit) const {
            Index apart = lanes * W;
#pragma unroll 1
            for (; column + (Batch - 1) * apart < end; column += Batch * apart) {
                Pack<In, W> packs[Batch];
#pragma unroll
                for (int b = 0; b < Batch; b++)
                    packs[b] = load<In, W>(logits, (column + b * apart) * (Width > 1 ? 1 : step));
                visit(packs, column, apart);
            }
            return column;
        }

        // The packs start at the first aligned logit. Those before and after them go one by one.
        template <class Visit>
        void sweep(Visit visit) const {
            Index lane = threadIdx.x & (lanes - 1);
            Index begin = min(Index(uint64(-logits) / sizeof(In) % Width), classes);
            Index end = classes - (classes - begin) % Width;
            take<Width, 1>(take<Width, batch>(begin + lane * Width, end, visit), end, visit);
            if constexpr (Width > 1) {
#pragma unroll 1
                for (Index edge = lane; edge < classes - (end - begin); edge += lanes) {
                    Index column = edge < begin ? edge : end + edge - begin;
                    take<1, 1>(column, column + 1, visit);
                }
            }
        }

        State fold() const {
            State state{Exponentials::identity<Complex<T>>()};
            sweep([&]<int W, int Batch>(const Pack<In, W> (&packs)[Batch], Index column, Index apart) {
                Pack<T, Batch * W> values;
#pragma unroll
                for (int i = 0; i < Batch * W; i++) values[i] = convert<T>(packs[i / W][i % W]);
                State more{fold_batch<Exponentials>(values, 0, 0)};
                if constexpr (Smooths) {
#pragma unroll
                    for (int i = 0; i < Batch * W; i++) {
                        T weight = weight_of(column + i / W * apart + i % W);
                        more.weight += weight;
                        more.below += weight * (more.origin() - values[i]);
                    }
                }
                state = State::combine(state, more);
            });
            return fold_together<State>(state, lanes);
        }

        // The gradient is `total * softmax`, less `own` at the target and `even` times each weight.
        void write(int64 out, Index out_step, Complex<T> exponentials, Index target, T total, T own, T even) const {
            T factor = total * Portion<false>::prepared(exponentials);
            sweep([&]<int W, int Batch>(const Pack<In, W> (&packs)[Batch], Index first, Index apart) {
#pragma unroll
                for (int b = 0; b < Batch; b++) {
                    Index column = first + b * apart;
                    Pack<In, W> slopes;
#pragma unroll
                    for (int i = 0; i < W; i++) {
                        T slope = Portion<false>::of(convert<T>(packs[b][i]), exponentials.re, factor);
                        if constexpr (Smooths) slope -= even * weight_of(column + i);
                        slopes[i] = convert<In>(target - column == i ? slope - own : slope);
                    }
                    store(out, column * (Width > 1 ? 1 : out_step), slopes);
                }
            });
        }
    };

    static void run(const Params& p) {
        int bits = p.lane_bits, lanes = 1 << bits;
        Index number = Index(blockIdx.x) * (threads >> bits) + (threadIdx.x >> bits);
        bool exists = number < Index(p.samples);  // Threads past the last sample have no logits.
        Site<Rank, Index> site(exists ? number : 0, p.sizes);
        Sample sample{int64((const In*)p.logits.base + site.offset(p.logits.strides)), p.weights,
                      Index(p.logits.strides[Rank]), exists ? Index(p.classes) : 0, lanes};
        int64 target = load<Key>(p.targets.base, site.offset(p.targets.strides))[0];
        State state{{0, 1}};
        if constexpr (Normalises) state = sample.fold();

        bool is_first = exists && (threadIdx.x & (lanes - 1)) == 0;
        bool is_kept = target != p.ignored && uint64(target) < uint64(p.classes);
        T weight = ClassWeight<T>{}(target, p.weights, p.classes, p.ignored);
        T own = Smooths ? weight * T(1 - p.smoothing) : weight, even = T(p.smoothing) / T(p.classes);
        if (is_first) {
            T term = 0, logarithm = Portion<true>::prepared(state.exponentials);
            if (is_kept) {
                T logit = convert<T>(load<In>(sample.logits, Index(target) * sample.step)[0]);
                term = own * (state.exponentials.re - logit + logarithm);
                if constexpr (Smooths) term += even * (state.below + state.weight * logarithm);
            } else if (target != p.ignored) {
                report(p.status, target);
            }
            if (p.losses) ((In*)p.losses)[number] = convert<In>(term);
            else ((Complex<T>*)p.pairs)[number] = {term, weight};
        }
        if constexpr (Differentiates) {
            T grad = convert<T>(load<In>(p.grads.base, site.offset(p.grads.strides))[0]);
            if (p.divisor) grad /= load<T>(p.divisor, 0)[0];
            grad = is_kept ? grad : 0;
            T total = Smooths ? own + even * state.weight : own;
            __syncthreads();  // The target's logit must be read before it is overwritten.
            sample.write(int64((const In*)p.out.base + site.offset(p.out.strides)), Index(p.out.strides[Rank]),
                         state.exponentials, is_kept ? Index(target) : 0, grad * total, grad * own, grad * even);
        }
    }
};
