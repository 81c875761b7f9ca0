#include "frame.h"

#include "lmstore.h"

enum { CRC_SIZE = 4, FRAME_SIZE = 1 + CRC_SIZE };
static const uint8_t VERSION_AND_FLAGS = 0x10; /* Version 1, no flags. */

static uint32_t checksum(Span key, uint8_t version, Span body) {
    uint32_t crc = lms_crc32c(0, key.data, key.size);
    return lms_crc32c(lms_crc32c(crc, &version, 1), body.data, body.size);
}

int lms_unframe(Span key, Span record, Span *body) {
    if (record.size < FRAME_SIZE)
        return LMS_MALFORMED;
    Reader in = {record.data, record.size, false};
    uint8_t version = read_byte(&in);
    *body = read_span(&in, record.size - FRAME_SIZE);
    if (read_big_endian(&in, CRC_SIZE) != checksum(key, version, *body))
        return LMS_BAD_CHECKSUM;
    return version == VERSION_AND_FLAGS ? 0 : LMS_UNKNOWN_VERSION;
}

void lms_write_row(Writer *out, Span key, Span lead, Span rest) {
    write_byte(out, FIXARRAY | 2);
    write_bin(out, key);
    write_bin_header(out, lead.size + rest.size + FRAME_SIZE);
    write_byte(out, VERSION_AND_FLAGS);
    write_span(out, lead);
    write_span(out, rest);
    uint32_t crc = checksum(key, VERSION_AND_FLAGS, lead);
    write_big_endian(out, lms_crc32c(crc, rest.data, rest.size), CRC_SIZE);
}

int lms_check_record(const uint8_t *key, size_t key_size, const uint8_t *record, size_t size) {
    Span body;
    return lms_unframe((Span){key, key_size}, (Span){record, size}, &body);
}

int64_t lms_frame_rows(const uint8_t *rows, size_t size, uint8_t *out, size_t room) {
    Reader in = {rows, size, false};
    Writer framed = {out, 0, room, false};
    uint64_t count = read_map(&in);
    write_array32(&framed, count);
    for (; count && !in.failed; count--) {
        Span key = read_bin(&in);
        lms_write_row(&framed, key, read_bin(&in), (Span){NULL, 0});
    }
    if (in.failed || in.left)
        return LMS_MALFORMED;
    return framed.failed ? LMS_NO_ROOM : (int64_t)framed.used;
}
