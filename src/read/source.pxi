# An open input as Python sees it: bytes for the formats written in Python, and Kaldi records.

cdef i64 pull_pipe(Cursor* c, i64 offset, uint8_t* out, size_t needed, size_t room) noexcept nogil:
    cdef i64 got = read_pipe(c, offset, out, room)
    if got:
        return got
    with gil:
        try:
            (<Source>c.context).reached_end()
        except BaseException as error:
            return fail_with(c.failure, offset, error)
    return 0


cdef i64 pull_stream(Cursor* c, i64 offset, uint8_t* out, size_t needed,
                     size_t room) noexcept with gil:
    cdef i64 got
    try:
        view = PyMemoryView_FromMemory(<char*>out, room, PyBUF_WRITE)
        try:
            got = (<Source>c.context).stream.fetch(offset, view, needed)
        finally:
            view.release()  # a traceback must not keep a way into memory that will move
        if not 0 <= got <= <i64>room:
            raise OSError(f"the stream says that it read {got} bytes into a buffer of {room}")
    except BaseException as error:
        return fail_with(c.failure, offset, error)
    return got


cdef inline tuple pair_of(key, value, tuple spare):
    if spare is None:
        return key, value
    cdef PyObject* old_key = PyTuple_GET_ITEM(spare, 0)
    cdef PyObject* old_value = PyTuple_GET_ITEM(spare, 1)
    Py_INCREF(key)
    Py_INCREF(value)
    PyTuple_SET_ITEM(spare, 0, key)
    PyTuple_SET_ITEM(spare, 1, value)
    Py_XDECREF(old_key)
    Py_XDECREF(old_value)
    return spare


