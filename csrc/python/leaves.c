#include "leaves.h"

#include <string.h>

enum { NUMBER_SIZE = 36 /* The most that a float, or an int of 64 bits, takes. */ };

long lms_rule_of(const Rules *rules, PyObject *value) {
    PyObject *rule = PyDict_GetItem(rules->by_class, (PyObject *)Py_TYPE(value));
    return rule && PyLong_Check(rule) ? PyLong_AsLong(rule) : NO_RULE;
}

bool lms_is_immutable(const Rules *rules, PyObject *value, int depth, size_t *budget) {
    if (!*budget || depth >= MAX_TRACE_DEPTH)
        return false;
    --*budget;
    if (is_scalar(value))
        return true;
    long rule = lms_rule_of(rules, value);
    if (rule == BY_CLOCK || rule == BY_VALUE) {
        const State *state = rules->state;
        PyObject *part =
            PyObject_GenericGetAttr(value, state->names[rule == BY_CLOCK ? TZINFO : ENUM_VALUE]);
        bool is_immutable = part && lms_is_immutable(rules, part, depth + 1, budget);
        Py_XDECREF(part);
        return is_immutable;
    }
    if (!PyTuple_CheckExact(value) && !(rule && PyFrozenSet_CheckExact(value)))
        return rule == BY_IDENTITY || rule == BY_REPR;
    PyObject *items = PyObject_GetIter(value), *item;
    bool is_immutable = items != NULL;
    while (is_immutable && (item = PyIter_Next(items))) {
        is_immutable = lms_is_immutable(rules, item, depth + 1, budget);
        Py_DECREF(item);
    }
    Py_XDECREF(items);
    return is_immutable;
}

/* Compares two new references as leaves, and releases them. Either is NULL after an error. */
static bool are_equal(const Rules *rules, PyObject *old, PyObject *new) {
    bool is_equal = old && new && (old == new || lms_equals_leaf(rules, old, new));
    Py_XDECREF(old);
    Py_XDECREF(new);
    return is_equal;
}

static bool have_equal(const Rules *rules, PyObject *leaf, PyObject *value, int name) {
    PyObject *old = PyObject_GenericGetAttr(leaf, rules->state->names[name]);
    return old && are_equal(rules, old, PyObject_GenericGetAttr(value, rules->state->names[name]));
}

bool lms_equals_leaf(const Rules *rules, PyObject *leaf, PyObject *value) {
    if (Py_TYPE(leaf) != Py_TYPE(value))
        return false;
    if (PyFloat_CheckExact(leaf)) {
        double numbers[2] = {PyFloat_AsDouble(leaf), PyFloat_AsDouble(value)};
        return !memcmp(numbers, numbers + 1, sizeof(double)); /* 0.0 is not -0.0. */
    }
    if (!is_scalar(leaf)) {
        long rule = lms_rule_of(rules, leaf);
        if (rule == BY_REPR) {
            PyObject *old = PyObject_Repr(leaf);
            return old && are_equal(rules, old, PyObject_Repr(value));
        }
        /* `==` ignores `fold`, and takes one instant in two zones for the same. */
        if (rule != BY_CLOCK || !have_equal(rules, leaf, value, TZINFO) ||
            !have_equal(rules, leaf, value, FOLD))
            return false;
    }
    return PyObject_RichCompareBool(leaf, value, Py_EQ) == 1;
}

bool lms_add_leaf_size(const State *state, PyObject *leaf, size_t *total) {
    if (leaf == Py_None || PyBool_Check(leaf))
        return true;
    int is_large = !PyFloat_CheckExact(leaf);
    if (PyLong_CheckExact(leaf))
        PyLong_AsLongLongAndOverflow(leaf, &is_large);
    if (!is_large) {
        *total += NUMBER_SIZE;
        return true;
    }
    PyObject *size = PyObject_CallMethodObjArgs(leaf, state->names[SIZEOF], NULL);
    uint64_t bytes = 0;
    bool is_ok = to_number(size, &bytes);
    Py_XDECREF(size);
    *total += (size_t)bytes;
    if (!is_ok || !(PyFrozenSet_CheckExact(leaf) || PyTuple_CheckExact(leaf)))
        return is_ok;
    PyObject *items = PyObject_GetIter(leaf), *item;
    for (is_ok = items != NULL; is_ok && (item = PyIter_Next(items)); Py_DECREF(item))
        is_ok = lms_add_leaf_size(state, item, total);
    Py_XDECREF(items);
    return is_ok;
}
