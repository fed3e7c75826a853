#pragma once

#include "types.cuh"

// Spins until the host opens it, or until its time is up. flags[0] is "open", flags[1] "entered".
struct Hold {
    static constexpr int threads = 1;
    static constexpr bool lingers = true;

    struct Params {
        int64 address, nanoseconds, shift, result;
    };

    static int64 now() {
        int64 time;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
        return time;
    }

    static void run(const Params& p) {
        volatile int* flags = (volatile int*)(p.address + p.shift);
        *(int*)p.result = 0;
        flags[1] = 1;
        for (int64 end = now() + p.nanoseconds; !flags[0] && now() < end;) __nanosleep(10000);
    }
};

struct Fault {
    static constexpr int threads = 1;

    struct Params {
        int64 zero;
    };

    static void run(const Params& p) { assert(p.zero); }
};
