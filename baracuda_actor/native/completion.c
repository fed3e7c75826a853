/* How a lane learns that its commands are done, and tells other lanes and the poster.
 *
 * The lane records marks. It polls the oldest for a short while, and otherwise arms them: each is
 * then retired by a callback on the side stream or, where there is none, by the lane's watcher.
 * Marks retire in order, and the lane polls only while none is armed, so retiring needs no lock.
 */
#include <sys/eventfd.h>

#include "lane.h"

void signal_poster(Group *group) {
    if (!group->signalled && !atomic_exchange(&group->signalled, true))
        eventfd_write(group->descriptor, 1);
}

/* For calls that can fail only if the device has. */
bool check_driver(Group *group, int code) {
    int none = 0;
    if (code && atomic_compare_exchange_strong(&group->fault, &none, code)) {
        wake_blocked(group);
        signal_poster(group);
    }
    return !code;
}

/* Tells a fault, which every later call repeats, from an error of one call. */
void probe_for_fault(Lane *lane) {
    Group *group = lane->group;
    int code = group->on_device ? group->driver.query_stream(lane->stream) : 0;
    if (code != DRIVER_NOT_READY) check_driver(group, code);
}

bool has_completed(Lane *lane, const void *argument) {
    const Position *position = argument;
    return lane->group->lanes[position->lane].completed >= position->number || halted(lane->group);
}

static void report(Lane *lane) {
    signal_poster(lane->group);
    wake_blocked(lane->group);
}

static void complete(Lane *lane, uint64_t number) {
    entry(lane, number)->ended_at = now();
    lane->completed = number;
}

static void retire(Lane *lane, int code) {
    if (check_driver(lane->group, code))
        complete(lane, lane->marks[lane->retired % MAX_MARKS].number);
    lane->retired++;
    report(lane);
}

void mark(Lane *lane) {
    Group *group = lane->group;
    uint64_t issued = lane->issued;
    if (lane->marked == issued || halted(group)) return;
    lane->unmarked_cost = 0;
    if (!group->on_device) {
        lane->marked = issued;
        complete(lane, issued);
        report(lane);
        return;
    }
    pthread_mutex_lock(&lane->marks_lock);
    Mark *next = &lane->marks[lane->recorded % MAX_MARKS];
    next->number = issued;
    if (check_driver(group, group->driver.record(next->event, lane->stream))) {
        lane->recorded++;
        lane->marked = issued;
    }
    pthread_mutex_unlock(&lane->marks_lock);
    wake_blocked(group);
}

/* Whether a mark retired. */
bool poll_marks(Lane *lane) {
    bool progress = false;
    while (lane->armed < lane->recorded && lane->retired == lane->armed) {
        int code = lane->group->driver.query_event(lane->marks[lane->armed % MAX_MARKS].event);
        if (code == DRIVER_NOT_READY) break;
        lane->armed++;
        retire(lane, code);
        progress = true;
    }
    return progress;
}

static void on_reached(void *stream, int code, void *lane) { retire(lane, code); }

void arm_marks(Lane *lane) {
    Driver *driver = &lane->group->driver;
    while (lane->armed < lane->recorded) {
        void *event = lane->marks[lane->armed++ % MAX_MARKS].event;
        if (!lane->side_stream)
            sem_post(&lane->watch);
        else if (check_driver(lane->group, driver->wait_event(lane->side_stream, event, 0)))
            check_driver(lane->group, driver->add_callback(lane->side_stream, on_reached, lane, 0));
    }
}

void lane_watch(Lane *lane) {
    Group *group = lane->group;
    for (;;) {
        await_post(&lane->watch);
        if (group->stopping) return;
        retire(lane, group->driver.synchronize_event(lane->marks[lane->retired % MAX_MARKS].event));
    }
}

/* Makes this lane's stream wait for the earliest mark that covers a marked command. */
void order_after(Lane *lane, Position producer) {
    Group *group = lane->group;
    Lane *other = &group->lanes[producer.lane];
    if (!has_completed(lane, &producer)) {
        pthread_mutex_lock(&other->marks_lock);
        /* Read in this order, a mark that has retired since shows as completed. */
        for (uint64_t i = other->retired; other->completed < producer.number; i++) {
            if (i >= other->recorded) break; /* only after a fault */
            Mark *candidate = &other->marks[i % MAX_MARKS];
            if (candidate->number < producer.number) continue;
            check_driver(group, group->driver.wait_event(lane->stream, candidate->event, 0));
            break;
        }
        pthread_mutex_unlock(&other->marks_lock);
    }
    lane->ordered_after[producer.lane] = producer.number;
}
