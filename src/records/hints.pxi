# Says what a record that could not be read really is. A way to read it is suggested only after
# it has been tried.

cdef inline bint rewind(Reader* r, i64 start) noexcept nogil:
    """Forgets a failure that was due to the data, and goes back if the bytes are still there."""
    cdef Cursor* c = r.cursor
    if (r.failure.fault and not is_bad_data(r.failure.fault)) or (c.size < 0 and start < c.base):
        return False
    r.failure.fault = NO_FAULT
    seek(c, start)
    c.keep = start
    return True


cdef bint reads_as(Reader* r, Kind kind, i64 start) noexcept nogil:
    cdef Header h
    cdef Kind asked = r.settings.kind
    if not rewind(r, start):
        return False
    memset(&h, 0, sizeof(Header))
    h.start, r.settings.kind = start, kind
    cdef bint read = describe_by_tag(r, &h) == 0 and satisfies(h.kind, kind)
    r.settings.kind = asked
    return read


cdef bint open_words(Reader* r, i64 start, Line* line) noexcept nogil:
    """Whether the line is text, and not that of a matrix or a vector."""
    if not rewind(r, start) or 0 <= skip_space(r.cursor, False) < c' ':
        return False
    if open_line(r.cursor, line) < 0 or next_byte(line) == END:
        return False
    cdef size_t i, size = line.end - line.at
    for i in range(size):
        if line.at[i] < c' ' and not kf_is_space(line.at[i]):
            return False
    if line.at[0] == c'[':
        return size > 1 and line.at[1] >= c'A'
    return size < 5 or memcmp(line.at, b"rows=", 5) != 0


cdef bint is_location(Reader* r, i64 start) noexcept nogil:
    """Whether the line is one word with a suffix, such as "feats.ark:12"."""
    cdef Line line
    cdef bint suffixed = False
    if not open_words(r, start, &line):
        return False
    while line.at < line.end and not kf_is_space(line.at[0]):
        suffixed |= (line.end - line.at > 3 and line.at[0] == c'.'
                     and line.at[1] >= c'A' and line.at[2] >= c'0')
        line.at += 1
    return suffixed and next_byte(&line) == END


cdef int suggest_scp(Failure* failure) noexcept nogil:
    return add_to_message(failure, "; this looks like an scp, so read it with load_scp or as "
                          "'scp:FILE'")


cdef bint name_keyed_file(Reader* r, i64 start, Failure* explained) noexcept nogil:
    """For a file that was to hold one object and no key."""
    if not rewind(r, start) or take_key(r) <= 0 or is_line_end(peek(r.cursor, 0)):
        return False
    cdef i64 address = tell(r.cursor)
    if is_location(r, address):
        suggest_scp(explained)
        return True
    if not (reads_as(r, ANY_KIND, address) or reads_as(r, POSTERIOR, address)
            or (rewind(r, address) and starts_with(r.cursor, "\0B", 2) > 0)):
        return False
    fail(explained, MALFORMED, -1, "this is an archive, which starts with the key '%s'; read it "
         "with load_ark, or name one record as in FILE:%lld",
         excerpt(r.key.data, r.key.size).text, address)
    return True


cdef void suggest_kinds(Reader* r, i64 start, Failure* explained) noexcept nogil:
    cdef Line line
    cdef int kind
    for kind in range(INT_VECTOR_VECTOR, FLOAT + 1):
        if reads_as(r, <Kind>kind, start):
            suggest_kind(explained, <Kind>kind)
    if explained.fault == KIND_NEEDED:
        return
    if is_location(r, start) and not r.standalone:
        suggest_scp(explained)
    elif (open_words(r, start, &line) and reads_as(r, TOKEN_VECTOR, start)
          and (not r.standalone or skip_space(r.cursor, True) == END)):
        suggest_kind(explained, TOKEN_VECTOR)


cdef void explain_failure(Reader* r, i64 start) noexcept nogil:
    cdef Failure explained = r.failure
    if not is_bad_data(explained.fault) or not rewind(r, start):
        return
    cdef const Foreign* found = foreign_here(r.cursor)
    if found != NULL:
        if starts_with(r.cursor, "\0B", 2) <= 0 and here(r.cursor)[0] != c'<':  # tags say more
            fail(&explained, MALFORMED, -1, "no Kaldi object starts here")
        add_to_message(&explained, ": this is ")
        add_to_message(&explained, found.name)
        if found.sound:
            add_to_message(&explained, ", which is read only from a file of its own")
    elif not (r.standalone and name_keyed_file(r, start, &explained)):
        if r.settings.kind == ANY_KIND:
            suggest_kinds(r, start, &explained)
    if r.standalone:
        r.key.size = 0
    if not r.failure.fault or is_bad_data(r.failure.fault):
        r.failure = explained
