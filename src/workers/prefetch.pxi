# Decodes records ahead of their consumer, and hands them over in order.

# Short records that are copied into an ark as they are, many at a time, with no object for each.

@cython.final
cdef class StoredRun:
    """`data` is `count` whole records of an ark, with `size` bytes of objects among them."""

    cdef Buffer records
    cdef Buffer spans  # for each, where its key starts and where its object does
    cdef readonly i64 count
    cdef readonly i64 size

    def __dealloc__(self):
        release(&self.records)
        release(&self.spans)

    cdef int add(self, Line key, const uint8_t* stored, size_t size) except -1:
        cdef size_t span[2]
        span[0] = self.records.size
        append_or_raise(&self.records, key.at, key.end - key.at)
        append_or_raise(&self.records, b" ", 1)
        span[1] = self.records.size
        append_or_raise(&self.records, stored, size)
        self.count += 1
        self.size += size
        return append_or_raise(&self.spans, span, sizeof(span))

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.records.data, self.records.size, True, flags)

    @property
    def data(self):
        return memoryview(self)

    def block_records(self):
        """Return the records as a block archive takes them."""
        cdef const size_t* span = <const size_t*>self.spans.data
        cdef const char* data = <const char*>self.records.data
        cdef size_t end
        cdef i64 i
        found = []
        for i in range(self.count):
            end = span[2] if i + 1 < self.count else self.records.size
            found.append(BlockRecord(data[span[0]:span[1] - 1], data[span[1]:end], None))
            span += 2
        return found

    def scp_lines(self, str archive not None, i64 offset):
        """Return the lines that list the records, once they are written at `offset`."""
        cdef Buffer lines = Buffer(NULL, 0, 0)
        cdef const size_t* span = <const size_t*>self.spans.data
        cdef char tail[24]
        cdef bytes path = encoded(archive)
        try:
            for _ in range(self.count):
                append_or_raise(&lines, self.records.data + span[0], span[1] - span[0])
                append_or_raise(&lines, <const char*>path, len(path))
                append_or_raise(&lines, tail,
                                snprintf(tail, sizeof(tail), ":%lld\n", offset + <i64>span[1]))
                span += 2
            return text_of(lines.data, lines.size)
        finally:
            release(&lines)


cdef inline bint joins_a_run(const Header* h, const uint8_t* stored, Line key) noexcept nogil:
    """The rest needs a look from the encoder, or is long enough to pay for an object."""
    return (h.kind == STORED and h.stored_kind <= INT_VECTOR and h.layout == VERBATIM
            and not h.missized and 32 < h.rows < LARGE_READ // 4 and stored[0] == 0
            and is_sound_key(key))


# Decodes records ahead of a consumer into a ring, from which they leave in order.

cdef enum:
    RING = 4096
    WAKE_AT_BYTES = 2 << 20  # waking the consumer for each record costs more than a small one


cdef struct Job:
    Header header
    Plan plan
    Memory memory
    Buffer key
    void* name  # of its file, where a scan goes through several
    void* outcome  # from Python: a (key, value) pair or an exception
    i64 charged
    bint done


cdef i64 weight_of(value) noexcept:
    """About how much memory a value takes."""
    cdef i64 total = 0
    if isinstance(value, tuple):
        for part in value[:2]:
            total += weight_of(part)
        return total
    if isinstance(value, Stored):
        return len(value.data)
    if isinstance(value, list):
        return SMALL_READ * (len(value) + 1)  # about what a frame of Python objects takes
    return value.nbytes if isinstance(value, np.ndarray) else SMALL_READ


