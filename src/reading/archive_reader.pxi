# One thread's state for reading records, and the steps from a header to an array.

# Where reads wait, a pool has many more threads than it may use processors. They take turns here.

cdef struct Gate:
    Mutex mutex
    Condition opened
    int free  # processors
    i64 crowded  # whether there are more threads than that


cdef inline bint is_crowded(const Gate* gate) noexcept nogil:
    return gate != NULL and load_loosely(&gate.crowded)


cdef void enter_gate(Gate* gate) noexcept nogil:
    """Whoever is inside waits for nothing, so this always returns."""
    lock(&gate.mutex)
    while not gate.free:
        wait_on(&gate.opened, &gate.mutex)
    gate.free -= 1
    unlock(&gate.mutex)


cdef void leave_gate(Gate* gate) noexcept nogil:
    lock(&gate.mutex)
    gate.free += 1
    unlock(&gate.mutex)
    wake_one(&gate.opened)


# What one thread needs to read either native format, and the steps from a header to an array.

cdef enum:
    WORTH_A_WAIT = 1 << 20  # where reads wait, this much more costs less than a second one
    LONGEST_QUICK_READ = 4 << 20  # beyond this, the second copy costs more than a call saves
    LONGEST_SLOW_READ = 64 << 20


cdef struct Overlay:  # a stretch in memory, which stands in for a source while it can
    Source under
    const uint8_t* data
    i64 start
    i64 end
    int changes


cdef struct ArchiveReader:
    Reader reader
    Block block
    bint in_blocks
    i64 last_size  # of the record before, as a guess at the next
    i64 likely_size  # of this one, or 0
    i64 wanted_rows  # of this one, or -1 for all
    i64 read_since  # where the records that this worker has claimed start
    i64 read_until  # and where they end, or 0
    bint met_latency  # in the last record's table, which may be gone
    Overlay overlay
    Gate* gate  # a worker's
    uint64_t reads_vouched  # the input's reads that are known to be of the right bytes
    Line stored_key  # that stood in front of the record, or else empty
    i64 changes_before  # `changes_in_all_files` when it did
    StageWork work
    Cursor cursor  # the input, unless that is a ByteStream's
    const void* entered  # the table's archive that `cursor` is on
    File whole_file  # or the file that it has opened for one record


cdef struct Plan:  # what reading a described record will give
    Selection stored  # the part that `fill` writes, or that the stages start from
    Selection chosen  # the part of the last stage's output that is wanted
    bint staged
    Shape shape


cdef inline void init_archive_reader(ArchiveReader* a) noexcept nogil:
    """For memory that is all zeros."""
    init_cursor(&a.cursor, &a.reader.failure)
    a.reader.input = &a.cursor
    a.wanted_rows = a.block.offset = a.block.segment_start = a.whole_file.descriptor.fd = -1


cdef void free_archive_reader(ArchiveReader* a) noexcept:
    clear_failure(&a.reader.failure)
    free_reader(&a.reader)
    free_block(&a.block)
    release(&a.cursor.window)
    free_stage_work(&a.work)


cdef inline void read_from(ArchiveReader* a, const Source* source) noexcept nogil:
    attach(&a.cursor, source)
    a.block.offset, a.entered, a.stored_key = -1, NULL, Line(NULL, NULL)


cdef inline int describe_next(ArchiveReader* a, Header* h) noexcept nogil:
    """Returns 1 with the key in `a.reader.key`, or 0 at the end of the archive."""
    if a.in_blocks:
        return describe_next_in_arkz(&a.reader, &a.block, h)
    a.changes_before = load_loosely(&changes_in_all_files)
    cdef int status = describe_next_in_ark(&a.reader, h)
    a.stored_key = Line(a.reader.key.data, a.reader.key.data + a.reader.key.size)
    return status


cdef inline int describe_at(ArchiveReader* a, Header* h, i64 address) noexcept nogil:
    if a.in_blocks:
        return describe_in_arkz(&a.reader, &a.block, h, address)
    return describe_in_ark(&a.reader, h, address)


