# The records that Kaldi itself does not have: NPY arrays, AUDIO files and PKL objects.

cdef i64 take_length(Reader* r, int width) noexcept nogil:
    """Read a little-endian length of `width` bytes. Return it, or -1."""
    cdef uint64_t length = 0
    if need(r.cursor, width) < 0:
        return -1
    memcpy(&length, here(r.cursor), width)
    r.cursor.at += width
    return <i64>min(length, <uint64_t>MAX_OFFSET)


cdef int describe_sized(Reader* r, Header* h, Kind kind) noexcept nogil:
    """Describe a record that starts with the width of its length, and then that length."""
    cdef i64 size = take_length(r, 1)
    if size > 8:
        return fail(&r.failure, MALFORMED, -1, "the record's length field is %lld bytes wide", size)
    if size >= 0:
        size = take_length(r, <int>size)
    if size < 0:
        return -1
    set_bytes(h, kind, tell(r.cursor), size)
    h.end = h.body + size
    return require(r.cursor, size)


cdef int skip_pickle_line(Cursor* c) noexcept nogil:
    while need(c, 1) == 0:
        c.at += 1
        if c.data[c.at - 1] == c'\n':
            return 0
    return -1


cdef int describe_pickle(Reader* r, Header* h) noexcept nogil:
    """Find a pickle's end by stepping over its opcodes, without running any of them."""
    cdef Cursor* c = r.cursor
    cdef i64 size, body = tell(c)
    cdef char op = 0
    while op != c'.':
        if need(c, 1) < 0:
            return -1
        op = here(c)[0]
        c.at += 1
        if op in b"Khq\x80\x82":
            size = 1
        elif op in b"M\x83":
            size = 2
        elif op in b"Jjr\x84":
            size = 4
        elif op in b"G\x95":
            size = 8
        elif op in b"UC\x8a\x8c":
            size = take_length(r, 1)
        elif op in b"TXB\x8b":
            size = take_length(r, 4)
        elif op in b"\x8d\x8e\x96":
            size = take_length(r, 8)
        elif op in b"FILPSVgpci":
            size = skip_pickle_line(c)
            if size == 0 and op in b"ci":
                size = skip_pickle_line(c)
        elif op in b"(.012NQRabd}el]ost)u\x81\x85\x86\x87\x88\x89\x8f\x90\x91\x92\x93\x94\x97\x98":
            size = 0
        else:
            return fail(&r.failure, MALFORMED, -1, "the pickle has the unknown opcode 0x%02x at "
                        "offset %lld", <uint8_t>op, tell(c) - 1)
        if size < 0 or skip(c, size) < 0:
            return -1
    h.end = tell(c)
    set_bytes(h, PICKLE, body, h.end - body)
    return 0


# An NPY record is an array of any type and rank. Those with an unusual header, as for a structured
# type, Fortran order or big-endian numbers, are left to Python, which also reports any errors.

cdef enum:
    LONGEST_NPY_HEADER = 512
    MOST_IN_A_CELL = 1 << 25  # values on the inner axes, so that their bytes fit an int


cdef struct ArrayHead:
    int type
    int ndim
    i64 sizes[MAX_AXES]


cdef bint take_word(Line* text, const char* word) noexcept nogil:
    """Skip white space. Then move past `word` if it stands there, and return whether it did."""
    cdef i64 size = strlen(word)
    while text.at < text.end and (text.at[0] == c' ' or text.at[0] == c'\n'):
        text.at += 1
    if text.end - text.at < size or memcmp(text.at, word, size):
        return False
    text.at += size
    return True


cdef i64 take_size(Line* text) noexcept nogil:
    """Parse a decimal number, or return -1 if none stands here."""
    cdef i64 size = -1
    take_word(text, "")
    while text.at < text.end and c'0' <= text.at[0] <= c'9' and size and size < 1LL << 50:
        size = max(size, 0) * 10 + text.at[0] - c'0'
        text.at += 1
    return size


