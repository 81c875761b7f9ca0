/* The append fast path: encodes the rows of a checkpoint that only adds messages to the newest,
 * and perhaps changes its data.
 *
 * lmstore/checkpoints/session.py is the general path. For a write that is accepted here, it
 * stores the same bytes, and tests/native/test_append.py checks that it does.
 */
#ifndef LMSTORE_APPEND_H
#define LMSTORE_APPEND_H

#include "lmstore.h"
#include "schema.h"

typedef struct {
    Span session_key, session_body; /* The session record's row. */
    Span parent_body;               /* The record of the checkpoint that must still be the newest. */
    Span id;
    bool is_external; /* The caller has then made sure that the id is not in use. */
    bool depends_on_parent;
    /* The packed messages to add, then the data, summary and metadata: each empty to keep it. */
    Span values[STREAMS];
    Span parent_data; /* Empty if it is not known. */
    uint64_t added_count, now;
} Append;

/* A row that is not needed has an empty key. */
typedef struct {
    Span key, body;
} Row;

enum { MAX_KEY = 384, MAX_BODY = LMS_MAX_RAW_ROW };
/* The places in `scratch.keys` and `scratch.bodies`. */
enum { CHECKPOINT_KEY, PARENT_KEY, ID_KEY, OLD_RECENCY_KEY, RECENCY_KEY, PAYLOAD_KEYS };
enum { CHECKPOINT_BODY, PARENT_BODY, SESSION_BODY, RECENCY_BODY, BODIES };

/* The rows to write. They point into `scratch`, and into the buffers of the Append. */
typedef struct {
    SessionRecord session;
    Row checkpoint_row, parent_row, session_row, payload_rows[STREAMS], id_row, recency_row;
    Span old_recency_key; /* To be deleted, if there is a recency_row. */
    uint64_t loose_bytes, loose_rows; /* The most that any of the session's chains has. */
    struct {
        uint8_t keys[PAYLOAD_KEYS + STREAMS][MAX_KEY], bodies[BODIES][MAX_BODY];
        uint8_t blocks[STREAMS][LMS_MAX_RAW_ROW];
    } scratch;
} AppendRows;

/* Updates the session record in `rows`. Returns false if the write needs the general path. */
bool lms_plan_append(const Append *append, AppendRows *rows);

/* Encodes a planned append, with the session's new last_write_sequence. The two steps are apart
 * so that the caller takes a sequence number only for a write that is accepted. Returns false
 * only for a session record that is larger than any that lmstore writes. */
bool lms_encode_append(const Append *append, uint64_t sequence, AppendRows *rows);

#endif
