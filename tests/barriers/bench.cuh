// What the scenarios share. Each is run by one block, and shows what it saw in `out`.

// A wait that would never end is cut short, and leaves `out` wrong.
#define BARACUDA_WAIT_LIMIT 5'000'000'000
#include <baracuda/copy.cuh>
#include <baracuda/ring.cuh>

using namespace baracuda;

constexpr int threads = 128, size = 1024;
// Far longer than a small copy takes, in nanoseconds.
constexpr int a_while = 200'000;

struct Bench {
    const int* x;
    int* out;
    int* staged;
    Barrier& barrier;
    int thread = threadIdx.x;
    int notes = 0;

    void note(int value) { out[notes++] = value; }
    void note_parity(int parity) { note(barrier.wait_parity_for(parity, a_while)); }

    // Backwards, so that a thread shows what others brought.
    void show_staged() {
        for (int i = thread; i < size; i += threads) out[i] = staged[size - 1 - i];
    }
};

template <class Scenario>
void run_on_bench(const int* x, int* out, Scenario scenario) {
    alignas(16) __shared__ int staged[size];
    __shared__ Barrier barrier;
    for (int i = threadIdx.x; i < size; i += threads) staged[i] = out[i] = -1;
    fence_proxy();
    __syncthreads();
    Bench bench{x, out, staged, barrier};
    scenario(bench);
}
