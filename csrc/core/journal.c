#define _DEFAULT_SOURCE
#include "journal.h"

#include <errno.h>
#include <stdlib.h>

#include "lmstore.h"
#include "platform.h"

/* A mark is a header with one of these in the place of a body's size. */
#define END_MARK (UINT32_MAX - 1)
#define CLOSING_MARK UINT32_MAX

enum { HEADER = JOURNAL_HEADER_SIZE, SALT_SIZE = 8, CHECKED_SIZE = HEADER - 4 };
/* A limit on changes bounds the time that applying takes when they are small. */
enum { BYTES_PER_CHANGE = 128 };

typedef struct {
    uint64_t salt;
    uint32_t size, flushed;
    uint64_t sequence;
    uint32_t checksum;
} Header;

bool lms_read_file(int descriptor, uint8_t *out, size_t size, uint32_t offset) {
    errno = EIO; /* For a file that is too short. */
    return pread(descriptor, out, size, offset) == (intptr_t)size;
}

bool lms_flush_file(int descriptor) { return flush_to_disk(descriptor) != -1; }

static bool load(Journal *journal, uint32_t offset, uint32_t size) {
    return journal->is_copy ||
           lms_read_file(journal->descriptor, journal->bytes + offset, size, offset);
}

static bool store(const Journal *journal, uint32_t offset, uint32_t size) {
    errno = EIO; /* For a short write. */
    return pwrite(journal->descriptor, journal->bytes + offset, size, offset) == (intptr_t)size;
}

/* A header's own checksum starts from its offset, so a copy of one elsewhere does not pass. */
static bool decode_header(const uint8_t *file, uint32_t offset, Header *header) {
    Reader in = {file + offset, HEADER, false};
    header->salt = read_big_endian(&in, SALT_SIZE);
    header->size = (uint32_t)read_big_endian(&in, 4);
    header->flushed = (uint32_t)read_big_endian(&in, 4);
    header->sequence = read_big_endian(&in, 8);
    header->checksum = (uint32_t)read_big_endian(&in, 4);
    return read_big_endian(&in, 4) == lms_crc32c(~offset, file + offset, CHECKED_SIZE);
}

static void encode_header(uint8_t *file, uint32_t offset, Header header) {
    Writer out = {file + offset, 0, HEADER, false};
    write_big_endian(&out, header.salt, SALT_SIZE);
    write_big_endian(&out, header.size, 4);
    write_big_endian(&out, header.flushed, 4);
    write_big_endian(&out, header.sequence, 8);
    write_big_endian(&out, header.checksum, 4);
    write_big_endian(&out, lms_crc32c(~offset, file + offset, CHECKED_SIZE), 4);
}

static bool has_salt(const Journal *journal, const uint8_t *at) {
    return read_big_endian(&(Reader){at, SALT_SIZE, false}, SALT_SIZE) == journal->salt;
}

/* A salt's high half names the file, and its low half counts the file's epochs. */
static bool is_this_or_earlier(const Journal *journal, uint64_t salt) {
    return salt >> 32 == journal->salt >> 32 && salt <= journal->salt;
}

bool lms_journal_init(Journal *journal, int descriptor, uint64_t salt, uint32_t size) {
    uint8_t salt_bytes[SALT_SIZE];
    write_big_endian(&(Writer){salt_bytes, 0, SALT_SIZE, false}, salt, SALT_SIZE);
    *journal = (Journal){.descriptor = descriptor, .salt = salt, .size = size};
    journal->checksum = lms_crc32c(0, salt_bytes, SALT_SIZE);
    journal->overlay.bytes = journal->bytes = malloc(size + 1);
    journal->overlay.offsets = malloc((size / CHANGE_HEADER_SIZE + 1) * sizeof(uint32_t));
    return journal->bytes && journal->overlay.offsets;
}

void lms_journal_free(Journal *journal) {
    free(journal->bytes);
    free(journal->overlay.offsets);
}

/* Returns the largest body that leaves room for its header and for the mark after it, or -1. */
static int64_t room(const Journal *journal) {
    return (int64_t)journal->size - journal->end - 2 * HEADER;
}

static bool add_changes(Journal *journal, uint32_t body, uint32_t size) {
    Reader in = {journal->bytes + body, size, false};
    while (in.left) {
        uint32_t offset = (uint32_t)(in.at - journal->bytes);
        lms_read_change(&in);
        if (in.failed) {
            lms_overlay_truncate(&journal->overlay, body);
            return false;
        }
        lms_overlay_add(&journal->overlay, offset);
    }
    return true;
}

static void pass_record(Journal *journal, Header header) {
    journal->end += HEADER + header.size;
    journal->checksum = header.checksum;
    journal->sequence = header.sequence ? header.sequence : journal->sequence;
    journal->commits++;
}

static void note_flushed(Journal *journal, Header header) {
    if (header.flushed > journal->flushed && header.flushed <= journal->end)
        journal->flushed = header.flushed;
}

