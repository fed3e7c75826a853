/* Posting a command, in order against all that uses its operands. */
#include "py.h"

static Ticket *ticket_new(Lane *lane, const Posting *posting, int operands, int follows) {
    ProgramObject *program = posting->program;
    PyObject *values = posting->values;
    int producers = 2 * (operands + follows);
    int scalars = program->formats ? PyBytes_GET_SIZE(program->formats) : 0;
    if (scalars > PyList_GET_SIZE(values) || VALUE_OPERANDS + operands + 2 * scalars > MAX_VALUES)
        return (Ticket *)PyErr_Format(PyExc_ValueError, "too many operands, or too few scalars");
    Ticket *ticket = (Ticket *)TicketType.tp_alloc(&TicketType, 0);
    if (!ticket) return NULL;
    Command *command = &ticket->core;
    command->program = &((ProgramObject *)Py_NewRef(program))->core;
    ticket->values = Py_NewRef(values);
    ticket->arrays = PyMem_Malloc(operands * sizeof(Operand) + producers * sizeof(Command *) +
                                  scalars * sizeof *command->scalars +
                                  lane->group->lane_count * sizeof(Position));
    if (program->core.writes) ticket->earlier = PyMem_New(Earlier, program->core.writes);
    if (ticket->arrays && (ticket->earlier || !program->core.writes)) {
        command->position = (Position){lane->index, lane->posted + 1};
        command->scalar_count = scalars;
        command->suspect = program->core.checked;
        command->operands = ticket->arrays;
        command->scalars = (void *)(command->operands + operands);
        command->producers = (void *)(command->scalars + scalars);
        command->waits = (void *)(command->producers + producers);
        if (pack_scalars(program, values, command)) return ticket;
    } else {
        PyErr_NoMemory();
    }
    Py_DECREF(ticket);
    return NULL;
}

static void forget_earlier(Ticket *ticket) {
    while (ticket->earlier_count) Py_XDECREF(ticket->earlier[--ticket->earlier_count].write);
}

/* Drops all that the command needed while it was unsettled. */
void ticket_clear(Ticket *ticket) {
    Command *command = &ticket->core;
    while (command->producer_count)
        Py_DECREF(ticket_of(command->producers[--command->producer_count]));
    if (command->program) Py_DECREF(program_of(ticket));
    command->program = NULL;
    PyMem_Free(ticket->arrays);
    ticket->arrays = NULL;
    Py_CLEAR(ticket->values);
    Py_CLEAR(ticket->exception);
    Py_CLEAR(ticket->lenders);
    if (command->claim != WITHDRAWN) forget_earlier(ticket); /* It has inherited any failure. */
}

static void add_wait(Group *group, Command *command, int lane, uint64_t number) {
    if (lane == command->position.lane || number <= group->lanes[lane].reaped) return;
    Position *wait = command->waits, *end = wait + command->wait_count;
    while (wait < end && wait->lane != lane) wait++;
    if (wait == end) command->wait_count++;
    if (wait == end || wait->number < number) *wait = (Position){lane, number};
}

static void add_producer(Command *command, Ticket *producer) {
    if (!producer) return;
    Py_INCREF(producer);
    command->producers[command->producer_count++] = &producer->core;
    /* A command that hears from its producers before it starts passes no doubt on. */
    if (producer->core.suspect && !producer->core.settled && !is_irrevocable(command->program))
        command->suspect = command->follows_suspect = true;
}

static void follow_writes(Group *group, Command *command, Handle *handle) {
    add_producer(command, handle->root->origin);
    add_producer(command, handle->root->write);
    add_wait(group, command, handle->operand.cell->writer_lane, handle->operand.cell->written);
}

/* A read follows the storage's last write, and a write follows its every use. */
static void add_operand(Group *group, Command *command, Handle *handle, bool writes) {
    Cell *cell = handle->operand.cell;
    Position here = command->position;
    follow_writes(group, command, handle);
    if (writes) {
        for (int i = 0; i < group->lane_count; i++) add_wait(group, command, i, cell->used[i]);
        cell->writer_lane = here.lane;
        cell->written = here.number;
    }
    cell->last_lane = here.lane;
    cell->used[here.lane] = here.number;
    cell->references++;
    command->operands[command->operand_count++] = handle->operand;
}

static PyObject *new_handles(GroupObject *group, PyObject *sizes) {
    PyObject *handles = PyList_New(PyTuple_GET_SIZE(sizes));
    for (Py_ssize_t i = 0; handles && i < PyTuple_GET_SIZE(sizes); i++) {
        size_t size = PyLong_AsSize_t(PyTuple_GET_ITEM(sizes, i));
        Cell *cell = PyErr_Occurred() ? NULL : cell_new(group->core, size);
        Handle *handle = cell ? handle_new(group, cell, 0) : NULL;
        if (handle)
            PyList_SET_ITEM(handles, i, (PyObject *)handle);
        else
            Py_CLEAR(handles);
    }
    return handles || PyErr_Occurred() ? handles : PyErr_NoMemory();
}

