# Lays out padded batches, and cuts a group of batches apart. Each batch gets arrays of its own.

cdef extern from "numpy/arrayobject.h":
    object empty_of_type "PyArray_Empty"(int ndim, cnp.npy_intp* sizes, void* dtype, int fortran)
    enum: NPY_MAXDIMS


cdef cnp.ndarray batch_array(int ndim, cnp.npy_intp* sizes, cnp.dtype dtype):
    """Like `pooled_array`, without the cost of a tuple for a small array."""
    cdef double size = dtype.itemsize
    cdef int axis
    for axis in range(ndim):
        size *= sizes[axis]
    if size >= POOLED_FROM:
        return pooled_array(tuple([sizes[axis] for axis in range(ndim)]), dtype)
    Py_INCREF(dtype)  # NumPy takes the reference over
    return empty_of_type(ndim, sizes, <void*>dtype, 0)


cdef int check_cuts(const i64[::1] cuts, i64 total) except -1:
    cdef Py_ssize_t i
    for i in range(cuts.shape[0] - 1):
        if not 0 <= cuts[i] < cuts[i + 1] <= total:
            raise ValueError("a batch is empty, or lies outside its group")
    return 0


def can_be_joined(list values not None):
    """Return whether all are contiguous arrays of numbers that differ only in their lengths.

    An empty array, or one with swapped bytes, is like no other.
    """
    cdef cnp.ndarray first = None, array
    cdef int axis
    for value in values:
        if type(value) is not cnp.ndarray:
            return False
        array = <cnp.ndarray>value
        if first is None:
            first = array
        if not (array.ndim == first.ndim > 0 and cnp.PyArray_ISCARRAY_RO(array)
                and cnp.PyArray_SIZE(array) and cnp.PyArray_EquivArrTypes(array, first)):
            return False
        for axis in range(1, array.ndim):
            if array.shape[axis] != first.shape[axis]:
                return False
    return first is not None and type_of(first.descr) >= 0


