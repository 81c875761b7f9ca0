/* Builds a copy of a value from its trace. Each function moves `*next` past its tokens. */
#include "trace.h"

static PyObject *copy_list(const State *state, const Token **next, Py_ssize_t length) {
    PyObject *list = PyList_New(length);
    for (Py_ssize_t at = 0; list && at < length; at++) {
        PyObject *item = lms_copy_value(state, next);
        if (!item || PyList_SetItem(list, at, item))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *copy_tuple(const State *state, const Token **next, PyObject *cls,
                            Py_ssize_t length) {
    PyObject *members = copy_list(state, next, length), *tuple = (PyObject *)&PyTuple_Type;
    PyObject *copy = !members       ? NULL
                     : cls == tuple ? PyList_AsTuple(members)
                                    : PyObject_CallMethod(tuple, "__new__", "OO", cls, members);
    Py_XDECREF(members);
    return copy;
}

static PyObject *copy_object(const State *state, const Token **next, Py_ssize_t length) {
    PyObject *cls = (PyObject *)*(*next)++, *layout = (PyObject *)*(*next)++;
    bool is_set = cls == (PyObject *)&PySet_Type;
    if (layout == Py_None && !is_set)
        return copy_tuple(state, next, cls, length);
    PyObject *copy =
        is_set ? PySet_New(NULL) : PyObject_CallFunctionObjArgs(state->new_object, cls, NULL);
    for (Py_ssize_t at = 0; copy && at < length; at++) {
        PyObject *member = lms_copy_value(state, next);
        PyObject *name = is_set ? NULL : attribute_at(layout, at)->name;
        if (!member ||
            (name ? PyObject_GenericSetAttr(copy, name, member) : PySet_Add(copy, member)))
            Py_CLEAR(copy);
        Py_XDECREF(member);
    }
    return copy;
}

PyObject *lms_copy_value(const State *state, const Token **next) {
    Token token = *(*next)++;
    if (KIND(token) == LEAF)
        return Py_NewRef((PyObject *)token);
    if (KIND(token) != DICT)
        return (KIND(token) == LIST ? copy_list : copy_object)(state, next, LENGTH(token));
    PyObject *dict = PyDict_New();
    for (Py_ssize_t at = 0; dict && at < LENGTH(token); at++) {
        PyObject *key = lms_copy_value(state, next);
        PyObject *member = key ? lms_copy_value(state, next) : NULL;
        if (!member || PyDict_SetItem(dict, key, member))
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(member);
    }
    return dict;
}
