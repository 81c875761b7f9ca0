/* Compares a value with a trace. A match function returns the token after those of `value`, or
 * NULL if they differ. */
#include "trace.h"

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

bool lms_matches(const State *state, PyObject *trace, PyObject *value) {
    if (Py_TYPE(trace) != state->trace_type || !Py_SIZE(trace))
        return false;
    Py_INCREF(trace);
    Rules rules = {state, ((Trace *)trace)->rules};
    bool is_same = match(&rules, ((Trace *)trace)->tokens, value) != NULL;
    Py_DECREF(trace);
    return is_same;
}
