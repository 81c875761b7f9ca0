/* The functions on plain bytes, which Python calls through cffi. docs/format.md gives the layouts.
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

enum { LMS_DELTA_SLACK = 32 }; /* A delta is at most this much longer than its target. */

/* The thresholds of the stored layout, which append.c shares with the Python path. */
enum {
    LMS_INLINE_SIZE = 128,          /* A value up to this size is kept in the checkpoint record. */
    LMS_INLINE_METADATA_SIZE = 512, /* The same for metadata, on which listings filter. */
    /* An integration's data is inline up to this size: a diff and one more dirty page at each step
     * would cost more than they save. Not so in a short session, where it is most of the disk. */
    LMS_INLINE_EXTERNAL_DATA_SIZE = 900,
    LMS_SHORT_SESSION = 12,
    LMS_CHAIN_SLACK = 32768,        /* A chain of deltas may be twice its value, plus this. */
    LMS_TAIL_ROOM = 1792,           /* The chains' tails that a session record holds, together. */
    LMS_MAX_RAW_ROW = 8192,         /* A loose row is compressed from this size. */
    LMS_SEAL_BYTES = 49152,         /* Loose rows are due to be sealed at this size, */
    LMS_SEAL_ROWS = 128,            /* or this number. A checkpoint leaves that for later, */
    LMS_MAX_LOOSE_BYTES = 122880,   /* until they reach this size, */
    LMS_MAX_LOOSE_ROWS = 250        /* or this number. */
};

void lms_init(void);

/* Continues a CRC32C, which starts from 0. */
uint32_t lms_crc32c(uint32_t crc, const uint8_t *data, size_t size);
uint32_t lms_crc32c_portable(uint32_t crc, const uint8_t *data, size_t size);
int lms_crc32c_is_hardware(void);

/* Writes a revision that makes target from base, whose own revision starts `distance`
 * bytes earlier in the chain. No byte of base is copied twice. Returns the bytes written. */
int64_t lms_diff(const uint8_t *base, size_t base_size, const uint8_t *target,
                 size_t target_size, uint64_t distance, uint8_t *out, size_t room);

/* Rebuilds the revision at `start`, which must be exactly out_size long. Returns 0.
 * `out` may be the chain itself. */
int lms_patch(const uint8_t *chain, size_t chain_size, size_t start, uint8_t *out,
              size_t out_size);

/* Walks msgpack values laid end to end. Returns (extension count << 16) | deepest nesting. */
int64_t lms_survey(const uint8_t *packed, size_t size);
/* Returns the size of the first msgpack value, or 0 if it is malformed or cut short. */
size_t lms_first_value_size(const uint8_t *packed, size_t size);
/* Finds the texts and bytes of `least` bytes or more, also inside nested msgpack. `least` is at
 * least 64. Writes each one's start and end to `bounds`, which has room for 2 * (size / least)
 * numbers, and returns how many numbers it wrote. */
size_t lms_find_large(const uint8_t *packed, size_t size, size_t least, size_t *bounds);

/* Returns whether `part` occurs in `data`. The bits of `ignored` count in no byte of either. */
int lms_contains(const uint8_t *data, size_t size, const uint8_t *part, size_t part_size,
                 uint8_t ignored);
/* cdef end */

#endif
