/* Settling a command: finding its failure, accounting for its time, and releasing its waiters. */
#include "py.h"

static PyObject *inherited_failure(Ticket *ticket) {
    Command *command = &ticket->core;
    for (int i = 0; i < command->producer_count; i++) {
        PyObject *failure = ticket_of(command->producers[i])->failure;
        if (failure && command->in_place)
            return PyObject_CallMethod(failure, "for_write", NULL);
        if (failure) return Py_NewRef(failure);
    }
    return NULL;
}

/* The ticket's failure, or null with or without an exception. */
static PyObject *find_failure(Lane *lane, Ticket *ticket, PyObject *explain) {
    Command *command = &ticket->core;
    PyObject *failure = inherited_failure(ticket);
    if (failure || PyErr_Occurred()) return failure;
    int cause = command->outcome;
    int64_t detail[2] = {command->detail[0], command->detail[1]};
    if (command->position.number > lane->completed) {
        cause = FAULTED;
    } else if (cause == RAN) {
        if (!command->program->checked) return NULL;
        volatile Status *status = status_of(lane->group, command->position);
        if (!(detail[0] = status->word)) return NULL;
        detail[1] = status->source;
        cause = BAD_DATA;
    }
    bool current = command->generation == lane->generation;
    return PyObject_CallFunction(explain, "OiOiLLO", program_of(ticket), lane->index,
                                 current ? Py_True : Py_False, cause, detail[0], detail[1],
                                 ticket->exception ?: Py_None);
}

static int64_t later(int64_t a, int64_t b) { return a > b ? a : b; }

/* The device took up a command no earlier than its start, or than the end of what it followed.
 * Commands that share a mark are accounted for together, by the last of them. */
static void account(GroupObject *self, Lane *lane, Ticket *ticket) {
    Command *command = &ticket->core;
    Tally *tally = &lane->tally;
    int64_t started = command->started_at, began = later(started, tally->last_end);
    for (int i = 0; i < command->producer_count; i++)
        began = later(began, ticket_of(command->producers[i])->ended_at);
    int64_t ended = ticket->ended_at = entry(lane, command->position.number)->ended_at;
    tally->failed += ticket->failure != NULL;
    if (started) tally->queued += started - command->posted_at;
    if (started && !tally->span_start) tally->span_start = began;
    if (ended) {
        if (tally->span_start) tally->busy += later(ended - tally->span_start, 0);
        tally->span_start = 0;
        tally->last_end = ended;
    }
    if (!self->trace) return;
    PyObject *result = PyObject_CallFunction(
        self->trace, "OiLLLO", program_of(ticket)->request, lane->index, command->posted_at,
        started ? began : 0, ended, ticket->failure ? Py_True : Py_False);
    if (!result) PyErr_WriteUnraisable(self->trace);
    Py_XDECREF(result);
}

/* A withdrawn producer has its failure long before it settles, and its consumers need not wait.
 * A write always does, since a storage is ready when its latest write has settled. */
static bool can_settle(Lane *lane) {
    if (!finished(lane, lane->reaped + 1)) return false;
    Command *command = &queued(lane, lane->reaped + 1)->core;
    bool all_settled = true, is_lost = command->claim == WITHDRAWN;
    for (int i = 0; i < command->producer_count; i++) {
        all_settled &= command->producers[i]->settled;
        is_lost |= ticket_of(command->producers[i])->failure != NULL;
    }
    return all_settled || (is_lost && !command->program->writes);
}

static bool settle_oldest(GroupObject *self, Lane *lane, PyObject *explain, PyObject *waiters) {
    Ticket *ticket = queued(lane, lane->reaped + 1);
    if (!ticket->failure && !(ticket->failure = find_failure(lane, ticket, explain)) &&
        PyErr_Occurred())
        return false;
    if (ticket->failure) ticket->core.failed = true;
    account(self, lane, ticket);
    lane->reaped++;
    ticket->core.settled = true;
    bool done = release_waiters(ticket, waiters);
    if (ticket->core.suspect) wake_blocked(lane->group);
    ticket_clear(ticket);
    Py_DECREF(ticket);
    return done;
}

static bool settle_finished(GroupObject *self, PyObject *explain, PyObject *waiters) {
    Group *group = self->core;
    for (bool progress = true; progress;) {
        progress = false;
        for (Lane *lane = group->lanes; lane < group->lanes + group->lane_count; lane++)
            for (; !group->stopping && can_settle(lane); progress = true)
                if (!settle_oldest(self, lane, explain, waiters)) return false;
    }
    return true;
}

PyObject *reap(GroupObject *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyList_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected (explain, waiters)");
    self->core->signalled = false; /* Whatever completes after this store signals again. */
    if (settle_finished(self, args[0], args[1])) Py_RETURN_NONE;
    signal_poster(self->core); /* Ctrl-C, say. The rest is reaped if the loop goes on. */
    return NULL;
}

/* A lane or the device may still be using these tickets, so they stay in their queues. */
PyObject *abandon(GroupObject *self, PyObject *failure) {
    Group *group = self->core;
    PyObject *waiters = PyList_New(0);
    for (Lane *lane = group->lanes; lane < group->lanes + group->lane_count; lane++) {
        for (uint64_t number = lane->reaped + 1; waiters && number <= lane->posted; number++) {
            Ticket *ticket = queued(lane, number);
            if (!ticket->failure) ticket->failure = Py_NewRef(failure);
            ticket->core.settled = true;
            if (!release_waiters(ticket, waiters)) Py_CLEAR(waiters);
        }
    }
    return waiters;
}

/* Once the lanes have ended and the device is idle. */
void discard_abandoned(GroupObject *self) {
    Group *group = self->core;
    for (Lane *lane = group->lanes; lane < group->lanes + group->lane_count; lane++) {
        while (lane->reaped < lane->posted) {
            Ticket *ticket = queued(lane, ++lane->reaped);
            for (int i = 0; lane->reaped > lane->issued && i < ticket->core.operand_count; i++)
                cell_drop(group, ticket->core.operands[i].cell, NULL);
            ticket_clear(ticket);
            Py_DECREF(ticket);
        }
    }
}

/* The lane may have found the command late already, but be unable to say so while it is held. */
PyObject *withdraw(GroupObject *self, PyObject *args) {
    Ticket *ticket;
    PyObject *failure, *waiters;
    if (!PyArg_ParseTuple(args, "O!O", &TicketType, &ticket, &failure)) return NULL;
    Command *command = &ticket->core;
    Claim claim = QUEUED;
    if (command->settled || ticket->failure ||
        (!atomic_compare_exchange_strong(&command->claim, &claim, WITHDRAWN) && claim == STARTED))
        Py_RETURN_NONE;
    ticket->failure = Py_NewRef(failure);
    command->failed = true;
    wake_blocked(self->core);
    /* Those who wait for a write also wait for what comes before it. */
    waiters = PyList_New(0);
    if (waiters && !command->in_place && !release_waiters(ticket, waiters))
        Py_CLEAR(waiters);
    return waiters;
}
