// What every sort works on: unsigned keys that rise in the order wanted, and their places in a row.
#pragma once

#include "memory.cuh"

namespace sorting {

template <class Stored>
struct Unsigned {
    using Raw = Stored;
    using Key = If<sizeof(Raw) == 8, uint64, uint32>;
    static constexpr Key last = Raw(~0ull), sign = last / 2 + 1;
};

// `flip` holds the bits to invert: all for a descending order, and once more an integer's sign.
template <class Raw>
struct IntegerKeys : Unsigned<Raw> {
    using Key = typename Unsigned<Raw>::Key;
    int64 flip;

    Key key(Key raw) const { return raw ^ Raw(flip); }
    Raw value(Key key, const Raw*) const { return key ^ Raw(flip); }
};

// Magnitudes above `Infinity` are NaNs.
template <class Raw, uint64 Infinity>
struct FloatKeys : Unsigned<Raw> {
    using Key = typename Unsigned<Raw>::Key;
    using Unsigned<Raw>::last, Unsigned<Raw>::sign;
    int64 flip;

    Key key(Key raw) const {
        Key magnitude = raw & (sign - 1);
        Key rising = raw >= sign ? sign - magnitude : sign + magnitude;
        return (magnitude > Key(Infinity) ? last : rising) ^ Raw(flip);
    }

    // Both zeros share a key, and so do all NaNs, so those are read again.
    Raw value(Key key, const Raw* original) const {
        Key rising = key ^ Raw(flip);
        Raw raw = rising > sign ? rising - sign : Key(0) - rising;
        if ((rising == sign) | (rising == last)) raw = *original;
        return raw;
    }
};

// A key and its place. No two of a row are equal, so any way to sort them is stable.
template <class Raw, class Place, bool = sizeof(Raw) + sizeof(Place) <= 8>
struct Entry {
    using Key = typename Unsigned<Raw>::Key;
    using Word = If<sizeof(Raw) + sizeof(Place) <= 4, uint32, uint64>;
    static constexpr int shift = 8 * sizeof(Place);
    Word word;

    static Entry of(Key key, uint32 place) { return {Word(key) << shift | place}; }
    static Entry none() { return {~Word(0)}; }
    Key key() const { return word >> shift; }
    Place place() const { return word; }
    bool operator<(Entry other) const { return word < other.word; }
    Entry across(int lanes) const { return {__shfl_xor_sync(~0u, word, lanes)}; }
    Entry from(int lane) const { return {__shfl_sync(~0u, word, lane)}; }
};

template <class Raw, class Place>
struct alignas(16) Entry<Raw, Place, false> {
    using Key = typename Unsigned<Raw>::Key;
    using Low = If<sizeof(Place) == 8, uint64, uint32>;
    Key high;
    Low low;

    static Entry of(Key key, Low place) { return {key, place}; }
    static Entry none() { return {~Key(0), ~Low(0)}; }
    Key key() const { return high; }
    Place place() const { return low; }
    bool operator<(Entry other) const { return (high < other.high) | (high == other.high & low < other.low); }
    Entry across(int lanes) const { return {__shfl_xor_sync(~0u, high, lanes), __shfl_xor_sync(~0u, low, lanes)}; }
    Entry from(int lane) const { return {__shfl_sync(~0u, high, lane), __shfl_sync(~0u, low, lane)}; }
};

// For rows of up to 65,535, so that a narrow key and its place share a register.
template <class Raw>
using ShortEntry = Entry<Raw, If<sizeof(Raw) <= 2, uint16, uint32>>;

// The earlier of two entries, or the later.
template <class E>
E pick(E a, E b, bool later) {
    if constexpr (sizeof(E) == 4) return {later ? max(a.word, b.word) : min(a.word, b.word)};
    else return (b < a) != later ? b : a;
}

template <class T>
T* global(int64 address) {
    T* pointer = (T*)address;
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// Hides how a pointer was found, or the compiler finds it again for each element to save registers.
template <class T>
T* settled(T* pointer) {
    asm("" : "+l"(pointer));
    return global<T>(int64(pointer));
}

// An element of a strided row. In bytes it takes two multiplications and nothing else.
template <class T>
T* element(T* row, uint32 column, int64 step) {
    return (T*)((char*)row + column * (step * int64(sizeof(T))));
}

// Where rows lie: they are numbered along two dimensions, and `step` leads along each.
struct Rows {
    int64 inner, outer_stride, inner_stride, step;

    int64 start(int64 row) const {
        return inner == 1 ? row * outer_stride : row / inner * outer_stride + row % inner * inner_stride;
    }
};

template <class Keys>
struct Unsorted {
    Keys keys;
    int64 base, length;
    Rows rows;

    auto* row(int64 number) const { return global<const typename Keys::Raw>(base) + rows.start(number); }
};

// The first `kept` of each row. `values` may be null.
struct Sorted {
    int64 values, indices, kept;
    Rows rows;
};

}  // namespace sorting