cdef class Prefetcher(WorkerPool):
    """An iterator that can be read on after a record's error. Subclasses supply the records."""

    cdef Job* ring
    cdef Pipeline pipeline
    cdef i64 claimed
    cdef i64 delivered
    cdef i64 total  # MAX_OFFSET until the end is known
    cdef i64 held
    cdef i64 max_bytes
    cdef int queueing  # workers that wait for an earlier record
    cdef bint impatient
    cdef bint consuming
    cdef public bint in_runs  # give short stored records as one StoredRun, under the first's key

    def __cinit__(self):
        self.ring = <Job*>calloc(RING, sizeof(Job))
        if self.ring == NULL:
            raise MemoryError()
        self.total = MAX_OFFSET

    def __dealloc__(self):
        cdef i64 number
        for number in range(min(self.claimed, RING) if self.ring != NULL else 0):
            give_back(&self.ring[number].memory)
            release(&self.ring[number].key)
            if self.ring[number].outcome != NULL:
                Py_DECREF(<object>self.ring[number].outcome)
        free(self.ring)

    cdef inline Job* job(self, i64 number) noexcept nogil:
        return &self.ring[number % RING]

    cdef bint charge(self, i64 number, i64 size) noexcept nogil:
        """Waits for room under `max_bytes`. The record that is due next never waits."""
        lock(&self.mutex)
        while self.held + size > self.max_bytes and number != self.delivered and not self.stopping:
            self.sleep()
        self.held += size
        self.job(number).charged += size
        unlock(&self.mutex)
        return self.goes_on()

    cdef void publish(self, i64 number) noexcept nogil:
        lock(&self.mutex)
        self.job(number).done = True
        cdef bint wake = self.job(self.delivered).done and (
            self.impatient or self.held >= WAKE_AT_BYTES or number - self.delivered > RING // 4)
        if self.queueing:
            wake_all(&self.for_workers)
        unlock(&self.mutex)
        if wake:
            wake_one(&self.for_consumer)

    cdef int decode(self, ArchiveReader* a, i64 number, const Request* request) noexcept nogil:
        """Fills the job whose header has been described."""
        cdef Job* job = self.job(number)
        if plan_read(a, &job.header, request, &self.pipeline.native, &job.plan) < 0:
            return -1
        cdef i64 size = bytes_in(&job.plan.shape)
        if not self.charge(number, size):
            return 0
        job.memory = take_memory(size)
        if job.memory.data == NULL:
            return fail_memory(&a.reader.failure)
        if produce(a, &job.header, &job.plan, job.memory.data) < 0:
            give_back(&job.memory)
            return -1
        return 0

    cdef i64 keep(self, i64 number, outcome) noexcept:
        """Returns the bytes to charge for it."""
        Py_INCREF(outcome)
        self.job(number).outcome = <void*>outcome
        return weight_of(outcome[1]) if isinstance(outcome, tuple) else SMALL_READ

    cdef tuple deliver(self, Job* job, i64 number, cnp.ndarray array):
        raise NotImplementedError

    cdef tuple take_run(self):
        """Returns None unless the record that is due can start one."""
        cdef StoredRun run = StoredRun.__new__(StoredRun)
        cdef Job* job
        cdef Line key
        cdef i64 number, end = self.delivered
        lock(&self.mutex)
        while end < self.claimed and self.job(end).done:
            end += 1
        unlock(&self.mutex)
        for number in range(self.delivered, end):
            job = self.job(number)
            key = Line(job.key.data, &job.key.data[job.key.size])
            if (job.outcome != NULL or run.size > WAKE_AT_BYTES // 4
                    or not joins_a_run(&job.header, job.memory.data, key)):
                break
            if not run.count:
                first_key = text_of(key.at, key.end - key.at)
            run.add(key, job.memory.data, job.header.rows)
            give_back(&job.memory)
            self.free_slot(job)
        return (first_key, run) if run.count else None

    cdef bint is_due(self) noexcept nogil:
        return self.job(self.delivered).done or self.delivered >= self.total

    cdef bint wait_until_due(self) except -1:
        """Returns False at the end."""
        cdef i64 microseconds = FIRST_WAIT_MICROSECONDS
        cdef bint due, ended
        self.check_usable()
        lock(&self.mutex)
        due, ended = self.is_due(), self.delivered >= self.total
        unlock(&self.mutex)
        while not due:
            with nogil:
                lock(&self.mutex)
                self.impatient = microseconds > FIRST_WAIT_MICROSECONDS
                if not self.is_due():
                    self.doze(microseconds)
                self.impatient = False
                due, ended = self.is_due(), self.delivered >= self.total
                unlock(&self.mutex)
            microseconds = min(4 * microseconds, <i64>SIGNAL_CHECK_MICROSECONDS)
            self.attend()
        self.check_usable()  # a stop makes everything due, filled or not
        return not ended

    cdef void free_slot(self, Job* job) noexcept nogil:
        lock(&self.mutex)
        self.held -= job.charged
        job.charged, job.done, job.outcome = 0, False, NULL
        self.delivered += 1
        cdef bint wake = self.sleepers and (not self.job(self.delivered).done or (
            self.held <= self.max_bytes // 4 * 3 and self.claimed - self.delivered < RING * 3 // 4))
        unlock(&self.mutex)
        if wake:
            wake_all(&self.for_workers)

    def __iter__(self):
        return self

    def __next__(self):
        cdef Job* job = NULL
        claim_iterator(&self.consuming)
        try:
            if not self.wait_until_due():
                raise StopIteration
            # The first record comes alone, since it shows whether the options act.
            run = self.take_run() if self.in_runs and self.delivered else None
            if run is not None:
                return run
            job = self.job(self.delivered)
            if job.outcome != NULL:
                outcome = <object>job.outcome
                Py_DECREF(outcome)
                if isinstance(outcome, BaseException):
                    raise outcome
                return outcome
            return self.deliver(job, self.delivered, adopt_memory(&job.memory, &job.plan.shape))
        finally:
            if job != NULL:
                self.free_slot(job)
            unclaim(&self.consuming)
