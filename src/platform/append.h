/* Adds one record to a local ark, and its line to the scp, in a few system calls.
 *
 * The locks, the marks and the order of the steps are those of storage/in_place.py, which gets
 * every case that is not quite ordinary. */
#ifndef KF_APPEND_H
#define KF_APPEND_H

#include <stdio.h>
#include <string.h>

#include "files.h"

enum { KF_MARK_SIZE = 52, KF_EDGE = 128, KF_ONE_PIECE = 4096 };

typedef struct {
    int fd;
    long long size, edge; /* the second counts the bytes in each of these: */
    unsigned char head[KF_EDGE], tail[KF_EDGE];
} kf_appended;

/* The first line is no record of an ark, and the second no line of an scp, here or in Kaldi. */
static inline void kf_mark(char out[KF_MARK_SIZE + 1], int appending, long long start, long long at)
{
    memcpy(out, "\0B \0?\n", 6);
    snprintf(out + 6, KF_MARK_SIZE - 5, "unfinished:%c%016llx:%016llx\n", appending ? '+' : '=',
             start, at);
}

static inline int kf_lock_from(int fd, short how, long long start)
{
#ifdef F_OFD_SETLK
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = how, .l_start = start}) == 0;
#else
    return 0;
#endif
}

static inline void kf_leave_appended(kf_appended *file)
{
    if (file->fd >= 0) {
        kf_lock_from(file->fd, F_UNLCK, 0); /* a child that was just forked may share the lock */
        close(file->fd);
    }
}

/* Opens and locks a regular file that holds something and is finished, and reads its edges. */
static inline int kf_enter_appended(kf_appended *file, const char *path)
{
    struct stat named, opened;
    if (stat(path, &named) < 0 || !S_ISREG(named.st_mode) || !(file->size = named.st_size))
        return 0;
    if ((file->fd = open(path, O_RDWR | O_CLOEXEC)) < 0 ||
        !kf_lock_from(file->fd, F_WRLCK, file->size) || fstat(file->fd, &opened) < 0 ||
        stat(path, &named) < 0 || opened.st_size != file->size || opened.st_ino != named.st_ino ||
        opened.st_dev != named.st_dev)
        return 0;
    long long edge = file->edge = file->size < KF_EDGE ? file->size : KF_EDGE;
    return pread(file->fd, file->tail, edge, file->size - edge) == edge &&
           !(edge >= KF_MARK_SIZE && !memcmp(file->tail + edge - KF_MARK_SIZE, "\0B \0?\n", 6)) &&
           pread(file->fd, file->head, edge, 0) == edge;
}

static inline long long kf_size_of(const struct iovec *parts, int count)
{
    return count ? (long long)parts->iov_len + kf_size_of(parts + 1, count - 1) : 0;
}

static inline int kf_put(int fd, const struct iovec *parts, int count, long long at)
{
    return pwritev(fd, parts, count, at) == kf_size_of(parts, count);
}

/* Writes the parts at the file's end, with a mark after them. They are changed. */
static inline int kf_put_marked(kf_appended *file, struct iovec *parts, int count)
{
    char first[KF_MARK_SIZE + 1], last[KF_MARK_SIZE + 1];
    long long at = file->size, end = at + kf_size_of(parts, count);
    kf_mark(last, 1, at, end);
    parts[count] = (struct iovec){last, KF_MARK_SIZE};
    if (end - at <= KF_ONE_PIECE)
        return kf_put(file->fd, parts, count + 1, at);
    /* A mark stays in front of the new bytes until all of them are there. */
    struct iovec front = {first, KF_MARK_SIZE};
    kf_mark(first, 1, at, at);
    if (!kf_put(file->fd, &front, 1, at) || !kf_put(file->fd, parts + count, 1, end))
        return 0;
    for (size_t i = 0, taken = 0; taken < KF_MARK_SIZE; i++) {
        size_t size = KF_MARK_SIZE - taken < parts[i].iov_len ? KF_MARK_SIZE - taken : parts[i].iov_len;
        memcpy(first + taken, parts[i].iov_base, size);
        parts[i] = (struct iovec){(char *)parts[i].iov_base + size, parts[i].iov_len - size};
        taken += size;
    }
    return kf_put(file->fd, parts, count, at + KF_MARK_SIZE) && kf_put(file->fd, &front, 1, at);
}

/* Returns 1, or 0 with both files as they were, or minus an error number. `record` and `line` each
 * have room for one part more. `scp` has no descriptor if there is none. */
static inline int kf_append(kf_appended *ark, struct iovec *record, int count, kf_appended *scp,
                            struct iovec *line)
{
    long long size = kf_size_of(record, count), line_size = line->iov_len;
    int listed = scp->fd >= 0, small = size <= KF_ONE_PIECE;
    if ((small || kf_put_marked(ark, record, count)) && (!listed || kf_put_marked(scp, line, 1)) &&
        (small ? kf_put(ark->fd, record, count, ark->size) : !ftruncate(ark->fd, ark->size + size)))
        return listed && ftruncate(scp->fd, scp->size + line_size) < 0 ? -errno : 1;
    if (ftruncate(ark->fd, ark->size) < 0 || (listed && ftruncate(scp->fd, scp->size) < 0))
        return -errno;
    return 0;
}

#endif
