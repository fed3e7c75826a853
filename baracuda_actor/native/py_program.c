/* Programs, and the one place where a lane takes the GIL. */
#include "py.h"

static bool prepare(ProgramObject *self, int generation) {
    PyObject *linked = PyObject_CallFunction(self->function, "i", generation), *names, *keep;
    if (!linked) return false;
    Program *program = &self->core;
    Py_ssize_t call_bytes, patch_bytes, scratch;
    long long cost;
    if (!PyArg_ParseTuple(linked, "y#y#nOOL", &program->calls, &call_bytes, &program->patches,
                          &patch_bytes, &scratch, &names, &keep, &cost)) {
        Py_DECREF(linked);
        return false;
    }
    Py_XSETREF(self->linked, linked);
    program->call_count = call_bytes / sizeof(Call);
    program->patch_count = patch_bytes / sizeof(Patch);
    program->scratch = scratch;
    if (cost) program->cost = cost;
    program->generation = generation;
    return true;
}

static bool run(ProgramObject *self, Ticket *ticket, const uint64_t *values) {
    PyObject *pointers = PyTuple_New(ticket->core.operand_count);
    for (int i = 0; pointers && i < ticket->core.operand_count; i++) {
        PyObject *pointer = PyLong_FromUnsignedLongLong(values[VALUE_OPERANDS + i]);
        if (pointer)
            PyTuple_SET_ITEM(pointers, i, pointer);
        else
            Py_CLEAR(pointers);
    }
    if (!pointers) return false;
    PyObject *result = PyObject_CallFunctionObjArgs(self->function, pointers, ticket->values, NULL);
    Py_DECREF(pointers);
    Py_XDECREF(result);
    return result != NULL;
}

static PyObject *take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

bool interpret(Lane *lane, Command *command, const uint64_t *values) {
    PyEval_RestoreThread(lane->thread_state);
    ProgramObject *self = CONTAINER(command->program, ProgramObject, core);
    Ticket *ticket = ticket_of(command);
    bool done = self->core.foreign ? prepare(self, command->generation) : run(self, ticket, values);
    if (!done) ticket->exception = take_exception();
    PyEval_SaveThread();
    return done;
}

static void pack_scalar(char format, PyObject *value, void *words) {
    if (format == 'q') {
        int64_t number = PyLong_AsLongLong(value);
        memcpy(words, &number, sizeof number);
    } else if (format != 'x') {
        Py_complex number = PyComplex_AsCComplex(value);
        float narrow[2] = {number.real, number.imag};
        double wide[2] = {number.real, number.imag};
        memcpy(words, format == 'f' ? (void *)narrow : wide,
               format == 'f' ? sizeof narrow : sizeof wide);
    }
}

bool pack_scalars(ProgramObject *self, PyObject *values, Command *command) {
    for (int i = 0; i < command->scalar_count && !PyErr_Occurred(); i++)
        pack_scalar(PyBytes_AS_STRING(self->formats)[i], PyList_GET_ITEM(values, i),
                    command->scalars[i]);
    return !PyErr_Occurred();
}

static PyObject *program_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"request", "function", "formats", "cost", "patience",
                            "blocks",  "checked",  "writes",  NULL};
    PyObject *request, *function, *formats = NULL;
    long long cost = 0, patience = 0;
    int blocks = 0, checked = 0, writes = 0;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|$SLLppi", names, &request, &function,
                                     &formats, &cost, &patience, &blocks, &checked, &writes))
        return NULL;
    PyObject *name = PyObject_CallMethod(request, "op_name", NULL);
    PyObject *label = name ? PyUnicode_AsEncodedString(name, "utf-8", "replace") : NULL;
    ProgramObject *self = label ? (ProgramObject *)type->tp_alloc(type, 0) : NULL;
    Py_XDECREF(name);
    if (!self) {
        Py_XDECREF(label);
        return NULL;
    }
    self->label = label;
    self->core = (Program){.cost = cost, .patience = patience, .blocks = blocks, .checked = checked,
                           .writes = writes, .foreign = formats != NULL,
                           .label = PyBytes_AS_STRING(label)};
    self->request = Py_NewRef(request);
    self->function = Py_NewRef(function);
    self->formats = Py_XNewRef(formats);
    return (PyObject *)self;
}

static void program_dealloc(ProgramObject *self) {
    Py_XDECREF(self->request);
    Py_XDECREF(self->label);
    Py_XDECREF(self->function);
    Py_XDECREF(self->formats);
    Py_XDECREF(self->linked);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *prepare_method(ProgramObject *self, PyObject *argument) {
    int generation = PyLong_AsLong(argument);
    bool stale = self->core.foreign && self->core.generation != generation;
    if (PyErr_Occurred() || (stale && !prepare(self, generation))) return NULL;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"prepare", (PyCFunction)prepare_method, METH_O}, {NULL}};

static PyMemberDef members[] = {
    {"request", T_OBJECT, offsetof(ProgramObject, request), READONLY},
    {"linked", T_OBJECT, offsetof(ProgramObject, linked), READONLY},
    {NULL},
};

PyTypeObject ProgramType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "baracuda_actor._lane.Program",
    .tp_basicsize = sizeof(ProgramObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = program_new,
    .tp_dealloc = (destructor)program_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
