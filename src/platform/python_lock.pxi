# A lock for Python code that Ctrl-C cannot leave locked.
#
# Python 3.14 may run a signal's handler just after `__enter__`, and then never calls `__exit__`
# (CPython bug 148874). It does drop the context manager. So each `with` statement gets one of its
# own, which also unlocks when it is freed.

from _thread import RLock


@cython.final
@cython.no_gc
cdef class LockTurn:
    """The context manager for one `with` statement on a Lock."""

    cdef object mutex
    cdef bint taken

    def __enter__(self):
        self.taken = self.mutex.acquire()

    def __exit__(self, error_type, error, traceback):
        if self.taken:
            self.taken = False
            self.mutex.release()

    def __dealloc__(self):
        if self.taken and self.mutex._is_owned():  # in a forked child, its thread may be gone
            self.mutex.release()


@cython.final
cdef class Lock:
    """A reentrant lock, used as `with lock.held:`. A forked child always finds it free."""

    cdef object mutex
    cdef int born_at_fork
    cdef object __weakref__

    def __cinit__(self):
        self.mutex, self.born_at_fork = RLock(), fork_count

    cdef LockTurn turn(self):
        cdef LockTurn turn = LockTurn.__new__(LockTurn)
        with cython.critical_section(self):
            if self.born_at_fork != fork_count:
                self.mutex, self.born_at_fork = RLock(), fork_count
            turn.mutex = self.mutex
        return turn

    @property
    def held(self):
        """A context manager that waits for the lock.

        Enter it at once and keep no reference to it, so that it is freed when the `with` ends.
        """
        return self.turn()
