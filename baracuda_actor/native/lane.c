/* The loop of a lane: order a command, claim it, give it memory, and make its calls. */
#include <string.h>

#include "lane.h"

/* Commands share a mark while their estimated time stays under this, in nanoseconds. */
#define SHARED_MARK_COST 100000
/* Longer commands tend to allocate much, and growing the pool waits on the host. */
#define LONG_COST 1000000
/* How often an idle group asks whether some other user of the device has made it fault. */
#define PROBE_SECONDS 1

void lane_wake(Lane *lane) {
    if (lane->sleep != AWAKE && atomic_exchange(&lane->sleep, AWAKE) != AWAKE)
        sem_post(&lane->wake);
}

void wake_blocked(Group *group) {
    for (int i = 0; i < group->lane_count; i++)
        if (group->lanes[i].sleep == BLOCKED) lane_wake(&group->lanes[i]);
}

static void sleep_until_woken(Lane *lane) {
    Group *group = lane->group;
    while (group->on_device && lane->index == group->lane_count - 1 && !halted(group)) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += PROBE_SECONDS;
        if (sem_timedwait(&lane->wake, &until) == 0) return;
        probe_for_fault(lane);
    }
    await_post(&lane->wake);
}

static void doze(Lane *lane, Condition ready, const void *argument, Sleep reason) {
    lane->sleep = reason;
    collect_garbage(lane);
    /* Garbage that is left waits for another lane, so that lane's progress must wake this one. */
    if (lane->garbage && atomic_compare_exchange_strong(&lane->sleep, &reason, BLOCKED))
        collect_garbage(lane);
    /* Whoever clears the flag posts the semaphore, unless that is this thread. */
    if (ready(lane, argument) && atomic_exchange(&lane->sleep, AWAKE) != AWAKE) return;
    sleep_until_woken(lane);
}

/* Whether to go on polling for a mark, past the usual time. */
static bool is_patient(Lane *lane) {
    if (lane->armed == lane->recorded || halted(lane->group)) return false;
    return lane->group->tracing || now() < lane->patient_until;
}

/* Waits on the host. What the lane has issued is reported meanwhile, whether it spins or sleeps. */
void lane_wait(Lane *lane, Condition ready, const void *argument, Sleep reason) {
    if (ready(lane, argument)) return;
    mark(lane);
    int64_t poll_time = lane->group->poll_time, deadline = now() + poll_time;
    while (!ready(lane, argument)) {
        if (poll_marks(lane)) {
            deadline = now() + poll_time;
        } else if (now() < deadline || is_patient(lane)) {
            collect_garbage(lane);
            relax();
        } else {
            arm_marks(lane);
            doze(lane, ready, argument, reason);
        }
    }
}

static bool has_work(Lane *lane, const void *unused) {
    return lane->posted > lane->issued || lane->group->stopping;
}

/* Leaves room for two marks: one before the next command, and one after it. */
static bool has_room(Lane *lane, const void *unused) {
    bool marks = lane->recorded - lane->retired <= MAX_MARKS - 2;
    return (marks && lane->issued - lane->completed < MAX_IN_FLIGHT) || halted(lane->group);
}

/* A command that is not going to run needs no order, unless later ones order against its write. */
static bool is_moot(const Command *command) {
    if (command->program->writes) return false;
    for (int i = 0; i < command->producer_count; i++)
        if (command->producers[i]->failed) return true;
    return command->claim == WITHDRAWN;
}

typedef struct {
    const Command *command;
    Position producer;
} Dependency;

static bool is_resolved(Lane *lane, const void *argument) {
    const Dependency *on = argument;
    bool marked = lane->group->lanes[on->producer.lane].marked >= on->producer.number;
    return marked || is_moot(on->command) || halted(lane->group);
}

/* Whether a suspect command's `failed` is final. A clear status word says so sooner than the poster
 * can. The word is reused only after the command has settled, when either answer is safe. */
static bool is_judged(Lane *lane, const void *argument) {
    const Command *command = argument;
    if (command->settled || halted(lane->group)) return true;
    return !command->follows_suspect && has_completed(lane, &command->position) &&
           !status_of(lane->group, command->position)->word;
}

static bool blocks(const Lane *lane, const Program *program) {
    return program->blocks || program->generation != lane->generation;
}

static void take_place(Lane *lane, Command *command) {
    Program *program = command->program;
    bool is_costly = lane->unmarked_cost + program->cost > SHARED_MARK_COST;
    if (blocks(lane, program) || is_costly || lane->group->tracing) {
        mark(lane);
        poll_marks(lane);
    }
    lane_wait(lane, has_room, NULL, BLOCKED);
    for (int i = 0; i < command->wait_count; i++) {
        Position producer = command->waits[i];
        if (producer.number <= lane->ordered_after[producer.lane]) continue;
        lane_wait(lane, is_resolved, &(Dependency){command, producer}, BLOCKED);
        if (is_moot(command)) return;
        if (!has_completed(lane, &producer)) mark(lane); /* Earlier work must not share the wait. */
        order_after(lane, producer);
    }
}

