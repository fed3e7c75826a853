// Pools boxes of images into bins, and spreads the bins' gradients back by atomics.
//
// A thread takes one bin of one box in a group of channels, which share the work of finding its
// pixels. Neighbouring threads take neighbouring bins. Scattered reads of the cache are the limit,
// or else the atomics.
#pragma once

#include "elementwise/arithmetic.cuh"

namespace regions {

constexpr int group = 4, farthest = 1 << 29;

// A box along one axis of its image, in pixels, and one of its bins.
template <class T>
struct Extent {
    T start, end;
    int bin, bins, size;
};

// A thread's channels of its image. A group that is not whole repeats its last one.
template <class T, class Index, bool IsPacked>
struct Planes {
    int64 base;
    Index row, column, channel;
    int channels;

    Pack<T, group> at(int y, int x) const {
        Index offset = y * row + x * column;
        if constexpr (IsPacked) {
            return load<T, group>(base, offset);
        } else {
            Pack<T, group> pixel;
#pragma unroll
            for (int c = 0; c < group; c++) pixel[c] = load<T>(base, offset + min(c, channels - 1) * channel)[0];
            return pixel;
        }
    }

    void add(int c, int y, int x, T value) const {
        T* place = (T*)base + (y * row + x * column + c * channel);
        __builtin_assume(__isGlobal(place));
        if (c < channels) atomicAdd(place, value);
    }
};

// Images with the dimensions (image, group, row, column, channel of the group).
struct Images : Strided<5> {
    template <class T, bool IsPacked, class Index>
    Planes<T, Index, IsPacked> planes(Index image, Index part, int channels) const {
        auto* first = (const T*)base + (image * Index(strides[0]) + part * Index(strides[1]));
        return {int64(first), Index(strides[2]), Index(strides[3]), Index(strides[4]), channels};
    }
};

// The two pixels around a sample along one axis, and their weights.
template <class T>
struct Taps {
    int at[2];
    T weights[2];
};

// The samples of a bin along one axis. Of all `count`, it visits `visited` after those `skipped`.
template <class T>
struct Samples {
    T origin, step, skipped = 0;
    int count, visited, size;

    Samples(const Extent<T>& box, int ratio, bool is_aligned) : size(box.size) {
        T shift = is_aligned ? 0.5 : 0, start = box.start - shift, whole = box.end - shift - start;
        T length = (is_aligned ? whole : fmax(whole, T(1))) / T(box.bins);
        visited = count = ratio ? ratio : max(int(ceil(length)), 0);
        origin = start + product(T(box.bin), length);
        step = length / T(max(count, 1));
        // A box may be far larger than the image. These samples are over half a pixel apart.
        if (!ratio && count > 1) {
            skipped = fmax(floor((-2 - origin) / step), T(0));
            visited = fmin(fmax(count - skipped, T(0)), T(2 * size + 8));
        }
    }

    // False if the sample is more than a pixel outside the image.
    bool find(int i, Taps<T>& taps) const {
        T place = origin + product(skipped + T(i) + T(0.5), step);
        if (place < -1 || place > size || !size) return false;
        place = fmin(fmax(place, T(0)), T(size - 1));
        int low = min(int(place), size - 1);
        taps = {{low, min(low + 1, size - 1)}, {1 - (place - low), place - low}};
        return true;
    }
};

struct Align {
    int64 ratio, is_aligned;

    // Calls `visit` with each pixel of each sample, and its weight in the mean.
    template <class T, class Visit>
    void for_each_tap(const Extent<T>& down, const Extent<T>& across, Visit visit) const {
        Samples<T> rows(down, ratio, is_aligned), columns(across, ratio, is_aligned);
        T share = 1 / (T(rows.count) * T(columns.count));
        Taps<T> y, x;
#pragma unroll 1
        for (int i = 0; i < rows.visited; i++) {
            if (!rows.find(i, y)) continue;
#pragma unroll 1
            for (int j = 0; j < columns.visited; j++) {
                if (!columns.find(j, x)) continue;
#pragma unroll
                for (int k = 0; k < 4; k++) visit(y.at[k / 2], x.at[k % 2], share * y.weights[k / 2] * x.weights[k % 2]);
            }
        }
    }

    template <class T, class Input>
    Pack<T, group> pool(const Extent<T>& down, const Extent<T>& across, const Input& input) const {
        Pack<T, group> means{};
        for_each_tap(down, across, [&](int y, int x, T weight) {
            auto pixel = input.at(y, x);
#pragma unroll
            for (int c = 0; c < group; c++) means[c] += weight * pixel[c];
        });
        return means;
    }

    template <class T, class Input, class Total>
    void spread(const Extent<T>& down, const Extent<T>& across, const Input&, Pack<T, group> grads, const Total& total) const {
        for_each_tap(down, across, [&](int y, int x, T weight) {
#pragma unroll
            for (int c = 0; c < group; c++) total.add(c, y, x, weight * grads[c]);
        });
    }
};

// The pixels of a bin along one axis.
struct Span {
    int begin, end;

