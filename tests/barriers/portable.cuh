// Scenarios for every chip.

void init(Bench& b) {
    if (b.thread) return;
    b.barrier.init(3);
    b.note_parity(1);
    for (int i = 0; i < 3; i++) {
        b.barrier.arrive();
        b.note_parity(0);
    }
}

void init_together(Bench& b) {
    b.barrier.init_together(threads);
    if (b.thread) b.barrier.arrive();
    __syncthreads();
    if (b.thread) return;
    b.note_parity(0);
    b.barrier.arrive();
    b.note_parity(0);
}

void arrive(Bench& b) {
    if (b.thread) return;
    b.barrier.init(2);
    for (int i = 0; i < 3; i++) {
        auto token = b.barrier.arrive();
        b.note(b.barrier.wait_for(token, a_while));
        b.barrier.arrive();
        b.note(b.barrier.wait_for(token, a_while));
    }
}

// In each round a different warp is late with its values, which another then reads.
template <class Meet>
void exchange(Bench& b, Meet meet) {
    b.barrier.init_together(threads);
    for (int round = 0; round < size / threads; round++) {
        int first = round * threads;
        if (b.thread / 32 == round % 4) __nanosleep(a_while);
        b.staged[first + b.thread] = b.x[first + b.thread];
        meet(round);
        b.out[size - threads - first + b.thread] = b.staged[first + threads - 1 - b.thread];
    }
}

void wait(Bench& b) {
    exchange(b, [&](int) { b.barrier.wait(b.barrier.arrive()); });
}

void wait_parity(Bench& b) {
    exchange(b, [&](int round) {
        b.barrier.arrive();
        b.barrier.wait_parity(round % 2);
    });
}

void arrive_and_wait(Bench& b) {
    exchange(b, [&](int) { b.barrier.arrive_and_wait(); });
}

void copy(Bench& b) {
    b.barrier.init_together(1);
    if (b.thread == 0) {
        copy<4>(b.staged, b.x, 12, b.barrier);
        copy<4>(b.staged + 3, b.x + 3, 4, b.barrier);
        copy(b.staged + 4, b.x + 4, 4 * (size - 4), b.barrier);
        b.barrier.arrive();
    }
    b.barrier.wait_parity(0);
    b.show_staged();
}

void copy_together(Bench& b) {
    b.barrier.init_together(threads);
    copy_together(b.staged, b.x, 4 * 600, b.barrier);
    copy_together<8>(b.staged + 600, b.x + 600, 4 * (size - 602), b.barrier);
    b.barrier.arrive_and_wait();
    b.show_staged();
}

// A thread copies 16, 8 and 4 bytes to places that leave the last 4 of its 32 alone.
template <class... Available>
void start_pieces(Bench& b, Available... available) {
    int at = 8 * b.thread;
    copy_piece<16>(b.staged + at, b.x + at, available...);
    copy_piece<8>(b.staged + at + 4, b.x + at + 4, available...);
    copy_piece<4>(b.staged + at + 6, b.x + at + 6, available...);
}

template <class... Available>
void show_pieces(Bench& b, Available... available) {
    start_pieces(b, available...);
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    b.show_staged();
}

void copy_piece(Bench& b) { show_pieces(b); }

void copy_piece_with_bounds(Bench& b) { show_pieces(b, b.thread % 24 - 3); }

void commit_pieces(Bench& b) {
    b.barrier.init_together(threads);
    start_pieces(b);
    commit_pieces(b.barrier);
    // Were a commit an arrival, the phase would end here.
    if (__syncthreads_or(b.barrier.wait_parity_for(0, a_while))) return;
    b.barrier.arrive_and_wait();
    b.show_staged();
}

// One warp sends x through three stages of 32, and the last of three others is slow to take it.
void ring(Bench& b) {
    __shared__ Ring<3> stages;
    if (b.thread == 0) {
        stages.init(threads - 32, 32);
        fence_proxy();
    }
    __syncthreads();
    int warp = b.thread / 32, lane = b.thread % 32;
    Ring<3>::Cursor at;
    for (int first = 0; first < size; first += 32, at.advance()) {
        int* stage = b.staged + 32 * at.stage;
        if (warp == 0) {
            Barrier& filled = stages.acquire(at);
            copy_piece<4>(stage + lane, b.x + first + lane);
            commit_pieces(filled);
            filled.arrive();
            continue;
        }
        stages.wait(at);
        if (warp == 3) {
            __nanosleep(a_while / 10);
            b.out[size - 32 - first + lane] = stage[31 - lane];
        }
        stages.release(at);
    }
}
