/* Preloaded into a test's interpreter, this stands between a store and the kernel. It can record
 * the writes and flushes of the data file and the journal, limit the data file's size, and kill,
 * stop or fail the process at a named point. shim.py is its interface. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { OTHER, DATA, JOURNAL, COPY };
enum { JOURNAL_HEADER_SIZE = 32 };

static char armed_point[32];
static int passes_left, armed_signal, armed_errno, event_log = -1, skips_journal_flushes;
static off_t room = -1;

void shim_arm(const char *point, int passes, int signal_number, int error) {
    snprintf(armed_point, sizeof armed_point, "%s", point);
    passes_left = passes;
    armed_signal = signal_number;
    armed_errno = error;
}

int shim_has_struck(void) { return passes_left < 0; }
void shim_record(int descriptor) { event_log = descriptor; }
void shim_skip_journal_flushes(void) { skips_journal_flushes = 1; }

/* As on a full disk, the data file may be overwritten but not grow past this. -1 lifts it. */
void shim_limit(long size) { room = size; }

static int lacks_room(const struct iovec *parts, int count, off_t end) {
    for (int i = 0; i < count; i++) end += parts[i].iov_len;
    return room >= 0 && end > room && (errno = ENOSPC);
}

/* Whether the armed point is this one, and its turn has come. It comes once. */
static int is_due(const char *point) {
    return !strcmp(point, armed_point) && __sync_fetch_and_sub(&passes_left, 1) == 0;
}

static int strike(void) {
    if (armed_signal) kill(getpid(), armed_signal);
    errno = armed_errno;
    return armed_errno;
}

static int fails_at(const char *point) { return is_due(point) && strike(); }

static int ends_with(const char *path, const char *name) {
    const char *end = path + strlen(path) - strlen(name);
    return end > path && end[-1] == '/' && !strcmp(end, name);
}

static int is_named(int descriptor, const char *name) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && ends_with(path, name);
}

#define COPY_NAME ".lmstore-draft-compaction/data.mdb"

/* A compaction's copy meets the same faults as the data file, but is logged under its own name. */
static int logged_as(int file, int descriptor) {
    return event_log >= 0 && is_named(descriptor, COPY_NAME) ? COPY : file;
}

static int file_of(int descriptor) {
    if (is_named(descriptor, "data.mdb") || is_named(descriptor, ".new")) return DATA;
    return is_named(descriptor, "journal") ? JOURNAL : OTHER;
}

/* One append, so that the events of several processes stay whole and in order. */
static void note(char kind, int file, off_t offset, const struct iovec *parts, int count) {
    int64_t head[4] = {kind, file, offset, 0};
    struct iovec all[count + 1];
    if (event_log < 0) return;
    all[0] = (struct iovec){head, sizeof head};
    for (int i = 0; i < count; i++) head[3] += (all[i + 1] = parts[i]).iov_len;
    syscall(SYS_writev, event_log, all, count + 1);
}

static ssize_t write_half(int descriptor, const struct iovec *part, off_t offset) {
    ssize_t half = syscall(SYS_pwrite64, descriptor, part->iov_base, part->iov_len / 2, offset);
    strike();
    return half;
}

static ssize_t write_data(int descriptor, const struct iovec *parts, int count, off_t offset) {
    /* LMDB commits by writing its header through a descriptor that flushes by itself. */
    int is_header = fcntl(descriptor, F_GETFL) & O_DSYNC;
    if (fails_at(is_header ? "before header" : "before pages")) return -1;
    if (lacks_room(parts, count, offset)) return -1;
    if (!is_header && is_due("amid pages")) return write_half(descriptor, parts, offset);
    ssize_t written = syscall(SYS_pwritev, descriptor, parts, count, offset, 0);
    note(is_header ? 'S' : 'W', logged_as(DATA, descriptor), offset, parts, count);
    return is_header && fails_at("after header") ? -1 : written;
}

