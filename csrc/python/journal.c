/* The type `Journal`, which binds csrc/core/journal.c.
 *
 * The GIL serializes the calls. It is given up only to wait: for another process's lock, or for a
 * flush. So a commit gives it up once, and a buffered commit not at all.
 */
#include "module.h"

#include <structmember.h>

#include "platform.h"

typedef struct {
    PyObject_HEAD
    Journal journal;
    /* While this object holds the file's lock, no other can append, and the bytes past the end
     * belong to the staged record. A reader then gets `status` without reading the file. */
    bool is_locked;
    JournalStatus status;
} JournalObject;

static Journal *journal_of(PyObject *self) { return &((JournalObject *)self)->journal; }

static PyObject *none_or_errno(bool is_done) {
    return is_done ? Py_NewRef(Py_None) : PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *new_journal(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *file;
    unsigned long long salt;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "OKn", &file, &salt, &size))
        return NULL;
    bool is_copy = PyBytes_Check(file);
    int descriptor = is_copy ? -1 : PyObject_AsFileDescriptor(file);
    if (!is_copy && descriptor < 0)
        return NULL;
    if (size < 0 || size > MAX_JOURNAL_SIZE || (is_copy && PyBytes_Size(file) != size))
        return PyErr_Format(PyExc_ValueError, "this journal cannot have %zd bytes", size);
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !lms_journal_init(journal_of(self), descriptor, salt, (uint32_t)size)) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    if (self && (journal_of(self)->is_copy = is_copy))
        memcpy(journal_of(self)->bytes, PyBytes_AsString(file), (size_t)size);
    return self;
}

