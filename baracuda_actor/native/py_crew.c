/* A crew, as Python sees it. */
#include "py.h"

typedef struct {
    PyObject_HEAD
    Crew core;
    GroupObject *group;
    PyObject *buffers; /* bytes */
} CrewObject;

static PyObject *crew_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    GroupObject *group;
    PyObject *buffers;
    Crew crew = {0};
    int lane;
    if (!PyArg_ParseTuple(args, "O!iKpLS", &GroupType, &group, &lane, &crew.copy, &crew.is_upload,
                          &crew.piece_size, &buffers))
        return NULL;
    CrewObject *self = (CrewObject *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->group = (GroupObject *)Py_NewRef(group);
    self->buffers = Py_NewRef(buffers);
    self->core = crew;
    self->core.lane = &group->core->lanes[lane];
    self->core.buffers = (void *)PyBytes_AS_STRING(buffers);
    sem_init(&self->core.start, 0, 0);
    sem_init(&self->core.done, 0, 0);
    return (PyObject *)self;
}

static void crew_dealloc(CrewObject *self) {
    Py_DECREF(self->buffers);
    Py_DECREF(self->group);
    Py_TYPE(self)->tp_free(self);
}

static int call_back(void *function, int64_t piece, char *buffer) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(function, "LK", piece, buffer);
    if (!result) PyErr_WriteUnraisable(function);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return result ? 0 : -1;
}

static PyObject *convert(CrewObject *self, PyObject *args) {
    Load load = {.convert = call_back};
    Py_ssize_t bounds_size;
    if (!PyArg_ParseTuple(args, "KLy#O", &load.device, &load.size, &load.bounds, &bounds_size,
                          &load.context))
        return NULL;
    load.count = bounds_size / sizeof *load.bounds;
    PyThreadState *thread = PyEval_SaveThread();
    int code = crew_move(&self->core, load);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(code);
}

static PyObject *help(CrewObject *self, PyObject *unused) {
    Py_BEGIN_ALLOW_THREADS
    crew_help(&self->core);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *dismiss(CrewObject *self, PyObject *unused) {
    crew_dismiss(&self->core);
    Py_RETURN_NONE;
}

static PyObject *get_address(CrewObject *self, void *unused) {
    return PyLong_FromVoidPtr(&self->core);
}

static PyMethodDef methods[] = {
    {"convert", (PyCFunction)convert, METH_VARARGS},
    {"help", (PyCFunction)help, METH_NOARGS},
    {"dismiss", (PyCFunction)dismiss, METH_NOARGS},
    {NULL},
};

static PyGetSetDef properties[] = {{"address", (getter)get_address}, {NULL}};

PyTypeObject CrewType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "baracuda_actor._lane.Crew",
    .tp_basicsize = sizeof(CrewObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = crew_new,
    .tp_dealloc = (destructor)crew_dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};
