# Runs of bytes: a growable one that owns its memory, and a view of a line.

cdef struct Line:
    const uint8_t* at
    const uint8_t* end


cdef struct Buffer:
    uint8_t* data
    size_t size
    size_t capacity


cdef inline int reserve(Buffer* buffer, size_t capacity) noexcept nogil:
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


cdef inline void release(Buffer* buffer) noexcept nogil:
    free(buffer.data)
    memset(buffer, 0, sizeof(Buffer))


cdef inline bytes bytes_of(const Buffer* buffer):
    return PyBytes_FromStringAndSize(<const char*>buffer.data, buffer.size)


cdef inline str text_of(const void* data, size_t size):
    if size == 0:
        return ""
    return PyUnicode_DecodeUTF8(<const char*>data, size, "surrogateescape")


cdef inline bytes encoded(str text):
    return text.encode("utf-8", "surrogateescape")


cdef inline Line line_of(bytes text):
    cdef const uint8_t* start = <const uint8_t*>PyBytes_AS_STRING(text)
    return Line(start, start + len(text))
