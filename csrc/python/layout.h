/* A layout lists the attributes that hold all the state of a class's instances.
 *
 * It finds each slot's offset once, since looking the names up would take a third of the time that
 * a model takes to compare.
 */
#ifndef LMSTORE_LAYOUT_H
#define LMSTORE_LAYOUT_H

#include "module.h"

enum { BY_NAME = 0, WHOLE_DICT = -1 }; /* In place of an offset. */

typedef struct {
    PyObject *name;
    Py_ssize_t offset;
} Attribute;

typedef struct {
    PyObject_VAR_HEAD /* Py_SIZE is the number of attributes. */
    PyObject *cls;    /* The one class that the offsets are valid for, or None if it has none. */
    Attribute attributes[];
} Layout;

/* Returns a new reference to an attribute of an instance, or NULL if that lacks it. */
static inline PyObject *read_attribute(PyObject *instance, const Attribute *attribute) {
    if (attribute->offset > 0)
        return Py_XNewRef(*(PyObject **)((char *)instance + attribute->offset));
    return attribute->offset == WHOLE_DICT ? PyObject_GenericGetDict(instance, NULL)
                                           : PyObject_GenericGetAttr(instance, attribute->name);
}

#endif
