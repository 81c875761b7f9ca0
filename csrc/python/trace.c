/* Tells whether values that may hold Pydantic models have changed, without serializing them.
 *
 * A trace is a list with one token for each node of a value, in order: a container's type, or
 * the leaf itself. Its last item is bytes, with the length of each container. Every container
 * is walked again at each comparison. A leaf cannot change and the trace keeps it alive, so
 * meeting the same object again spares reading it. Anything else is refused: that costs time
 * and is never wrong. The module uses the stable ABI and keeps the GIL.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { MAX_DEPTH = 64, MAX_NODES = 1 << 20, LEAF = -1, MODEL_PARTS = 3 };

static const char *const model_parts[MODEL_PARTS] = {"__dict__", "__pydantic_extra__",
                                                     "__pydantic_private__"};

typedef struct {
    PyObject *parts[MODEL_PARTS];
} State;

typedef struct Walk Walk;
struct Walk {
    bool (*visit)(Walk *, PyObject *value, int depth);
    const State *state;
    PyObject *tokens;
    PyObject *model_base; /* Only while recording. */
    char *lengths;        /* An int32_t for each token. */
    Py_ssize_t at, room;
};

static bool is_leaf(PyObject *value) {
    return PyUnicode_CheckExact(value) || value == Py_None || PyBool_Check(value) ||
           PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBytes_CheckExact(value);
}

/* Returns LEAF for all but the three built-in containers. */
static Py_ssize_t builtin_length(PyObject *value) {
    if (PyDict_CheckExact(value))
        return PyDict_Size(value);
    if (PyList_CheckExact(value))
        return PyList_Size(value);
    return PyTuple_CheckExact(value) ? PyTuple_Size(value) : LEAF;
}

/* Getting a model's part may run Python code, so the container is held and its size not trusted. */
static bool visit_members(Walk *walk, PyObject *value, Py_ssize_t length, int depth) {
    bool is_sound = depth++ < MAX_DEPTH;
    Py_ssize_t seen = 0;
    PyObject *key, *member;
    Py_INCREF(value);
    if (PyDict_CheckExact(value)) {
        for (Py_ssize_t at = 0; is_sound && PyDict_Next(value, &at, &key, &member); seen++) {
            bool may_run_code = !PyUnicode_CheckExact(key);
            if (may_run_code)
                Py_INCREF(member);
            is_sound = walk->visit(walk, key, depth) && walk->visit(walk, member, depth);
            if (may_run_code)
                Py_DECREF(member);
        }
    } else if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
        for (; is_sound && seen < length; seen++) {
            member = (PyList_CheckExact(value) ? PyList_GetItem : PyTuple_GetItem)(value, seen);
            is_sound = member && walk->visit(walk, member, depth);
        }
    } else {
        for (; is_sound && seen < MODEL_PARTS; seen++) {
            member = PyObject_GenericGetAttr(value, walk->state->parts[seen]);
            is_sound = member && walk->visit(walk, member, depth);
            Py_XDECREF(member);
        }
    }
    Py_DECREF(value);
    return is_sound && seen == length;
}

static bool add_token(Walk *walk, PyObject *token, int32_t length) {
    if (walk->at == walk->room) {
        walk->room = 2 * walk->room + 64;
        char *larger = PyMem_Realloc(walk->lengths, (size_t)walk->room * sizeof length);
        if (!larger)
            return false;
        walk->lengths = larger;
    }
    memcpy(walk->lengths + (size_t)walk->at++ * sizeof length, &length, sizeof length);
    return walk->at <= MAX_NODES && !PyList_Append(walk->tokens, token);
}

static bool record(Walk *walk, PyObject *value, int depth) {
    if (is_leaf(value))
        return add_token(walk, value, LEAF);
    Py_ssize_t length = builtin_length(value);
    if (length == LEAF && PyType_Check(walk->model_base) &&
        PyType_IsSubtype(Py_TYPE(value), (PyTypeObject *)walk->model_base))
        length = MODEL_PARTS;
    return length != LEAF && length <= MAX_NODES &&
           add_token(walk, (PyObject *)Py_TYPE(value), (int32_t)length) &&
           visit_members(walk, value, length, depth);
}

