# The one way that bytes reach a parser: a window over a file, a pipe, a stream or memory.
# Bytes are looked at only after `available` or `need` has vouched for them.

cdef enum:
    SMALL_READ = 256
    FIRST_READ = 4096
    LARGE_READ = 128 << 10
    MAX_KEY = 1 << 20
    END = -2  # from `peek`, where -1 is a failure

KEY_LIMIT = MAX_KEY
cdef i64 MAX_RECORD = <i64>1 << 36
cdef i64 MAX_OFFSET = <i64>1 << 62


cdef struct Cursor:
    const uint8_t* data
    size_t at
    size_t filled
    i64 base  # the offset of data[0]
    i64 size  # -1 where unknown
    i64 keep  # where the size is unknown, the window keeps all from this offset on; or -1
    Buffer window
    size_t ahead  # how much to read beyond what is needed
    # Reads up to `room` bytes at `offset`, waiting for no more than `needed`. NULL for memory.
    i64 (*pull)(Cursor* c, i64 offset, uint8_t* out, size_t needed, size_t room) noexcept nogil
    int fd
    i64 piped  # how much a pipe has given
    void* context
    bint live  # looking past the record could wait for a writer
    bint holds_gil  # so let go of it around anything slow
    const int* cancelled
    Failure* failure


cdef inline i64 tell(const Cursor* c) noexcept nogil:
    return c.base + <i64>c.at


cdef inline const uint8_t* here(const Cursor* c) noexcept nogil:
    return c.data + c.at


cdef inline size_t buffered(const Cursor* c) noexcept nogil:
    return c.filled - c.at


cdef inline void drop_window(Cursor* c, i64 offset) noexcept nogil:
    c.base = offset
    c.at = c.filled = 0


cdef inline void seek(Cursor* c, i64 offset) noexcept nogil:
    if c.base <= offset <= c.base + <i64>c.filled:
        c.at = offset - c.base
    elif c.pull == NULL:
        c.at = c.filled
    else:
        drop_window(c, offset)


cdef inline PyThreadState* pause(Cursor* c) noexcept nogil:
    if not c.holds_gil:
        return NULL
    c.holds_gil = False
    return PyEval_SaveThread()


cdef inline void resume(Cursor* c, PyThreadState* paused) noexcept nogil:
    if paused != NULL:
        PyEval_RestoreThread(paused)
        c.holds_gil = True


cdef int retry_after(Cursor* c, i64 offset, int error_number) noexcept nogil:
    """Fails unless a signal caused the error, and its Python handler raised nothing."""
    if error_number != EINTR:
        return fail_system(c.failure, offset, error_number)
    with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            return fail_with(c.failure, offset, error)
    return 0


cdef i64 read_file(Cursor* c, i64 offset, iovec* parts, int count) noexcept nogil:
    cdef PyThreadState* paused
    cdef i64 got
    cdef int error_number
    while True:
        paused = pause(c)
        if count == 1:
            got = unistd.pread(c.fd, parts.iov_base, parts.iov_len, offset)
        else:
            got = preadv(c.fd, parts, count, offset)
        error_number = errno
        resume(c, paused)
        if got >= 0 or retry_after(c, offset, error_number) < 0:
            return got


cdef i64 pull_file(Cursor* c, i64 offset, uint8_t* out, size_t needed, size_t room) noexcept nogil:
    cdef iovec part = iovec(out, min(room, <size_t>1 << 30))
    return read_file(c, offset, &part, 1)


cdef i64 read_pipe(Cursor* c, i64 offset, uint8_t* out, size_t room) noexcept nogil:
    cdef pollfd watch = pollfd(c.fd, POLLIN, 0)
    cdef PyThreadState* paused
    cdef i64 got
    cdef int error_number, ready
    if offset != c.piped:
        return fail_system(c.failure, offset, ESPIPE)
    while not c.cancelled[0]:
        paused = pause(c)
        ready = poll(&watch, 1, 50)
        got = unistd.read(c.fd, out, min(room, <size_t>1 << 30)) if ready > 0 else -1
        error_number = errno if ready else EINTR if paused != NULL else EAGAIN
        resume(c, paused)
        if got >= 0:
            c.piped += got
            return got
        if error_number != EAGAIN and retry_after(c, offset, error_number) < 0:
            return -1
    return fail(c.failure, CANCELLED, offset, "%s", "")


cdef inline void point_at_file(Cursor* c, int fd, i64 size) noexcept nogil:
    c.pull = pull_file
    c.fd = fd
    c.size = size
    c.keep = -1
    c.live = False
    drop_window(c, 0)


cdef int refill(Cursor* c, size_t wanted) noexcept nogil:
    if c.pull == NULL:
        return 0
    cdef size_t missing, room, spent = c.at
    cdef i64 got
    if c.size < 0 and c.keep >= c.base:
        spent = min(spent, <size_t>(c.keep - c.base))
    if spent:
        memmove(c.window.data, c.window.data + spent, c.filled - spent)
        c.base += spent
        c.at -= spent
        c.filled -= spent
    while buffered(c) < wanted:
        # Memory follows the bytes that exist or have arrived, never a header's claim.
        missing = min(wanted - buffered(c), max(
            <size_t>max(c.size - c.base - <i64>c.filled, 0), c.filled, <size_t>LARGE_READ))
        room = missing + (LARGE_READ if c.live else c.ahead)
        if reserve(&c.window, c.filled + room) < 0:
            return fail_memory(c.failure)
        c.data = c.window.data
        got = c.pull(c, c.base + <i64>c.filled, c.window.data + c.filled, missing, room)
        if got <= 0:
            return <int>got
        c.filled += got
    return 1


