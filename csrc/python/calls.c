/* Makes the three calls into the cffi extension that every write needs, without dropping the GIL.
 *
 * cffi drops it at each call, and getting it back can take 5 ms beside a busy thread. These take
 * about a microsecond, or less than msgpack took over the same bytes. It uses the stable ABI.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "lmstore.h"
#include "wire.h"

static CheckRecord *check_record_in_c;
static FrameRows *frame_rows_in_c;
static Step *step_in_c;

static PyObject *bind_to(PyObject *module, PyObject *arguments) {
    (void)module;
    unsigned long long check, frame, step;
    if (!PyArg_ParseTuple(arguments, "KKK", &check, &frame, &step))
        return NULL;
    check_record_in_c = (CheckRecord *)(uintptr_t)check;
    frame_rows_in_c = (FrameRows *)(uintptr_t)frame;
    step_in_c = (Step *)(uintptr_t)step;
    Py_RETURN_NONE;
}

/* Reads `span_count` arguments that are bytes, then `number_count` that are ints. */
static bool parse(PyObject *const *arguments, Py_ssize_t given, Span *spans, int span_count,
                  uint64_t *numbers, int number_count) {
    if (given != span_count + number_count || !step_in_c) {
        PyErr_SetString(PyExc_TypeError, "wrong number of arguments, or called before bind()");
        return false;
    }
    for (int i = 0; i < span_count; i++) {
        char *data;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(arguments[i], &data, &size))
            return false;
        spans[i] = (Span){(const uint8_t *)data, (size_t)size};
    }
    for (int i = 0; i < number_count; i++) {
        numbers[i] = PyLong_AsUnsignedLongLong(arguments[span_count + i]);
        if (numbers[i] == UINT64_MAX && PyErr_Occurred())
            return false;
    }
    return true;
}

/* Turns what the extension wrote, arrays and bins, into tuples and bytes. */
static PyObject *unpack(Reader *in) {
    if (next_is_bin(in)) {
        Span span = read_bin(in);
        return PyBytes_FromStringAndSize((const char *)span.data, (Py_ssize_t)span.size);
    }
    Py_ssize_t count = (Py_ssize_t)read_array(in);
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *item = unpack(in);
        if (!item || PyTuple_SetItem(tuple, i, item))
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *unpack_written(const uint8_t *out, int64_t size) {
    Reader in = {out, (size_t)size, false};
    return size > 0 ? unpack(&in) : Py_NewRef(Py_None);
}

static PyObject *check_record(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    (void)module;
    Span s[2];
    if (!parse(arguments, given, s, 2, NULL, 0))
        return NULL;
    return PyLong_FromLong(check_record_in_c(s[0].data, s[0].size, s[1].data, s[1].size));
}

static PyObject *frame_rows(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    (void)module;
    Span rows;
    uint64_t count;
    if (!parse(arguments, given, &rows, 1, &count, 1))
        return NULL;
    size_t room = rows.size + ((size_t)count + 1) * LMS_ROW_SLACK;
    uint8_t *out = PyMem_Malloc(room);
    if (!out)
        return PyErr_NoMemory();
    PyObject *framed = unpack_written(out, frame_rows_in_c(rows.data, rows.size, out, room));
    PyMem_Free(out);
    return framed;
}

static PyObject *step(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    (void)module;
    enum { KEY, HEAD, ID, ADDED, DATA, SUMMARY, METADATA, SPANS };
    enum { COUNT, NOW, RANK, NEW_RANK, NUMBERS };
    Span s[SPANS];
    uint64_t n[NUMBERS];
    uint8_t out[LMS_STEP_ROOM];
    if (!parse(arguments, given, s, SPANS, n, NUMBERS))
        return NULL;
    int64_t size = step_in_c(s[KEY].data, s[KEY].size, s[HEAD].data, s[HEAD].size, s[ID].data,
                             s[ID].size, n[COUNT], s[ADDED].data, s[ADDED].size, s[DATA].data,
                             s[DATA].size, s[SUMMARY].data, s[SUMMARY].size, s[METADATA].data,
                             s[METADATA].size, n[NOW], n[RANK], n[NEW_RANK], out, sizeof out);
    return unpack_written(out, size);
}

static PyMethodDef functions[] = {
    {"bind", bind_to, METH_VARARGS, NULL},
    {"check_record", (PyCFunction)(void (*)(void))check_record, METH_FASTCALL, NULL},
    {"frame_rows", (PyCFunction)(void (*)(void))frame_rows, METH_FASTCALL, NULL},
    {"step", (PyCFunction)(void (*)(void))step, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "lmstore._calls", .m_methods = functions};

PyMODINIT_FUNC PyInit__calls(void) { return PyModuleDef_Init(&definition); }
