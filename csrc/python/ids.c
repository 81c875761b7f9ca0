/* Makes a whole page of ids or keys at once. In Python, that takes longer than LMDB's own work. */
#include "module.h"

#include <string.h>

static PyObject *into_ids(PyObject *module, PyObject *keys) {
    (void)module;
    if (!PyList_CheckExact(keys))
        return PyErr_Format(PyExc_TypeError, "into_ids takes a list");
    for (Py_ssize_t i = 0; i < PyList_Size(keys); i++) {
        char *key;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(PyList_GetItem(keys, i), &key, &size))
            return NULL;
        PyObject *id = PyUnicode_DecodeUTF8(key + 1, size ? size - 1 : 0, "replace");
        if (!id || PyList_SetItem(keys, i, id))
            return NULL;
    }
    return Py_NewRef(keys);
}

static void add_one(char *digits, Py_ssize_t size) {
    while (size && digits[size - 1] == 'f')
        digits[--size] = '0';
    if (size)
        digits[size - 1] = digits[size - 1] == '9' ? 'a' : (char)(digits[size - 1] + 1);
}

static PyObject *count_up(PyObject *module, PyObject *arguments) {
    (void)module;
    char key[MAX_KEY_SIZE];
    const char *first;
    Py_ssize_t size, count;
    if (!PyArg_ParseTuple(arguments, "y#n", &first, &size, &count))
        return NULL;
    if (size > MAX_KEY_SIZE || count < 0)
        return PyErr_Format(PyExc_ValueError, "%zd keys of %zd bytes cannot be made", count, size);
    memcpy(key, first, (size_t)size);
    PyObject *keys = PyList_New(count);
    for (Py_ssize_t i = 0; keys && i < count; i++, add_one(key, size)) {
        PyObject *made = PyBytes_FromStringAndSize(key, size);
        if (!made || PyList_SetItem(keys, i, made))
            Py_CLEAR(keys);
    }
    return keys;
}

PyMethodDef lms_id_functions[] = {{"into_ids", into_ids, METH_O, NULL},
                                  {"count_up", count_up, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};
