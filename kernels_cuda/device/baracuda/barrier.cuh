// A barrier in shared memory, on which arriving and waiting are separate steps.
//
// A phase ends once `count` arrivals, and all the bytes that were expected, have come. The next
// one then starts with the same count.
//
// It is plain PTX, since libcu++ would add a third of a second to every kernel that includes it.
#pragma once

namespace baracuda {

#if __CUDA_ARCH__ >= 900
constexpr bool has_tma = true;
#else
constexpr bool has_tma = false;
#endif

namespace detail {

inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

inline unsigned thread_rank() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

inline unsigned long long nanoseconds() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

template <class Test>
bool poll_for(unsigned long long limit, Test has_ended) {
    if (has_ended()) return true;
    for (auto start = nanoseconds(); nanoseconds() - start < limit;)
        if (has_ended()) return true;
    return has_ended();
}

// Define BARACUDA_WAIT_LIMIT, in nanoseconds, and a thread that waits longer ends there.
template <class Test>
void poll(Test has_ended) {
#ifdef BARACUDA_WAIT_LIMIT
    if (!poll_for(BARACUDA_WAIT_LIMIT, has_ended)) asm volatile("exit;");
#else
    while (!has_ended()) {}
#endif
}

}  // namespace detail

// Shows this thread's writes to shared memory to TMA and wgmma, on a chip that has them.
inline void fence_proxy() {
    if constexpr (has_tma) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Hopper can suspend a thread for a while inside the instruction. Older chips only look.
#if __CUDA_ARCH__ >= 900
#define BARACUDA_TEST "mbarrier.try_wait"
#else
#define BARACUDA_TEST "mbarrier.test_wait"
#endif

class Barrier {
public:
    // Names the phase in which a thread arrived.
    enum class Token : unsigned long long {};

    Barrier() = default;
    Barrier(const Barrier&) = delete;
    Barrier& operator=(const Barrier&) = delete;

    // By one thread. Others may use it after fence_proxy() here and then __syncthreads().
    void init(unsigned count) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(address()), "r"(count) : "memory");
    }

    // By every thread of the block, which elects its first one. It is ready for use on return.
    void init_together(unsigned count) {
        if (detail::thread_rank() == 0) {
            init(count);
            fence_proxy();
        }
        __syncthreads();
    }

    Token arrive() {
        unsigned long long phase;
        asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(phase) : "r"(address()) : "memory");
        return Token(phase);
    }

    // Makes this phase wait for more bytes from TMA too. At most 2^20 - 1 may be outstanding.
    template <bool Supported = has_tma>
    void expect(unsigned bytes) {
        static_assert(Supported, "expect needs compute capability 9.0");
        asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;"
                     :: "r"(address()), "r"(bytes) : "memory");
    }

    template <bool Supported = has_tma>
    Token arrive_expecting(unsigned bytes) {
        static_assert(Supported, "arrive_expecting needs compute capability 9.0");
        unsigned long long phase;
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 %0, [%1], %2;"
                     : "=l"(phase) : "r"(address()), "r"(bytes) : "memory");
        return Token(phase);
    }

    // The phase must be the current one or the one before it.
    void wait(Token token) { detail::poll([&] { return has_ended(token); }); }

    // Phases have parity 0, 1, 0 and so on. A new barrier acts as if one of parity 1 had just ended.
    void wait_parity(unsigned parity) { detail::poll([&] { return has_ended(parity); }); }

    void arrive_and_wait() { wait(arrive()); }

    // These two give up after so many nanoseconds, and say whether the phase has ended.
    [[nodiscard]] bool wait_for(Token token, unsigned long long limit) {
        return detail::poll_for(limit, [&] { return has_ended(token); });
    }

    [[nodiscard]] bool wait_parity_for(unsigned parity, unsigned long long limit) {
        return detail::poll_for(limit, [&] { return has_ended(parity); });
    }

    // In the shared address space, as PTX takes it.
    unsigned address() const { return detail::shared_address(this); }

private:
    bool has_ended(Token token) {
        unsigned ended;
        asm volatile("{ .reg .pred p; " BARACUDA_TEST ".shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(ended) : "r"(address()), "l"((unsigned long long)token) : "memory");
        return ended;
    }

    bool has_ended(unsigned parity) {
        unsigned ended;
        asm volatile("{ .reg .pred p; " BARACUDA_TEST ".parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(ended) : "r"(address()), "r"(parity) : "memory");
        return ended;
    }

    unsigned long long state;
};

#undef BARACUDA_TEST

}  // namespace baracuda
