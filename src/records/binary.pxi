# Parses Kaldi's binary objects, from just after the "\0B" marker.

# A sparse matrix is returned dense. It may take this many bytes, or this multiple of its own size.
cdef i64 FREE_DENSE_BYTES = 64 << 20
cdef i64 MAX_DENSE_RATIO = 16384


cdef int take_int(Reader* r, int32_t* value) noexcept nogil:
    """Read a size byte and an int32. Return 0 or -1."""
    cdef Cursor* c = r.cursor
    if need(c, 5) < 0:
        return -1
    if here(c)[0] != 4:
        return fail(&r.failure, MALFORMED, -1,
                    "expected a 4-byte integer at offset %lld, but its size byte is %d",
                    tell(c), here(c)[0])
    value[0] = <int32_t>load32(here(c) + 1, r.settings.swap)
    c.at += 5
    return 0


cdef inline i64 take_count(Reader* r) noexcept nogil:
    """Read an integer that may not be negative. Return it, or -1."""
    cdef int32_t count = 0
    if take_int(r, &count) < 0:
        return -1
    if count < 0:
        return fail(&r.failure, MALFORMED, -1, "the header holds the negative size %d", count)
    return count


cdef int take_real(Reader* r, double* value) noexcept nogil:
    """Read a size byte and a float or a double. Return its width in bytes, or -1."""
    cdef Cursor* c = r.cursor
    if need(c, 1) < 0:
        return -1
    cdef int width = here(c)[0]
    cdef uint64_t bits
    if width != 4 and width != 8:
        return fail(&r.failure, MALFORMED, -1,
                    "expected a float at offset %lld, but its size byte is %d", tell(c), width)
    if need(c, 1 + width) < 0:
        return -1
    if width == 4:
        value[0] = kf_float_of(load32(here(c) + 1, r.settings.swap))
    else:
        bits = kf_load64(here(c) + 1)
        value[0] = kf_double_of(swap64(bits) if r.settings.swap else bits)
    c.at += 1 + width
    return width


cdef inline int require_body(Reader* r, Header* h, i64 lead) noexcept nogil:
    """Set where the values start and end, and fail unless the input has them all.

    They start `lead` bytes after the cursor.
    """
    if h.rows * h.cols > MAX_RECORD:
        return fail(&r.failure, MALFORMED, -1, "the header claims %lld x %lld values, over the "
                    "limit of 64 GiB for a record", h.rows, h.cols)
    h.body = tell(r.cursor) + lead
    h.end = h.body + h.rows * h.cols * h.stored_width
    return require(r.cursor, h.end - tell(r.cursor))


cdef inline int describe_dense(Reader* r, Header* h, int type, int ndim) noexcept nogil:
    cdef i64 rows = take_count(r)
    cdef i64 cols = 1 if ndim == 1 or rows < 0 else take_count(r)
    if rows < 0 or cols < 0:
        return -1
    set_array(h, MATRIX if ndim == 2 else VECTOR, WORDS, type, ndim, rows, cols)
    return require_body(r, h, 0)


cdef int skip_empty_cm_surplus(Cursor* c) noexcept nogil:
    """Skip the four zero bytes that Kaldi writes for an empty compressed matrix but never reads."""
    cdef int byte
    for _ in range(4):
        byte = peek_nowait(c)
        if byte != 0:
            return -1 if byte == -1 else 0
        c.at += 1
    return 0


cdef int describe_compressed(Reader* r, Header* h, int version) noexcept nogil:
    cdef Cursor* c = r.cursor
    if need(c, 16) < 0:
        return -1
    cdef i64 rows = <int32_t>load32(here(c) + 8, h.swap)
    cdef i64 cols = <int32_t>load32(here(c) + 12, h.swap)
    h.scale.min = kf_float_of(load32(here(c), h.swap))
    h.scale.range = kf_float_of(load32(here(c) + 4, h.swap))
    c.at += 16
    if rows < 0 or cols < 0:
        return fail(&r.failure, MALFORMED, -1, "the header holds the negative size %lld",
                    min(rows, cols))
    if cols == 0:
        set_array(h, MATRIX, WORDS, cnp.NPY_FLOAT32, 2, 0, 0)
        r.after_empty_cm = True
        if skip_empty_cm_surplus(c) < 0:
            return -1
        h.body = h.end = tell(c)
        return 0
    set_array(h, MATRIX, CM_BY_COLUMN if version == 1 else LINEAR_CODES, cnp.NPY_FLOAT32, 2,
              rows, cols)
    h.stored_width = 2 if version == 2 else 1
    return require_body(r, h, 8 * cols if version == 1 else 0)


