/* The Python objects around lanes. `_lane.pyi` documents them. All of this runs under the GIL. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stddef.h>
#include <structmember.h>

#include "crew.h"
#include "lane.h"

#define CONTAINER(pointer, Type, member) ((Type *)((char *)(pointer) - offsetof(Type, member)))

/* Causes of failure beyond the outcomes that a lane reports. */
enum { BAD_DATA = RAISED + 1, FAULTED };

typedef struct {
    PyObject_HEAD
    Group *core;
    PyObject *trace; /* called for each command as it settles, or null */
} GroupObject;

typedef struct {
    PyObject_HEAD
    Program core;
    PyObject *request;  /* names the program in errors */
    PyObject *label;    /* bytes */
    PyObject *function; /* runs it or, if it is foreign, prepares it */
    PyObject *formats;  /* bytes: how each scalar is packed */
    PyObject *linked;   /* what preparing gave; owns the memory that calls point to */
} ProgramObject;

/* The write that a storage had before a command's. `root` only names that storage's root handle. */
typedef struct {
    const void *root;
    struct Ticket *write;
} Earlier;

/* A command, as Python sees it. Its lane's queue holds a reference until it settles. */
typedef struct Ticket {
    PyObject_HEAD
    Command core;
    Earlier *earlier; /* for each storage that reports its failure, in case it is withdrawn */
    int earlier_count;
    struct Ticket *next_freed;
    void *arrays; /* one block behind the command's arrays */
    PyObject *values, *exception, *failure, *waiters;
    PyObject *lenders; /* those of its operands, which must outlast it */
    int64_t ended_at;
} Ticket;

/* A place in a storage. The storage's first handle is the root of its views, and speaks for all. */
typedef struct Handle {
    PyObject_HEAD
    GroupObject *group;
    Operand operand;
    struct Handle *root;
    Ticket *origin;   /* the command that made the storage */
    Ticket *write;    /* the latest write in place */
    PyObject *lender; /* keeps the memory alive if it is another library's */
    PyObject *readers; /* Python's record of the graphs that read it without naming it */
} Handle;

/* The arguments of `Group.post`. Only `follows` may be null. */
typedef struct {
    ProgramObject *program;
    PyObject *inputs, *values, *sizes, *follows;
    long long deadline;
} Posting;

extern PyTypeObject GroupType, ProgramType, TicketType, HandleType, WaiterType, CrewType;

static inline Ticket *ticket_of(Command *command) { return CONTAINER(command, Ticket, core); }

static inline ProgramObject *program_of(Ticket *ticket) {
    return CONTAINER(ticket->core.program, ProgramObject, core);
}

static inline Ticket *queued(Lane *lane, uint64_t number) {
    return ticket_of(entry(lane, number)->command);
}

/* Raises a class that a Python module defines. */
static inline void raise_from(const char *module_name, const char *class_name,
                              PyObject *arguments) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *kind = module ? PyObject_GetAttrString(module, class_name) : NULL;
    if (kind) PyErr_SetObject(kind, arguments);
    Py_XDECREF(kind);
    Py_XDECREF(module);
}

/* py_program.c */
bool interpret(Lane *lane, Command *command, const uint64_t *values);
bool pack_scalars(ProgramObject *program, PyObject *values, Command *command);

/* py_handle.c */
Handle *handle_new(GroupObject *group, Cell *cell, int64_t offset);
void handle_forget(Handle *handle);
PyObject *handle_failure(Handle *handle);

/* py_ticket.c */
PyObject *post(GroupObject *group, Lane *lane, const Posting *posting);
PyObject *ticket_waiters(Ticket *ticket);
void ticket_clear(Ticket *ticket);
bool release_waiters(Ticket *ticket, PyObject *waiters);

/* py_settle.c */
PyObject *reap(GroupObject *group, PyObject *const *args, Py_ssize_t count);
void discard_abandoned(GroupObject *group);
PyObject *withdraw(GroupObject *group, PyObject *args);
PyObject *abandon(GroupObject *group, PyObject *failure);

/* py_dlpack.c */
extern PyMethodDef dlpack_functions[];

/* py_waiter.c */
PyObject *waiter_new(PyObject *loop, PyObject *waiters, PyObject *tensor, Handle *handle);

/* py_group.c */
Lane *route(GroupObject *group, PyObject *inputs, PyObject *ranges);

/* py_shortcut.c */
bool shortcut_init(void);
PyObject *shortcut(GroupObject *group, PyObject *const *args, Py_ssize_t count);
