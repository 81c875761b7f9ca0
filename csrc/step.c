/* One checkpoint that only adds messages, from the session's head to its framed rows.
 *
 * lmstore/checkpoints/session.py is the general path. Whatever this accepts, that would store
 * byte for byte the same, and a test holds the two to it.
 */
#include "frame.h"
#include "lmstore.h"

enum { MESSAGES, DATA, SUMMARY, METADATA, STREAMS };
enum { CHAIN, START, END, SIZE };     /* Of a ref. */
enum { LENGTH, SEALED, LOOSE, USERS }; /* Of a chain's state. */
enum { RAW_BLOCK = 0, RECENT = 'r', MAX_KEY = 32, MAX_BODY = 4096 };

typedef struct {
    bool is_inline;
    Span value;
    uint64_t place[4];
} Ref;

typedef struct {
    uint64_t number, state[4];
    Span tail;
} Chain;

typedef struct {
    Span name, id;
    uint64_t total, next_position, rank, newest_position, message_count, next_chain, chain_count;
    Ref refs[STREAMS];
    Chain chains[STREAMS];
} Head;

static void expect_array(Reader *in, uint64_t count) { in->failed |= read_array(in) != count; }

/* These two handle an array of `count` items as far as its first four, which are numbers. */
static void read_four(Reader *in, unsigned count, uint64_t numbers[4]) {
    expect_array(in, count);
    for (int i = 0; i < 4; i++)
        numbers[i] = read_uint(in);
}

static void write_four(Writer *out, unsigned count, const uint64_t numbers[4]) {
    write_byte(out, FIXARRAY | count);
    for (int i = 0; i < 4; i++)
        write_uint(out, numbers[i]);
}

static void read_newest(Reader *in, Head *head) {
    expect_array(in, 8);
    head->id = read_bin(in);
    if (next_is_bin(in)) { /* The parent. */
        read_bin(in);
    } else {
        uint8_t tag = read_byte(in);
        in->failed |= tag != NIL && tag != TRUE_TAG;
    }
    read_uint(in); /* Its time */
    read_uint(in); /* and rank. */
    head->message_count = read_uint(in);
    expect_array(in, STREAMS);
    for (Ref *ref = head->refs; ref < head->refs + STREAMS; ref++) {
        ref->is_inline = next_is_bin(in);
        if (ref->is_inline)
            ref->value = read_bin(in);
        else
            read_four(in, 4, ref->place);
    }
    expect_array(in, 0); /* What it needs, */
    read_uint(in);       /* and how many need it. */
}

static bool read_head(Span body, Head *head) {
    Reader in = {body.data, body.size, false};
    expect_array(&in, 7);
    head->name = read_bin(&in);
    head->total = read_uint(&in);
    head->next_position = read_uint(&in);
    head->rank = read_uint(&in);
    head->newest_position = read_uint(&in);
    read_newest(&in, head);
    expect_array(&in, 2);
    head->next_chain = read_uint(&in);
    head->chain_count = read_array(&in);
    if (head->chain_count > STREAMS)
        return false;
    for (Chain *chain = head->chains; chain < head->chains + head->chain_count; chain++) {
        expect_array(&in, 2);
        chain->number = read_uint(&in);
        read_four(&in, 5, chain->state);
        chain->tail = read_bin(&in);
    }
    return !in.failed && !in.left;
}

static void write_header(Writer *out, const Head *head, uint64_t now) {
    write_byte(out, FIXARRAY | 8);
    write_bin(out, head->id);
    write_byte(out, TRUE_TAG);
    write_uint(out, now);
    write_uint(out, head->rank);
    write_uint(out, head->message_count);
    write_byte(out, FIXARRAY | STREAMS);
    for (const Ref *ref = head->refs; ref < head->refs + STREAMS; ref++) {
        if (ref->is_inline)
            write_bin(out, ref->value);
        else
            write_four(out, 4, ref->place);
    }
    write_byte(out, FIXARRAY);
    write_uint(out, 0);
}