/* A mark is a lone header whose size is 0xFFFFFFFE for the end, or 0xFFFFFFFF for closing. */
static const char *point_before(const struct iovec *part, off_t offset) {
    const uint8_t *header = part->iov_base;
    if (part->iov_len != JOURNAL_HEADER_SIZE || header[8] != 0xff) return "before record";
    return header[11] == 0xff ? "before closing mark" : offset ? "before end mark" : "before reset";
}

static ssize_t write_journal(int descriptor, const struct iovec *part, off_t offset) {
    const char *point = point_before(part, offset);
    if (fails_at(point)) return -1;
    if (!strcmp(point, "before record") && is_due("amid record"))
        return write_half(descriptor, part, offset);
    note('W', JOURNAL, offset, part, 1); /* First, since another process may flush it at once. */
    return syscall(SYS_pwritev, descriptor, part, 1, offset, 0);
}

ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t offset) {
    struct iovec part = {(void *)bytes, size};
    switch (file_of(descriptor)) {
    case DATA: return write_data(descriptor, &part, 1, offset);
    case JOURNAL: return write_journal(descriptor, &part, offset);
    }
    return syscall(SYS_pwrite64, descriptor, bytes, size, offset);
}

ssize_t pwrite64(int, const void *, size_t, off64_t) __attribute__((alias("pwrite")));

ssize_t writev(int descriptor, const struct iovec *parts, int count) {
    if (file_of(descriptor) != DATA) return syscall(SYS_writev, descriptor, parts, count);
    return write_data(descriptor, parts, count, lseek(descriptor, 0, SEEK_CUR));
}

/* Only the zeros of a new journal are written with `write`. */
ssize_t write(int descriptor, const void *bytes, size_t size) {
    if ((event_log >= 0 || *armed_point) && file_of(descriptor) == JOURNAL) {
        off_t offset = lseek(descriptor, 0, SEEK_CUR);
        if (offset && fails_at("amid journal creation")) return -1;
        if (!offset) note('C', JOURNAL, 0, NULL, 0);
        note('W', JOURNAL, offset, &(struct iovec){(void *)bytes, size}, 1);
    }
    return syscall(SYS_write, descriptor, bytes, size);
}

int unlink(const char *path) {
    int is_journal = !strcmp(basename(path), "journal") && !access(path, F_OK);
    if (is_journal && fails_at("before journal removal")) return -1;
    if (is_journal) note('U', JOURNAL, 0, NULL, 0);
    return unlinkat(AT_FDCWD, path, 0);
}

/* A flush covers only what was written before it began, so both of its ends are noted. */
static int flush(int descriptor, int call) {
    int file = file_of(descriptor), thread = syscall(SYS_gettid);
    if (file == JOURNAL && skips_journal_flushes) return 0;
    if (file && fails_at(file == DATA ? "before flush" : "before journal flush")) return -1;
    if (file) note('B', logged_as(file, descriptor), thread, NULL, 0);
    int result = syscall(call, descriptor);
    if (file) note('F', logged_as(file, descriptor), thread, NULL, 0);
    else if (!faccessat(descriptor, "data.mdb", F_OK, 0)) note('D', OTHER, 0, NULL, 0);
    return result;
}

int fdatasync(int descriptor) { return flush(descriptor, SYS_fdatasync); }
int fsync(int descriptor) { return flush(descriptor, SYS_fsync); }

int rename(const char *from, const char *to) {
    int is_creation = !strcmp(basename(to), "data.mdb");
    if (is_creation && fails_at("before rename")) return -1;
    int result = renameat(AT_FDCWD, from, AT_FDCWD, to);
    if (is_creation) note('R', ends_with(from, COPY_NAME) ? COPY : DATA, 0, NULL, 0);
    return is_creation && fails_at("after rename") ? -1 : result;
}

/* The first opener resets the lock file, maps the data file, and only then notes the last commit. */
void *mmap(void *start, size_t size, int protection, int flags, int descriptor, off_t offset) {
    if (*armed_point && descriptor >= 0 && is_named(descriptor, "data.mdb")) fails_at("before map");
    return (void *)syscall(SYS_mmap, start, size, protection, flags, descriptor, offset);
}
