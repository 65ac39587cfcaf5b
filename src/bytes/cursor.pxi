# The cursor, which is the only way that bytes reach a parser, and the timing of its reads.

# How long reads wait, which decides how much each one fetches and how many are in flight.

cdef enum:
    SLOW_NANOSECONDS = 200_000  # more than a local disk takes
    COPY_NANOSECONDS_A_BYTE = 4  # at worst, into fresh pages
    SLOW_STREAK = 3  # so that a thread which lost its processor in a read does not count
    LONGEST_STREAK = 8
    AFTER_A_MISS = LONGEST_STREAK + 1
    LIKELY_MISS_NANOSECONDS = 2_000_000


cdef struct Latency:  # threads share it, and an update that is lost does no harm
    i64 streak
    i64 nanoseconds


cdef inline i64 wait_of(const Latency* latency) noexcept nogil:
    """How many nanoseconds a read waits, or 0 where that is not worth hiding."""
    return load_loosely(&latency.nanoseconds) if load_loosely(&latency.streak) >= SLOW_STREAK else 0


cdef inline void note_read(Latency* latency, i64 started, i64 size) noexcept nogil:
    cdef i64 elapsed = nanoseconds_now() - started, streak = load_loosely(&latency.streak)
    cdef i64 usual, waited = elapsed - COPY_NANOSECONDS_A_BYTE * size
    if waited > SLOW_NANOSECONDS:
        usual = load_loosely(&latency.nanoseconds) if streak else waited
        store_loosely(&latency.nanoseconds, usual + (waited - usual) // 4)
        store_loosely(&latency.streak, min(streak + 1, <i64>LONGEST_STREAK))
    elif streak and elapsed <= max(<i64>SLOW_NANOSECONDS, size // 2):
        store_loosely(&latency.streak, max(streak - 2, 0))


cdef inline void note_miss(Latency* latency, i64 elapsed) noexcept nogil:
    """One miss of a cache shows a wait, as it begins and ends: hits would break any streak."""
    store_loosely(&latency.nanoseconds, elapsed or <i64>LIKELY_MISS_NANOSECONDS)
    store_loosely(&latency.streak, AFTER_A_MISS)


cdef inline void note_hit(Latency* latency, i64 started, i64 size) noexcept nogil:
    if load_loosely(&latency.streak) == AFTER_A_MISS:
        store_loosely(&latency.streak, 0)
    note_read(latency, started, size)


# The one way that bytes reach a parser: a window over a source, whatever that is.
# Bytes are looked at only after `available` or `need` has vouched for them.

cdef enum:
    SMALL_READ = 256
    FIRST_READ = 4096
    LARGE_READ = 128 << 10
    MAX_KEY = 1 << 20
    END = -2  # from `peek`, where -1 is a failure

cdef i64 MAX_RECORD = <i64>1 << 36
cdef i64 MAX_OFFSET = <i64>1 << 62
cdef size_t MAX_READ = 1 << 30


cdef struct Cursor


cdef struct Source:
    # Reads at `offset`, waiting for no more than `needed` bytes, and returns how many came. The
    # second part is spare room, which a source may leave unused.
    i64 (*read)(Cursor* c, i64 offset, Span* parts, int count, size_t needed) noexcept nogil
    i64 (*measure)(Cursor* c) noexcept nogil  # the size now, since a file can grow
    # Fails if the bytes are no longer those first seen. Returns how often they may have changed.
    int (*confirm)(Cursor* c) noexcept nogil
    void* owner
    const uint8_t* memory  # where all the bytes lie in memory, they serve as the window
    i64 size  # -1 where unknown
    bint live  # looking past the record could wait for a writer
    bint shared  # many cursors may read it at once
    bint quick  # a read takes no GIL, and microseconds
    # NULL, unless only some reads are quick: whether those of these bytes would be.
    bint (*holds)(Cursor* c, i64 offset, i64 size) noexcept nogil


cdef struct Cursor:
    const uint8_t* data
    size_t at
    size_t filled
    i64 base  # the offset of data[0]
    i64 size  # -1 where unknown
    i64 keep  # where the size is unknown, the window keeps all from this offset on; or -1
    Buffer window
    size_t ahead  # how much to read beyond what is needed
    Source source
    uint64_t reads  # counts the calls of `source.read`
    Latency own_latency
    Latency* shared_latency  # a table's, in place of that; or NULL
    bint live
    bint holds_gil  # so let go of it around anything slow
    Failure* failure


cdef i64 keep_size(Cursor* c) noexcept nogil:
    return c.size


cdef int never_changes(Cursor* c) noexcept nogil:
    return 0


cdef inline void init_cursor(Cursor* c, Failure* failure) noexcept nogil:
    memset(c, 0, sizeof(Cursor))
    init_failure(failure)
    c.failure, c.ahead = failure, FIRST_READ


cdef inline void attach(Cursor* c, const Source* source) noexcept nogil:
    """Puts the cursor at the start of the source."""
    c.source, c.size, c.live, c.keep = source[0], source.size, source.live, -1
    drop_window(c, 0)
    if source.memory != NULL:
        c.data, c.filled = source.memory, source.size


cdef inline Latency* latency_of(Cursor* c) noexcept nogil:
    return &c.own_latency if c.shared_latency == NULL else c.shared_latency


cdef inline bint reads_wait(Cursor* c) noexcept nogil:
    """A store that is written in Python is taken to be far away before it has shown that."""
    return c.source.shared and (not c.source.quick or wait_of(latency_of(c)))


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
    elif c.source.memory != NULL:
        c.at = c.filled
    else:
        drop_window(c, offset)


cdef inline PyThreadState* pause(Cursor* c) noexcept nogil:
    if not c.holds_gil:
        return NULL
    c.holds_gil = False
    return release_gil()


cdef inline void resume(Cursor* c, PyThreadState* paused) noexcept nogil:
    if paused != NULL:
        take_gil(paused)
        c.holds_gil = True


cdef int refill(Cursor* c, size_t wanted) noexcept nogil:
    if c.source.memory != NULL:
        return 0
    cdef Span part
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
        part = Span(c.window.data + c.filled, room)
        c.reads += 1
        got = c.source.read(c, c.base + <i64>c.filled, &part, 1, missing)
        if got <= 0:
            return <int>got
        c.filled += got
    return 1


cdef inline int available(Cursor* c, size_t count) noexcept nogil:
    """1 if the next `count` bytes are in the window, 0 if the data ends first, else -1."""
    return 1 if buffered(c) >= count else refill(c, count)


cdef int fail_cut(Cursor* c, i64 count, i64 left) noexcept nogil:
    return fail(c.failure, CUT_SHORT, tell(c),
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
    cdef i64 size
    if <i64>buffered(c) >= count:
        return count
    if c.size < 0:
        if refill(c, count) < 0:
            return -1
        return min(count, <i64>buffered(c))
    if c.size - tell(c) < count:
        size = c.source.measure(c)
        if size < 0:
            return -1
        c.size = size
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
    cdef Span parts[2]
    if done:
        memcpy(out, here(c), done)
        c.at += done
    while done < count:
        if c.source.memory != NULL:
            return fail_cut(c, count - done, 0)
        drop_window(c, tell(c))
        if c.ahead and reserve(&c.window, c.ahead) < 0:
            return fail_memory(c.failure)
        c.data = c.window.data
        parts[0] = Span(out + done, count - done)
        parts[1] = Span(c.window.data, c.ahead)  # the next header can come with the same call
        c.reads += 1
        got = c.source.read(c, c.base, parts, 2 if c.ahead else 1, count - done)
        c.filled = max(got - <i64>(count - done), 0)
        got -= c.filled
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