cdef int is_bare_int_vector(Reader* r, i64 count) noexcept nogil:
    """Return 1 if the rest of the file is `count` integers without size bytes, 0 if not, or -1.

    Kaldi stores a vector that way in a file of its own. Bytes that could also be a truncated vector
    with size bytes count as that.
    """
    cdef Cursor* c = r.cursor
    cdef i64 i, present = bytes_present(c, min(5 * count, MAX_RECORD))
    if present != 4 * count:
        return -1 if present < 0 else 0
    if need(c, min(present, 4096)) < 0:
        return -1
    for i in range(0, min(present, 4096), 5):
        if here(c)[i] != 4:
            return 1
    return 0


cdef int describe_int_vector(Reader* r, Header* h) noexcept nogil:
    cdef Cursor* c = r.cursor
    cdef i64 count = take_count(r)
    if count < 0:
        return -1
    cdef int bare = is_bare_int_vector(r, count) if r.standalone and count else 0
    if bare < 0:
        return -1
    set_array(h, INT_VECTOR, WORDS if bare else CELLS, cnp.NPY_INT32, 1, count, 1)
    if bare:
        return require_body(r, h, 0)
    h.stored_width = 5
    cdef int byte = peek(c, 0) if count else 4
    if byte >= 0 and byte != 4:
        return fail(&r.failure, MALFORMED, -1, "not an integer vector: no integer follows")
    if byte == -1 or require_body(r, h, 0) < 0:
        return -1
    if count < LARGE_READ and not c.live and available(c, 5 * count + 1) < 0:
        return -1
    seek(c, h.end)
    byte = peek_nowait(c)
    if byte == 4 or byte == 8:  # a size byte, which no key starts with
        return fail(&r.failure, MALFORMED, -1,
                    "not an integer vector: more numbers follow than its length says")
    return -1 if byte == -1 else 0


cdef i64 push_count(Reader* r) noexcept nogil:
    cdef i64 count = take_count(r)
    return -1 if count < 0 or push_value(r, count) < 0 else count


cdef int push_cells(Reader* r, const char* pattern) noexcept nogil:
    """Parse binary numbers into `r.values`, and return the width of the widest real, or -1.

    In `pattern`, `i` is an integer, `r` a real, and `*` a count of how often the rest repeats.
    """
    cdef int32_t whole = 0
    cdef double real = 0
    cdef i64 count
    cdef int width, widest = 0
    while pattern[0]:
        if pattern[0] == c'*':
            count = push_count(r)
            for _ in range(count):
                width = push_cells(r, pattern + 1)
                if width < 0:
                    return -1
                widest = max(widest, width)
            return -1 if count < 0 else widest
        width = take_int(r, &whole) if pattern[0] == c'i' else take_real(r, &real)
        if width < 0 or push_value(r, whole if pattern[0] == c'i' else real) < 0:
            return -1
        widest = max(widest, width)
        pattern += 1
    return widest


