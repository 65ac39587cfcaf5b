# Fetches more than a header with one read, where that saves calls or waits.

# How much a record's first read fetches.

cdef inline i64 byte_offset(i64 address, bint in_blocks) noexcept nogil:
    return address >> (SLOT_BITS if in_blocks else 0)


cdef inline bint wants_most(const ArchiveReader* a, const Place* place) noexcept nogil:
    if place.location.range.axes or place.location.range.segment.times != NULL:
        return False
    return a.wanted_rows < 0 or (place.listed != NULL and place.listed.ndim
                                 and 2 * a.wanted_rows >= place.listed.rows)


cdef inline bint goes_straight_to_its_array(const ArchiveReader* a,
                                            const Listed* listed) noexcept nogil:
    """A worker on a local disk reads plain numbers apart from their header, and saves a copy."""
    return (a.gate != NULL and not a.in_blocks and listed.ndim
            and listed.stored_size >= listed.rows * listed.cols * type_width(listed.type))


cdef inline void look_in_cache(ArchiveReader* a, const Place* place) noexcept nogil:
    """A record that a cache holds is read as from a local file, and any other as from afar."""
    cdef Cursor* c = &a.cursor
    if c.source.holds != NULL:
        c.source.quick = c.source.holds(c, byte_offset(place.location.offset, a.in_blocks),
                                        a.likely_size)


cdef inline void choose_read_ahead(ArchiveReader* a, const Place* place) noexcept nogil:
    """A record of known size is got in one read. Any other is taken to be like the last."""
    cdef i64 offset = byte_offset(place.location.offset, a.in_blocks)
    cdef i64 size = 0 if place.listed == NULL else place.listed.stored_size
    a.met_latency = reads_wait(&a.cursor)
    if a.met_latency:
        a.cursor.ahead = far_read_ahead(a, place, offset)
    elif offset < 0:
        a.cursor.ahead = FIRST_READ
    elif (4 * FIRST_READ < size <= LONGEST_QUICK_READ and not a.reader.header_only
          and wants_most(a, place) and not goes_straight_to_its_array(a, place.listed)):
        a.cursor.ahead = size
    elif offset != a.block.offset and not (a.entered != NULL
                                           and 0 <= offset - tell(&a.cursor) <= FIRST_READ):
        size = size or a.last_size + (SMALL_READ if a.in_blocks else 32)
        a.cursor.ahead = SMALL_READ if size > 4 * FIRST_READ else max(size, SMALL_READ)


