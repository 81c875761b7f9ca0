/* The byte-level hot path. docs/format.md gives the layouts.
 *
 * Ownership: callers own every buffer, and no pointer is kept after a call returns.
 * Errors: a negative result is one of the LMS_ codes. Input is never trusted: a bad
 *   length or offset gives LMS_MALFORMED, and memory use is linear in the input.
 * Threads: call lms_init once; after that every function may run on any thread.
 *
 * cffi reads the lines between the two markers, so they hold plain declarations only.
 */
#ifndef LMSTORE_H
#define LMSTORE_H

#include <stddef.h>
#include <stdint.h>

/* cdef begin */
enum {
    LMS_MALFORMED = -1,
    LMS_BAD_CHECKSUM = -2,
    LMS_UNKNOWN_VERSION = -3,
    LMS_NO_MEMORY = -4,
    LMS_NO_ROOM = -5
};

enum {
    LMS_ROW_SLACK = 12,  /* Framing grows a row, or the list of rows, by at most this. */
    LMS_DELTA_SLACK = 32 /* A delta is at most this much longer than its target. */
};

/* The rules that lms_step shares with the general path. */
enum {
    LMS_INLINE_SIZE = 128,          /* A value this short is kept in the header, */
    LMS_INLINE_METADATA_SIZE = 512, /* and longer metadata, since listings filter on it. */
    LMS_TAIL_ROOM = 1792,           /* A head holds this much of its chains, within half a page. */
    LMS_MAX_RAW_ROW = 8192,         /* A loose row is compressed from this size. */
    LMS_SEAL_BYTES = 49152,         /* Loose rows are sealed when they reach this size, */
    LMS_SEAL_ROWS = 128,            /* or this number. */
    LMS_STEP_ROOM = 16384           /* Enough for the rows of any step. */
};

void lms_init(void);

/* Continues a CRC32C, which starts from 0. */
uint32_t lms_crc32c(uint32_t crc, const uint8_t *data, size_t size);
uint32_t lms_crc32c_portable(uint32_t crc, const uint8_t *data, size_t size);
int lms_crc32c_is_hardware(void);

/* Rows cross as msgpack, so that any number of them costs one call.
 * A map of key to body becomes an array of [key, record]. Returns the bytes written. */
int64_t lms_frame_rows(const uint8_t *rows, size_t size, uint8_t *out, size_t room);

/* Returns 0 if the record is sound and belongs to this key. */
int lms_check_record(const uint8_t *key, size_t key_size, const uint8_t *record, size_t size);

/* Writes a revision that makes target from base, whose own revision starts `distance`
 * bytes earlier in the chain. No byte of base is copied twice. Returns the bytes written. */
int64_t lms_diff(const uint8_t *base, size_t base_size, const uint8_t *target,
                 size_t target_size, uint64_t distance, uint8_t *out, size_t room);

/* Rebuilds the revision at `start`, which must be exactly out_size long. Returns 0.
 * `out` may be the chain itself. */
int lms_patch(const uint8_t *chain, size_t chain_size, size_t start, uint8_t *out,
              size_t out_size);

/* Encodes the commonest write whole: a checkpoint whose id follows the newest one's, and which
 * adds `count` packed messages. An empty data, summary or metadata carries over.
 * Takes the session's head row, which must have `rank`. Writes the msgpack array [payload rows,
 * header rows, index keys to delete, index rows], each row a [key, record], and returns its size.
 * Any step that needs more than that, such as a seal, is declined with a result below 1. */
int64_t lms_step(const uint8_t *key, size_t key_size, const uint8_t *record, size_t record_size,
                 const uint8_t *id, size_t id_size, uint64_t count,
                 const uint8_t *added, size_t added_size, const uint8_t *data, size_t data_size,
                 const uint8_t *summary, size_t summary_size,
                 const uint8_t *metadata, size_t metadata_size,
                 uint64_t now, uint64_t rank, uint64_t new_rank, uint8_t *out, size_t room);

/* Walks msgpack values laid end to end. Returns (extension count << 16) | deepest nesting. */
int64_t lms_survey(const uint8_t *packed, size_t size);
/* cdef end */

/* For python/calls.c, which calls these by address. Declaring them again holds the two equal. */
typedef int CheckRecord(const uint8_t *, size_t, const uint8_t *, size_t);
typedef int64_t FrameRows(const uint8_t *, size_t, uint8_t *, size_t);
typedef int64_t Step(const uint8_t *, size_t, const uint8_t *, size_t, const uint8_t *, size_t,
                     uint64_t, const uint8_t *, size_t, const uint8_t *, size_t, const uint8_t *,
                     size_t, const uint8_t *, size_t, uint64_t, uint64_t, uint64_t, uint8_t *,
                     size_t);
CheckRecord lms_check_record;
FrameRows lms_frame_rows;
Step lms_step;

#endif
