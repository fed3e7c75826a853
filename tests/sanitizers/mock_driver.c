/* Enough of a CUDA driver for the lanes: each stream is a thread that works through a queue.
 *
 * Streams share no lock, and kernels use plain loads and stores on blocks of the C heap. So a
 * sanitizer sees a missing order between streams as a race, and an early free as a use after free.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OUT_OF_MEMORY = 2, NOT_READY = 600, GATE_MICROSECONDS = 200, EXIT_MICROSECONDS = 100000 };

/* `Device` in mock_backend.py has the same fields. */
typedef struct {
    _Atomic int64_t fault, capacity, used, refusals, trims, callbacks, watches, waits;
} Device;

typedef struct Stream Stream;
typedef void (*Callback)(void *stream, int status, void *data);

/* A place in a stream. It has no lock, as a lane must not record one that another thread uses. */
typedef struct {
    Stream *stream;
    uint64_t place;
} Event;

typedef struct Work {
    enum { WAIT, CALLBACK, FREE, COPY, SUM, CHECK, HOLD } kind;
    struct Work *next;
    Event event;
    Callback callback;
    void *out;
    const uint64_t *x, *y;
    uint64_t count, number;
} Work;

struct Stream {
    Device *device;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Work *first, *last;
    uint64_t queued;
    _Atomic uint64_t done;
    bool closing;
};

/* Comes before each block, as a free is not told the size. */
typedef struct {
    _Alignas(16) size_t size;
} Header;

/* Relaxed, so that the mock's bookkeeping orders no threads and hides no race. */
static int64_t add(_Atomic int64_t *counter, int64_t amount) {
    return atomic_fetch_add_explicit(counter, amount, memory_order_relaxed) + amount;
}

static int status(Device *device) {
    return atomic_load_explicit(&device->fault, memory_order_relaxed);
}

void mock_free_now(Device *device, void *pointer) {
    Header *header = (Header *)pointer - 1;
    add(&device->used, -header->size);
    free(header);
}

static void await_event(Event event) {
    pthread_mutex_lock(&event.stream->lock);
    while (event.stream->done < event.place)
        pthread_cond_wait(&event.stream->changed, &event.stream->lock);
    pthread_mutex_unlock(&event.stream->lock);
}

static void perform(Stream *stream, Work *work) {
    Device *device = stream->device;
    uint64_t *out = work->out;
    if (work->kind == WAIT) await_event(work->event);
    if (work->kind == CALLBACK) work->callback(stream, status(device), work->out);
    if (status(device)) return;
    if (work->kind == COPY && work->count) memcpy(work->out, work->x, work->count);
    if (work->kind == CHECK) *out = work->number;
    if (work->kind == SUM)
        for (uint64_t i = 0; i < work->count; i++) out[i] = work->x[i] + work->y[i] + work->number;
    if (work->kind == HOLD) {
        _Atomic int64_t *is_open = work->out, *entered = is_open + 1;
        add(entered, 1);
        while (!add(is_open, 0)) usleep(GATE_MICROSECONDS);
    }
}

/* A free takes no time, so it is done by the time that the work before it is seen to be. */
static void advance(Stream *stream) {
    uint64_t done = stream->done;
    do {
        Work *work = stream->first;
        if (work->kind == FREE) mock_free_now(stream->device, work->out);
        stream->first = work->next;
        free(work);
        done++;
    } while (stream->first && stream->first->kind == FREE);
    stream->done = done;
    pthread_cond_broadcast(&stream->changed);
}

static void *run_stream(void *argument) {
    Stream *stream = argument;
    pthread_mutex_lock(&stream->lock);
    while (stream->first || !stream->closing) {
        Work *work = stream->first;
        if (!work) {
            pthread_cond_wait(&stream->changed, &stream->lock);
            continue;
        }
        pthread_mutex_unlock(&stream->lock);
        perform(stream, work);
        pthread_mutex_lock(&stream->lock);
        advance(stream);
    }
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}

