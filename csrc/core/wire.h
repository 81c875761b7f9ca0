/* Bounds-checked reading and writing of the msgpack forms that records are made of.
 * `failed` stays set, so callers check it once, after a series of calls. */
#ifndef LMSTORE_WIRE_H
#define LMSTORE_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    const uint8_t *data;
    size_t size;
} Span;

typedef struct {
    const uint8_t *at;
    size_t left;
    bool failed;
} Reader;

typedef struct {
    uint8_t *start;
    size_t used, room;
    bool failed;
} Writer;

enum { NIL = 0xc0, FALSE_TAG = 0xc2, TRUE_TAG = 0xc3 };
enum { BIN8 = 0xc4, BIN32 = 0xc6, UINT8_TAG = 0xcc, UINT64_TAG = 0xcf };
enum { FIXSTR = 0xa0, STR8 = 0xd9, STR32 = 0xdb };
enum { FIXARRAY = 0x90, ARRAY16 = 0xdc, ARRAY32 = 0xdd };

static inline Span read_span(Reader *in, uint64_t size) {
    if (size > in->left) {
        in->failed = true;
        size = in->left = 0;
    }
    Span span = {in->at, (size_t)size};
    in->at += size;
    in->left -= (size_t)size;
    return span;
}

static inline uint64_t read_big_endian(Reader *in, unsigned width) {
    bool has_word = width && in->left >= 8;
    Span span = read_span(in, width);
    const uint8_t *at = span.data;
    if (has_word) /* Compilers make one load of this. */
        return ((uint64_t)at[0] << 56 | (uint64_t)at[1] << 48 | (uint64_t)at[2] << 40 |
                (uint64_t)at[3] << 32 | (uint64_t)at[4] << 24 | (uint64_t)at[5] << 16 |
                (uint64_t)at[6] << 8 | at[7]) >> (64 - 8 * width);
    uint64_t value = 0;
    for (size_t i = 0; i < span.size; i++)
        value = value << 8 | at[i];
    return value;
}

static inline uint8_t read_byte(Reader *in) {
    if (!in->left) {
        in->failed = true;
        return 0;
    }
    in->left--;
    return *in->at++;
}

/* Reads the number after a tag from a family whose widths double: first, first + 1, ... */
static inline uint64_t read_sized(Reader *in, uint8_t tag, int first, int last, unsigned width) {
    if (tag >= first && tag <= last)
        return read_big_endian(in, width << (tag - first));
    in->failed = true;
    return 0;
}

static inline uint64_t read_uint(Reader *in) {
    uint8_t tag = read_byte(in);
    return tag < 0x80 ? tag : read_sized(in, tag, UINT8_TAG, UINT64_TAG, 1);
}

static inline uint64_t read_array(Reader *in) {
    uint8_t tag = read_byte(in);
    return (tag & 0xf0) == FIXARRAY ? tag & 0x0fu : read_sized(in, tag, ARRAY16, ARRAY32, 2);
}

static inline bool next_is_bin(const Reader *in) {
    return in->left && *in->at >= BIN8 && *in->at <= BIN32;
}

static inline Span read_bin(Reader *in) {
    uint8_t tag = read_byte(in);
    return read_span(in, read_sized(in, tag, BIN8, BIN32, 1));
}

static inline bool next_is_str(const Reader *in) {
    return in->left && ((*in->at & 0xe0) == FIXSTR || (*in->at >= STR8 && *in->at <= STR32));
}

static inline Span read_str(Reader *in) {
    uint8_t tag = read_byte(in);
    return read_span(in, (tag & 0xe0) == FIXSTR ? tag & 0x1fu : read_sized(in, tag, STR8, STR32, 1));
}

static inline void write_span(Writer *out, Span span) {
    if (span.size > out->room - out->used) {
        out->failed = true;
    } else if (span.size) {
        memcpy(out->start + out->used, span.data, span.size);
        out->used += span.size;
    }
}

static inline void write_big_endian(Writer *out, uint64_t value, unsigned width) {
    if (width > out->room - out->used)
        out->failed = true;
    else
        while (width--)
            out->start[out->used++] = (uint8_t)(value >> 8 * width);
}

static inline void write_byte(Writer *out, unsigned byte) { write_big_endian(out, byte, 1); }

static inline void write_sized(Writer *out, uint64_t value, unsigned first, unsigned last) {
    unsigned step = value >> 32 ? 3 : value >> 16 ? 2 : value >> 8 ? 1 : 0;
    out->failed |= first + step > last;
    write_byte(out, first + step);
    write_big_endian(out, value, 1u << step);
}

static inline void write_uint(Writer *out, uint64_t value) {
    if (value < 0x80)
        write_byte(out, (unsigned)value);
    else
        write_sized(out, value, UINT8_TAG, UINT64_TAG);
}

static inline void write_array32(Writer *out, uint64_t count) {
    write_byte(out, ARRAY32);
    write_big_endian(out, count, 4);
}

static inline void write_bin_header(Writer *out, size_t size) {
    write_sized(out, size, BIN8, BIN32);
}

static inline void write_bin(Writer *out, Span span) {
    write_bin_header(out, span.size);
    write_span(out, span);
}

static inline void write_str(Writer *out, Span span) {
    if (span.size < 32)
        write_byte(out, FIXSTR | (unsigned)span.size);
    else
        write_sized(out, span.size, STR8, STR32);
    write_span(out, span);
}

static inline uint64_t load_word(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

#endif
