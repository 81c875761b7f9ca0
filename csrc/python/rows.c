/* Frames and checks records, and binds the append fast path. Every write makes these calls, and
 * each takes about a microsecond. */
#include "module.h"

#include "append.h"
#include "frame.h"

static PyObject *new_record(Span key, Span body) {
    PyObject *record = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)body.size + LMS_FRAME_SIZE);
    if (record)
        lms_frame(key, body, (uint8_t *)PyBytes_AsString(record));
    return record;
}

static PyObject *frame(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    (void)module;
    Span key, body;
    if (!has_count(given, 2) || !to_span(arguments[0], &key) || !to_span(arguments[1], &body))
        return NULL;
    return new_record(key, body);
}

static PyObject *check_record(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    (void)module;
    Span key, record, body;
    if (!has_count(given, 2) || !to_span(arguments[0], &key) || !to_span(arguments[1], &record))
        return NULL;
    return PyLong_FromLong(lms_unframe(key, record, &body));
}

/* Adds a row to a dict of changes: its record, or None if it has no body and is to be deleted. */
static bool add_change(PyObject *changes, Row row) {
    if (!row.key.size)
        return true;
    PyObject *key = PyBytes_FromStringAndSize((const char *)row.key.data, (Py_ssize_t)row.key.size);
    PyObject *record = key && row.body.data ? new_record(row.key, row.body) : Py_NewRef(Py_None);
    bool is_added = key && record && !PyDict_SetItem(changes, key, record);
    Py_XDECREF(key);
    Py_XDECREF(record);
    return is_added;
}

static bool stage_change(Journal *journal, uint8_t table, Row row) {
    uint8_t record[LMS_MAX_RAW_ROW + LMS_FRAME_SIZE];
    Change change = {table, row.key, {NULL, 0}};
    if (row.body.data) {
        lms_frame(row.key, row.body, record);
        change.record = (Span){record, row.body.size + LMS_FRAME_SIZE};
    }
    return !row.key.size || lms_journal_stage(journal, change);
}

/* The rows of an append, by table: the checkpoint records, the payloads and the index. */
enum { TABLES = 3 };
typedef struct {
    Row rows[TABLES][STREAMS];
} Changes;

static Changes changes_of(const AppendRows *rows) {
    Changes changes = {{{rows->checkpoint_row, rows->session_row, rows->parent_row},
                        {{{NULL, 0}, {NULL, 0}}},
                        {rows->id_row, rows->recency_row, {rows->old_recency_key, {NULL, 0}}}}};
    memcpy(changes.rows[1], rows->payload_rows, sizeof rows->payload_rows);
    return changes;
}

static bool parse_id(PyObject *id, Append *append) {
    if (!id || !(append->is_external = PyUnicode_Check(id)))
        return to_span(id, &append->id);
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(id, &size);
    append->id = (Span){(const uint8_t *)text, text ? (size_t)size : 0};
    return text != NULL;
}

/* Reads the three arguments that both bindings start with. _objects.pyi lists their fields. */
static bool parse_append(PyObject *const *arguments, Append *append) {
    PyObject *parent = arguments[0], *checkpoint = arguments[1];
    bool is_parsed = to_span(PyTuple_GetItem(parent, 0), &append->session_key) &&
                     to_span(PyTuple_GetItem(parent, 1), &append->parent_body) &&
                     parse_id(PyTuple_GetItem(checkpoint, 0), append) &&
                     to_number(PyTuple_GetItem(checkpoint, 1), &append->added_count) &&
                     to_span(PyTuple_GetItem(checkpoint, 2 + STREAMS), &append->parent_data) &&
                     to_number(arguments[2], &append->now);
    for (int stream = 0; is_parsed && stream < STREAMS; stream++)
        is_parsed = to_span(PyTuple_GetItem(checkpoint, 2 + stream), &append->values[stream]);
    PyObject *depends = is_parsed ? PyTuple_GetItem(checkpoint, 3 + STREAMS) : NULL;
    append->depends_on_parent = depends == Py_True;
    return depends != NULL;
}

static bool plan(Append *append, Span record, AppendRows *rows) {
    return !lms_unframe(append->session_key, record, &append->session_body) &&
           lms_plan_append(append, rows);
}

static PyObject *encode_append(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    (void)module;
    enum { SESSION_RECORD = 3, LAST_SEQUENCE, NEXT_SEQUENCE, ARGUMENTS };
    Append append;
    AppendRows rows;
    Span record;
    uint64_t sequence;
    if (!has_count(given, ARGUMENTS) || !parse_append(arguments, &append) ||
        !to_span(arguments[SESSION_RECORD], &record) ||
        !to_number(arguments[LAST_SEQUENCE], &sequence))
        return NULL;
    if (!plan(&append, record, &rows))
        Py_RETURN_NONE;
    if (rows.session.last_write_sequence != sequence) { /* Another session was written since. */
        PyObject *taken = PyObject_CallNoArgs(arguments[NEXT_SEQUENCE]);
        bool is_taken = to_number(taken, &sequence);
        Py_XDECREF(taken);
        if (!is_taken)
            return NULL;
    }
    if (!lms_encode_append(&append, sequence, &rows))
        Py_RETURN_NONE;

    Changes changes = changes_of(&rows);
    Span body = rows.checkpoint_row.body;
    PyObject *result = Py_BuildValue("{}{}{}y#KK", body.data, (Py_ssize_t)body.size,
                                     (unsigned long long)rows.loose_bytes,
                                     (unsigned long long)rows.loose_rows);
    for (int table = 0; table < TABLES; table++)
        for (int at = 0; result && at < STREAMS; at++)
            if (!add_change(PyTuple_GetItem(result, table), changes.rows[table][at]))
                Py_CLEAR(result);
    return result;
}

static PyObject *stage_append(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    enum { JOURNAL = 3, TABLE_NUMBERS, ARGUMENTS };
    Append append;
    AppendRows rows;
    Span tables;
    Change found;
    Journal *journal;
    if (!has_count(given, ARGUMENTS) || !parse_append(arguments, &append) ||
        !to_span(arguments[TABLE_NUMBERS], &tables) ||
        !has_count((Py_ssize_t)tables.size, TABLES) ||
        !(journal = lms_appendable_journal(PyModule_GetState(module), arguments[JOURNAL])))
        return NULL;
    Span key = append.session_key;
    if (!lms_overlay_get(&journal->overlay, tables.data[0], key, journal->end, &found) ||
        !journal->sequence || !found.record.data || !plan(&append, found.record, &rows))
        Py_RETURN_NONE;
    uint64_t sequence = journal->sequence + (rows.session.last_write_sequence != journal->sequence);
    if (!lms_encode_append(&append, sequence, &rows))
        Py_RETURN_NONE;

    Changes changes = changes_of(&rows);
    for (int table = 0; table < TABLES; table++)
        for (int at = 0; at < STREAMS; at++)
            if (!stage_change(journal, tables.data[table], changes.rows[table][at]))
                Py_RETURN_NONE;
    Span body = rows.checkpoint_row.body;
    return Py_BuildValue("Ky#KK", (unsigned long long)sequence, body.data, (Py_ssize_t)body.size,
                         (unsigned long long)rows.loose_bytes, (unsigned long long)rows.loose_rows);
}

PyMethodDef lms_row_functions[] = {FASTCALL(frame), FASTCALL(check_record), FASTCALL(encode_append),
                                   FASTCALL(stage_append), {NULL, NULL, 0, NULL}};
