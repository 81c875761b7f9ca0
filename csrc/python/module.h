/* lmstore.codec._objects: all the C that must see Python objects, or must keep the GIL.
 *
 * cffi can do neither: it releases the GIL at every call, and beside a busy thread getting it back
 * can take 5 ms. The module uses the stable ABI. lmstore/codec/_objects.pyi describes its
 * functions, and each file of this folder defines some of them.
 */
#ifndef LMSTORE_MODULE_H
#define LMSTORE_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "journal.h"

/* Makes a table's entry for a function that takes its arguments as an array. */
#define FASTCALL(function) {#function, (PyCFunction)(void (*)(void))function, METH_FASTCALL, NULL}

static inline bool has_count(Py_ssize_t given, Py_ssize_t expected) {
    if (given != expected)
        PyErr_Format(PyExc_TypeError, "expected %zd arguments, found %zd", expected, given);
    return given == expected;
}

/* to_span and to_number accept NULL, which means that an error has been set already. */
static inline bool to_span(PyObject *bytes, Span *span) {
    char *data;
    Py_ssize_t size;
    if (!bytes || PyBytes_AsStringAndSize(bytes, &data, &size))
        return false;
    *span = (Span){(const uint8_t *)data, (size_t)size};
    return true;
}

static inline bool to_number(PyObject *integer, uint64_t *number) {
    return integer &&
           ((*number = PyLong_AsUnsignedLongLong(integer)) != UINT64_MAX || !PyErr_Occurred());
}

enum { INSTANCE_DICT, FIELDS_SET, TZINFO, FOLD, ENUM_VALUE, SIZEOF, NAME_COUNT };

/* The module's state: attribute names, interned once, and its types. */
typedef struct {
    PyObject *names[NAME_COUNT];
    PyObject *model_layout; /* The attributes of a usual Pydantic model. FIELDS_SET is last. */
    PyObject *new_object;   /* `object.__new__` */
    PyTypeObject *journal_type, *layout_type, *trace_type;
} State;

/* Returns a `Journal` object's journal if changes may be staged in it. Otherwise sets an error. */
Journal *lms_appendable_journal(const State *state, PyObject *object);

/* Returns a `Layout`. If `cls` is None, it suits any class and reads each attribute by name. */
PyObject *lms_new_layout(const State *state, PyObject *cls, PyObject *names);

extern PyMethodDef lms_id_functions[], lms_layout_functions[], lms_repack_functions[],
    lms_row_functions[], lms_size_functions[], lms_trace_functions[], lms_unpack_functions[];
extern PyType_Spec lms_journal_spec, lms_layout_spec, lms_trace_spec;

#endif
