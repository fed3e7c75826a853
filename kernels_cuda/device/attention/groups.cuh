// What the groups of four warps do in Hopper's attention kernels, forward and backward.
#pragma once

#include "wgmma.cuh"

// The group that loads keeps so many registers for each thread, and those that multiply take the rest.
template <int Count> void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(Count)); }
template <int Count> void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(Count)); }

// One batch: scores = 64 rows of `left`, from `top`, times each row of `right`.
template <class T, int Rows, int Others, int Depth>
void start_rows_product(Sums (&scores)[Others / 8], const SwizzledTile<Rows, Depth>& left, int top,
                        const SwizzledTile<Others, Depth>& right) {
    start_products();
#pragma unroll
    for (int d = 0; d < Depth; d += 16) multiply_tiles<T>(scores, left.columns(top, d), right.columns(0, d), d > 0);
    end_batch();
}

// One batch: sums += weights * tile.
template <class T, int Rows, int Depth>
void start_weighted_sum(Sums (&sums)[Depth / 8], Fragment (&weights)[Rows / 16], const SwizzledTile<Rows, Depth>& tile) {
    start_products(sums, weights);
#pragma unroll
    for (int step = 0; step < Rows / 16; step++) add_product<T>(sums, weights[step], tile.rows(16 * step));
    end_batch();
}

template <class T, int Steps>
void narrow(Fragment (&weights)[Steps], const Sums (&scores)[2 * Steps]) {
#pragma unroll
    for (int step = 0; step < Steps; step++) weights[step] = as_left<T>(scores[2 * step], scores[2 * step + 1]);
}
