# The parts of writing that touch every value.

cdef enum:
    AUTOMATIC = 1
    SPEECH_FEATURE = 2
    TWO_BYTE_AUTO = 3
    TWO_BYTE_SIGNED = 4
    ONE_BYTE_AUTO = 5
    ONE_BYTE_UNSIGNED = 6
    ONE_BYTE_ZERO_ONE = 7
    COPIED_WITH_HEADER = 1 << 13  # bytes, up to which a copy costs less than a second part


cdef kf_scale scale_for(const float* values, size_t count, int method) except *:
    cdef float smallest, largest
    with nogil:
        kf_extremes(values, count, &smallest, &largest)
    if not (isfinite(smallest) and isfinite(largest)):
        raise ValueError("a matrix with NaN or infinite values cannot be compressed")
    if method == TWO_BYTE_SIGNED:
        return kf_scale(-32768, 65535)
    if method >= ONE_BYTE_UNSIGNED:
        return kf_scale(0, 255 if method == ONE_BYTE_UNSIGNED else 1)
    if largest == smallest:
        largest = <float>(smallest + (1.0 + fabs(smallest)))
    cdef float span = largest - smallest
    if not isfinite(span):
        raise ValueError("the matrix cannot be compressed: its range overflows float32")
    return kf_scale(smallest, span)


def compress_matrix(const float[:, ::1] matrix not None, int method, bint swap):
    """Return the binary object that Kaldi's compression `method` makes."""
    cdef size_t rows = matrix.shape[0], cols = matrix.shape[1]
    if rows == 0 or cols == 0:
        return b"\0BCM " + bytes(16)
    if method == AUTOMATIC:
        method = SPEECH_FEATURE if rows > 8 else TWO_BYTE_AUTO
    cdef const float* values = &matrix[0, 0]
    cdef kf_scale scale = scale_for(values, rows * cols, method)
    cdef int width = 2 if method == TWO_BYTE_AUTO or method == TWO_BYTE_SIGNED else 1
    cdef bint by_column = method == SPEECH_FEATURE
    cdef bytes tag = b"\0BCM " if by_column else b"\0BCM2 " if width == 2 else b"\0BCM3 "
    record = PyBytes_FromStringAndSize(NULL, len(tag) + 16 + (8 * by_column + rows * width) * cols)
    cdef uint8_t* head = <uint8_t*>PyBytes_AS_STRING(record) + len(tag)
    memcpy(head - len(tag), <char*>tag, len(tag))
    memcpy(head, &scale, 8)
    kf_store32(head + 8, rows)
    kf_store32(head + 12, cols)
    cdef void* work = malloc(48 * rows if by_column else 1)
    if work == NULL:
        raise MemoryError()
    with nogil:
        if by_column:
            kf_cm_encode(values, rows, cols, scale, work, head + 16)
        else:
            kf_linear_encode(values, rows * cols, width, scale, head + 16)
        free(work)
        if swap:
            kf_swap_words(head, 4, 4)
            kf_swap_words(head + 16, 4 * cols if by_column else rows * cols * (width - 1), 2)
    return record


def encode_array(cnp.ndarray array not None, bint swap, kind=None):
    """Return a binary object in parts, or None unless Kaldi has this type, and as this kind."""
    cdef int axis, rank = array.ndim, width = cnp.PyArray_ITEMSIZE(array)
    cdef bint whole = cnp.PyArray_ISSIGNED(array)
    cdef uint32_t sizes[2]
    if not (width == 4 and rank == 1 if whole else
            cnp.PyArray_ISFLOAT(array) and width in (4, 8) and rank in (1, 2)):
        return None
    if kind not in (None, "int-vector" if whole else "vector" if rank == 1 else "matrix"):
        return None
    for axis in range(rank):
        if array.shape[axis] > INT32_MAX:
            return None
        sizes[axis] = array.shape[axis]
    if swap or not (cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_ISNOTSWAPPED(array)):
        array = np.ascontiguousarray(array, array.dtype.newbyteorder(">" if swap else "<"))
        kf_swap_words(<uint8_t*>sizes, rank if swap else 0, 4)
    cdef size_t size = cnp.PyArray_NBYTES(array), tag = 2 if whole else 5
    cdef size_t copied = size // 4 * 5 if whole else size if size <= COPIED_WITH_HEADER else 0
    record = PyBytes_FromStringAndSize(NULL, tag + 5 * rank + copied)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(record)
    memcpy(out, b"\0BFV ", 5)
    if not whole:
        out[2], out[3] = c'F' if width == 4 else c'D', c'V' if rank == 1 else c'M'
    kf_pack_cells(<const uint8_t*>sizes, rank, out + tag)
    if whole:
        kf_pack_cells(<const uint8_t*>array.data, size // 4, out + tag + 5)
    elif copied:
        memcpy(out + tag + 5 * rank, array.data, size)
    elif size:
        return [record, np.frombuffer(array, np.uint8).data]
    return [record]


def format_floats(const float[:, ::1] matrix not None, bytes row_start not None):
    """Return each row as `row_start` and its values, each followed by a space."""
    cdef Buffer text = Buffer(NULL, 0, 0)
    cdef Py_ssize_t row, col
    try:
        for row in range(matrix.shape[0]):
            append_or_raise(&text, <char*>row_start, len(row_start))
            if reserve(&text, text.size + 25 * matrix.shape[1]) < 0:
                raise MemoryError()
            for col in range(matrix.shape[1]):
                text.size += kf_format_float(matrix[row, col], <char*>text.data + text.size) + 1
                text.data[text.size - 1] = c' '
        return bytes_of(&text)
    finally:
        release(&text)
