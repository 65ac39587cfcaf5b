# What the Python writers and readers of checksummed formats need from the kernels.

def crc32c(const uint8_t[::1] data not None):
    cdef uint32_t checksum
    if data.shape[0] < LARGE_READ:
        return kf_crc32c(&data[0], data.shape[0])
    with nogil:
        checksum = kf_crc32c(&data[0], data.shape[0])
    return checksum


def lz4_decode(const uint8_t[::1] block not None, size_t capacity):
    """Return what an LZ4 block holds, or None if it is malformed or over `capacity` bytes."""
    capacity = min(capacity, 255 * <size_t>block.shape[0])  # the most that LZ4 can expand
    cdef bytearray out = bytearray(capacity + KF_LZ4_SLACK)
    cdef ptrdiff_t size = kf_lz4_decode(&block[0], block.shape[0], <uint8_t*><char*>out, capacity)
    return bytes(memoryview(out)[:size]) if size >= 0 else None


def plan_piece(const uint8_t[::1] words not None, int width, size_t stride, bint floats,
               double max_error):
    """Return a piece's head, and its planes as (bytes, whether LZ4 is worth trying)."""
    cdef size_t i, size = words.shape[0]
    cdef kf_piece_plan plan
    if (width not in (1, 2, 4, 8) or (floats and width < 4) or size % width
            or not 0 < size <= KF_MAX_PIECE or not 0 < stride <= INT32_MAX):
        raise ValueError("these words cannot make a piece")
    cdef uint8_t* work = <uint8_t*>malloc(kf_piece_work(size))
    if work == NULL:
        raise MemoryError()
    try:
        with nogil:
            kf_piece_plan_for(&words[0], size, width, stride, floats, max_error, work, &plan)
        planes = [(plan.planes[i].data[:plan.planes[i].size], plan.planes[i].worth_lz4)
                  for i in range(plan.plane_count)]
        return plan.head[:plan.head_size], planes
    finally:
        free(work)


def dissect(data, Options options not None):
    """Describe an ark object for a block.

    Return its kind's number, its decoded dtype and shape, and how it is to be stored: the layout,
    where the body starts, the bytes a word, the words a row, and whether they are floats.
    """
    cdef Source source = Source(data, None)
    cdef Header h
    cdef Reader* r = &source.reader
    r.settings = options.settings
    r.input.holds_gil = True
    if describe_object(r, &h) < 0:
        raise exception_of(&r.failure, None)
    cdef i64 size = r.input.size
    if h.end != size:
        raise FormatError("the record has bytes after its end")
    dtype = cnp.PyArray_DescrFromType(h.type) if is_array(&h) else None
    shape = (h.rows, h.cols)[:h.ndim if is_array(&h) else 0]
    if h.encoding >= PARSED or not is_array(&h) or (size - h.body) % h.stored_width:
        return <int>h.kind, dtype, shape, (<int>VERBATIM, 0, 1, 1, False)
    if h.encoding == CELLS:
        return <int>h.kind, dtype, shape, (<int>BARE_INTS, h.body, 4, 1, False)
    layout = CODES_BY_ROW if h.encoding == CM_BY_COLUMN else VERBATIM
    floats = h.encoding == WORDS and h.kind != WAVE
    if h.stored_width == 3:
        return <int>h.kind, dtype, shape, (<int>VERBATIM, h.body, 1, 3 * h.cols, False)
    return <int>h.kind, dtype, shape, (<int>layout, h.body, h.stored_width, max(h.cols, 1), floats)