static bool inputs_failed(Lane *lane, Command *command) {
    for (int i = 0; i < command->producer_count; i++) {
        Command *producer = command->producers[i];
        if (is_irrevocable(command->program) && producer->suspect) {
            lane->group->awaiting_settling++;
            lane_wait(lane, is_judged, producer, BLOCKED);
            lane->group->awaiting_settling--;
        }
        if (producer->failed) return true;
    }
    return false;
}

/* Every callee takes integers and pointers only, and the C calling conventions of Linux let a
 * function ignore trailing arguments, so one signature serves them all. */
static int invoke(const Call *call) {
    typedef uint64_t W;
    typedef int Callee(W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W);
    const W *a = call->arguments;
    return ((Callee *)call->function)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9],
                                      a[10], a[11], a[12], a[13], a[14], a[15], a[16], a[17],
                                      a[18], a[19], a[20], a[21], a[22], a[23]);
}

static Outcome no_memory(Lane *lane, Command *command, size_t size) {
    command->detail[0] = size;
    command->detail[1] = lane->group->memory_used;
    return NO_MEMORY;
}

static Outcome make_calls(Lane *lane, Command *command, const uint64_t *values) {
    Program *program = command->program;
    for (const Patch *p = program->patches; p < program->patches + program->patch_count; p++)
        *p->word = values[p->value] + p->addend;
    for (size_t i = 0; i < program->call_count; i++) {
        int code = invoke(&program->calls[i]);
        if (code) {
            command->detail[0] = i;
            command->detail[1] = code;
            probe_for_fault(lane);
            return CALL_FAILED;
        }
    }
    return RAN;
}

static Outcome execute(Lane *lane, Command *command) {
    Group *group = lane->group;
    Program *program = command->program;
    uint64_t values[MAX_VALUES], *next = values + VALUE_OPERANDS;
    command->generation = lane->generation;
    bool stale = program->foreign && program->generation != command->generation;
    if (stale && !group->interpret(lane, command, NULL)) return RAISED;
    for (Operand *o = command->operands; o < command->operands + command->operand_count; o++) {
        if (!cell_allocate(lane, o->cell)) return no_memory(lane, command, o->cell->size);
        *next++ = (uint64_t)o->cell->pointer + o->offset;
    }
    if (!program->foreign) return group->interpret(lane, command, values) ? RAN : RAISED;

    memcpy(next, command->scalars, command->scalar_count * sizeof *command->scalars);
    volatile Status *status = status_of(group, command->position);
    if (program->checked) status->word = 0;
    void *scratch = NULL;
    if (program->scratch && !(scratch = memory_take(lane, program->scratch)))
        return no_memory(lane, command, program->scratch);
    values[VALUE_STATUS] = (uint64_t)status;
    values[VALUE_SCRATCH] = (uint64_t)scratch;
    Outcome outcome = make_calls(lane, command, values);
    if (scratch) scratch_give(lane, scratch, program->scratch);
    return outcome;
}

static Outcome start(Lane *lane, Command *command) {
    Group *group = lane->group;
    Program *program = command->program;
    bool doomed = inputs_failed(lane, command);
    int64_t time = now();
    bool late = command->deadline && time >= command->deadline;
    Claim queued = QUEUED;
    if (!atomic_compare_exchange_strong(&command->claim, &queued, late ? WITHDRAWN : STARTED))
        return SKIPPED;
    if (late) return EXPIRED;
    if (doomed || halted(group)) return SKIPPED;
    if (lane->dismissed) return REFUSED;
    command->started_at = time;
    /* The lane will not poll for a while. Until here it could, which reports a mark sooner. */
    if (blocks(lane, program) || (program->cost > LONG_COST && !group->tracing)) arm_marks(lane);
    if (group->push_range) group->push_range(program->label);
    Outcome outcome = execute(lane, command);
    if (group->pop_range) group->pop_range();
    return outcome;
}

static void issue(Lane *lane, Command *command) {
    Group *group = lane->group;
    take_place(lane, command);
    command->outcome = start(lane, command);
    if (command->outcome != RAN) command->failed = true;
    if (command->outcome == RAISED) probe_for_fault(lane);
    lane->unmarked_cost += command->program->cost;
    for (int i = 0; i < command->operand_count; i++)
        cell_drop(group, command->operands[i].cell, lane);
    lane->issued++; /* After a fault the poster may now free the command. */
    if (group->fault) signal_poster(group);
}

void lane_run(Lane *lane) {
    Group *group = lane->group;
    for (;;) {
        lane_wait(lane, has_work, NULL, IDLE);
        if (group->stopping) return;
        collect_garbage(lane);
        issue(lane, entry(lane, lane->issued + 1)->command);
    }
}
