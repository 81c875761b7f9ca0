/* Each record's fields are listed once, in a function that either decodes or encodes them. */
#include "schema.h"

/* Exactly one of the two is set. */
typedef struct {
    Reader *in;
    Writer *out;
} Coder;

static void number(Coder coder, uint64_t *field) {
    if (coder.in)
        *field = read_uint(coder.in);
    else
        write_uint(coder.out, *field);
}

static void bytes(Coder coder, Span *field) {
    if (coder.in)
        *field = read_bin(coder.in);
    else
        write_bin(coder.out, *field);
}

/* Starts an array that must have `count` items. */
static void array(Coder coder, unsigned count) {
    if (coder.in)
        coder.in->failed |= read_array(coder.in) != count;
    else
        write_byte(coder.out, FIXARRAY | count);
}

/* Starts an array of at most `most` items. */
static void counted_array(Coder coder, uint64_t *count, unsigned most) {
    if (coder.out) {
        array(coder, (unsigned)*count);
    } else if ((*count = read_array(coder.in)) > most) {
        coder.in->failed = true;
        *count = 0;
    }
}

static void id_and_parent(Coder coder, CheckpointRecord *record) {
    Reader *in = coder.in;
    if (in) {
        record->is_external = next_is_str(in);
        Span (*read_id)(Reader *) = record->is_external ? read_str : read_bin;
        record->id = read_id(in);
        if (in->left && (*in->at == NIL || *in->at == TRUE_TAG))
            read_byte(in);
        else
            read_id(in);
    } else if (record->is_external) {
        write_str(coder.out, record->id);
        write_str(coder.out, record->parent);
    } else {
        write_bin(coder.out, record->id);
        write_byte(coder.out, TRUE_TAG);
    }
}

static void ref(Coder coder, Ref *field) {
    if (coder.in)
        field->is_inline = next_is_bin(coder.in);
    if (field->is_inline) {
        bytes(coder, &field->value);
        return;
    }
    array(coder, 4);
    number(coder, &field->chain);
    number(coder, &field->start);
    number(coder, &field->end);
    number(coder, &field->size);
}

static void chain(Coder coder, Chain *field) {
    array(coder, 2);
    number(coder, &field->number);
    array(coder, 5);
    number(coder, &field->length);
    number(coder, &field->sealed);
    number(coder, &field->loose_rows);
    number(coder, &field->refcount);
    bytes(coder, &field->tail);
}

static void checkpoint_record(Coder coder, CheckpointRecord *record) {
    array(coder, 8);
    id_and_parent(coder, record);
    number(coder, &record->created);
    number(coder, &record->last_write_sequence);
    number(coder, &record->message_count);
    array(coder, STREAMS);
    for (int stream = 0; stream < STREAMS; stream++)
        ref(coder, &record->refs[stream]);
    counted_array(coder, &record->dependency_count, 1);
    if (record->dependency_count)
        number(coder, &record->dependency);
    number(coder, &record->dependent_count);
}

static void session_record(Coder coder, SessionRecord *record) {
    array(coder, 7);
    bytes(coder, &record->name);
    number(coder, &record->total);
    number(coder, &record->next_position);
    number(coder, &record->last_write_sequence);
    number(coder, &record->newest_position);
    const uint8_t *newest = coder.in ? coder.in->at : NULL;
    checkpoint_record(coder, &record->newest);
    if (coder.in)
        record->newest_body = (Span){newest, (size_t)(coder.in->at - newest)};
    array(coder, 2); /* revisions */
    number(coder, &record->next_chain);
    counted_array(coder, &record->chain_count, STREAMS);
    for (uint64_t at = 0; at < record->chain_count; at++)
        chain(coder, &record->chains[at]);
}

bool lms_decode_session(Span body, SessionRecord *record) {
    Reader in = {body.data, body.size, false};
    session_record((Coder){.in = &in}, record);
    return !in.failed && !in.left;
}

void lms_encode_session(Writer *out, SessionRecord *record) {
    session_record((Coder){.out = out}, record);
}

void lms_encode_checkpoint(Writer *out, CheckpointRecord *record) {
    checkpoint_record((Coder){.out = out}, record);
}
