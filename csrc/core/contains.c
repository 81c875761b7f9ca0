/* Looks for a short text in packed bytes, at several times the speed of Python's `in`. */
#include <stdbool.h>
#include <string.h>

#include "lmstore.h"

enum { GROUP = 1024 }; /* The positions that are tried together. */

static bool starts_at(const uint8_t *at, const uint8_t *part, size_t size, uint8_t ignored) {
    size_t same = 0;
    while (same < size && (at[same] | ignored) == (part[same] | ignored))
        same++;
    return same == size;
}

int lms_contains(const uint8_t *data, size_t size, const uint8_t *part, size_t part_size,
                 uint8_t ignored) {
    if (!part_size || part_size > size)
        return !part_size;
    size_t places = size - part_size + 1, middle = part_size / 2, last = part_size - 1;
    uint8_t kept = (uint8_t)~ignored, a = part[0], b = part[middle], c = part[last];
    for (size_t start = 0; start < places; start += GROUP) {
        const uint8_t *group = data + start;
        size_t count = places - start < GROUP ? places - start : GROUP;
        /* Three bytes rule out most positions. The loop has no branch, so it is vectorized. */
        uint8_t differs[GROUP];
        for (size_t i = 0; i < count; i++)
            differs[i] = ((group[i] ^ a) | (group[i + middle] ^ b) | (group[i + last] ^ c)) & kept;
        const uint8_t *at = differs, *end = differs + count;
        for (; (at = memchr(at, 0, (size_t)(end - at))); at++)
            if (starts_at(group + (at - differs), part, part_size, ignored))
                return 1;
    }
    return 0;
}