cdef i64 far_read_ahead(const ArchiveReader* a, const Place* place, i64 offset) noexcept nogil:
    cdef i64 size = a.cursor.size if offset < 0 else a.likely_size
    if a.read_since <= offset < a.read_until:
        return a.read_until - offset
    if a.reader.header_only:
        return FIRST_READ
    if a.gate == NULL and 0 < tell(&a.cursor) <= offset <= tell(&a.cursor) + FIRST_READ:
        return min(max(size, WORTH_A_WAIT), LONGEST_SLOW_READ)  # the records come in order
    if size <= 0:
        size = max(a.last_size + a.last_size // 2, LARGE_READ)
    if size <= WORTH_A_WAIT or wants_most(a, place):  # dozens of workers may each hold this much
        return min(size, LONGEST_SLOW_READ if a.gate == NULL else LONGEST_QUICK_READ) + SMALL_READ
    return FIRST_READ


# Stretches of archives that are fetched whole, ahead of the reads of the records in them.

cdef enum StretchState:
    UNFETCHED
    FETCHING
    FETCHED  # without memory if that failed, so each record's own read reports it


cdef struct Stretch:
    i64 archive
    i64 start
    i64 end
    Memory memory
    int changes  # as the file's source counted them once it had been read
    StretchState state


cdef i64 read_in_stretch(Cursor* c, i64 offset, Span* parts, int count,
                         size_t needed) noexcept nogil:
    cdef Overlay* overlay = <Overlay*>c.source.owner
    cdef i64 size = min(<i64>parts.size, overlay.end - offset)
    if offset >= overlay.start and size > 0:
        memcpy(parts.data, overlay.data + (offset - overlay.start), size)
        return size
    c.source, overlay.data = overlay.under, NULL  # the record reaches beyond it
    return c.source.read(c, offset, parts, count, needed)


cdef int confirm_stretch(Cursor* c) noexcept nogil:
    return (<Overlay*>c.source.owner).changes


@cython.final
cdef class Stretches:
    """`spans` has each one's archive, start and end, sorted. Whoever first needs one fetches it."""

    cdef Stretch* stretches
    cdef i64 count
    cdef Mutex mutex
    cdef Condition fetched

    def __cinit__(self, const i64[:, ::1] spans not None):
        cdef Py_ssize_t i
        if spans.shape[1] != 3:
            raise ValueError("a stretch is three numbers")
        init_mutex(&self.mutex, NULL)
        init_condition(&self.fetched, NULL)
        self.stretches = <Stretch*>calloc(spans.shape[0] + 1, sizeof(Stretch))
        if self.stretches == NULL:
            raise MemoryError()
        self.count = spans.shape[0]
        for i in range(self.count):
            if not 0 <= spans[i, 1] < spans[i, 2] <= spans[i, 1] + LONGEST_SLOW_READ:
                raise ValueError("a stretch is empty or too long")
            self.stretches[i].archive = spans[i, 0]
            self.stretches[i].start, self.stretches[i].end = spans[i, 1], spans[i, 2]

    def __dealloc__(self):
        cdef i64 i
        for i in range(self.count):
            give_back(&self.stretches[i].memory)
        free(self.stretches)

    cdef Stretch* around(self, i64 archive, i64 offset) noexcept nogil:
        cdef i64 middle, low = 0, high = self.count
        cdef Stretch* found
        while low < high:
            middle = (low + high) // 2
            found = &self.stretches[middle]
            if found.archive < archive or (found.archive == archive and found.start <= offset):
                low = middle + 1
            else:
                high = middle
        found = &self.stretches[max(low - 1, 0)]
        return found if low and found.archive == archive and offset < found.end else NULL

    cdef bint claim(self, Stretch* stretch, bint waiting) noexcept nogil:
        """Returns whether the caller is to fetch it. With `waiting`, no one else is at it then."""
        lock(&self.mutex)
        while waiting and stretch.state == FETCHING:
            wait_on(&self.fetched, &self.mutex)
        cdef bint mine = stretch.state == UNFETCHED
        if mine:
            stretch.state = FETCHING
        unlock(&self.mutex)
        return mine

    cdef void fetch(self, Cursor* c, Stretch* stretch) noexcept nogil:
        """Follows a claim. `c` is on the stretch's archive, or NULL if that cannot be read."""
        cdef i64 size = 0 if c == NULL else min(stretch.end, c.size) - stretch.start
        cdef Memory memory = take_memory(size) if size > 0 else Memory(NULL, -1)
        cdef size_t ahead
        if memory.data != NULL:
            ahead, c.ahead = c.ahead, 0
            seek(c, stretch.start)
            stretch.changes = -1 if read_into(c, memory.data, size) < 0 else c.source.confirm(c)
            c.ahead = ahead
            if stretch.changes < 0:
                give_back(&memory)
        lock(&self.mutex)
        stretch.memory, stretch.state = memory, FETCHED
        unlock(&self.mutex)
        wake_all(&self.fetched)

    cdef void lay_over(self, ArchiveReader* a, const Place* place) noexcept nogil:
        """`a` has entered the record's archive. Its reads now come from the record's stretch."""
        cdef Cursor* c = &a.cursor
        cdef Stretch* stretch = self.around(place.archive,
                                            byte_offset(place.location.offset, a.in_blocks))
        if stretch == NULL:
            return
        cdef PyThreadState* paused = pause(c)
        if self.claim(stretch, True):
            self.fetch(c, stretch)
            forget_failure(c.failure)
        resume(c, paused)
        if stretch.memory.data == NULL:
            return
        a.overlay = Overlay(c.source, stretch.memory.data, stretch.start,
                            min(stretch.end, c.size), stretch.changes)
        cdef Source source = Source(read_in_stretch, keep_size, confirm_stretch, &a.overlay, NULL,
                                    c.size, False, False, True, NULL)
        read_from(a, &source)
        a.met_latency = False
        c.ahead = min(max(a.likely_size, 0) + SMALL_READ, FIRST_READ)
