# Reads a table's records by position: locate, fetch, describe, fill, stages.

cdef enum Want:
    VALUE
    INFO


cdef object read_place(Archives archives, Pipeline pipeline, ArchiveReader* a, const Place* place,
                       void* archive, Request* request, key, Want want, out):
    cdef Header h
    cdef Options options = archives.options
    archives.check_open()
    name = name_of(place, archive)
    request.range = place.location.range
    a.cursor.holds_gil = True
    cdef int status = archives.describe_place(a, place, archive, &h)
    try:
        if status < 0:
            raise archives.error_of(&a.reader.failure, name, key)
        if status == 0 and want == INFO:
            return take_info(a, &h, request, options, pipeline, name, key)
        if status == 0 and out is None:
            return take_value(a, &h, request, options, pipeline, name, key)
        if status == 0:
            return take_into(a, &h, request, options, pipeline, name, key, out)
    finally:
        leave_place(a)
    value = python_read(archives, pipeline, place, archive, request, key, want)
    return value if out is None else copy_into(out, value, name, key)


cdef object python_read(Archives archives, Pipeline pipeline, const Place* place, void* archive,
                        const Request* request, key, Want want):
    """A reader in Python applies the options' own stages, and the table's others follow here."""
    cdef tuple added = pipeline.after(archives.options.pipeline)
    name = name_of(place, archive)
    value = archives.python_read(key, name, place.location.offset, part_of(request),
                                 want == INFO and not added)
    if archive != NULL and (<Archive>archive).in_order:
        (<Archive>archive).in_order = archives.reads_in_order(name)
    value = call_stages(added, value, key)
    return info_of(value) if want == INFO and added else value


cdef inline str name_of(const Place* place, void* archive):
    if archive != NULL:
        return (<Archive>archive).path
    return text_of(place.location.path, place.location.path_size)


@cython.final
cdef class TableReader:
    """An index, the archives that it points into, and stages. Threads may share it."""

    cdef readonly KeyIndex index
    cdef readonly Archives archives
    cdef Pipeline pipeline
    cdef list by_number  # each archive, as the index numbers them
    cdef Buffer pointers  # the same, for workers
    cdef Scratch spare

    def __cinit__(self, KeyIndex index not None, Archives archives not None, tuple stages=()):
        cdef void* pointer
        self.index, self.archives = index, archives
        self.pipeline = Pipeline(archives.options.pipeline.early + stages)
        self.by_number = [archives.archive_at(path) for path in index.archives()]
        for archive in self.by_number:
            pointer = <void*>archive
            append_or_raise(&self.pointers, &pointer, sizeof(pointer))

    def __dealloc__(self):
        release(&self.pointers)

    def __reduce__(self):
        added = self.pipeline.after(self.archives.options.pipeline)
        return TableReader, (self.index, self.archives, added)

    def followed_by(self, Stage stage not None):
        """Return a reader of the same records, with one more stage."""
        added = self.pipeline.after(self.archives.options.pipeline)
        return TableReader(self.index, self.archives, (*added, stage))

    cdef inline void* locate(self, size_t position, Place* place) noexcept nogil:
        """Returns the record's Archive, or NULL for a whole file or a command."""
        place_at(&self.index.index, position, place)
        return (<void**>self.pointers.data)[place.archive] if place.archive >= 0 else NULL

    cdef object take(self, size_t position, key, Request* request, Want want, out):
        cdef Place place
        cdef Scratch scratch = self.spare
        self.spare = None
        if scratch is None:
            scratch = Scratch.__new__(Scratch)
        scratch.state.entered = NULL  # every lookup reads afresh
        cdef void* archive = self.locate(position, &place)
        value = read_place(self.archives, self.pipeline, &scratch.state, &place, archive, request,
                           key, want, out)
        if scratch.state.last_size < 64 * LARGE_READ:
            self.spare = scratch
        return value

    def read(self, i64 position, rows=None, cols=None, cnp.ndarray out=None):
        cdef Request request
        set_slices(&request, rows, cols)
        return self.take(position, self.index.key_at(position), &request, VALUE, out)

    def describe(self, i64 position):
        """Return the record's RecordInfo, from its header where that tells."""
        cdef Request request
        ask_for_all(&request)
        return self.take(position, self.index.key_at(position), &request, INFO, None)

    def native_rate(self, i64 position):
        """Return the sample rate of audio whose rows can be read alone, or else 0."""
        cdef Scratch scratch = Scratch.__new__(Scratch)
        cdef Place place
        cdef Header h
        cdef void* archive = self.locate(self.index.checked(position), &place)
        with nogil:
            status = self.archives.describe_place(&scratch.state, &place, archive, &h)
            leave_place(&scratch.state)
        if status < 0:
            raise self.archives.error_of(&scratch.state.reader.failure, name_of(&place, archive),
                                         self.index.key_at(position))
        return h.rate if status == 0 and h.kind == WAVE else 0

    def survey(self, const i64[::1] positions not None):
        """Return each record's rows, columns (-1 for a vector) and type number, without the GIL.

        They come from the index where it has them, or else from the header. Rows are -1 where
        only Python can tell, so that `describe` must be asked.
        """
        found = np.full((positions.shape[0], 3), -1, np.int64)
        cdef i64[:, ::1] out = found
        cdef Scratch scratch = Scratch.__new__(Scratch)
        cdef Place place
        cdef i64 i, first
        cdef int status = 0
        self.archives.check_open()
        for i in range(positions.shape[0]):
            self.index.checked(positions[i])
        for first in range(0, 0 if self.pipeline.late else positions.shape[0], 4096):
            with nogil:
                for i in range(first, min(first + 4096, positions.shape[0])):
                    status = self.survey_one(&scratch.state, positions[i], &out[i, 0])
                    if status < 0:
                        break
            if status < 0:
                name = name_of(&place, self.locate(positions[i], &place))
                raise self.archives.error_of(&scratch.state.reader.failure, name,
                                             self.index.key_at(positions[i]))
            PyErr_CheckSignals()
        return found

    cdef int survey_one(self, ArchiveReader* a, i64 position, i64* out) noexcept nogil:
        cdef Place place
        cdef Request request
        cdef Header h
        cdef Plan plan
        cdef void* archive = self.locate(position, &place)
        cdef const Listed* listed = place.listed
        cdef int status = 0
        ask_for_all(&request)
        request.range = place.location.range
        if (listed != NULL and listed.ndim and not self.archives.options.python_only
                and satisfies(<Kind>listed.kind, self.archives.options.settings.kind)):
            set_array(&h, <Kind>listed.kind, WORDS, listed.type, listed.ndim, listed.rows,
                      listed.cols)
            h.address = place.location.offset
        else:
            status = self.archives.describe_place(a, &place, archive, &h)
            if status == 0:
                pass_record(a, &h)
            leave_place(a)
        if status or not is_array(&h):
            return min(status, 0)
        plan.stored, plan.staged = everything(h.rows, h.cols), False
        if plan_part(&h, &request, &self.pipeline.native, &plan, &a.reader.failure) < 0:
            a.reader.failure.offset = h.address
            return -1
        out[0], out[2] = plan.shape.rows, plan.shape.type
        out[1] = plan.shape.cols if plan.shape.ndim == 2 else -1
        return 0