    template <class T>
    explicit Span(const Extent<T>& box) {
        int first = round(box.start), last = round(box.end);
        T length = T(max(last - first + 1, 1)) / T(box.bins);
        begin = min(max(first + int(floor(T(box.bin) * length)), 0), box.size);
        end = min(max(first + int(ceil(T(box.bin + 1) * length)), 0), box.size);
    }
};

// The first of the largest pixels of a bin in each channel. A row of -1 says that there is none.
template <class T>
struct Peaks {
    Pack<T, group> values;
    int y[group], x[group];

    template <class Input>
    Peaks(Span rows, Span columns, const Input& input) {
        bool is_empty = rows.begin >= rows.end || columns.begin >= columns.end;
#pragma unroll
        for (int c = 0; c < group; c++) values[c] = is_empty ? 0 : -0x1.fffffep127f, y[c] = x[c] = -1;
#pragma unroll 1
        for (int row = rows.begin; row < rows.end; row++)
#pragma unroll 1
            for (int left = columns.begin; left < columns.end; left += 2) {
                int right = min(left + 1, columns.end - 1);
                auto first = input.at(row, left), second = input.at(row, right);
                consider(first, row, left);
                consider(second, row, right);
            }
    }

    void consider(const Pack<T, group>& pixel, int row, int column) {
#pragma unroll
        for (int c = 0; c < group; c++)
            if (pixel[c] > values[c]) values[c] = pixel[c], y[c] = row, x[c] = column;
    }
};

struct Pool {
    int64 unused;

    template <class T, class Input>
    Pack<T, group> pool(const Extent<T>& down, const Extent<T>& across, const Input& input) const {
        return Peaks<T>(Span(down), Span(across), input).values;
    }

    template <class T, class Input, class Total>
    void spread(const Extent<T>& down, const Extent<T>& across, const Input& input, Pack<T, group> grads, const Total& total) const {
        Peaks<T> peaks(Span(down), Span(across), input);
#pragma unroll
        for (int c = 0; c < group; c++)
            if (peaks.y[c] >= 0) total.add(c, peaks.y[c], peaks.x[c], grads[c]);
    }
};

// Rows whose last four columns are corners. `first` is the number of the first among all boxes.
struct Boxes {
    Strided<2> corners;
    int64 first, image;  // If that is -1, the column before the corners names each box's image.
    double scale;

    template <class T>
    T at(int64 box, int column) const { return load<T>(corners.base, box * corners.strides[0] + column * corners.strides[1])[0]; }
};

template <class Method, class T, class Index, bool IsPacked, bool IsBackward>
struct EachBin {
    static constexpr int threads = 256;

    struct Params {
        int64 count, sizes[4];  // The boxes, the groups, and the bins down and across.
        int64 images, channels, height, width;
        Boxes boxes;
        Strided<4> bins;  // The result, or else its gradient.
        Images input, total;
        int64 status;
        Method method;
    };

    // False for a bad box, which it reports.
    static bool read_box(const Params& p, Index box, Index& image, T (&corners)[4]) {
        T named = p.boxes.image < 0 ? trunc(p.boxes.template at<T>(box, -1)) : T(0);
        bool is_near = true;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            corners[i] = product(p.boxes.template at<T>(box, i), T(p.boxes.scale));
            is_near &= fabs(corners[i]) <= T(farthest);
        }
        bool is_index = named >= 0 && named < T(1ll << 62);
        int64 index = is_index ? int64(named) + max(p.boxes.image, 0ll) : p.images;
        int64 number = p.boxes.first + box + 1;
        image = index;
        if (index < p.images && is_near) return true;
        report(p.status, index < p.images ? -number : number);
        return false;
    }

    static void run(const Params& p) {
        Index place = Index(blockIdx.x) * threads + threadIdx.x, image;
        if (place >= Index(p.count)) return;
        Site<4, Index> site(place, p.sizes);
        T corners[4];
        if (!read_box(p, site.at[0], image, corners)) return;
        Extent<T> down{corners[1], corners[3], int(site.at[2]), int(p.sizes[2]), int(p.height)};
        Extent<T> across{corners[0], corners[2], int(site.at[3]), int(p.sizes[3]), int(p.width)};
        Index part = site.at[1];
        site.at[1] *= group;
        int channels = min(Index(p.channels) - site.at[1], Index(group));
        auto input = p.input.template planes<T, IsPacked>(image, part, channels);
        Index bin = site.offset(p.bins.strides), apart = p.bins.strides[1];
        if constexpr (IsBackward) {
            Planes<T, Index, false> grads{int64((const T*)p.bins.base + bin), 0, 0, apart, channels};
            p.method.spread(down, across, input, grads.at(0, 0), p.total.template planes<T, false>(image, part, channels));
        } else {
            auto pooled = p.method.pool(down, across, input);
#pragma unroll
            for (int c = 0; c < group; c++)
                if (c < channels) store(p.bins.base, bin + c * apart, Pack<T, 1>{pooled[c]});
        }
    }
};

}  // namespace regions
