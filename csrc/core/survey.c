/* Walks packed values without decoding them: for their nesting, extensions and large parts. */
#include "lmstore.h"
#include "wire.h"

enum { MAX_DEPTH = 1100 }; /* Past the packer's own limit. */

/* Steps over one item. Returns how many items it contains, or -1 if it is no container. */
static inline int64_t step(Reader *in, int64_t *extensions) {
    uint8_t tag = *in->at++;
    in->left--;
    if (tag >= 0xa0 && tag <= 0xbf) { /* Short strings are most of what there is. */
        read_span(in, tag & 0x1fu);
        return -1;
    }
    if (tag < 0x80 || tag >= 0xe0)
        return -1;
    if (tag < 0xa0)
        return (tag & 0x0f) * (tag < FIXARRAY ? 2 : 1);

    uint64_t skipped = 0;
    switch (tag) {
    case 0xc0: case 0xc2: case 0xc3: /* nil, false, true */
        break;
    case 0xc4: case 0xc5: case 0xc6: /* bin */
        skipped = read_big_endian(in, 1u << (tag - 0xc4));
        break;
    case 0xc7: case 0xc8: case 0xc9: /* ext */
        skipped = read_big_endian(in, 1u << (tag - 0xc7)) + 1;
        ++*extensions;
        break;
    case 0xca: case 0xcb: /* float */
        skipped = 4u << (tag - 0xca);
        break;
    case 0xcc: case 0xcd: case 0xce: case 0xcf: case 0xd0: case 0xd1: case 0xd2: case 0xd3: /* int */
        skipped = 1u << (tag & 3);
        break;
    case 0xd4: case 0xd5: case 0xd6: case 0xd7: case 0xd8: /* fixext */
        skipped = (1u << (tag - 0xd4)) + 1;
        ++*extensions;
        break;
    case 0xd9: case 0xda: case 0xdb: /* str */
        skipped = read_big_endian(in, 1u << (tag - 0xd9));
        break;
    case 0xdc: case 0xdd: /* array */
        return (int64_t)read_big_endian(in, 2u << (tag - 0xdc));
    case 0xde: case 0xdf: /* map */
        return 2 * (int64_t)read_big_endian(in, 2u << (tag - 0xde));
    default:
        in->failed = true;
    }
    read_span(in, skipped);
    return -1;
}

int64_t lms_survey(const uint8_t *packed, size_t size) {
    Reader in = {packed, size, false};
    int64_t outer[MAX_DEPTH], left = 0, extensions = 0;
    int depth = 0, deepest = 0;
    while (in.left && !in.failed) {
        int64_t contained = step(&in, &extensions);
        left--;
        if (contained >= 0) {
            if (depth == MAX_DEPTH)
                return LMS_MALFORMED;
            outer[depth++] = left;
            left = contained;
            if (depth > deepest)
                deepest = depth;
        }
        while (depth && !left)
            left = outer[--depth];
    }
    return in.failed || depth ? LMS_MALFORMED : extensions << 16 | deepest;
}

size_t lms_first_value_size(const uint8_t *packed, size_t size) {
    Reader in = {packed, size, false};
    int64_t left = 1, extensions = 0;
    while (left && (uint64_t)left <= in.left && !in.failed) {
        int64_t contained = step(&in, &extensions);
        left += (contained > 0 ? contained : 0) - 1;
    }
    return left || in.failed ? 0 : size - in.left;
}

typedef struct {
    const uint8_t *origin;
    size_t least, *bounds, count;
} Finds;

static void add_find(Finds *finds, const uint8_t *start, const uint8_t *end) {
    if ((size_t)(end - start) >= finds->least) {
        finds->bounds[finds->count++] = (size_t)(start - finds->origin);
        finds->bounds[finds->count++] = (size_t)(end - finds->origin);
    }
}

/* A framework may keep a message as JSON text, so each long string in that is a find of its own. */
static void find_in_json(Finds *finds, const uint8_t *start, const uint8_t *end) {
    const uint8_t *opened = start;
    for (const uint8_t *at = start; (at = memchr(at, '"', (size_t)(end - at))); at++) {
        if (at[-1] == '\\')
            continue;
        if ((size_t)(at - opened) >= finds->least) {
            add_find(finds, start, opened);
            add_find(finds, opened, at);
            start = at;
        }
        opened = at + 1;
    }
    add_find(finds, start, end);
}

static void find_large(Finds *finds, Reader in, int depth) {
    for (int64_t extensions = 0; in.left >= finds->least && !in.failed;) {
        const uint8_t *item = in.at;
        if (step(&in, &extensions) >= 0 || in.failed || (size_t)(in.at - item) < finds->least)
            continue;
        bool is_text = *item >= 0xd9, is_extension = !is_text && *item >= 0xc7;
        unsigned width = 1u << (*item - (is_text ? 0xd9 : is_extension ? 0xc7 : BIN8));
        const uint8_t *start = item + 1 + width + is_extension;
        size_t size = (size_t)(in.at - start);
        if (!is_text && depth < 4 && lms_first_value_size(start, size) == size)
            find_large(finds, (Reader){start, size, false}, depth + 1);
        else if (is_text && *start == '{')
            find_in_json(finds, start, in.at);
        else
            add_find(finds, start, in.at);
    }
}

size_t lms_find_large(const uint8_t *packed, size_t size, size_t least, size_t *bounds) {
    Finds finds = {packed, least, bounds, 0};
    find_large(&finds, (Reader){packed, size, false}, 0);
    return finds.count;
}
