# The disk cache: a source that keeps a local copy of what it reads from a remote object.

# Each 64 MB of the copy is a *part*: a sparse file that has a check for each page, and then the
# pages. Readers take no lock, and use only pages that pass their check.

cdef enum:
    CACHE_PAGE = 4096
    PART_BYTES = 64 << 20
    CHECK_BYTES = 8
    CHECKS_A_PAGE = CACHE_PAGE // CHECK_BYTES
    PART_HEAD = PART_BYTES // CACHE_PAGE * CHECK_BYTES
    PAGES_A_CALL = 64  # so that they are checked while the processor still has them
    PART_PATH_ROOM = 4200
    WORTH_A_REQUEST = 64 << 10  # cached bytes between two gaps, which are then fetched apart

cdef i64 TOUCH_NANOSECONDS = 10_000_000_000


# One part's file.
cdef struct CacheFile:
    Descriptor descriptor
    i64 touched  # when this process last set the file's time


# The cached copy of one remote object.
cdef struct LocalCopy:
    const char* stem  # of the parts' paths
    i64 size
    i64 stamp  # a hash of the object's name and version; 0 until that is known
    CacheFile* parts


cdef inline i64 stamp_of(const LocalCopy* copy) noexcept nogil:
    return load_relaxed(&copy.stamp)


cdef inline i64 page_start(i64 offset) noexcept nogil:
    return offset - offset % CACHE_PAGE


cdef inline i64 page_end(const LocalCopy* copy, i64 offset) noexcept nogil:
    """Round an offset up to the end of a page. The object's last page may be short."""
    return min(page_start(offset + CACHE_PAGE - 1), copy.size)


cdef inline i64 part_end(i64 offset) noexcept nogil:
    return offset - offset % PART_BYTES + PART_BYTES


cdef inline i64 check_offset(i64 offset) noexcept nogil:
    """Return where a part's file has the check of the page at this offset of the object."""
    return offset % PART_BYTES // CACHE_PAGE * CHECK_BYTES


