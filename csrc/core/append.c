#include "append.h"

#include <stdlib.h>

enum { MAX_DIFFED_SIZE = 1 << 18 }; /* The general path diffs larger data, without the GIL. */
enum { RAW_BLOCK = 0, RECENCY = 'r', EXTERNAL_ID = 'c' };

static Writer writer_on(uint8_t *buffer, size_t room) { return (Writer){buffer, 0, room, false}; }

/* Returns what was written, or nothing if it did not fit. */
static Span written(const Writer *writer) {
    return (Span){writer->start, writer->failed ? 0 : writer->used};
}

/* As encode_number in lmstore/codec/keys.py. */
static void write_key_number(Writer *key, uint64_t number) {
    unsigned width = 0;
    while (width < 8 && number >> 8 * width)
        width++;
    write_byte(key, width);
    write_big_endian(key, number, width);
}

/* The session record's key is the object id and one more byte. */
static Span object_id_of(const Append *append) {
    return (Span){append->session_key.data, append->session_key.size - 1};
}

static bool is_equal(Span one, Span other) {
    return one.size == other.size && !memcmp(one.data, other.data, one.size);
}

/* Returns whether `later`, as a big-endian number, is one more than `earlier`. */
static bool follows(Span earlier, Span later) {
    size_t at = later.size;
    if (earlier.size != at)
        return false;
    while (at && earlier.data[at - 1] == 0xff && !later.data[at - 1])
        at--;
    return at && earlier.data[at - 1] + 1 == later.data[at - 1] &&
           !memcmp(earlier.data, later.data, at - 1);
}

static Chain *chain_of(SessionRecord *session, const Ref *ref) {
    for (Chain *chain = session->chains; chain < session->chains + session->chain_count; chain++)
        if (!ref->is_inline && chain->number == ref->chain)
            return chain;
    return NULL;
}

/* Only an inline value may replace another: leaving a chain would mean sealing it. */
static bool replace_value(Ref *ref, Span value, size_t inline_size) {
    if (value.size)
        ref->value = value;
    return !value.size || (ref->is_inline && value.size <= inline_size);
}

/* Writes a revision that copies all of its base and then adds to it. As append_header in
 * lmstore/codec/framing.py, it gives each number a fixed width. */
static void write_revision(Writer *out, uint64_t distance, uint64_t base_size, Span added) {
    write_byte(out, FIXARRAY | 4);
    write_byte(out, UINT64_TAG);
    write_big_endian(out, distance, 8);
    write_uint(out, 0);
    write_byte(out, UINT64_TAG);
    write_big_endian(out, base_size, 8);
    write_byte(out, BIN32);
    write_big_endian(out, added.size, 4);
    write_span(out, added);
}

/* Starts the block that a chain's loose row would be: the chain's tail, for revisions to follow. */
static Writer start_block(AppendRows *rows, const Chain *chain) {
    Writer block = writer_on(rows->scratch.blocks[chain - rows->session.chains], LMS_MAX_RAW_ROW);
    write_byte(&block, RAW_BLOCK);
    if (chain->tail.data != block.start + 1)
        write_span(&block, chain->tail);
    else
        block.used += chain->tail.size;
    return block;
}

/* Makes the block's content the chain's tail, and `ref` its last revision. Fails if the chain
 * must be sealed now, or if its row would be compressed. */
static bool end_block(const Writer *block, Chain *chain, Ref *ref, uint64_t size) {
    ref->start = chain->length;
    ref->end = chain->length += block->used - 1 - chain->tail.size;
    ref->size = size;
    chain->tail = (Span){block->start + 1, block->used - 1};
    return !block->failed && chain->length - chain->sealed < LMS_MAX_LOOSE_BYTES &&
           chain->loose_rows < LMS_MAX_LOOSE_ROWS;
}

static bool add_messages(Span added, AppendRows *rows) {
    Ref *ref = &rows->session.newest.refs[MESSAGES];
    Chain *chain = chain_of(&rows->session, ref);
    if (!chain)
        return false;
    Writer block = start_block(rows, chain);
    write_revision(&block, chain->length - ref->start, ref->size, added);
    return end_block(&block, chain, ref, ref->size + added.size);
}