cdef inline i64 stored_size(const ArchiveReader* a, const Header* h) noexcept nogil:
    """How much of the file must be read for this record."""
    return a.block.end - a.block.offset if a.in_blocks else h.end - h.start


cdef inline void pass_record(ArchiveReader* a, const Header* h) noexcept nogil:
    """Moves to the next record, reading ahead only while records are small."""
    cdef Cursor* c = a.reader.input
    if not a.in_blocks:
        seek(c, h.end)
    if reads_wait(c):
        c.ahead = min(max(2 * wait_of(latency_of(c)), WORTH_A_WAIT), 8 * WORTH_A_WAIT)
    elif stored_size(a, h) > LARGE_READ // 4 and not h.text:
        c.ahead = SMALL_READ
    elif c.ahead < LARGE_READ:
        c.ahead = max(2 * c.ahead, <size_t>SMALL_READ)


cdef inline bint is_copied(const Reader* r, const Header* h) noexcept nogil:
    """Text arrays are better kept parsed, and a whole-file integer vector fits no archive."""
    return not ((h.text and is_array(h) and h.kind != SPARSE_MATRIX)
                or (h.kind == INT_VECTOR and h.encoding == WORDS and r.standalone)
                or (r.settings.decode_audio and h.kind in (WAVE, SOUND_FILE))
                or (r.settings.decode_floats and (h.kind <= VECTOR or (
                    h.kind == NPY and is_float_type(h.type)))))


cdef int plan_part(ArchiveReader* a, const Header* h, const Request* request,
                   const NativeStages* stages, Plan* plan) noexcept nogil:
    """An scp's range and a segment come first, then the stages, then the caller's slices."""
    cdef Failure* failure = &a.reader.failure
    cdef int ndim = h.ndim
    if narrow_to_record(&request.range, rate_of(h), &ndim, &plan.stored, failure) < 0:
        return -1
    plan.shape = shape_of(h, &plan.stored)
    plan.shape.ndim = ndim
    a.work.holds_gil = a.reader.input.holds_gil
    if describe_stages(&a.work, stages, &plan.shape, failure) < 0:
        return -1
    plan.staged = a.work.count > 0
    plan.chosen = everything(plan.shape.rows, plan.shape.cols)
    cdef Selection* last = &plan.chosen if plan.staged else &plan.stored
    if narrow_to_slices(request.slices, plan.shape.ndim, last, failure) < 0:
        return -1
    plan.shape.rows, plan.shape.cols = last.rows.count, last.cols.count
    return 0


cdef inline int plan_read(ArchiveReader* a, Header* h, const Request* request,
                          const NativeStages* stages, Plan* plan) noexcept nogil:
    """Values that Python decodes are planned whole here, and cut by `finish`."""
    cdef Reader* r = &a.reader
    cdef bint partial = asks_for_part(request)
    if r.settings.copying and not partial and is_copied(r, h):
        h.stored_kind, h.swap = h.kind, False
        h.frame_size = h.cols * h.stored_width if h.kind == WAVE else 1
        set_bytes(h, STORED, h.start, h.end - h.start)
    plan.stored, plan.staged = everything(h.rows, h.cols), False
    plan.shape = shape_of(h, &plan.stored)
    if (partial or stages.count) and is_array(h) and plan_part(a, h, request, stages, plan) < 0:
        r.failure.offset = h.address
        return -1
    return 0


cdef int run_stages(ArchiveReader* a, const Header* h, const Plan* plan,
                    uint8_t* out) noexcept nogil:
    """Reads only the rows that the chosen ones depend on."""
    cdef Selection needed = plan.stored
    cdef uint8_t* values = lay_out_steps(&a.work, &plan.chosen, out)
    if values == NULL:
        return fail_memory(&a.reader.failure)
    needed.rows.start += a.work.steps[0].held.first * needed.rows.step
    needed.rows.count = a.work.steps[0].held.count
    if fill(&a.reader, h, &needed, values) < 0:
        return -1
    if apply_steps(&a.work, values, &plan.chosen, out) < 0:
        a.reader.failure.offset = h.address
        return -1
    return 0


