# Encodes values as Kaldi's objects.

# Kaldi's compression methods, by its own numbers.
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
    """Return the minimum and the range that a compression method maps its codes to."""
    cdef float smallest, largest
    with nogil:
        kf_extremes(values, count, &smallest, &largest)
    if not (isfinite(smallest) and isfinite(largest)):
        raise FormatError("a matrix with NaN or infinite values cannot be compressed")
    if method == TWO_BYTE_SIGNED:
        return kf_scale(-32768, 65535)
    if method >= ONE_BYTE_UNSIGNED:
        return kf_scale(0, 255 if method == ONE_BYTE_UNSIGNED else 1)
    if largest == smallest:
        largest = <float>(smallest + (1.0 + fabs(smallest)))
    cdef float span = largest - smallest
    if not isfinite(span):
        raise FormatError("the matrix cannot be compressed: its range overflows float32")
    return kf_scale(smallest, span)


cdef inline bint is_flat(cnp.ndarray array, int type, int rank) noexcept:
    """Return whether an array has this type and rank, and lies as C would have it."""
    return (cnp.PyArray_TYPE(array) == type and array.ndim == rank
            and cnp.PyArray_ISCARRAY_RO(array))


cpdef bytes compress_matrix(cnp.ndarray matrix, int method, bint swap):
    """Return the binary object that Kaldi's compression `method` makes of a flat float32 matrix."""
    if matrix is None or not is_flat(matrix, cnp.NPY_FLOAT32, 2):
        raise TypeError("a contiguous float32 matrix is needed")
    cdef size_t rows = matrix.shape[0], cols = matrix.shape[1]
    if rows == 0 or cols == 0:
        return b"\0BCM " + bytes(16)
    if method == AUTOMATIC:
        method = SPEECH_FEATURE if rows > 8 else TWO_BYTE_AUTO
    cdef const float* values = <const float*>matrix.data
    cdef kf_scale scale = scale_for(values, rows * cols, method)
    cdef int width = 2 if method == TWO_BYTE_AUTO or method == TWO_BYTE_SIGNED else 1
    cdef bint by_column = method == SPEECH_FEATURE
    cdef bytes tag = b"\0BCM " if by_column else b"\0BCM2 " if width == 2 else b"\0BCM3 "
    cdef size_t column_size = rows * width + (8 if by_column else 0)
    record = PyBytes_FromStringAndSize(NULL, len(tag) + 16 + column_size * cols)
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


cpdef list encode_array(cnp.ndarray array, bint swap, kind=None):
    """Return an array as a binary object, in one or two parts.

    Return None if Kaldi has no object of this type and rank, or if that is not of `kind`.
    """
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


cpdef bytes format_integers(cnp.ndarray vector):
    """Return a flat int32 vector as a line of text."""
    if vector is None or not is_flat(vector, cnp.NPY_INT32, 1):
        raise TypeError("a contiguous int32 vector is needed")
    cdef Buffer text = Buffer(NULL, 0, 0)
    cdef Py_ssize_t i
    try:
        for i in range(vector.shape[0]):
            append_decimal(&text, (<const int32_t*>vector.data)[i], c' ')
        append_or_raise(&text, b"\n", 1)
        return bytes_of(&text)
    finally:
        release(&text)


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


# The kinds that are plain Python values: scalars, posteriors, nested vectors and tokens.

cdef double number_in(value) except? -1:
    """Return a value as a real number, or raise FormatError."""
    try:
        if type(value) is int or type(value) is float:
            return value
        if not (isinstance(value, np.complexfloating) or getattr(value, "ndim", 0)):
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise FormatError(f"expected one number, not {type(value).__name__}")


cdef list items_in(value, str what):
    """Return a value's items as a list, or raise a FormatError that expects `what`."""
    if type(value) is list:
        return value
    if isinstance(value, (str, bytes)) or not np.iterable(value):
        raise FormatError(f"expected {what}, not {type(value).__name__}")
    return list(value)


