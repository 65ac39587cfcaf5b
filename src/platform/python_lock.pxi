# A lock for Python code that Ctrl-C cannot leave locked.
#
# Python 3.14 may run a signal's handler just after `__enter__`, and then never calls `__exit__`
# (CPython bug 148874). It does drop the context manager. So each `with` statement gets one of its
# own, which also unlocks when it is freed.

from _thread import RLock


@cython.final
@cython.no_gc
cdef class LockTurn:
    """The context manager for one `with` statement on a PythonLock."""

    cdef object mutex
    cdef bint waits
    cdef bint taken

    def __enter__(self):
        self.taken = self.mutex.acquire(self.waits)
        return self.taken

    def __exit__(self, error_type, error, traceback):
        if self.taken:
            self.taken = False
            self.mutex.release()

    def __dealloc__(self):
        if self.taken and self.mutex._is_owned():  # in a forked child, its thread may be gone
            self.mutex.release()


cdef class PythonLock:
    """A reentrant lock, used as `with guard.lock:`."""

    cdef object mutex

    def __cinit__(self):
        self.mutex = RLock()

    def renew(self):
        """Replace the lock with an unlocked one. Call it in a forked child."""
        self.mutex = RLock()

    cdef LockTurn turn(self, bint waits):
        cdef LockTurn turn = LockTurn.__new__(LockTurn)
        turn.mutex, turn.waits = self.mutex, waits
        return turn

    @property
    def lock(self):
        """A context manager that waits for the lock.

        Enter it at once and keep no reference to it, so that it is freed when the `with` ends.
        """
        return self.turn(True)

    @property
    def lock_if_free(self):
        """Like `lock`, but it does not wait. Entering it says whether it was taken."""
        return self.turn(False)
