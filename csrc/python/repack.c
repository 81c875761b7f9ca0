/* Packs a list again, and reuses the bytes of each item whose trace still matches. */
#include "trace.h"

#include <string.h>

#include "lmstore.h"

/* Returns a number that the traces of equal values share. It only suggests what to compare. */
static PyObject *fingerprint_of(Trace *trace) {
    size_t hash = 1;
    for (Py_ssize_t at = 0; !trace->fingerprint && at < Py_SIZE((PyObject *)trace); at++) {
        Token token = trace->tokens[at];
        size_t part = token;
        if (KIND(token) == OBJECT) {
            part = trace->tokens[at + 1];
            /* A set's names are left out, since their order can differ. */
            at += OBJECT_HEADER + (part == (Token)&PySet_Type ? LENGTH(token) : 0);
        } else if (KIND(token) == LEAF) {
            PyObject *leaf = (PyObject *)token; /* Hashing any other leaf may run Python code. */
            part = is_scalar(leaf) ? (size_t)PyObject_Hash(leaf) : (size_t)Py_TYPE(leaf);
        }
        hash = hash * 1000003 ^ part;
    }
    return PyLong_FromSize_t(trace->fingerprint = trace->fingerprint ? trace->fingerprint : hash);
}

/* The old traces from the first change on, whose items may have moved. */
typedef struct {
    PyObject *traces;    /* A trace that has been reused is replaced by None. */
    PyObject *positions; /* By fingerprint. Built at the first search. */
    Py_ssize_t next;     /* If an item has moved, those that follow it have probably moved too. */
} Candidates;

/* Returns the old trace at `at` if it matches the item, or else NULL. */
static Trace *take_if_same(const State *state, Candidates *old, Py_ssize_t at, PyObject *item) {
    PyObject *trace = at < Py_SIZE(old->traces) ? PyList_GetItem(old->traces, at) : Py_None;
    if (!lms_matches(state, trace, item))
        return NULL;
    Py_INCREF(trace);
    PyList_SetItem(old->traces, at, Py_NewRef(Py_None));
    old->next = at + 1;
    return (Trace *)trace;
}

/* Returns the position of an old trace with the same fingerprint, or else -1. */
static Py_ssize_t find_position(const State *state, Candidates *old, Trace *trace) {
    bool is_indexed = old->positions != NULL;
    if (!is_indexed && !(old->positions = PyDict_New()))
        return -1;
    for (Py_ssize_t at = Py_SIZE(old->traces); !is_indexed && at--;) {
        PyObject *each = PyList_GetItem(old->traces, at);
        if (Py_TYPE(each) != state->trace_type || !Py_SIZE(each))
            continue;
        PyObject *key = fingerprint_of((Trace *)each);
        PyObject *number = key ? PyLong_FromSsize_t(at) : NULL;
        bool failed = !number || PyDict_SetItem(old->positions, key, number);
        Py_XDECREF(key);
        Py_XDECREF(number);
        if (failed)
            return -1;
    }
    PyObject *key = fingerprint_of(trace);
    PyObject *found = key ? PyDict_GetItem(old->positions, key) : NULL;
    Py_XDECREF(key);
    return found ? PyLong_AsSsize_t(found) : -1;
}

/* Returns the item's old trace, or else a new one after adding the item to `to_pack`. */
static Trace *trace_item(Recorder *recorder, Candidates *old, PyObject *item, PyObject *to_pack) {
    const State *state = recorder->rules.state;
    Trace *moved = take_if_same(state, old, old->next, item);
    if (moved || has_unexpected_error())
        return moved;
    Trace *trace = lms_new_trace(recorder, item);
    if (trace && Py_SIZE((PyObject *)trace) && Py_SIZE(old->traces)) {
        Py_ssize_t at = find_position(state, old, trace);
        if ((at >= 0 && (moved = take_if_same(state, old, at, item))) || has_unexpected_error()) {
            Py_DECREF(trace);
            return moved;
        }
    }
    PyObject *value = trace ? lms_value_to_pack(recorder, trace, item) : NULL;
    if (!value || PyList_Append(to_pack, value))
        Py_CLEAR(trace);
    Py_XDECREF(value);
    return trace;
}

/* Returns the bytes of the items that `traces` describe, and notes their places from `start` on.
 * An old trace's bytes are in `buffer`. `fresh` has the `count` new ones' values, in order. */