@cython.final
cdef class CellWriter:
    """Writes numbers as Kaldi does: each after its size byte, or as a word and a space."""

    cdef Buffer out
    cdef bint text
    cdef bint swap

    def __dealloc__(self):
        release(&self.out)

    cdef int put(self, bytes data) except -1:
        return append_or_raise(&self.out, <const char*>data, len(data))

    cdef inline int put_cell(self, const void* number, uint8_t width) except -1:
        cdef uint8_t cell[9]
        cell[0] = width
        memcpy(&cell[1], number, width)
        append_or_raise(&self.out, cell, 1 + width)
        if self.swap:
            kf_swap_words(self.out.data + self.out.size - width, 1, width)
        return 0

    cdef int put_int(self, double number) except -1:
        if not -INT32_MAX - 1 <= number <= INT32_MAX or number != <int32_t>number:
            raise FormatError("a value is not an integer that fits int32")
        cdef int32_t whole = <int32_t>number
        return append_decimal(&self.out, whole, c' ') if self.text else self.put_cell(&whole, 4)

    cdef int put_float(self, double number) except -1:
        cdef char word[32]
        cdef float single = <float>number
        if isfinite(number) and not isfinite(single):
            raise FormatError("a value does not fit float32")
        if not self.text:
            return self.put_cell(&single, 4)
        return self.put(word[:kf_format_float(single, word)] + b" ")

    cdef int put_double(self, double number) except -1:
        return self.put(b"%r " % number) if self.text else self.put_cell(&number, 8)

    cdef int put_token(self, token, bytes after) except -1:
        cdef bytes word = encoded(str(token)) if isinstance(token, str) else b""
        cdef bint is_sound = len(word) > 0
        cdef uint8_t byte
        for byte in word:
            if byte == 0 or kf_is_space(byte):
                is_sound = False
        if not is_sound:
            raise FormatError(f"a token is a string without whitespace, not {token!r}")
        self.put(word)
        return self.put(after)

    cdef int put_sparse_row(self, const double[:] row, bint is_double) except -1:
        cdef Py_ssize_t column, count = 0
        for column in range(row.shape[0]):
            count += row[column] != 0
        self.put(b"dim=" if self.text else b"SV ")
        self.put_int(row.shape[0])
        if self.text:
            self.put(b"[ ")
        else:
            self.put_int(count)
        for column in range(row.shape[0]):
            if row[column] == 0:
                continue
            self.put_int(column)
            if is_double:
                self.put_double(row[column])
            else:
                self.put_float(row[column])
        return self.put(b"] " if self.text else b"")

    cdef int put_groups(self, value, bint weighted) except -1:
        """Write a posterior if `weighted`, and otherwise a vector of integer vectors."""
        what = "for each frame a list of (id, weight) pairs" if weighted else "lists of integers"
        cdef list items, groups = items_in(value, what)
        cdef tuple pair
        if not self.text:
            self.put_int(len(groups))
        for group in groups:
            items = items_in(group, what)
            if not self.text:
                self.put_int(len(items))
            elif weighted:
                self.put(b"[ ")
            for item in items:
                if not weighted:
                    self.put_int(number_in(item))
                    continue
                pair = item if type(item) is tuple else tuple(items_in(item, what))
                if len(pair) != 2:
                    raise FormatError(f"expected {what}")
                self.put_int(number_in(pair[0]))
                self.put_float(number_in(pair[1]))
            if self.text:
                self.put(b"] " if weighted else b"; ")
        return 0


cdef inline bint is_sound_key(Line key) noexcept nogil:
    """Return whether the bytes are a valid key."""
    cdef const uint8_t* at = key.at
    while at < key.end and at[0] > c' ' and at[0] != 0x7F and at[0] != 0xFF:
        at += 1
    return at == key.end and 0 < key.end - key.at <= MAX_KEY


