/* The memory behind cells: taken in stream order, and given back only after its last user. */
#include <stdlib.h>
#include <unistd.h>

#include "lane.h"

enum { HOST_ALIGNMENT = 256, RETRIES = 3, RETRY_MICROSECONDS = 1000 };

/* Reuse saves a small command two calls to the driver. Sizes must match exactly, so that a memory
 * checker still sees every overrun. */
enum { SPARE_BYTES = 1 << 20 };

static Spares *spares_for(Lane *lane, size_t size) {
    return &lane->spares[(size * 0x9e3779b97f4a7c15ull >> 32) % SPARE_SIZES];
}

static void free_on_stream(Lane *lane, void *pointer) {
    lane->group->driver.free(pointer, lane->stream);
    lane->freed_behind = lane->issued;
}

static void drop_spares(Lane *lane, Spares *spares) {
    while (spares->count) free_on_stream(lane, spares->blocks[--spares->count]);
}

static int device_take(Lane *lane, void **pointer, size_t size) {
    Driver *driver = &lane->group->driver;
    Spares *spares = spares_for(lane, size);
    if (!spares->count || spares->size != size)
        return driver->allocate(pointer, size, driver->pool, lane->stream);
    *pointer = spares->blocks[--spares->count];
    return 0;
}

static void device_give(Lane *lane, void *pointer, size_t size) {
    Spares *spares = spares_for(lane, size);
    if (spares->size != size && size <= SPARE_BYTES) {
        drop_spares(lane, spares);
        spares->size = size;
    }
    if (spares->count < MAX_SPARES && (spares->count + 1) * size <= SPARE_BYTES)
        spares->blocks[spares->count++] = pointer;
    else
        free_on_stream(lane, pointer);
}

static void *try_take(Lane *lane, size_t size) {
    Group *group = lane->group;
    size_t used = group->memory_used;
    do {
        if (size > group->memory_limit - used) return NULL;
    } while (!atomic_compare_exchange_weak(&group->memory_used, &used, used + size));
    void *pointer = NULL;
    int code = group->on_device ? device_take(lane, &pointer, size)
                                : posix_memalign(&pointer, HOST_ALIGNMENT, size);
    if (!code) return pointer;
    group->memory_used -= size;
    probe_for_fault(lane);
    return NULL;
}

static uint64_t collect(Lane *lane, Lane *source);

/* Collects other lanes' garbage too, since they may be stuck in a long call. */
static bool garbage_is_gone(Lane *lane, const void *dropped) {
    Group *group = lane->group;
    bool gone = true;
    for (int i = 0; i < group->lane_count; i++)
        gone &= collect(lane, &group->lanes[i]) > *(const uint64_t *)dropped;
    return gone || halted(group);
}

/* Waits until the memory dropped so far is free. Only issued work holds it, so this ends. */
static void reclaim(Lane *lane) {
    Group *group = lane->group;
    uint64_t dropped = group->cells_dropped;
    lane_wait(lane, garbage_is_gone, &dropped, BLOCKED);
    if (!group->on_device) return;
    for (int i = 0; i < group->lane_count; i++) {
        /* This lane's own count may name the command that is asking for memory. */
        Position position = {i, i == lane->index ? lane->issued : group->lanes[i].freed_behind};
        lane_wait(lane, has_completed, &position, BLOCKED);
        group->driver.query_stream(group->lanes[i].stream); /* The pool now sees those frees. */
    }
    group->driver.trim(group->driver.pool, 0);
}

void *memory_take(Lane *lane, size_t size) {
    Group *group = lane->group;
    void *pointer = try_take(lane, size);
    for (int i = 0; !pointer && i < RETRIES && size <= group->memory_limit && !halted(group); i++) {
        if (i) usleep(RETRY_MICROSECONDS);
        reclaim(lane);
        pointer = try_take(lane, size);
    }
    return pointer;
}

static void memory_give(Lane *lane, void *pointer, size_t size) {
    Group *group = lane->group;
    if (group->on_device)
        device_give(lane, pointer, size);
    else
        free(pointer);
    group->memory_used -= size;
}

/* The command that used it does not count as issued yet, but the free follows that one too. */
void scratch_give(Lane *lane, void *pointer, size_t size) {
    memory_give(lane, pointer, size);
    if (size > SPARE_BYTES) lane->freed_behind = lane->issued + 1;
}

