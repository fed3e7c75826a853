/* A group of lanes that share one device, and the module around it. */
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
        .status = (uint64_t *)words[2],
        .queue = calloc(group->capacity, sizeof *lane->queue),
        .ordered_after = calloc(group->lane_count, sizeof *lane->ordered_after),
        .marks_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    for (int i = 0; i < MAX_MARKS; i++) lane->marks[i].event = (void *)words[3 + i];
    sem_init(&lane->wake, 0, 0);
    sem_init(&lane->watch, 0, 0);
    return lane->queue && lane->ordered_after;
}

static PyObject *group_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"driver", "lanes", "capacity", "poll_time", "memory_limit", NULL};
    const char *driver, *lanes;
    Py_ssize_t driver_bytes, lane_bytes, capacity, poll_time, memory_limit;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "y#y#nnn", names, &driver, &driver_bytes, &lanes,
                                     &lane_bytes, &capacity, &poll_time, &memory_limit))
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

static void group_dealloc(GroupObject *self) {
    Group *group = self->core;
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
    Py_TYPE(self)->tp_free(self);
}

static PyObject *without_gil(GroupObject *self, PyObject *index, void (*loop)(Lane *)) {
    Lane *lane = lane_at(self, index);
    if (!lane) return NULL;
    lane_thread_state = PyEval_SaveThread();
    loop(lane);
    PyEval_RestoreThread(lane_thread_state);
    Py_RETURN_NONE;
}

static PyObject *run(GroupObject *self, PyObject *lane) { return without_gil(self, lane, lane_run); }

static PyObject *watch(GroupObject *self, PyObject *lane) {
    return without_gil(self, lane, lane_watch);
}

static PyObject *post_method(GroupObject *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 5 || !Py_IS_TYPE(args[1], &ProgramType) || !PyList_Check(args[2]) ||
        !PyList_Check(args[3]) || !PyTuple_Check(args[4]))
        return PyErr_Format(PyExc_TypeError, "expected (lane, program, list, list, tuple)");
    Lane *lane = lane_at(self, args[0]);
    return lane ? post(self, lane, (ProgramObject *)args[1], args[2], args[3], args[4]) : NULL;
}

long follow(GroupObject *self, PyObject *inputs, long limit, long otherwise) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(inputs); i++) {
        Handle *handle = (Handle *)PyList_GET_ITEM(inputs, i);
        if (!Py_IS_TYPE(handle, &HandleType) || handle->group != self) continue;
        Cell *cell = handle->operand.cell;
        if (cell->writer_lane < limit && cell->written == self->core->lanes[cell->writer_lane].posted)
            return cell->writer_lane;
    }
    return otherwise;
}

static PyObject *follow_method(GroupObject *self, PyObject *args) {
    PyObject *inputs;
    long limit, otherwise;
    if (!PyArg_ParseTuple(args, "O!ll", &PyList_Type, &inputs, &limit, &otherwise)) return NULL;
    return PyLong_FromLong(follow(self, inputs, limit, otherwise));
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

static PyObject *poll_method(GroupObject *self, PyObject *argument) {
    if (!Py_IS_TYPE(argument, &TicketType)) return PyErr_Format(PyExc_TypeError, "not a ticket");
    Position position = ((Ticket *)argument)->core.position;
    Lane *lane = &self->core->lanes[position.lane];
    if (!finished(lane, position.number)) {
        Py_BEGIN_ALLOW_THREADS
        int64_t deadline = now() + self->core->poll_time;
        while (!finished(lane, position.number) && now() < deadline) relax();
        Py_END_ALLOW_THREADS
    }
    Py_RETURN_NONE;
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
    Py_BEGIN_ALLOW_THREADS
    release_cells(self->core);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *close_method(GroupObject *self, PyObject *unused) {
    if (self->core->descriptor >= 0) close(self->core->descriptor);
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

static PyMethodDef methods[] = {
    {"run", (PyCFunction)run, METH_O},
    {"watch", (PyCFunction)watch, METH_O},
    {"post", (PyCFunction)(void *)post_method, METH_FASTCALL},
    {"shortcut", (PyCFunction)(void *)shortcut, METH_FASTCALL},
    {"follow", (PyCFunction)follow_method, METH_VARARGS},
    {"depth", (PyCFunction)depth, METH_O},
    {"ticket", (PyCFunction)ticket, METH_VARARGS},
    {"mute", (PyCFunction)mute, METH_NOARGS},
    {"poll", (PyCFunction)poll_method, METH_O},
    {"reap", (PyCFunction)reap, METH_O},
    {"abandon", (PyCFunction)abandon, METH_O},
    {"stop", (PyCFunction)stop, METH_NOARGS},
    {"release", (PyCFunction)release, METH_NOARGS},
    {"close", (PyCFunction)close_method, METH_NOARGS},
    {NULL},
};

static PyGetSetDef properties[] = {
    {"descriptor", (getter)get_descriptor},
    {"fault", (getter)get_fault},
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

/* Stands in for cuMemcpyAsync when the host is the device. */
static int host_copy(void *to, const void *from, size_t size) {
    if (size) memcpy(to, from, size);
    return 0;
}

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "baracuda_actor._lane", .m_size = -1};

PyMODINIT_FUNC PyInit__lane(void) {
    PyObject *module = shortcut_init() ? PyModule_Create(&definition) : NULL;
    PyTypeObject *types[] = {&GroupType, &ProgramType, &TicketType, &HandleType, &WaiterType};
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0) Py_CLEAR(module);
    if (module && (PyModule_AddIntConstant(module, "HOST_COPY", (long)host_copy) ||
                   PyModule_AddIntMacro(module, MAX_ARGUMENTS) ||
                   PyModule_AddIntMacro(module, MAX_MARKS) ||
                   PyModule_AddIntMacro(module, VALUE_STATUS) ||
                   PyModule_AddIntMacro(module, VALUE_SCRATCH) ||
                   PyModule_AddIntMacro(module, VALUE_OPERANDS) ||
                   PyModule_AddIntMacro(module, NO_MEMORY) ||
                   PyModule_AddIntMacro(module, CALL_FAILED) ||
                   PyModule_AddIntMacro(module, BAD_DATA) || PyModule_AddIntMacro(module, FAULTED)))
        Py_CLEAR(module);
    return module;
}
