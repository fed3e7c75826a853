// Packs of a dense, aligned vector whose length need not be whole packs.
#pragma once

#include "memory.cuh"

// What lies past `size` reads as zero. `IsWhole` promises that nothing does.
template <class T, int Width, bool IsWhole = false>
Pack<T, Width> load_within(int64 base, int64 place, int64 size) {
    if (IsWhole || place + Width <= size) return load<T, Width>(base, place);
    Pack<T, Width> pack;
#pragma unroll
    for (int i = 0; i < Width; i++) pack[i] = place + i < size ? load<T>(base, place + i)[0] : convert<T>(0);
    return pack;
}

template <class T, int Width>
void store_within(int64 base, int64 place, int64 size, const Pack<T, Width>& pack) {
    if (place + Width <= size) return store(base, place, pack);
#pragma unroll
    for (int i = 0; i < Width - 1; i++)
        if (place + i < size) store(base, place + i, Pack<T, 1>{pack[i]});
}
