/* A group of lanes that share one device. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "py.h"

static Lane *lane_at(GroupObject *self, PyObject *index) {
    long i = PyLong_AsLong(index);
    if (i >= 0 && i < self->core->lane_count) return &self->core->lanes[i];
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_IndexError, "no such lane");
    return NULL;
}

/* `words` holds the stream, the side stream, the status ring and the events. */
static bool lane_init(Group *group, Lane *lane, const uint64_t *words) {
    *lane = (Lane){
        .group = group,
        .index = lane - group->lanes,
        .stream = (void *)words[0],
        .side_stream = (void *)words[1],
        .status = (Status *)words[2],
        .queue = calloc(group->capacity, sizeof *lane->queue),
        .ordered_after = calloc(group->lane_count, sizeof *lane->ordered_after),
        .generation = 1,
        .garbage_lock = PTHREAD_MUTEX_INITIALIZER,
        .marks_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    for (int i = 0; i < MAX_MARKS; i++) lane->marks[i].event = (void *)words[3 + i];
    sem_init(&lane->wake, 0, 0);
    sem_init(&lane->watch, 0, 0);
    return lane->queue && lane->ordered_after;
}

static PyObject *group_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"driver", "lanes", "capacity", "poll_time",
                            "memory_limit", "nvtx", NULL};
    const char *driver, *lanes;
    Py_ssize_t driver_bytes, lane_bytes, capacity, poll_time, memory_limit, push, pop;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "y#y#nnn(nn)", names, &driver, &driver_bytes,
                                     &lanes, &lane_bytes, &capacity, &poll_time, &memory_limit,
                                     &push, &pop))
        return NULL;
    uint64_t words[3 + MAX_MARKS];
    if ((driver_bytes && driver_bytes != sizeof(Driver)) || lane_bytes % sizeof words)
        return PyErr_Format(PyExc_ValueError, "the driver or the lanes have the wrong size");
    Group *group = aligned_alloc(_Alignof(Group), sizeof *group);
    GroupObject *self = group ? (GroupObject *)type->tp_alloc(type, 0) : NULL;
    if (!self) {
        free(group);
        return PyErr_NoMemory();
    }
    self->core = group;
    int count = lane_bytes / sizeof words;
    *group = (Group){
        .on_device = driver_bytes != 0,
        .lanes = aligned_alloc(_Alignof(Lane), count * sizeof(Lane)),
        .capacity = capacity,
        .poll_time = poll_time,
        .interpret = interpret,
        .descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .push_range = (void *)push,
        .pop_range = (void *)pop,
        .memory_limit = memory_limit,
        .cells_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    memcpy(&group->driver, driver, driver_bytes);
    bool done = group->lanes && group->descriptor >= 0;
    if (group->lanes) group->lane_count = count;
    for (int i = 0; i < group->lane_count; i++) {
        memcpy(words, lanes + i * sizeof words, sizeof words);
        done &= lane_init(group, &group->lanes[i], words);
    }
    if (done) return (PyObject *)self;
    PyErr_SetFromErrno(PyExc_OSError);
    Py_DECREF(self);
    return NULL;
}

/* Only `release` says that the last callback has returned. */
static bool may_be_called_back(Group *group) {
    for (int i = 0; i < group->lane_count && !group->released; i++)
        if (group->lanes[i].armed) return true;
    return false;
}

static void group_free(Group *group) {
    for (Lane *lane = group->lanes; lane < group->lanes + group->lane_count; lane++) {
        for (Cell *cell = lane->garbage, *next; cell; cell = next) {
            next = cell->next_garbage;
            free(cell);
        }
        free(lane->queue);
        free(lane->ordered_after);
    }
    free(group->lanes);
    if (group->descriptor >= 0) close(group->descriptor);
    free(group);
}

