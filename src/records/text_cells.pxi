# One-line text objects: tokens, and those that parse to the same flat doubles as in binary.

cdef int push_word(Reader* r, Line* line, kf_number type) noexcept nogil:
    cdef uint64_t bits = 0
    next_byte(line)
    cdef kf_parse_status status = kf_parse_number(&line.at, line.end, type, &bits)
    if status != KF_PARSED:
        return fail_number(r, line, status, type)
    if type == KF_INT32:
        return push_value(r, <int32_t>bits)
    return push_value(r, kf_float_of(<uint32_t>bits) if type == KF_FLOAT32 else kf_double_of(bits))


cdef int expect(Reader* r, Line* line, const char* word) noexcept nogil:
    cdef size_t size = strlen(word)
    next_byte(line)
    if <size_t>(line.end - line.at) < size or memcmp(line.at, word, size):
        fail_word(r, line, "stands where '")
        if line.at < line.end:
            add_to_message(&r.failure, word)
            add_to_message(&r.failure, "' should")
        return -1
    line.at += size
    return 0


cdef int push_weights(Reader* r, Line* line) noexcept nogil:
    """[ index value index value ]"""
    cdef size_t count_at = r.values.size // 8
    if expect(r, line, "[") < 0 or push_value(r, 0) < 0:
        return -1
    while next_byte(line) != c']':
        if push_word(r, line, KF_INT32) < 0 or push_word(r, line, real_type(r)) < 0:
            return -1
        pushed_values(r)[count_at] += 1
    line.at += 1
    return 0


cdef int push_inner_vector(Reader* r, Line* line) noexcept nogil:
    cdef size_t count_at = r.values.size // 8
    if push_value(r, 0) < 0:
        return -1
    while next_byte(line) != c';':
        if push_word(r, line, KF_INT32) < 0:
            return -1
        pushed_values(r)[count_at] += 1
    line.at += 1
    return 0


cdef int push_float_pair(Reader* r, Line* line) noexcept nogil:
    if push_word(r, line, real_type(r)) < 0 or push_word(r, line, real_type(r)) < 0:
        return -1
    return 0 if next_byte(line) == END else expect(r, line, ";")


cdef int end_line(Reader* r, Line* line) noexcept nogil:
    if next_byte(line) != END:
        return fail_word(r, line, "follows the end of the object")
    return close_line(r, line)


cdef int describe_text_cells(Reader* r, Header* h) noexcept nogil:
    cdef Kind kind = r.settings.kind
    cdef Line line
    cdef int status
    if open_table_line(r, &line) < 0:
        return -1
    if kind == INT:
        status = push_word(r, &line, KF_INT32)
    elif kind == FLOAT or kind == DOUBLE:
        status = push_word(r, &line, KF_FLOAT64 if kind == DOUBLE else real_type(r))
    else:
        status = push_value(r, 0)
        while status == 0 and next_byte(&line) != END:
            pushed_values(r)[0] += 1
            if kind == POSTERIOR:
                status = push_weights(r, &line)
            elif kind == FLOAT_PAIRS:
                status = push_float_pair(r, &line)
            else:
                status = push_inner_vector(r, &line)
    if status < 0 or end_line(r, &line) < 0:
        return -1
    set_flat(r, h)
    return 0


cdef int describe_text_sparse(Reader* r, Header* h) noexcept nogil:
    cdef Line line
    if (open_table_line(r, &line) < 0 or expect(r, &line, "rows=") < 0
            or push_word(r, &line, KF_INT32) < 0):
        return -1
    cdef i64 rows = <i64>pushed_values(r)[0]
    if rows < 0:
        return fail(&r.failure, MALFORMED, -1, "the header holds the negative size %lld", rows)
    r.values.size = 0
    for _ in range(rows):
        if (expect(r, &line, "dim=") < 0 or push_word(r, &line, KF_INT32) < 0
                or push_weights(r, &line) < 0):
            return -1
    if end_line(r, &line) < 0:
        return -1
    return set_sparse(r, h, rows, r.settings.wide_text)


cdef int describe_tokens(Reader* r, Header* h) noexcept nogil:
    cdef Line line
    if open_table_line(r, &line) < 0:
        return -1
    set_bytes(h, r.settings.kind, tell(r.cursor), line.end - line.at)
    if h.kind == TOKEN:
        if line.at == line.end:
            return fail(&r.failure, MALFORMED, -1, "the line holds no token")
        while line.at < line.end and not kf_is_space(line.at[0]):
            line.at += 1
        if next_byte(&line) != END:
            return fail_word(r, &line, "is a second token; use kind=\"token-vector\"")
    if close_line(r, &line) < 0:
        return -1
    h.end = tell(r.cursor)
    return 0