cdef int find_key_again(ArchiveReader* a, const Header* h) noexcept nogil:
    """The file was touched while this record was read, and its sample may have missed a change."""
    cdef Cursor* c = a.reader.input
    cdef size_t size = a.stored_key.end - a.stored_key.at
    if size == 0:
        return 0
    drop_window(c, max(h.address - <i64>size - 1, 0))
    if available(c, size + 1) < 0:
        return -1
    if memmem(here(c), min(buffered(c), size + 1), a.stored_key.at, size) == NULL:
        return fail(c.failure, MALFORMED, -1, "the file was rewritten while it was being read")
    return 0


cdef inline int confirm_reads(ArchiveReader* a, const Header* h) noexcept nogil:
    """A file that is rewritten between two reads gives one record's key and another's values.

    In a block archive the checksums tie them together.
    """
    cdef Cursor* c = a.reader.input
    if a.in_blocks or c.reads == a.reads_vouched:
        return 0
    cdef int changes = c.source.confirm(c)
    if changes < 0 or (changes and a.changes_before != load_loosely(&changes_in_all_files)
                       and find_key_again(a, h) < 0):
        a.reader.failure.offset = h.address
        return -1
    a.reads_vouched = c.reads
    return 0


cdef inline bint has_all_bytes(const ArchiveReader* a, const Header* h) noexcept nogil:
    cdef const Cursor* c = a.reader.input
    cdef i64 start = a.block.payload if a.in_blocks else h.body
    cdef i64 end = a.block.end if a.in_blocks else h.end
    if c.source.owner == &a.overlay:
        return end <= a.overlay.end
    return c.base <= start and end <= c.base + <i64>c.filled


cdef inline int produce(ArchiveReader* a, const Header* h, const Plan* plan,
                        uint8_t* out) noexcept nogil:
    """Writes what this reader has just planned to `out`, and moves past the record."""
    cdef PyThreadState* paused
    cdef int status
    cdef bint in_turn = is_crowded(a.gate) and not a.cursor.holds_gil and has_all_bytes(a, h)
    if in_turn:
        enter_gate(a.gate)
    if plan.staged and bytes_in(&plan.shape):
        paused = pause(a.reader.input) if bytes_in(&plan.shape) > LARGE_READ // 4 else NULL
        status = run_stages(a, h, plan, out)
        resume(a.reader.input, paused)
    else:
        status = 0 if plan.staged else fill(&a.reader, h, &plan.stored, out)
    if in_turn:
        leave_gate(a.gate)
    if status < 0 or confirm_reads(a, h) < 0:
        return -1
    pass_record(a, h)
    return 0


# Readers that are kept between lookups, so that their buffers are allocated once for many records.

cdef enum:
    SHELF_PLACES = 32  # threads beyond these share a place, and allocate when they find it empty


@cython.final
cdef class Scratch:
    """Owns an ArchiveReader."""

    cdef ArchiveReader state

    def __cinit__(self):
        init_archive_reader(&self.state)

    def __dealloc__(self):
        free_archive_reader(&self.state)


cdef struct ShelfPlace:
    void* scratch  # or NULL
    uint8_t apart[56]  # so that each thread has a cache line to itself


cdef struct Shelf:  # a spare Scratch for each thread
    ShelfPlace places[SHELF_PLACES]


cdef inline void** own_place(Shelf* shelf) noexcept:
    return &shelf.places[thread_number() % SHELF_PLACES].scratch


cdef inline Scratch take_scratch(Shelf* shelf):
    cdef void* spare = exchange(own_place(shelf), NULL)
    if spare == NULL:
        return Scratch.__new__(Scratch)
    cdef Scratch scratch = <Scratch>spare
    Py_DECREF(scratch)
    return scratch


cdef inline void shelve_scratch(Shelf* shelf, Scratch scratch) noexcept:
    Py_INCREF(scratch)
    Py_XDECREF(<PyObject*>exchange(own_place(shelf), <void*>scratch))


cdef void clear_shelf(Shelf* shelf) noexcept:
    cdef int i
    for i in range(SHELF_PLACES):
        Py_XDECREF(<PyObject*>exchange(&shelf.places[i].scratch, NULL))
