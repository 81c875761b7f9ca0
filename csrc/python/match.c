/* Finds how much of a list is still what its packed bytes say, without packing it again.
 *
 * It reads Python objects, so it is a module of its own (stable ABI) and keeps the GIL.
 * It runs no Python code. Only exact built-in types can match: anything
 * else is left to msgpack, so a mismatch costs time and is never wrong.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "wire.h"

enum { MAX_DEPTH = 256 };
enum { FIXSTR = 0xa0, STR8 = 0xd9, STR32 = 0xdb };
enum { FLOAT64 = 0xcb, INT8 = 0xd0, INT64 = 0xd3, NEGATIVE = 0xe0 };

static bool same_bytes(Span packed, const char *data, Py_ssize_t size) {
    return packed.size == (size_t)size && !memcmp(packed.data, data, packed.size);
}

static bool match_str(PyObject *value, Reader *in) {
    uint8_t tag = read_byte(in);
    uint64_t length = (tag & 0xe0) == FIXSTR ? tag & 0x1fu : read_sized(in, tag, STR8, STR32, 1);
    Py_ssize_t size;
    Py_INCREF(value); /* Raising for a lone surrogate may start a collection. */
    const char *text = PyUnicode_AsUTF8AndSize(value, &size);
    bool is_same = text && same_bytes(read_span(in, length), text, size);
    Py_DECREF(value);
    if (!text)
        PyErr_Clear();
    return is_same;
}

static bool match_int(PyObject *value, Reader *in) {
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow)
        return false;
    if (number >= 0)
        return read_uint(in) == (uint64_t)number;
    uint8_t tag = read_byte(in);
    if (tag >= NEGATIVE)
        return number == (int)tag - 256;
    if (tag < INT8 || tag > INT64)
        return false;
    unsigned width = 1u << (tag - INT8);
    uint64_t bits = read_big_endian(in, width), sign = (uint64_t)1 << (8 * width - 1);
    return (bits ^ sign) - sign == (uint64_t)number;
}

static bool match_float(PyObject *value, Reader *in) {
    double number = PyFloat_AsDouble(value);
    return read_byte(in) == FLOAT64 && read_big_endian(in, 8) == load_word((uint8_t *)&number);
}

static bool match(PyObject *value, Reader *in, int depth);

static bool match_dict(PyObject *dict, Reader *in, int depth) {
    if (read_map(in) != (uint64_t)PyDict_Size(dict))
        return false;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value);)
        if (!match(key, in, depth) || !match(value, in, depth))
            return false;
    return true;
}

static bool match_list(PyObject *list, Reader *in, int depth) {
    Py_ssize_t count = PyList_Size(list);
    if (read_array(in) != (uint64_t)count)
        return false;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!match(PyList_GetItem(list, i), in, depth))
            return false;
    return true;
}

static bool match(PyObject *value, Reader *in, int depth) {
    bool is_same;
    if (PyUnicode_CheckExact(value))
        is_same = match_str(value, in);
    else if (PyDict_CheckExact(value))
        is_same = depth < MAX_DEPTH && match_dict(value, in, depth + 1);
    else if (PyList_CheckExact(value))
        is_same = depth < MAX_DEPTH && match_list(value, in, depth + 1);
    else if (value == Py_None)
        is_same = read_byte(in) == NIL;
    else if (PyBool_Check(value))
        is_same = read_byte(in) == (value == Py_True ? TRUE_TAG : FALSE_TAG);
    else if (PyLong_CheckExact(value))
        is_same = match_int(value, in);
    else if (PyFloat_CheckExact(value))
        is_same = match_float(value, in);
    else
        is_same = PyBytes_CheckExact(value) &&
                  same_bytes(read_bin(in), PyBytes_AsString(value), PyBytes_Size(value));
    return is_same && !in->failed;
}

static PyObject *match_items(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *items, *buffer;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "O!On", &PyList_Type, &items, &buffer, &size))
        return NULL;
    bool is_array = PyByteArray_Check(buffer);
    const char *packed = is_array ? PyByteArray_AsString(buffer) : PyBytes_AsString(buffer);
    if (!packed)
        return NULL;
    if (size < 0 || size > (is_array ? PyByteArray_Size(buffer) : PyBytes_Size(buffer)))
        return PyErr_Format(PyExc_ValueError, "size %zd is outside the buffer", size);

    Reader in = {(const uint8_t *)packed, (size_t)size, false};
    Py_ssize_t count = 0, matched = 0;
    for (Py_ssize_t total = PyList_Size(items); count < total && in.left; count++) {
        if (!match(PyList_GetItem(items, count), &in, 0))
            break;
        matched = size - (Py_ssize_t)in.left;
    }
    return Py_BuildValue("nn", count, matched);
}

static PyMethodDef functions[] = {
    {"match_items", match_items, METH_VARARGS,
     "match_items(items, buffer, size): how many leading items the first `size` bytes hold, "
     "end to end, and in how many bytes."},
    {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "lmstore._match", .m_methods = functions};

PyMODINIT_FUNC PyInit__match(void) { return PyModuleDef_Init(&definition); }
