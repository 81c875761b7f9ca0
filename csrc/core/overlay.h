/* A journal's changes in key order, so that a read can lay them over an LMDB snapshot.
 *
 * The overlay is a sorted array of offsets into the journal's bytes. It keeps every version of a
 * row. A reader ignores the changes that lie past its own end of the journal, so later commits
 * do not disturb it.
 */
#ifndef LMSTORE_OVERLAY_H
#define LMSTORE_OVERLAY_H

#include "wire.h"

enum { CHANGE_HEADER_SIZE = 7, MAX_KEY_SIZE = 511 };

/* One put or delete. `record.data` is NULL in a delete. */
typedef struct {
    uint8_t table;
    Span key, record;
} Change;

typedef struct {
    const uint8_t *bytes;
    uint32_t *offsets; /* By table, key and offset. It has room for all changes that can fit. */
    uint32_t count;
} Overlay;

/* Both set `failed` if the change does not fit, or its key has a size that LMDB refuses. */
Change lms_read_change(Reader *in);
void lms_write_change(Writer *out, Change change);

void lms_overlay_add(Overlay *overlay, uint32_t offset);
/* Forgets the changes from `end` on. */
void lms_overlay_truncate(Overlay *overlay, uint32_t end);

/* Finds the row's last change before `end`. */
bool lms_overlay_get(const Overlay *overlay, uint8_t table, Span key, uint32_t end, Change *found);

/* Walks the keys in [start, stop) whose last change before `end` lies at or after `since`. */
typedef struct {
    uint8_t table;
    Span start, stop;
    uint32_t since, end;
    bool is_reversed;
} Scan;

/* Sets `found` to the next key's last change, and moves `position` past that key. It
 * starts as SCAN_START. The overlay must not change between the calls of one scan. */
#define SCAN_START UINT32_MAX
bool lms_overlay_next(const Overlay *overlay, const Scan *scan, uint32_t *position, Change *found);

#endif