cdef bint parse_npy_header(Line text, ArrayHead* head) noexcept nogil:
    """Parse the dict in an NPY header. Return False unless it is an ordinary one."""
    cdef bint comma = True
    if not (take_word(&text, "{") and take_word(&text, "'descr':") and take_word(&text, "'")
            and text.end - text.at > 2):
        return False
    cdef uint8_t order = text.at[0], letter = text.at[1]
    text.at += 2
    head.type, head.ndim = type_lettered(letter, take_size(&text)), 0
    # A void type has no byte order, so NumPy writes '<V2' for nothing but bfloat16.
    if not (head.type >= 0 and order == (c'|' if type_width(head.type) == 1 else c'<')
            and take_word(&text, "',") and take_word(&text, "'fortran_order':")
            and take_word(&text, "False,") and take_word(&text, "'shape':")
            and take_word(&text, "(")):
        return False
    while not take_word(&text, ")"):
        if head.ndim == MAX_AXES or not comma:
            return False
        head.sizes[head.ndim] = take_size(&text)
        head.ndim += 1
        comma = take_word(&text, ",")
    take_word(&text, ",")
    return ((comma or head.ndim > 1) and take_word(&text, "}") and take_word(&text, "")
            and text.at == text.end)


cdef bint set_any_array(Header* h, const ArrayHead* head, i64 body, i64 end) noexcept nogil:
    """Describe the record as the array in `head`, and return whether that was possible.

    The values must fill `body` to `end` exactly, and the shape must be within native limits.
    """
    cdef i64 cell = 1, rows = head.sizes[0] if head.ndim else 1
    cdef i64 cols = head.sizes[1] if head.ndim > 1 else 1
    cdef int axis
    for axis in range(2, head.ndim):
        if not 0 < head.sizes[axis] <= MOST_IN_A_CELL // cell:
            return False
        cell *= head.sizes[axis]
    cell *= type_width(head.type)
    if rows > 0 and cols > 0:
        if (end - body) // cell // cols != rows or rows * cols * cell != end - body:
            return False
    elif end != body or min(rows, cols) < 0 or max(rows, cols) > INT32_MAX:
        return False
    set_array(h, NPY, WORDS, head.type, head.ndim, rows, cols)
    for axis in range(2, head.ndim):
        h.inner.sizes[axis - 2] = head.sizes[axis]
    h.width = h.stored_width = cell
    h.body, h.end = body, end
    return True


def ordinary_npy_header(bytes text not None):
    """Return the shape and dtype in an NPY header's dict, or None unless it is an ordinary one."""
    cdef ArrayHead head
    if not parse_npy_header(line_of(text), &head):
        return None
    return tuple([head.sizes[axis] for axis in range(head.ndim)]), dtype_of(head.type)


cdef int describe_npy_data(Cursor* c, Header* h, i64 length) noexcept nogil:
    """Describe the next `length` bytes as an ordinary array. Return 1, 0 if they are not, or -1."""
    cdef ArrayHead head
    if need(c, min(length, 10)) < 0:
        return -1
    if length < 10 or memcmp(here(c), b"\x93NUMPY\x01\x00", 8):
        return 0
    cdef i64 size = 10 + kf_load16(here(c) + 8)
    if size > min(length, <i64>LONGEST_NPY_HEADER):
        return 0
    if need(c, size) < 0:
        return -1
    return (parse_npy_header(Line(&here(c)[10], &here(c)[size]), &head)
            and set_any_array(h, &head, tell(c) + size, tell(c) + length))


cdef int describe_npy(Reader* r, Header* h) noexcept nogil:
    if describe_sized(r, h, NPY) < 0 or describe_npy_data(r.cursor, h, h.rows) < 0:
        return -1
    return 0


cdef tuple axes_of(const Header* h):
    """Return the record's shape as a tuple."""
    inner = [h.inner.sizes[axis] for axis in range(h.ndim - 2)]
    return (<i64>h.rows, <i64>h.cols, *inner)[:h.ndim]


cdef bytes terse_npy_head(int type, tuple shape):
    """Return an NPY record up to its values, in the one spelling that a block need not store."""
    cdef const NumberType* named = types_by_number[type]
    order, axes = "|" if named.width == 1 else "<", "".join([f"{size}," for size in shape])
    descr = f"{order}{chr(named.letter)}{named.width}"
    text = f"{{'descr':'{descr}','fortran_order':False,'shape':({axes})}}\n".encode()
    size = 10 + len(text) + math.prod(shape) * named.width
    return struct.pack("<3sBQ8sH", b"NPY", 8, size, b"\x93NUMPY\x01\x00", len(text)) + text


def encode_any_array(cnp.ndarray array not None):
    """Return an NPY record in parts, or None unless the array holds numbers or booleans."""
    cdef int type = type_of(array.dtype)
    if type < 0:
        return None
    values = np.ascontiguousarray(array, dtype_of(type)).reshape(-1).view(np.uint8)
    return [terse_npy_head(type, (<object>array).shape), values.data]
