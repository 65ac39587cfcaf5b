# Writes one record to an ark and its line to the scp. Programs do so once for each utterance, so
# this sets nothing up. It declines whatever is not quite ordinary, which a TableWriter then gets.

cdef extern from "platform/append.h" nogil:
    enum:
        KF_MARK_SIZE

    ctypedef struct Appended "kf_appended":
        int fd
        i64 size
        i64 edge
        uint8_t* head
        uint8_t* tail

    void kf_mark(char* out, int appending, i64 start, i64 at)
    bint kf_enter_appended(Appended* file, const char* path)
    void kf_leave_appended(Appended* file)
    int kf_append(Appended* ark, Span* record, int count, Appended* scp, Span* line)


cdef object BufferedWriter = io.BufferedWriter


def unfinished_mark(bint appending, i64 start, i64 offset):
    cdef char mark[KF_MARK_SIZE + 1]
    kf_mark(mark, appending, start, offset)
    return mark[:KF_MARK_SIZE]


cdef bytes plain_path(target):
    """None unless it can only be a local file's name, and one that an scp line can hold."""
    name = os.fspath(target) if isinstance(target, (str, os.PathLike)) else None
    if type(name) is not str or name[:1] in "-|" or name.endswith("|") or name != name.strip():
        return None
    if "://" in name or "/dev/" in name or name.endswith(".zlib") or "\0" in name:
        return None
    if "\n" in name or "\r" in name:
        return None
    data = encoded(name)
    return data if name.isascii() or data == os.fsencode(name) else None


cdef inline bint starts_with_key(const Appended* file) noexcept nogil:
    """As opposed to compressed data, a block archive or UTF-16."""
    return ((c' ' < file.head[0] < 0x7F or 0xC2 <= file.head[0] <= 0xF4) and file.edge > 3
            and memcmp(file.head, "BZh", 3) != 0)


cdef bint starts_binary(Line head) noexcept nogil:
    cdef const uint8_t* space = <const uint8_t*>memchr(head.at, c' ',
                                                       max(head.end - head.at - 5, 0))
    return space != NULL and is_sound_key(Line(head.at, space)) and not (
        memcmp(space, " \0B", 3) and memcmp(space, " RIFF", 5) and memcmp(space, " NPY", 4)
        and memcmp(space, " AUDIO", 6) and memcmp(space, " PKL", 4) and memcmp(space, " fLaC", 5))


cdef bint ends_in_number(Line tail) noexcept nogil:
    """Or in the bracket after one. The last bytes of binary values seldom do."""
    trim(&tail)
    cdef const uint8_t* at = tail.end - 1
    if at < tail.at or at[0] not in b"0123456789.];fnyFNY":
        return False
    while at >= tail.at and at[0] in b"0123456789.+-[];aefintyAEFINTY":
        at -= 1
    return at < tail.at or kf_is_space(at[0])


cdef bint is_line_open(Line head, Line tail) noexcept nogil:
    """Whether an ark may end in a line of text with no end, as far as its edges tell."""
    if tail.at == tail.end or (tail.end - 1)[0] == c'\n':
        return False
    return not starts_binary(head) or ends_in_number(tail)


def may_end_in_text(bytes head not None, bytes tail not None):
    return is_line_open(line_of(head), line_of(tail))


cdef bint ends_between_records(const Appended* ark) noexcept nogil:
    cdef Line head = Line(ark.head, ark.head + ark.edge)
    cdef const uint8_t* space = <const uint8_t*>memchr(ark.head, c' ', max(ark.edge - 3, 0))
    return (starts_with_key(ark) and not is_line_open(head, Line(ark.tail, ark.tail + ark.edge))
            and (starts_binary(head) or space != NULL and memcmp(space, "  [", 3) == 0))


def append_record(ark, scp, bytes key not None, list parts not None):
    """Add a record to files that hold some already. Return False if nothing was done."""
    cdef Appended archive, lines
    cdef Span record[4]
    cdef Span line[2]
    cdef const uint8_t[::1] view
    cdef int status = 0, count = 0
    cdef bytes ark_path = plain_path(ark), scp_path = b"" if scp is None else plain_path(scp)
    if ark_path is None or scp_path is None or len(parts) > 2:
        return False
    cdef bytes keyed = key + b" ", text = keyed + ark_path + b":" + bytes(24)
    for part in (keyed, *parts):
        if type(part) is bytes:
            record[count].data = PyBytes_AS_STRING(part)
        else:
            view = part
            record[count].data = <void*>&view[0]
        record[count].size = len(part)
        count += 1
    cdef const char* ark_name = ark_path
    cdef const char* scp_name = scp_path
    line[0] = Span(PyBytes_AS_STRING(text), len(text) - 24)
    archive.fd = lines.fd = -1
    with nogil:
        if kf_enter_appended(&archive, ark_name) and ends_between_records(&archive) and (
                not scp_name[0] or kf_enter_appended(&lines, scp_name)
                and lines.tail[lines.edge - 1] == c'\n' and starts_with_key(&lines)):
            line[0].size += snprintf(<char*>line[0].data + line[0].size, 24, "%lld\n",
                                     archive.size + <i64>record[0].size)
            status = kf_append(&archive, record, count, &lines, line)
        kf_leave_appended(&archive)
        kf_leave_appended(&lines)
    if status < 0:
        raise OSError(-status, os.strerror(-status), os.fspath(ark))
    return status == 1


def write_record(ark, scp, bytes key, list parts not None):
    """Write to the caller's buffered files, and flush them. Return the size, or 0 for others."""
    if type(ark) is not BufferedWriter or not (scp is None or type(scp) is io.TextIOWrapper):
        return 0
    cdef i64 size = 0, address = 0
    failing = ark
    try:
        if scp is not None:
            if scp.closed or not ark.seekable():
                return 0
            address = ark.tell() + len(key) + 1
        if key is not None:
            size += <i64>ark.write(key + b" ")
        for part in parts:
            size += <i64>ark.write(part)
        ark.flush()
        if scp is not None:
            failing = scp
            scp.write(f"{text_of(<const uint8_t*>key, len(key))} {stream_name(ark)}:{address}\n")
            scp.flush()
    except OSError as error:
        if error.strerror is not None:
            error.filename = stream_name(failing)
        raise
    return size
