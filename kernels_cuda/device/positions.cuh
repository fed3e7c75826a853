// Rotary embeddings and linear biases, which tell attention where its tokens stand.
#pragma once

#include "decode/cache.cuh"

struct Alibi {
    template <class T> T operator()(T score, T slope, int64 ahead) const { return score + slope * T(ahead); }
};

template <class Real, int Pairs>
struct Turns {
    Real cos[Pairs], sin[Pairs];
};

// An angle is reduced to one turn in float64. As a float32, it would be off by 0.004 at 100,000.
struct ComputedAngles {
    double log2_ratio, ratio;  // Of each pair's frequency to that of the one before.

    template <class Real, int Pairs>
    Turns<Real, Pairs> at(int64 sequence, int64 position, int64 first) const {
        constexpr double turns_per_radian = 0.15915494309189535;
        double angle = position * turns_per_radian * exp2(first * log2_ratio);
        Turns<Real, Pairs> turns;
#pragma unroll
        for (int i = 0; i < Pairs; i++, angle *= ratio) {
            Real halves = 2 * Real(angle - rint(angle));
            if constexpr (same<Real, float>) sincospif(halves, &turns.sin[i], &turns.cos[i]);
            else sincospi(halves, &turns.sin[i], &turns.cos[i]);
        }
        return turns;
    }
};

template <class T>
struct GivenAngles {
    Heads cos, sin;
    int64 rows, status;

    template <class Real, int Pairs>
    Turns<Real, Pairs> at(int64 sequence, int64 position, int64 first) const {
        if (position < 0 || position >= rows) {
            report(status, position);
            position = 0;
        }
        auto cosines = load<T, Pairs>(cos.base, cos.offset(sequence, 0, position) + first * cos.column);
        auto sines = load<T, Pairs>(sin.base, sin.offset(sequence, 0, position) + first * sin.column);
        Turns<Real, Pairs> turns;
#pragma unroll
        for (int i = 0; i < Pairs; i++) turns.cos[i] = convert<Real>(cosines[i]), turns.sin[i] = convert<Real>(sines[i]);
        return turns;
    }
};

// A thread takes `Pairs` neighbouring pairs of one token, in each of `Count` heads. Their loads are
// in flight while it finds the angles. Memory bandwidth is the limit.
template <class T, class Angles, bool Adjacent, int Pairs, int Count, class Index>
struct Rope {
    static constexpr int threads = 256;
    // Several adjacent pairs are one pack. Otherwise the first features are one, and the second another.
    static constexpr int packs = Adjacent && Pairs > 1 ? 1 : 2, width = 2 * Pairs / packs;
    using Real = Wide<T>;
    using Features = Pack<T, width>[packs];

    struct Positions {
        int64 base, outer, row, is_long;

        int64 of(int64 sequence, int64 token) const {
            return base ? PerSequence{base, 1, is_long}[sequence * outer + token * row] : token;
        }
    };

    struct Params {
        int64 places, sizes[4];  // In the order of the output.
        int64 heads_inside, heads, pairs;
        Heads in, out;
        Positions positions;
        Angles angles;
    };

    static void turn(Features& turned, const Features& features, const Turns<Real, Pairs>& turns) {
#pragma unroll
        for (int i = 0; i < Pairs; i++) {
            int first = packs == 1 ? 2 * i : i, second = packs == 1 ? 2 * i + 1 : i;
            Real a = convert<Real>(features[0][first]), b = convert<Real>(features[packs - 1][second]);
            turned[0][first] = convert<T>(a * turns.cos[i] - b * turns.sin[i]);
            turned[packs - 1][second] = convert<T>(b * turns.cos[i] + a * turns.sin[i]);
        }
    }

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x;
        if (place >= Index(p.places)) return;
        Site<4, Index> site(place, p.sizes);
        Index sequence = site.at[0], token = p.heads_inside ? site.at[1] : site.at[2];
        Index head = (p.heads_inside ? site.at[2] : site.at[1]) * Count, pair = site.at[3] * Pairs;
        Index column = Adjacent ? 2 * pair : pair, apart = Adjacent ? 1 : p.pairs;
        Index from = p.in.offset(sequence, head, token) + column * p.in.column;
        Index to = p.out.offset(sequence, head, token) + column;
        int count = min(Index(p.heads) - head, Index(Count));

        // Heads past the end read the last one again, so that no branch parts the loads.
        Features features[Count];
#pragma unroll
        for (int h = 0; h < Count; h++)
#pragma unroll
            for (int i = 0; i < packs; i++)
                features[h][i] = load<T, width>(p.in.base, Index(from + min(h, count - 1) * p.in.head + i * apart * p.in.column));
        __syncwarp();  // The compiler would otherwise put off the loads until it had the angles.
        auto turns = p.angles.template at<Real, Pairs>(sequence, p.positions.of(sequence, token), pair);
#pragma unroll
        for (int h = 0; h < Count; h++) {
            if (h >= count) break;
            Features turned;
            turn(turned, features[h], turns);
#pragma unroll
            for (int i = 0; i < packs; i++) store(p.out.base, Index(to + h * p.out.head + i * apart), turned[i]);
        }
    }
};
