/* The extension module. */
#include "py.h"

/* Stands in for cuMemcpyAsync when the host is the device. */
static int host_copy(void *to, const void *from, size_t size) {
    if (size) memcpy(to, from, size);
    return 0;
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "baracuda_actor._lane",
    .m_size = -1,
    .m_methods = dlpack_functions,
};

#define CONSTANT(name) {#name, name}

PyMODINIT_FUNC PyInit__lane(void) {
    PyTypeObject *types[] = {
        &GroupType, &ProgramType, &TicketType, &HandleType, &WaiterType, &CrewType,
    };
    struct {
        const char *name;
        long value;
    } constants[] = {
        {"HOST_COPY", (long)host_copy},
        {"CREW_MOVE_BYTES", (long)crew_move_bytes},
        CONSTANT(MAX_ARGUMENTS),
        CONSTANT(MAX_MARKS),
        CONSTANT(VALUE_STATUS),
        CONSTANT(VALUE_SCRATCH),
        CONSTANT(VALUE_OPERANDS),
        CONSTANT(EXPIRED),
        CONSTANT(REFUSED),
        CONSTANT(NO_MEMORY),
        CONSTANT(CALL_FAILED),
        CONSTANT(BAD_DATA),
    };
    PyObject *module = shortcut_init() ? PyModule_Create(&definition) : NULL;
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0) Py_CLEAR(module);
    for (size_t i = 0; module && i < sizeof constants / sizeof *constants; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            Py_CLEAR(module);
    return module;
}
