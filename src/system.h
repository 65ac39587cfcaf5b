/* What Cython cannot say by itself: variadic messages, and facts that differ by platform. */
#ifndef KF_SYSTEM_H
#define KF_SYSTEM_H

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

typedef struct {
    int fault, error_number;
    long long offset;
    void *raised;
    char message[400];
} kf_failure;

__attribute__((format(printf, 4, 5), cold, unused)) static int
kf_fail(kf_failure *failure, int fault, long long offset, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    failure->fault = fault;
    failure->offset = offset;
    return -1;
}

typedef struct {
    long long inode, born, modified, size;
    int regular;
} kf_identity;

#define KF_NANOSECONDS(time) \
    ((long long)((unsigned long long)(time).tv_sec * 1000000000u + (unsigned)(time).tv_nsec))

/* Describes `path`, or `fd` where `path` is NULL. Inode numbers are reused at once, so the
 * birth time goes with them where the file system keeps one. */
static inline int kf_identify(int fd, const char *path, kf_identity *out)
{
#ifdef STATX_BTIME
    struct statx full;
    if (statx(path ? AT_FDCWD : fd, path ? path : "", path ? 0 : AT_EMPTY_PATH,
              STATX_BASIC_STATS | STATX_BTIME, &full) == 0) {
        *out = (kf_identity){(long long)full.stx_ino,
                             full.stx_mask & STATX_BTIME ? KF_NANOSECONDS(full.stx_btime) : 0,
                             KF_NANOSECONDS(full.stx_mtime), (long long)full.stx_size,
                             S_ISREG(full.stx_mode)};
        return 0;
    }
#endif
    struct stat info;
    if ((path ? stat(path, &info) : fstat(fd, &info)) < 0)
        return -1;
    *out = (kf_identity){(long long)info.st_ino, 0, 0, info.st_size, S_ISREG(info.st_mode)};
#ifdef __APPLE__
    out->born = KF_NANOSECONDS(info.st_birthtimespec);
    out->modified = KF_NANOSECONDS(info.st_mtimespec);
#else
    out->modified = KF_NANOSECONDS(info.st_mtim);
#endif
    return 0;
}

/* Spares a large block most of its page faults and address translations. Whole pages around the
 * block are named, since a mapping split in two could no longer grow without being copied. */
static inline void kf_prefer_huge_pages(void *start, size_t size)
{
#ifdef MADV_HUGEPAGE
    const size_t lead = (size_t)start % 4096;
    if (size >= (size_t)4 << 20)
        madvise((char *)start - lead, lead + size, MADV_HUGEPAGE);
#endif
}

#endif
