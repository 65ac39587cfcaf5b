# A growable byte buffer, a view of bytes, and their conversions to Python's types.

# A view of the bytes from `at` up to `end`: a line, a key, a path or any other text.
cdef struct Line:
    const uint8_t* at
    const uint8_t* end


# Bytes that it owns. All zeros is an empty buffer.
cdef struct Buffer:
    uint8_t* data
    size_t size
    size_t capacity


cdef inline int reserve(Buffer* buffer, size_t capacity) noexcept nogil:
    """Make room for `capacity` bytes in all. Return 0, or -1 if memory has run out."""
    if capacity <= buffer.capacity and buffer.data != NULL:
        return 0
    capacity = max(capacity, buffer.capacity + buffer.capacity // 2, <size_t>64)
    cdef void* grown = realloc(buffer.data, capacity)
    if grown == NULL:
        return -1
    buffer.data = <uint8_t*>grown
    buffer.capacity = capacity
    prefer_huge_pages(grown, capacity)
    return 0


cdef inline int append(Buffer* buffer, const void* data, size_t size) noexcept nogil:
    """Add bytes at the end. Return 0, or -1 if memory has run out."""
    if reserve(buffer, buffer.size + size) < 0:
        return -1
    if size:
        memcpy(buffer.data + buffer.size, data, size)
    buffer.size += size
    return 0


cdef inline int append_or_raise(Buffer* buffer, const void* data, size_t size) except -1:
    if append(buffer, data, size) < 0:
        raise MemoryError()
    return 0


cdef int append_decimal(Buffer* buffer, i64 number, uint8_t after) except -1:
    """Add a whole number as text, and one more character."""
    cdef uint8_t digits[24]
    cdef int first = 23
    cdef uint64_t rest = -<uint64_t>number if number < 0 else <uint64_t>number
    digits[first] = after
    while rest or first == 23:
        first -= 1
        digits[first] = c'0' + rest % 10
        rest //= 10
    if number < 0:
        first -= 1
        digits[first] = c'-'
    return append_or_raise(buffer, &digits[first], 24 - first)


cdef enum:
    LONGEST_VARINT = 10


cdef inline uint8_t* put_varint(uint8_t* out, uint64_t number) noexcept:
    """Write a number seven bits at a time, and return where it ends."""
    while number > 127:
        out[0] = <uint8_t>number | 128
        number >>= 7
        out += 1
    out[0] = <uint8_t>number
    return out + 1


cdef inline int append_varint(Buffer* buffer, uint64_t number) except -1:
    if reserve(buffer, buffer.size + LONGEST_VARINT) < 0:
        raise MemoryError()
    buffer.size = put_varint(buffer.data + buffer.size, number) - buffer.data
    return 0


cdef inline void release(Buffer* buffer) noexcept nogil:
    """Free the buffer's memory, and leave it empty."""
    free(buffer.data)
    memset(buffer, 0, sizeof(Buffer))


cdef inline bytes bytes_of(const Buffer* buffer):
    return PyBytes_FromStringAndSize(<const char*>buffer.data, buffer.size)


cdef inline str text_of(const void* data, size_t size):
    """Decode UTF-8 so that `encoded` gives the same bytes back, even invalid ones."""
    if size == 0:
        return ""
    return PyUnicode_DecodeUTF8(<const char*>data, size, "surrogateescape")


cdef inline bytes encoded(str text):
    return PyUnicode_AsEncodedString(text, "utf-8", "surrogateescape")


cdef inline Line line_of(bytes text):
    """Return a view of `text`, which the caller must keep alive."""
    cdef const uint8_t* start = <const uint8_t*>PyBytes_AS_STRING(text)
    return Line(start, start + len(text))
