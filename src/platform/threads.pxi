# What threads need: mutexes, atomics, fork handlers and the GIL.

# Locks, waiting, forks and the GIL.

from posix.time cimport CLOCK_REALTIME, clock_gettime, timespec

ctypedef void (*ForkHandler)() noexcept nogil

cdef extern from "<pthread.h>" nogil:
    ctypedef struct Mutex "pthread_mutex_t":
        pass
    ctypedef struct Condition "pthread_cond_t":
        pass
    int init_mutex "pthread_mutex_init"(Mutex*, void* attributes)
    int lock "pthread_mutex_lock"(Mutex*)
    int unlock "pthread_mutex_unlock"(Mutex*)
    int init_condition "pthread_cond_init"(Condition*, void* attributes)
    int wait_on "pthread_cond_wait"(Condition*, Mutex*)
    int wake_one "pthread_cond_signal"(Condition*)
    int wake_all "pthread_cond_broadcast"(Condition*)
    int pthread_cond_timedwait(Condition*, Mutex*, const timespec*)
    int around_fork "pthread_atfork"(ForkHandler before, ForkHandler parent, ForkHandler child)

cdef extern from "Python.h" nogil:
    ctypedef struct PyThreadState:
        pass
    PyThreadState* release_gil "PyEval_SaveThread"()
    void take_gil "PyEval_RestoreThread"(PyThreadState*)

cdef extern from "platform/gil.h":
    bint claim "kf_claim"(bint* busy)
    void unclaim "kf_unclaim"(bint* busy)
    void* exchange "kf_exchange"(void** slot, void* pointer)
    size_t thread_number "kf_thread_number"()
    bint is_sole_reference "kf_is_sole_reference"(PyObject*)

cdef int fork_count = 0


cdef void count_fork() noexcept nogil:
    global fork_count
    fork_count += 1


cdef void wait_at_most(Condition* condition, Mutex* mutex, i64 microseconds) noexcept nogil:
    cdef timespec until
    clock_gettime(CLOCK_REALTIME, &until)
    cdef i64 nanoseconds = until.tv_nsec + 1000 * microseconds
    until.tv_sec += nanoseconds // 1_000_000_000
    until.tv_nsec = nanoseconds % 1_000_000_000
    pthread_cond_timedwait(condition, mutex, &until)


around_fork(NULL, NULL, count_fork)


# What threads share with no lock for a fork to catch: a pointer that is set once, by whichever
# thread comes first, and a number or a flag that orders nothing else.

cdef extern from * nogil:
    """
    #define kf_published(slot) __atomic_load_n(slot, __ATOMIC_ACQUIRE)
    #define kf_publish(slot, pointer) __sync_bool_compare_and_swap(slot, NULL, pointer)
    #define kf_load_loosely(shared) __atomic_load_n(shared, __ATOMIC_RELAXED)
    #define kf_store_loosely(shared, value) __atomic_store_n(shared, value, __ATOMIC_RELAXED)
    """
    void* published "kf_published"(void** slot)
    bint publish_once "kf_publish"(void** slot, void* pointer)
    i64 load_loosely "kf_load_loosely"(const i64* shared)
    void store_loosely "kf_store_loosely"(i64* shared, i64 value)
    bint is_set "kf_load_loosely"(const bint* flag)
    void set_flag "kf_store_loosely"(bint* flag, bint value)