@cython.final
cdef class BatchLayout:
    """Says where the utterances, tokens and padding of one stream go in arrays of one type.

    `pad`, `bos` and `eos` are the bytes of one value, or None. Without `pad`, the rows come again.
    """

    cdef cnp.dtype dtype
    cdef readonly bytes pad
    cdef readonly int tokens
    cdef Filler padding, bos, eos
    cdef bint has_bos, has_eos

    def __cinit__(self, cnp.dtype dtype not None, bytes pad, bytes bos, bytes eos):
        cdef bytes zero = bytes(dtype.itemsize)
        self.dtype, self.pad = dtype, pad
        self.has_bos, self.has_eos = bos is not None, eos is not None
        self.tokens = 2 - (bos, eos).count(None)
        if type_of(dtype) < 0 or (pad is None and self.tokens):
            raise ValueError("a layout is for numbers, and its tokens need padding")
        set_filler(&self.padding, pad or zero, dtype)
        set_filler(&self.bos, bos or zero, dtype)
        set_filler(&self.eos, eos or zero, dtype)

    cdef i64 set_row_shape(self, cnp.npy_intp* sizes, tuple row_shape) except -1:
        """Put a row's axes behind a batch's first two, and return the bytes in a row."""
        if len(row_shape) + 2 > NPY_MAXDIMS:
            raise ValueError("the values have too many axes for a batch")
        row_size = <object>self.dtype.itemsize
        for axis, size in enumerate(row_shape):
            sizes[2 + axis] = size
            row_size *= size
        return row_size

    cdef void place(self, Task* task, uint8_t* data, i64 row_size, i64 member,
                    i64 longest) noexcept:
        """Give one utterance of `task.count` rows its place in a batch, and put its tokens in."""
        task.target, task.pad_end = member * longest, (member + 1) * longest
        if self.has_bos:
            fill_with(&self.bos, data + task.target * row_size, row_size)
            task.target += 1
        task.pad_start = task.target + task.count
        if self.has_eos:
            fill_with(&self.eos, data + task.pad_start * row_size, row_size)
            task.pad_start += 1

    def arrange(self, i64[:, ::1] tasks not None, const i64[::1] cuts not None,
                const i64[::1] least not None, tuple row_shape not None, bint scalar):
        """Return an array for the tasks between each two cuts, and give each task its place.

        A batch has room for its `least` rows of each utterance. One of scalars has a single axis.
        """
        cdef cnp.npy_intp sizes[NPY_MAXDIMS]
        cdef i64 batch, i, longest, row_size = self.set_row_shape(sizes, row_shape)
        cdef cnp.ndarray array
        cdef Task* task
        cdef list arrays = []
        if tasks.shape[1] != TASK_COLUMNS or least.shape[0] != cuts.shape[0] - 1:
            raise ValueError("the tasks do not go with the batches")
        check_cuts(cuts, tasks.shape[0])
        for batch in range(least.shape[0]):
            longest = least[batch]
            for i in range(cuts[batch], cuts[batch + 1]):
                task = <Task*>&tasks[i, 0]
                if not 0 <= task.count < MAX_OFFSET - 2:
                    raise ValueError("a length is out of range")
                longest = max(longest, task.count)
            sizes[0], sizes[1] = cuts[batch + 1] - cuts[batch], longest + self.tokens
            array = batch_array(1 if scalar and sizes[1] == 1 and not row_shape
                                else 2 + len(row_shape), sizes, self.dtype)
            arrays.append(array)
            for i in range(cuts[batch], cuts[batch + 1]):
                task = <Task*>&tasks[i, 0]
                task.array = batch
                self.place(task, <uint8_t*>cnp.PyArray_DATA(array), row_size, i - cuts[batch],
                           sizes[1])
        return arrays

    def join(self, list values not None, i64 least, tuple row_shape not None):
        """Return contiguous arrays of this type as one padded batch, and their lengths in it."""
        cdef cnp.npy_intp sizes[NPY_MAXDIMS]
        cdef i64 i, row_size = self.set_row_shape(sizes, row_shape)
        cdef tuple arrays = tuple(values)
        cdef cnp.ndarray array
        cdef Task task
        sizes[0], sizes[1] = len(arrays), least
        cdef cnp.ndarray lengths = cnp.PyArray_EMPTY(1, sizes, cnp.NPY_INT64, 0)
        cdef i64* counts = <i64*>cnp.PyArray_DATA(lengths)
        for i in range(sizes[0]):
            counts[i] = len(arrays[i])
            sizes[1] = max(sizes[1], counts[i])
        sizes[1] += self.tokens
        cdef cnp.ndarray out = batch_array(2 + len(row_shape), sizes, self.dtype)
        cdef uint8_t* data = <uint8_t*>cnp.PyArray_DATA(out)
        for i in range(sizes[0]):
            array, task.count = arrays[i], counts[i]
            if not (cnp.PyArray_IS_C_CONTIGUOUS(array)
                    and cnp.PyArray_NBYTES(array) == task.count * row_size):
                raise ValueError("a value does not fit its batch")
            self.place(&task, data, row_size, i, sizes[1])
            memcpy(data + task.target * row_size, cnp.PyArray_DATA(array), task.count * row_size)
            pad_rows(&task, data, row_size, &self.padding, self.pad is None)
            counts[i] += self.tokens
        return out, lengths


cdef object part_of_batch(column, Py_ssize_t batch, i64 start, i64 end):
    """Take a batch's item out of a list, or copy its part of a vector. None stays None."""
    if column is None:
        return None
    if type(column) is list:
        item, column[batch] = column[batch], None  # so that its memory can be reused sooner
        return item
    cdef cnp.ndarray whole = column
    if not (whole.ndim == 1 and end <= whole.shape[0] and cnp.PyArray_IS_C_CONTIGUOUS(whole)
            and type_of(whole.descr) >= 0):
        raise ValueError("a column is a vector with a number for each utterance")
    cdef cnp.npy_intp size = end - start, width = cnp.PyArray_ITEMSIZE(whole)
    cdef cnp.ndarray part = batch_array(1, &size, whole.descr)
    memcpy(cnp.PyArray_DATA(part), <uint8_t*>cnp.PyArray_DATA(whole) + start * width, size * width)
    return part


def cut_batches(kind, list keys not None, const i64[::1] cuts not None, dict data not None,
                dict lengths not None):
    """Yield a named tuple of that `kind` for the utterances between each two cuts."""
    cdef Py_ssize_t batch
    cdef i64 start, end
    cdef dict own_data, own_lengths
    check_cuts(cuts, len(keys))
    new_tuple = tuple.__new__
    for batch in range(cuts.shape[0] - 1):
        start, end, own_data, own_lengths = cuts[batch], cuts[batch + 1], {}, {}
        for name, column in data.items():
            own_data[name] = part_of_batch(column, batch, start, end)
            own_lengths[name] = part_of_batch(lengths[name], batch, start, end)
        yield new_tuple(kind, (keys[start:end], own_data, own_lengths))
