# Parses Kaldi's text objects.

# For Kaldi only a line feed ends a line, and a carriage return is white space. But a file that has
# no line feeds was saved with carriage returns instead, so the first one that is met decides.

cdef enum:
    LINE_FEED_REACH = 64 << 10


cdef inline int pass_line_end(Cursor* c, LineEnds* ends) noexcept nogil:
    """Move past a line end, and note it if the file uses line feeds."""
    if skip_line_end(c) < 0:
        return -1
    if c.at and c.data[c.at - 1] == c'\n':
        ends[0] = LINE_FEEDS
    return 0


cdef int has_line_feed(Cursor* c, size_t count) noexcept nogil:
    """Return 1 if there is a line feed among the next `count` bytes, 0 if not, or -1."""
    cdef size_t searched = 0, present
    cdef bint more = True
    while more and searched < count:
        present = min(buffered(c), count)
        if present and memchr(here(c) + searched, c'\n', present - searched) != NULL:
            return 1
        searched = present
        if available(c, searched + 1 if c.live else count) < 0:
            return -1
        more = buffered(c) > searched
    return 0


cdef int is_return_within_line(Cursor* c, size_t distance, LineEnds* ends) noexcept nogil:
    """Return 1 if the carriage return `distance` ahead is white space, 0 for a line end, or -1."""
    cdef i64 start = tell(c)
    cdef int found = peek(c, distance + 1)
    if found < 0 or found == c'\n':
        return -1 if found == -1 else 0
    if ends[0] < LINE_FEEDS:
        found = has_line_feed(c, distance + LINE_FEED_REACH)
        if found == 0 and ends[0] == UNDECIDED_MIDWAY and not c.live:
            seek(c, max(start - LINE_FEED_REACH, 0))
            found = has_line_feed(c, start - tell(c))
            seek(c, start)
        if found < 0 or need(c, distance + 1) < 0:
            return -1
        ends[0] = LINE_FEEDS if found else RETURNS
    return ends[0] == LINE_FEEDS


cdef inline i64 extend_past_returns(Cursor* c, i64 length, i64 limit,
                                    LineEnds* ends) noexcept nogil:
    """Extend what `line_length` gave over the carriage returns that do not end the line."""
    if length < 0 or length == <i64>buffered(c) or here(c)[length] != c'\r':
        return length
    cdef int byte = is_return_within_line(c, length, ends)
    if byte <= 0:
        return -1 if byte < 0 else length
    while byte >= 0 and byte != c'\n':
        if length > limit:
            return fail(c.failure, MALFORMED, tell(c), "a line is over %lld bytes long", limit)
        length += 1
        byte = peek(c, length)
    return -1 if byte == -1 else length


# Matrices and vectors. Their shape shows only at their end, so describing one parses all of it.

cdef inline int open_line(Cursor* c, Line* line) noexcept nogil:
    """Buffer the rest of the line, up to any CR or LF, and point `line` at it."""
    cdef i64 length = line_length(c, MAX_RECORD)
    if length < 0:
        return -1
    line.at = here(c)
    line.end = line.at + length
    return 0


cdef inline int open_table_line(Reader* r, Line* line) noexcept nogil:
    """Like `open_line`, but keep a lone CR within the line, as Kaldi does for one-line objects."""
    cdef Cursor* c = r.cursor
    cdef i64 length = extend_past_returns(c, line_length(c, MAX_RECORD), MAX_RECORD, &r.line_ends)
    if length < 0:
        return -1
    line.at = here(c)
    line.end = line.at + length
    return 0


cdef inline int next_byte(Line* line) noexcept nogil:
    """Skip white space, and return the byte after it or END."""
    while line.at < line.end and kf_is_space(line.at[0]):
        line.at += 1
    return <int>line.at[0] if line.at < line.end else END


cdef inline int close_line(Reader* r, Line* line) noexcept nogil:
    """Move the cursor past the line and its end."""
    r.cursor.at = line.end - r.cursor.data
    return pass_line_end(r.cursor, &r.line_ends)


cdef int fail_word(Reader* r, const Line* line, const char* complaint) noexcept nogil:
    """Fail with a message that quotes the word at the start of `line`."""
    cdef i64 offset = r.cursor.base + (line.at - r.cursor.data)
    if line.at == line.end:
        return fail(&r.failure, MALFORMED, -1, "the line ends too soon, at offset %lld", offset)
    return fail(&r.failure, MALFORMED, -1, "'%s' at offset %lld %s",
                excerpt(line.at, line.end - line.at).text, offset, complaint)


