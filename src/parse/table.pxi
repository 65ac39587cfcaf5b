# Moving through a table of either native sort: Kaldi's bytes, or blocks.

cdef inline void point_reader(Reader* r, int fd, i64 size, bint blocks) noexcept nogil:
    point_at_file(&r.input, fd, size)
    r.blocks = blocks
    r.block.offset = -1


cdef inline i64 stored_size(const Reader* r, const Header* h) noexcept nogil:
    """How much of the file must be read for this record."""
    return r.block.end - r.block.offset if r.blocks else h.end - h.start


cdef inline void pass_record(Reader* r, const Header* h) noexcept nogil:
    """Moves to the next record, reading ahead only while records are small."""
    cdef Cursor* c = &r.input
    if not r.blocks:
        seek(c, h.end)
    if stored_size(r, h) > LARGE_READ // 4 and not h.text:
        c.ahead = SMALL_READ
    elif c.ahead < LARGE_READ:
        c.ahead = max(2 * c.ahead, <size_t>SMALL_READ)


cdef inline int describe_next(Reader* r, Header* h) noexcept nogil:
    """Returns 1 with the key in `r.key`, or 0 at the end of the archive."""
    if r.blocks:
        return describe_next_in_block(r, h)
    r.cursor, r.standalone = &r.input, False
    cdef int status = take_key(r)
    if status <= 0:
        return status
    return -1 if describe_object(r, h) < 0 else 1


cdef int describe_at(Reader* r, Header* h, i64 offset) noexcept nogil:
    """An offset of -1 stands for a file that holds one object and no key."""
    if r.blocks:
        return describe_in_block(r, h, offset)
    cdef Cursor* c = &r.input
    r.cursor, r.standalone = c, offset < 0
    if offset >= 0:
        c.keep = -1
        seek(c, offset)
    cdef int byte = peek(c, 0)
    if byte == -1:
        return -1
    if byte == END and offset > 0:
        return fail(&r.failure, MALFORMED, offset, "the offset is at or past the end of the file")
    if byte == 0xEF and offset < 0 and check_first_bytes(r) < 0:
        return -1
    return describe_object(r, h)
