/* Handles: a place in a storage, and the commands whose outcome that storage reports. */
#include "py.h"

/* Takes over one reference to the cell. */
Handle *handle_new(GroupObject *group, Cell *cell, int64_t offset) {
    Handle *self = PyObject_New(Handle, &HandleType);
    if (!self) {
        cell_drop(group->core, cell, NULL);
        return NULL;
    }
    self->group = (GroupObject *)Py_NewRef(group);
    self->operand = (Operand){cell, offset};
    self->root = self;
    self->origin = self->write = NULL;
    self->lender = self->readers = NULL;
    return self;
}

static bool succeeded(Ticket *ticket) { return ticket->core.settled && !ticket->failure; }

static bool failure_was_raised(Ticket *ticket) {
    if (!ticket->failure) return false;
    PyObject *raised = PyObject_GetAttrString(ticket->failure, "raised");
    if (!raised) PyErr_WriteUnraisable(ticket->failure);
    Py_XDECREF(raised);
    return raised == Py_True;
}

static Ticket *write_before(Ticket *ticket, Handle *root) {
    for (int i = 0; i < ticket->earlier_count; i++)
        if (ticket->earlier[i].root == root) return ticket->earlier[i].write;
    return NULL;
}

/* Lets go of commands with nothing left to say. A failed write has left the storage as it was, so
 * that includes one whose error a caller has had. */
void handle_forget(Handle *handle) {
    Handle *self = handle->root;
    if (self->origin && succeeded(self->origin)) Py_CLEAR(self->origin);
    while (self->write && (succeeded(self->write) || failure_was_raised(self->write)))
        Py_SETREF(self->write, (Ticket *)Py_XNewRef(write_before(self->write, self)));
}

static PyObject *view(Handle *self, PyObject *argument) {
    int64_t shift = PyLong_AsLongLong(argument);
    if (shift == -1 && PyErr_Occurred()) return NULL;
    self->operand.cell->references++;
    Handle *other = handle_new(self->group, self->operand.cell, self->operand.offset + shift);
    if (other) other->root = (Handle *)Py_NewRef(self->root);
    return (PyObject *)other;
}

static PyObject *alias(Handle *self, PyObject *unused) {
    self->operand.cell->references++;
    Handle *other = handle_new(self->group, self->operand.cell, self->operand.offset);
    if (!other) return NULL;
    other->origin = (Ticket *)Py_XNewRef(self->root->origin);
    other->lender = Py_XNewRef(self->root->lender);
    other->readers = Py_XNewRef(self->root->readers);
    return (PyObject *)other;
}

/* Fills in what must settle before the storage is ready, latest first, and counts it. */
static int find_pending(Handle *handle, Ticket *tickets[2]) {
    Handle *self = handle->root;
    if (self->origin && self->origin->failure) return 0; /* Nothing can change that. */
    Cell *cell = self->operand.cell;
    Lane *lane = &self->group->core->lanes[cell->writer_lane];
    Ticket *latest = cell->written > lane->reaped ? queued(lane, cell->written) : NULL;
    int count = 0;
    if (latest && !latest->core.settled) tickets[count++] = latest;
    if (self->origin && self->origin != latest && !self->origin->core.settled)
        tickets[count++] = self->origin;
    return count;
}

static PyObject *pending(Handle *self, PyObject *unused) {
    Ticket *tickets[2];
    int count = find_pending(self, tickets);
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) PyList_SET_ITEM(list, i, Py_NewRef(tickets[i]));
    return list;
}

static PyObject *park(Handle *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected (loop, tensor)");
    Ticket *tickets[2];
    if (find_pending(self, tickets) != 1) Py_RETURN_NONE;
    /* Withdrawing a graph wakes those who wait for its results, too soon for its state. */
    if (tickets[0] != self->root->origin && !tickets[0]->core.in_place) Py_RETURN_NONE;
    PyObject *waiters = ticket_waiters(tickets[0]);
    return waiters ? waiter_new(args[0], waiters, args[1], self) : NULL;
}

static PyObject *get_address(Handle *self, void *unused) {
    Operand place = self->operand;
    return PyLong_FromUnsignedLongLong((uint64_t)place.cell->pointer + place.offset);
}

static PyObject *pin(Handle *self, PyObject *unused) {
    self->operand.cell->pins++;
    return get_address(self, NULL);
}

static PyObject *unpin(Handle *self, PyObject *unused) {
    void *pointer;
    Py_BEGIN_ALLOW_THREADS
    pointer = cell_unpin(self->group->core, self->operand.cell);
    Py_END_ALLOW_THREADS
    return PyLong_FromVoidPtr(pointer);
}

static PyObject *shares_storage(Handle *self, PyObject *other) {
    return PyBool_FromLong(Py_IS_TYPE(other, &HandleType) &&
                           ((Handle *)other)->operand.cell == self->operand.cell);
}

/* Borrowed, or null. */
PyObject *handle_failure(Handle *handle) {
    Handle *self = handle->root;
    handle_forget(self);
    if (self->origin && self->origin->failure) return self->origin->failure;
    return self->write ? self->write->failure : NULL;
}

static PyObject *get_failure(Handle *self, void *unused) {
    return Py_NewRef(handle_failure(self) ?: Py_None);
}

static PyObject *get_lender(Handle *self, void *unused) {
    return Py_NewRef(self->root->lender ?: Py_None);
}

static PyObject *get_readers(Handle *self, void *unused) {
    return Py_NewRef(self->root->readers ?: Py_None);
}

static int set_readers(Handle *self, PyObject *readers, void *unused) {
    Py_XSETREF(self->root->readers, Py_XNewRef(readers));
    return 0;
}

static PyObject *get_storage(Handle *self, void *unused) {
    return PyLong_FromVoidPtr(self->operand.cell);
}

static void handle_dealloc(Handle *self) {
    cell_drop(self->group->core, self->operand.cell, NULL);
    Py_XDECREF(self->origin);
    Py_XDECREF(self->write);
    Py_XDECREF(self->lender);
    Py_XDECREF(self->readers);
    if (self->root != self) Py_DECREF(self->root);
    Py_DECREF(self->group);
    PyObject_Free(self);
}

static PyMethodDef methods[] = {
    {"view", (PyCFunction)view, METH_O},
    {"alias", (PyCFunction)alias, METH_NOARGS},
    {"pending", (PyCFunction)pending, METH_NOARGS},
    {"park", (PyCFunction)(void *)park, METH_FASTCALL},
    {"pin", (PyCFunction)pin, METH_NOARGS},
    {"unpin", (PyCFunction)unpin, METH_NOARGS},
    {"shares_storage", (PyCFunction)shares_storage, METH_O},
    {NULL},
};

static PyMemberDef members[] = {
    {"offset", T_LONGLONG, offsetof(Handle, operand.offset), READONLY},
    {NULL},
};

static PyGetSetDef properties[] = {
    {"failure", (getter)get_failure},
    {"lender", (getter)get_lender},
    {"readers", (getter)get_readers, (setter)set_readers},
    {"storage", (getter)get_storage},
    {"address", (getter)get_address},
    {NULL},
};

PyTypeObject HandleType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "baracuda_actor._lane.Handle",
    .tp_basicsize = sizeof(Handle),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)handle_dealloc,
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = properties,
};
