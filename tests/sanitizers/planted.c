/* Defects that a sanitizer must report, or else its silence about the lanes means nothing. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static volatile int shared;
static atomic_int written;

static void *write_shared(void *unused) {
    shared = 1;
    atomic_store_explicit(&written, 1, memory_order_relaxed);
    return NULL;
}

void race(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, write_shared, NULL);
    while (!atomic_load_explicit(&written, memory_order_relaxed)) {}
    shared = 2;
    pthread_join(thread, NULL);
}

void overrun(void) {
    volatile char *volatile block = malloc(8);
    block[8] = 1;
}
