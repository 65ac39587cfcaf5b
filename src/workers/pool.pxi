# The pools of worker threads, and the jobs that they run.

# What worker threads share. They are Python threads that stay inside `work` without the GIL:
# one that took it for each record would wait out the switch interval every time.

cdef enum:
    MAX_RUN = 64  # small records are claimed this many at a time
    FIRST_WAIT_MICROSECONDS = 1000
    SIGNAL_CHECK_MICROSECONDS = 50_000


cdef inline i64 run_length(ArchiveReader* a) noexcept nogil:
    """Where reads wait, each worker takes one record, so that all of them have a read going."""
    if not (a.last_size and a.cursor.source.quick) or a.met_latency:
        return 1
    return max(1, min(<i64>MAX_RUN, LARGE_READ // a.last_size))


cdef inline i64 neighbours_in_one_read(const ArchiveReader* a) noexcept nogil:
    return max(1, min(<i64>1024, WORTH_A_WAIT // a.last_size)) if a.last_size else 1


cdef class WorkerPool:
    """`on_wait` is called, with the pool, by a consumer that has had to wait."""

    cdef public object on_wait
    cdef Gate gate
    cdef Mutex mutex
    cdef Condition for_workers
    cdef Condition for_consumer
    cdef int sleepers
    cdef bint stopping  # set under the lock; `goes_on` reads it without
    cdef int born_at_fork

    def __cinit__(self):
        init_mutex(&self.mutex, NULL)
        init_condition(&self.for_workers, NULL)
        init_condition(&self.for_consumer, NULL)
        init_mutex(&self.gate.mutex, NULL)
        init_condition(&self.gate.opened, NULL)
        self.born_at_fork = fork_count

    def crowd(self, int decoding):
        """Say that more threads are coming, of which only this many may decode at a time."""
        lock(&self.gate.mutex)
        if not self.gate.crowded:
            self.gate.free = max(decoding, 1)
            store_loosely(&self.gate.crowded, True)
        unlock(&self.gate.mutex)

    @cython.final
    cdef inline bint goes_on(self) noexcept nogil:
        return not is_set(&self.stopping)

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
        self.check_usable()
        with cython.critical_section(self):
            on_wait = self.on_wait
        if on_wait is not None:
            on_wait(self)
        return 0

    cdef int check_usable(self) except -1:
        if self.born_at_fork != fork_count:
            raise RuntimeError("this iterator's threads stayed in the parent process; "
                               "start a new one after forking")
        if not self.goes_on():
            raise ValueError("the iterator was closed while it was being read")
        return 0

    def work(self):
        cdef Scratch scratch = Scratch.__new__(Scratch)
        scratch.state.gate = &self.gate
        with nogil:
            count_pool_user(1)
            lock(&self.mutex)
            while not self.stopping and self.step(&scratch.state):
                pass
            wake_one(&self.for_consumer)
            unlock(&self.mutex)
            count_pool_user(-1)

    def stop(self):
        if self.born_at_fork != fork_count:  # a worker that is gone may have held the lock
            return
        with cython.critical_section(self):
            _dies_outside, self.on_wait = self.on_wait, None
        lock(&self.mutex)
        set_flag(&self.stopping, True)
        wake_all(&self.for_workers)
        unlock(&self.mutex)


# Jobs of numbered tasks, and the pool whose workers take them.

cdef class WorkerJob:
    """Numbered tasks for a FillPool. The error of the first that failed is kept."""

    cdef i64 total
    cdef bint can_wait  # until no other job has a task
    cdef i64 claimed
    cdef i64 finished
    cdef object error
    cdef i64 first_failed
    cdef void* following

    def __cinit__(self):
        self.first_failed = MAX_OFFSET

    cdef i64 run_from(self, ArchiveReader* a, i64 first) noexcept nogil:
        """How many tasks one worker takes together. Called with the pool's lock."""
        return run_length(a)

    cdef void begin_run(self, ArchiveReader* a, i64 first, i64 end) noexcept nogil:
        pass

    cdef void do(self, ArchiveReader* a, i64 number) noexcept nogil:
        pass

    cdef void keep_error(self, i64 number, error) noexcept:
        with cython.critical_section(self):
            if number < self.first_failed:
                error, self.error = self.error, error  # the other dies outside the lock
                store_loosely(&self.first_failed, number)

    @cython.final
    cdef inline bint follows_failure(self, i64 number) noexcept nogil:
        return number > load_loosely(&self.first_failed)


cdef class TableJob(WorkerJob):
    cdef TableReader table

    cdef void keep_failure(self, i64 number, ArchiveReader* a, i64 position) noexcept with gil:
        try:
            self.keep_error(number, self.table.error_at(a, position))
        except BaseException as error:
            self.keep_error(number, error)


@cython.final
cdef class CallJob(WorkerJob):
    """Calls `function(number)` for each number, with the GIL, until a call fails."""

    cdef object function

    def __init__(self, function, i64 total):
        self.function, self.total = function, total

    cdef i64 run_from(self, ArchiveReader* a, i64 first) noexcept nogil:
        return 1  # a call may take any time, whatever the worker last read

    cdef void do(self, ArchiveReader* a, i64 number) noexcept nogil:
        a.last_size = 0
        if self.follows_failure(number):
            return
        with gil:
            try:
                self.function(number)
            except BaseException as error:
                self.keep_error(number, error)


@cython.final
cdef class FillPool(WorkerPool):
    cdef set jobs  # keeps each alive until it has been waited for
    cdef void* first[2]  # of the jobs that are wanted now, and of those that can wait
    cdef void* last[2]

    def __cinit__(self):
        self.jobs = set()

    def submit(self, WorkerJob job not None):
        self.check_usable()
        if job.claimed or job in self.jobs:
            raise ValueError("a job is done once")
        self.jobs.add(job)
        if not job.total:
            return
        lock(&self.mutex)
        if self.first[job.can_wait] == NULL:
            self.first[job.can_wait] = <void*>job
        else:
            (<WorkerJob>self.last[job.can_wait]).following = <void*>job
        self.last[job.can_wait] = <void*>job
        unlock(&self.mutex)
        wake_all(&self.for_workers)

    cdef bint step(self, ArchiveReader* a) noexcept nogil:
        cdef int queue = self.first[0] == NULL
        cdef void* job = self.first[queue]
        if job == NULL:
            self.sleep()
            return True
        cdef i64 number, start = (<WorkerJob>job).claimed, total = (<WorkerJob>job).total
        a.read_until = 0
        cdef i64 end = min(start + (<WorkerJob>job).run_from(a, start), total)
        (<WorkerJob>job).claimed = end
        if end == total:
            self.first[queue] = (<WorkerJob>job).following
        unlock(&self.mutex)
        a.entered = NULL  # the last job's table may be gone
        a.cursor.shared_latency = NULL
        (<WorkerJob>job).begin_run(a, start, end)
        for number in range(start, end):
            if self.goes_on():
                (<WorkerJob>job).do(a, number)
        lock(&self.mutex)
        (<WorkerJob>job).finished = (<WorkerJob>job).finished + end - start
        if (<WorkerJob>job).finished == total:
            wake_one(&self.for_consumer)
        return True

    def drop_jobs(self):
        """Call once the workers have ended. A job's error may lead back to the pool."""
        if not self.goes_on():
            self.jobs.clear()

    def wait(self, WorkerJob job not None):
        """Return once the job is done, or raise the error of its first task that failed."""
        cdef bint done = False
        cdef i64 microseconds = FIRST_WAIT_MICROSECONDS
        while not done:
            self.check_usable()
            lock(&self.mutex)
            done = job.finished == job.total
            unlock(&self.mutex)
            if not done:
                with nogil:
                    lock(&self.mutex)
                    if job.finished < job.total:
                        self.doze(microseconds)
                    unlock(&self.mutex)
                microseconds = min(4 * microseconds, <i64>SIGNAL_CHECK_MICROSECONDS)
                self.attend()
        self.jobs.discard(job)
        error, job.error = job.error, None  # its traceback will hold the job
        if error is not None:
            raise error
