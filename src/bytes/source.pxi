# `ByteSource`, the Python class around a `Source`, and its subclasses for memory and for pipes.

cdef i64 checked_count(i64 got, i64 room) except -1:
    if not 0 <= got <= room:
        raise OSError(f"the stream says that it read {got} bytes into a buffer of {room}")
    return got


cdef i64 read_in_python(Cursor* c, i64 offset, Span* parts, int count,
                        size_t needed) noexcept with gil:
    """Serve as `Source.read` by calling the `read_at` of a Python subclass."""
    cdef i64 got, started = nanoseconds_now()
    try:
        view = PyMemoryView_FromMemory(<char*>parts.data, parts.size, PyBUF_WRITE)
        try:
            got = checked_count((<object>c.source.owner).read_at(offset, view, needed), parts.size)
            note_read(latency_of(c), started, got)
            return got
        finally:
            view.release()  # a traceback must not keep a way into memory that will move
    except BaseException as error:
        return fail_with(c.failure, offset, error)


cdef bint forget_in_python(Cursor* c, i64 start, i64 end) noexcept with gil:
    """Serve as `Source.forget` by calling the method of that name."""
    return (<object>c.source.owner).forget(start, end)


cdef class ByteSource:
    """Bytes that can be read at offsets. A subclass in Python gives `read_at`.

    `size` is None where only reading finds the end. A read of a `live` source may wait for a
    writer. Many threads may read a `shared` one at once. A `lent` one is a stream that its owner
    may use between records, and also gives `position` and `settle`.
    """

    cdef Source native
    cdef readonly bint lent
    cdef object __weakref__

    def __cinit__(self):
        self.native = Source(read_in_python, fixed_size, never_changes, <void*>self, NULL, -1, True,
                             False, False, NULL, forget_in_python)

    def __init__(self, size=None, *, bint live=False, bint shared=False):
        self.native.size = -1 if size is None else size
        self.native.live, self.native.shared = live, shared

    @property
    def size(self):
        return self.native.size if self.native.size >= 0 else None

    @property
    def identity(self):
        """What a store needs to tell later whether it still has these bytes. It can be pickled."""
        return None

    @property
    def modified(self):
        """When the bytes were written, in nanoseconds of the epoch; or 0 if that is unknown."""
        return 0

    def confirm(self):
        """Raise if the file was replaced or rewritten since it was first seen.

        Return how often it has been modified in ways that this check may have missed.
        """
        cdef Cursor c
        cdef Failure failure
        init_cursor(&c, &failure)
        attach(&c, &self.native)
        c.holds_gil = True
        cdef int changes = c.source.confirm(&c)
        if changes < 0:
            raise exception_of(&failure, None)
        return changes

    def read_at(self, i64 offset, uint8_t[::1] out not None, size_t needed):
        """Put bytes from `offset` on into `out`, and return how many: 0 only at the end.

        Only the first `needed` are surely wanted, so a live source waits for no more.
        """
        cdef Cursor c
        cdef Failure failure
        cdef Span part = Span(&out[0], out.shape[0])
        if self.native.read == read_in_python:
            raise NotImplementedError
        init_cursor(&c, &failure)
        attach(&c, &self.native)
        c.holds_gil = True
        cdef i64 got = c.source.read(&c, offset, &part, 1, needed)
        if got < 0:
            raise exception_of(&failure, None)
        return got

    cpdef i64 position(self) except -1:
        """Return the offset that reading starts at."""
        return 0

    cpdef bint settle(self, i64 offset) except -1:
        """Leave the stream at `offset`. Return whether bytes buffered beyond it are still valid."""
        return True

    def forget(self, start, end):
        """Drop these bytes, which seem damaged, from any cache. Return whether there is one."""
        return False

    def drain(self):
        """Read a command to its end, so that a late failure is not missed."""

    def cancel(self):
        """Make a read that waits in another thread give up."""

    def close(self):
        pass


