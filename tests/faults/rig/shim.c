/* Preloaded into a test's interpreter, this stands between LMDB and the kernel. It can record the
 * writes and flushes of a data file, limit its size, and kill, stop or fail the process at a named
 * point. shim.py is its interface. */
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

static char armed_point[32];
static int passes_left, armed_signal, armed_errno, journal = -1;
static off_t room = -1;

void shim_arm(const char *point, int passes, int signal_number, int error) {
    snprintf(armed_point, sizeof armed_point, "%s", point);
    passes_left = passes;
    armed_signal = signal_number;
    armed_errno = error;
}

void shim_record(int descriptor) { journal = descriptor; }

/* As on a full disk, the data file may be overwritten but not grow past this. -1 lifts it. */
void shim_limit(long size) { room = size; }

static int lacks_room(const struct iovec *parts, int count, off_t end) {
    for (int i = 0; i < count; i++) end += parts[i].iov_len;
    return room >= 0 && end > room && (errno = ENOSPC);
}

/* Whether the armed point is this one, and its turn has come. It comes once. */
static int is_due(const char *point) { return !strcmp(point, armed_point) && passes_left-- == 0; }

static int strike(void) {
    if (armed_signal) kill(getpid(), armed_signal);
    errno = armed_errno;
    return armed_errno;
}

static int fails_at(const char *point) { return is_due(point) && strike(); }

static int is_named(int descriptor, const char *name) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && !strcmp(basename(path), name);
}

static int is_data(int descriptor) {
    return is_named(descriptor, "data.mdb") || is_named(descriptor, ".new");
}

/* One append, so that the events of several processes stay whole and in order. */
static void note(char kind, off_t offset, const struct iovec *parts, int count) {
    int64_t head[3] = {kind, offset, 0};
    struct iovec all[count + 1];
    if (journal < 0) return;
    all[0] = (struct iovec){head, sizeof head};
    for (int i = 0; i < count; i++) head[2] += (all[i + 1] = parts[i]).iov_len;
    syscall(SYS_writev, journal, all, count + 1);
}

static ssize_t write_data(int descriptor, const struct iovec *parts, int count, off_t offset) {
    /* LMDB commits by writing its header through a descriptor that flushes by itself. */
    int is_header = fcntl(descriptor, F_GETFL) & O_DSYNC;
    if (fails_at(is_header ? "before header" : "before pages")) return -1;
    if (lacks_room(parts, count, offset)) return -1;
    if (!is_header && is_due("amid pages")) {
        ssize_t half = syscall(SYS_pwrite64, descriptor, parts->iov_base, parts->iov_len / 2, offset);
        strike();
        return half;
    }
    ssize_t written = syscall(SYS_pwritev, descriptor, parts, count, offset, 0);
    note(is_header ? 'S' : 'W', offset, parts, count);
    return is_header && fails_at("after header") ? -1 : written;
}

ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t offset) {
    if (!is_data(descriptor)) return syscall(SYS_pwrite64, descriptor, bytes, size, offset);
    return write_data(descriptor, &(struct iovec){(void *)bytes, size}, 1, offset);
}

ssize_t pwrite64(int, const void *, size_t, off64_t) __attribute__((alias("pwrite")));

ssize_t writev(int descriptor, const struct iovec *parts, int count) {
    if (!is_data(descriptor)) return syscall(SYS_writev, descriptor, parts, count);
    return write_data(descriptor, parts, count, lseek(descriptor, 0, SEEK_CUR));
}

static int flush(int descriptor, int call) {
    int is_file = is_data(descriptor);
    if (is_file && fails_at("before flush")) return -1;
    int result = syscall(call, descriptor);
    if (is_file) note('F', 0, NULL, 0);
    else if (!faccessat(descriptor, "data.mdb", F_OK, 0)) note('D', 0, NULL, 0);
    return result;
}

int fdatasync(int descriptor) { return flush(descriptor, SYS_fdatasync); }
int fsync(int descriptor) { return flush(descriptor, SYS_fsync); }

int rename(const char *from, const char *to) {
    int is_creation = !strcmp(basename(to), "data.mdb");
    if (is_creation && fails_at("before rename")) return -1;
    int result = renameat(AT_FDCWD, from, AT_FDCWD, to);
    if (is_creation) note('R', 0, NULL, 0);
    return is_creation && fails_at("after rename") ? -1 : result;
}

/* The first opener resets the lock file, maps the data file, and only then notes the last commit. */
void *mmap(void *start, size_t size, int protection, int flags, int descriptor, off_t offset) {
    if (*armed_point && descriptor >= 0 && is_named(descriptor, "data.mdb")) fails_at("before map");
    return (void *)syscall(SYS_mmap, start, size, protection, flags, descriptor, offset);
}