/* Stores data that is not inline as a delta on the parent's, as Revisions._put_delta does. */
static bool change_data(Span old, Span data, AppendRows *rows) {
    Ref *ref = &rows->session.newest.refs[DATA];
    Chain *chain = chain_of(&rows->session, ref);
    if (!chain || old.size != ref->size || old.size + data.size > 2 * MAX_DIFFED_SIZE)
        return false;
    size_t room = data.size + LMS_DELTA_SLACK;
    uint8_t *delta = malloc(room);
    int64_t size = !delta ? LMS_NO_MEMORY
                          : lms_diff(old.data, old.size, data.data, data.size,
                                     chain->length - ref->start, delta, room);
    Writer block = start_block(rows, chain);
    bool fits = size >= 0 && chain->length + (uint64_t)size <= 2 * data.size + LMS_CHAIN_SLACK;
    if (fits)
        write_span(&block, (Span){delta, (size_t)size});
    free(delta);
    return fits && end_block(&block, chain, ref, data.size);
}

/* Makes a loose row of each tail, if together they have outgrown the session record. */
static bool store_tails(const Append *append, AppendRows *rows) {
    Chain *chains = rows->session.chains, *end = chains + rows->session.chain_count;
    size_t all_tails = 0;
    for (Chain *chain = chains; chain < end; chain++)
        all_tails += chain->tail.size;
    Row *row = rows->payload_rows;
    for (Chain *chain = chains; chain < end; chain++) {
        if (all_tails > LMS_TAIL_ROOM && chain->tail.size) {
            Writer key = writer_on(rows->scratch.keys[PAYLOAD_KEYS + (chain - chains)], MAX_KEY);
            Writer block = start_block(rows, chain);
            write_span(&key, object_id_of(append));
            write_key_number(&key, chain->number);
            write_key_number(&key, chain->length - chain->tail.size);
            if (key.failed || block.failed)
                return false;
            *row++ = (Row){written(&key), written(&block)};
            chain->tail.size = 0;
            chain->loose_rows++;
        }
        if (chain->length - chain->sealed > rows->loose_bytes)
            rows->loose_bytes = chain->length - chain->sealed;
        if (chain->loose_rows > rows->loose_rows)
            rows->loose_rows = chain->loose_rows;
    }
    return true;
}

static Span checkpoint_key(uint8_t *buffer, Span object_id, uint64_t position) {
    Writer key = writer_on(buffer, MAX_KEY);
    write_span(&key, object_id);
    write_key_number(&key, position);
    return written(&key);
}

/* Rewrites the parent's row with a dependent_count of 1. That is the last byte of its record. */
static bool count_dependent(const Append *append, AppendRows *rows) {
    SessionRecord *session = &rows->session;
    Writer body = writer_on(rows->scratch.bodies[PARENT_BODY], MAX_BODY);
    write_span(&body, (Span){session->newest_body.data, session->newest_body.size - 1});
    write_uint(&body, 1);
    uint8_t *key = rows->scratch.keys[PARENT_KEY];
    rows->parent_row =
        (Row){checkpoint_key(key, object_id_of(append), session->newest_position), written(&body)};
    return !session->newest.dependent_count && rows->parent_row.key.size && !body.failed;
}

