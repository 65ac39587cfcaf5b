# What worker threads share. They are Python threads that stay inside `work` without the GIL:
# one that took it for each record would wait out the switch interval every time.

cdef enum:
    MAX_RUN = 64  # small records are claimed this many at a time
    SIGNAL_CHECK_MICROSECONDS = 50_000


cdef inline i64 run_length(const Reader* r) noexcept nogil:
    return max(1, min(<i64>MAX_RUN, LARGE_READ // r.last_size)) if r.last_size else 1


cdef class Crew:
    cdef pthread_mutex_t lock
    cdef pthread_cond_t for_workers
    cdef pthread_cond_t for_consumer
    cdef int sleepers
    cdef bint stopping
    cdef int born_at_fork

    def __cinit__(self):
        pthread_mutex_init(&self.lock, NULL)
        pthread_cond_init(&self.for_workers, NULL)
        pthread_cond_init(&self.for_consumer, NULL)
        self.born_at_fork = fork_count

    cdef bint step(self, Reader* r) noexcept nogil:
        """Does some work, or sleeps. Called with the lock. Returns whether there may be more."""
        return False

    cdef void sleep(self) noexcept nogil:
        pthread_cond_signal(&self.for_consumer)
        self.sleepers += 1
        pthread_cond_wait(&self.for_workers, &self.lock)
        self.sleepers -= 1

    cdef void doze(self, i64 microseconds) noexcept nogil:
        """The consumer's wait, cut short so that it can look for Ctrl-C."""
        cdef timespec until
        clock_gettime(CLOCK_REALTIME, &until)
        cdef i64 nanoseconds = until.tv_nsec + 1000 * microseconds
        until.tv_sec += nanoseconds // 1_000_000_000
        until.tv_nsec = nanoseconds % 1_000_000_000
        pthread_cond_timedwait(&self.for_consumer, &self.lock, &until)

    cdef int check_usable(self) except -1:
        if self.born_at_fork != fork_count:
            raise RuntimeError("this iterator's threads stayed in the parent process; "
                               "start a new one after forking")
        if self.stopping:
            raise ValueError("the iterator was closed while it was being read")
        return 0

    def work(self):
        cdef Scratch scratch = Scratch()
        cdef Reader* r = &scratch.reader
        with nogil:
            count_pool_user(1)
            pthread_mutex_lock(&self.lock)
            while not self.stopping and self.step(r):
                pass
            pthread_cond_signal(&self.for_consumer)
            pthread_mutex_unlock(&self.lock)
            count_pool_user(-1)

    def stop(self):
        pthread_mutex_lock(&self.lock)
        self.stopping = True
        pthread_cond_broadcast(&self.for_workers)
        pthread_mutex_unlock(&self.lock)