/* A finalising interpreter drops even a group whose streams are still running. */
static void group_dealloc(GroupObject *self) {
    if (!may_be_called_back(self->core)) group_free(self->core);
    Py_XDECREF(self->trace);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *run(GroupObject *self, PyObject *index) {
    Lane *lane = lane_at(self, index);
    if (!lane) return NULL;
    lane->thread_state = PyEval_SaveThread();
    lane_run(lane);
    PyEval_RestoreThread(lane->thread_state);
    Py_RETURN_NONE;
}

static PyObject *watch(GroupObject *self, PyObject *index) {
    Lane *lane = lane_at(self, index);
    if (!lane) return NULL;
    Py_BEGIN_ALLOW_THREADS
    lane_watch(lane);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *post_method(GroupObject *self, PyObject *args) {
    PyObject *index;
    Posting posting = {0};
    if (!PyArg_ParseTuple(args, "OO!O!O!O!L|O!", &index, &ProgramType, &posting.program,
                          &PyList_Type, &posting.inputs, &PyList_Type, &posting.values,
                          &PyTuple_Type, &posting.sizes, &posting.deadline, &PyTuple_Type,
                          &posting.follows))
        return NULL;
    Lane *lane = lane_at(self, index);
    return lane ? post(self, lane, &posting) : NULL;
}

static uint64_t load_of(Lane *lane) {
    return lane->dismissed ? UINT64_MAX : lane->posted - lane->reaped;
}

Lane *route(GroupObject *self, PyObject *inputs, PyObject *ranges) {
    long bounds[4];
    for (int i = 0; i < 4; i++) {
        bounds[i] = PyLong_AsLong(PyTuple_GetItem(ranges, i));
        if (bounds[i] < 0 || bounds[i] > self->core->lane_count - (i == 2))
            return (Lane *)PyErr_Format(PyExc_ValueError, "not a route");
    }
    Lane *lanes = self->core->lanes, *best = &lanes[bounds[2]];
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(inputs); i++) {
        Handle *handle = (Handle *)PyList_GET_ITEM(inputs, i);
        if (!Py_IS_TYPE(handle, &HandleType) || handle->group != self) continue;
        Cell *cell = handle->operand.cell;
        Lane *writer = &lanes[cell->writer_lane];
        bool allowed = bounds[0] <= cell->writer_lane && cell->writer_lane < bounds[1];
        if (allowed && cell->written == writer->posted && !writer->dismissed) return writer;
    }
    for (Lane *lane = best + 1; lane < lanes + bounds[3]; lane++)
        if (load_of(lane) < load_of(best)) best = lane;
    return best;
}

static PyObject *route_method(GroupObject *self, PyObject *args) {
    PyObject *inputs, *ranges;
    if (!PyArg_ParseTuple(args, "O!O", &PyList_Type, &inputs, &ranges)) return NULL;
    Lane *lane = route(self, inputs, ranges);
    return lane ? PyLong_FromLong(lane->index) : NULL;
}

static PyObject *borrow(GroupObject *self, PyObject *args) {
    unsigned long long pointer;
    PyObject *lender;
    if (!PyArg_ParseTuple(args, "KO", &pointer, &lender)) return NULL;
    Cell *cell = cell_new(self->core, 0);
    if (!cell) return PyErr_NoMemory();
    cell->pointer = (char *)pointer;
    Handle *handle = handle_new(self, cell, 0);
    if (handle) handle->lender = Py_NewRef(lender);
    return (PyObject *)handle;
}

static PyObject *allocate(GroupObject *self, PyObject *args) {
    PyObject *index;
    Py_ssize_t size;
    Lane *lane = PyArg_ParseTuple(args, "On", &index, &size) ? lane_at(self, index) : NULL;
    Cell *cell = lane ? cell_new(self->core, size) : NULL;
    if (!cell) return lane ? PyErr_NoMemory() : NULL;
    bool done;
    cell->last_lane = lane->index;
    Py_BEGIN_ALLOW_THREADS
    done = cell_allocate(lane, cell);
    Py_END_ALLOW_THREADS
    if (done) return (PyObject *)handle_new(self, cell, 0);
    free(cell);
    Py_RETURN_NONE;
}

static PyObject *note_use(GroupObject *self, PyObject *args) {
    Handle *handle;
    PyObject *index;
    unsigned long long number;
    if (!PyArg_ParseTuple(args, "O!OK", &HandleType, &handle, &index, &number)) return NULL;
    Lane *lane = lane_at(self, index);
    if (!lane) return NULL;
    uint64_t *used = &handle->operand.cell->used[lane->index];
    if (handle->group == self && *used < number) *used = number;
    Py_RETURN_NONE;
}

static PyObject *tally(GroupObject *self, PyObject *index) {
    Lane *lane = lane_at(self, index);
    if (!lane) return NULL;
    Tally *sums = &lane->tally;
    return Py_BuildValue("KKKLL", lane->posted, lane->reaped, sums->failed, sums->queued,
                         sums->busy);
}

static PyObject *running(GroupObject *self, PyObject *index) {
    Lane *lane = lane_at(self, index);
    if (!lane) return NULL;
    uint64_t completed = lane->completed;
    uint64_t number = completed > lane->reaped ? completed : lane->reaped;
    int64_t since = number > lane->reaped ? entry(lane, number)->ended_at : lane->tally.last_end;
    while (++number <= lane->posted) {
        Ticket *ticket = queued(lane, number);
        int64_t started = ticket->core.started_at;
        if (ticket->core.claim == QUEUED) break;
        if (!started) continue;
        for (int i = 0; i < ticket->core.wait_count; i++)
            if (!has_completed(lane, &ticket->core.waits[i])) Py_RETURN_NONE; /* It only waits. */
        return Py_BuildValue("OL", program_of(ticket)->request, started > since ? started : since);
    }
    Py_RETURN_NONE;
}

static PyObject *renew(GroupObject *self, PyObject *index) {
    Lane *lane = lane_at(self, index);
    return lane ? PyLong_FromLong(++lane->generation) : NULL;
}

static PyObject *dismiss(GroupObject *self, PyObject *index) {
    Lane *lane = lane_at(self, index);
    if (!lane) return NULL;
    lane->dismissed = true;
    Py_RETURN_NONE;
}

static PyObject *set_trace(GroupObject *self, PyObject *record) {
    Py_XSETREF(self->trace, record == Py_None ? NULL : Py_NewRef(record));
    self->core->tracing = self->trace != NULL;
    Py_RETURN_NONE;
}

static PyObject *depth(GroupObject *self, PyObject *index) {
    Lane *lane = lane_at(self, index);
    return lane ? PyLong_FromUnsignedLongLong(lane->posted - lane->reaped) : NULL;
}

static PyObject *ticket(GroupObject *self, PyObject *args) {
    PyObject *index;
    long long place;
    if (!PyArg_ParseTuple(args, "OL", &index, &place)) return NULL;
    Lane *lane = lane_at(self, index);
    if (!lane) return NULL;
    uint64_t number = (place < 0 ? lane->posted : lane->reaped) + 1 + place;
    if (number <= lane->reaped || number > lane->posted) Py_RETURN_NONE;
    return Py_NewRef(queued(lane, number));
}

static PyObject *mute(GroupObject *self, PyObject *unused) {
    self->core->signalled = true;
    Py_RETURN_NONE;
}

/* A poster that spins settles nothing, so it stops for a lane that waits for that. */
static bool is_worth_polling(Lane *lane, uint64_t number, int64_t until) {
    return !finished(lane, number) && !lane->group->awaiting_settling && now() < until;
}

static PyObject *poll_method(GroupObject *self, PyObject *argument) {
    if (!Py_IS_TYPE(argument, &TicketType)) return PyErr_Format(PyExc_TypeError, "not a ticket");
    Position position = ((Ticket *)argument)->core.position;
    Lane *lane = &self->core->lanes[position.lane];
    if (!finished(lane, position.number)) {
        Py_BEGIN_ALLOW_THREADS
        int64_t deadline = now() + self->core->poll_time;
        while (is_worth_polling(lane, position.number, deadline)) relax();
        Py_END_ALLOW_THREADS
    }
    return PyBool_FromLong(is_worth_polling(lane, position.number, lane->patient_until));
}

static PyObject *stop(GroupObject *self, PyObject *unused) {
    Group *group = self->core;
    group->stopping = true;
    for (int i = 0; i < group->lane_count; i++) {
        lane_wake(&group->lanes[i]);
        sem_post(&group->lanes[i].watch);
    }
    Py_RETURN_NONE;
}

static PyObject *release(GroupObject *self, PyObject *unused) {
    discard_abandoned(self);
    Py_BEGIN_ALLOW_THREADS
    release_cells(self->core);
    Py_END_ALLOW_THREADS
    close(self->core->descriptor);
    self->core->descriptor = -1;
    Py_RETURN_NONE;
}

static PyObject *get_descriptor(GroupObject *self, void *unused) {
    return PyLong_FromLong(self->core->descriptor);
}

static PyObject *get_fault(GroupObject *self, void *unused) {
    return PyLong_FromLong(self->core->fault);
}

static PyObject *get_memory_used(GroupObject *self, void *unused) {
    return PyLong_FromSize_t(self->core->memory_used);
}

static PyObject *get_memory_limit(GroupObject *self, void *unused) {
    return PyLong_FromSize_t(self->core->memory_limit);
}

static PyObject *get_is_tracing(GroupObject *self, void *unused) {
    return PyBool_FromLong(self->trace != NULL);
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)run, METH_O},
    {"watch", (PyCFunction)watch, METH_O},
    {"post", (PyCFunction)post_method, METH_VARARGS},
    {"shortcut", (PyCFunction)(void *)shortcut, METH_FASTCALL},
    {"route", (PyCFunction)route_method, METH_VARARGS},
    {"borrow", (PyCFunction)borrow, METH_VARARGS},
    {"allocate", (PyCFunction)allocate, METH_VARARGS},
    {"note_use", (PyCFunction)note_use, METH_VARARGS},
    {"withdraw", (PyCFunction)withdraw, METH_VARARGS},
    {"tally", (PyCFunction)tally, METH_O},
    {"running", (PyCFunction)running, METH_O},
    {"renew", (PyCFunction)renew, METH_O},
    {"dismiss", (PyCFunction)dismiss, METH_O},
    {"set_trace", (PyCFunction)set_trace, METH_O},
    {"depth", (PyCFunction)depth, METH_O},
    {"ticket", (PyCFunction)ticket, METH_VARARGS},
    {"mute", (PyCFunction)mute, METH_NOARGS},
    {"poll", (PyCFunction)poll_method, METH_O},
    {"reap", (PyCFunction)(void *)reap, METH_FASTCALL},
    {"abandon", (PyCFunction)abandon, METH_O},
    {"stop", (PyCFunction)stop, METH_NOARGS},
    {"release", (PyCFunction)release, METH_NOARGS},
    {NULL},
};

static PyGetSetDef properties[] = {
    {"descriptor", (getter)get_descriptor},
    {"fault", (getter)get_fault},
    {"is_tracing", (getter)get_is_tracing},
    {"memory_limit", (getter)get_memory_limit},
    {"memory_used", (getter)get_memory_used},
    {NULL},
};

PyTypeObject GroupType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "baracuda_actor._lane.Group",
    .tp_basicsize = sizeof(GroupObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = group_new,
    .tp_dealloc = (destructor)group_dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};
