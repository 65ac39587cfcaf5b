from posix.time cimport timespec

cdef extern from "system.h" nogil:
    ctypedef struct Failure "kf_failure":
        int fault
        int error_number
        long long offset
        void* raised
        char message[400]

    ctypedef struct Identity "kf_identity":
        long long inode
        long long born
        long long modified
        long long size
        int regular

    int fail "kf_fail"(Failure* failure, int fault, long long offset, const char* format, ...)
    int identify "kf_identify"(int fd, const char* path, Identity* out)
    void prefer_huge_pages "kf_prefer_huge_pages"(void* start, size_t size)
    int trailing_zeros "__builtin_ctzll"(unsigned long long)
    void prefetch_memory "__builtin_prefetch"(const void* address)

cdef extern from "<string.h>" nogil:
    void* memmem(const void* text, size_t size, const void* part, size_t part_size)
    const char* strcasestr(const char* text, const char* wanted)

cdef extern from "<poll.h>" nogil:
    cdef struct pollfd:
        int fd
        short events
        short revents
    enum: POLLIN
    int poll(pollfd* fds, int count, int milliseconds)

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_timedwait(pthread_cond_t*, pthread_mutex_t*, const timespec*)
    int pthread_cond_signal(pthread_cond_t*)
    int pthread_cond_broadcast(pthread_cond_t*)
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)

cdef extern from "Python.h" nogil:
    ctypedef struct PyThreadState:
        pass
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState*)
    # Plain arithmetic, so it is safe without the GIL.
    Py_ssize_t PySlice_AdjustIndices(Py_ssize_t length, Py_ssize_t* start, Py_ssize_t* stop,
                                     Py_ssize_t step)

cdef extern from "Python.h":
    int PySlice_Unpack(object, Py_ssize_t* start, Py_ssize_t* stop, Py_ssize_t* step) except -1
