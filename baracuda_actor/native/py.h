/* The Python objects around lanes. `_lane.pyi` documents them. All of this runs under the GIL. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stddef.h>
#include <structmember.h>

#include "lane.h"

#define CONTAINER(pointer, Type, member) ((Type *)((char *)(pointer) - offsetof(Type, member)))

/* Causes of failure beyond the outcomes that a lane reports. */
enum { BAD_DATA = RAISED + 1, FAULTED };

typedef struct {
    PyObject_HEAD
    Group *core;
} GroupObject;

typedef struct {
    PyObject_HEAD
    Program core;
    PyObject *request;  /* names the program in errors */
    PyObject *function; /* runs it or, if it is foreign, prepares it */
    PyObject *formats;  /* bytes: how each scalar is packed */
    PyObject *linked;   /* what preparing gave; owns the memory that calls point to */
} ProgramObject;

/* A command, as Python sees it. Its lane's queue holds a reference until it settles. */
typedef struct {
    PyObject_HEAD
    Command core;
    void *arrays; /* one block behind the command's arrays */
    PyObject *values, *exception, *failure, *waiters;
} Ticket;

typedef struct {
    PyObject_HEAD
    GroupObject *group;
    Operand operand;
    Ticket *origin; /* the command that made the storage */
    Ticket *write;  /* the latest write in place through this handle */
} Handle;

extern PyTypeObject GroupType, ProgramType, TicketType, HandleType, WaiterType;

static inline Ticket *ticket_of(Command *command) { return CONTAINER(command, Ticket, core); }

static inline Ticket *queued(Lane *lane, uint64_t number) {
    return ticket_of(lane->queue[number % lane->group->capacity]);
}

/* Raises a class that a Python module defines. */
static inline void raise_from(const char *module_name, const char *class_name, PyObject *arguments) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *kind = module ? PyObject_GetAttrString(module, class_name) : NULL;
    if (kind) PyErr_SetObject(kind, arguments);
    Py_XDECREF(kind);
    Py_XDECREF(module);
}

/* py_program.c */
extern _Thread_local PyThreadState *lane_thread_state;
bool interpret(Command *command, const uint64_t *values);
bool pack_scalars(ProgramObject *program, PyObject *values, Command *command);

/* py_handle.c */
Handle *handle_new(GroupObject *group, Cell *cell, int64_t offset);
void handle_forget(Handle *handle);
PyObject *handle_failure(Handle *handle);

/* py_ticket.c */
PyObject *post(GroupObject *group, Lane *lane, ProgramObject *program, PyObject *inputs,
               PyObject *values, PyObject *sizes);
PyObject *reap(GroupObject *group, PyObject *explain);
PyObject *ticket_waiters(Ticket *ticket);
PyObject *abandon(GroupObject *group, PyObject *failure);

/* py_waiter.c */
PyObject *waiter_new(PyObject *loop, PyObject *waiters, PyObject *tensor, Handle *handle);

/* py_group.c */
long follow(GroupObject *group, PyObject *inputs, long limit, long otherwise);

/* py_shortcut.c */
bool shortcut_init(void);
PyObject *shortcut(GroupObject *group, PyObject *const *args, Py_ssize_t count);
