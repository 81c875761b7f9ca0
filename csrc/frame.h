/* A record is a version byte, a body, and a CRC32C of the key and those two. */
#ifndef LMSTORE_FRAME_H
#define LMSTORE_FRAME_H

#include "wire.h"

/* Returns 0 and sets `body` if the record is sound and belongs to this key. */
int lms_unframe(Span key, Span record, Span *body);

/* Writes the msgpack array [key, record], for a body that is `lead` followed by `rest`. */
void lms_write_row(Writer *out, Span key, Span lead, Span rest);

#endif