cdef int fail_number(Reader* r, const Line* line, kf_parse_status status,
                     kf_number type) noexcept nogil:
    if status == KF_NOT_A_NUMBER and type == KF_INT32:
        return fail_word(r, line, "is not an integer")
    if status == KF_NOT_A_NUMBER:
        return fail_word(r, line, "is not a number")
    if type == KF_INT32:
        return fail_word(r, line, "does not fit int32")
    if type == KF_FLOAT32:
        return fail_word(r, line, "does not fit float32")
    return fail_word(r, line, "does not fit float64")


cdef inline int number_type(kf_number type) noexcept nogil:
    if type == KF_INT32:
        return cnp.NPY_INT32
    return cnp.NPY_FLOAT32 if type == KF_FLOAT32 else cnp.NPY_FLOAT64


cdef inline kf_number real_type(const Reader* r) noexcept nogil:
    return KF_FLOAT64 if r.settings.wide_text else KF_FLOAT32


cdef i64 push_numbers(Reader* r, Line* line, kf_number type) noexcept nogil:
    """Parse numbers from the line into `r.values`. Return how many, or -1."""
    cdef size_t count = 0, width = type_width(number_type(type))
    if reserve(&r.values, r.values.size + ((line.end - line.at) // 2 + 1) * width) < 0:
        return fail_memory(&r.failure)
    cdef kf_parse_status status = kf_parse_numbers(
        &line.at, line.end, type, r.values.data + r.values.size, &count)
    if status != KF_PARSED:
        return fail_number(r, line, status, type)
    r.values.size += count * width
    return count


cdef bint only_integers(Line line) noexcept nogil:
    """Return whether the line, up to any ']', has only digits, signs and white space."""
    while line.at < line.end and line.at[0] != c']':
        if not (c'0' <= line.at[0] <= c'9' or line.at[0] in b"+-" or kf_is_space(line.at[0])):
            return False
        line.at += 1
    return True


cdef inline void set_parsed(Reader* r, Header* h, kf_number type, int ndim, i64 rows,
                            i64 cols) noexcept nogil:
    set_array(h, MATRIX if ndim == 2 else INT_VECTOR if type == KF_INT32 else VECTOR, PARSED,
              number_type(type), ndim, rows, cols)
    h.end = tell(r.cursor)


cdef int end_brackets(Reader* r, Line* line) noexcept nogil:
    """Move past the closing ']', and past the line's end if nothing else follows."""
    line.at += 1
    if next_byte(line) == END:
        return close_line(r, line)
    if line.at[0] == c'[':
        return fail_word(r, line, "opens a second group of numbers")
    r.cursor.at = line.at - r.cursor.data  # Kaldi lets the next record share the line
    return 0


cdef int describe_bracketed_ints(Reader* r, Header* h, Line line) noexcept nogil:
    """Try the line as an integer vector. Return 1 if it is one, 0 to parse it as floats, or -1."""
    cdef bint wanted = r.settings.kind == INT_VECTOR
    if not wanted and (r.settings.kind != ANY_KIND or r.settings.float_text
                       or not only_integers(line)):
        return 0
    cdef i64 count = push_numbers(r, &line, KF_INT32)
    if count >= 0 and next_byte(&line) == c']' and (count or wanted):
        if end_brackets(r, &line) < 0:
            return -1
        set_parsed(r, h, KF_INT32, 1, count, 1)
        return 1
    if wanted:
        return -1 if count < 0 else fail_word(r, &line, "stands where ']' should")
    r.values.size = 0
    r.failure.fault = NO_FAULT
    return 0


cdef int describe_bracketed(Reader* r, Header* h) noexcept nogil:
    """Parse a matrix or a vector, from just after its '['."""
    cdef Cursor* c = r.cursor
    cdef Line line
    cdef kf_number type = real_type(r)
    cdef i64 count, rows = 0, cols = 0
    cdef bint is_matrix = r.settings.kind == MATRIX
    if open_line(c, &line) < 0:
        return -1
    cdef int byte = describe_bracketed_ints(r, h, line)
    if byte:
        return min(byte, 0)
    while True:
        count = push_numbers(r, &line, type)
        if count < 0:
            return -1
        byte = next_byte(&line)
        if byte == END:
            if close_line(r, &line) < 0 or peek(c, 0) == -1:
                return -1
            if not buffered(c):
                return fail(&r.failure, CUT_SHORT, -1, "cut short: the closing ']' is missing")
        if count and rows and count != cols:
            return fail(&r.failure, MALFORMED, -1, "row %lld has %lld values, but the rows "
                        "before it have %lld", rows, count, cols)
        if count:
            rows += 1
            cols = count
        if byte == c']':
            break
        is_matrix, c.keep = True, -1
        if byte == c';':
            line.at += 1
        elif open_line(c, &line) < 0:
            return -1
    if end_brackets(r, &line) < 0:
        return -1
    if is_matrix:
        set_parsed(r, h, type, 2, rows, cols)
    else:
        set_parsed(r, h, type, 1, cols, 1)
    return 0


cdef int describe_bare_line(Reader* r, Header* h) noexcept nogil:
    """Parse a vector that has no brackets, as Kaldi writes alignments."""
    cdef Line line
    cdef Kind kind = r.settings.kind
    if open_table_line(r, &line) < 0:
        return -1
    cdef kf_number type = real_type(r)
    if kind == INT_VECTOR or (kind != VECTOR and only_integers(line)):
        type = KF_INT32
    cdef i64 count = push_numbers(r, &line, type)
    if count >= 0 and next_byte(&line) != END:
        count = fail_word(r, &line, "is not a number")
    if count < 0 or close_line(r, &line) < 0:
        return -1
    set_parsed(r, h, type, 1, count, 1)
    return 0


cdef int describe_after_line_end(Reader* r, Header* h) noexcept nogil:
    """Parse the object of a key that ends its line: a matrix if '[' follows, else no numbers."""
    cdef Cursor* c = r.cursor
    if pass_line_end(c, &r.line_ends) < 0:
        return -1
    cdef i64 end = tell(c)
    cdef int byte = END if r.settings.kind == INT_VECTOR else skip_space(c, True)
    if byte == -1:
        return -1
    if byte == c'[':
        c.at += 1
        return describe_bracketed(r, h)
    seek(c, end)
    set_parsed(r, h, real_type(r) if r.settings.kind == VECTOR else KF_INT32, 1, 0, 1)
    return 0


cdef int describe_text(Reader* r, Header* h) noexcept nogil:
    """Pick the parser for a text object, by the kind asked for and by its first byte."""
    cdef Cursor* c = r.cursor
    cdef Kind kind = r.settings.kind
    cdef Line line
    h.text = True
    r.values.size = 0
    cdef int byte = skip_space(c, False)
    while byte == c'\r' and is_return_within_line(c, 0, &r.line_ends) > 0:
        c.at += 1
        byte = skip_space(c, False)
    if r.failure.fault:
        return -1
    if kind == TOKEN or kind == TOKEN_VECTOR:
        return describe_tokens(r, h)
    if byte == END:
        return fail(&r.failure, CUT_SHORT, -1, "cut short: no object follows")
    if kind >= INT_VECTOR_VECTOR:
        return describe_text_cells(r, h)
    if byte == c'[':
        c.at += 1
        return describe_bracketed(r, h)
    if is_line_end(byte):
        return describe_after_line_end(r, h)
    if byte == c'<':
        if open_line(c, &line) == 0:
            fail_unsupported(r, line.at, line.end - line.at)
        return -1
    byte = starts_with(c, "rows=", 5)
    if byte:
        return -1 if byte < 0 else describe_text_sparse(r, h)
    return describe_bare_line(r, h)


# Objects of one line: tokens, and the kinds that parse to the same flat doubles as in binary.

cdef int push_word(Reader* r, Line* line, kf_number type) noexcept nogil:
    """Parse one number, and append it to `r.values` as a double."""
    cdef uint64_t bits = 0
    next_byte(line)
    cdef kf_parse_status status = kf_parse_number(&line.at, line.end, type, &bits)
    if status != KF_PARSED:
        return fail_number(r, line, status, type)
    if type == KF_INT32:
        return push_value(r, <int32_t>bits)
    return push_value(r, kf_float_of(<uint32_t>bits) if type == KF_FLOAT32 else kf_double_of(bits))


cdef int expect(Reader* r, Line* line, const char* word) noexcept nogil:
    """Move past `word`, or fail if something else stands there."""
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
    """Parse "[ index value index value ]", and append the count of pairs and then the pairs."""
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
    """Parse integers up to a ';', and append their count and then them."""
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
    """Move past the line's end, and fail if anything stands before it."""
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
