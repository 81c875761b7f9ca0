/* The leaves of a trace: values that cannot change, so the same object is never read twice. */
#ifndef LMSTORE_LEAVES_H
#define LMSTORE_LEAVES_H

#include "module.h"

enum { MAX_TRACE_DEPTH = 64 };

/* The members of `Rule` in lmstore/codec/changes.py, which describes them. */
enum { NO_RULE, BY_IDENTITY, BY_REPR, BY_CLOCK, BY_VALUE, BY_ITEMS };

/* The module's state, and the `rules` of a `TraceOptions`. */
typedef struct {
    const State *state;
    PyObject *by_class;
} Rules;

static inline bool is_scalar(PyObject *value) {
    return PyUnicode_CheckExact(value) || value == Py_None || PyBool_Check(value) ||
           PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBytes_CheckExact(value);
}

/* Returns NO_RULE if the value's class has none, or is traced by its attributes. */
long lms_rule_of(const Rules *rules, PyObject *value);

/* Returns whether neither the value nor anything in it can change. Each part costs one unit of
 * `budget`. A false result may leave an error. */
bool lms_is_immutable(const Rules *rules, PyObject *value, int depth, size_t *budget);

/* Returns whether any value is interchangeable with a leaf. A false result may leave an error. */
bool lms_equals_leaf(const Rules *rules, PyObject *leaf, PyObject *value);

/* Adds the bytes that a leaf keeps alive to `total`. Returns false with an error. */
bool lms_add_leaf_size(const State *state, PyObject *leaf, size_t *total);

#endif
