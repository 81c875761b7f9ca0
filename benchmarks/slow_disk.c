/* Preloaded into a benchmark's interpreter, this adds 2 ms to every flush of every store. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

static long slowly(long result) {
    if (result >= 0)
        usleep(2000);
    return result;
}

int fsync(int descriptor) { return slowly(syscall(SYS_fsync, descriptor)); }
int fdatasync(int descriptor) { return slowly(syscall(SYS_fdatasync, descriptor)); }

/* LMDB's second flush is a write to a descriptor that flushes by itself. */
ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t offset) {
    long written = syscall(SYS_pwrite64, descriptor, bytes, size, offset);
    return written >= 0 && fcntl(descriptor, F_GETFL) & O_DSYNC ? slowly(written) : written;
}

ssize_t pwrite64(int, const void *, size_t, off64_t) __attribute__((alias("pwrite")));