static bool keep_lenders(Ticket *ticket, Handle **handles, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!handles[i]->root->lender) continue;
        if (!ticket->lenders && !(ticket->lenders = PyList_New(0))) return false;
        if (PyList_Append(ticket->lenders, handles[i]->root->lender) < 0) return false;
    }
    return true;
}

static bool take_handles(GroupObject *self, Handle **handles, Py_ssize_t count) {
    for (; count && Py_IS_TYPE(*handles, &HandleType) && (*handles)->group == self; count--)
        handle_forget(*handles++);
    if (!count) return true;
    PyObject *message = PyUnicode_FromString("a tensor belongs to another service");
    if (message) raise_from("baracuda_protocol.errors", "InvalidRequestError", message);
    Py_XDECREF(message);
    return false;
}

PyObject *post(GroupObject *self, Lane *lane, const Posting *posting) {
    Group *group = self->core;
    Handle **handles = (Handle **)PySequence_Fast_ITEMS(posting->inputs);
    Handle **follows = posting->follows ? (Handle **)PySequence_Fast_ITEMS(posting->follows) : NULL;
    Py_ssize_t input_count = PyList_GET_SIZE(posting->inputs);
    Py_ssize_t output_count = PyTuple_GET_SIZE(posting->sizes);
    Py_ssize_t follow_count = follows ? PyTuple_GET_SIZE(posting->follows) : 0;
    if (!take_handles(self, handles, input_count) || !take_handles(self, follows, follow_count))
        return NULL;
    if (lane->posted - lane->reaped >= group->capacity) Py_RETURN_NONE;
    PyObject *outputs = new_handles(self, posting->sizes);
    Ticket *ticket =
        outputs ? ticket_new(lane, posting, input_count + output_count, follow_count) : NULL;
    if (!ticket || !keep_lenders(ticket, handles, input_count)) {
        Py_XDECREF(ticket);
        Py_XDECREF(outputs);
        return NULL;
    }
    /* Nothing from here on can fail or run Python, so a post is all or nothing. */
    Command *command = &ticket->core;
    int writes = command->program->writes;
    for (Py_ssize_t i = 0; i < follow_count; i++) follow_writes(group, command, follows[i]);
    for (Py_ssize_t i = 0; i < input_count; i++)
        add_operand(group, command, handles[i], i < writes);
    command->in_place = writes && input_count && !output_count;
    for (int i = 0; command->in_place && i < writes && i < input_count; i++) {
        Handle *root = handles[i]->root;
        if (root->write == ticket) continue;
        ticket->earlier[ticket->earlier_count++] = (Earlier){root, root->write};
        root->write = (Ticket *)Py_NewRef(ticket);
    }
    for (Py_ssize_t i = 0; i < output_count; i++) {
        Handle *output = (Handle *)PyList_GET_ITEM(outputs, i);
        add_operand(group, command, output, true);
        output->origin = (Ticket *)Py_NewRef(ticket);
    }
    command->deadline = posting->deadline;
    command->posted_at = now();
    if (command->program->patience)
        lane->patient_until = command->posted_at + command->program->patience;
    Entry *place = entry(lane, command->position.number);
    place->command = command;
    atomic_store_explicit(&place->ended_at, 0, memory_order_relaxed); /* `posted` publishes it. */
    lane->posted++;
    lane_wake(lane);
    return outputs;
}

bool release_waiters(Ticket *ticket, PyObject *waiters) {
    Py_ssize_t end = PyList_GET_SIZE(waiters);
    bool done = !ticket->waiters || PyList_SetSlice(waiters, end, end, ticket->waiters) == 0;
    Py_CLEAR(ticket->waiters);
    return done;
}

/* Borrowed. */
PyObject *ticket_waiters(Ticket *self) {
    if (!self->waiters) self->waiters = PyList_New(0);
    return self->waiters;
}

static PyObject *get_waiters(Ticket *self, void *unused) {
    return Py_XNewRef(ticket_waiters(self));
}

static PyObject *get_settled(Ticket *self, void *unused) {
    return PyBool_FromLong(self->core.settled);
}

/* In a loop rather than by recursion, since many writes in a row may have been withdrawn. */
static void ticket_dealloc(Ticket *self) {
    static _Thread_local Ticket *waiting;
    static _Thread_local bool is_looping;
    self->next_freed = waiting;
    waiting = self;
    if (is_looping) return;
    for (is_looping = true; (self = waiting);) {
        waiting = self->next_freed;
        ticket_clear(self);
        forget_earlier(self);
        PyMem_Free(self->earlier);
        Py_XDECREF(self->failure);
        Py_XDECREF(self->waiters);
        Py_TYPE(self)->tp_free(self);
    }
    is_looping = false;
}

static PyMemberDef members[] = {{"failure", T_OBJECT, offsetof(Ticket, failure), READONLY}, {NULL}};

static PyGetSetDef properties[] = {
    {"waiters", (getter)get_waiters},
    {"settled", (getter)get_settled},
    {NULL},
};

PyTypeObject TicketType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "baracuda_actor._lane.Ticket",
    .tp_basicsize = sizeof(Ticket),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)ticket_dealloc,
    .tp_members = members,
    .tp_getset = properties,
};
