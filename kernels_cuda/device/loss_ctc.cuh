// The CTC loss: a sum over all paths through a target's labels and the blanks around them.
//
// `Measure` checks the lengths, and `Sweep` sums the paths step by step. For the gradient, a second
// sweep runs backwards beside the first, and `Collect` joins the two. The latency of a step is the
// limit, or with very many classes the bandwidth of `Collect`.
#pragma once

#include "selection.cuh"

namespace ctc {

enum Fault { input_length = 1, target_length, total_length, bad_label };

inline int64 status_of(Fault fault, int64 sample = 0) { return 8 * sample + fault; }

// A vector of int32 or int64.
struct Integers {
    int64 base, stride, itemsize;

    int64 operator[](int64 i) const { return itemsize == 8 ? load<int64>(base, i * stride)[0] : load<int32>(base, i * stride)[0]; }
};

// Where its labels start among all the targets, and its lengths. A bad length has been made 0.
struct Sample {
    int64 first, labels, steps;

    bool can_fit() const { return labels <= steps; }
    int64 states() const { return 2 * labels + 1; }
};

struct Problem {
    int64 steps, samples, classes, blank;
    Strided<3> log_probs;
    Integers targets;
    int64 table, status;
    int64 is_averaged, is_infinity_zero;

    Sample sample(int64 n) const { return ((const Sample*)table)[n]; }
    bool is_class(int64 label) const { return uint64(label) < uint64(classes); }

    int64 label(const Sample& sample, int64 i) const {
        int64 label = targets[sample.first + i];
        return is_class(label) ? label : blank;
    }

    template <class T>
    T log_prob(int64 step, int64 n, int64 label) const {
        const int64* strides = log_probs.strides;
        return load<T>(log_probs.base, step * strides[0] + n * strides[1] + label * strides[2])[0];
    }

    // Where a sweep stores a step of a sample: first its blanks, and then its labels.
    int64 row(const Sample& sample, int64 n, int64 step) const { return steps * (2 * sample.first + n) + step * sample.states(); }

    int64 divisor(const Sample& sample) const { return is_averaged ? samples * max(sample.labels, 1ll) : 1; }
};

// One block fills the table of samples.
struct Measure {
    static constexpr int threads = 256;

    struct Params {
        Problem problem;
        Integers input_lengths, target_lengths;
        int64 room, is_padded;  // The targets of a padded row, or else all of them.
    };

    static int64 checked(int64 length, int64 most, Fault fault, int64 n, int64& status) {
        if (uint64(length) <= uint64(most)) return length;
        if (!status) status = status_of(fault, n);
        return 0;
    }

    static void run(const Params& p) {
        const Problem& problem = p.problem;
        int64 before = 0, status = 0;
        for (int64 start = 0; start < problem.samples; start += threads) {
            int64 n = start + threadIdx.x, total;
            Sample sample{};
            if (n < problem.samples) {
                sample.steps = checked(p.input_lengths[n], problem.steps, input_length, n, status);
                sample.labels = checked(p.target_lengths[n], p.room, target_length, n, status);
            }
            sample.first = before + sum_of_earlier<threads>(sample.labels, total);
            before += total;
            if (p.is_padded) sample.first = n * p.room;
            else if (sample.first + sample.labels > p.room) sample = {};
            if (n < problem.samples) ((Sample*)problem.table)[n] = sample;
        }
        if (status) report(problem.status, status);
        if (!__syncthreads_or(status != 0) && !p.is_padded && before != p.room) report(problem.status, status_of(total_length));
    }
};

// The logarithm of a sum of exponentials. A NaN among them gives NaN.
template <class W, class... Rest>
W log_sum(W first, Rest... rest) {
    W peak = first;
    ((peak = fmax(peak, rest)), ...);
    if (peak == -infinity<W>()) peak = 0;
    return peak + log((exp(first - peak) + ... + exp(rest - peak)));
}

// A block takes a sample in one direction, and a thread takes a label and the blank before it. From
// its neighbour a thread needs only the label before that. A longer target is swept in several
// passes, each of which leaves its last label's values at the `edges` for the next.
template <class T>
struct Sweep {
    using W = Wide<T>;
    static constexpr int threads = 256, ahead = 4;
    static constexpr bool lingers = true;

