# `ByteStream`, a cursor as Python sees it. Lists, and formats written in Python, read through it.

@cython.final
cdef class ByteStream:
    """A position in a ByteSource, or in bytes. One thread reads it at a time; any may close it.

    `name` is for messages, and `path` is set where the source is a file with a name. Closing the
    stream closes the source, unless it is `borrowed`.
    """

    cdef Cursor cursor
    cdef Failure failure
    cdef readonly ByteSource source
    cdef readonly str name
    cdef readonly str path
    cdef public object origin  # the `Name` that it was opened from, if any
    cdef bint borrowed
    cdef bint busy
    cdef bint closed
    cdef size_t last_thread  # to read it; that thread may use the window even after `leave`

    def __cinit__(self, source, str name=None, str path=None, bint borrowed=False):
        init_cursor(&self.cursor, &self.failure)
        self.source = source if isinstance(source, ByteSource) else MemorySource(source)
        self.name, self.path, self.borrowed = name, path, borrowed
        attach(&self.cursor, &self.source.native)
        seek(&self.cursor, self.source.position())

    def __dealloc__(self):
        clear_failure(&self.failure)
        release(&self.cursor.window)

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, traceback):
        if isinstance(error, FormatError):  # a cache must not keep what may have caused it
            self.source.forget(0, tell(&self.cursor) + <i64>buffered(&self.cursor))
        self.close()

    def close(self):
        if is_set(&self.closed):
            return
        if not try_mark_busy(&self.busy):
            # Another thread is reading. The source closes once that has dropped it.
            self.source.cancel()
            return
        set_flag(&self.closed, True)  # and it stays busy
        if self.last_thread == thread_number():
            release(&self.cursor.window)
            drop_window(&self.cursor, tell(&self.cursor))
        if not self.borrowed:
            self.source.close()

    cdef inline Cursor* enter(self) except NULL:
        """Reserve the stream for this thread, and return its cursor. `leave` must follow."""
        if not try_mark_busy(&self.busy):
            raise ValueError(f"{self.name} is " + ("closed" if is_set(&self.closed) else
                                                   "being read by another thread"))
        self.cursor.holds_gil, self.last_thread = True, thread_number()
        self.cursor.failure = &self.failure
        return &self.cursor

    cdef inline i64 leave(self, i64 status) except -1:
        """Undo `enter`. Return `status`, or raise the cursor's failure if that is -1."""
        try:
            if status == -1:
                raise exception_of(&self.failure, self.name)
            return status
        finally:
            mark_idle(&self.busy)

    @property
    def size(self):
        return self.cursor.size if self.cursor.size >= 0 else None

    @property
    def live(self):
        return self.cursor.live

    def tell(self):
        return tell(&self.cursor)

    cpdef seek(self, i64 offset):
        if not 0 <= offset <= MAX_OFFSET:
            raise FormatError(f"the offset {offset} is impossible", self.name)
        seek(self.enter(), offset)
        self.cursor.keep = -1
        self.leave(0)

    def forget(self, i64 start):
        """Drop the bytes from `start` to here from any cache, and return whether there is one."""
        cdef Cursor* c = self.enter()
        return bool(self.leave(fetch_again(c, start if start < tell(c) else 0, tell(c))))

    def starts_with(self, bytes prefix not None):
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

    def read_rest(self):
        if self.cursor.size >= 0:
            return self.take(max(self.cursor.size - tell(&self.cursor), 0))
        parts = [self.read_some(1 << 20)]
        while parts[len(parts) - 1]:
            parts.append(self.read_some(1 << 20))
        return b"".join(parts)

    cpdef require(self, i64 count):
        """Raise unless `count` more bytes exist. Call it before allocating for them."""
        self.leave(require(self.enter(), count))

    cpdef bytes take(self, i64 count):
        """Read exactly `count` bytes."""
        self.require(count)
        data = PyBytes_FromStringAndSize(NULL, count)
        self.leave(read_into(self.enter(), <uint8_t*>PyBytes_AS_STRING(data), count))
        return data

    def take_into(self, uint8_t[::1] out not None):
        """Read exactly as many bytes as fill `out`."""
        if out.shape[0]:
            self.leave(read_into(self.enter(), &out[0], out.shape[0]))


def crc32c(const uint8_t[::1] data not None):
    cdef uint32_t checksum
    if data.shape[0] < LARGE_READ:
        return kf_crc32c(&data[0], data.shape[0])
    with nogil:
        checksum = kf_crc32c(&data[0], data.shape[0])
    return checksum