static void write_head(Writer *out, const Head *head, Span header) {
    write_byte(out, FIXARRAY | 7);
    write_bin(out, head->name);
    write_uint(out, head->total);
    write_uint(out, head->next_position);
    write_uint(out, head->rank);
    write_uint(out, head->newest_position);
    write_span(out, header);
    write_byte(out, FIXARRAY | 2);
    write_uint(out, head->next_chain);
    write_byte(out, FIXARRAY | (unsigned)head->chain_count);
    for (const Chain *chain = head->chains; chain < head->chains + head->chain_count; chain++) {
        write_byte(out, FIXARRAY | 2);
        write_uint(out, chain->number);
        write_four(out, 5, chain->state);
        write_bin(out, chain->tail);
    }
}

static void write_key_number(Writer *key, uint64_t number) {
    unsigned width = 0;
    while (width < 8 && number >> 8 * width)
        width++;
    write_byte(key, width);
    write_big_endian(key, number, width);
}

static Span written(const Writer *writer) { return (Span){writer->start, writer->used}; }

/* Whether `later`, as a big-endian number, is one more than `earlier`. */
static bool follows(Span earlier, Span later) {
    size_t at = later.size;
    if (earlier.size != at)
        return false;
    while (at && earlier.data[at - 1] == 0xff && !later.data[at - 1])
        at--;
    return at && earlier.data[at - 1] + 1 == later.data[at - 1] &&
           !memcmp(earlier.data, later.data, at - 1);
}

static Chain *chain_of(Head *head, const Ref *ref) {
    for (Chain *chain = head->chains; chain < head->chains + head->chain_count; chain++)
        if (!ref->is_inline && chain->number == ref->place[CHAIN])
            return chain;
    return NULL;
}

/* A value that left a chain would retire it, so only one inline value may replace another. */
static bool replace(Ref *ref, Span value, size_t inline_size) {
    if (value.size)
        ref->value = value;
    return !value.size || (ref->is_inline && value.size <= inline_size);
}

/* Adds a revision, which copies its base and adds to it, to the tail of the messages' chain.
 * Writes the list of payload rows: none, or the tail as a loose row once it has grown too long. */
static bool extend_messages(Writer *out, Head *head, Span owner, Span added, Writer *tail) {
    Chain *chain = chain_of(head, &head->refs[MESSAGES]);
    if (!added.size || !chain) {
        write_byte(out, FIXARRAY);
        return !added.size;
    }
    uint64_t *place = head->refs[MESSAGES].place, *state = chain->state, start = state[LENGTH];
    uint64_t tail_start = start - chain->tail.size;
    write_span(tail, chain->tail);
    write_byte(tail, FIXARRAY | 4);
    write_byte(tail, UINT64);
    write_big_endian(tail, start - place[START], 8);
    write_uint(tail, 0);
    write_byte(tail, UINT64);
    write_big_endian(tail, place[SIZE], 8);
    write_byte(tail, BIN32);
    write_big_endian(tail, added.size, 4);
    write_span(tail, added);
    chain->tail = written(tail);
    place[START] = start;
    place[END] = state[LENGTH] = tail_start + tail->used;
    place[SIZE] += added.size;
    if (tail->failed || state[LENGTH] - state[SEALED] >= LMS_SEAL_BYTES ||
        state[LOOSE] >= LMS_SEAL_ROWS)
        return false;

    size_t all_tails = 0;
    for (Chain *each = head->chains; each < head->chains + head->chain_count; each++)
        all_tails += each->tail.size;
    write_byte(out, FIXARRAY | (all_tails > LMS_TAIL_ROOM));
    if (all_tails <= LMS_TAIL_ROOM)
        return true;

    uint8_t key_bytes[MAX_KEY], encoding = RAW_BLOCK;
    Writer key = {key_bytes, 0, MAX_KEY, false};
    write_span(&key, owner);
    write_key_number(&key, chain->number);
    write_key_number(&key, tail_start);
    lms_write_row(out, written(&key), (Span){&encoding, 1}, chain->tail);
    chain->tail.size = 0;
    state[LOOSE]++;
    return !key.failed && all_tails == tail->used; /* Other tails would need rows too. */
}

