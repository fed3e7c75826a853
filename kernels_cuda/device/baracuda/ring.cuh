// The barriers of a ring of buffers, which producers fill and consumers empty in the same order.
#pragma once

#include <baracuda/barrier.cuh>

namespace baracuda {

// It lives in shared memory. The buffers are the caller's, indexed by a cursor's `stage`.
template <int Stages>
class Ring {
    static_assert(Stages > 0, "a ring needs a stage");

public:
    // A thread's place in the ring. Only advance() moves it.
    struct Cursor {
        int stage = 0;
        unsigned lap = 0;  // Modulo 2.

        void advance() {
            if (++stage == Stages) stage = 0, lap ^= 1;
        }
    };

    // By one thread, as Barrier::init. A stage is freed by `consumers` releases, and filled by
    // `producers` arrivals.
    void init(unsigned consumers, unsigned producers = 1) {
#pragma unroll
        for (int stage = 0; stage < Stages; stage++) {
            filled[stage].init(producers);
            freed[stage].init(consumers);
        }
    }

    // Waits until the lap before has left the stage. Gives the barrier to arrive on once it is full.
    Barrier& acquire(const Cursor& cursor) {
        freed[cursor.stage].wait_parity(cursor.lap ^ 1);
        return filled[cursor.stage];
    }

    void wait(const Cursor& cursor) { filled[cursor.stage].wait_parity(cursor.lap); }

    void release(const Cursor& cursor) { freed[cursor.stage].arrive(); }

private:
    Barrier filled[Stages], freed[Stages];
};

}  // namespace baracuda
