# A side table that stays in its files, and is read as stages look things up in it.

cdef void free_side_reader(void* reader) noexcept:
    free_archive_reader(<ArchiveReader*>reader)
    free(reader)


cdef ArchiveReader* side_reader(StageWork* work) noexcept nogil:
    """Return the thread's reader for side tables, or NULL if memory has run out."""
    if work.side_reader == NULL:
        work.side_reader = calloc(1, sizeof(ArchiveReader))
        if work.side_reader != NULL:
            init_archive_reader(<ArchiveReader*>work.side_reader)
            work.free_side_reader = free_side_reader
    return <ArchiveReader*>work.side_reader


@cython.final
cdef class StoredArrays(SideTable):
    """A side table that reads each record when it is needed, on the thread that needs it."""

    cdef readonly TableReader table

    def __cinit__(self, TableReader table not None, str name not None):
        self.set_up(table.index, name)
        self.table = table

    def __reduce__(self):
        return StoredArrays, (self.table, self.name)

    cdef int load(self, i64 position, Step* step, SideRecord* record) noexcept nogil:
        cdef ArchiveReader* a = side_reader(step.work)
        cdef RecordRef ref
        if a == NULL:
            return fail_memory(step.failure)
        if is_set(&self.table.archives.closed):
            return fail(step.failure, BAD_REQUEST, -1, "%.200s is closed", self.c_name)
        a.entered, a.cursor.holds_gil = NULL, step.work.holds_gil
        cdef void* archive = self.table.locate(position, &ref)
        cdef int status = self.read(a, &ref, archive, step, record)
        leave_record(a)
        if status:
            return self.finish_with_gil(a, status, position, step, record)
        return 0

    cdef int read(self, ArchiveReader* a, const RecordRef* ref, void* archive, Step* step,
                  SideRecord* record) noexcept nogil:
        """Read a record natively into the step's workspace. Return 0, -1 or NEEDS_PYTHON."""
        cdef Request request
        cdef Header h
        cdef Plan plan
        cdef Buffer* stored = &step.work.side_values
        ask_for_all(&request)
        request.range = ref.location.range
        cdef int status = self.table.describe_record(a, ref, archive, &h)
        if status or not is_array(&h) or h.kind == WAVE or h.ndim > 2:
            return status or NEEDS_PYTHON
        if plan_read(a, &h, &request, &self.table.pipeline.native, &plan) < 0:
            return -1
        record.rows, record.cols, record.ndim = plan.shape.rows, plan.shape.cols, plan.shape.ndim
        if reserve(stored, bytes_in(&plan.shape)) < 0 or room_for(record, step) == NULL:
            return fail_memory(&a.reader.failure)
        if read_planned(a, &h, &plan, stored.data) < 0:
            return -1
        if widen(stored.data, plan.shape.type, record.rows * record.cols, <double*>record.values):
            return 0
        return NEEDS_PYTHON

    cdef int finish_with_gil(self, ArchiveReader* a, int status, i64 position, Step* step,
                             SideRecord* record) noexcept with gil:
        """Make the exception for a failed `read`, or have Python read what that could not."""
        cdef RecordRef ref
        cdef cnp.ndarray array
        try:
            name = name_of(&ref, self.table.locate(position, &ref))
            key = self.index.key_at(position)
            if status < 0:
                raise self.table.archives.error_of(&a.reader.failure, name, key)
            array = np.ascontiguousarray(side_array(self.table.read(position), name, key), "d")
            record.rows, record.ndim = len(array), array.ndim
            record.cols = array.shape[1] if array.ndim == 2 else 1
            if room_for(record, step) == NULL:
                return -1
            memcpy(step.workspace.data, cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))
        except BaseException as error:
            return fail_with(step.failure, -1, error)
        return 0


def side_array(value, name, key):
    """Return the value as a vector or matrix of real numbers."""
    try:
        array = np.asarray(value)
    except ValueError:  # audio, or lists of unequal lengths
        array = np.empty(())
    if not (1 <= array.ndim <= 2 and (array.dtype.kind in "iub" or is_float(array.dtype))):
        raise FormatError("a vector or a matrix of numbers is needed here", name, key)
    return array
