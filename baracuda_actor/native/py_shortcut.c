/* The commonest request, one whose job is cached and gives one new tensor, without the interpreter.
 *
 * It decides nothing: the job says what to post and where. Every other request, and every error,
 * is left to `Dispatcher.submit`, which does the same steps in Python.
 */
#include "py.h"

enum { LAYOUT, HANDLE, OWNER, PER_CALL, SHORTCUT, NAME_COUNT };
static PyObject *names[NAME_COUNT];

bool shortcut_init(void) {
    const char *texts[NAME_COUNT] = {"layout", "handle", "owner", "per_call", "shortcut"};
    for (int i = 0; i < NAME_COUNT; i++)
        if (!(names[i] = PyUnicode_InternFromString(texts[i]))) return false;
    return true;
}

/* A field's part of the key. Its handle or its number goes on the matching list. */
static PyObject *split_field(PyObject *name, PyObject *value, PyObject *per_call,
                             PyTypeObject *tensor_type, PyObject *handles, PyObject *scalars) {
    if (Py_IS_TYPE(value, tensor_type)) {
        PyObject *handle = PyObject_GetAttr(value, names[HANDLE]);
        bool listed = handle && PyList_Append(handles, handle) == 0;
        Py_XDECREF(handle);
        return listed ? PyObject_GetAttr(value, names[LAYOUT]) : NULL;
    }
    int varies = PySet_Contains(per_call, name);
    if (varies < 0 || (varies && PyList_Append(scalars, value) < 0)) return NULL;
    return Py_NewRef(varies ? (PyObject *)Py_TYPE(value) : value);
}

/* The key that `Request.split` gives. */
static PyObject *split(PyObject *request, PyTypeObject *tensor_type, PyObject *handles,
                       PyObject *scalars) {
    PyObject *fields = PyObject_GenericGetDict(request, NULL), *name, *value;
    PyObject *per_call = fields ? PyObject_GetAttr(request, names[PER_CALL]) : NULL;
    PyObject *key = per_call ? PyTuple_New(1 + PyDict_GET_SIZE(fields)) : NULL;
    if (key) PyTuple_SET_ITEM(key, 0, Py_NewRef(Py_TYPE(request)));
    for (Py_ssize_t at = 0, i = 1; key && PyDict_Next(fields, &at, &name, &value); i++) {
        PyObject *part = split_field(name, value, per_call, tensor_type, handles, scalars);
        if (part)
            PyTuple_SET_ITEM(key, i, part);
        else
            Py_CLEAR(key);
    }
    Py_XDECREF(per_call);
    Py_XDECREF(fields);
    return key;
}

static PyObject *new_tensor(PyTypeObject *type, PyObject *layout, PyObject *handle,
                            PyObject *owner) {
    PyObject *tensor = type->tp_alloc(type, 0), *values[] = {layout, handle, owner};
    for (int i = LAYOUT; tensor && i <= OWNER; i++)
        if (PyObject_SetAttr(tensor, names[i], values[i]) < 0) Py_CLEAR(tensor);
    return tensor;
}

/* `recipe` is (layout, sizes, programs, route). Gives the outputs, or else null with or without an
 * exception. */
static PyObject *post_recipe(GroupObject *group, PyObject *recipe, PyObject *asked_route,
                             PyObject *handles, PyObject *scalars) {
    PyObject **parts = PySequence_Fast_ITEMS(recipe);
    Lane *lane = route(group, handles, asked_route != Py_None ? asked_route : parts[3]);
    PyObject *index = lane ? PyLong_FromLong(lane->index) : NULL;
    PyObject *program = index ? PyDict_GetItemWithError(parts[2], index) : NULL;
    Py_XDECREF(index);
    if (!program) return NULL;
    Posting posting = {(ProgramObject *)program, handles, scalars, parts[1]};
    PyObject *outputs = post(group, lane, &posting);
    if (outputs == Py_None) Py_CLEAR(outputs);
    return outputs;
}

PyObject *shortcut(GroupObject *group, PyObject *const *args, Py_ssize_t count) {
    if (count != 5 || !PyDict_Check(args[2]) || !PyType_Check(args[3]))
        return PyErr_Format(PyExc_TypeError, "expected (request, route, jobs, tensor type, owner)");
    PyTypeObject *type = (PyTypeObject *)args[3];
    PyObject *handles = PyList_New(0), *scalars = PyList_New(0);
    PyObject *key = handles && scalars ? split(args[0], type, handles, scalars) : NULL;
    PyObject *job = key ? PyDict_GetItemWithError(args[2], key) : NULL;
    PyObject *recipe = job ? PyObject_GetAttr(job, names[SHORTCUT]) : NULL;
    bool usable = recipe && PyTuple_Check(recipe) && PyTuple_GET_SIZE(recipe) == 4;
    PyObject *outputs = usable ? post_recipe(group, recipe, args[1], handles, scalars) : NULL;
    PyObject *handle = outputs ? PyList_GET_ITEM(outputs, 0) : NULL;
    PyObject *tensor =
        handle ? new_tensor(type, PyTuple_GET_ITEM(recipe, 0), handle, args[4]) : NULL;
    PyObject *temporaries[] = {handles, scalars, key, recipe, outputs};
    for (size_t i = 0; i < sizeof temporaries / sizeof *temporaries; i++)
        Py_XDECREF(temporaries[i]);
    return tensor || PyErr_Occurred() ? tensor : Py_NewRef(Py_None);
}
