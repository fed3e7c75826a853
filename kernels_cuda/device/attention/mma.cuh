// The tensor-core vocabulary of sm_80: shared tiles, their fragments, and a 16 x 8 x 16 product.
#pragma once

#include "../types.cuh"

// Four 8 x 8 blocks of halves, spread over a warp.
struct Fragment {
    uint32 parts[4];
};

// A row-major tile of halves. Its rows are padded by 16 bytes, which spreads them over the banks.
template <int Rows, int Columns>
struct SharedTile {
    static constexpr int pitch = 2 * Columns + 16;
    static constexpr int bytes = Rows * pitch;
    uint32 address;

    // Starts a copy from global memory. Whatever lies past `rows` or `columns` becomes zero.
    template <int Threads, class T>
    void fetch(const T* source, int64 stride, int rows, int columns) const {
        constexpr int across = Columns / 8, down = Threads / across;
        int row = threadIdx.x / across, column = threadIdx.x % across * 8;
        source += row * stride + column;
        int rows_left = column < columns ? rows - row : 0;
#pragma unroll
        for (int i = 0; i < Rows; i += down, source += down * stride)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                         :: "r"(address + (row + i) * pitch + 2 * column), "l"(source),
                            "r"(i < rows_left ? 16 : 0));
    }

    // 16 x 16 as the left operand of a product.
    Fragment left(int row, int column) const {
        int lane = threadIdx.x % 32;
        return read<false>(row + lane % 16, column + lane / 16 * 8);
    }

    // 16 x 16 as two right operands, side by side.
    Fragment right(int row, int column) const {
        int lane = threadIdx.x % 32;
        return read<true>(row + lane % 16, column + lane / 16 * 8);
    }

    // The same, for the transpose of this tile.
    Fragment right_transposed(int row, int column) const {
        int lane = threadIdx.x % 32;
        return read<false>(row + lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8);
    }

    template <bool Transpose>
    Fragment read(int row, int column) const {
        Fragment f;
        uint32 at = address + row * pitch + 2 * column;
        if constexpr (Transpose)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(f.parts[0]), "=r"(f.parts[1]), "=r"(f.parts[2]), "=r"(f.parts[3]) : "r"(at));
        else
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(f.parts[0]), "=r"(f.parts[1]), "=r"(f.parts[2]), "=r"(f.parts[3]) : "r"(at));
        return f;
    }
};

// Waits for every fetch of the block.
inline void await_fetches() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

// A 16 x 8 block of sums. Lane l holds columns 2 * (l % 4) and the next, of rows l / 4 and l / 4 + 8.
using Sums = float[4];

// sums += left * one half of right
template <class T>
void multiply(Sums& sums, const Fragment& left, const Fragment& right, int half) {
#define MMA(TYPE)                                                                                 \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "                            \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                              \
        : "r"(left.parts[0]), "r"(left.parts[1]), "r"(left.parts[2]), "r"(left.parts[3]),         \
          "r"(right.parts[2 * half]), "r"(right.parts[2 * half + 1]))
    if constexpr (same<T, float16>) MMA("f16");
    else MMA("bf16");
#undef MMA
}

template <class T>
uint32 pack_halves(float low, float high) {
    uint32 pair;
    if constexpr (same<T, float16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Two neighbouring blocks of sums are already laid out as a left operand.
template <class T>
Fragment as_left(const Sums& a, const Sums& b) {
    return {pack_halves<T>(a[0], a[1]), pack_halves<T>(a[2], a[3]),
            pack_halves<T>(b[0], b[1]), pack_halves<T>(b[2], b[3])};
}
