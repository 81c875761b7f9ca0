#include "overlay.h"

#define DELETED UINT32_MAX /* In the place of a record's size. */

Change lms_read_change(Reader *in) {
    Change change = {read_byte(in), {NULL, 0}, {NULL, 0}};
    uint64_t key_size = read_big_endian(in, 2), record_size = read_big_endian(in, 4);
    change.key = read_span(in, key_size);
    if (record_size != DELETED)
        change.record = read_span(in, record_size);
    in->failed |= !key_size || key_size > MAX_KEY_SIZE;
    return change;
}

void lms_write_change(Writer *out, Change change) {
    write_byte(out, change.table);
    write_big_endian(out, change.key.size, 2);
    write_big_endian(out, change.record.data ? change.record.size : DELETED, 4);
    write_span(out, change.key);
    write_span(out, change.record);
    out->failed |= !change.key.size || change.key.size > MAX_KEY_SIZE;
}

/* A change is checked before it is added, so these two need no bounds. */
static Change change_at(const Overlay *overlay, uint32_t offset) {
    return lms_read_change(&(Reader){overlay->bytes + offset, SIZE_MAX, false});
}

static int compare_row(const Overlay *overlay, uint32_t position, uint8_t table, Span key) {
    const uint8_t *change = overlay->bytes + overlay->offsets[position];
    if (change[0] != table)
        return change[0] - table;
    size_t size = (size_t)change[1] << 8 | change[2];
    int order = memcmp(change + CHANGE_HEADER_SIZE, key.data, size < key.size ? size : key.size);
    return order ? order : (size > key.size) - (size < key.size);
}

/* Returns the first position that sorts at or after this table, key and offset. */
static uint32_t seek(const Overlay *overlay, uint8_t table, Span key, uint32_t offset) {
    uint32_t low = 0, high = overlay->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        int order = compare_row(overlay, middle, table, key);
        if (order < 0 || (!order && overlay->offsets[middle] < offset))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void lms_overlay_add(Overlay *overlay, uint32_t offset) {
    Change change = change_at(overlay, offset);
    uint32_t position = seek(overlay, change.table, change.key, offset);
    uint32_t *place = overlay->offsets + position;
    memmove(place + 1, place, (overlay->count++ - position) * sizeof *place);
    *place = offset;
}

void lms_overlay_truncate(Overlay *overlay, uint32_t end) {
    uint32_t kept = 0;
    for (uint32_t position = 0; position < overlay->count; position++)
        if (overlay->offsets[position] < end)
            overlay->offsets[kept++] = overlay->offsets[position];
    overlay->count = kept;
}

/* Returns the offset of the row's last change before `end`. No change is at offset 0. */
static uint32_t last_change(const Overlay *overlay, uint8_t table, Span key, uint32_t end) {
    uint32_t after = seek(overlay, table, key, end);
    return after && !compare_row(overlay, after - 1, table, key) ? overlay->offsets[after - 1] : 0;
}

bool lms_overlay_get(const Overlay *overlay, uint8_t table, Span key, uint32_t end, Change *found) {
    uint32_t offset = last_change(overlay, table, key, end);
    if (offset)
        *found = change_at(overlay, offset);
    return offset;
}

bool lms_overlay_next(const Overlay *overlay, const Scan *scan, uint32_t *position, Change *found) {
    bool is_reversed = scan->is_reversed;
    if (*position == SCAN_START)
        *position = seek(overlay, scan->table, is_reversed ? scan->stop : scan->start, 0);
    while (*position != (is_reversed ? 0 : overlay->count)) {
        uint32_t next = *position - is_reversed;
        if (is_reversed ? compare_row(overlay, next, scan->table, scan->start) < 0
                        : compare_row(overlay, next, scan->table, scan->stop) >= 0)
            break;
        Span key = change_at(overlay, overlay->offsets[next]).key;
        *position = seek(overlay, scan->table, key, is_reversed ? 0 : UINT32_MAX);
        uint32_t offset = last_change(overlay, scan->table, key, scan->end);
        if (offset && offset >= scan->since) {
            *found = change_at(overlay, offset);
            return true;
        }
    }
    return false;
}