    struct Params {
        Problem problem;
        int64 losses, edges;
        int64 arrivals[2];  // For each direction, or 0: the sums of paths that reach each state.
    };

    struct Step {
        T blank, label;
        W edge;
    };

    const Problem& problem;
    Sample sample;
    int64 n;
    bool is_reversed;
    W *edges, *arrivals;

    int64 step_at(int64 t) const { return is_reversed ? sample.steps - 1 - t : t; }
    int64 place_of(int64 i) const { return is_reversed ? sample.labels - 1 - i : i; }
    int64 label_at(int64 i) const { return i >= 0 && i < sample.labels ? problem.label(sample, place_of(i)) : problem.blank; }

    Step fetch(int64 t, int64 i, int64 label) const {
        Step step{{}, {}, -infinity<W>()};
        if (t < sample.steps && i <= sample.labels) {
            step.blank = problem.log_prob<T>(step_at(t), n, problem.blank);
            step.label = problem.log_prob<T>(step_at(t), n, label);
        }
        if (t <= sample.steps && i && !threadIdx.x) step.edge = edges[t];
        return step;
    }

    // The value of the label before this thread's. The two buffers let one barrier serve a step.
    W exchange(int64 t, int64 i, W own, W edge) const {
        __shared__ W labels[2][threads];
        labels[t & 1][threadIdx.x] = own;
        __syncthreads();
        if (threadIdx.x == threads - 1 && i < sample.labels) edges[t] = own;
        return threadIdx.x ? labels[t & 1][threadIdx.x - 1] : edge;
    }

    void record(int64 t, int64 i, W blank, W label) const {
        W* row = arrivals + problem.row(sample, n, step_at(t));
        row[place_of(i) + is_reversed] = blank;
        if (i < sample.labels) row[sample.labels + 1 + place_of(i)] = label;
    }

    // Gives the sum of the paths that could go on to this thread's blank after the last step.
    W pass(int64 i) const {
        int64 own = label_at(i);
        bool can_skip = own != label_at(i - 1);
        W none = -infinity<W>(), blank = i ? none : 0, label = none;
        Step coming[ahead];
#pragma unroll
        for (int k = 0; k < ahead; k++) coming[k] = fetch(k, i, own);
        for (int64 start = 0;; start += ahead) {
#pragma unroll
            for (int k = 0; k < ahead; k++) {
                int64 t = start + k;
                Step& step = coming[k];
                W earlier = exchange(t, i, label, step.edge);
                if (i <= sample.labels) {
                    label = log_sum(label, blank, can_skip ? earlier : none);
                    blank = log_sum(blank, earlier);
                }
                if (t == sample.steps) return blank;
                if (arrivals && i <= sample.labels) record(t, i, blank, label);
                blank += convert<W>(step.blank), label += convert<W>(step.label);
                step = fetch(t + ahead, i, own);
            }
        }
    }

    // It is the thread of the last blank that has the loss.
    W loss() const {
        W total = -infinity<W>();
        for (int64 first = 0; sample.can_fit() && first <= sample.labels; first += threads) {
            total = pass(first + threadIdx.x);
            __syncthreads();
        }
        return -total;
    }

    static void run(const Params& p) {
        const Problem& problem = p.problem;
        bool is_reversed = blockIdx.x >= problem.samples;
        int64 n = blockIdx.x - is_reversed * problem.samples;
        Sample sample = problem.sample(n);
        for (int64 i = threadIdx.x; i < sample.labels; i += threads)
            if (!problem.is_class(problem.targets[sample.first + i])) report(problem.status, status_of(bad_label, n));
        W* edges = (W*)p.edges + blockIdx.x * (problem.steps + 1);
        W loss = Sweep{problem, sample, n, is_reversed, edges, (W*)p.arrivals[is_reversed]}.loss();
        if (is_reversed || threadIdx.x != sample.labels % threads) return;
        bool is_zeroed = problem.is_infinity_zero && loss == infinity<W>();
        ((W*)p.losses)[n] = p.arrivals[0] ? loss : is_zeroed ? 0 : loss / W(problem.divisor(sample));
    }
};

// The places of a target that hold the same label form a chain, so no sum needs an atomic.
struct alignas(8) Link {
    int32 next, is_first;  // The last of a chain has a `next` of 0.
};

// A block takes a sample, and a thread compares a label with all the others.
struct Chain {
    static constexpr int threads = 256;