static PyObject *join_items(PyObject *traces, size_t start, PyObject *buffer, PyObject *fresh,
                            Py_ssize_t count) {
    const char *old = PyByteArray_Check(buffer) ? PyByteArray_AsString(buffer)
                                                : PyBytes_AsString(buffer);
    const char *next = old ? PyBytes_AsString(fresh) : NULL;
    if (!next)
        return NULL;
    size_t left = (size_t)Py_SIZE(fresh), total = left;
    for (Py_ssize_t at = 0; at < Py_SIZE(traces); at++) {
        Trace *trace = (Trace *)PyList_GetItem(traces, at);
        if (trace->start + trace->size > (size_t)Py_SIZE(buffer))
            return PyErr_Format(PyExc_ValueError, "a trace lies outside the buffer");
        total += trace->size;
    }
    bool is_all_new = count == Py_SIZE(traces);
    PyObject *joined =
        is_all_new ? Py_NewRef(fresh) : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)total);
    char *out = joined ? PyBytes_AsString(joined) : NULL;
    for (Py_ssize_t at = 0; joined && at < Py_SIZE(traces); at++) {
        Trace *trace = (Trace *)PyList_GetItem(traces, at);
        const char *source = trace->size ? old + trace->start : next;
        if (!trace->size) {
            trace->size = --count ? lms_first_value_size((const uint8_t *)next, left) : left;
            next += trace->size, left -= trace->size;
        }
        if (!trace->size) {
            Py_DECREF(joined);
            return PyErr_Format(PyExc_ValueError, "expected one msgpack value for each item");
        }
        if (!is_all_new)
            memcpy(out, source, trace->size);
        trace->start = start;
        start += trace->size, out += trace->size;
    }
    return joined;
}

static PyObject *repack(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    if (given != 5 || !PyList_Check(arguments[0]) || !PyList_Check(arguments[1]))
        return PyErr_Format(PyExc_TypeError, "repack takes two lists and 3 more arguments");
    PyObject *items = arguments[0], *traces = arguments[1], *buffer = arguments[2];
    PyObject *rest = NULL, *rest_traces = NULL, *to_pack = NULL, *fresh = NULL, *tail = NULL;
    Candidates old = {NULL, NULL, 0};
    Recorder recorder;
    if (!lms_start_recorder(&recorder, module, arguments[3]))
        return NULL;
    const State *state = recorder.rules.state;

    /* Count the unchanged items and trace the others, all at one moment. */
    int was_collecting = PyGC_Disable();
    Py_ssize_t same = 0;
    size_t kept = 0, memory = 0;
    for (; same < Py_SIZE(items) && same < Py_SIZE(traces); same++) {
        Trace *trace = (Trace *)PyList_GetItem(traces, same);
        if (!lms_matches(state, (PyObject *)trace, PyList_GetItem(items, same)))
            break;
        kept += trace->size, memory += trace->memory;
    }
    bool is_ok = !has_unexpected_error() && (rest = PyList_GetSlice(items, same, PY_SSIZE_T_MAX)) &&
                 (old.traces = PyList_GetSlice(traces, same, PY_SSIZE_T_MAX)) &&
                 (rest_traces = PyList_New(0)) && (to_pack = PyList_New(0));
    for (Py_ssize_t at = 0; is_ok && at < Py_SIZE(rest); at++) {
        Trace *trace = trace_item(&recorder, &old, PyList_GetItem(rest, at), to_pack);
        is_ok = trace && !PyList_Append(rest_traces, (PyObject *)trace);
        Py_XDECREF((PyObject *)trace);
    }
    PyMem_Free(recorder.tokens);
    if (was_collecting)
        PyGC_Enable();

    Py_ssize_t count = is_ok ? Py_SIZE(to_pack) : 0;
    is_ok = is_ok && (fresh = count ? PyObject_CallFunctionObjArgs(arguments[4], to_pack, NULL)
                                    : PyBytes_FromString(""));
    for (Py_ssize_t at = 0; is_ok && at < Py_SIZE(rest); at++) {
        Trace *trace = (Trace *)PyList_GetItem(rest_traces, at);
        /* An item that was packed itself, not as a copy, may have been changed meanwhile. */
        if (!trace->size && !recorder.packs_copies &&
            !lms_matches(state, (PyObject *)trace, PyList_GetItem(rest, at)))
            lms_empty_trace(trace);
        is_ok = !has_unexpected_error() && lms_trace_memory(state, trace);
        memory += trace->memory;
    }
    is_ok = is_ok && (tail = join_items(rest_traces, kept, buffer, fresh, count)) &&
            !PyList_SetSlice(traces, same, PY_SSIZE_T_MAX, rest_traces);
    PyObject *result =
        is_ok ? Py_BuildValue("nOn", (Py_ssize_t)kept, tail, (Py_ssize_t)memory) : NULL;
    PyObject *owned[] = {rest, rest_traces, to_pack, fresh, tail, old.traces, old.positions};
    for (size_t at = 0; at < sizeof owned / sizeof *owned; at++)
        Py_XDECREF(owned[at]);
    return result;
}

PyMethodDef lms_repack_functions[] = {FASTCALL(repack), {NULL, NULL, 0, NULL}};