static bool same_leaf(PyObject *leaf, PyObject *value) {
    if (Py_TYPE(leaf) != Py_TYPE(value))
        return false;
    if (!PyFloat_CheckExact(leaf))
        return PyObject_RichCompareBool(leaf, value, Py_EQ) == 1;
    double numbers[2] = {PyFloat_AsDouble(leaf), PyFloat_AsDouble(value)};
    return !memcmp(numbers, numbers + 1, sizeof(double)); /* 0.0 is not -0.0. */
}

static bool compare(Walk *walk, PyObject *value, int depth) {
    int32_t length;
    PyObject *token = walk->at < walk->room ? PyList_GetItem(walk->tokens, walk->at) : NULL;
    if (!token)
        return false;
    memcpy(&length, walk->lengths + (size_t)walk->at++ * sizeof length, sizeof length);
    if (length == LEAF)
        return token == value || same_leaf(token, value);
    if (token != (PyObject *)Py_TYPE(value))
        return false;
    Py_ssize_t actual = builtin_length(value);
    if (actual != LEAF && actual != length)
        return false;
    return !actual || visit_members(walk, value, length, depth);
}

static PyObject *take_trace(PyObject *module, PyObject *arguments) {
    PyObject *value, *model_base, *lengths = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &value, &model_base))
        return NULL;
    Walk walk = {record, PyModule_GetState(module), PyList_New(0), model_base, NULL, 0, 0};
    if (walk.tokens && record(&walk, value, 0))
        lengths = PyBytes_FromStringAndSize(walk.lengths, walk.at * (Py_ssize_t)sizeof(int32_t));
    PyMem_Free(walk.lengths);
    bool is_whole = lengths && !PyList_Append(walk.tokens, lengths);
    Py_XDECREF(lengths);
    if (is_whole)
        return walk.tokens;
    PyErr_Clear();
    Py_XDECREF(walk.tokens);
    Py_RETURN_NONE;
}

static bool is_unchanged(const State *state, PyObject *value, PyObject *trace) {
    if (!value || !trace || !PyList_CheckExact(trace))
        return false;
    Py_ssize_t count = PyList_Size(trace) - 1;
    PyObject *lengths = PyList_GetItem(trace, count);
    if (!lengths || !PyBytes_CheckExact(lengths) ||
        PyBytes_Size(lengths) != count * (Py_ssize_t)sizeof(int32_t))
        return false;
    Py_INCREF(trace);
    Py_INCREF(lengths);
    Walk walk = {compare, state, trace, NULL, PyBytes_AsString(lengths), 0, count};
    bool is_same = compare(&walk, value, 0) && walk.at == count;
    Py_DECREF(lengths);
    Py_DECREF(trace);
    return is_same;
}

static PyObject *count_unchanged(PyObject *module, PyObject *arguments) {
    PyObject *values, *traces;
    Py_ssize_t start, first, count = 0;
    if (!PyArg_ParseTuple(arguments, "O!nO!n", &PyList_Type, &values, &start, &PyList_Type, &traces,
                          &first))
        return NULL;
    const State *state = PyModule_GetState(module);
    while (start < PyList_Size(values) - count && first < PyList_Size(traces) - count &&
           is_unchanged(state, PyList_GetItem(values, start + count),
                        PyList_GetItem(traces, first + count)))
        count++;
    PyErr_Clear();
    return PyLong_FromSsize_t(count);
}

static int set_up(PyObject *module) {
    State *state = PyModule_GetState(module);
    for (int part = 0; part < MODEL_PARTS; part++)
        if (!(state->parts[part] = PyUnicode_InternFromString(model_parts[part])))
            return -1;
    return 0;
}

static void tear_down(void *module) {
    State *state = PyModule_GetState(module);
    for (int part = 0; state && part < MODEL_PARTS; part++)
        Py_CLEAR(state->parts[part]);
}

static PyMethodDef functions[] = {
    {"take_trace", take_trace, METH_VARARGS,
     "take_trace(value, model_base): a trace, or None if the value holds anything but built-in "
     "containers, their usual leaves and instances of `model_base`."},
    {"count_unchanged", count_unchanged, METH_VARARGS,
     "count_unchanged(values, start, traces, first): how many values from `start` on are still "
     "what the traces from `first` on say."},
    {NULL, NULL, 0, NULL}};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)set_up}, {0, NULL}};

static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                 .m_name = "lmstore._trace",
                                 .m_size = sizeof(State),
                                 .m_methods = functions,
                                 .m_slots = slots,
                                 .m_free = tear_down};

PyMODINIT_FUNC PyInit__trace(void) { return PyModuleDef_Init(&definition); }
