#include "layout.h"

#include <structmember.h>

/* Returns the offset of the slot that `name` reads in an instance of `cls`, or else BY_NAME. */
static Py_ssize_t find_slot(PyObject *cls, PyObject *name) {
    PyObject *descriptor = PyObject_GetAttr(cls, name), *owner = NULL, *slot_name = NULL;
    const PyMemberDef *member = NULL;
    if (descriptor && Py_TYPE(descriptor) == &PyMemberDescr_Type &&
        (owner = PyObject_GetAttrString(descriptor, "__objclass__")) &&
        (slot_name = PyObject_GetAttrString(descriptor, "__name__")) &&
        PyType_IsSubtype((PyTypeObject *)cls, (PyTypeObject *)owner))
        member = PyType_GetSlot((PyTypeObject *)owner, Py_tp_members);
    Py_ssize_t offset = BY_NAME;
    for (; member && member->name; member++)
        if (member->type == T_OBJECT_EX &&
            !PyUnicode_CompareWithASCIIString(slot_name, member->name)) {
            offset = member->offset;
            break;
        }
    if (!descriptor && PyErr_ExceptionMatches(PyExc_AttributeError))
        PyErr_Clear();
    Py_XDECREF(descriptor);
    Py_XDECREF(owner);
    Py_XDECREF(slot_name);
    return offset;
}

PyObject *lms_new_layout(const State *state, PyObject *cls, PyObject *names) {
    Py_ssize_t length = PyTuple_Size(names);
    Layout *layout = length < 0 ? NULL : (Layout *)PyType_GenericAlloc(state->layout_type, length);
    if (!layout)
        return NULL;
    layout->cls = Py_NewRef(cls);
    for (Py_ssize_t at = 0; at < length && !PyErr_Occurred(); at++) {
        Attribute *attribute = &layout->attributes[at];
        attribute->name = PyObject_Str(PyTuple_GetItem(names, at));
        if (!attribute->name)
            break;
        PyUnicode_InternInPlace(&attribute->name);
        if (PyType_Check(cls))
            attribute->offset = attribute->name == state->names[INSTANCE_DICT]
                                    ? WHOLE_DICT
                                    : find_slot(cls, attribute->name);
    }
    if (PyErr_Occurred())
        Py_CLEAR(layout);
    return (PyObject *)layout;
}

static PyObject *make_layout(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    if (given != 2 || !PyType_Check(arguments[0]) || !PyTuple_Check(arguments[1]))
        return PyErr_Format(PyExc_TypeError, "make_layout takes a class and a tuple of names");
    return lms_new_layout(PyModule_GetState(module), arguments[0], arguments[1]);
}

/* A class can refer to its own layout, through a store or a state, so the collector must see it. */
static int traverse_layout(PyObject *layout, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(layout));
    Py_VISIT(((Layout *)layout)->cls);
    return 0;
}

static void free_layout(PyObject *object) {
    Layout *layout = (Layout *)object;
    PyTypeObject *type = Py_TYPE(object);
    PyObject_GC_UnTrack(object);
    for (Py_ssize_t at = 0; at < Py_SIZE(object); at++)
        Py_XDECREF(layout->attributes[at].name);
    Py_DECREF(layout->cls);
    PyObject_GC_Del(object);
    Py_DECREF(type);
}

static PyType_Slot layout_slots[] = {
    {Py_tp_dealloc, (void *)free_layout}, {Py_tp_traverse, (void *)traverse_layout}, {0, NULL}};

PyType_Spec lms_layout_spec = {
    "lmstore.codec._objects.Layout", sizeof(Layout), sizeof(Attribute),
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, layout_slots};

PyMethodDef lms_layout_functions[] = {FASTCALL(make_layout), {NULL, NULL, 0, NULL}};
