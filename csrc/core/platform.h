/* The journal's system calls, on each platform. */
#ifndef LMSTORE_PLATFORM_H
#define LMSTORE_PLATFORM_H

#include <errno.h>

#ifdef _WIN32 /* No journal's file is opened there, so these are never called. */
enum { LOCK_EX, LOCK_NB, LOCK_UN };

static inline int unsupported(int descriptor, ...) {
    (void)descriptor;
    errno = ENOSYS;
    return -1;
}

#define pread unsupported
#define pwrite unsupported
#define flock unsupported
#define flush_to_disk unsupported

#else
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#ifdef __APPLE__ /* There, fsync leaves the data in the disk's cache. */
#define flush_to_disk(descriptor) fcntl(descriptor, F_FULLFSYNC)
#else
#define flush_to_disk fdatasync
#endif

#endif
#endif
