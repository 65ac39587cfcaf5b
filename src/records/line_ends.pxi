# Where the lines of a table end. For Kaldi only a line feed ends one, and a carriage return is
# white space. A file that has no line feeds was saved with carriage returns in their place.

cdef enum LineEnds:
    UNDECIDED
    UNDECIDED_MIDWAY  # a lookup has jumped over the lines before
    LINE_FEEDS
    RETURNS


cdef enum:
    LINE_FEED_REACH = 64 << 10


cdef inline int pass_line_end(Cursor* c, LineEnds* ends) noexcept nogil:
    if skip_line_end(c) < 0:
        return -1
    if c.at and c.data[c.at - 1] == c'\n':
        ends[0] = LINE_FEEDS
    return 0


cdef int has_line_feed(Cursor* c, size_t count) noexcept nogil:
    """Among the next `count` bytes."""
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
    """For the carriage return that is `distance` bytes ahead."""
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


cdef inline i64 past_returns(Cursor* c, i64 length, i64 limit, LineEnds* ends) noexcept nogil:
    """Takes what `line_length` gave, and returns the length of the whole line."""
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
