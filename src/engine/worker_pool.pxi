# What worker threads share. They are Python threads that stay inside `work` without the GIL:
# one that took it for each record would wait out the switch interval every time.

cdef enum:
    MAX_RUN = 64  # small records are claimed this many at a time
    SIGNAL_CHECK_MICROSECONDS = 50_000


cdef inline i64 run_length(const ArchiveReader* a) noexcept nogil:
    """Where reads wait, each worker takes one record, so that all of them have a read going."""
    if not (a.last_size and a.cursor.source.quick):
        return 1
    return max(1, min(<i64>MAX_RUN, LARGE_READ // a.last_size))


cdef class WorkerPool:
    cdef Mutex mutex
    cdef Condition for_workers
    cdef Condition for_consumer
    cdef int sleepers
    cdef bint stopping
    cdef int born_at_fork

    def __cinit__(self):
        init_mutex(&self.mutex, NULL)
        init_condition(&self.for_workers, NULL)
        init_condition(&self.for_consumer, NULL)
        self.born_at_fork = fork_count

    cdef bint step(self, ArchiveReader* a) noexcept nogil:
        """Does some work, or sleeps. Called with the lock. Returns whether there may be more."""
        return False

    cdef void sleep(self) noexcept nogil:
        wake_one(&self.for_consumer)
        self.sleepers += 1
        wait_on(&self.for_workers, &self.mutex)
        self.sleepers -= 1

    cdef void doze(self, i64 microseconds) noexcept nogil:
        """The consumer's wait, cut short so that it can look for Ctrl-C."""
        wait_at_most(&self.for_consumer, &self.mutex, microseconds)

    cdef int attend(self) except -1:
        """What the consumer does between waits."""
        PyErr_CheckSignals()
        serve_imports()
        return self.check_usable()

    cdef int check_usable(self) except -1:
        if self.born_at_fork != fork_count:
            raise RuntimeError("this iterator's threads stayed in the parent process; "
                               "start a new one after forking")
        if self.stopping:
            raise ValueError("the iterator was closed while it was being read")
        return 0

    def work(self):
        cdef Scratch scratch = Scratch.__new__(Scratch)
        with nogil:
            count_pool_user(1)
            lock(&self.mutex)
            while not self.stopping and self.step(&scratch.state):
                pass
            wake_one(&self.for_consumer)
            unlock(&self.mutex)
            count_pool_user(-1)

    def stop(self):
        lock(&self.mutex)
        self.stopping = True
        wake_all(&self.for_workers)
        unlock(&self.mutex)