static bool hold_chains(Head *head) {
    for (Ref *ref = head->refs; ref < head->refs + STREAMS; ref++) {
        Chain *chain = chain_of(head, ref);
        if (chain)
            chain->state[USERS]++;
        else if (!ref->is_inline)
            return false;
    }
    return true;
}

static Span recent_key(Writer *key, Span owner, uint64_t rank) {
    key->used = 0;
    write_byte(key, owner.data[0]);
    write_byte(key, RECENT);
    write_key_number(key, rank);
    return written(key);
}

/* Writes the lists of keys to delete and rows to put that move a session among the recent. */
static void move_rank(Writer *out, Span owner, Span name, uint64_t rank, uint64_t new_rank) {
    uint8_t key_bytes[MAX_KEY];
    Writer key = {key_bytes, 0, MAX_KEY, false};
    bool moves = rank != new_rank;
    write_byte(out, FIXARRAY | moves);
    if (moves)
        write_bin(out, recent_key(&key, owner, rank));
    write_byte(out, FIXARRAY | moves);
    if (moves)
        lms_write_row(out, recent_key(&key, owner, new_rank), owner, name);
}

int64_t lms_step(const uint8_t *key, size_t key_size, const uint8_t *record, size_t record_size,
                 const uint8_t *id, size_t id_size, uint64_t count,
                 const uint8_t *added, size_t added_size, const uint8_t *data, size_t data_size,
                 const uint8_t *summary, size_t summary_size,
                 const uint8_t *metadata, size_t metadata_size,
                 uint64_t now, uint64_t rank, uint64_t new_rank, uint8_t *out, size_t room) {
    Span head_key = {key, key_size}, new_id = {id, id_size}, body, nothing = {NULL, 0};
    Head head = {0};
    if (key_size < 2 || lms_unframe(head_key, (Span){record, record_size}, &body) ||
        !read_head(body, &head) || head.rank != rank || !follows(head.id, new_id) ||
        head.newest_position + 1 != head.next_position)
        return 0;

    Span owner = {key, key_size - 1};
    uint8_t tail_bytes[LMS_MAX_RAW_ROW - 1];
    Writer rows = {out, 0, room, false}, tail = {tail_bytes, 0, sizeof tail_bytes, false};
    write_byte(&rows, FIXARRAY | 4);
    if (!replace(&head.refs[DATA], (Span){data, data_size}, LMS_INLINE_SIZE) ||
        !replace(&head.refs[SUMMARY], (Span){summary, summary_size}, LMS_INLINE_SIZE) ||
        !replace(&head.refs[METADATA], (Span){metadata, metadata_size}, LMS_INLINE_METADATA_SIZE) ||
        !extend_messages(&rows, &head, owner, (Span){added, added_size}, &tail) ||
        !hold_chains(&head))
        return 0;
    head.id = new_id;
    head.rank = new_rank;
    head.message_count += count;
    head.newest_position = head.next_position++;
    head.total++;

    uint8_t key_bytes[MAX_KEY], header_bytes[MAX_BODY], head_bytes[MAX_BODY];
    Writer header_key = {key_bytes, 0, MAX_KEY, false};
    Writer header = {header_bytes, 0, MAX_BODY, false}, new_head = {head_bytes, 0, MAX_BODY, false};
    write_span(&header_key, owner);
    write_key_number(&header_key, head.newest_position);
    write_header(&header, &head, now);
    write_head(&new_head, &head, written(&header));
    write_byte(&rows, FIXARRAY | 2);
    lms_write_row(&rows, written(&header_key), written(&header), nothing);
    lms_write_row(&rows, head_key, written(&new_head), nothing);
    move_rank(&rows, owner, head.name, rank, new_rank);
    bool failed = rows.failed || header_key.failed || header.failed || new_head.failed;
    return failed ? LMS_NO_ROOM : (int64_t)rows.used;
}
