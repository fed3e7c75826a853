// Random values for a dense result: element i takes word i of a stream, or two words for a float64.
//
// A thread makes `count` packs, a block apart, and starts its loads before it computes their words.
// Memory bandwidth is the limit, except for normal values and halves, where arithmetic is.
#pragma once

#include "philox.cuh"

struct OpenStream {
    Philox operator()(int64 seed, int64 draw) const { return {uint64(seed), uint64(draw)}; }
};

// An action turns the elements that take one block of words, four or two, into its results.
template <class Action, class T, class Stream>
struct Draws {
    static constexpr int threads = 256, count = 2, width = sizeof(T) == 2 ? 8 : 4;
    static constexpr int share = Action::reads || sizeof(T) < 8 ? 4 : 2;

    struct Params {
        int64 size, input, output;
        Stream stream;
        Action action;
    };

    static Pack<T, width> drawn(const Params& p, const Philox& stream, int64 at, Pack<T, width> pack) {
#pragma unroll
        for (int i = 0; i < width; i += share)
            p.action(stream.block(uint64(at) / share + i / share), pack.items + i);
        return pack;
    }

    static void run_last_block(const Params& p, const Philox& stream, int64 first) {
#pragma unroll 1
        for (int64 at = first; at < p.size; at += threads * width) {
            Pack<T, width> pack{};
#pragma unroll
            for (int i = 0; i < width; i++)
                if (Action::reads && at + i < p.size) pack[i] = load<T>(p.input, at + i)[0];
            pack = drawn(p, stream, at, pack);
#pragma unroll
            for (int i = 0; i < width; i++)
                if (at + i < p.size) store(p.output, at + i, Pack<T, 1>{pack[i]});
        }
    }

    static void run(const Params& p) {
        constexpr int step = threads * width;
        int64 start = int64(blockIdx.x) * (step * count), first = start + threadIdx.x * width;
        Philox stream = p.stream.template read<1>(Site<1, int32>{})[0];
        if (start + step * count > p.size) return run_last_block(p, stream, first);
        Pack<T, width> packs[count]{};
#pragma unroll
        for (int i = 0; i < count; i++)
            if (Action::reads) packs[i] = load<T, width>(p.input, first + i * step);
#pragma unroll
        for (int i = 0; i < count; i++)
            store(p.output, first + i * step, drawn(p, stream, first + i * step, packs[i]));
    }
};

// A half is rounded towards zero, since the nearest could be 1.
struct Uniform {
    static constexpr bool reads = false;
    int64 unused;

    template <class T>
    void operator()(const Pack<uint32, 4>& words, T* values) const {
        if constexpr (same<T, double>) {
            values[0] = uniform(words[0], words[1]), values[1] = uniform(words[2], words[3]);
        } else {
            constexpr uint32 kept = same<T, float> ? ~0u : same<T, float16> ? 0xFFFFE000 : 0xFFFF0000;
#pragma unroll
            for (int i = 0; i < 4; i++)
                values[i] = convert<T>(__uint_as_float(__float_as_uint(uniform(words[i])) & kept));
        }
    }
};

// Box and Muller's transform, of each two uniform values.
struct Normal {
    static constexpr bool reads = false;
    double variance;

    template <class T>
    void operator()(const Pack<uint32, 4>& words, T* values) const {
        Wide<T> sine, cosine, factor = -2 * variance;
        if constexpr (same<T, double>) {
            double radius = sqrt(factor * log(uniform(words[0], words[1]) + 0x1p-53));
            sincospi(2 * uniform(words[2], words[3]), &sine, &cosine);
            values[0] = radius * cosine, values[1] = radius * sine;
        } else {
#pragma unroll
            for (int i = 0; i < 4; i += 2) {
                float size = above_zero(words[i]), square = -factor * minus_log(size, 1 - size), radius;
                asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(radius) : "f"(square));
                // The fast sine is accurate within half a turn of 0, which costs only a sign.
                __sincosf((uniform(words[i + 1]) - 0.5f) * 6.2831853f, &sine, &cosine);
                values[i] = convert<T>(-radius * cosine), values[i + 1] = convert<T>(-radius * sine);
            }
        }
    }
};

struct Bernoulli {
    static constexpr bool reads = true;
    int64 status;

    template <class T>
    void operator()(const Pack<uint32, 4>& words, T* values) const {
        bool is_good = true;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            auto chance = convert<Wide<T>>(values[i]);
            is_good &= chance >= 0 && chance <= 1;
            values[i] = convert<T>(uniform(words[i]) < chance ? 1.0f : 0.0f);
        }
        if (!is_good) report(status, 1);
    }
};

// An element stays if the top 24 bits of its word are at least `threshold`.
struct Dropout {
    static constexpr bool reads = true;
    int64 threshold;
    double scale;

    template <class T>
    void operator()(const Pack<uint32, 4>& words, T* values) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            Wide<T> factor = words[i] >> 8 >= uint32(threshold) ? Wide<T>(scale) : 0;
            values[i] = convert<T>(convert<Wide<T>>(values[i]) * factor);
        }
    }
};

// What `gumbel_softmax` takes the softmax of.
struct Perturbed {
    template <class T>
    T operator()(T logit, T tau, uint64 place, uint64 seed, uint64 draw) const {
        Pack<uint32, 4> words = Philox{seed, draw}.block(place / 4);
        uint32 low = place & 1 ? words[1] : words[0], high = place & 1 ? words[3] : words[2];
        return (logit + gumbel<T>(place & 2 ? high : low)) * (1 / tau);
    }
};

// Positions that rise by 1 from a multiple of 4. Knowing that, the compiler computes a block of
// words once for its four elements.
struct FromWholeBlocks {
    template <int Width, int Rank, class Index>
    static Pack<uint64, Width> read(const int64* words, const Site<Rank, Index>& site) {
        uint64 block = uint64(words[0] + site.offset(words + 1)) / 4;
        Pack<uint64, Width> values;
#pragma unroll
        for (int i = 0; i < Width; i++) values[i] = (block + i / 4) << 2 | i % 4;
        return values;
    }
};

struct IsChosen {
    bool operator()(int64 place, int64 chosen) const { return place == chosen; }
};

struct TokenPenalty {
    template <class T>
    T operator()(T logit, T count, T repetition, T frequency, T presence) const {
        if (!(count > 0)) return logit;
        return (logit > 0 ? logit / repetition : logit * repetition) - (frequency * count + presence);
    }
};