cdef inline uint64_t page_label(const LocalCopy* copy, i64 offset) noexcept nogil:
    """Return the label that ties a page's check to its offset and to the object's version.

    The check is the label with the page's CRC mixed into its low half.
    """
    cdef uint64_t mixed = <uint64_t>(offset // CACHE_PAGE) * 0x9E3779B97F4A7C15ULL
    return (<uint64_t>stamp_of(copy) ^ mixed) | 1ULL << 63


cdef inline bint is_labelled(const LocalCopy* copy, i64 offset, uint64_t check) noexcept nogil:
    """Return whether a check belongs to this page, without looking at the page's bytes."""
    return (check ^ page_label(copy, offset)) >> 32 == 0


cdef inline uint64_t page_check(const LocalCopy* copy, i64 offset,
                                const uint8_t* page) noexcept nogil:
    return page_label(copy, offset) ^ kf_crc32c(page, min(<i64>CACHE_PAGE, copy.size - offset))


cdef inline void name_part(const LocalCopy* copy, i64 offset, char* path) noexcept nogil:
    snprintf(path, PART_PATH_ROOM, "%s.%lld", copy.stem, offset // PART_BYTES)


cdef int borrow_part(LocalCopy* copy, i64 offset) noexcept nogil:
    """Return a descriptor for the part at this offset, or -1 if it has no file.

    Unless it is -1, `return_part` must follow.
    """
    cdef CacheFile* part = &copy.parts[offset // PART_BYTES]
    cdef char path[PART_PATH_ROOM]
    cdef int fd = borrow_descriptor(&part.descriptor)
    if fd >= 0:
        return fd
    name_part(copy, offset, path)
    fd = open_part(path)
    return -1 if fd < 0 else adopt_descriptor(&part.descriptor, fd)


cdef inline void return_part(LocalCopy* copy, i64 offset) noexcept nogil:
    return_descriptor(&copy.parts[offset // PART_BYTES].descriptor)


cdef void close_parts(LocalCopy* copy, i64 start, i64 end) noexcept nogil:
    """Close the idle descriptors of the parts between two offsets."""
    cdef i64 number
    lock(&files_lock)
    for number in range(start // PART_BYTES, (end + PART_BYTES - 1) // PART_BYTES):
        if copy.parts[number].descriptor.fd >= 0 and not copy.parts[number].descriptor.users:
            evict(&copy.parts[number].descriptor)
    unlock(&files_lock)


cdef inline i64 read_checks(int fd, i64 start, i64 end, uint64_t* checks) noexcept nogil:
    """Read the checks of the pages from `start`, a page boundary. Return how many came."""
    cdef Span span = Span(checks, (end - start + CACHE_PAGE - 1) // CACHE_PAGE * CHECK_BYTES)
    return max(read_descriptor(fd, check_offset(start), &span, 1), 0) // CHECK_BYTES


cdef inline i64 call_end(i64 start, i64 end) noexcept nogil:
    """Return where one system call that reads from `start` must stop."""
    return min(end, part_end(start), page_start(start) + PAGES_A_CALL * CACHE_PAGE)


cdef i64 first_gap_end(LocalCopy* copy, i64 start, i64 end) noexcept nogil:
    """Return where the first missing pages before `end` end, or `start` if none is missing.

    Gaps that lie close together count as one. Only the pages' labels are looked at.
    """
    cdef uint64_t checks[PAGES_A_CALL]
    cdef i64 stop, count, page, found = start, at = page_start(start)
    cdef int fd
    while at < end:
        stop, count = call_end(at, end), 0
        fd = borrow_part(copy, at)
        if fd >= 0:
            count = read_checks(fd, at, stop, checks)
            return_part(copy, at)
        else:
            stop = min(end, part_end(at))
        for page in range((stop - at + CACHE_PAGE - 1) // CACHE_PAGE):
            if page >= count or not is_labelled(copy, at + page * CACHE_PAGE, checks[page]):
                found = at + (page + 1) * CACHE_PAGE
            elif found > start and at + (page + 1) * CACHE_PAGE - found >= WORTH_A_REQUEST:
                return found
        at = stop
    return min(found, end)


cdef bint holds_other_version(LocalCopy* copy) noexcept nogil:
    """Return whether the first pages that the copy has are of another version of the object."""
    cdef uint64_t checks[CHECKS_A_PAGE]
    cdef i64 count, page, at = 0, step = CHECKS_A_PAGE * CACHE_PAGE
    cdef bint has_pages = False
    cdef int fd
    while at < copy.size and not has_pages:
        fd = borrow_part(copy, at)
        if fd < 0:
            at = part_end(at)
            continue
        count = read_checks(fd, at, at + step, checks)
        return_part(copy, at)
        for page in range(count):
            if is_labelled(copy, at + page * CACHE_PAGE, checks[page]):
                return False
            has_pages = has_pages or checks[page] != 0
        at += step
    return has_pages


cdef i64 read_pages(LocalCopy* copy, int fd, i64 start, i64 end, uint8_t* out) noexcept nogil:
    """Read and check as many pages as one system call may. Return where the valid bytes end.

    Whole pages go straight to `out`, and the partial ones at the edges go through the stack.
    """
    cdef uint64_t checks[PAGES_A_CALL]
    cdef uint8_t edges[2][CACHE_PAGE]
    cdef Span spans[3]
    cdef i64 first = page_start(start), at = first, number = 0
    cdef i64 count = read_checks(fd, first, end, checks)
    while number < count and is_labelled(copy, first + number * CACHE_PAGE, checks[number]):
        number += 1
    end = min(end, first + number * CACHE_PAGE)
    if end <= start:
        return start
    cdef i64 whole_start = page_end(copy, start), whole_end = max(page_start(end), whole_start)
    cdef i64 last = page_end(copy, end)
    cdef const uint8_t* page
    spans[0] = Span(&edges[0][0], whole_start - first)
    spans[1] = Span(out + min(whole_start, end) - start, whole_end - whole_start)
    spans[2] = Span(&edges[1][0], last - whole_end)
    if read_descriptor(fd, PART_HEAD + first % PART_BYTES, spans, 3) != last - first:
        return start
    while at < end:
        if whole_start <= at < whole_end:
            page = out + (at - start)
        else:
            page = &edges[1 if at >= whole_start else 0][0]
            memcpy(out + max(at - start, 0), page + max(start - at, 0),
                   min(at + CACHE_PAGE, end) - max(at, start))
        if page_check(copy, at, page) != checks[(at - first) // CACHE_PAGE]:
            return max(at, start)
        at += CACHE_PAGE
    return end


cdef i64 read_copy(LocalCopy* copy, i64 start, i64 end, uint8_t* out, i64 now) noexcept nogil:
    """Read up to the first page that is missing or damaged, and return where that is."""
    cdef i64 reached, at = start, stop = start
    cdef CacheFile* part
    cdef int fd
    while at == stop and at < end:
        fd = borrow_part(copy, at)
        if fd < 0:
            break
        part, stop = &copy.parts[at // PART_BYTES], call_end(at, end)
        if now - load_relaxed(&part.touched) > TOUCH_NANOSECONDS:  # its time says when it was used
            store_relaxed(&part.touched, now)
            touch_descriptor(fd)
        reached = read_pages(copy, fd, at, stop, out + (at - start))
        return_part(copy, at)
        at = reached
    return at


# The source reads the copy, and fetches and stores the pages that it lacks. Only that takes the
# GIL.

cdef enum:
    PAGES_A_WRITE = 256  # other writers wait meanwhile
    WRITE_SLACK = 4 * CACHE_PAGE  # for the checks, and the file system's own records
    LOCK_PATIENCE_NANOSECONDS = 2_000_000_000


cdef class CacheRoom:
    """The folder that copies are written to. A subclass gives two methods.

    `make_room(size)` returns whether that much more now fits, and `give_up(error_number)` hears of
    a write that failed. Nothing is written for `rest` seconds after either has gone wrong.
    """

    cdef bytes ledger
    cdef const char* c_ledger
    cdef readonly i64 bound
    cdef public double rest
    cdef i64 resting_until

    def __init__(self, str ledger not None, i64 bound, double rest):
        self.ledger, self.bound, self.rest = path_bytes(ledger), bound, rest
        self.c_ledger = self.ledger

    cdef int keep(self, LocalCopy* copy, i64 start, i64 end, const uint8_t* data,
                  Failure* failure) noexcept nogil:
        """Write whole pages to the copy, as far as there is room. Only a Python exception fails."""
        cdef uint64_t checks[PAGES_A_WRITE]
        cdef char path[PART_PATH_ROOM]
        cdef i64 number, count, size, growth, at = start
        cdef i64 most = min(<i64>PAGES_A_WRITE, max(self.bound // (16 * CACHE_PAGE), 1))
        cdef int status, tries = 0
        while at < end and nanoseconds_now() >= load_relaxed(&self.resting_until):
            size = min(end, part_end(at), at + most * CACHE_PAGE) - at
            count = (size + CACHE_PAGE - 1) // CACHE_PAGE
            for number in range(count):
                checks[number] = page_check(copy, at + number * CACHE_PAGE,
                                            data + (at - start) + number * CACHE_PAGE)
            name_part(copy, at, path)
            growth = count * CACHE_PAGE + WRITE_SLACK
            status = patch_part(
                self.c_ledger, path, Patch(&data[at - start], PART_HEAD + at % PART_BYTES, size),
                Patch(&checks[0], check_offset(at), count * CHECK_BYTES), growth, self.bound,
                LOCK_PATIENCE_NANOSECONDS)
            tries += 1
            if status == 0 or tries > 3:  # others keep taking the room that was made
                at, tries = at + size, 0
            elif self.recover(status, growth, failure) < 0:
                return -1
        return 0

    cdef int recover(self, int status, i64 growth, Failure* failure) noexcept with gil:
        """After a failed write, ask the subclass for room, or stop writing for a while."""
        try:
            if nanoseconds_now() < load_relaxed(&self.resting_until):
                return 0
            if status != NO_ROOM or not self.make_room(growth):
                store_relaxed(&self.resting_until, nanoseconds_now() + <i64>(self.rest * 1e9))
            if status < 0:
                self.give_up(-status)
        except BaseException as error:
            return fail_with(failure, -1, error)
        return 0


cdef int learn_stamp(Cursor* c, bint asking) noexcept with gil:
    """Ask the subclass for the object's version. With `asking`, it may make a request."""
    cdef CachedSource source = <CachedSource>c.source.owner
    try:
        source.take_stamp(source.stamp(asking))
    except BaseException as error:
        return fail_with(c.failure, -1, error)
    return 0


cdef int fetch_pages(Cursor* c, i64 start, i64 end, uint8_t* out) noexcept nogil:
    """Fetch the pages around these bytes in one remote read, and add them to the copy."""
    cdef void* source = c.source.owner
    cdef LocalCopy* copy = &(<CachedSource>source).copy
    cdef i64 first = page_start(start), last = page_end(copy, end), started = nanoseconds_now()
    cdef uint8_t* pages = <uint8_t*>malloc(last - first)
    cdef Cursor far
    if pages == NULL:
        return fail_memory(c.failure)
    init_cursor(&far, c.failure)
    attach(&far, &(<CachedSource>source).inner.native)
    far.ahead = 0
    seek(&far, first)
    note_miss(latency_of(c), 0)
    cdef int status = read_into(&far, pages, last - first)
    note_miss(latency_of(c), nanoseconds_now() - started)
    if status == 0 and not stamp_of(copy):
        status = learn_stamp(c, False)
    if status == 0:
        memcpy(out, pages + (start - first), end - start)
    if status == 0 and stamp_of(copy):
        status = (<CachedSource>source).room.keep(copy, first, last, pages, c.failure)
        close_parts(copy, first, last)  # they may be files that have been removed since
    free(pages)
    return status


cdef i64 read_or_fetch(Cursor* c, i64 start, i64 end, i64 needed_end, uint8_t* out) noexcept nogil:
    """Read from the copy, and fetch what it lacks. Return how many bytes came, or -1.

    It fills one gap, and stops at the next. The bytes from `needed_end` to `end` are read-ahead,
    which is not always worth a request.
    """
    cdef LocalCopy* copy = &(<CachedSource>c.source.owner).copy
    cdef i64 now = nanoseconds_now(), gap = start, gap_end = end, reached = end
    if not stamp_of(copy) and borrow_part(copy, start) >= 0:  # else the fetch tells the version
        return_part(copy, start)
        if learn_stamp(c, True) < 0:
            return -1
    if stamp_of(copy):
        gap = read_copy(copy, start, end, out, now)
        # What is merely read ahead is worth a request only if a neighbour's page is all there is.
        if gap >= needed_end and (c.source.quick or end - gap <= CACHE_PAGE
                                  or gap - start > 2 * CACHE_PAGE):
            note_hit(latency_of(c), now, gap - start)
            return gap - start
        gap_end = min(max(first_gap_end(copy, gap, end), page_end(copy, gap + 1)), end)
        reached = read_copy(copy, gap_end, end, out + (gap_end - start), now)
        if reached < min(gap_end + WORTH_A_REQUEST, end):  # pages are damaged, or have just gone
            gap_end = reached = end
    return -1 if fetch_pages(c, gap, gap_end, out + (gap - start)) < 0 else reached - start


cdef i64 read_cached(Cursor* c, i64 offset, Span* parts, int count, size_t needed) noexcept nogil:
    """Serve as `Source.read` for a cached object."""
    cdef i64 size = min(<i64>min(parts.size, MAX_READ), c.source.size - offset)
    if size <= 0 or offset < 0:
        return 0
    cdef PyThreadState* paused = suspend_gil(c)
    size = read_or_fetch(c, offset, offset + size, offset + max(min(<i64>needed, size), 1),
                         <uint8_t*>parts.data)
    restore_gil(c, paused)
    return size


cdef bint is_in_cache(Cursor* c, i64 offset, i64 size) noexcept nogil:
    """Serve as `Source.is_cached`."""
    cdef LocalCopy* copy = &(<CachedSource>c.source.owner).copy
    return (stamp_of(copy) != 0 and 0 <= offset < copy.size and size > 0
            and first_gap_end(copy, offset, min(offset + size, copy.size)) == offset)


@cython.no_gc_clear
cdef class CachedSource(ByteSource):
    """A source that caches `inner` on local disk, in files whose paths start with `stem`.

    `inner` must be shared and have a size. A subclass gives `stamp(asking)`: a hash of the object's
    name and version, or 0 if the version is unknown. With `asking`, it may make a request for that.
    It also gives `discard()`, which removes the copy's files, and `forget`.
    """

    cdef readonly ByteSource inner
    cdef CacheRoom room
    cdef DescriptorLimit limit
    cdef bytes stem
    cdef LocalCopy copy

    def __init__(self, ByteSource inner not None, CacheRoom room not None, str stem not None,
                 DescriptorLimit limit not None):
        cdef i64 number, size = inner.native.size
        if size < 0 or not inner.native.shared or self.copy.parts != NULL:
            raise ValueError("a cache is put once around a shared source of known size")
        self.inner, self.room, self.limit, self.stem = inner, room, limit, path_bytes(stem)
        self.copy.parts = <CacheFile*>calloc(size // PART_BYTES + 1, sizeof(CacheFile))
        if self.copy.parts == NULL:
            raise MemoryError()
        for number in range(size // PART_BYTES + 1):
            self.copy.parts[number].descriptor.fd = -1
            self.copy.parts[number].descriptor.budget = &limit.budget
        self.copy.stem, self.copy.size = self.stem, size
        self.native = Source(read_cached, fixed_size, never_changes, <void*>self, NULL, size, False,
                             True, False, is_in_cache, forget_in_python)
        self.take_stamp(self.stamp(False))

    cdef int take_stamp(self, i64 stamp) except -1:
        """Note the object's version, and remove a copy of any other, which nobody can use."""
        cdef bint is_stale
        if not stamp or stamp_of(&self.copy):  # another thread may have learned it meanwhile
            return 0
        store_relaxed(&self.copy.stamp, stamp)
        with nogil:
            is_stale = holds_other_version(&self.copy)
        if is_stale:
            self.discard()
            store_relaxed(&self.room.resting_until, 0)
        close_parts(&self.copy, 0, self.copy.size)
        return 0

    def __dealloc__(self):
        close_parts(&self.copy, 0, self.copy.size)
        free(self.copy.parts)

    @property
    def identity(self):
        return self.inner.identity

    @property
    def modified(self):
        return self.inner.modified

    def keep_start(self, const uint8_t[::1] data not None):
        """Keep the object's first bytes, which came by another way."""
        cdef Failure failure
        cdef i64 size = data.shape[0]
        cdef int status = 0
        init_failure(&failure)
        size = self.copy.size if size >= self.copy.size else page_start(size)
        with nogil:
            if stamp_of(&self.copy) and first_gap_end(&self.copy, 0, size):
                status = self.room.keep(&self.copy, 0, size, &data[0], &failure)
        if status < 0:
            raise exception_of(&failure, None)

    def cancel(self):
        self.inner.cancel()

    def close(self):
        close_parts(&self.copy, 0, self.copy.size)
        self.inner.close()
