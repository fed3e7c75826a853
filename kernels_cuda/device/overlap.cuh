// From Hopper on, a kernel's blocks may start while the kernel before it is still running.
//
// That hides the gap between launches, which is most of the time of a small kernel. Every thread
// waits here before it touches memory, so results are as if nothing overlapped. The compiler may move
// a load that is not coherent (`__ldg`, or one through `const __restrict__`) above the wait.
#pragma once

#include "types.cuh"

// Starts about so many bytes on their way to L2, which they will be the first to leave. Any later
// write goes there too, so they cannot go stale.
inline void prefetch_bytes(int64 address, uint32 size) {
#if __CUDA_ARCH__ >= 900
    if (size < 16) return;
    asm volatile("{.reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once, 1.0;"
                 "cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, once;}"
                 :: "l"(address & ~15ll), "r"(size & ~15u));
#endif
}

// A kernel that has a `prefetch` can keep memory busy while it waits. While one that `lingers` runs, the next
// must not start. Either it may run long in few blocks, and the waiting ones would take the rest of the
// device, or it uses much shared memory, and they would be left with a small L1 cache.
template <class Kernel>
void await_turn(const typename Kernel::Params& params) {
#if __CUDA_ARCH__ >= 900
    if constexpr (requires { Kernel::prefetch(params); }) Kernel::prefetch(params);
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if constexpr (!requires { Kernel::lingers; }) asm volatile("griddepcontrol.launch_dependents;");
#endif
}
