# A value's shape and type, as stages and jobs pass them on, and the NumPy array that has them.

cdef struct Shape:
    i64 rows
    i64 cols
    int ndim
    int type
    int width  # bytes a value, or all those on the inner axes
    InnerAxes inner
    int rate  # 0 unless it is audio


cdef inline i64 bytes_in(const Shape* shape) noexcept nogil:
    return shape.rows * shape.cols * shape.width


cdef inline int rate_of(const Header* h) noexcept nogil:
    return h.rate if h.kind == WAVE else 0


cdef inline Shape shape_of(const Header* h, const Selection* s) noexcept nogil:
    return Shape(s.rows.count, s.cols.count, h.ndim, h.type, h.width, h.inner, rate_of(h))


cdef inline void list_axes(const Shape* shape, cnp.npy_intp* sizes) noexcept nogil:
    """Write the size of each axis to `sizes`."""
    cdef int axis
    sizes[0], sizes[1] = shape.rows, shape.cols
    for axis in range(2, shape.ndim):
        sizes[axis] = shape.inner.sizes[axis - 2]


cdef inline i64 row_signature(const Shape* shape) noexcept nogil:
    """Return a number that is equal for records whose rows have the same shape.

    It is a matrix's columns, -1 for a vector, and for more axes a hash of their sizes.
    """
    cdef uint64_t mixed = shape.cols
    cdef int axis
    for axis in range(2, shape.ndim):
        mixed = ((mixed + 1) * 0x9E3779B97F4A7C15ULL >> 12) + shape.inner.sizes[axis - 2]
    return <i64>mixed if shape.ndim > 1 else -1


cdef inline bint has_axes(const Shape* shape, int ndim, const cnp.npy_intp* wanted) noexcept nogil:
    cdef cnp.npy_intp sizes[MAX_AXES]
    list_axes(shape, sizes)
    return shape.ndim == ndim and memcmp(sizes, wanted, ndim * sizeof(cnp.npy_intp)) == 0


cdef inline cnp.ndarray new_array(const Shape* shape, void* data):
    """Return an array of this shape over `data`, or with memory of its own if that is NULL."""
    cdef cnp.npy_intp sizes[MAX_AXES]
    cdef int type = bfloat16().num if shape.type == BFLOAT16 else shape.type
    list_axes(shape, sizes)
    if data == NULL:
        return cnp.PyArray_SimpleNew(shape.ndim, sizes, type)
    return cnp.PyArray_SimpleNewFromData(shape.ndim, sizes, type, data)


RecordInfo = namedtuple("RecordInfo", "shape dtype rate", module=__name__)


def is_audio(value):
    """Return whether a value is `(rate, samples)`."""
    return (isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], np.ndarray)
            and isinstance(value[0], (int, float, np.number)))


def info_of(value):
    """Return the RecordInfo of a value that has no header."""
    if is_audio(value):
        return RecordInfo(value[1].shape, value[1].dtype, value[0])
    if isinstance(value, np.ndarray):
        return RecordInfo(value.shape, value.dtype, None)
    return RecordInfo((len(value),) if isinstance(value, list) else (), np.dtype(object), None)


cdef object info_for(const Shape* shape, rate):
    """Return a shape as a RecordInfo."""
    cdef cnp.npy_intp sizes[MAX_AXES]
    list_axes(shape, sizes)
    axes = tuple([sizes[axis] for axis in range(shape.ndim)])
    return tuple.__new__(RecordInfo, (axes, dtype_of(shape.type), rate))  # runs no Python
