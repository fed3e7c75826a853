/* Lanes: threads that each issue one queue of commands to one stream.
 *
 * Four kinds of thread meet here:
 *   - the poster (the event loop) queues commands and reaps finished ones;
 *   - each lane issues its commands in order;
 *   - the driver's callback thread, or a lane's watcher, reports what has completed;
 *   - any thread may drop a cell.
 * The poster and the droppers never wait and never call the driver.
 *
 * A lane numbers its commands from 1, and its counters obey
 *     reaped <= completed <= marked <= issued <= posted.
 * Atomics are sequentially consistent throughout. Sleeping relies on it: a sleeper stores its flag
 * and then reads the state, while a waker stores the state and then reads the flag.
 */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum {
    MAX_ARGUMENTS = 24,  /* words in a foreign call */
    MAX_VALUES = 4096,   /* words that one command can patch into its calls */
    MAX_IN_FLIGHT = 256, /* commands on a stream; near 1,000 launches the driver blocks */
    SPARE_SIZES = 8,     /* sizes of small block that a lane keeps */
    MAX_SPARES = 256,    /* blocks of each */
    /* Recorded events that have not been reported. Short of 64 callbacks on one stream the driver
     * blocks, with a lock that stops every other lane. */
    MAX_MARKS = 32,
};

/* The table of values that patches index. Operand pointers follow, then two words a scalar. */
enum { VALUE_STATUS, VALUE_SCRATCH, VALUE_OPERANDS };

/* Starts a cache line, so that what one thread writes does not evict what another reads. */
#define APART _Alignas(64)

typedef struct Group Group;
typedef struct Lane Lane;
typedef struct Command Command;

/* The part of the CUDA driver that lanes use. All null when the host is the device. */
typedef struct {
    int (*allocate)(void **pointer, size_t size, void *pool, void *stream);
    int (*free)(void *pointer, void *stream);
    int (*trim)(void *pool, size_t keep);
    int (*record)(void *event, void *stream);
    int (*query_event)(void *event);
    int (*synchronize_event)(void *event);
    int (*wait_event)(void *stream, void *event, unsigned flags);
    int (*query_stream)(void *stream);
    int (*add_callback)(void *stream, void (*)(void *, int, void *), void *data, unsigned flags);
    void *pool;
} Driver;

enum { DRIVER_NOT_READY = 600 };

/* One storage. Its handles hold references to it, and so do its commands until they are issued. */
typedef struct Cell {
    atomic_long references;
    _Atomic(char *) pointer; /* null until the command that first writes it has started */
    size_t size;             /* 0 if the memory is someone else's */
    struct Cell *next_garbage;
    struct Cell *previous, *next; /* among the group's allocated cells */
    atomic_long pins;             /* other libraries' claims, which outlast the group's closing */
    uint64_t dropped;             /* its place among the cells that have become garbage */
    /* The poster writes the rest. A lane reads it only once the last reference has gone. */
    int last_lane;
    int writer_lane;
    uint64_t written; /* the last command that writes it, on writer_lane */
    uint64_t used[];  /* for each lane, the last command that reads or writes it */
} Cell;

typedef struct {
    uint64_t function;
    uint64_t *arguments; /* MAX_ARGUMENTS words */
} Call;

typedef struct {
    uint64_t *word;
    uint64_t value; /* index into the table of values */
    int64_t addend;
} Patch;

/* What a command runs. A program belongs to one lane, so its arguments are patched in place. */
typedef struct {
    int64_t cost;  /* estimated nanoseconds on the device */
    int64_t patience; /* for how many nanoseconds after a post its end is worth polling for */
    bool blocks;   /* may wait on the host */
    bool checked;  /* may set a status word */
    int writes;    /* how many of its first operands it changes in place */
    bool foreign;  /* made of calls, rather than being a Python function */
    const char *label;
    int generation; /* of the lane's handles, when the fields below were filled in; else 0 */
    size_t scratch, call_count, patch_count;
    const Call *calls;
    const Patch *patches;
} Program;

typedef struct {
    Cell *cell;
    int64_t offset;
} Operand;

typedef struct {
    int lane;
    uint64_t number;
} Position;

typedef enum { QUEUED, STARTED, WITHDRAWN } Claim;
typedef enum { RAN, SKIPPED, EXPIRED, REFUSED, NO_MEMORY, CALL_FAILED, RAISED } Outcome;

struct Command {
    Program *program;
    Position position;
    _Atomic Claim claim;
    atomic_bool failed;  /* final once settled; until then, data errors are not in it */
    atomic_bool settled; /* reaped, after all its producers */
    bool in_place;       /* it makes no storage, so those that it changes report its failure */
    bool suspect;        /* it, or an unsettled producer, may yet report an error in its data */
    bool follows_suspect; /* the second of those, so its own status word does not clear it */
    int64_t deadline;    /* when it may no longer start, or 0 */
    int64_t posted_at;
    _Atomic int64_t started_at;
    int generation; /* of the handles that it ran with */
    Outcome outcome;
    int64_t detail[2]; /* NO_MEMORY: bytes asked and bytes in use. CALL_FAILED: call and code. */
    int operand_count, scalar_count, producer_count, wait_count;
    Operand *operands;
    uint64_t (*scalars)[2];
    Command **producers; /* whose failure is its failure */
    Position *waits;     /* commands of other lanes that come before it */
};

