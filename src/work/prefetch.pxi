# Decodes records ahead of a consumer into a ring, from which they leave in order.

cdef enum:
    RING = 4096
    WAKE_AT_BYTES = 2 << 20  # waking the consumer for each record costs more than a small one
    FIRST_WAIT_MICROSECONDS = 1000


cdef struct Job:
    Header header
    Selection selection
    Memory memory
    Buffer key
    void* outcome  # from Python: a (key, value) pair or an exception
    i64 charged
    bint done


cdef class Prefetcher(Crew):
    """An iterator that can be read on after a record's error. Subclasses supply the records."""

    cdef Job* ring
    cdef Options options
    cdef i64 claimed
    cdef i64 delivered
    cdef i64 total  # MAX_OFFSET until the end is known
    cdef i64 held
    cdef i64 max_bytes
    cdef int queueing  # workers that wait for an earlier record
    cdef bint impatient
    cdef bint consuming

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
        pthread_mutex_lock(&self.lock)
        while self.held + size > self.max_bytes and number != self.delivered and not self.stopping:
            self.sleep()
        self.held += size
        self.job(number).charged += size
        pthread_mutex_unlock(&self.lock)
        return not self.stopping

    cdef void publish(self, i64 number) noexcept nogil:
        pthread_mutex_lock(&self.lock)
        self.job(number).done = True
        cdef bint wake = self.job(self.delivered).done and (
            self.impatient or self.held >= WAKE_AT_BYTES or number - self.delivered > RING // 4)
        if self.queueing:
            pthread_cond_broadcast(&self.for_workers)
        pthread_mutex_unlock(&self.lock)
        if wake:
            pthread_cond_signal(&self.for_consumer)

    cdef int decode(self, Reader* r, i64 number, const Request* request) noexcept nogil:
        """Fills the job whose header has been described."""
        cdef Job* job = self.job(number)
        if select(r, &job.header, request, &job.selection) < 0:
            return -1
        cdef i64 size = selected_bytes(&job.header, &job.selection)
        if not self.charge(number, size):
            return 0
        job.memory = take_memory(size)
        if job.memory.data == NULL:
            return fail_memory(&r.failure)
        if fill(r, &job.header, &job.selection, job.memory.data) < 0:
            give_back(&job.memory)
            return -1
        pass_record(r, &job.header)
        return 0

    cdef i64 keep(self, i64 number, outcome) noexcept:
        """Returns the bytes to charge for it."""
        Py_INCREF(outcome)
        self.job(number).outcome = <void*>outcome
        value = outcome[1] if isinstance(outcome, tuple) else None
        if isinstance(value, tuple) and len(value) == 2:
            value = value[isinstance(value[0], int)]  # audio's samples, or a bundle's value
        if isinstance(value, Stored):
            return len(value.data)
        if isinstance(value, list):
            return SMALL_READ * (len(value) + 1)  # about what a frame of Python objects takes
        return value.nbytes if isinstance(value, np.ndarray) else SMALL_READ

    cdef tuple deliver(self, Job* job, i64 number, cnp.ndarray array):
        raise NotImplementedError

    cdef bint is_due(self) noexcept nogil:
        return self.job(self.delivered).done or self.delivered >= self.total

    cdef int wait_until_due(self) except -1:
        cdef i64 microseconds = FIRST_WAIT_MICROSECONDS
        cdef bint due
        self.check_usable()
        pthread_mutex_lock(&self.lock)
        due = self.is_due()
        pthread_mutex_unlock(&self.lock)
        while not due:
            with nogil:
                pthread_mutex_lock(&self.lock)
                self.impatient = microseconds > FIRST_WAIT_MICROSECONDS
                if not self.is_due():
                    self.doze(microseconds)
                self.impatient = False
                due = self.is_due()
                pthread_mutex_unlock(&self.lock)
            microseconds = SIGNAL_CHECK_MICROSECONDS
            PyErr_CheckSignals()
            self.check_usable()
        return 0

    cdef void free_slot(self, Job* job) noexcept nogil:
        pthread_mutex_lock(&self.lock)
        self.held -= job.charged
        job.charged, job.done, job.outcome = 0, False, NULL
        self.delivered += 1
        cdef bint wake = self.sleepers and (not self.job(self.delivered).done or (
            self.held <= self.max_bytes // 4 * 3 and self.claimed - self.delivered < RING * 3 // 4))
        pthread_mutex_unlock(&self.lock)
        if wake:
            pthread_cond_broadcast(&self.for_workers)

    def __iter__(self):
        return self

    def __next__(self):
        cdef cnp.npy_intp shape[2]
        cdef Job* job = NULL
        if self.consuming:
            raise ValueError("another thread is reading this iterator")
        self.consuming = True
        try:
            self.wait_until_due()
            if self.delivered >= self.total:
                raise StopIteration
            job = self.job(self.delivered)
            if job.outcome != NULL:
                outcome = <object>job.outcome
                Py_DECREF(outcome)
                if isinstance(outcome, BaseException):
                    raise outcome
                return outcome
            shape[0], shape[1] = job.selection.rows.count, job.selection.cols.count
            array = adopt_memory(&job.memory, job.header.ndim, shape, job.header.type)
            return self.deliver(job, self.delivered, array)
        finally:
            if job != NULL:
                self.free_slot(job)
            self.consuming = False


@cython.final
cdef class IndexPrefetcher(Prefetcher):
    """Reads a catalog's records at the given positions, or all of them for None."""

    cdef Catalog catalog
    cdef const i64[::1] positions
    cdef bint in_order

    def __init__(self, Catalog catalog not None, const i64[::1] positions, i64 max_bytes):
        cdef Py_ssize_t i
        catalog.check_open()
        self.catalog, self.options, self.max_bytes = catalog, catalog._options, max_bytes
        self.in_order = positions is None
        self.positions = positions
        self.total = count_strings(&catalog.index.keys) if self.in_order else positions.shape[0]
        for i in range(0 if self.in_order else self.total):
            catalog.checked(positions[i])

    cdef inline i64 position(self, i64 number) noexcept nogil:
        return number if self.in_order else self.positions[number]

    cdef bint step(self, Reader* r) noexcept nogil:
        cdef i64 number, first = self.claimed
        if first == self.total:
            return False
        self.claimed = min(first + run_length(r), self.total, self.delivered + RING)
        cdef i64 end = self.claimed
        if end == first:
            self.sleep()
            return True
        pthread_mutex_unlock(&self.lock)
        for number in range(first, end):
            if not self.stopping:
                self.read(r, number)
        pthread_mutex_lock(&self.lock)
        return True

    cdef void read(self, Reader* r, i64 number) noexcept nogil:
        cdef Place place
        cdef Request request
        place_at(&self.catalog.index, self.position(number), &place)
        request_range(&request, &place)
        r.settings = self.options.settings
        cdef int status = describe_place(&self.catalog.index, r, &place, &self.job(number).header)
        if status == 0:
            status = self.decode(r, number, &request)
        leave_place(r)
        if status:
            # Python reads the other formats, and meets any error again with its full context.
            r.failure.fault, r.last_size = NO_FAULT, 0
            if self.charge(number, 1) and self.take_turn(number, &place):
                self.charge(number, self.read_in_python(number))
        self.publish(number)

    cdef bint take_turn(self, i64 number, const Place* place) noexcept nogil:
        """Records of one compressed file are read in order, or it would be started over."""
        cdef Place other
        cdef i64 earlier = number - 1
        pthread_mutex_lock(&self.lock)
        while place.file != NULL and earlier >= self.delivered and not self.stopping:
            place_at(&self.catalog.index, self.position(earlier), &other)
            if other.file != place.file:
                earlier = earlier - 1 if number - earlier < MAX_RUN else -1
            elif self.job(earlier).done:
                break
            else:
                self.queueing += 1
                self.sleep()
                self.queueing -= 1
        pthread_mutex_unlock(&self.lock)
        return not self.stopping

    cdef i64 read_in_python(self, i64 number) noexcept with gil:
        cdef i64 position = self.position(number)
        try:
            outcome = self.catalog._key_at(position), self.catalog._read_at(position)
        except BaseException as error:
            outcome = error
        return self.keep(number, outcome)

    cdef tuple deliver(self, Job* job, i64 number, cnp.ndarray array):
        cdef Place place
        cdef Request request
        cdef i64 position = self.position(number)
        key = string_text(&self.catalog.index.keys, position)
        place_at(&self.catalog.index, position, &place)
        request_range(&request, &place)
        name = self.catalog.name_of(&place)
        return key, finish(array, &job.header, &request, self.options, name, key)


cdef class SerialPrefetcher(Prefetcher):
    """For sources that one worker at a time must advance."""

    cdef bint advancing

    cdef void advance(self, Reader* r, i64 number) noexcept nogil:
        """Must call `let_go` once, and publish the job unless the source ended."""

    cdef void let_go(self, i64 total) noexcept nogil:
        pthread_mutex_lock(&self.lock)
        self.advancing = False
        self.total = total
        if self.sleepers:
            pthread_cond_broadcast(&self.for_workers)
        pthread_mutex_unlock(&self.lock)

    cdef bint step(self, Reader* r) noexcept nogil:
        cdef i64 number = self.claimed
        if number >= self.total:
            return False
        if number == self.delivered + RING:
            self.sleep()
        elif self.advancing:
            return self.wait_for_turn()
        else:
            self.advancing = True
            self.claimed += 1
            pthread_mutex_unlock(&self.lock)
            self.advance(r, number)
            pthread_mutex_lock(&self.lock)
        return True

    cdef bint wait_for_turn(self) noexcept nogil:
        self.sleepers += 1
        pthread_cond_wait(&self.for_workers, &self.lock)
        self.sleepers -= 1
        return True


@cython.final
cdef class ScanPrefetcher(SerialPrefetcher):
    """Reads an archive in stored order. Large records of a file are decoded side by side."""

    cdef Source source

    def __init__(self, Records records not None, i64 max_bytes):
        self.source, self.options, self.max_bytes = records.source, records.options, max_bytes
        self.source.enter().holds_gil = False
        self.source.reader.settings = self.options.settings

    cdef void advance(self, Reader* r, i64 number) noexcept nogil:
        cdef Reader* scan = &self.source.reader
        cdef Job* job
        cdef int status
        while True:
            job = self.job(number)
            status = describe_next(scan, &job.header)
            job.key.size = 0
            if status and append(&job.key, scan.key.data, scan.key.size) < 0:
                status = fail_memory(&scan.failure)
            if status <= 0:
                break
            if is_worth_sharing(scan, &job.header):
                self.decode_alone(r, number)
                return
            if self.decode(scan, number, NULL) < 0:
                status = -1
                break
            self.publish(number)
            if not self.claim_next():
                self.let_go(MAX_OFFSET)
                return
            number += 1
        if status < 0:
            self.keep_failure(scan, number)
            self.publish(number)
        self.let_go(number + (status < 0))

    cdef bint claim_next(self) noexcept nogil:
        pthread_mutex_lock(&self.lock)
        cdef bint room = self.claimed < self.delivered + RING and not self.stopping
        self.claimed += room
        pthread_mutex_unlock(&self.lock)
        return room

    cdef void decode_alone(self, Reader* r, i64 number) noexcept nogil:
        cdef Header* h = &self.job(number).header
        share_record(&self.source.reader, h, r)
        self.let_go(MAX_OFFSET)
        if describe_at(r, h, h.address) < 0 or self.decode(r, number, NULL) < 0:
            self.keep_failure(r, number)
        self.publish(number)

    cdef void keep_failure(self, Reader* r, i64 number) noexcept with gil:
        cdef Buffer* key = &self.job(number).key
        try:
            raise exception_of(&r.failure, self.source.name, text_of(key.data, key.size) or None)
        except BaseException as error:
            self.keep(number, error)

    cdef tuple deliver(self, Job* job, i64 number, cnp.ndarray array):
        key = text_of(job.key.data, job.key.size)
        return key, finish(array, &job.header, NULL, self.options, self.source.name, key)

    def release_source(self):
        """Call once the workers have ended."""
        self.source.busy = False


cdef inline bint is_worth_sharing(const Reader* scan, const Header* h) noexcept nogil:
    return (scan.input.pull == pull_file and h.encoding < PARSED
            and h.rows * h.cols * h.width > LARGE_READ // 4)


cdef inline void share_record(Reader* scan, const Header* h, Reader* r) noexcept nogil:
    """Readies `r` to read the record just described, and moves the scan past it."""
    point_reader(r, scan.input.fd, scan.input.size, scan.blocks)
    r.input.ahead = SMALL_READ
    r.settings = scan.settings
    pass_record(scan, h)


@cython.final
cdef class PythonPrefetcher(SerialPrefetcher):
    """Runs any iterator of (key, value) pairs ahead. Each record takes the GIL."""

    cdef object records

    def __init__(self, records, i64 max_bytes):
        self.records, self.max_bytes = records, max_bytes

    cdef void advance(self, Reader* r, i64 number) noexcept nogil:
        cdef i64 size = 0, total = MAX_OFFSET
        with gil:
            try:
                size = self.keep(number, next(self.records))
            except StopIteration:
                total = number
            except BaseException as error:
                self.keep(number, error)
                total = number + 1
        if total > number:
            self.charge(number, size)
            self.publish(number)
        self.let_go(total)
