// Scenarios that count bytes.

// The phase is waiting for 64 bytes and nothing else, and they come in two halves.
void deliver(Bench& b, Barrier::Token token) {
    for (int first = 0; first < 16; first += 8) {
        b.note(b.barrier.wait_for(token, a_while));
        copy_bulk(b.staged + first, b.x + first, 32, b.barrier);
    }
    b.barrier.wait(token);
    for (int i = 0; i < 16; i++) b.note(b.staged[i]);
}

void arrive_expecting(Bench& b) {
    b.barrier.init_together(1);
    if (b.thread == 0) deliver(b, b.barrier.arrive_expecting(64));
}

void expect(Bench& b) {
    b.barrier.init_together(1);
    if (b.thread) return;
    b.barrier.expect(16);
    b.barrier.expect(48);
    deliver(b, b.barrier.arrive());
}

void copy_bulk(Bench& b) {
    b.barrier.init_together(1);
    if (b.thread == 0) {
        b.barrier.arrive_expecting(4 * size);
        copy_bulk(b.staged, b.x, 4 * size, b.barrier);
    }
    b.barrier.wait_parity(0);
    b.show_staged();
}