JournalStatus lms_journal_catch_up(Journal *journal, bool is_final) {
    if (journal->size < HEADER)
        return JOURNAL_CLOSED;
    for (Header header;; pass_record(journal, header)) {
        uint32_t body = journal->end + HEADER;
        if (!load(journal, journal->end, HEADER))
            return JOURNAL_UNREADABLE;
        if (!decode_header(journal->bytes, journal->end, &header))
            return JOURNAL_BROKEN;
        if (header.salt != journal->salt)
            return !journal->end && is_this_or_earlier(journal, header.salt) ? JOURNAL_CLOSED
                                                                             : JOURNAL_BROKEN;
        note_flushed(journal, header);
        if (header.size >= END_MARK)
            return header.size == END_MARK ? JOURNAL_OPEN : JOURNAL_CLOSED;
        if (header.size > room(journal))
            return JOURNAL_BROKEN;
        if (!load(journal, body, header.size + SALT_SIZE))
            return JOURNAL_UNREADABLE;
        /* A record is published by the mark or header after it. Only the salt is tested: it is the
         * same in both, so it stays readable while a writer replaces the one with the other. */
        if (!is_final && !has_salt(journal, journal->bytes + body + header.size)) {
            /* A later epoch may have overwritten the record since its header was read. */
            if (!load(journal, journal->end, SALT_SIZE))
                return JOURNAL_UNREADABLE;
            return has_salt(journal, journal->bytes + journal->end) ? JOURNAL_PENDING
                                                                    : JOURNAL_BROKEN;
        }
        if (lms_crc32c(journal->checksum, journal->bytes + body, header.size) != header.checksum ||
            !add_changes(journal, body, header.size))
            return JOURNAL_BROKEN;
    }
}

bool lms_journal_is_damaged(const Journal *journal, const uint8_t *file) {
    Header header;
    /* The first header lies in one sector, and has been valid since the file was made. */
    if (!decode_header(file, 0, &header) || !is_this_or_earlier(journal, header.salt))
        return true;
    const uint8_t *at = file + journal->end, *last = file + journal->size - HEADER;
    int salt_start = (int)(journal->salt >> 56);
    while (at < last && (at = memchr(at + 1, salt_start, (size_t)(last - at))))
        if (has_salt(journal, at) && decode_header(file, (uint32_t)(at - file), &header) &&
            header.flushed > journal->end)
            return true;
    return false;
}

bool lms_journal_stage(Journal *journal, Change change) {
    if (room(journal) < 0 || journal->overlay.count >= journal->size / BYTES_PER_CHANGE)
        return false;
    uint32_t body = journal->end + HEADER;
    Writer out = {journal->bytes + body, journal->staged, (size_t)room(journal), false};
    lms_write_change(&out, change);
    if (out.failed)
        return false;
    lms_overlay_add(&journal->overlay, body + journal->staged);
    journal->staged = (uint32_t)out.used;
    return true;
}

void lms_journal_unstage(Journal *journal) {
    if (journal->staged)
        lms_overlay_truncate(&journal->overlay, journal->end);
    journal->staged = 0;
}

bool lms_journal_is_half_full(const Journal *journal) {
    return journal->end > journal->size / 2 ||
           journal->overlay.count > journal->size / BYTES_PER_CHANGE / 2;
}

bool lms_journal_encode(Journal *journal, uint64_t sequence, bool will_flush) {
    if (room(journal) < 0)
        return false;
    uint32_t body = journal->end + HEADER, end = body + journal->staged;
    uint32_t checksum = lms_crc32c(journal->checksum, journal->bytes + body, journal->staged);
    Header header = {journal->salt, journal->staged, journal->flushed, sequence, checksum};
    encode_header(journal->bytes, journal->end, header);
    Header mark = {journal->salt, END_MARK, will_flush ? end : journal->flushed, 0, 0};
    encode_header(journal->bytes, end, mark);
    return true;
}

bool lms_journal_write(const Journal *journal, bool will_flush) {
    uint32_t size = HEADER + journal->staged;
    if (!will_flush)
        return store(journal, journal->end, size + HEADER);
    /* The mark comes last, so that no reader sees a commit that a power cut could still undo. */
    return store(journal, journal->end, size) && lms_flush_file(journal->descriptor) &&
           store(journal, journal->end + size, HEADER);
}

void lms_journal_advance(Journal *journal) {
    Header header;
    decode_header(journal->bytes, journal->end, &header);
    pass_record(journal, header);
    decode_header(journal->bytes, journal->end, &header);
    note_flushed(journal, header);
    journal->staged = 0;
}

bool lms_journal_mark(Journal *journal, JournalStatus mark) {
    if (journal->size < HEADER)
        return true;
    uint32_t size = mark == JOURNAL_OPEN ? END_MARK : CLOSING_MARK;
    Header header = {journal->salt, size, journal->flushed, 0, 0};
    encode_header(journal->bytes, journal->end, header);
    return store(journal, journal->end, HEADER);
}
