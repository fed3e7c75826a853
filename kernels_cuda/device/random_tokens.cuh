// Draws one token from each row of logits, with no sort.
//
// The token whose logit / temperature plus Gumbel noise is largest is a draw from the softmax. For
// top_p, the mass of the tokens above that one is summed. If it is too much, the contest is held
// again among those alone, with the same noise. They include the whole nucleus, so the first winner
// that passes is the winner of the nucleus. On average each round halves the mass that is left, and
// the first passes with probability top_p. Arithmetic is the limit.
#pragma once

#include "philox.cuh"
#include "warp.cuh"

template <class T>
struct Sampling {
    Philox stream;
    T temperature, top_p;

    bool is_valid() const { return temperature >= 0 && temperature < infinity<T>() && top_p >= 0 && top_p <= 1; }
};

struct ReadSampling {
    template <class T>
    Sampling<T> operator()(int64 seed, int64 draw, T temperature, T top_p) const {
        return {{uint64(seed), uint64(draw)}, temperature, top_p};
    }
};

// The logit and the noise stay apart, so that a large logit does not round the noise away.
template <class T>
struct Contender {
    T logit, noise;
    int32 token;

    static Contender nobody() { return {-infinity<T>(), 0, 0x7FFFFFFF}; }

    void meet(const Contender& other, T temperature) {
        T lead = (other.logit - logit) + temperature * (other.noise - noise);
        if (lead > 0 || (!(lead < 0) && other.token < token)) *this = other;
    }
};

// `Lanes` threads share a row, or a part of one. NaN is read as infinity, which wins.
template <class Stored, bool Packed, int Lanes>
struct Contest {
    using T = Wide<Stored>;

    int64 logits, step, first_block;
    Sampling<T> sampling;

    Pack<T, 4> read(int at, int end) const {
        Pack<Stored, 4> stored;
        if constexpr (Packed) stored = load<Stored, 4>(logits, min(at, end - 4));
        Pack<T, 4> values;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if constexpr (!Packed) stored[i] = load<Stored>(logits, min(at + i, end - 1) * step)[0];
            bool exists = (Packed ? at : at + i) < end;
            values[i] = exists ? fmin(convert<T>(stored[i]), infinity<T>()) : -infinity<T>();
        }
        return values;
    }

    // A block keeps so many loads in flight for each thread. Warps have other rows to wait with.
    template <int InFlight, class Visit>
    void visit(int start, int end, Visit visit) const {
        constexpr int count = Lanes > 32 ? InFlight : 1;
        for (int at = start + threadIdx.x % Lanes * 4; at < end; at += count * Lanes * 4) {
            Pack<T, 4> packs[count];
#pragma unroll
            for (int i = 0; i < count; i++) packs[i] = read(at + i * Lanes * 4, end);
#pragma unroll
            for (int i = 0; i < count; i++) visit(packs[i], at + i * Lanes * 4);
        }
    }

    // Each lane's best of the tokens whose logits are above `floor`.
    Contender<T> best_above(T floor, int start, int end) const {
        auto best = Contender<T>::nobody();
        visit<2>(start, end, [&](const Pack<T, 4>& values, int at) {
            if (fmax(fmax(values[0], values[1]), fmax(values[2], values[3])) <= floor) return;
            Pack<T, 4> noise{};
            if (sampling.temperature > 0) {
                Pack<uint32, 4> words = sampling.stream.block(first_block + at / 4);
#pragma unroll
                for (int i = 0; i < 4; i++) noise[i] = gumbel<T>(words[i]);
            }
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (values[i] > floor) best.meet({values[i], noise[i], at + i}, sampling.temperature);
        });
        return best;
    }

    template <int Among>
    Contender<T> meet_lanes(Contender<T> own) const {
#pragma unroll
        for (int apart = Among / 2; apart; apart /= 2) {
            auto from = [&](auto value) { return __shfl_xor_sync(~0u, value, apart); };
            own.meet({from(own.logit), from(own.noise), from(own.token)}, sampling.temperature);
        }
        return own;
    }

    // Two lanes that meet agree on the result, so all end with the same one.
    Contender<T> winner(Contender<T> own) const {
        own = meet_lanes<32>(own);
        if constexpr (Lanes > 32) {
            __shared__ Contender<T> warps[Lanes / 32];
            __syncthreads();  // An earlier round may still be reading.
            if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = own;
            __syncthreads();
            own = meet_lanes<Lanes / 32>(warps[threadIdx.x % (Lanes / 32)]);
        }
        return own;
    }

    // Noise is bounded, so a winner is near enough to the largest logit that no term overflows.
    bool is_outside_nucleus(T logit, int length) const {
        T total = 0, above = 0, scale = T(1.4426950408889634) / sampling.temperature;
        visit<4>(0, length, [&](const Pack<T, 4>& values, int) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                T mass = exp2((values[i] - logit) * scale);
                total += mass, above += values[i] > logit ? mass : 0;
            }
        });
        total = fold_lanes<Lanes>(total, Plus{}), above = fold_lanes<Lanes>(above, Plus{});
        return above > 0 && above >= sampling.top_p * total;
    }
};

