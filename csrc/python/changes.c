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
#include "module.h"

#include <string.h>

#include "layout.h"
#include "leaves.h"
#include "lmstore.h"

enum { MAX_TOKENS = 1 << 21 /* For all the traces of one call. */ };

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

static bool is_instance(PyObject *value, PyObject *cls) {
    return PyType_Check(cls) && PyType_IsSubtype(Py_TYPE(value), (PyTypeObject *)cls);
}

static const Attribute *attribute_at(PyObject *layout, Py_ssize_t at) {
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
static bool has_unexpected_error(void) {
    if (!PyErr_Occurred())
        return false;
    if (!PyErr_ExceptionMatches(PyExc_IndexError) &&
        !PyErr_ExceptionMatches(PyExc_AttributeError) && !PyErr_ExceptionMatches(PyExc_TypeError))
        return true;
    PyErr_Clear();
    return false;
}

/* Recording */

static void release_tokens(const Token *tokens, size_t count) {
    while (count--)
        if (KIND(tokens[count]) == LEAF)
            Py_DECREF((PyObject *)tokens[count]);
}

static bool add_token(Recorder *recorder, Token token) {
    if (!recorder->budget)
        return false;
    if (recorder->count == recorder->capacity) {
        size_t capacity = 2 * recorder->capacity + 64;
        Token *larger = PyMem_Realloc(recorder->tokens, capacity * sizeof(Token));
        if (!larger)
            return false;
        recorder->tokens = larger, recorder->capacity = capacity;
    }
    if (KIND(token) == LEAF)
        Py_INCREF((PyObject *)token);
    recorder->tokens[recorder->count++] = token;
    recorder->budget--;
    return true;
}

static bool add_object(Recorder *recorder, PyObject *value, PyObject *layout, Py_ssize_t length) {
    return add_token(recorder, (Token)length << 2 | OBJECT) &&
           add_token(recorder, (Token)Py_TYPE(value)) && add_token(recorder, (Token)layout);
}

/* Returns how many of a layout's attributes to trace, or -1 with an error. The names that follow
 * `__dict__` are left out if that dict has them all, since its tokens then cover them. */
static Py_ssize_t count_attributes(PyObject *value, PyObject *layout) {
    Py_ssize_t length = Py_SIZE(layout), count = 0;
    while (count < length && attribute_at(layout, count++)->offset != WHOLE_DICT) {
    }
    if (count == length)
        return length;
    PyObject *dict = member_at(value, layout, count - 1);
    int has_all = dict ? PyDict_CheckExact(dict) : -1;
    for (Py_ssize_t at = count; has_all == 1 && at < length; at++)
        has_all = PyDict_Contains(dict, attribute_at(layout, at)->name);
    Py_XDECREF(dict);
    return has_all < 0 ? -1 : has_all ? count : length;
}

/* Returns -1 if the value is not a container that can be traced. Sets `layout` if it has one. */
static Py_ssize_t count_members(const Recorder *recorder, PyObject *value, PyObject **layout) {
    if (PyDict_CheckExact(value))
        return PyDict_Size(value);
    if (PyList_CheckExact(value) || PyTuple_CheckExact(value) ||
        (PyTuple_Check(value) && lms_rule_of(&recorder->rules, value) == BY_ITEMS))
        return Py_SIZE(value);
    PyObject *rule = PyDict_GetItem(recorder->rules.by_class, (PyObject *)Py_TYPE(value));
    if (rule && Py_TYPE(rule) == recorder->rules.state->layout_type &&
        ((Layout *)rule)->cls == (PyObject *)Py_TYPE(value))
        return count_attributes(value, *layout = rule);
    bool is_model = PySet_CheckExact(recorder->models)
                        ? PySet_Contains(recorder->models, (PyObject *)Py_TYPE(value)) == 1
                        : is_instance(value, recorder->models);
    if (!is_model)
        return -1;
    *layout = recorder->rules.state->model_layout;
    return Py_SIZE(*layout) - !recorder->with_fields_set;
}

/* Adds the tokens of a model's set of assigned fields. */
static bool record_names(Recorder *recorder, PyObject *set) {
    PyObject *names = PySequence_Tuple(set);
    bool is_traced = names && add_object(recorder, set, Py_None, Py_SIZE(names));
    for (Py_ssize_t at = 0; is_traced && at < Py_SIZE(names); at++) {
        PyObject *name = PyTuple_GetItem(names, at);
        is_traced = PyUnicode_CheckExact(name) && add_token(recorder, (Token)name);
    }
    Py_XDECREF(names);
    return is_traced;
}

/* Adds the tokens of a value that the caller holds. Returns false if it cannot be traced. */
static bool record(Recorder *recorder, PyObject *value, int depth) {
    if (is_scalar(value))
        return add_token(recorder, (Token)value);
    PyObject *layout = Py_None, *fields_set = recorder->rules.state->names[FIELDS_SET];
    Py_ssize_t length = count_members(recorder, value, &layout), position = 0;
    if (length < 0)
        return !PyErr_Occurred() &&
               lms_is_immutable(&recorder->rules, value, depth, &recorder->budget) &&
               add_token(recorder, (Token)value);
    Token kind = PyDict_CheckExact(value) ? DICT : PyList_CheckExact(value) ? LIST : OBJECT;
    bool is_traced = depth < MAX_TRACE_DEPTH &&
                     (kind == OBJECT ? add_object(recorder, value, layout, length)
                                     : add_token(recorder, (Token)length << 2 | kind));
    for (Py_ssize_t at = 0; is_traced && at < length; at++) {
        PyObject *key = NULL, *member = NULL;
        if (kind != DICT) {
            member = member_at(value, layout, at);
        } else if (PyDict_Next(value, &position, &key, &member)) {
            Py_INCREF(key);
            Py_INCREF(member);
        }
        bool is_fields_set = member && PySet_CheckExact(member) && layout != Py_None &&
                             attribute_at(layout, at)->name == fields_set;
        is_traced = member && (!key || record(recorder, key, depth + 1)) &&
                    (is_fields_set ? record_names(recorder, member)
                                   : record(recorder, member, depth + 1));
        Py_XDECREF(key);
        Py_XDECREF(member);
    }
    return is_traced;
}

static Trace *new_trace(Recorder *recorder, PyObject *value) {
    recorder->with_fields_set = !is_instance(value, recorder->ignore_fields_set_of);
    recorder->count = 0;
    size_t count = recorder->budget && record(recorder, value, 0) ? recorder->count : 0;
    PyTypeObject *type = recorder->rules.state->trace_type;
    Trace *trace =
        !count && has_unexpected_error() ? NULL : PyObject_NewVar(Trace, type, (Py_ssize_t)count);
    if (trace) {
        trace->start = trace->size = trace->memory = trace->fingerprint = 0;
        trace->rules = Py_NewRef(recorder->rules.by_class);
    }
    if (trace && count)
        memcpy(trace->tokens, recorder->tokens, count * sizeof(Token));
    else
        release_tokens(recorder->tokens, recorder->count);
    return trace;
}

static bool start_recorder(Recorder *recorder, PyObject *module, PyObject *options) {
    PyObject *rules = PyTuple_GetItem(options, 3);
    if (!rules)
        return false;
    *recorder = (Recorder){.rules = {PyModule_GetState(module), rules},
                           .models = PyTuple_GetItem(options, 0),
                           .ignore_fields_set_of = PyTuple_GetItem(options, 1),
                           .packs_copies = PyTuple_GetItem(options, 2) == Py_True,
                           .budget = PyDict_Check(rules) ? MAX_TOKENS : 0};
    return true;
}

static void empty_trace(Trace *trace) {
    size_t count = (size_t)Py_SIZE((PyObject *)trace);
    Py_SET_SIZE(&trace->ob_base, 0);
    release_tokens(trace->tokens, count);
}

static void free_trace(PyObject *trace) {
    PyTypeObject *type = Py_TYPE(trace);
    empty_trace((Trace *)trace);
    Py_DECREF(((Trace *)trace)->rules);
    PyObject_Free(trace);
    Py_DECREF(type);
}

/* Copying. Each function builds the value whose tokens start at `*next`, and moves past them. */

static PyObject *copy_value(const State *state, const Token **next);

static PyObject *copy_list(const State *state, const Token **next, Py_ssize_t length) {
    PyObject *list = PyList_New(length);
    for (Py_ssize_t at = 0; list && at < length; at++) {
        PyObject *item = copy_value(state, next);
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
        PyObject *member = copy_value(state, next);
        PyObject *name = is_set ? NULL : attribute_at(layout, at)->name;
        if (!member || (name ? PyObject_GenericSetAttr(copy, name, member) : PySet_Add(copy, member)))
            Py_CLEAR(copy);
        Py_XDECREF(member);
    }
    return copy;
}

static PyObject *copy_value(const State *state, const Token **next) {
    Token token = *(*next)++;
    if (KIND(token) == LEAF)
        return Py_NewRef((PyObject *)token);
    if (KIND(token) != DICT)
        return (KIND(token) == LIST ? copy_list : copy_object)(state, next, LENGTH(token));
    PyObject *dict = PyDict_New();
    for (Py_ssize_t at = 0; dict && at < LENGTH(token); at++) {
        PyObject *key = copy_value(state, next), *member = key ? copy_value(state, next) : NULL;
        if (!member || PyDict_SetItem(dict, key, member))
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(member);
    }
    return dict;
}

/* Returns what to pack for a value that has just been traced. No other thread can reach a copy, so
 * its bytes always agree with the trace. */
static PyObject *value_to_pack(const Recorder *recorder, Trace *trace, PyObject *value) {
    const Token *next = trace->tokens;
    if (!recorder->packs_copies || !Py_SIZE((PyObject *)trace))
        return Py_NewRef(value);
    PyObject *copy = copy_value(recorder->rules.state, &next);
    if (copy || has_unexpected_error())
        return copy;
    empty_trace(trace); /* A malformed object, whose attributes cannot be set on a copy. */
    return Py_NewRef(value);
}

/* Comparing. A match function returns the token after those of `value`, or NULL if they differ. */

/* An equal leaf replaces the token's, so that a history that was loaded again is read only once. */
static bool adopt_if_equal(const Rules *rules, Token *token, PyObject *value) {
    PyObject *leaf = Py_NewRef((PyObject *)*token);
    bool is_equal = lms_equals_leaf(rules, leaf, value);
    Py_DECREF(leaf);
    if (is_equal) {
        leaf = (PyObject *)*token;
        *token = (Token)Py_NewRef(value);
        Py_DECREF(leaf);
    }
    return is_equal;
}

static Token *match_other(const Rules *rules, Token *token, PyObject *value);

static inline Token *match(const Rules *rules, Token *token, PyObject *value) {
    return *token == (Token)value ? token + 1 : match_other(rules, token, value);
}

static Token *match_entries(const Rules *rules, Token *token, PyObject *dict, Py_ssize_t length) {
    PyObject *key, *member;
    for (Py_ssize_t position = 0; token && length--;) {
        if (!PyDict_Next(dict, &position, &key, &member))
            return NULL;
        if (*token == (Token)key) {
            token = match(rules, token + 1, member);
        } else {
            Py_INCREF(member);
            if ((token = match_other(rules, token, key)))
                token = match(rules, token, member);
            Py_DECREF(member);
        }
    }
    return token;
}

/* Equal sets can differ in order, so a name that is not in its old place is looked up. */
static Token *match_names(Token *token, PyObject *set, Py_ssize_t length) {
    if (PySet_Size(set) != length)
        return NULL;
    PyObject *names = PyObject_GetIter(set);
    if (!names)
        return NULL;
    while (token && length--) {
        PyObject *name = PyIter_Next(names), *old = (PyObject *)*token++;
        if (name != old && !(name && PyUnicode_CheckExact(name) && PySet_Contains(set, old) == 1))
            token = NULL;
        Py_XDECREF(name);
    }
    Py_DECREF(names);
    return token;
}

static Token *match_other(const Rules *rules, Token *token, PyObject *value) {
    if (KIND(*token) == LEAF)
        return adopt_if_equal(rules, token, value) ? token + 1 : NULL;
    Token kind = KIND(*token);
    Py_ssize_t length = LENGTH(*token++);
    PyObject *layout = Py_None;
    if (kind == OBJECT) {
        if (*token++ != (Token)Py_TYPE(value))
            return NULL;
        layout = (PyObject *)*token++;
        if (PySet_CheckExact(value))
            return match_names(token, value, length);
    } else if (Py_TYPE(value) != (kind == DICT ? &PyDict_Type : &PyList_Type)) {
        return NULL;
    }
    if (layout == Py_None && length != (kind == DICT ? PyDict_Size(value) : Py_SIZE(value)))
        return NULL;
    Py_INCREF(value);
    if (kind == DICT)
        token = match_entries(rules, token, value, length);
    for (Py_ssize_t at = 0; kind != DICT && token && at < length; at++) {
        PyObject *member = member_at(value, layout, at);
        token = member ? match(rules, token, member) : NULL;
        Py_XDECREF(member);
    }
    Py_DECREF(value);
    return token;
}

/* `trace` may be any object. After a false result, the caller calls has_unexpected_error. */
static inline bool matches(const State *state, PyObject *trace, PyObject *value) {
    if (Py_TYPE(trace) != state->trace_type || !Py_SIZE(trace))
        return false;
    Py_INCREF(trace);
    Rules rules = {state, ((Trace *)trace)->rules};
    bool is_same = match(&rules, ((Trace *)trace)->tokens, value) != NULL;
    Py_DECREF(trace);
    return is_same;
}

/* Returns the bytes that a trace keeps alive, or 0 with an error. */
static size_t memory_of(const State *state, Trace *trace) {
    size_t count = (size_t)Py_SIZE((PyObject *)trace);
    size_t total = sizeof(Trace) + (count + 1) * sizeof(Token); /* With its slot in a list. */
    for (size_t at = 0; !trace->memory && at < count; at++) {
        Token token = trace->tokens[at];
        if (KIND(token) == OBJECT)
            at += OBJECT_HEADER;
        else if (KIND(token) == LEAF && !lms_add_leaf_size(state, (PyObject *)token, &total))
            return 0;
    }
    return trace->memory = trace->memory ? trace->memory : total;
}

/* Packed lists */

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
    if (!matches(state, trace, item))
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
    Trace *trace = new_trace(recorder, item);
    if (trace && Py_SIZE((PyObject *)trace) && Py_SIZE(old->traces)) {
        Py_ssize_t at = find_position(state, old, trace);
        if ((at >= 0 && (moved = take_if_same(state, old, at, item))) || has_unexpected_error()) {
            Py_DECREF(trace);
            return moved;
        }
    }
    PyObject *value = trace ? value_to_pack(recorder, trace, item) : NULL;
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
    if (!start_recorder(&recorder, module, arguments[3]))
        return NULL;
    const State *state = recorder.rules.state;

    /* Count the unchanged items and trace the others, all at one moment. */
    int was_collecting = PyGC_Disable();
    Py_ssize_t same = 0;
    size_t kept = 0, memory = 0;
    for (; same < Py_SIZE(items) && same < Py_SIZE(traces); same++) {
        Trace *trace = (Trace *)PyList_GetItem(traces, same);
        if (!matches(state, (PyObject *)trace, PyList_GetItem(items, same)))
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
            !matches(state, (PyObject *)trace, PyList_GetItem(rest, at)))
            empty_trace(trace);
        is_ok = !has_unexpected_error() && memory_of(state, trace);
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

/* Single values */

static PyObject *take_trace(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    Recorder recorder;
    if (!has_count(given, 2) || !start_recorder(&recorder, module, arguments[1]))
        return NULL;
    int was_collecting = PyGC_Disable();
    Trace *trace = new_trace(&recorder, arguments[0]);
    PyObject *value = trace ? value_to_pack(&recorder, trace, arguments[0]) : NULL;
    PyMem_Free(recorder.tokens);
    if (was_collecting)
        PyGC_Enable();
    PyObject *result = value ? PyTuple_Pack(2, trace, value) : NULL;
    Py_XDECREF((PyObject *)trace);
    Py_XDECREF(value);
    return result;
}

static PyObject *is_unchanged(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    if (!has_count(given, 2))
        return NULL;
    int was_collecting = PyGC_Disable();
    bool is_same = matches(PyModule_GetState(module), arguments[1], arguments[0]);
    if (was_collecting)
        PyGC_Enable();
    return has_unexpected_error() ? NULL : PyBool_FromLong(is_same);
}

static PyObject *size_of_trace(PyObject *module, PyObject *trace) {
    const State *state = PyModule_GetState(module);
    if (Py_TYPE(trace) != state->trace_type)
        return PyErr_Format(PyExc_TypeError, "size_of_trace takes a trace");
    int was_collecting = PyGC_Disable();
    size_t memory = memory_of(state, (Trace *)trace);
    if (was_collecting)
        PyGC_Enable();
    return memory ? PyLong_FromSize_t(memory) : NULL;
}

static PyObject *copy_traced(PyObject *module, PyObject *trace) {
    const State *state = PyModule_GetState(module);
    if (Py_TYPE(trace) != state->trace_type || !Py_SIZE(trace))
        return PyErr_Format(PyExc_TypeError, "copy_traced takes a trace that is not empty");
    const Token *next = ((Trace *)trace)->tokens;
    return copy_value(state, &next);
}

static PyType_Slot trace_slots[] = {{Py_tp_dealloc, (void *)free_trace}, {0, NULL}};

PyType_Spec lms_trace_spec = {"lmstore.codec._objects.Trace", sizeof(Trace), sizeof(Token),
                              Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, trace_slots};

PyMethodDef lms_change_functions[] = {FASTCALL(repack),
                                      FASTCALL(take_trace),
                                      FASTCALL(is_unchanged),
                                      {"copy_traced", copy_traced, METH_O, NULL},
                                      {"size_of_trace", size_of_trace, METH_O, NULL},
                                      {NULL, NULL, 0, NULL}};