cdef inline void set_flat(Reader* r, Header* h) noexcept nogil:
    """Describe the record as the doubles that have been parsed into `r.values`."""
    set_array(h, r.settings.kind, PARSED, cnp.NPY_FLOAT64, 1, r.values.size // 8, 1)
    h.end = tell(r.cursor)


cdef int describe_cells(Reader* r, Header* h) noexcept nogil:
    """Parse a scalar, a posterior or a nested vector, whose bytes do not tell its kind."""
    cdef Kind kind = r.settings.kind
    cdef const char* pattern = "r"
    if kind == INT_VECTOR_VECTOR:
        pattern = "**i"
    elif kind == POSTERIOR:
        pattern = "**ir"
    elif kind == FLOAT_PAIRS:
        pattern = "*rr"
    elif kind == INT:
        pattern = "i"
    r.values.size = 0
    if push_cells(r, pattern) < 0:
        return -1
    set_flat(r, h)
    cdef int byte = peek_nowait(r.cursor)
    if byte == 4 or byte == 8:
        return fail(&r.failure, MALFORMED, -1, "not of kind '%s': more numbers follow",
                    kind_labels[<int>kind])
    return -1 if byte == -1 else 0


cdef int set_sparse(Reader* r, Header* h, i64 rows, bint wide) noexcept nogil:
    """Check the sparse rows in `r.values`, and describe the record as a dense matrix.

    Each row is its width, a count, and then that many (index, value) pairs.
    """
    cdef const double* p = pushed_values(r)
    cdef i64 row, count, cols = <i64>p[0] if rows else 0
    cdef double previous
    for row in range(rows):
        if p[0] != cols or cols < 0:
            return fail(&r.failure, MALFORMED, -1,
                        "sparse row %lld is %.0f wide, but the first is %lld", row, p[0], cols)
        count = <i64>p[1]
        p += 2
        previous = -1
        for _ in range(count):
            if not previous < p[0] < cols:
                return fail(&r.failure, MALFORMED, -1, "sparse row %lld has the index %.0f, out "
                            "of order or beyond its %lld columns", row, p[0], cols)
            previous = p[0]
            p += 2
    set_array(h, SPARSE_MATRIX, PARSED_SPARSE, cnp.NPY_FLOAT64 if wide else cnp.NPY_FLOAT32, 2,
              rows, cols)
    h.end = tell(r.cursor)
    cdef i64 limit = min(max(FREE_DENSE_BYTES, MAX_DENSE_RATIO * (h.end - h.start)), MAX_RECORD)
    if rows * cols > limit // h.width:
        return fail(&r.failure, MALFORMED, -1, "a sparse matrix of %lld x %lld would take more "
                    "than the limit of %lld bytes when dense", rows, cols, limit)
    return 0


cdef int describe_sparse(Reader* r, Header* h) noexcept nogil:
    cdef Cursor* c = r.cursor
    cdef i64 row, rows = take_count(r)
    cdef int width, widest = 0
    r.values.size = 0
    for row in range(rows):
        if need(c, 3) < 0:
            return -1
        if memcmp(here(c), b"SV ", 3):
            return fail(&r.failure, MALFORMED, -1, "sparse row %lld does not start with 'SV'", row)
        c.at += 3
        width = push_cells(r, "i*ir")
        if width < 0:
            return -1
        widest = max(widest, width)
    return -1 if rows < 0 else set_sparse(r, h, rows, widest == 8)


cdef int describe_binary(Reader* r, Header* h) noexcept nogil:
    """Describe a binary object by its type tag, such as "FM" or "CM2"."""
    cdef Cursor* c = r.cursor
    cdef Kind kind = r.settings.kind
    h.swap = r.settings.swap
    if need(c, 1) < 0:
        return -1
    cdef int byte = here(c)[0]
    if byte == 4 or byte == 8:
        if INT_VECTOR_VECTOR <= kind <= FLOAT_PAIRS:
            return describe_cells(r, h)
        return describe_int_vector(r, h)

    cdef size_t size = 0
    while byte != c' ' and size < 40:
        size += 1
        byte = peek(c, size)
        if byte == -1:
            return -1
        if byte == END:
            return fail_cut(c, size + 1, size) if size < 4 else fail_unsupported(r, here(c), size)
    cdef const uint8_t* tag = here(c)
    c.at += size + 1
    if size == 2 and tag[0] in b"FD" and tag[1] in b"MV":
        return describe_dense(r, h, cnp.NPY_FLOAT32 if tag[0] == c'F' else cnp.NPY_FLOAT64,
                              2 if tag[1] == c'M' else 1)
    if size == 2 and not memcmp(tag, b"CM", 2):
        return describe_compressed(r, h, 1)
    if size == 3 and not memcmp(tag, b"CM", 2) and tag[2] in b"23":
        return describe_compressed(r, h, tag[2] - c'0')
    if size == 2 and not memcmp(tag, b"SM", 2):
        return describe_sparse(r, h)
    return fail_unsupported(r, tag, size)
