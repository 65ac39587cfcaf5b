# The index as a Python object: building it, pickling it, and reading one record through it.

cdef enum Want:
    VALUE
    OUTLINE


@cython.final
cdef class Scratch:
    """A reader that one call uses at a time, kept so that its buffers are allocated once."""

    cdef Reader reader

    def __cinit__(self):
        init_reader(&self.reader)

    def __dealloc__(self):
        clear_failure(&self.reader.failure)
        free_reader(&self.reader)


cdef object fill_given(Reader* r, Header* h, const Request* request, Options options, name, key,
                       cnp.ndarray out):
    cdef Selection s
    if not is_array(h) or options.dtype is not None:
        return copy_into(out, take_value(r, h, request, options, name, key), name, key)
    if select(r, h, request, &s) < 0:
        raise exception_of(&r.failure, name, key)
    check_out(out, shape_of(h, &s), cnp.PyArray_DescrFromType(h.type), name, key)
    if not cnp.PyArray_ISCARRAY(out):
        return copy_into(out, take_value(r, h, request, options, name, key), name, key)
    if fill(r, h, &s, <uint8_t*>cnp.PyArray_DATA(out)) < 0:
        raise exception_of(&r.failure, name, key)
    return finish(out, h, request, options, name, key)


cdef int check_out(out, shape, dtype, name, key) except -1:
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(f"{place_name(name, key, None, None)}: the record is {dtype} of shape "
                         f"{shape}, but is to be read into {out.dtype} of shape {out.shape}")
    return 0


cdef object copy_into(out, value, name, key):
    shape, dtype, rate = outline_of(value)
    check_out(out, shape, dtype, name, key)
    out[...] = value if rate is None else value[1]
    return out if rate is None else (rate, out)