bool lms_plan_append(const Append *append, AppendRows *rows) {
    SessionRecord *session = &rows->session;
    CheckpointRecord *checkpoint = &session->newest;
    memset(rows->payload_rows, 0, sizeof rows->payload_rows);
    rows->parent_row = rows->id_row = rows->recency_row = (Row){{NULL, 0}, {NULL, 0}};
    rows->loose_bytes = rows->loose_rows = 0;
    rows->old_recency_key = (Span){NULL, 0};
    /* A generated id that follows its parent's, at the next position, needs no index row. */
    if (append->session_key.size < 2 || !lms_decode_session(append->session_body, session) ||
        !is_equal(session->newest_body, append->parent_body) ||
        checkpoint->is_external != append->is_external ||
        !(append->is_external || follows(checkpoint->id, append->id)) ||
        session->newest_position + 1 != session->next_position)
        return false;
    if (append->depends_on_parent && !count_dependent(append, rows))
        return false;

    Ref *refs = checkpoint->refs;
    Span data = append->values[DATA];
    size_t inline_size = append->is_external && session->total >= LMS_SHORT_SESSION
                             ? LMS_INLINE_EXTERNAL_DATA_SIZE
                             : LMS_INLINE_SIZE;
    if (!(data.size > inline_size ? change_data(append->parent_data, data, rows)
                                  : replace_value(&refs[DATA], data, inline_size)) ||
        !replace_value(&refs[SUMMARY], append->values[SUMMARY], LMS_INLINE_SIZE) ||
        !replace_value(&refs[METADATA], append->values[METADATA], LMS_INLINE_METADATA_SIZE) ||
        (append->values[MESSAGES].size && !add_messages(append->values[MESSAGES], rows)) ||
        !store_tails(append, rows))
        return false;
    for (Ref *ref = refs; ref < refs + STREAMS; ref++) {
        Chain *chain = chain_of(session, ref);
        if (chain)
            chain->refcount++;
        else if (!ref->is_inline)
            return false;
    }
    checkpoint->parent = checkpoint->id;
    checkpoint->id = append->id;
    checkpoint->created = append->now;
    checkpoint->message_count += append->added_count;
    checkpoint->dependency_count = append->depends_on_parent;
    checkpoint->dependency = session->newest_position;
    checkpoint->dependent_count = 0;
    session->newest_position = session->next_position++;
    session->total++;
    return true;
}

static Span recency_key(uint8_t *buffer, Span object_id, uint64_t sequence) {
    Writer key = writer_on(buffer, MAX_KEY);
    write_byte(&key, object_id.data[0]); /* The key space. */
    write_byte(&key, RECENCY);
    write_key_number(&key, sequence);
    return written(&key);
}

bool lms_encode_append(const Append *append, uint64_t sequence, AppendRows *rows) {
    SessionRecord *session = &rows->session;
    Span object_id = object_id_of(append);
    Writer checkpoint_body = writer_on(rows->scratch.bodies[CHECKPOINT_BODY], MAX_BODY);
    Writer session_body = writer_on(rows->scratch.bodies[SESSION_BODY], MAX_BODY);
    Writer recency_body = writer_on(rows->scratch.bodies[RECENCY_BODY], MAX_BODY);
    if (sequence != session->last_write_sequence) {
        uint64_t old = session->last_write_sequence;
        rows->old_recency_key = recency_key(rows->scratch.keys[OLD_RECENCY_KEY], object_id, old);
        write_span(&recency_body, object_id);
        write_span(&recency_body, session->name);
        Span new = recency_key(rows->scratch.keys[RECENCY_KEY], object_id, sequence);
        rows->recency_row = (Row){new, written(&recency_body)};
    }
    session->last_write_sequence = session->newest.last_write_sequence = sequence;

    Span key =
        checkpoint_key(rows->scratch.keys[CHECKPOINT_KEY], object_id, session->newest_position);
    Writer id_key = writer_on(rows->scratch.keys[ID_KEY], MAX_KEY);
    if (append->is_external && key.size) {
        write_span(&id_key, object_id);
        write_byte(&id_key, EXTERNAL_ID);
        write_span(&id_key, append->id);
        Span position = {key.data + object_id.size, key.size - object_id.size};
        rows->id_row = (Row){written(&id_key), position};
    }
    lms_encode_checkpoint(&checkpoint_body, &session->newest);
    lms_encode_session(&session_body, session);
    rows->checkpoint_row = (Row){key, written(&checkpoint_body)};
    rows->session_row = (Row){append->session_key, written(&session_body)};
    return key.size && !id_key.failed && !checkpoint_body.failed && !session_body.failed &&
           !recency_body.failed;
}