cdef inline int available(Cursor* c, size_t count) noexcept nogil:
    """1 if the next `count` bytes are in the window, 0 if the data ends first, else -1."""
    return 1 if buffered(c) >= count else refill(c, count)


cdef int fail_cut(Cursor* c, i64 count, i64 left) noexcept nogil:
    return fail(c.failure, MALFORMED, tell(c),
                "cut short: %lld bytes are needed at offset %lld, but only %lld follow",
                count, tell(c), max(left, 0))


cdef inline int need(Cursor* c, size_t count) noexcept nogil:
    cdef int status = available(c, count)
    if status > 0:
        return 0
    return -1 if status < 0 else fail_cut(c, count, buffered(c))


cdef inline int peek(Cursor* c, size_t distance) noexcept nogil:
    cdef int status = available(c, distance + 1)
    if status > 0:
        return c.data[c.at + distance]
    return -1 if status < 0 else END


cdef inline int glance(Cursor* c) noexcept nogil:
    """Like `peek` at the next byte, but never waits for a writer."""
    return END if c.live and not buffered(c) else peek(c, 0)


cdef int starts_with(Cursor* c, const char* prefix, size_t size) noexcept nogil:
    """Looks a byte at a time, so it waits on a pipe only while the prefix still matches."""
    cdef size_t i
    cdef int byte
    for i in range(size):
        byte = peek(c, i)
        if byte != <uint8_t>prefix[i]:
            return -1 if byte == -1 else 0
    return 1


cdef inline i64 extent(Cursor* c, i64 count) noexcept nogil:
    """How many of the next `count` bytes exist. Where the size is unknown, that buffers them."""
    cdef Identity now
    if <i64>buffered(c) >= count:
        return count
    if c.size < 0:
        if refill(c, count) < 0:
            return -1
        return min(count, <i64>buffered(c))
    if c.size - tell(c) < count and c.pull == pull_file and identify(c.fd, NULL, &now) == 0:
        c.size = now.size  # it may have been appended to
    return max(0, min(count, c.size - tell(c)))


cdef inline int require(Cursor* c, i64 count) noexcept nogil:
    """Checks a header's claim before anything is sized by it."""
    if count > MAX_RECORD:
        return fail(c.failure, MALFORMED, tell(c),
                    "the header claims %lld bytes, over the limit of 64 GiB for a record", count)
    cdef i64 present = extent(c, count)
    if present == count:
        return 0
    return -1 if present < 0 else fail_cut(c, count, present)


cdef inline int skip(Cursor* c, i64 count) noexcept nogil:
    if require(c, count) < 0:
        return -1
    seek(c, tell(c) + count)
    return 0


cdef int read_into(Cursor* c, uint8_t* out, size_t count) noexcept nogil:
    """Copies what the window holds, and reads the rest straight into `out`."""
    cdef size_t done = min(count, buffered(c))
    cdef i64 got
    cdef iovec parts[2]
    if done:
        memcpy(out, here(c), done)
        c.at += done
    while done < count:
        if c.pull == NULL:
            return fail_cut(c, count - done, 0)
        drop_window(c, tell(c))
        if c.pull == pull_file and c.ahead and count - done < (1 << 30):
            # The next header comes with the same system call.
            if reserve(&c.window, c.ahead) < 0:
                return fail_memory(c.failure)
            c.data = c.window.data
            parts[0] = iovec(out + done, count - done)
            parts[1] = iovec(c.window.data, c.ahead)
            got = read_file(c, c.base, parts, 2)
            c.filled = max(got - <i64>(count - done), 0)
            got -= c.filled
        else:
            got = c.pull(c, c.base, out + done, count - done, count - done)
        if got <= 0:
            return -1 if got < 0 else fail_cut(c, count - done, 0)
        c.base += got
        done += got
    return 0


cdef i64 line_length(Cursor* c, i64 limit) noexcept nogil:
    """Buffers the rest of the line, and returns its length without the CR or LF."""
    cdef size_t length = 0, searched
    cdef const uint8_t* found
    cdef int status = 1
    while status:
        if length < buffered(c):
            searched = length
            found = <const uint8_t*>memchr(here(c) + searched, c'\n', buffered(c) - searched)
            length = buffered(c) if found == NULL else found - here(c)
            found = <const uint8_t*>memchr(here(c) + searched, c'\r', length - searched)
            if found != NULL:
                return found - here(c)
            if length < buffered(c):
                break
        if <i64>length > limit:
            return fail(c.failure, MALFORMED, tell(c), "a line is over %lld bytes long", limit)
        c.ahead = min(max(2 * c.ahead, <size_t>FIRST_READ), <size_t>LARGE_READ)
        status = available(c, length + 1)
        if status < 0:
            return -1
    return length


cdef inline int skip_line_end(Cursor* c) noexcept nogil:
    cdef int byte = peek(c, 0)
    if byte == c'\r':
        c.at += 1
        byte = peek(c, 0)
    if byte == c'\n':
        c.at += 1
    return -1 if byte == -1 else 0


cdef inline bint is_line_end(int byte) noexcept nogil:
    return byte == c'\n' or byte == c'\r'


cdef inline int skip_space(Cursor* c, bint across_lines) noexcept nogil:
    """Returns what `peek` gives for the first byte left."""
    cdef int byte = peek(c, 0)
    while kf_is_space(byte) and (across_lines or not is_line_end(byte)):
        c.at += 1
        byte = peek(c, 0)
    return byte


cdef inline const uint8_t* printable_end(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """The first space or control byte, looked for eight bytes at a time."""
    cdef uint64_t word
    while end - at >= 8:
        word = kf_load64(at)
        word = (word - 0x2121212121212121ULL) & ~word & 0x8080808080808080ULL
        if word:
            return at + trailing_zeros(word) // 8
        at += 8
    while at < end and at[0] > c' ':
        at += 1
    return at