cdef class Lookups:
    """The base of `Table`, so that `table[key]` runs no Python on its way to the reader."""

    cdef TableReader reader
    cdef object __weakref__

    def __init__(self, TableReader reader not None):
        self.reader = reader

    def __len__(self):
        return len(self.reader.index)

    def __iter__(self):
        return iter(self.reader.index)

    def __contains__(self, key):
        return key in self.reader.index

    def __getitem__(self, key):
        cdef Request request
        if self.reader is None:
            raise TypeError("a table is made by `open`")
        cdef i64 position = self.reader.index.find(key)
        if position < 0:
            return self.__missing__(key)
        ask_for_all(&request)
        return self.reader.take(position, key, &request, VALUE, None)


@cython.final
cdef class ScpRecords:
    """Reads an scp line by line. After an entry's error, the next call goes on past it."""

    cdef ListLines lines
    cdef Archives archives
    cdef Archive last
    cdef Scratch scratch
    cdef readonly bint entry_failed  # as opposed to the list itself

    def __cinit__(self, ListLines lines not None, Archives archives not None):
        self.lines, self.archives, self.scratch = lines, archives, Scratch.__new__(Scratch)

    def __iter__(self):
        return self

    def __next__(self):
        cdef Place place
        cdef Request request
        cdef void* archive = NULL
        self.entry_failed = False
        if not self.lines.advance():
            raise StopIteration
        parse_location(self.lines.rest, &place.location)
        place.listed = NULL
        if place.location.offset >= 0:
            if self.last is None or not same_text(line_of(self.last.path_data),
                                                  path_of(&place.location)):
                self.last = self.archives.archive_at(name_of(&place, NULL))
            archive = <void*>self.last
        ask_for_all(&request)
        key = self.lines.key_text()
        self.entry_failed = True
        return key, read_place(self.archives, self.archives.options.pipeline, &self.scratch.state,
                               &place, archive, &request, key, VALUE, None)
