/* Gives a lower bound on a value's packed size, before any memory is spent on packing it.
 *
 * A small value may refer to one large part a million times, and msgpack cannot be stopped.
 * The module uses the stable ABI, keeps the GIL and runs no Python code.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

enum { MAX_DEPTH = 300 }; /* Past any limit on nesting, so it ends a cycle. */

/* Takes the value's size from `room`. Returns false if that runs out, or the value is too deep. */
static bool spend(PyObject *value, long long *room, int depth) {
    PyObject *key, *member;
    bool fits = depth < MAX_DEPTH;
    --*room;
    if (PyUnicode_CheckExact(value)) {
        *room -= PyUnicode_GetLength(value);
    } else if (PyDict_CheckExact(value)) {
        for (Py_ssize_t at = 0; fits && PyDict_Next(value, &at, &key, &member);)
            fits = spend(key, room, depth + 1) && spend(member, room, depth + 1);
    } else if (PyList_CheckExact(value)) {
        for (Py_ssize_t i = 0, count = PyList_Size(value); fits && i < count; i++)
            fits = spend(PyList_GetItem(value, i), room, depth + 1);
    } else if (PyTuple_CheckExact(value)) {
        for (Py_ssize_t i = 0, count = PyTuple_Size(value); fits && i < count; i++)
            fits = spend(PyTuple_GetItem(value, i), room, depth + 1);
    } else if (PyBytes_CheckExact(value) || PyByteArray_CheckExact(value)) {
        *room -= Py_SIZE(value);
    }
    return fits && *room >= 0;
}

static PyObject *room_after(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "room_after takes 2 arguments, not %zd", count);
    long long room = PyLong_AsLongLong(arguments[1]);
    if (room == -1 && PyErr_Occurred())
        return NULL;
    if (!spend(arguments[0], &room, 0) && room >= 0)
        Py_RETURN_NONE;
    return PyLong_FromLongLong(room);
}

static PyMethodDef functions[] = {
    {"room_after", (PyCFunction)(void (*)(void))room_after, METH_FASTCALL,
     "room_after(value, room): what is left of `room` bytes, which is negative once it runs out, "
     "or None if the value nests too deep. Only built-in containers are entered."},
    {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "lmstore._weigh", .m_methods = functions};

PyMODINIT_FUNC PyInit__weigh(void) { return PyModuleDef_Init(&definition); }
