/* The change detector: tells whether a value has changed since it was packed, without packing it.
 *
 * A trace lists the nodes of a value in order: each container's type and length, and each leaf
 * itself. A comparison walks every container again. A leaf is immutable and the trace keeps it
 * alive, so finding the same object in the same place is proof that it has not changed. A value
 * that holds any other type gets an empty trace, which matches nothing.
 *
 * The garbage collector is off during a walk, so no Python code runs and no other thread can change
 * the value. Only an unusual class can break that, such as a model that makes `__dict__` a
 * property. Containers are held while they are walked, so memory stays safe even then. Building a
 * copy may call a key's `__hash__`, but by then the copy's value has been recorded.
 *
 * Scalars, dicts, lists and tuples are always traced. `TraceOptions` in lmstore/codec/changes.py
 * says which other classes are, and how.
 */
#ifndef LMSTORE_TRACE_H
#define LMSTORE_TRACE_H

#include "layout.h"
#include "leaves.h"

/* A token is a leaf's address, or else a container's length with its kind in the two bits that an
 * address has clear. An OBJECT's members follow two leaves: its class, and a layout whose first
 * attributes they are. A tuple, or a model's set of field names, has None for a layout. */
typedef uintptr_t Token;
enum { LEAF, DICT, LIST, OBJECT };
enum { OBJECT_HEADER = 2 };
#define KIND(token) ((token) & 3)
#define LENGTH(token) ((Py_ssize_t)((token) >> 2))

typedef struct {
    PyObject_VAR_HEAD /* Py_SIZE is the number of tokens. */
    size_t start, size; /* The value's place in a packed list. `size` is 0 until it has one. */
    size_t memory, fingerprint; /* Each is computed when it is first needed. */
    PyObject *rules;            /* Those of the options that it was recorded with. */
    Token tokens[];
} Trace;

/* The fields of a `TraceOptions`, and the tokens of the value that is being traced. */
typedef struct {
    Rules rules;
    PyObject *models, *ignore_fields_set_of;
    bool packs_copies, with_fields_set;
    Token *tokens;
    size_t count, capacity, budget;
} Recorder;

static inline const Attribute *attribute_at(PyObject *layout, Py_ssize_t at) {
    return &((Layout *)layout)->attributes[at];
}

/* Returns a new reference to an item of a list or a tuple, or to an attribute; or else NULL. */
static inline PyObject *member_at(PyObject *container, PyObject *layout, Py_ssize_t at) {
    if (layout != Py_None)
        return read_attribute(container, attribute_at(layout, at));
    return Py_XNewRef(PyList_CheckExact(container) ? PyList_GetItem(container, at)
                                                   : PyTuple_GetItem(container, at));
}

/* Clears the errors that only mean "not traceable": a list that shrank, or an object that lacks an
 * attribute or cannot be copied. Returns whether another, such as an interrupt, is left. */
static inline bool has_unexpected_error(void) {
    if (!PyErr_Occurred())
        return false;
    if (!PyErr_ExceptionMatches(PyExc_IndexError) &&
        !PyErr_ExceptionMatches(PyExc_AttributeError) && !PyErr_ExceptionMatches(PyExc_TypeError))
        return true;
    PyErr_Clear();
    return false;
}

/* trace.c */

bool lms_start_recorder(Recorder *recorder, PyObject *module, PyObject *options);
Trace *lms_new_trace(Recorder *recorder, PyObject *value);
void lms_empty_trace(Trace *trace);

/* Returns what to pack for a value that has just been traced. No other thread can reach a copy, so
 * its bytes always agree with the trace. */
PyObject *lms_value_to_pack(const Recorder *recorder, Trace *trace, PyObject *value);

/* Returns the bytes that a trace keeps alive, or 0 with an error. */
size_t lms_trace_memory(const State *state, Trace *trace);

/* trace_copy.c */

/* Builds the value whose tokens start at `*next`, and moves past them. */
PyObject *lms_copy_value(const State *state, const Token **next);

/* trace_match.c */

/* `trace` may be any object. After a false result, the caller calls has_unexpected_error. */
bool lms_matches(const State *state, PyObject *trace, PyObject *value);

#endif