cdef class Catalog:
    """A subclass reads what the native code cannot, and words the error for a missing file."""

    cdef Index index
    cdef readonly Options _options
    cdef readonly bint _closed
    cdef list _names  # of the archives, for messages
    cdef Scratch _spare
    cdef object __weakref__

    def __cinit__(self):
        self._names = []
        self._closed = True

    def __init__(self, Options options not None, root, int max_open):
        if self._options is not None:
            raise RuntimeError("the table is already set up")
        self._options = options
        self._closed = False
        self.index.all_foreign = options.all_foreign
        self.index.allowance.limit = max_open if max_open > 0 else INT32_MAX
        if root is not None:
            folder = encoded(os.path.join(root, ""))
            append_or_raise(&self.index.root, <char*>folder, len(folder))

    def __dealloc__(self):
        free_index(&self.index)

    cdef inline int check_open(self) except -1:
        if self._closed:
            raise ValueError("the table is closed")
        return 0

    def _close_files(self):
        self._closed = True
        self._spare = None
        close_index_files(&self.index)

    # Building

    def _add_script(self, Script script not None):
        while script.advance():
            add_location(&self.index, script.key, script.rest)
            if not script.line & 0xFFFF:
                PyErr_CheckSignals()

    def _add_entries(self, str path not None, entries):
        """Add (key, offset) pairs that lie in one archive."""
        data = encoded(path)
        cdef int32_t archive = archive_number(&self.index, line_of(data))
        for key, offset in entries:
            data = encoded(key)
            add_entry(&self.index, line_of(data), archive, offset)

    def _add_location(self, str key not None, str location not None):
        key_data, data = encoded(key), encoded(location)
        add_location(&self.index, line_of(key_data), line_of(data))

    def _hold_in_python(self, str path not None):
        """Mark an archive that exists only in the subclass's memory."""
        data = encoded(path)
        file_at(&self.index, archive_number(&self.index, line_of(data))).sort = FOREIGN

    def _hash_keys(self):
        """Make the keys added since the last call findable.

        Return how many came again, the position of the first that did, and the position of one
        that an earlier call had seen, or -1.
        """
        cdef Repeats repeats
        hash_new_keys(&self.index, &repeats)
        return repeats.count, repeats.first, repeats.clash

    def _note_identities(self, bint contents):
        """Remember which file each archive's path leads to, so that a swap is noticed."""
        cdef size_t i
        cdef File* file
        cdef Failure ignored
        cdef int fd
        with nogil:
            for i in range(count_strings(&self.index.paths)):
                file = file_at(&self.index, i)
                if file.known != NOTHING or identify(-1, file.path, &file.identity) < 0:
                    continue
                file.known = WHICH_FILE
                fd = reopen(file, &ignored) if contents and file.identity.regular else -1
                if fd >= 0:
                    unistd.close(fd)

    def _save(self):
        cdef size_t i
        cdef File* file
        files = []
        for i in range(count_strings(&self.index.paths)):
            file = file_at(&self.index, i)
            files.append((string_text(&self.index.paths, i), <int>file.known, file.identity,
                          file.sample, <int>file.sort))
        return (files, bytes_of(&self.index.keys.text), bytes_of(&self.index.keys.ends),
                bytes_of(&self.index.entries), bytes_of(&self.index.spelled.text),
                bytes_of(&self.index.spelled.ends))

    def _restore(self, state):
        cdef File* file
        cdef Buffer* buffers[5]
        buffers[:] = [&self.index.keys.text, &self.index.keys.ends, &self.index.entries,
                      &self.index.spelled.text, &self.index.spelled.ends]
        for path, known, identity, sample, sort in state[0]:
            data = encoded(path)
            file = file_at(&self.index, archive_number(&self.index, line_of(data)))
            file.known, file.identity = <Known><int>known, identity
            file.sample, file.sort = sample, <Sort><int>sort
        for i in range(5):
            data = state[1 + i]
            append_or_raise(buffers[i], <char*>data, len(data))
        self._hash_keys()

    # Finding

    def __len__(self):
        return count_strings(&self.index.keys)

    def _find(self, key):
        """Return the key's position, or -1."""
        return self.find(key)

    @cython.final
    cdef i64 find(self, key) except -2:
        cdef Py_ssize_t size = 0
        cdef const uint8_t* text
        if not isinstance(key, str):
            return -1
        try:
            text = <const uint8_t*>PyUnicode_AsUTF8AndSize(key, &size)
        except UnicodeEncodeError:
            try:
                data = str.encode(key, "utf-8", "surrogateescape")
            except UnicodeEncodeError:
                return -1
            return find_string(&self.index.keys, line_of(data))
        return find_key(&self.index, Line(text, text + size))

    def _find_all(self, list keys not None):
        """Return each key's position, or -1."""
        positions = np.empty(len(keys), np.int64)
        cdef i64[::1] out = positions
        cdef Py_ssize_t i
        for i in range(out.shape[0]):
            out[i] = self.find(keys[i])
        return positions

    def _find_keys_of(self, Catalog other not None):
        """Return the position here of each of the other catalog's keys, or -1."""
        positions = np.empty(count_strings(&other.index.keys), np.int64)
        cdef i64[::1] out = positions
        cdef Py_ssize_t i
        for i in range(out.shape[0]):
            out[i] = find_string(&self.index.keys, string_at(&other.index.keys, i))
        return positions

    def _disk_order(self, const i64[::1] positions not None):
        """Return the permutation that sorts the positions by file and offset."""
        places = np.empty((2, positions.shape[0]), np.int64)
        cdef i64[:, ::1] out = places
        cdef Place place
        cdef Py_ssize_t i
        for i in range(positions.shape[0]):
            place_at(&self.index, self.checked(positions[i]), &place)
            out[0, i], out[1, i] = place.location.offset, place.archive
        return np.lexsort(places)

    def __contains__(self, key):
        return self.find(key) >= 0

    cdef inline size_t checked(self, i64 position) except? 0:
        if not 0 <= position < <i64>count_strings(&self.index.keys):
            raise IndexError(f"position {position} is outside a table of {len(self)} records")
        return position

    def _key_at(self, i64 position):
        return string_text(&self.index.keys, self.checked(position))

    def __iter__(self):
        cdef size_t position
        for position in range(count_strings(&self.index.keys)):
            yield string_text(&self.index.keys, position)

    def _location_at(self, i64 position):
        cdef Entry entry = entry_at(&self.index, self.checked(position))[0]
        if entry.archive == SPELLED_OUT:
            return string_text(&self.index.spelled, entry.offset)
        return f"{string_text(&self.index.paths, entry.archive)}:{entry.offset}"

    # Reading

    def _open_archive(self, str path not None):
        """Return a new descriptor for the path, checked like the native ones, for Python to own."""
        cdef Failure failure
        data = encoded(path)
        cdef File* file = file_at(&self.index, archive_number(&self.index, line_of(data)))
        cdef int fd
        memset(&failure, 0, sizeof(Failure))
        with nogil:
            fd = reopen(file, &failure)
        if fd < 0:
            raise exception_of(&failure, path)
        return fd

    cdef str name_of(self, const Place* place):
        if place.archive < 0:
            return text_of(place.location.path, place.location.path_size)
        while len(self._names) <= place.archive:
            self._names.append(string_text(&self.index.paths, len(self._names)))
        return self._names[place.archive]

    cdef object error_of(self, Failure* failure, name, key):
        if failure.fault == SYSTEM and failure.error_number == ENOENT:
            return self._explain_missing(exception_of(failure, name, key))
        return exception_of(failure, name, key)

    cdef object read_place(self, Reader* r, const Place* place, Request* request, key, Want want,
                           out):
        cdef Header h
        self.check_open()
        name = self.name_of(place)
        request.range = place.location.range
        r.settings = self._options.settings
        r.input.holds_gil = True
        cdef int status = describe_place(&self.index, r, place, &h)
        try:
            if status < 0:
                raise self.error_of(&r.failure, name, key)
            if status == 0 and want == OUTLINE:
                return take_outline(r, &h, request, self._options, name, key)
            if status == 0 and out is None:
                return take_value(r, &h, request, self._options, name, key)
            if status == 0:
                return fill_given(r, &h, request, self._options, name, key, out)
        finally:
            leave_place(r)
        value = self._read_foreign(key, name, place.location.offset, part_of(request),
                                   want == OUTLINE)
        return value if out is None else copy_into(out, value, name, key)

    cdef object read_position(self, size_t position, key, Request* request, Want want, out):
        cdef Place place
        cdef Scratch scratch = self._spare
        self._spare = None
        if scratch is None:
            scratch = Scratch()
        scratch.reader.file = NULL  # every lookup reads afresh
        place_at(&self.index, position, &place)
        value = self.read_place(&scratch.reader, &place, request, key, want, out)
        if scratch.reader.last_size < 64 * LARGE_READ:
            self._spare = scratch
        return value

    def __getitem__(self, key):
        cdef Request request
        cdef i64 position = self.find(key)
        if position < 0:
            return self._read_unlisted(key)
        request.slices[0].given = request.slices[1].given = False
        return self.read_position(position, key, &request, VALUE, None)

    def _read_at(self, i64 position, rows=None, cols=None, cnp.ndarray out=None):
        cdef Request request
        set_slices(&request, rows, cols)
        return self.read_position(position, self._key_at(position), &request, VALUE, out)

    def _outline_at(self, i64 position):
        cdef Request request
        set_slices(&request, None, None)
        return self.read_position(position, self._key_at(position), &request, OUTLINE, None)

    def _native_rate(self, i64 position):
        """Return the sample rate of a WAV record whose rows can be read alone, or else 0."""
        cdef Scratch scratch = Scratch()
        cdef Place place
        cdef Header h
        cdef int status
        place_at(&self.index, self.checked(position), &place)
        with nogil:
            status = describe_place(&self.index, &scratch.reader, &place, &h)
            leave_place(&scratch.reader)
        return h.rate if status == 0 and h.kind == WAVE else 0

    def _outline_into(self, const i64[::1] positions not None, i64[:, ::1] out not None):
        """Write each record's rows, columns (-1 for a vector) and type number.

        Rows are -1 where `_outline_at` must be asked, be it for an answer or for the error.
        """
        cdef Scratch scratch = Scratch()
        cdef Reader* r = &scratch.reader
        cdef Place place
        cdef Request request
        cdef Header h
        cdef Selection s
        cdef i64 i
        self.check_open()
        if out.shape[0] != positions.shape[0] or out.shape[1] != 3:
            raise ValueError("there must be three numbers for each position")
        for i in range(out.shape[0]):
            self.checked(positions[i])
        r.settings = self._options.settings
        with nogil:
            for i in range(out.shape[0]):
                place_at(&self.index, positions[i], &place)
                request_range(&request, &place)
                out[i, 0] = -1
                if (describe_place(&self.index, r, &place, &h) == 0
                        and select(r, &h, &request, &s) == 0 and is_array(&h)):
                    out[i, 0] = s.rows.count
                    out[i, 1] = s.cols.count if h.ndim == 2 else -1
                    out[i, 2] = h.type
                    pass_record(r, &h)
                r.failure.fault = NO_FAULT
                leave_place(r)


