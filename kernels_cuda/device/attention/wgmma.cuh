// The tensor-core vocabulary of sm_90a: tiles as TMA swizzles them, and products by four warps.
//
// A product has 64 rows, 16 for each warp, and is 16 deep. It runs in the background: nothing may
// touch its registers between start_products() and the await_products() that covers it.
#pragma once

#include <baracuda/tma.cuh>

#include "mma.cuh"

// A tile of halves, in slabs of 64 columns. Each is one box of a tensor map with a swizzle of 128.
template <int Rows, int Columns>
struct alignas(1024) SwizzledTile {
    static constexpr int slab_bytes = Rows * 128;
    uint8 slabs[Columns / 64][slab_bytes];

    // Arrives on the barrier, and loads from column 0 of the row that `outer` names.
    template <class... Ints>
    void load(const baracuda::TensorMap& map, baracuda::Barrier& full, Ints... outer) {
        full.arrive_expecting(sizeof slabs);
#pragma unroll
        for (int slab = 0; slab < Columns / 64; slab++) baracuda::load_tile(slabs[slab], map, full, outer..., 64 * slab);
    }

    // 16 columns from there down: a left operand, or the transpose of a right one.
    uint64 columns(int row, int column) const {
        return descriptor(column / 64 * slab_bytes + row * 128 + column % 64 * 2);
    }

    // 16 whole rows, as a right operand.
    uint64 rows(int row) const { return descriptor(row * 128); }

private:
    // In units of 16 bytes: the start, and the steps to the next slab and to the next 8 rows.
    uint64 descriptor(int offset) const {
        constexpr uint32 swizzle_128 = 1 << 30;
        uint32 low = uint32(__cvta_generic_to_shared(slabs)) / 16 + offset / 16 + (slab_bytes / 16 << 16);
        return uint64(swizzle_128 | 1024 / 16) << 32 | low;
    }
};

// The shuffle shows the compiler that a warp agrees, which keeps descriptors in uniform registers.
inline int for_whole_warp(int value) { return __shfl_sync(~0u, value, 0); }

// The compiler takes a product's registers for ready at once. These keep their uses on one side.
inline void pin(float& value) { asm volatile("" : "+f"(value) :: "memory"); }
inline void pin(uint32& value) { asm volatile("" : "+r"(value) :: "memory"); }
inline void pin(Fragment& fragment);

template <class Item, int Count>
void pin(Item (&items)[Count]) {
#pragma unroll
    for (Item& item : items) pin(item);
}

inline void pin(Fragment& fragment) { pin(fragment.parts); }

template <class... Registers>
void start_products(Registers&... registers) {
    (pin(registers), ...);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

inline void end_batch() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the last `Pending` batches.
template <int Pending, class Registers>
void await_products(Registers& sums) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending) : "memory");
    pin(sums);
}

// PTX names each register of the sums, and the operands that follow are numbered on from them.
#define BLOCK(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define EIGHT(i) \
    BLOCK(i), BLOCK(i + 1), BLOCK(i + 2), BLOCK(i + 3), BLOCK(i + 4), BLOCK(i + 5), BLOCK(i + 6), BLOCK(i + 7)
#define NAMES_64 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, " \
    "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_128 NAMES_64 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50," \
    " %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_192 NAMES_128 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82," \
    " %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_256 NAMES_192 \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_64 EIGHT(0)
#define SUMS_128 SUMS_64, EIGHT(8)
#define SUMS_192 SUMS_128, EIGHT(16)
#define SUMS_256 SUMS_192, EIGHT(24)
#define WGMMA(N, TYPE, ADDS, OPERANDS, ...)                                      \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %" #ADDS ", 0;"           \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE \
                 " {" NAMES_##N "}, " OPERANDS "; }" : SUMS_##N : __VA_ARGS__)
#define BY_WIDTH(FORM, TYPE)                                                 \
    if constexpr (Blocks == 8) FORM(64, TYPE, 32, 33, 34, 35, 36, 37);       \
    if constexpr (Blocks == 16) FORM(128, TYPE, 64, 65, 66, 67, 68, 69);     \
    if constexpr (Blocks == 24) FORM(192, TYPE, 96, 97, 98, 99, 100, 101);   \
    if constexpr (Blocks == 32) FORM(256, TYPE, 128, 129, 130, 131, 132, 133);
#define BY_TYPE(FORM)                                         \
    static_assert(Blocks % 8 == 0 && Blocks <= 32);           \
    if constexpr (same<T, float16>) { BY_WIDTH(FORM, "f16") } \
    else { BY_WIDTH(FORM, "bf16") }

// sums = left * right^T, of two tiles' columns(). If it `adds`, they keep what they held too.
template <class T, int Blocks>
void multiply_tiles(Sums (&sums)[Blocks], uint64 left, uint64 right, bool adds) {
#define FORM(N, TYPE, ADDS, LEFT, RIGHT, ...) \
    WGMMA(N, TYPE, ADDS, "%" #LEFT ", %" #RIGHT ", adds, 1, 1, 0, 0", "r"(int(adds)), "l"(left), "l"(right))
    BY_TYPE(FORM)
#undef FORM
}

// sums += left * right, of a tile's rows().
template <class T, int Blocks>
void add_product(Sums (&sums)[Blocks], const Fragment& left, uint64 right) {
#define FORM(N, TYPE, ADDS, A, B, C, D, RIGHT)                                                     \
    WGMMA(N, TYPE, ADDS, "{%" #A ", %" #B ", %" #C ", %" #D "}, %" #RIGHT ", adds, 1, 1, 1", "r"(1), \
          "r"(left.parts[0]), "r"(left.parts[1]), "r"(left.parts[2]), "r"(left.parts[3]), "l"(right))
    BY_TYPE(FORM)
#undef FORM
}

#undef BLOCK
#undef EIGHT
