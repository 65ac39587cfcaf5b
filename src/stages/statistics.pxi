# The arithmetic that the commands `cmvn-stats` and `diff` do for each record.

from libc.float cimport FLT_MAX

cdef extern from "kernels/statistics.h" nogil:
    void kf_add_frames(const float* values, size_t rows, size_t cols, double* sums, double* squares)
    void kf_largest_difference(const void* first, const void* second, size_t count, int width,
                               double* largest)


cdef inline bint is_plain_array(value) noexcept:
    """Return whether a value is an array that C can walk through, in this machine's byte order."""
    return type(value) is cnp.ndarray and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>value)


cdef inline bint is_float32_matrix(value) noexcept:
    return (is_plain_array(value) and cnp.PyArray_NDIM(<cnp.ndarray>value) == 2
            and cnp.PyArray_TYPE(<cnp.ndarray>value) == cnp.NPY_FLOAT32)


@cython.final
cdef class FrameSums:
    """Adds up frames and their squares, to the same bits as Kaldi's compute-cmvn-stats.

    `name` is that of the features, for messages. `as_frames(key, value)` turns any other value
    into a float32 matrix, or raises.
    """

    cdef readonly i64 frames
    cdef cnp.ndarray sums  # in Kaldi's layout, or None before the first frame
    cdef object name
    cdef object as_frames

    def __cinit__(self, name, as_frames):
        self.name, self.as_frames = name, as_frames

    @property
    def matrix(self):
        """A copy of the statistics: the sums and the count, above the sums of squares."""
        return None if self.sums is None else cnp.PyArray_Copy(self.sums)

    def add(self, key, value):
        """Add a record's frames."""
        if not is_float32_matrix(value):
            value = self.as_frames(key, value)
            if not is_float32_matrix(value):
                raise TypeError("as_frames must give a float32 matrix in C order")
        cdef cnp.ndarray given = value
        cdef i64 column, rows = cnp.PyArray_DIM(given, 0), cols = cnp.PyArray_DIM(given, 1)
        if rows == 0 or cols == 0:
            return
        cdef cnp.npy_intp sizes[2]
        if self.sums is None:
            sizes[0], sizes[1] = 2, cols + 1
            self.sums = cnp.PyArray_ZEROS(2, sizes, cnp.NPY_FLOAT64, False)
        cdef i64 before = cnp.PyArray_DIM(self.sums, 1) - 1
        if cols != before:
            raise FormatError(f"it has {cols} columns, but the features before it have {before}",
                              self.name, key)
        cdef double* sums = <double*>cnp.PyArray_DATA(self.sums)
        cdef double* squares = sums + cols + 1
        kf_add_frames(<const float*>cnp.PyArray_DATA(given), rows, cols, sums, squares)
        self.frames += rows
        sums[cols] = self.frames
        for column in range(cols):  # global statistics are stored as float32
            if not (fabs(sums[column]) <= FLT_MAX and squares[column] <= FLT_MAX):
                raise FormatError("it puts a NaN or an infinity in the statistics; "
                                  "mend it, or leave it out", self.name, key)


def largest_difference(first, second):
    """Return how far apart two arrays of one shape and type are at most.

    It is infinite where that takes a closer look: for other values, for unequal integers, and for
    unequal floats among which is a NaN or an infinity.
    """
    cdef double largest = math.inf
    if not (is_plain_array(first) and is_plain_array(second)):
        return largest
    cdef cnp.ndarray one = first, other = second
    cdef int number_type = cnp.PyArray_TYPE(one)
    if not (number_type == cnp.PyArray_TYPE(other) and cnp.PyArray_ISNUMBER(one)
            and cnp.PyArray_SAMESHAPE(one, other)):
        return largest
    if memcmp(cnp.PyArray_DATA(one), cnp.PyArray_DATA(other), cnp.PyArray_NBYTES(one)) == 0:
        return 0.0
    if number_type == cnp.NPY_FLOAT32 or number_type == cnp.NPY_FLOAT64:
        kf_largest_difference(cnp.PyArray_DATA(one), cnp.PyArray_DATA(other), cnp.PyArray_SIZE(one),
                              cnp.PyArray_ITEMSIZE(one), &largest)
    return largest if isfinite(largest) else math.inf
