# The cursor, which is the only way that bytes reach a parser, and the timing of its reads.

# Every read is timed. Where reads are slow, as on a network, each one fetches more, and the pools
# start more threads. Threads hide latency without a second, asynchronous reader, so one read path
# serves every store, and a local disk starts no extra thread.

cdef enum:
    SLOW_NANOSECONDS = 200_000  # more than a local disk takes
    COPY_NANOSECONDS_A_BYTE = 4  # at worst, into fresh pages
    SLOW_STREAK = 3  # so that a thread which lost its processor in a read does not count
    LONGEST_STREAK = 8
    AFTER_A_MISS = LONGEST_STREAK + 1  # the streak that a cache miss leaves
    LIKELY_MISS_NANOSECONDS = 2_000_000


# How slow recent reads were. Threads share it without a lock, since a lost update does no harm.
cdef struct Latency:
    i64 streak  # goes up with each slow read, and down with each fast one
    i64 nanoseconds  # a moving average of the slow reads' waits


cdef inline i64 slow_latency(const Latency* latency) noexcept nogil:
    """Return how many nanoseconds a read waits, or 0 if reads are fast."""
    return load_relaxed(&latency.nanoseconds) if load_relaxed(&latency.streak) >= SLOW_STREAK else 0


cdef inline void note_read(Latency* latency, i64 started, i64 size) noexcept nogil:
    """Update the latency with a read of `size` bytes that has just ended."""
    cdef i64 elapsed = nanoseconds_now() - started, streak = load_relaxed(&latency.streak)
    cdef i64 usual, waited = elapsed - COPY_NANOSECONDS_A_BYTE * size
    if waited > SLOW_NANOSECONDS:
        usual = load_relaxed(&latency.nanoseconds) if streak else waited
        store_relaxed(&latency.nanoseconds, usual + (waited - usual) // 4)
        store_relaxed(&latency.streak, min(streak + 1, <i64>LONGEST_STREAK))
    elif streak and elapsed <= max(<i64>SLOW_NANOSECONDS, size // 2):
        store_relaxed(&latency.streak, max(streak - 2, 0))


cdef inline void note_miss(Latency* latency, i64 elapsed) noexcept nogil:
    """Mark reads as slow because of one cache miss. `elapsed` is 0 until the fetch has ended.

    Counting a streak would not work, since the hits between the misses would break it.
    """
    store_relaxed(&latency.nanoseconds, elapsed or <i64>LIKELY_MISS_NANOSECONDS)
    store_relaxed(&latency.streak, AFTER_A_MISS)


cdef inline void note_hit(Latency* latency, i64 started, i64 size) noexcept nogil:
    """Update the latency with a read that the cache served."""
    if load_relaxed(&latency.streak) == AFTER_A_MISS:
        store_relaxed(&latency.streak, 0)
    note_read(latency, started, size)


# A cursor is a position in a source, with a window of buffered bytes around it. Bytes are looked at
# only after `available` or `need` has vouched for them.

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


# Where a cursor gets its bytes from: a file, memory, a pipe or a Python object.
cdef struct Source:
    # Reads at `offset` into one or two parts, and returns how many bytes came, or -1. It waits for
    # no more than `needed` bytes. The second part is spare room, which a source may leave unused.
    i64 (*read)(Cursor* c, i64 offset, Span* parts, int count, size_t needed) noexcept nogil
    i64 (*measure)(Cursor* c) noexcept nogil  # the size now, since a file can grow
    # Fails if the file was replaced or rewritten. Otherwise it returns how often the file has been
    # modified in ways that the check may have missed.
    int (*confirm)(Cursor* c) noexcept nogil
    void* owner  # the state that these functions work on
    const uint8_t* memory  # all the bytes, which then serve as the window; or NULL
    i64 size  # -1 where unknown
    bint live  # looking past the record could wait for a writer
    bint shared  # many cursors may read it at once
    bint quick  # a read takes no GIL, and microseconds
    # Returns whether a cache has these bytes, so that reading them is quick. NULL without a cache.
    bint (*is_cached)(Cursor* c, i64 offset, i64 size) noexcept nogil
    # Drops these bytes from a cache, and returns whether there is one. It may be NULL.
    bint (*forget)(Cursor* c, i64 start, i64 end) noexcept nogil


cdef struct Cursor:
    const uint8_t* data  # the window
    size_t at  # the position within the window
    size_t filled  # how many bytes the window has
    i64 base  # the offset of data[0]
    i64 size  # -1 where unknown
    i64 keep  # where the size is unknown, the window keeps all from this offset on; or -1
    Buffer window  # the memory behind `data`, unless the source is in memory
    size_t ahead  # how much to read beyond what is needed
    Source source
    uint64_t reads  # counts the calls of `source.read`
    Latency own_latency
    Latency* shared_latency  # a table's, which is used instead; or NULL
    bint live
    bint holds_gil  # set by a caller that has the GIL, so that `suspend_gil` releases it
    Failure* failure


cdef i64 fixed_size(Cursor* c) noexcept nogil:
    """Serve as `Source.measure` for a source that cannot grow."""
    return c.size


cdef int never_changes(Cursor* c) noexcept nogil:
    """Serve as `Source.confirm` for a source that cannot be rewritten."""
    return 0


cdef inline void init_cursor(Cursor* c, Failure* failure) noexcept nogil:
    memset(c, 0, sizeof(Cursor))
    init_failure(failure)
    c.failure, c.ahead = failure, FIRST_READ


cdef inline void attach(Cursor* c, const Source* source) noexcept nogil:
    """Put the cursor at the start of the source."""
    c.source, c.size, c.live, c.keep = source[0], source.size, source.live, -1
    drop_window(c, 0)
    if source.memory != NULL:
        c.data, c.filled = source.memory, source.size


cdef inline Latency* latency_of(Cursor* c) noexcept nogil:
    return &c.own_latency if c.shared_latency == NULL else c.shared_latency


cdef inline bint reads_are_slow(Cursor* c) noexcept nogil:
    """Return whether each read waits long enough to be worth fetching more with it.

    A source that is written in Python counts as slow before any read has been timed.
    """
    return c.source.shared and (not c.source.quick or slow_latency(latency_of(c)))


cdef inline i64 tell(const Cursor* c) noexcept nogil:
    return c.base + <i64>c.at


cdef inline const uint8_t* here(const Cursor* c) noexcept nogil:
    """Return a pointer to the byte at the cursor."""
    return c.data + c.at


cdef inline size_t buffered(const Cursor* c) noexcept nogil:
    """Return how many bytes after the cursor are in the window."""
    return c.filled - c.at


cdef inline void drop_window(Cursor* c, i64 offset) noexcept nogil:
    """Forget the buffered bytes, and move to `offset`."""
    c.base = offset
    c.at = c.filled = 0


cdef inline void seek(Cursor* c, i64 offset) noexcept nogil:
    """Move to `offset`, keeping the window if that is within it."""
    if c.base <= offset <= c.base + <i64>c.filled:
        c.at = offset - c.base
    elif c.source.memory != NULL:
        c.at = c.filled
    else:
        drop_window(c, offset)


cdef bint fetch_again(Cursor* c, i64 start, i64 end) noexcept nogil:
    """Drop bytes that failed their checksum from the source's cache, and go back to their start.

    Return False if it has none, since reading them again would then give the same.
    """
    if c.source.forget == NULL or not c.source.forget(c, start, end):
        return False
    drop_window(c, start)
    return True


cdef inline PyThreadState* suspend_gil(Cursor* c) noexcept nogil:
    """Release the GIL before something slow, if this thread has it. `restore_gil` must follow."""
    if not c.holds_gil:
        return NULL
    c.holds_gil = False
    return release_gil()


cdef inline void restore_gil(Cursor* c, PyThreadState* paused) noexcept nogil:
    if paused != NULL:
        take_gil(paused)
        c.holds_gil = True


cdef int refill(Cursor* c, size_t wanted) noexcept nogil:
    """Read until the window has `wanted` bytes after the cursor. Return what `available` does."""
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
        # The window grows only as far as bytes exist or have arrived, whatever a header says.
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
    """Buffer the next `count` bytes. Return 1, 0 if the data ends first, or -1 for a failure."""
    return 1 if buffered(c) >= count else refill(c, count)


cdef int fail_cut(Cursor* c, i64 count, i64 left) noexcept nogil:
    return fail(c.failure, CUT_SHORT, tell(c),
                "cut short: %lld bytes are needed at offset %lld, but only %lld follow",
                count, tell(c), max(left, 0))


cdef inline int need(Cursor* c, size_t count) noexcept nogil:
    """Buffer the next `count` bytes, and fail if the data ends first. Return 0 or -1."""
    cdef int status = available(c, count)
    if status > 0:
        return 0
    return -1 if status < 0 else fail_cut(c, count, buffered(c))


cdef inline int peek(Cursor* c, size_t distance) noexcept nogil:
    """Return the byte that is `distance` ahead, END if there is none, or -1 for a failure."""
    cdef int status = available(c, distance + 1)
    if status > 0:
        return c.data[c.at + distance]
    return -1 if status < 0 else END


cdef inline int peek_nowait(Cursor* c) noexcept nogil:
    """Like `peek` at the next byte, but return END rather than wait for a writer."""
    return END if c.live and not buffered(c) else peek(c, 0)


cdef int starts_with(Cursor* c, const char* prefix, size_t size) noexcept nogil:
    """Return 1 if the next bytes are `prefix`, 0 if they are not, or -1.

    It looks a byte at a time, so it waits on a pipe only while the prefix still matches.
    """
    cdef size_t i
    cdef int byte
    for i in range(size):
        byte = peek(c, i)
        if byte != <uint8_t>prefix[i]:
            return -1 if byte == -1 else 0
    return 1


cdef inline i64 bytes_present(Cursor* c, i64 count) noexcept nogil:
    """Return how many of the next `count` bytes exist, or -1.

    Where the source's size is unknown, they are buffered to find out.
    """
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
    """Fail unless `count` more bytes exist. Call it before allocating by a header's sizes."""
    if count > MAX_RECORD:
        return fail(c.failure, MALFORMED, tell(c),
                    "the header claims %lld bytes, over the limit of 64 GiB for a record", count)
    cdef i64 present = bytes_present(c, count)
    if present == count:
        return 0
    return -1 if present < 0 else fail_cut(c, count, present)


cdef inline int skip(Cursor* c, i64 count) noexcept nogil:
    if require(c, count) < 0:
        return -1
    seek(c, tell(c) + count)
    return 0


cdef int read_into(Cursor* c, uint8_t* out, size_t count) noexcept nogil:
    """Read exactly `count` bytes into `out`. What is not buffered goes straight there."""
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
    """Buffer the rest of the line, and return its length up to the first CR or LF, or -1."""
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
    """Move past a CR, an LF or both."""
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
    """Move past white space, and return what `peek` gives for the byte after it."""
    cdef int byte = peek(c, 0)
    while kf_is_space(byte) and (across_lines or not is_line_end(byte)):
        c.at += 1
        byte = peek(c, 0)
    return byte


cdef inline const uint8_t* printable_end(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """Find the first space or control byte, looking at eight bytes at a time."""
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
