# A lock for Python code that Ctrl-C cannot leave held.
#
# Python 3.14 may run a signal's handler just after `__enter__`, and then never calls `__exit__`.
# It does drop the object, so each `with` gets one of its own, which unlocks as it dies.

from _thread import RLock


@cython.final
@cython.no_gc
cdef class LockTurn:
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
    cdef object mutex

    def __cinit__(self):
        self.mutex = RLock()

    def renew(self):
        """For a forked child, where no other thread runs."""
        self.mutex = RLock()

    cdef LockTurn turn(self, bint waits):
        cdef LockTurn turn = LockTurn.__new__(LockTurn)
        turn.mutex, turn.waits = self.mutex, waits
        return turn

    @property
    def lock(self):
        """Enter it at once, and give it no name."""
        return self.turn(True)

    @property
    def lock_if_free(self):
        """Like `lock`, but it does not wait. Entering it says whether it was taken."""
        return self.turn(False)
