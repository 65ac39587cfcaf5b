# Fetches more than a header with one read, where that saves calls or waits.

cdef inline i64 byte_offset(i64 address, bint in_blocks) noexcept nogil:
    """Return the offset in the file that an address lies at: for an arkz, that of its block."""
    return address >> (SLOT_BITS if in_blocks else 0)


cdef inline bint wants_most(const ArchiveReader* a, const RecordRef* ref) noexcept nogil:
    """Return whether at least half of the record's rows are known to be wanted."""
    if ref.location.range.axes or ref.location.range.segment.times != NULL:
        return False
    return a.wanted_rows < 0 or (ref.listed != NULL and ref.listed.ndim
                                 and 2 * a.wanted_rows >= ref.listed.rows)


cdef inline bint goes_straight_to_its_array(const ArchiveReader* a,
                                            const ListedInfo* listed) noexcept nogil:
    """Return whether a worker can read the values straight into their array.

    Reading those with their header would save a system call, but cost a copy.
    """
    return (a.cpus != NULL and not a.in_blocks and listed.ndim
            and listed.stored_size >= listed.rows * listed.cols * type_width(listed.type))


cdef inline void look_in_cache(ArchiveReader* a, const RecordRef* ref) noexcept nogil:
    """Mark the source as quick for this record if the disk cache has it, and else as slow."""
    cdef Cursor* c = &a.cursor
    if c.source.is_cached != NULL:
        c.source.quick = c.source.is_cached(c, byte_offset(ref.location.offset, a.in_blocks),
                                            a.likely_size)


cdef inline void choose_read_ahead(ArchiveReader* a, const RecordRef* ref) noexcept nogil:
    """Set how much the record's first read fetches.

    A record of known size is fetched in one read. Any other is taken to be like the last.
    """
    cdef i64 offset = byte_offset(ref.location.offset, a.in_blocks)
    cdef i64 size = 0 if ref.listed == NULL else ref.listed.stored_size
    a.met_latency = reads_are_slow(&a.cursor)
    if a.met_latency:
        a.cursor.ahead = slow_read_ahead(a, ref, offset)
    elif offset < 0:
        a.cursor.ahead = FIRST_READ
    elif (4 * FIRST_READ < size <= LONGEST_QUICK_READ and not a.reader.header_only
          and wants_most(a, ref) and not goes_straight_to_its_array(a, ref.listed)):
        a.cursor.ahead = size
    elif offset != a.block.offset and not (a.entered != NULL
                                           and 0 <= offset - tell(&a.cursor) <= FIRST_READ):
        size = size or a.last_size + (SMALL_READ if a.in_blocks else 32)
        a.cursor.ahead = SMALL_READ if size > 4 * FIRST_READ else max(size, SMALL_READ)


cdef i64 slow_read_ahead(const ArchiveReader* a, const RecordRef* ref, i64 offset) noexcept nogil:
    """Return how much to fetch where reads are slow: the whole record, or a worker's group."""
    cdef i64 size = a.cursor.size if offset < 0 else a.likely_size
    if a.read_since <= offset < a.read_until:
        return a.read_until - offset
    if a.reader.header_only:
        return FIRST_READ
    if a.cpus == NULL and 0 < tell(&a.cursor) <= offset <= tell(&a.cursor) + FIRST_READ:
        return min(max(size, SLOW_READ_SIZE), LONGEST_SLOW_READ)  # the records come in order
    if size <= 0:
        size = max(a.last_size + a.last_size // 2, LARGE_READ)
    if size <= SLOW_READ_SIZE or wants_most(a, ref):  # dozens of workers may each hold this much
        return min(size, LONGEST_SLOW_READ if a.cpus == NULL else LONGEST_QUICK_READ) + SMALL_READ
    return FIRST_READ


# A *stretch* is a range of an archive that is fetched in one read, ahead of the records within it.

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
    """Serve as `Source.read` from a stretch, and go back to the file for bytes outside it."""
    cdef Overlay* overlay = <Overlay*>c.source.owner
    cdef i64 size = min(<i64>parts.size, overlay.end - offset)
    if offset >= overlay.start and size > 0:
        memcpy(parts.data, overlay.data + (offset - overlay.start), size)
        return size
    c.source, overlay.data = overlay.under, NULL  # the record reaches beyond it
    return c.source.read(c, offset, parts, count, needed)


cdef bint forget_stretch(Cursor* c, i64 start, i64 end) noexcept nogil:
    """Serve as `Source.forget`. Where there is a cache, this reader leaves its stretch for it."""
    cdef Overlay* overlay = <Overlay*>c.source.owner
    if overlay.under.is_cached == NULL:
        return False
    c.source, overlay.data = overlay.under, NULL
    return c.source.forget(c, start, end)


cdef int confirm_stretch(Cursor* c) noexcept nogil:
    return (<Overlay*>c.source.owner).changes


@cython.final
cdef class Stretches:
    """Some stretches of a table's archives. Whichever thread first needs one fetches it.

    `spans` has each one's archive, start and end, sorted.
    """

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
        """Return the stretch that includes this offset, or NULL."""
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

    cdef bint begin_fetch(self, Stretch* stretch, bint waiting) noexcept nogil:
        """Return True if the caller is the first, and so must `fetch` the stretch.

        With `waiting`, first wait for any other thread that is fetching it.
        """
        lock(&self.mutex)
        while waiting and stretch.state == FETCHING:
            wait_on(&self.fetched, &self.mutex)
        cdef bint mine = stretch.state == UNFETCHED
        if mine:
            stretch.state = FETCHING
        unlock(&self.mutex)
        return mine

    cdef void fetch(self, Cursor* c, Stretch* stretch) noexcept nogil:
        """Read a stretch into memory. `c` is on its archive, or NULL if that cannot be read."""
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

    cdef void redirect(self, ArchiveReader* a, const RecordRef* ref) noexcept nogil:
        """Make a reader that is on the record's archive read from its stretch, if it has one."""
        cdef Cursor* c = &a.cursor
        cdef Stretch* stretch = self.around(ref.archive,
                                            byte_offset(ref.location.offset, a.in_blocks))
        if stretch == NULL:
            return
        cdef PyThreadState* paused = suspend_gil(c)
        if self.begin_fetch(stretch, True):
            self.fetch(c, stretch)
            clear_failure_nogil(c.failure)
        restore_gil(c, paused)
        if stretch.memory.data == NULL:
            return
        a.overlay = Overlay(c.source, stretch.memory.data, stretch.start,
                            min(stretch.end, c.size), stretch.changes)
        cdef Source source = Source(read_in_stretch, fixed_size, confirm_stretch, &a.overlay, NULL,
                                    c.size, False, False, True, NULL, forget_stretch)
        read_from(a, &source)
        a.met_latency = False
        c.ahead = min(max(a.likely_size, 0) + SMALL_READ, FIRST_READ)
