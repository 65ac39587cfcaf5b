# Whether a file still holds the bytes that it did. Inodes and times are hints; a sample decides.

cdef enum:
    SAMPLED_WHOLE = 24 << 10
    SAMPLE_SPAN = 2 << 10


cdef struct Identity:
    i64 size  # of the part that was sampled; -1 until the file has been seen
    uint32_t sample
    FileFacts facts  # as they were when the sample last held


cdef uint32_t sample_of(int fd, i64 size) noexcept nogil:
    """A checksum of the first `size` bytes if they are few, or of their start, middle and end."""
    cdef uint8_t data[SAMPLED_WHOLE]
    cdef int i, spans = 1 if size <= SAMPLED_WHOLE else 3
    cdef i64 each = size if spans == 1 else SAMPLE_SPAN
    cdef Span part
    for i in range(spans):
        part = Span(&data[i * each], each)
        if read_descriptor(fd, i * (size - each) // 2, &part, 1) != each:
            return 0
    return kf_crc32c(data, spans * each)


cdef inline bint same_facts(const FileFacts* a, const FileFacts* b) noexcept nogil:
    return (a.inode == b.inode and a.born == b.born and a.modified == b.modified
            and a.size == b.size)


cdef int confirm_identity(Identity* identity, int fd, const FileFacts* now,
                          Failure* failure) noexcept nogil:
    """Notes the identity if it is unknown, and otherwise holds the file to it. It may grow."""
    lock(&files_lock)
    cdef Identity then = identity[0]
    unlock(&files_lock)
    if then.size < 0:
        then.size, then.sample = now.size, sample_of(fd, now.size)
    elif same_facts(&then.facts, now):
        return 0
    elif now.size < then.size or sample_of(fd, then.size) != then.sample:
        return fail(failure, MALFORMED, -1, "the file was replaced, rewritten or cut since the "
                    "table was opened, so its offsets no longer hold; open the table again")
    then.facts = now[0]
    lock(&files_lock)
    identity[0] = then
    unlock(&files_lock)
    return 0
