# Where a record is: as an scp line spells it, and as an index gives it.

# A location is what follows the key on an scp line: a path, a path and an offset, or a command, and
# then perhaps a range.

cdef struct Location:
    const uint8_t* path
    size_t path_size
    i64 offset  # -1 for a whole file or a command
    bint command
    Range range


cdef inline int last_byte(Line text) noexcept nogil:
    return <int>(text.end - 1)[0] if text.end > text.at else END


cdef inline void trim(Line* text) noexcept nogil:
    next_byte(text)
    while kf_is_space(last_byte(text[0])):
        text.end -= 1


cdef i64 take_index(Line* text) noexcept nogil:
    """Parse a decimal number, or return -1 if none stands here. Huge ones give MAX_OFFSET."""
    cdef uint64_t value = 0
    next_byte(text)
    cdef const uint8_t* at = text.at
    while at < text.end and c'0' <= at[0] <= c'9':
        value = value * 10 + (at[0] - c'0')
        at += 1
    cdef i64 digits = at - text.at
    text.at = at
    return -1 if digits == 0 else MAX_OFFSET if digits > 18 else <i64>value


cdef inline bint take_mark(Line* text, int mark) noexcept nogil:
    """Move past the character `mark` if it comes next, and return whether it did."""
    if next_byte(text) != mark:
        return False
    text.at += 1
    return True


cdef int parse_range(Line text, Range* out) noexcept nogil:
    """Parse what stands between a range's brackets. Return its axes, or MALFORMED_RANGE."""
    cdef int axis
    cdef i64 first, last, step
    out.bare, out.clipped = True, False
    for axis in range(2):
        first = last = take_index(&text)
        step = -1
        if take_mark(&text, c':'):
            out.bare = False
            last = take_index(&text)
            if take_mark(&text, c':'):
                step = take_index(&text)
        if step == 0 or 0 <= last < first:
            break
        out.first[axis], out.last[axis], out.step[axis] = max(first, 0), last, max(step, 1)
        if next_byte(&text) == END:
            return axis + 1
        if not take_mark(&text, c','):
            break
    return MALFORMED_RANGE


cdef inline void parse_target(Line text, Location* out) noexcept nogil:
    """Parse a location that has no range."""
    cdef const uint8_t* at = text.end
    cdef uint64_t offset = 0, power = 1
    out.path = text.at
    out.path_size = text.end - text.at
    out.offset = -1
    out.command = last_byte(text) == c'|'
    while at > text.at and <uint8_t>((at - 1)[0] - c'0') < 10:
        at -= 1
        offset += power * (at[0] - c'0')
        power *= 10
    if text.at + 1 < at < text.end and (at - 1)[0] == c':':
        out.path_size = at - 1 - text.at
        out.offset = MAX_OFFSET if text.end - at > 18 else <i64>offset


cdef inline void parse_location(Line text, Location* out) noexcept nogil:
    """Parse a location that has been trimmed. `out` then points into `text`."""
    cdef Line target = text
    clear_range(&out.range)
    if last_byte(text) == c']':
        while last_byte(target) not in (END, c'['):
            target.end -= 1
        if target.end > text.at + 1:
            out.range.axes = parse_range(Line(target.end, text.end - 1), &out.range)
            target.end -= 1
            trim(&target)
            parse_target(target, out)
            if out.range.axes != MALFORMED_RANGE or out.command or out.offset >= 0:
                return  # otherwise the brackets are part of a file's name
    out.range.axes = 0
    parse_target(text, out)


cdef inline Line path_of(const Location* location) noexcept nogil:
    return Line(location.path, location.path + location.path_size)


def split_location(str text not None):
    """Return the path or command, the offset (-1 for none), and the part that a range asks for."""
    cdef Location location
    cdef Part part = Part.__new__(Part)
    data = encoded(text)
    cdef Line line = line_of(data)
    trim(&line)
    parse_location(line, &location)
    part.request.range = location.range
    return text_of(location.path, location.path_size), location.offset, part


def with_htk_range(Part part not None):
    """Return the part with "[10,29]" taken as HTK takes it: the first and the last frame."""
    if part.request.range.axes != 2 or not part.request.range.bare:
        return part
    part = part_of(&part.request)
    cdef Range* frames = &part.request.range
    frames.axes = MALFORMED_RANGE if 0 <= frames.last[1] < frames.first[0] else 1
    frames.last[0] = frames.last[1]
    return part


cdef enum:
    MAX_ROW_TEXT = 4096  # in a compiled list: a key with its range or its own file's path
    MAX_FOLDER = 4096


# What an index knows of a record without reading it. Fields that it does not know are zero.
#
# A record's *witness* is a checksum of what stood as its key when its scpx was compiled. If other
# bytes stand there now, the scpx is stale.
cdef struct ListedInfo:
    i64 rows
    uint32_t stored_size
    uint32_t witness
    int32_t cols
    uint8_t kind
    uint8_t type
    uint8_t ndim
    uint8_t witnessed  # whether `witness` is set


# Everything that an index gives for one key: where its record is, and what is known of it.
cdef struct RecordRef:
    Line key
    Line record_key  # what the list calls the stored record; for a segment, its recording
    Location location
    size_t record  # its position in the index that lists it
    int32_t archive  # -1 for a whole file or a command
    const ListedInfo* listed  # or NULL
    void* failed_list  # NULL, or the CompiledList that failed, leaving all the above blank
    # A compiled list's rows are not in memory, so what the fields above point to is copied here.
    Line location_text  # a whole file's location, or the range after an address
    ListedInfo own_listed
    uint8_t text[MAX_ROW_TEXT + MAX_FOLDER]


cdef inline bint is_listable(int kind, int type, int ndim, uint64_t rows,
                             uint64_t cols) noexcept nogil:
    """Return whether an index can list the shape of such a record.

    Sparse matrices are left out, as their stored size says little of their shape.
    """
    return (kind in (MATRIX, VECTOR, INT_VECTOR, WAVE, NPY) and ndim in (1, 2) and type >= 0
            and max(rows, cols) <= INT32_MAX)


cdef inline ListedInfo listed_shape(int kind, int type, int ndim, uint64_t rows,
                                    uint64_t cols) noexcept nogil:
    """Return a ListedInfo with this shape, or a blank one if it cannot be listed."""
    if not is_listable(kind, type, ndim, rows, cols):
        return ListedInfo(0, 0, 0, 0, 0, 0, 0, 0)
    return ListedInfo(rows, 0, 0, cols if ndim == 2 else 1, kind, type, ndim, False)