Cell *cell_new(Group *group, size_t size) {
    Cell *cell = calloc(1, sizeof *cell + group->lane_count * sizeof *cell->used);
    if (cell) {
        cell->references = 1;
        cell->size = size;
    }
    return cell;
}

bool cell_allocate(Lane *lane, Cell *cell) {
    Group *group = lane->group;
    if (cell->pointer || !cell->size) return true;
    if (!(cell->pointer = memory_take(lane, cell->size))) return false;
    pthread_mutex_lock(&group->cells_lock);
    if ((cell->next = group->cells)) cell->next->previous = cell;
    group->cells = cell;
    pthread_mutex_unlock(&group->cells_lock);
    return true;
}

static void push_garbage(Lane *lane, Cell *cell) {
    cell->next_garbage = lane->garbage;
    while (!atomic_compare_exchange_weak(&lane->garbage, &cell->next_garbage, cell)) {}
}

/* Whether everything that uses the cell comes before what this lane's stream does next. */
static bool follows_all_users(Lane *lane, Cell *cell) {
    Group *group = lane->group;
    for (int i = 0; i < group->lane_count; i++) {
        uint64_t user = cell->used[i];
        if (i != lane->index && user > lane->ordered_after[i] && user > group->lanes[i].completed)
            return false;
    }
    return true;
}

static void cell_free(Lane *lane, Cell *cell) {
    Group *group = lane->group;
    pthread_mutex_lock(&group->cells_lock);
    *(cell->previous ? &cell->previous->next : &group->cells) = cell->next;
    if (cell->next) cell->next->previous = cell->previous;
    pthread_mutex_unlock(&group->cells_lock);
    memory_give(lane, cell->pointer, cell->size);
    free(cell);
}

/* Frees on `lane` what it can of the garbage of `source`. Gives the earliest drop that is left. */
static uint64_t collect(Lane *lane, Lane *source) {
    uint64_t earliest = UINT64_MAX;
    pthread_mutex_lock(&source->garbage_lock);
    for (Cell *cell = atomic_exchange(&source->garbage, NULL), *next; cell; cell = next) {
        next = cell->next_garbage;
        if (follows_all_users(lane, cell)) {
            cell_free(lane, cell);
        } else {
            if (cell->dropped < earliest) earliest = cell->dropped;
            push_garbage(source, cell);
        }
    }
    pthread_mutex_unlock(&source->garbage_lock);
    /* The source may have found its list empty meanwhile, and gone to sleep for good. */
    if (source != lane && earliest != UINT64_MAX && source->sleep == IDLE) lane_wake(source);
    return earliest;
}

void collect_garbage(Lane *lane) {
    if (lane->garbage) collect(lane, lane);
}

/* `from` is the calling lane, or null on any other thread. This never blocks. */
void cell_drop(Group *group, Cell *cell, Lane *from) {
    if (--cell->references) return;
    if (!cell->pointer || !cell->size) {
        free(cell);
        return;
    }
    Lane *lane = from ? from : &group->lanes[cell->last_lane];
    cell->dropped = ++group->cells_dropped;
    push_garbage(lane, cell);
    if (!from) lane_wake(lane);
}

/* Drops a pin. If that leaves memory which the closed group no longer frees, it is the caller's. */
void *cell_unpin(Group *group, Cell *cell) {
    pthread_mutex_lock(&group->cells_lock);
    bool orphaned = !--cell->pins && group->released && cell->size;
    void *pointer = orphaned ? atomic_exchange(&cell->pointer, NULL) : NULL;
    pthread_mutex_unlock(&group->cells_lock);
    return pointer;
}

/* Once the lanes have ended, gives back the memory of every cell but the pinned ones. */
void release_cells(Group *group) {
    pthread_mutex_lock(&group->cells_lock);
    group->released = true;
    while (group->cells) {
        Cell *cell = group->cells;
        group->cells = cell->next;
        if (cell->pins) continue;
        memory_give(&group->lanes[0], cell->pointer, cell->size);
        cell->pointer = NULL; /* From here a dropper frees the cell itself, so this comes last. */
    }
    pthread_mutex_unlock(&group->cells_lock);
    for (Lane *lane = group->lanes; lane < group->lanes + group->lane_count; lane++)
        for (int i = 0; i < SPARE_SIZES; i++) drop_spares(lane, &lane->spares[i]);
}