static void free_journal(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    lms_journal_free(journal_of(self));
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

/* Reading */

static PyObject *catch_up(PyObject *self, PyObject *unused) {
    (void)unused;
    JournalObject *object = (JournalObject *)self;
    if (!object->is_locked)
        object->status = lms_journal_catch_up(&object->journal, object->journal.is_copy);
    return object->status == JOURNAL_UNREADABLE ? PyErr_SetFromErrno(PyExc_OSError)
                                                : PyLong_FromLong(object->status);
}

static PyObject *is_damaged(PyObject *self, PyObject *unused) {
    (void)unused;
    Journal *journal = journal_of(self);
    if (journal->size < JOURNAL_HEADER_SIZE)
        Py_RETURN_FALSE;
    if (journal->is_copy)
        return PyBool_FromLong(lms_journal_is_damaged(journal, journal->bytes));
    uint8_t *file = PyMem_Malloc(journal->size);
    PyObject *result = !file ? PyErr_NoMemory()
                       : lms_read_file(journal->descriptor, file, journal->size, 0)
                           ? PyBool_FromLong(lms_journal_is_damaged(journal, file))
                           : PyErr_SetFromErrno(PyExc_OSError);
    PyMem_Free(file);
    return result;
}

static PyObject *new_bytes_or_none(Span span) {
    return span.data ? PyBytes_FromStringAndSize((const char *)span.data, (Py_ssize_t)span.size)
                     : Py_NewRef(Py_None);
}

static PyObject *get(PyObject *self, PyObject *const *arguments, Py_ssize_t given) {
    uint64_t table, end;
    Span key;
    Change found;
    if (!has_count(given, 3) || !to_number(arguments[0], &table) || !to_span(arguments[1], &key) ||
        !to_number(arguments[2], &end))
        return NULL;
    if (!lms_overlay_get(&journal_of(self)->overlay, (uint8_t)table, key, (uint32_t)end, &found))
        Py_RETURN_FALSE;
    return new_bytes_or_none(found.record);
}

static PyObject *scan(PyObject *self, PyObject *const *arguments, Py_ssize_t given) {
    enum { TABLE, START, STOP, LIMIT, REVERSE, SINCE, END, ARGUMENTS };
    uint64_t table, since, end;
    Scan range;
    if (!has_count(given, ARGUMENTS) || !to_number(arguments[TABLE], &table) ||
        !to_span(arguments[START], &range.start) || !to_span(arguments[STOP], &range.stop) ||
        !to_number(arguments[SINCE], &since) || !to_number(arguments[END], &end))
        return NULL;
    Py_ssize_t left = arguments[LIMIT] == Py_None ? -1 : PyNumber_AsSsize_t(arguments[LIMIT], NULL);
    int is_reversed = PyErr_Occurred() ? -1 : PyObject_IsTrue(arguments[REVERSE]);
    range.table = (uint8_t)table, range.is_reversed = is_reversed;
    range.since = (uint32_t)since, range.end = (uint32_t)end;
    /* No Python code runs from here on, since making bytes starts no garbage collection. */
    PyObject *changes = is_reversed < 0 ? NULL : PyDict_New();
    uint32_t position = SCAN_START;
    Change found;
    const Overlay *overlay = &journal_of(self)->overlay;
    while (changes && left && lms_overlay_next(overlay, &range, &position, &found)) {
        PyObject *key = new_bytes_or_none(found.key);
        PyObject *record = key ? new_bytes_or_none(found.record) : NULL;
        if (!record || PyDict_SetItem(changes, key, record))
            Py_CLEAR(changes);
        Py_XDECREF(key);
        Py_XDECREF(record);
        left -= found.record.data != NULL;
    }
    return changes;
}

static PyObject *records(PyObject *self, PyObject *const *arguments, Py_ssize_t given) {
    uint64_t since, end;
    if (!has_count(given, 2) || !to_number(arguments[0], &since) || !to_number(arguments[1], &end))
        return NULL;
    if (since > end || end > journal_of(self)->end)
        return PyErr_Format(PyExc_ValueError, "those records have not been read");
    return new_bytes_or_none((Span){journal_of(self)->bytes + since, (size_t)(end - since)});
}

/* Locking. Both halves of the `with` block are C, so no interrupt can leave the lock held. */

static bool lock(int descriptor) {
    int failed = flock(descriptor, LOCK_EX | LOCK_NB);
    while (failed && (errno == EWOULDBLOCK || errno == EINTR)) {
        if (PyErr_CheckSignals())
            return false;
        Py_BEGIN_ALLOW_THREADS
        failed = flock(descriptor, LOCK_EX);
        Py_END_ALLOW_THREADS
    }
    if (failed)
        PyErr_SetFromErrno(PyExc_OSError);
    return !failed;
}

static PyObject *leave(PyObject *self, PyObject *const *arguments, Py_ssize_t given) {
    (void)arguments, (void)given;
    Journal *journal = journal_of(self);
    lms_journal_unstage(journal);
    ((JournalObject *)self)->is_locked = false;
    if (journal->size)
        flock(journal->descriptor, LOCK_UN);
    Py_RETURN_NONE;
}

static PyObject *enter(PyObject *self, PyObject *unused) {
    (void)unused;
    JournalObject *object = (JournalObject *)self;
    if (object->journal.size && !lock(object->journal.descriptor))
        return NULL;
    object->is_locked = true;
    object->status = lms_journal_catch_up(&object->journal, true);
    if (object->status != JOURNAL_UNREADABLE)
        return PyLong_FromLong(object->status);
    PyErr_SetFromErrno(PyExc_OSError);
    Py_DECREF(leave(self, NULL, 0));
    return NULL;
}

/* Writing, inside the `with` block */

static bool is_appendable(PyObject *self) {
    JournalObject *object = (JournalObject *)self;
    if (object->is_locked && object->status == JOURNAL_OPEN)
        return true;
    PyErr_SetString(PyExc_ValueError, "the journal is not locked, or not open");
    return false;
}

Journal *lms_appendable_journal(const State *state, PyObject *object) {
    if (!PyObject_TypeCheck(object, state->journal_type))
        PyErr_SetString(PyExc_TypeError, "expected a Journal");
    else if (is_appendable(object))
        return journal_of(object);
    return NULL;
}

static PyObject *stage(PyObject *self, PyObject *const *arguments, Py_ssize_t given) {
    uint64_t table;
    if (!has_count(given, 2) || !to_number(arguments[0], &table) || !is_appendable(self))
        return NULL;
    if (!PyDict_Check(arguments[1]))
        return PyErr_Format(PyExc_TypeError, "stage takes a dict");
    PyObject *key, *record;
    for (Py_ssize_t position = 0; PyDict_Next(arguments[1], &position, &key, &record);) {
        Change change = {(uint8_t)table, {NULL, 0}, {NULL, 0}};
        if (!to_span(key, &change.key) || (record != Py_None && !to_span(record, &change.record)))
            return NULL;
        if (!lms_journal_stage(journal_of(self), change))
            Py_RETURN_FALSE;
    }
    Py_RETURN_TRUE;
}

static PyObject *append(PyObject *self, PyObject *const *arguments, Py_ssize_t given) {
    Journal *journal = journal_of(self);
    uint64_t sequence;
    if (!has_count(given, 2) || !to_number(arguments[0], &sequence) || !is_appendable(self))
        return NULL;
    bool will_flush = arguments[1] == Py_True;
    if (!journal->staged && sequence == journal->sequence &&
        (!will_flush || journal->flushed == journal->end))
        Py_RETURN_TRUE;
    if (!lms_journal_encode(journal, sequence, will_flush))
        Py_RETURN_FALSE;
    PyThreadState *thread = will_flush ? PyEval_SaveThread() : NULL;
    bool is_written = lms_journal_write(journal, will_flush);
    if (thread)
        PyEval_RestoreThread(thread);
    if (is_written) {
        lms_journal_advance(journal);
        Py_RETURN_TRUE;
    }
    /* The closing mark takes the record's place, and keeps everyone from appending after bytes
     * that may not be on disk. */
    ((JournalObject *)self)->status = JOURNAL_CLOSED;
    if (!lms_journal_mark(journal, JOURNAL_CLOSED))
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_FALSE;
}

static PyObject *mark(PyObject *self, PyObject *status) {
    uint64_t number;
    return to_number(status, &number)
               ? none_or_errno(lms_journal_mark(journal_of(self), (JournalStatus)number))
               : NULL;
}

static PyObject *flush(PyObject *self, PyObject *file) {
    Journal *journal = journal_of(self);
    int descriptor = PyObject_AsFileDescriptor(file);
    if (descriptor < 0)
        return NULL;
    uint32_t end = journal->end;
    bool is_flushed;
    Py_BEGIN_ALLOW_THREADS
    is_flushed = lms_flush_file(descriptor);
    Py_END_ALLOW_THREADS
    if (is_flushed && end > journal->flushed)
        journal->flushed = end;
    return none_or_errno(is_flushed);
}

static PyObject *is_half_full(PyObject *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(lms_journal_is_half_full(journal_of(self)));
}

static PyMethodDef methods[] = {
    {"catch_up", catch_up, METH_NOARGS, NULL},
    {"is_damaged", is_damaged, METH_NOARGS, NULL},
    FASTCALL(get),
    FASTCALL(scan),
    FASTCALL(records),
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))leave, METH_FASTCALL, NULL},
    FASTCALL(stage),
    FASTCALL(append),
    {"mark", mark, METH_O, NULL},
    {"flush", flush, METH_O, NULL},
    {NULL, NULL, 0, NULL}};

#define MEMBER(name, type, flags) {#name, type, offsetof(JournalObject, journal.name), flags, NULL}

static PyMemberDef members[] = {
    MEMBER(descriptor, T_INT, 0),     MEMBER(salt, T_ULONGLONG, READONLY),
    MEMBER(size, T_UINT, READONLY),   MEMBER(end, T_UINT, READONLY),
    MEMBER(flushed, T_UINT, READONLY), MEMBER(commits, T_ULONGLONG, 0),
    MEMBER(sequence, T_ULONGLONG, 0), MEMBER(staged, T_UINT, READONLY),
    {NULL, 0, 0, 0, NULL}};

static PyGetSetDef properties[] = {{"is_half_full", is_half_full, NULL, NULL, NULL},
                                   {NULL, NULL, NULL, NULL, NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, (void *)new_journal}, {Py_tp_dealloc, (void *)free_journal},
    {Py_tp_methods, methods},         {Py_tp_members, members},
    {Py_tp_getset, properties},       {0, NULL}};

PyType_Spec lms_journal_spec = {"lmstore.codec._objects.Journal", sizeof(JournalObject), 0,
                                Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