typedef struct {
    Command *command;
    _Atomic int64_t ended_at; /* when the mark behind it retired, or 0 if it shares a later mark */
} Entry;

/* An error in a command's data: a word that is not 0 and, in a graph, which op set it. */
typedef struct {
    int64_t word, source;
} Status;

/* The poster's sums over a lane's settled commands. Times are in nanoseconds. */
typedef struct {
    uint64_t failed;
    int64_t queued, busy;
    int64_t span_start; /* of the commands since the last mark, or 0 */
    int64_t last_end;
} Tally;

/* An event recorded behind command `number`. */
typedef struct {
    void *event;
    uint64_t number;
} Mark;

/* Small blocks of one size that a lane has freed, and can reuse without asking the driver. */
typedef struct {
    size_t size;
    int count;
    void *blocks[MAX_SPARES];
} Spares;

typedef enum { AWAKE, IDLE, BLOCKED } Sleep;

struct Lane {
    Group *group;
    int index;
    void *stream;
    void *side_stream;         /* carries callbacks; null if a watcher reports instead */
    Entry *queue;              /* ring of group->capacity */
    volatile Status *status;   /* ring of the same size, in memory that the device can write */
    atomic_int generation;     /* when the poster raises it, programs are prepared again */
    atomic_bool dismissed;     /* it has broken too often, and runs nothing more */
    APART uint64_t reaped;     /* the poster's own */
    Tally tally;
    APART _Atomic uint64_t posted;
    _Atomic int64_t patient_until;
    APART _Atomic uint64_t issued;
    _Atomic uint64_t marked;
    _Atomic uint64_t freed_behind; /* its latest free follows this command on the stream */
    APART _Atomic uint64_t completed;
    APART _Atomic(Cell *) garbage;
    pthread_mutex_t garbage_lock; /* held while collecting; dropping does not need it */
    APART _Atomic Sleep sleep;
    sem_t wake;
    /* Marks form a ring, with retired <= armed <= recorded. */
    APART pthread_mutex_t marks_lock; /* no event is reused while another lane waits for it */
    Mark marks[MAX_MARKS];
    _Atomic uint64_t recorded, armed, retired;
    sem_t watch;
    void *thread_state; /* the interpreter's, for `interpret` */
    int64_t unmarked_cost;
    Spares spares[SPARE_SIZES];
    uint64_t *ordered_after; /* for each lane, how far this stream already waits for it */
};

struct Group {
    Driver driver;
    bool on_device;
    int lane_count;
    Lane *lanes;
    uint64_t capacity;
    int64_t poll_time; /* nanoseconds */
    /* Runs a Python function or prepares a foreign program. False if that raised. */
    bool (*interpret)(Lane *lane, Command *command, const uint64_t *values);
    int descriptor;   /* an eventfd that wakes the poster */
    atomic_int fault; /* the first device fault */
    atomic_bool stopping;
    atomic_bool tracing; /* mark every command, and poll until it ends */
    int (*push_range)(const char *label); /* NVTX, or null */
    int (*pop_range)(void);
    size_t memory_limit;
    APART atomic_bool signalled; /* the poster is going to reap, and needs no more waking */
    atomic_int awaiting_settling; /* lanes that only the poster can let go on */
    APART _Atomic uint64_t cells_dropped;
    APART atomic_size_t memory_used;
    pthread_mutex_t cells_lock; /* never taken by the poster */
    Cell *cells;
    bool released; /* under that lock */
};

static inline int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

static inline void await_post(sem_t *semaphore) {
    while (sem_wait(semaphore) && errno == EINTR) {}
}

static inline Entry *entry(Lane *lane, uint64_t number) {
    return &lane->queue[number % lane->group->capacity];
}

static inline volatile Status *status_of(Group *group, Position position) {
    return &group->lanes[position.lane].status[position.number % group->capacity];
}

/* A write in place, or a user's function, cannot be undone. So before it starts, it waits to hear
 * of errors in its inputs' data. */
static inline bool is_irrevocable(const Program *program) {
    return program->writes || !program->foreign;
}

static inline bool halted(Group *group) { return group->fault || group->stopping; }

/* Whether the poster may reap a command. After a fault, nothing more will complete. */
static inline bool finished(Lane *lane, uint64_t number) {
    return number <= lane->completed || (lane->group->fault && number <= lane->issued);
}

/* lane.c */
typedef bool (*Condition)(Lane *lane, const void *argument);
void lane_run(Lane *lane);
void lane_wait(Lane *lane, Condition ready, const void *argument, Sleep reason);
void lane_wake(Lane *lane);
void wake_blocked(Group *group);

/* completion.c */
bool has_completed(Lane *lane, const void *position);
void mark(Lane *lane);
bool poll_marks(Lane *lane);
void arm_marks(Lane *lane);
void order_after(Lane *lane, Position producer);
void lane_watch(Lane *lane);
void signal_poster(Group *group);
bool check_driver(Group *group, int code);
void probe_for_fault(Lane *lane);

/* memory.c */
Cell *cell_new(Group *group, size_t size);
void cell_drop(Group *group, Cell *cell, Lane *from);
bool cell_allocate(Lane *lane, Cell *cell);
void *memory_take(Lane *lane, size_t size);
void scratch_give(Lane *lane, void *pointer, size_t size);
void collect_garbage(Lane *lane);
void release_cells(Group *group);
void *cell_unpin(Group *group, Cell *cell);