template <class Stored, bool Packed, class Settings>
struct TokenRows {
    int64 rows, length, logits, row_step, step;
    int64 parts, winners;  // Of the first round, if another launch holds that.
    Settings settings;

    template <int Lanes>
    Contest<Stored, Packed, Lanes> contest(int64 row) const {
        auto sampling = settings.template read<1>(Site<1, int64>(row, {rows}))[0];
        return {int64((const Stored*)logits + row * row_step), step, row * ((length + 3) / 4), sampling};
    }

    Contender<Wide<Stored>>* winners_of(int64 row) const {
        return (Contender<Wide<Stored>>*)winners + row * parts;
    }
};

// The first round of long rows, which takes most of the arithmetic: a block for each part.
template <class Rows, int Part>
struct FirstRound {
    static constexpr int threads = 256;
    using Params = Rows;

    static void run(const Params& p) {
        uint32 row = blockIdx.x / uint32(p.parts), part = blockIdx.x % uint32(p.parts);
        auto contest = p.template contest<threads>(row);
        int start = part * Part, end = min(start + Part, int(p.length));
        auto best = contest.winner(contest.best_above(-infinity<float>(), start, end));
        if (threadIdx.x == 0) p.winners_of(row)[part] = best;
    }
};

// If the rows were chosen from longer ones, `names` has each one's tokens.
template <class Rows, int Lanes>
struct DrawTokens {
    static constexpr int threads = Lanes > 32 ? Lanes : 128;

    struct Params {
        Rows in;
        int64 names, output, status;
    };

    static void run(const Params& p) {
        int64 row = int64(blockIdx.x) * (threads / Lanes) + threadIdx.x / Lanes;
        if (row >= p.in.rows) return;
        auto contest = p.in.template contest<Lanes>(row);
        using T = typename decltype(contest)::T;
        const auto& sampling = contest.sampling;
        int lane = threadIdx.x % Lanes, length = p.in.length;
        bool has_nucleus = sampling.is_valid() && sampling.temperature > 0 && sampling.top_p < 1;
        auto best = Contender<T>::nobody();
        for (int part = lane; part < p.in.parts; part += Lanes)
            best.meet(p.in.winners_of(row)[part], sampling.temperature);
        for (bool is_held = p.in.parts;; is_held = false) {
            best = contest.winner(is_held ? best : contest.best_above(best.logit, 0, length));
            bool is_finite = fabs(best.logit) < infinity<T>();
            if (!has_nucleus || !is_finite || !contest.is_outside_nucleus(best.logit, length)) break;
        }
        if (lane) return;
        int token = best.token < length ? best.token : 0;
        ((int64*)p.output)[row] = p.names ? load<int64>(p.names, row * length + token)[0] : token;
        if (!sampling.is_valid()) report(p.status, -(row + 1));
        else if (!(fabs(best.logit) < infinity<T>())) report(p.status, row + 1);
    }
};
