// Hopper's tensor memory accelerator, which copies boxes of a tensor that a map describes.
//
// One thread starts each copy. Coordinates count elements, outermost first, and the last must come
// to a multiple of 16 bytes. A tile is aligned to 128 bytes, or to 8 times its swizzle.
#pragma once

#include <baracuda/barrier.cuh>
#include <cuda/ptx>

namespace baracuda {

// A kernel takes it as a `const __grid_constant__` parameter. TMA cannot read a copy of that.
struct alignas(64) TensorMap {
    unsigned long long opaque[16];
};

namespace detail {

template <int Count>
struct TensorMaps {
    TensorMap each[Count];
};

// The hardware takes coordinates innermost first.
template <int Rank>
struct Reversed {
    static_assert(1 <= Rank && Rank <= 5, "a tensor map has 1 to 5 dimensions");
    int at[Rank];

    explicit Reversed(const int (&coordinates)[Rank]) {
#pragma unroll
        for (int i = 0; i < Rank; i++) at[i] = coordinates[Rank - 1 - i];
    }
};

}  // namespace detail

// Where a tile has the byte that would lie at `offset` if the map had no swizzle.
template <int Swizzle>
constexpr unsigned swizzled(unsigned offset) {
    static_assert(Swizzle == 32 || Swizzle == 64 || Swizzle == 128, "a swizzle has 32, 64 or 128 bytes");
    return offset ^ offset / 128 % (Swizzle / 16) * 16;
}

// Fetches the map itself, so that the first copy need not wait for it.
template <bool Supported = has_tma>
void prefetch(const TensorMap& map) {
    static_assert(Supported, "prefetch needs compute capability 9.0");
    asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}

// Loads the box whose first element is at the coordinates. What lies outside the tensor becomes
// zero, and the barrier must expect the bytes of the whole box.
template <bool Supported = has_tma, class... Ints>
void load_tile(void* shared, const TensorMap& map, Barrier& barrier, Ints... coordinates) {
    static_assert(Supported, "load_tile needs compute capability 9.0");
    namespace ptx = cuda::ptx;
    detail::Reversed<sizeof...(Ints)> corner({int(coordinates)...});
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, shared, &map, corner.at,
                              reinterpret_cast<cuda::std::uint64_t*>(&barrier));
}

// Loads what one tap of a filter sees: a row for each of the map's pixels, of its channels.
//
// `start` is {image, the corner of the first window, first channel}, where a corner in the padding
// is negative. The windows go on in row-major order, into later images. `tap` is a place in them.
template <bool Supported = has_tma, int Rank>
void load_im2col(void* shared, const TensorMap& map, Barrier& barrier, const int (&start)[Rank],
                 const int (&tap)[Rank - 2]) {
    static_assert(Supported, "load_im2col needs compute capability 9.0");
    static_assert(3 <= Rank && Rank <= 5, "an im2col map has 3 to 5 dimensions");
    int at[5] = {};
    unsigned short offsets[3] = {};
#pragma unroll
    for (int i = 0; i < Rank; i++) at[i] = start[Rank - 1 - i];
#pragma unroll
    for (int i = 0; i < Rank - 2; i++) offsets[i] = tap[Rank - 3 - i];
#define BARACUDA_IM2COL(RANK, AT, OFFSETS)                                                              \
    asm volatile("cp.async.bulk.tensor." RANK ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes" \
                 " [%0], [%1, {" AT "}], [%2], {" OFFSETS "};"                                          \
                 :: "r"(detail::shared_address(shared)), "l"(&map), "r"(barrier.address()),             \
                    "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),                         \
                    "h"(offsets[0]), "h"(offsets[1]), "h"(offsets[2]) : "memory")
    if constexpr (Rank == 3) BARACUDA_IM2COL("3d", "%3, %4, %5", "%8");
    if constexpr (Rank == 4) BARACUDA_IM2COL("4d", "%3, %4, %5, %6", "%8, %9");
    if constexpr (Rank == 5) BARACUDA_IM2COL("5d", "%3, %4, %5, %6, %7", "%8, %9, %10");
#undef BARACUDA_IM2COL
}

// Stores the part of a box that lies inside the tensor. No coordinate may be negative. Whoever
// wrote the tile must first call fence_proxy(), and then synchronise with this thread.
template <bool Supported = has_tma, class... Ints>
void store_tile(const void* shared, const TensorMap& map, Ints... coordinates) {
    static_assert(Supported, "store_tile needs compute capability 9.0");
    namespace ptx = cuda::ptx;
    detail::Reversed<sizeof...(Ints)> corner({int(coordinates)...});
    ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &map, corner.at, shared);
    ptx::cp_async_bulk_commit_group();
}

// Waits until all but the last `Pending` of this thread's stores have read their tiles. Until
// then a tile must not change, nor the block end.
template <int Pending = 0, bool Supported = has_tma>
void wait_for_stores() {
    static_assert(Supported, "wait_for_stores needs compute capability 9.0");
    cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<Pending>());
}

}  // namespace baracuda
