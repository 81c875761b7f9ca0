/* The records of lmstore/checkpoints/schema.py, as far as the append fast path supports them.
 *
 * It supports a checkpoint with at most one dependency, and a session whose newest checkpoint is
 * one. Decoding any other fails, which leaves the write to the Python path.
 */
#ifndef LMSTORE_SCHEMA_H
#define LMSTORE_SCHEMA_H

#include "wire.h"

enum { MESSAGES, DATA, SUMMARY, METADATA, STREAMS };

typedef struct {
    bool is_inline;
    Span value;                       /* If it is inline. */
    uint64_t chain, start, end, size; /* If it is not. */
} Ref;

typedef struct {
    uint64_t number, length, sealed, loose_rows, refcount;
    Span tail;
} Chain;

/* `parent` is only encoded, and only beside an external id. A generated id's parent is encoded as
 * "the id just before this one". */
typedef struct {
    bool is_external;
    Span id, parent;
    uint64_t created, last_write_sequence, message_count;
    Ref refs[STREAMS];
    uint64_t dependency_count, dependency, dependent_count;
} CheckpointRecord;

typedef struct {
    Span name;
    uint64_t total, next_position, last_write_sequence, newest_position;
    CheckpointRecord newest;
    Span newest_body; /* The bytes that `newest` was decoded from. */
    uint64_t next_chain, chain_count;
    Chain chains[STREAMS];
} SessionRecord;

/* The record's spans point into `body`. */
bool lms_decode_session(Span body, SessionRecord *record);
void lms_encode_session(Writer *out, SessionRecord *record);
void lms_encode_checkpoint(Writer *out, CheckpointRecord *record);

#endif
