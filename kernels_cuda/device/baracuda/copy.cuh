// Copies from global to shared memory that run behind the thread, and report to a barrier.
//
// None of them counts as an arrival. A thread starts its copies, and arrives after that.
#pragma once

#include <baracuda/barrier.cuh>

namespace baracuda {

// One cp.async. Both addresses must be multiples of `Bytes`.
template <int Bytes>
void copy_piece(void* shared, const void* global) {
    static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16, "a piece has 4, 8 or 16 bytes");
    unsigned to = detail::shared_address(shared);
    auto from = __cvta_generic_to_global(global);
    if constexpr (Bytes == 16)  // Only this size may bypass L1.
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(from) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(to), "l"(from), "n"(Bytes) : "memory");
}

// The same, but it reads only the `available` bytes, if any, and fills the piece with zeros.
template <int Bytes>
void copy_piece(void* shared, const void* global, int available) {
    static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16, "a piece has 4, 8 or 16 bytes");
    unsigned to = detail::shared_address(shared), read = max(min(available, Bytes), 0);
    auto from = __cvta_generic_to_global(global);
    if constexpr (Bytes == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(read) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                     :: "r"(to), "l"(from), "n"(Bytes), "r"(read) : "memory");
}

// Keeps the barrier's phase from ending until the pieces that this thread has started are in.
inline void commit_pieces(Barrier& barrier) {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" :: "r"(barrier.address()) : "memory");
}

namespace detail {

template <int Piece>
void copy_share(void* shared, const void* global, unsigned bytes, unsigned rank, unsigned threads) {
    for (unsigned at = rank * Piece; at < bytes; at += threads * Piece)
        copy_piece<Piece>((char*)shared + at, (const char*)global + at);
}

}  // namespace detail

// By one thread. The addresses and the size must be multiples of `Piece`.
template <int Piece = 16>
void copy(void* shared, const void* global, unsigned bytes, Barrier& barrier) {
    detail::copy_share<Piece>(shared, global, bytes, 0, 1);
    commit_pieces(barrier);
}

// The same by every thread of the block, each of which must then arrive.
template <int Piece = 16>
void copy_together(void* shared, const void* global, unsigned bytes, Barrier& barrier) {
    unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    detail::copy_share<Piece>(shared, global, bytes, detail::thread_rank(), threads);
    commit_pieces(barrier);
}

// By one thread, in one instruction. The barrier must be told to expect the bytes. The addresses
// and the size must be multiples of 16.
template <bool Supported = has_tma>
void copy_bulk(void* shared, const void* global, unsigned bytes, Barrier& barrier) {
    static_assert(Supported, "copy_bulk needs compute capability 9.0");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(detail::shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(bytes),
                    "r"(barrier.address()) : "memory");
}

}  // namespace baracuda