    struct Params {
        Problem problem;
        int64 links;
    };

    static void run(const Params& p) {
        Sample sample = p.problem.sample(blockIdx.x);
        int count = sample.can_fit() ? sample.labels : 0;
        for (int i = threadIdx.x; i < count; i += threads) {
            int64 own = p.problem.label(sample, i);
            Link link{0, true};
            for (int j = count - 1; j >= 0; j--) {
                bool is_same = p.problem.label(sample, j) == own;
                if (is_same && j > i) link.next = j;
                if (is_same && j < i) link.is_first = false;
            }
            ((Link*)p.links)[sample.first + i] = link;
        }
    }
};

// A warp takes one step of one sample. It writes every class as if no path took it, and then writes
// again those of the target.
template <class T>
struct Collect {
    using W = Wide<T>;
    static constexpr int threads = 256, batch = 4;

    struct Params {
        Problem problem;
        int64 losses, arrivals[2], links;
        Strided<1> grad;
        int64 out;
    };

    const Params& p;
    Sample sample;
    int64 step, n;
    W loss, scale;
    T* out;

    W log_prob(int64 label) const { return convert<W>(p.problem.template log_prob<T>(step, n, label)); }

    // The share of all paths that are in this state at this step.
    W share(int64 state, W emitted) const {
        int64 at = p.problem.row(sample, n, step) + state;
        return exp(load<W>(p.arrivals[0], at)[0] + load<W>(p.arrivals[1], at)[0] + loss + emitted);
    }

    void write(int64 label, W emitted, W shares) const { out[label] = convert<T>((exp(emitted) - shares) * scale); }

    void write_classes(int lane) const {
        int64 classes = p.problem.classes;
        for (int64 first = lane; first < classes; first += 32 * batch) {
            W emitted[batch];
#pragma unroll
            for (int k = 0; k < batch; k++) emitted[k] = log_prob(min(first + 32 * k, classes - 1));
#pragma unroll
            for (int k = 0; k < batch; k++)
                if (first + 32 * k < classes) write(first + 32 * k, emitted[k], 0);
        }
    }

    // Gives the shares of any labels that are the blank itself.
    W write_labels(int lane) const {
        const Link* links = (const Link*)p.links + sample.first;
        W blanks = 0;
        for (int first = lane; first < sample.labels; first += 32) {
            if (!links[first].is_first) continue;
            int64 label = p.problem.label(sample, first);
            W emitted = log_prob(label), shares = 0;
            int i = first;
            do shares += share(sample.labels + 1 + i, emitted);
            while ((i = links[i].next));
            if (label == p.problem.blank) blanks = shares;
            else write(label, emitted, shares);
        }
        return blanks;
    }

    void write_row(int lane) const {
        write_classes(lane);
        __syncwarp();
        W emitted = log_prob(p.problem.blank), blanks = write_labels(lane);
        for (int64 i = lane; i <= sample.labels; i += 32) blanks += share(i, emitted);
        blanks = fold_lanes<32>(blanks, Plus{});
        if (lane == 0) write(p.problem.blank, emitted, blanks);
    }

    static void run(const Params& p) {
        const Problem& problem = p.problem;
        int64 row = int64(blockIdx.x) * (threads / 32) + threadIdx.x / 32, step = row / problem.samples;
        if (step >= problem.steps) return;
        int64 n = row - step * problem.samples;
        int lane = threadIdx.x % 32;
        Sample sample = problem.sample(n);
        W loss = load<W>(p.losses, n)[0], grad = convert<W>(load<T>(p.grad.base, n * p.grad.strides[0])[0]);
        T* out = (T*)p.out + row * problem.classes;
        if (step < sample.steps && loss < infinity<W>())
            return Collect{p, sample, step, n, loss, grad / W(problem.divisor(sample)), out}.write_row(lane);
        bool is_zero = step >= sample.steps || (problem.is_infinity_zero && loss == infinity<W>());
        for (int64 c = lane; c < problem.classes; c += 32) out[c] = convert<T>(is_zero ? 0 : loss - loss);
    }
};

}  // namespace ctc