cdef i64 read_memory(Cursor* c, i64 offset, Span* parts, int count, size_t needed) noexcept nogil:
    cdef i64 size = max(min(<i64>parts.size, c.source.size - offset), 0)
    if size:
        memcpy(parts.data, c.source.memory + offset, size)
    return size


cdef class MemorySource(ByteSource):
    """Bytes that have been fetched already. Parsers read them where they lie."""

    cdef const uint8_t[::1] data

    def __init__(self, data):
        self.data = data
        self.native = memory_source(&self.data[0] if self.data.shape[0] else NULL,
                                    self.data.shape[0])


cdef inline Source memory_source(const uint8_t* data, i64 size) noexcept nogil:
    if size == 0:
        data = <const uint8_t*>""
    return Source(read_memory, fixed_size, never_changes, NULL, data, size, False, True, True, NULL,
                  NULL)


cdef int retry_after(Cursor* c, i64 offset, int error_number) noexcept nogil:
    """Return 0 if a read that gave this error should be tried again, and otherwise fail.

    It should if a signal interrupted it, and the signal's Python handler raised nothing.
    """
    if error_number != EINTR:
        return fail_system(c.failure, offset, error_number)
    with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            return fail_with(c.failure, offset, error)
    return 0


cdef i64 read_pipe(Cursor* c, i64 offset, Span* parts, int count, size_t needed) noexcept nogil:
    """Serve as `Source.read` for a pipe, waking every 50 ms to notice a cancel or a signal."""
    cdef void* pipe = c.source.owner
    cdef PyThreadState* paused
    cdef i64 got
    if offset != (<PipeSource>pipe).taken:
        return fail_system(c.failure, offset, ESPIPE)
    if (<PipeSource>pipe).has_backlog:
        got = take_backlog(c, parts)
        if got:
            return got
    while not is_set(&(<PipeSource>pipe).cancelled):
        paused = suspend_gil(c)
        got = read_pipe_within((<PipeSource>pipe).fd, parts.data, min(parts.size, MAX_READ), 50)
        restore_gil(c, paused)
        if got >= 0:
            (<PipeSource>pipe).taken = offset + got
            return got if got else report_end(c, offset)
        if got == -EAGAIN and paused != NULL:
            got = -EINTR  # the signal may have gone to another thread
        if got != -EAGAIN and retry_after(c, offset, <int>-got) < 0:
            return -1
    return fail(c.failure, CANCELLED, offset, "%s", "")


cdef i64 take_backlog(Cursor* c, Span* part) noexcept with gil:
    """Read from the bytes that the Python stream had buffered before its descriptor was used."""
    cdef PipeSource pipe = <PipeSource>c.source.owner
    cdef size_t size
    try:
        if pipe.backlog is None:
            pipe.backlog = pipe.stream.read1(1 << 24)
        size = min(part.size, <size_t>len(pipe.backlog))
        memcpy(part.data, <const char*>pipe.backlog, size)
        pipe.backlog = pipe.backlog[size:]
    except BaseException as error:
        return fail_with(c.failure, pipe.taken, error)
    pipe.has_backlog = len(pipe.backlog) > 0
    pipe.taken += size
    return size


cdef int report_end(Cursor* c, i64 offset) noexcept with gil:
    """Tell the PipeSource that its pipe has ended. Return 0, or -1 if it raises."""
    try:
        (<object>c.source.owner).reached_end()
    except BaseException as error:
        return fail_with(c.failure, offset, error)
    return 0


cdef class PipeSource(ByteSource):
    """Reads a stream's descriptor without the GIL, after what the stream has buffered."""

    cdef readonly object stream
    cdef int fd
    cdef i64 taken  # how many bytes have been read
    cdef bytes backlog
    cdef bint has_backlog
    cdef bint cancelled

    def __init__(self, stream):
        self.stream, self.fd, self.has_backlog = stream, stream.fileno(), hasattr(stream, "read1")
        self.native.read, self.native.quick = read_pipe, True

    def reached_end(self):
        """Called when the pipe ends, so that a subclass can report a failed command."""

    def cancel(self):
        set_flag(&self.cancelled, True)
