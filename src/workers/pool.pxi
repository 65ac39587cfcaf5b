# The pools of worker threads, and the jobs that they run.

# Workers are Python threads that stay inside `work`, and never take the GIL for local ark and arkz
# files. Beside a busy Python loop, each taking would wait out the 5 ms switch interval.
#
# A worker is assigned a *group* of consecutive records or tasks at a time. The *consumer* is the
# thread that waits for the results.

cdef enum:
    MAX_GROUP = 64  # small records are assigned this many at a time
    FIRST_WAIT_MICROSECONDS = 1000
    SIGNAL_CHECK_MICROSECONDS = 50_000


cdef inline i64 group_size(ArchiveReader* a) noexcept nogil:
    """Return how many records a worker should take at once, judging by its last one.

    Where reads are slow it takes one, so that all workers have a read going.
    """
    if not (a.last_size and a.cursor.source.quick) or a.met_latency:
        return 1
    return max(1, min(<i64>MAX_GROUP, LARGE_READ // a.last_size))


cdef inline i64 neighbours_in_one_read(const ArchiveReader* a) noexcept nogil:
    """Return how many records like the last one a slow read should fetch together."""
    return max(1, min(<i64>1024, SLOW_READ_SIZE // a.last_size)) if a.last_size else 1


cdef class WorkerPool:
    """The state that worker threads share. Python starts them, and each one calls `work`.

    `on_wait` is called, with the pool, by a consumer that has had to wait.
    """

    cdef public object on_wait
    cdef CpuSemaphore cpus
    cdef Mutex mutex
    cdef Condition for_workers
    cdef Condition for_consumer
    cdef int sleepers
    cdef bint stopping  # set under the lock; `is_running` reads it without
    cdef int born_at_fork  # a forked child has none of the threads, and must not use the pool

    def __cinit__(self):
        init_mutex(&self.mutex, NULL)
        init_condition(&self.for_workers, NULL)
        init_condition(&self.for_consumer, NULL)
        init_mutex(&self.cpus.mutex, NULL)
        init_condition(&self.cpus.released, NULL)
        self.born_at_fork = fork_count

    def crowd(self, int decoding):
        """Say that more threads are coming, of which only this many may decode at a time."""
        lock(&self.cpus.mutex)
        if not self.cpus.oversubscribed:
            self.cpus.free = max(decoding, 1)
            store_relaxed(&self.cpus.oversubscribed, True)
        unlock(&self.cpus.mutex)

    @cython.final
    cdef inline bint is_running(self) noexcept nogil:
        return not is_set(&self.stopping)

    cdef bint work_once(self, ArchiveReader* a) noexcept nogil:
        """Do some work or sleep, and return whether there may be more.

        It is called with the mutex locked, and unlocks it while it works.
        """
        return False

    cdef void sleep(self) noexcept nogil:
        """Make a worker wait until it is woken. The caller has the mutex locked."""
        wake_one(&self.for_consumer)
        self.sleepers += 1
        wait_on(&self.for_workers, &self.mutex)
        self.sleepers -= 1

    cdef void wait_for_workers(self, i64 microseconds) noexcept nogil:
        """Make the consumer wait, but briefly, so that it can look for Ctrl-C."""
        wait_at_most(&self.for_consumer, &self.mutex, microseconds)

    cdef int between_waits(self) except -1:
        """Handle signals, and call `on_wait`, which may add threads."""
        PyErr_CheckSignals()
        self.check_usable()
        with cython.critical_section(self):
            on_wait = self.on_wait
        if on_wait is not None:
            on_wait(self)
        return 0

    cdef int check_usable(self) except -1:
        """Raise if the pool was stopped, or belongs to a parent process."""
        if self.born_at_fork != fork_count:
            raise RuntimeError("this iterator's threads stayed in the parent process; "
                               "start a new one after forking")
        if not self.is_running():
            raise ValueError("the iterator was closed while it was being read")
        return 0

    def work(self):
        """Work on the calling thread, without the GIL, until all is done or `stop` is called."""
        cdef Scratch scratch = Scratch.__new__(Scratch)
        scratch.state.cpus = &self.cpus
        with nogil:
            count_pool_user(1)
            lock(&self.mutex)
            while not self.stopping and self.work_once(&scratch.state):
                pass
            wake_one(&self.for_consumer)
            unlock(&self.mutex)
            count_pool_user(-1)

    def stop(self):
        """Tell the workers to return from `work` after their current record."""
        if self.born_at_fork != fork_count:  # a worker that is gone may have had the mutex
            return
        with cython.critical_section(self):
            _dies_outside, self.on_wait = self.on_wait, None
        lock(&self.mutex)
        set_flag(&self.stopping, True)
        wake_all(&self.for_workers)
        unlock(&self.mutex)


cdef class WorkerJob:
    """Numbered tasks for a FillPool. The error of the first that failed is kept."""

    cdef i64 total
    cdef bint can_wait  # its tasks are taken only while no other job has any
    cdef i64 assigned
    cdef i64 finished
    cdef object error
    cdef i64 first_failed
    cdef void* next_job  # in the pool's queue

    def __cinit__(self):
        self.first_failed = MAX_OFFSET

    @property
    def failed_task(self):
        """The task whose error `FillPool.wait` has raised, or None. All before it are done."""
        with cython.critical_section(self):
            if self.error is None and self.first_failed < self.total:
                return self.first_failed

    cdef i64 group_size_at(self, ArchiveReader* a, i64 first) noexcept nogil:
        """Return how many tasks from `first` on one worker takes. The pool's mutex is locked."""
        return group_size(a)

    cdef void begin_group(self, ArchiveReader* a, i64 first, i64 end) noexcept nogil:
        """Prepare a worker for the tasks from `first` up to `end`."""
        pass

    cdef void do_task(self, ArchiveReader* a, i64 number) noexcept nogil:
        """Do one task. A task that fails calls `keep_error`."""
        pass

    cdef void keep_error(self, i64 number, error) noexcept:
        """Keep a task's error, unless an earlier task has failed."""
        with cython.critical_section(self):
            if number < self.first_failed:
                error, self.error = self.error, error  # the other dies outside the lock
                store_relaxed(&self.first_failed, number)

    @cython.final
    cdef inline bint follows_failure(self, i64 number) noexcept nogil:
        """Return whether an earlier task has failed, so that this one can be skipped."""
        return number > load_relaxed(&self.first_failed)


cdef class TableJob(WorkerJob):
    """A job whose tasks read from one table."""

    cdef TableReader table

    cdef void keep_failure(self, i64 number, ArchiveReader* a, i64 position) noexcept with gil:
        """Keep the reader's failure on the record at `position` as the error of a task."""
        try:
            self.keep_error(number, self.table.error_at(a, position))
        except BaseException as error:
            self.keep_error(number, error)


@cython.final
cdef class CallJob(WorkerJob):
    """Calls `function(number)` for each number, with the GIL, until a call fails.

    It serves where a ThreadPoolExecutor would: Ctrl-C can leave one of that class's locks locked,
    and closing it then never returns.
    """

    cdef object function

    def __init__(self, function, i64 total):
        self.function, self.total = function, total

    cdef i64 group_size_at(self, ArchiveReader* a, i64 first) noexcept nogil:
        return 1  # a call may take any time, whatever the worker last read

    cdef void do_task(self, ArchiveReader* a, i64 number) noexcept nogil:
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
    """A pool that runs jobs in the order in which they were submitted."""

    cdef set jobs  # keeps each alive until it has been waited for
    cdef void* first[2]  # two queues: the jobs that are wanted now, and those that can wait
    cdef void* last[2]

    def __cinit__(self):
        self.jobs = set()

    def submit(self, WorkerJob job not None):
        """Queue a job. `wait` must follow."""
        self.check_usable()
        if job.assigned or job in self.jobs:
            raise ValueError("a job is done once")
        self.jobs.add(job)
        if not job.total:
            return
        cdef int queue = 1 if job.can_wait else 0
        lock(&self.mutex)
        if self.first[queue] == NULL:
            self.first[queue] = <void*>job
        else:
            (<WorkerJob>self.last[queue]).next_job = <void*>job
        self.last[queue] = <void*>job
        unlock(&self.mutex)
        wake_all(&self.for_workers)

    cdef bint work_once(self, ArchiveReader* a) noexcept nogil:
        cdef int queue = 1 if self.first[0] == NULL else 0
        cdef void* job = self.first[queue]
        if job == NULL:
            self.sleep()
            return True
        cdef i64 number, start = (<WorkerJob>job).assigned, total = (<WorkerJob>job).total
        a.read_until = 0
        cdef i64 end = min(start + (<WorkerJob>job).group_size_at(a, start), total)
        (<WorkerJob>job).assigned = end
        if end == total:
            self.first[queue] = (<WorkerJob>job).next_job
        unlock(&self.mutex)
        a.entered = NULL  # the last job's table may be gone
        a.cursor.shared_latency = NULL
        (<WorkerJob>job).begin_group(a, start, end)
        for number in range(start, end):
            if self.is_running():
                (<WorkerJob>job).do_task(a, number)
        lock(&self.mutex)
        (<WorkerJob>job).finished = (<WorkerJob>job).finished + end - start
        if (<WorkerJob>job).finished == total:
            wake_one(&self.for_consumer)
        return True

    def work_here(self, double seconds):
        """Work on the calling thread for about this long. Return whether every job is done."""
        cdef Scratch scratch = Scratch.__new__(Scratch)
        cdef i64 started = nanoseconds_now()
        cdef bint has_work = True
        scratch.state.cpus = &self.cpus
        with nogil:
            lock(&self.mutex)
            while has_work:
                has_work = self.first[0] != NULL or self.first[1] != NULL
                if not (has_work and 0 <= nanoseconds_now() - started < 1e9 * seconds):
                    break
                self.work_once(&scratch.state)
            unlock(&self.mutex)
        return not has_work

    def drop_jobs(self):
        """Forget the jobs, once the workers have ended. A job's error may refer to the pool."""
        if not self.is_running():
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
                        self.wait_for_workers(microseconds)
                    unlock(&self.mutex)
                microseconds = min(4 * microseconds, <i64>SIGNAL_CHECK_MICROSECONDS)
                self.between_waits()
        self.jobs.discard(job)
        error, job.error = job.error, None  # its traceback will hold the job
        if error is not None:
            raise error
