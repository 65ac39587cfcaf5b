# Which rows and columns of a record to read: an scp range first, then the caller's slices.

cdef enum:
    ROW_SLACK = 3  # Kaldi lets a range run this far past the last row
    MALFORMED_RANGE = -1


cdef struct Range:
    int axes  # 0 for no range
    i64 first[2]
    i64 last[2]  # included, or -1 for the end
    i64 step[2]


cdef struct Slice:
    bint given
    Py_ssize_t start
    Py_ssize_t stop
    Py_ssize_t step


cdef struct Request:
    Range range
    Slice slices[2]


cdef struct Axis:
    i64 start
    i64 step
    i64 count


cdef struct Selection:
    Axis rows
    Axis cols


cdef inline bint asks_for_part(const Request* request) noexcept nogil:
    return request != NULL and (request.range.axes != 0 or request.slices[0].given
                                or request.slices[1].given)


cdef int apply_range(const Range* wanted, int axis, Axis* span, Failure* failure) noexcept nogil:
    cdef i64 first = wanted.first[axis], last = wanted.last[axis], size = span.count
    cdef const char* unit = "rows"
    if axis:
        unit = "columns"
    if first > size or last >= size + (0 if axis else ROW_SLACK):
        return fail(failure, MALFORMED, -1, "the range reaches index %lld, but the record has "
                    "%lld %s", max(first, last), size, unit)
    last = size - 1 if last < 0 else min(last, size - 1)
    span.start = first
    span.count = (last - first) // wanted.step[axis] + 1 if last >= first else 0
    span.step = wanted.step[axis] if span.count > 1 else 1
    return 0


cdef inline void apply_slice(Slice wanted, Axis* span) noexcept nogil:
    span.count = PySlice_AdjustIndices(span.count, &wanted.start, &wanted.stop, wanted.step)
    span.start = span.start + wanted.start * span.step if span.count else 0
    span.step = span.step * wanted.step if span.count > 1 else 1


cdef int narrow(const Request* request, int ndim, Selection* s, Failure* failure) noexcept nogil:
    cdef int axis
    cdef Axis* span
    if request.range.axes == MALFORMED_RANGE:
        return fail(failure, MALFORMED, -1, "the range is malformed; write [first:last] or "
                    "[first:last,first:last], counting from 0 with both ends included")
    if request.range.axes > ndim:
        return fail(failure, MALFORMED, -1, "the range has more axes than the record")
    for axis in range(2):
        span = &s.cols if axis else &s.rows
        if axis < request.range.axes and apply_range(&request.range, axis, span, failure) < 0:
            return -1
        if request.slices[axis].given:
            if axis >= ndim:
                return fail(failure, BAD_REQUEST, -1, "the record has %d axes, too few for "
                            "this selection", ndim)
            apply_slice(request.slices[axis], span)
    return 0


cdef inline bint is_copyable(const Reader* r, const Header* h) noexcept nogil:
    """Text arrays are better kept parsed, and a whole-file integer vector fits no archive."""
    return not (h.text and is_array(h) and h.kind != SPARSE_MATRIX) and not (
        h.kind == INT_VECTOR and h.encoding == WORDS and not r.blocks)


cdef inline int select(Reader* r, Header* h, const Request* request, Selection* s) noexcept nogil:
    """Values that Python decodes are selected whole here, and cut by `cut_value`."""
    cdef bint partial = asks_for_part(request)
    if r.settings.stored and not partial and is_copyable(r, h):
        h.stored_kind, h.swap = h.kind, False
        h.frame_size = h.cols * h.stored_width if h.kind == WAVE else 1
        set_bytes(h, STORED, h.start, h.end - h.start)
    s.rows = Axis(0, 1, h.rows)
    s.cols = Axis(0, 1, h.cols)
    if partial and is_array(h) and narrow(request, h.ndim, s, &r.failure) < 0:
        r.failure.offset = h.address
        return -1
    return 0


cdef inline i64 selected_bytes(const Header* h, const Selection* s) noexcept nogil:
    return s.rows.count * s.cols.count * h.width


cdef int set_slices(Request* request, rows, cols) except -1:
    cdef int axis
    cdef Slice* part
    for axis in range(2):
        given = cols if axis else rows
        part = &request.slices[axis]
        part.given = given is not None
        if part.given:
            if not isinstance(given, slice):
                raise TypeError(f"{'cols' if axis else 'rows'} must be a slice, not {given!r}")
            PySlice_Unpack(given, &part.start, &part.stop, &part.step)
    return 0


cdef slice slice_of(Axis span):
    cdef i64 stop = span.start + span.count * span.step
    return slice(span.start, stop if stop >= 0 else None, span.step)


cdef tuple slices_for(const Request* request, tuple shape, name, key, i64 offset):
    cdef Selection s
    cdef Failure failure
    memset(&failure, 0, sizeof(Failure))
    s.rows = Axis(0, 1, shape[0] if shape else 1)
    s.cols = Axis(0, 1, shape[1] if len(shape) > 1 else 1)
    if narrow(request, len(shape), &s, &failure) < 0:
        failure.offset = offset
        raise exception_of(&failure, name, key)
    return (slice_of(s.rows), slice_of(s.cols))[:len(shape)]


cdef object cut_value(value, const Request* request, name, key, i64 offset):
    if not asks_for_part(request):
        return value
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], np.ndarray):
        return value[0], cut_value(value[1], request, name, key, offset)
    if isinstance(value, np.ndarray):
        return value[slices_for(request, value.shape, name, key, offset)].copy()
    if isinstance(value, list):
        return value[slices_for(request, (len(value),), name, key, offset)[0]]
    return value[slices_for(request, (), name, key, offset)]


@cython.final
cdef class Part:
    """A request for part of a record, as Python code passes it around."""

    cdef Request request

    def __init__(self, rows=None):
        set_slices(&self.request, rows, None)

    def __bool__(self):
        return asks_for_part(&self.request)

    def slices(self, tuple shape, name, i64 offset):
        """Return the slices that select this part of an array of the given shape."""
        return slices_for(&self.request, shape, name, None, offset)

    def cut(self, value, name, i64 offset):
        return cut_value(value, &self.request, name, None, offset)

    def cut_rows(self, labels, name, i64 offset):
        """Cut what goes with a matrix's rows, whichever of its columns are chosen."""
        return labels[self.slices((len(labels), INT32_MAX), name, offset)[0]].copy()


cdef Part part_of(const Request* request):
    cdef Part part = Part.__new__(Part)
    part.request = request[0]
    return part