cpdef bytes encode_key(key):
    """Return a key's bytes, or raise FormatError if Kaldi could not read it."""
    if not isinstance(key, str):
        raise FormatError(f"a key is a string, not {key!r}")
    try:
        data = PyUnicode_AsEncodedString(key, "utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise FormatError("the key is not valid Unicode") from None
    if len(data) > MAX_KEY:
        raise FormatError("the key is over the limit of 1 MiB")
    if not is_sound_key(line_of(data)):
        raise FormatError("a key cannot be empty, or hold whitespace or control characters")
    return data


cpdef bytes encode_plain(value, str kind_name, bint text, bint swap):
    """Return a scalar, a posterior, a nested vector or tokens as an object of this kind."""
    cdef Kind kind = kind_from_name(kind_name)
    cdef CellWriter writer = CellWriter.__new__(CellWriter)
    writer.text, writer.swap = text, swap
    if kind == TOKEN:
        writer.put_token(value, b"\n")
        return bytes_of(&writer.out)
    if kind == TOKEN_VECTOR:
        for word in items_in(value, "a list of tokens"):
            writer.put_token(word, b" ")
        writer.put(b"\n")
        return bytes_of(&writer.out)
    writer.put(b"" if text else b"\0B")
    if kind == INT:
        writer.put_int(number_in(value))
    elif kind == FLOAT:
        writer.put_float(number_in(value))
    elif kind == DOUBLE:
        writer.put_double(number_in(value))
    else:
        writer.put_groups(value, kind == POSTERIOR)
    writer.put(b"\n" if text else b"")
    return bytes_of(&writer.out)


def encode_sparse(cnp.ndarray matrix not None, bint text, bint swap):
    """Return a float32 or float64 matrix as a sparse one of the same precision."""
    cdef CellWriter writer = CellWriter.__new__(CellWriter)
    cdef const double[:, :] values = np.require(matrix, np.float64, "A")
    cdef Py_ssize_t row
    writer.text, writer.swap = text, swap
    writer.put(b"rows=" if text else b"\0BSM ")
    writer.put_int(values.shape[0])
    for row in range(values.shape[0]):
        writer.put_sparse_row(values[row], cnp.PyArray_ITEMSIZE(matrix) == 8)
    writer.put(b"\n" if text else b"")
    return bytes_of(&writer.out)


# NumPy refuses a DLPack tensor of bfloat16, and takes the same bits as integers.

cdef enum:
    DLPACK_UNSIGNED = 1
    DLPACK_BFLOAT = 4


cdef struct DLTensorStart:
    void* data
    int32_t device[2]
    int32_t ndim
    uint8_t code
    uint8_t bits


def relabel_bfloat16(capsule):
    """If the unversioned capsule holds bfloat16, make it say uint16. Return whether it did."""
    cdef DLTensorStart* tensor = <DLTensorStart*>PyCapsule_GetPointer(capsule, "dltensor")
    if tensor.code != DLPACK_BFLOAT or tensor.bits != 16:
        return False
    tensor.code = DLPACK_UNSIGNED
    return True


def encode_pfile_rows(uint32_t sentence, cnp.ndarray features not None, cnp.ndarray labels):
    """Return a PFile's big-endian rows: two numbers, float32 features, and any int32 labels."""
    features = cnp.PyArray_FROM_OTF(features, cnp.NPY_FLOAT32, cnp.NPY_ARRAY_IN_ARRAY)
    if labels is not None:
        labels = cnp.PyArray_FROM_OTF(labels, cnp.NPY_INT32, cnp.NPY_ARRAY_IN_ARRAY)
    if features.ndim != 2 or (labels is not None and (labels.ndim != 2
                                                      or labels.shape[0] != features.shape[0])):
        raise ValueError("the features and the labels are not matrices of one length")
    cdef i64 row, rows = features.shape[0], cols = features.shape[1]
    cdef i64 label_cols = 0 if labels is None else labels.shape[1]
    cdef bytes data = PyBytes_FromStringAndSize(NULL, <object>rows * 4 * (2 + cols + label_cols))
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(data)
    for row in range(rows):
        kf_store32(out, swap32(sentence))
        kf_store32(out + 4, swap32(<uint32_t>row))
        kf_copy_swapped(<uint8_t*>cnp.PyArray_DATA(features) + 4 * cols * row, cols, out + 8)
        out += 8 + 4 * cols
        if label_cols:
            kf_copy_swapped(<uint8_t*>cnp.PyArray_DATA(labels) + 4 * label_cols * row, label_cols,
                            out)
            out += 4 * label_cols
    return data