cdef class Source:
    """Reads a descriptor, bytes in memory, or a stream adapter. It closes none of them."""

    cdef Reader reader
    cdef public str name
    cdef readonly object stream
    cdef const uint8_t[::1] memory
    cdef bint lent  # the stream is the caller's, who may use it between records
    cdef bint handed_back
    cdef readonly bint busy
    cdef readonly bint closed
    cdef int cancelled
    cdef object __weakref__

    def __cinit__(self):
        init_reader(&self.reader)
        self.closed = True

    def __init__(self, origin, str name):
        cdef Cursor* c = &self.reader.input
        cdef Identity identity
        self.name = name
        c.context = <void*>self
        c.cancelled = &self.cancelled
        if isinstance(origin, int):
            if identify(origin, NULL, &identity) < 0:
                raise OSError(errno, os.strerror(errno), name)
            point_at_file(c, origin, identity.size)
            if not identity.regular:
                c.pull, c.size, c.live = pull_pipe, -1, True
        elif hasattr(origin, "fetch"):
            self.stream = origin
            self.lent = origin.lent
            c.pull, c.size, c.live = pull_stream, origin.size, origin.live
            c.base = origin.position()
        else:
            self.memory = origin
            c.size = c.filled = self.memory.shape[0]
            c.data = &self.memory[0] if c.size else <const uint8_t*>""
        self.closed = False

    def __dealloc__(self):
        clear_failure(&self.reader.failure)
        free_reader(&self.reader)

    def reached_end(self):
        """Called when a pipe ends, so that a subclass can report a failed command."""

    def close(self):
        if self.busy:
            raise ValueError(f"{self.name} cannot be closed while another thread reads it")
        self.closed = True
        free_reader(&self.reader)

    def prime(self, bytes data not None):
        """Put back what someone else has already taken from this pipe."""
        cdef Cursor* c = &self.reader.input
        append_or_raise(&c.window, <char*>data, len(data))
        c.data = c.window.data
        c.filled = c.piped = len(data)

    def cancel(self):
        """Make a worker that waits on this pipe give up."""
        self.cancelled = True

    cdef inline Cursor* enter(self) except NULL:
        if self.closed or self.busy:
            raise ValueError(f"{self.name} is " + ("closed" if self.closed else
                                                   "being read by another thread"))
        self.busy = True
        self.reader.input.holds_gil = True
        return &self.reader.input

    cdef inline i64 leave(self, i64 status) except -1:
        self.busy = False
        if status == -1:
            raise exception_of(&self.reader.failure, self.name)
        return status

    cdef object current_key(self):
        return text_of(self.reader.key.data, self.reader.key.size) if self.reader.key.size else None

    cdef int follow_stream(self) except -1:
        self.handed_back = False
        seek(&self.reader.input, self.stream.position())
        return 0

    cdef int settle_stream(self) except -1:
        cdef Cursor* c = &self.reader.input
        cdef const Block* block = &self.reader.block
        if self.reader.blocks:
            if block.next_slot < block.count or block.offset < 0:
                return 0
            seek(c, block.end)
        self.handed_back = True
        if not self.stream.settle(tell(c)):
            drop_window(c, tell(c))
        return 0

    @property
    def size(self):
        return self.reader.input.size if self.reader.input.size >= 0 else None

    @property
    def live(self):
        return self.reader.input.live

    def tell(self):
        return tell(&self.reader.input)

    def seek(self, i64 offset):
        if not 0 <= offset <= MAX_OFFSET:
            raise FormatError(f"the offset {offset} is impossible", self.name)
        seek(self.enter(), offset)
        self.reader.input.keep = -1
        self.leave(0)

    def expect_blocks(self):
        self.reader.blocks = True

    def take_section(self):
        """Return the tag, table and end of the block archive's section that starts here."""
        cdef Section s
        self.leave(take_section(self.enter(), &s))
        return s.tag[:4], s.table[:s.table_size], s.end

    def block_keys(self, i64 offset):
        cdef Section s
        cdef Block* block = &self.reader.block
        self.seek(offset)
        self.leave(take_section(self.enter(), &s))
        self.leave(adopt_block(self.enter(), &s, block))
        cdef const Slot* slots = <const Slot*>block.slots.data
        return [text_of(slots[i].key, slots[i].key_size) for i in range(block.count)]

    def starts_with(self, bytes prefix):
        return bool(self.leave(starts_with(self.enter(), prefix, len(prefix))))

    def peek(self, size_t count, bint wait=True):
        """Return the next `count` bytes, or as many as there are, without moving.

        Without `wait`, a pipe is waited on for one byte only.
        """
        cdef Cursor* c = self.enter()
        self.leave(available(c, count if wait or not c.live else 1))
        return PyBytes_FromStringAndSize(<const char*>here(c), min(count, buffered(c)))

    def read_some(self, size_t limit):
        """Return at least one byte, or none at the end, without waiting for more."""
        cdef Cursor* c = self.enter()
        c.ahead = limit
        self.leave(available(c, 1))
        return self.take(min(limit, buffered(c)))

    def require(self, i64 count):
        """Raise unless `count` more bytes exist. Call it before allocating for them."""
        self.leave(require(self.enter(), count))

    def take(self, i64 count):
        self.require(count)
        data = PyBytes_FromStringAndSize(NULL, count)
        self.leave(read_into(self.enter(), <uint8_t*>PyBytes_AS_STRING(data), count))
        return data

    def take_into(self, uint8_t[::1] out not None):
        if out.shape[0]:
            self.leave(read_into(self.enter(), &out[0], out.shape[0]))

    cdef object next_record(self, Options options, tuple spare):
        cdef Reader* r = &self.reader
        cdef Header h
        self.enter()
        try:
            if self.handed_back:
                self.follow_stream()
            r.settings = options.settings
            status = describe_next(r, &h)
            if status < 0:
                raise exception_of(&r.failure, self.name, self.current_key())
            record = None
            if status:
                key = text_of(r.key.data, r.key.size)
                record = pair_of(key, take_value(r, &h, NULL, options, self.name, key), spare)
            if self.lent:
                self.settle_stream()
            return record
        finally:
            self.busy = False

    def records(self, Options options not None):
        """Iterate over the (key, value) pairs from here on."""
        return Records(self, options)

    def read_object(self, i64 offset, Part part, Options options not None, bint outline=False):
        """Return the value at `offset`, or its outline. -1 means here, and alone in its file."""
        cdef Reader* r = &self.reader
        cdef Request* request = &part.request if part is not None else NULL
        cdef Header h
        self.enter()
        try:
            r.settings = options.settings
            if describe_at(r, &h, offset) < 0:
                raise exception_of(&r.failure, self.name)
            if outline:
                return take_outline(r, &h, request, options, self.name, None)
            value = take_value(r, &h, request, options, self.name, None)
            if self.lent:
                self.settle_stream()
            return value
        finally:
            self.busy = False


@cython.final
cdef class Records:
    cdef readonly Source source
    cdef readonly Options options
    cdef tuple last

    def __cinit__(self, Source source not None, Options options not None):
        self.source = source
        self.options = options

    def __iter__(self):
        return self

    def __next__(self):
        # As in `zip`, a pair that the caller has let go of is used again, while records are small.
        if self.last is not None and (<PyObject*>self.last).ob_refcnt > 1:
            self.last = None
        record = self.source.next_record(self.options, self.last)
        if record is None:
            raise StopIteration
        value = (<tuple>record)[1]
        small = type(value) is cnp.ndarray and self.source.reader.input.ahead == LARGE_READ
        self.last = record if small else None
        return record
