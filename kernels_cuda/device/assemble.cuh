// The assembling skeleton: fills a dense output with stretches of other tensors, and with blanks.
//
// A thread stores `Count` aligned packs of 16 bytes, a block apart, wherever the rows begin. A pack
// that lies within one stretch is cut from the two aligned packs around its source. The few others
// are gathered afterwards. Memory bandwidth is the limit.
#pragma once

#include "memory.cuh"

// What a rule says of a place in the output and of those after it.
template <class Index>
struct Stretch {
    static constexpr Index endless = Index(~0ull >> (65 - 8 * sizeof(Index)));

    int64 address;  // Zero for blanks.
    int64 limit;    // Where the source's memory ends.
    Index step;
    Index length;  // The end of the row cuts it short.
};

// The 16 bytes that start `skipped` bytes into `low`.
inline uint4 bytes_between(uint4 low, uint4 high, int skipped) {
    uint32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; i++) words[i] = skipped & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; i++) words[i] = skipped & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; i++) words[i] = __funnelshift_r(words[i], words[i + 1], skipped % 4 * 8);
    return {words[0], words[1], words[2], words[3]};
}

// The same elements of `Size` bytes, last first.
template <int Size>
uint4 back_to_front(uint4 pack) {
    if constexpr (Size == 16) return pack;
    if constexpr (Size == 8) return {pack.z, pack.w, pack.x, pack.y};
    auto turned = [](uint32 word) {
        return Size == 4 ? word : __byte_perm(word, 0, Size == 2 ? 0x1032 : 0x0123);
    };
    return {turned(pack.w), turned(pack.z), turned(pack.y), turned(pack.x)};
}

// The value of a blank comes as a `Blank`, and is converted to T.
template <class Rule, class T, class Blank, int Rank, int Count, class Index>
struct Assemble {
    static constexpr int threads = 256, size = sizeof(T), width = 16 / size;
    using Element = Bits<size>;
    using Place = Site<Rank, Index>;

    struct Params {
        int64 elements, out;
        int64 sizes[Rank];
        int64 blank[2];
        Rule rule;
    };

    static Element blank_of(const Params& p) {
        Blank given;
        memcpy(&given, p.blank, sizeof given);
        T value = convert<T>(given);
        Element bits;
        memcpy(&bits, &value, size);
        return bits;
    }

    static Stretch<Index> stretch_at(const Params& p, const Place& site) {
        Stretch<Index> stretch = p.rule.template at<size>(site);
        stretch.length = min(stretch.length, Index(p.sizes[Rank - 1]) - site.at[Rank - 1]);
        return stretch;
    }

    static void carry(const Params& p, Place& site) {
#pragma unroll
        for (int d = Rank - 1; d > 0; d--) {
            bool is_past = site.at[d] == Index(p.sizes[d]);
            site.at[d] = is_past ? 0 : site.at[d];
            site.at[d - 1] += is_past;
        }
    }

    // Every address is found before any is read, so that the loads are in flight together.
    static void gather(const Params& p, Index place, Element blank) {
        int count = min(Index(width), Index(p.elements) - place);
        Place site(place, p.sizes);
        Stretch<Index> stretch = {};
        int64 addresses[width];
#pragma unroll
        for (int i = 0; i < width; i++) {
            if (!stretch.length && i < count) {
                carry(p, site);
                stretch = stretch_at(p, site);
            }
            addresses[i] = i < count ? stretch.address : 0;
            stretch.address += int64(stretch.step) * size;
            stretch.length--;
            site.at[Rank - 1]++;
        }
        Pack<Element, width> pack;
#pragma unroll
        for (int i = 0; i < width; i++) pack[i] = addresses[i] ? load<Element>(addresses[i], 0)[0] : blank;
        if (count == width) return store(p.out, place, pack);
#pragma unroll
        for (int i = 0; i < width - 1; i++)
            if (i < count) store(p.out, place + i, Pack<Element, 1>{pack[i]});
    }

    static void run(const Params& p) {
        Index first = Index(blockIdx.x) * (threads * Count) + threadIdx.x;
        Element blank = blank_of(p);
        Pack<Element, width> blanks;
#pragma unroll
        for (int i = 0; i < width; i++) blanks[i] = blank;
        uint4 low[Count], high[Count] = {};
        int skipped[Count] = {};
        uint32 whole = 0, backwards = 0, left = 0;
#pragma unroll
        for (int i = 0; i < Count; i++) {
            memcpy(&low[i], &blanks, 16);
            Index place = (first + i * threads) * width;
            // With no branch here, the packs share the work of dividing by the sizes.
            bool is_inside = place < Index(p.elements);
            Stretch<Index> stretch = stretch_at(p, Place(is_inside ? place : 0, p.sizes));
            bool is_backwards = Rule::goes_backwards && stretch.step == -1;
            int64 start = stretch.address - (is_backwards ? 16 - size : 0);
            int64 aligned = start & ~15ll;
            skipped[i] = start & (16 - size);
            bool is_run = stretch.step == 1 || is_backwards;
            bool is_readable = is_run & (!skipped[i] | (aligned + 32 <= stretch.limit));
            bool fills = width == 1 || (stretch.length >= width) & (is_readable | !stretch.address);
            bool is_whole = is_inside & fills;
            if (is_whole && stretch.address) low[i] = load<uint4>(aligned, 0)[0];
            if (is_whole && skipped[i]) high[i] = load<uint4>(aligned, 1)[0];
            whole |= is_whole << i;
            left |= (is_inside & !fills) << i;
            backwards |= is_backwards << i;
        }
#pragma unroll
        for (int i = 0; i < Count; i++) {
            uint4 pack = low[i];
            if (skipped[i]) pack = bytes_between(low[i], high[i], skipped[i]);
            if (backwards >> i & 1) pack = back_to_front<size>(pack);
            if (whole >> i & 1) store(p.out, first + i * threads, Pack<uint4, 1>{pack});
        }
        for (; left; left &= left - 1) gather(p, (first + (__ffs(left) - 1) * threads) * width, blank);
    }
};
