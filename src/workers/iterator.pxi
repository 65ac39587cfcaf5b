# The iterator that every reader of records and batches returns.

from time import sleep
from types import GeneratorType

cdef double FIRST_PAUSE = 0.00005, LONGEST_PAUSE = 0.002  # seconds, while another thread reads


cdef object native_reader_under(generator):
    """Return the native iterator whose items a generator passes on by `yield from`, or None."""
    while type(generator) is GeneratorType:
        generator = generator.gi_yieldfrom
    return generator if isinstance(generator, (StreamReader, TableRecords, Prefetcher)) else None


cdef class ClosableIterator:
    """Gives each item of a generator to one of the threads that ask. Any thread may close it.

    `stop` is called on closing. It should wake a thread that is waiting inside the generator, and
    end whatever was started before the generator began.

    A plain generator would not do: Ctrl-C ends one, so that it looks finished, and on free-threaded
    Python 3.14 two threads that enter one crash the process.
    """

    cdef readonly object generator
    cdef readonly object stop
    cdef object reader  # the native iterator that the generator is yielding from, or None
    cdef bint makes_its_items  # the generator was found to have none
    cdef bint busy
    cdef bint closed
    cdef bint interrupted
    cdef i64 reading_thread
    cdef i64 reading_at_fork  # one more than `fork_count` was when the read began, or 0
    cdef object __weakref__

    def __init__(self, generator, stop=None):
        self.generator, self.stop = generator, stop

    def __class_getitem__(cls, item):
        return cls

    def __iter__(self):
        return self

    cdef int wait_for_turn(self) except -1:
        cdef double pause = FIRST_PAUSE
        cdef i64 reading_at_fork
        while not try_mark_busy(&self.busy):
            reading_at_fork = load_relaxed(&self.reading_at_fork)
            # Whoever is reading will never finish, if this is its signal handler or its child.
            if (load_relaxed(&self.reading_thread) == <i64>thread_identity()
                    or 0 < reading_at_fork <= fork_count):
                raise RuntimeError("this iterator was in the middle of a read; start a new one "
                                   "after forking")
            sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
        store_relaxed(&self.reading_thread, <i64>thread_identity())
        store_relaxed(&self.reading_at_fork, fork_count + 1)
        return 0

    cdef inline void end_turn(self) noexcept:
        store_relaxed(&self.reading_thread, 0)
        store_relaxed(&self.reading_at_fork, 0)
        mark_idle(&self.busy)

    cdef inline object next_item(self):
        """Return the generator's next item. Resuming it would add a tenth to a short record."""
        if self.reader is not None:
            try:
                return next(self.reader)
            except BaseException as error:
                self.reader = None
                if not isinstance(error, StopIteration):
                    return self.generator.throw(error)
        item = next(self.generator)
        if not self.makes_its_items:
            self.reader = native_reader_under(self.generator)
            self.makes_its_items = self.reader is None
        return item

    def __next__(self):
        self.wait_for_turn()
        try:
            if not is_set(&self.closed):
                if self.interrupted:
                    raise RuntimeError("this iterator was interrupted, and would skip records; "
                                       "start a new one")
                item = self.next_item()
                if not is_set(&self.closed):  # or else stopped workers may have left it unfinished
                    return item
        except (KeyboardInterrupt, SystemExit):  # what signal handlers raise
            self.interrupted = True
            raise
        finally:
            self.end_turn()
            if is_set(&self.closed):  # `close` may have found it busy
                self.close()
        raise StopIteration

    def close(self):
        """End the iteration, and free its threads, files and commands."""
        set_flag(&self.closed, True)
        if self.stop is not None:
            self.stop()
        if try_mark_busy(&self.busy):
            try:
                self.reader = None
                self.generator.close()
            finally:
                mark_idle(&self.busy)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
