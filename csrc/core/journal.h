/* The journal's records: reading them into an overlay, and appending one. docs/format.md gives
 * the bytes, and docs/architecture.md the protocol between processes.
 *
 * A Journal is one epoch: the records that follow one LMDB commit. Callers serialize their calls,
 * except for those that take a const Journal. A failed system call leaves its code in errno.
 */
#ifndef LMSTORE_JOURNAL_H
#define LMSTORE_JOURNAL_H

#include "overlay.h"

enum { JOURNAL_HEADER_SIZE = 32, MAX_JOURNAL_SIZE = 1 << 28 };

/* What follows the last record that was read. */
typedef enum {
    JOURNAL_OPEN,    /* The end mark. Only then may a record be appended. */
    JOURNAL_CLOSED,  /* The closing mark, or the start of an earlier epoch, or there is no file. */
    JOURNAL_PENDING, /* A record that its writer has not published. */
    JOURNAL_BROKEN,  /* Anything else: a torn record, damage, or the records of a later epoch. */
    JOURNAL_UNREADABLE
} JournalStatus;

typedef struct {
    int descriptor;
    bool is_copy;   /* `bytes` holds the whole file, and `descriptor` is not used. */
    uint8_t *bytes; /* The records up to `end`, then the one that is being staged. */
    uint32_t size, end;
    uint32_t flushed;  /* The file is known to be on disk up to here. */
    uint32_t checksum; /* Of the salt and all the bodies so far. */
    uint32_t staged;   /* The size of the next record's body. */
    uint64_t salt, commits, sequence;
    Overlay overlay;
} Journal;

/* `size` is 0 for a store that has no journal. Returns false if memory runs out. */
bool lms_journal_init(Journal *journal, int descriptor, uint64_t salt, uint32_t size);
void lms_journal_free(Journal *journal);

/* Reads the records that others have appended. Pass `is_final` only if no writer can be at work:
 * a whole record then counts even if it was not published. */
JournalStatus lms_journal_catch_up(Journal *journal, bool is_final);

/* For a BROKEN journal, whose file is given whole: was the place where it breaks ever flushed? */
bool lms_journal_is_damaged(const Journal *journal, const uint8_t *file);

/* Adds a change to the next record and to the overlay. Returns false if there is no room. */
bool lms_journal_stage(Journal *journal, Change change);
void lms_journal_unstage(Journal *journal);
bool lms_journal_is_half_full(const Journal *journal);

/* An append has three steps. The first fails if there is no room. Only the second waits for the
 * disk, and readers may run beside it. */
bool lms_journal_encode(Journal *journal, uint64_t sequence, bool will_flush);
bool lms_journal_write(const Journal *journal, bool will_flush);
void lms_journal_advance(Journal *journal);

/* Writes the end mark or the closing mark after the last record. */
bool lms_journal_mark(Journal *journal, JournalStatus mark);

bool lms_read_file(int descriptor, uint8_t *out, size_t size, uint32_t offset);
bool lms_flush_file(int descriptor);

#endif
