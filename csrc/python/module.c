#include "module.h"

#include "lmstore.h"

static const char *const names[NAME_COUNT] = {
    [INSTANCE_DICT] = "__dict__", [FIELDS_SET] = "__pydantic_fields_set__",
    [TZINFO] = "tzinfo",          [FOLD] = "fold",
    [ENUM_VALUE] = "_value_",     [SIZEOF] = "__sizeof__"};

static int set_up(PyObject *module) {
    PyMethodDef *tables[] = {lms_id_functions,    lms_layout_functions, lms_repack_functions,
                             lms_row_functions,   lms_size_functions,   lms_trace_functions,
                             lms_unpack_functions};
    lms_init();
    for (size_t at = 0; at < sizeof tables / sizeof *tables; at++)
        if (PyModule_AddFunctions(module, tables[at]))
            return -1;
    State *state = PyModule_GetState(module);
    state->journal_type = (PyTypeObject *)PyType_FromSpec(&lms_journal_spec);
    if (PyModule_AddObjectRef(module, "Journal", (PyObject *)state->journal_type))
        return -1;
    for (int at = 0; at < NAME_COUNT; at++)
        if (!(state->names[at] = PyUnicode_InternFromString(names[at])))
            return -1;
    state->layout_type = (PyTypeObject *)PyType_FromSpec(&lms_layout_spec);
    if (PyModule_AddObjectRef(module, "Layout", (PyObject *)state->layout_type))
        return -1;
    PyObject *parts = Py_BuildValue("ssss", names[INSTANCE_DICT], "__pydantic_extra__",
                                    "__pydantic_private__", names[FIELDS_SET]);
    state->model_layout = parts ? lms_new_layout(state, Py_None, parts) : NULL;
    Py_XDECREF(parts);
    state->new_object = PyObject_GetAttrString((PyObject *)&PyBaseObject_Type, "__new__");
    if (!state->model_layout || !state->new_object)
        return -1;
    state->trace_type = (PyTypeObject *)PyType_FromSpec(&lms_trace_spec);
    return state->trace_type ? 0 : -1;
}

static void tear_down(void *module) {
    State *state = PyModule_GetState(module);
    if (!state)
        return;
    for (int at = 0; at < NAME_COUNT; at++)
        Py_CLEAR(state->names[at]);
    Py_CLEAR(state->model_layout);
    Py_CLEAR(state->new_object);
    Py_CLEAR(state->journal_type);
    Py_CLEAR(state->layout_type);
    Py_CLEAR(state->trace_type);
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)set_up}, {0, NULL}};

static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                 .m_name = "lmstore.codec._objects",
                                 .m_size = sizeof(State),
                                 .m_slots = slots,
                                 .m_free = tear_down};

PyMODINIT_FUNC PyInit__objects(void) { return PyModuleDef_Init(&definition); }
