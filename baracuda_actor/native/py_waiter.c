/* A task that waits on asyncio, through the part of the future protocol that tasks use.
 *
 * A real future schedules one callback of the loop for each task that it wakes, which costs as much
 * as all of submitting. Waiters are instead resumed together, from a single callback.
 */
#include "py.h"

typedef struct {
    PyObject_HEAD
    PyObject *loop;
    PyObject *tensor, *handle; /* what awaiting gives, and whose failure it raises; or null */
    PyObject *resume, *context;
    PyObject *cancellation; /* the arguments of the CancelledError */
    char blocking, yielded;
} Waiter;

PyObject *waiter_new(PyObject *loop, PyObject *waiters, PyObject *tensor, Handle *handle) {
    Waiter *self = (Waiter *)WaiterType.tp_alloc(&WaiterType, 0);
    if (!self) return NULL;
    self->loop = Py_NewRef(loop);
    self->tensor = Py_XNewRef(tensor);
    self->handle = Py_XNewRef(handle);
    if (PyList_Append(waiters, (PyObject *)self) < 0) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *loop, *waiters;
    if (!PyArg_ParseTuple(args, "OO!", &loop, &PyList_Type, &waiters)) return NULL;
    return waiter_new(loop, waiters, NULL, NULL);
}

/* Yields itself to the task, and then finishes. */
static PySendResult send_step(Waiter *self, PyObject *unused, PyObject **result) {
    if (!self->yielded) {
        self->yielded = self->blocking = true;
        *result = Py_NewRef(self);
        return PYGEN_NEXT;
    }
    PyObject *failure = self->handle ? handle_failure((Handle *)self->handle) : NULL;
    PyObject *error = failure ? PyObject_CallMethod(failure, "error", NULL) : NULL;
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    *result = failure ? NULL : Py_NewRef(self->tensor ?: Py_None);
    /* The task holds its waiter until it next suspends, and that must not keep memory alive. */
    Py_CLEAR(self->tensor);
    Py_CLEAR(self->handle);
    return failure ? PYGEN_ERROR : PYGEN_RETURN;
}

static PyObject *next_step(Waiter *self) {
    PyObject *result;
    if (send_step(self, Py_None, &result) != PYGEN_RETURN) return result;
    PyObject *stop = PyObject_CallOneArg(PyExc_StopIteration, result);
    if (stop) PyErr_SetObject(PyExc_StopIteration, stop);
    Py_XDECREF(stop);
    Py_DECREF(result);
    return NULL;
}

static PyObject *add_done_callback(Waiter *self, PyObject *const *args, Py_ssize_t count,
                                   PyObject *keywords) {
    if (count != 1 || !keywords || !PyContext_CheckExact(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected (callback, context=context)");
    Py_XSETREF(self->resume, Py_NewRef(args[0]));
    Py_XSETREF(self->context, Py_NewRef(args[1]));
    Py_RETURN_NONE;
}

/* Steps the task, unless a cancellation and a completion both came, and the other did it. */
static PyObject *resume(Waiter *self, PyObject *unused) {
    PyObject *callback = self->resume, *result = NULL;
    if (!callback) Py_RETURN_NONE;
    self->resume = NULL;
    if (PyContext_Enter(self->context) == 0) {
        result = PyObject_CallOneArg(callback, (PyObject *)self);
        if (PyContext_Exit(self->context) < 0) Py_CLEAR(result);
    }
    Py_DECREF(callback);
    Py_CLEAR(self->context);
    return result;
}

static PyObject *cancel(Waiter *self, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"msg", NULL};
    PyObject *message = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|O", names, &message)) return NULL;
    if (!self->resume || self->cancellation) Py_RETURN_FALSE;
    self->cancellation = PyTuple_Pack(message != Py_None, message);
    PyObject *method = PyObject_GetAttrString((PyObject *)self, "resume");
    bool ready = self->cancellation && method;
    PyObject *scheduled = ready ? PyObject_CallMethod(self->loop, "call_soon", "O", method) : NULL;
    Py_XDECREF(method);
    Py_CLEAR(self->tensor);
    Py_CLEAR(self->handle);
    if (!scheduled) return NULL;
    Py_DECREF(scheduled);
    Py_RETURN_TRUE;
}

static PyObject *result(Waiter *self, PyObject *unused) {
    if (!self->cancellation) Py_RETURN_NONE;
    raise_from("asyncio", "CancelledError", self->cancellation);
    return NULL;
}

static PyObject *cancelled(Waiter *self, PyObject *unused) {
    return PyBool_FromLong(self->cancellation != NULL);
}

static PyObject *done(Waiter *self, PyObject *unused) {
    return PyBool_FromLong(self->cancellation || (self->yielded && !self->resume));
}

static PyObject *get_loop(Waiter *self, PyObject *unused) { return Py_NewRef(self->loop); }

/* Its ticket, which the collector cannot see into, holds it until it is woken. After that it refers
 * to nothing that refers back, so it need not be collectable. */
static void waiter_dealloc(Waiter *self) {
    PyObject *owned[] = {self->loop,   self->tensor,  self->handle,
                         self->resume, self->context, self->cancellation};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) Py_XDECREF(owned[i]);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"add_done_callback", (PyCFunction)(void *)add_done_callback, METH_FASTCALL | METH_KEYWORDS},
    {"cancel", (PyCFunction)(void *)cancel, METH_VARARGS | METH_KEYWORDS},
    {"cancelled", (PyCFunction)cancelled, METH_NOARGS},
    {"done", (PyCFunction)done, METH_NOARGS},
    {"get_loop", (PyCFunction)get_loop, METH_NOARGS},
    {"result", (PyCFunction)result, METH_NOARGS},
    {"resume", (PyCFunction)resume, METH_NOARGS},
    {NULL},
};

static PyMemberDef members[] = {
    {"_asyncio_future_blocking", T_BOOL, offsetof(Waiter, blocking)},
    {NULL},
};

static PyAsyncMethods awaiting = {.am_await = PyObject_SelfIter, .am_send = (sendfunc)send_step};

PyTypeObject WaiterType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "baracuda_actor._lane.Waiter",
    .tp_basicsize = sizeof(Waiter),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = construct,
    .tp_dealloc = (destructor)waiter_dealloc,
    .tp_as_async = &awaiting,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)next_step,
    .tp_methods = methods,
    .tp_members = members,
};
