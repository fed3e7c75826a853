/* DLPack's capsules. They are made here because a deleter may be called without the GIL. */
#include "py.h"

enum { MAX_RANK = 8, READ_ONLY = 1 };

typedef struct {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} Description;

typedef struct Plain {
    Description tensor;
    void *context;
    void (*deleter)(struct Plain *);
} Plain;

typedef struct Versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct Versioned *);
    uint64_t flags;
    Description tensor;
} Versioned;

typedef struct {
    union {
        Plain plain;
        Versioned versioned;
    };
    PyObject *keeper;
    int64_t shape[MAX_RANK], strides[MAX_RANK];
} Export;

static const char PLAIN[] = "dltensor", VERSIONED[] = "dltensor_versioned";

static void delete_export(void *pointer) {
    Export *export = pointer;
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(export->keeper);
        PyGILState_Release(state);
    }
    free(export);
}

/* A consumer renames the capsule, and from then on the deleter is its to call. */
static void destroy_capsule(PyObject *capsule) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (PyCapsule_IsValid(capsule, PLAIN)) {
        Plain *managed = PyCapsule_GetPointer(capsule, PLAIN);
        if (managed->deleter) managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, VERSIONED)) {
        Versioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
        if (managed->deleter) managed->deleter(managed);
    }
    PyErr_Restore(type, value, traceback);
}

static PyObject *to_dlpack(PyObject *module, PyObject *args) {
    PyObject *keeper, *shape, *strides;
    Description tensor = {.lanes = 1};
    int versioned, read_only;
    if (!PyArg_ParseTuple(args, "OK(ii)(bb)O!O!pp", &keeper, &tensor.data, &tensor.device_type,
                          &tensor.device_id, &tensor.code, &tensor.bits, &PyTuple_Type, &shape,
                          &PyTuple_Type, &strides, &versioned, &read_only))
        return NULL;
    tensor.rank = PyTuple_GET_SIZE(shape);
    if (tensor.rank > MAX_RANK || tensor.rank != PyTuple_GET_SIZE(strides))
        return PyErr_Format(PyExc_ValueError, "not a layout");
    Export *export = malloc(sizeof *export);
    if (!export) return PyErr_NoMemory();
    tensor.shape = export->shape;
    tensor.strides = export->strides;
    for (int i = 0; i < tensor.rank; i++) {
        tensor.shape[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(shape, i));
        tensor.strides[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(strides, i));
    }
    if (versioned)
        export->versioned =
            (Versioned){1, 1, NULL, (void *)delete_export, read_only * READ_ONLY, tensor};
    else
        export->plain = (Plain){tensor, NULL, (void *)delete_export};
    export->keeper = Py_NewRef(keeper);
    PyObject *capsule = PyCapsule_New(export, versioned ? VERSIONED : PLAIN, destroy_capsule);
    if (!capsule) delete_export(export);
    return capsule;
}

static PyObject *as_tuple(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (value)
            PyTuple_SET_ITEM(tuple, i, value);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *from_dlpack(PyObject *module, PyObject *capsule) {
    bool versioned = PyCapsule_IsValid(capsule, VERSIONED);
    void *managed = PyCapsule_GetPointer(capsule, versioned ? VERSIONED : PLAIN);
    if (!managed) return NULL;
    if (versioned && ((Versioned *)managed)->major != 1)
        return PyErr_Format(PyExc_BufferError, "only version 1 of DLPack is supported");
    Description *tensor = versioned ? &((Versioned *)managed)->tensor : &((Plain *)managed)->tensor;
    bool read_only = versioned && ((Versioned *)managed)->flags & READ_ONLY;
    /* The producer's capsule is spent, and one of ours calls the deleter in its place. */
    PyObject *keeper = PyCapsule_New(managed, versioned ? VERSIONED : PLAIN, destroy_capsule);
    if (!keeper) return NULL;
    PyCapsule_SetName(capsule, versioned ? "used_dltensor_versioned" : "used_dltensor");
    PyObject *strides =
        tensor->strides ? as_tuple(tensor->strides, tensor->rank) : Py_NewRef(Py_None);
    return Py_BuildValue("NK(iii)NNO", keeper, (uint64_t)tensor->data + tensor->byte_offset,
                         tensor->code, tensor->bits, tensor->lanes,
                         as_tuple(tensor->shape, tensor->rank), strides,
                         read_only ? Py_True : Py_False);
}

PyMethodDef dlpack_functions[] = {
    {"to_dlpack", to_dlpack, METH_VARARGS},
    {"from_dlpack", from_dlpack, METH_O},
    {NULL},
};