static int enqueue(Stream *stream, Work description) {
    int code = status(stream->device);
    if (code) return code;
    Work *work = malloc(sizeof *work);
    *work = description;
    pthread_mutex_lock(&stream->lock);
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    stream->queued++;
    if (stream->first->kind == FREE) advance(stream);
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
    return 0;
}

static Event end_of(Stream *stream) {
    pthread_mutex_lock(&stream->lock);
    Event event = {stream, stream->queued};
    pthread_mutex_unlock(&stream->lock);
    return event;
}

/* What the backend calls. */

Stream *mock_create_stream(Device *device) {
    Stream *stream = malloc(sizeof *stream);
    *stream = (Stream){
        .device = device, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    pthread_create(&stream->thread, NULL, run_stream, stream);
    return stream;
}

void mock_destroy_stream(Stream *stream) {
    pthread_mutex_lock(&stream->lock);
    stream->closing = true;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
    pthread_join(stream->thread, NULL);
    free(stream);
}

int mock_synchronize(Stream *stream) {
    await_event(end_of(stream));
    return status(stream->device);
}

void mock_add(_Atomic int64_t *counter, int64_t amount) { add(counter, amount); }

int64_t mock_read(_Atomic int64_t *counter) { return add(counter, 0); }

static void open_and_linger(int exit_status, void *gate) {
    add(gate, 1);
    usleep(EXIT_MICROSECONDS);
}

void mock_open_at_exit(void *gate) { on_exit(open_and_linger, gate); }

/* The lanes' `Driver`. */

int mock_allocate(void **pointer, size_t size, Device *device, Stream *stream) {
    if (status(device)) return status(device);
    if (add(&device->used, size) > add(&device->capacity, 0)) {
        add(&device->used, -size);
        add(&device->refusals, 1);
        return OUT_OF_MEMORY;
    }
    Header *header = malloc(sizeof *header + size);
    header->size = size;
    *pointer = header + 1;
    return 0;
}

int mock_free(void *pointer, Stream *stream) {
    return enqueue(stream, (Work){FREE, .out = pointer});
}

int mock_trim(Device *device, size_t keep) {
    add(&device->trims, 1);
    return status(device);
}

int mock_record(Event *event, Stream *stream) {
    *event = end_of(stream);
    return status(stream->device);
}

int mock_query_event(Event *event) {
    bool reached = event->stream->done >= event->place;
    return status(event->stream->device) ?: reached ? 0 : NOT_READY;
}

int mock_synchronize_event(Event *event) {
    add(&event->stream->device->watches, 1);
    await_event(*event);
    return status(event->stream->device);
}

int mock_wait_event(Stream *stream, Event *event, unsigned flags) {
    add(&stream->device->waits, 1);
    return enqueue(stream, (Work){WAIT, .event = *event});
}

int mock_query_stream(Stream *stream) {
    Event end = end_of(stream);
    return mock_query_event(&end);
}

int mock_add_callback(Stream *stream, Callback callback, void *data, unsigned flags) {
    add(&stream->device->callbacks, 1);
    return enqueue(stream, (Work){CALLBACK, .callback = callback, .out = data});
}

/* What programs call. */

int mock_copy(void *to, const void *from, size_t size, Stream *stream) {
    return enqueue(stream, (Work){COPY, .out = to, .x = from, .count = size});
}

int mock_sum(Stream *stream, void *out, void *x, void *y, uint64_t count, uint64_t number) {
    return enqueue(stream, (Work){SUM, .out = out, .x = x, .y = y, count, number});
}

int mock_check(Stream *stream, uint64_t *word, uint64_t number) {
    return enqueue(stream, (Work){CHECK, .out = word, .number = number});
}

/* A gate is two words: whether it is open, and how many streams have reached it. */
int mock_hold(Stream *stream, void *gate) { return enqueue(stream, (Work){HOLD, .out = gate}); }

int mock_return(int code) { return code; }
