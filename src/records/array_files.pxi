# Files that hold one array: NumPy's and HTK's. A table has one for each record, so workers read the
# ordinary ones. Any other is left to Python, which also reports the errors.

cdef enum:
    HTK_HEADER = 12
    HTK_BASE_KIND = 0o77
    HTK_OTHER_LAYOUTS = 0o52000  # compressed, with a checksum, or with VQ indices


cdef int describe_htk_file(Cursor* c, Header* h) noexcept nogil:
    """Describe a file of big-endian floats that just fill it. Return 1, 0 for any other, or -1."""
    cdef int status = available(c, HTK_HEADER) if c.size > HTK_HEADER and tell(c) == 0 else 0
    if status <= 0:
        return status
    cdef i64 frames = <int32_t>load32(here(c), True), period = <int32_t>load32(here(c) + 4, True)
    cdef i64 frame_size = <int16_t>load16(here(c) + 8, True)
    cdef int kind = load16(here(c) + 10, True), base = kind & HTK_BASE_KIND
    if (kind & HTK_OTHER_LAYOUTS or base in (0, 5, 10) or base > 12  # those three hold integers
            or period < 0 or frame_size <= 0 or frame_size % 4
            or HTK_HEADER + frames * frame_size != c.size):
        return 0
    set_array(h, MATRIX, WORDS, cnp.NPY_FLOAT32, 2, frames, frame_size // 4)
    h.body, h.end, h.swap = HTK_HEADER, c.size, True
    return 1


cdef int describe_npy_file(Cursor* c, Header* h) noexcept nogil:
    """Describe a file with an ordinary array that has rows. Return 1, 0 for any other, or -1."""
    cdef int status = describe_npy_data(c, h, c.size) if c.size >= 0 and tell(c) == 0 else 0
    return status if status <= 0 else h.ndim > 0