@cython.final
cdef class ScriptRecords:
    """Reads an scp line by line. After an entry's error, the next call goes on past it."""

    cdef Script script
    cdef Catalog catalog
    cdef Scratch scratch
    cdef readonly bint entry_failed  # as opposed to the list itself

    def __cinit__(self, Script script not None, Catalog catalog not None):
        self.script = script
        self.catalog = catalog
        self.scratch = Scratch()

    def __iter__(self):
        return self

    def __next__(self):
        cdef Place place
        cdef Request request
        self.entry_failed = False
        if not self.script.advance():
            raise StopIteration
        parse_location(self.script.rest, &place.location)
        place.archive, place.file = -1, NULL
        if place.location.offset >= 0:
            place.archive = archive_number(&self.catalog.index, path_of(&place.location))
            place.file = file_at(&self.catalog.index, place.archive)
        request.slices[0].given = request.slices[1].given = False
        key = self.script.key_text()
        self.entry_failed = True
        cdef Reader* r = &self.scratch.reader
        return key, self.catalog.read_place(r, &place, &request, key, VALUE, None)


@cython.final
cdef class Hops:
    """Iterates over an archive's (key, offset) pairs, reading headers only."""

    cdef Source source
    cdef Options options

    def __cinit__(self, Source source not None, Options options not None):
        self.source = source
        self.options = options

    def __iter__(self):
        return self

    def __next__(self):
        cdef Reader* r = &self.source.reader
        cdef Header h
        self.source.enter()
        r.settings = self.options.settings
        cdef int status = describe_next(r, &h)
        self.source.busy = False
        if status < 0:
            raise exception_of(&r.failure, self.source.name, self.source.current_key())
        if status == 0:
            raise StopIteration
        pass_record(r, &h)
        return text_of(r.key.data, r.key.size), h.address
