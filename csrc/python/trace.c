/* Records traces, and defines their type and the functions for a single value. */
#include "trace.h"

#include <string.h>

enum { MAX_TOKENS = 1 << 21 /* For all the traces of one call. */ };

static bool is_instance(PyObject *value, PyObject *cls) {
    return PyType_Check(cls) && PyType_IsSubtype(Py_TYPE(value), (PyTypeObject *)cls);
}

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

Trace *lms_new_trace(Recorder *recorder, PyObject *value) {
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

bool lms_start_recorder(Recorder *recorder, PyObject *module, PyObject *options) {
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

void lms_empty_trace(Trace *trace) {
    size_t count = (size_t)Py_SIZE((PyObject *)trace);
    Py_SET_SIZE(&trace->ob_base, 0);
    release_tokens(trace->tokens, count);
}

static void free_trace(PyObject *trace) {
    PyTypeObject *type = Py_TYPE(trace);
    lms_empty_trace((Trace *)trace);
    Py_DECREF(((Trace *)trace)->rules);
    PyObject_Free(trace);
    Py_DECREF(type);
}

PyObject *lms_value_to_pack(const Recorder *recorder, Trace *trace, PyObject *value) {
    const Token *next = trace->tokens;
    if (!recorder->packs_copies || !Py_SIZE((PyObject *)trace))
        return Py_NewRef(value);
    PyObject *copy = lms_copy_value(recorder->rules.state, &next);
    if (copy || has_unexpected_error())
        return copy;
    lms_empty_trace(trace); /* A malformed object, whose attributes cannot be set on a copy. */
    return Py_NewRef(value);
}

size_t lms_trace_memory(const State *state, Trace *trace) {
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

static PyObject *take_trace(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    Recorder recorder;
    if (!has_count(given, 2) || !lms_start_recorder(&recorder, module, arguments[1]))
        return NULL;
    int was_collecting = PyGC_Disable();
    Trace *trace = lms_new_trace(&recorder, arguments[0]);
    PyObject *value = trace ? lms_value_to_pack(&recorder, trace, arguments[0]) : NULL;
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
    bool is_same = lms_matches(PyModule_GetState(module), arguments[1], arguments[0]);
    if (was_collecting)
        PyGC_Enable();
    return has_unexpected_error() ? NULL : PyBool_FromLong(is_same);
}

static PyObject *size_of_trace(PyObject *module, PyObject *trace) {
    const State *state = PyModule_GetState(module);
    if (Py_TYPE(trace) != state->trace_type)
        return PyErr_Format(PyExc_TypeError, "size_of_trace takes a trace");
    int was_collecting = PyGC_Disable();
    size_t memory = lms_trace_memory(state, (Trace *)trace);
    if (was_collecting)
        PyGC_Enable();
    return memory ? PyLong_FromSize_t(memory) : NULL;
}

static PyObject *copy_traced(PyObject *module, PyObject *trace) {
    const State *state = PyModule_GetState(module);
    if (Py_TYPE(trace) != state->trace_type || !Py_SIZE(trace))
        return PyErr_Format(PyExc_TypeError, "copy_traced takes a trace that is not empty");
    const Token *next = ((Trace *)trace)->tokens;
    return lms_copy_value(state, &next);
}

static PyType_Slot trace_slots[] = {{Py_tp_dealloc, (void *)free_trace}, {0, NULL}};

PyType_Spec lms_trace_spec = {"lmstore.codec._objects.Trace", sizeof(Trace), sizeof(Token),
                              Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, trace_slots};

PyMethodDef lms_trace_functions[] = {FASTCALL(take_trace),
                                     FASTCALL(is_unchanged),
                                     {"copy_traced", copy_traced, METH_O, NULL},
                                     {"size_of_trace", size_of_trace, METH_O, NULL},
                                     {NULL, NULL, 0, NULL}};
