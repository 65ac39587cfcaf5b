/* Steps that the GIL makes safe, and that a free-threaded Python must make safe by itself. The
 * caller holds the GIL where there is one, and they then cost nothing. */
#ifndef KF_GIL_H
#define KF_GIL_H

#include <Python.h>

#ifdef Py_GIL_DISABLED

static inline int kf_try_mark_busy(int *busy) { return !__atomic_exchange_n(busy, 1, __ATOMIC_ACQUIRE); }

static inline void kf_mark_idle(int *busy) { __atomic_store_n(busy, 0, __ATOMIC_RELEASE); }

static inline void *kf_exchange(void **slot, void *pointer)
{
    return __atomic_exchange_n(slot, pointer, __ATOMIC_ACQ_REL);
}

/* Threads that can run Python at the same time have different numbers. */
static inline size_t kf_thread_number(void)
{
    static size_t count;
    static __thread size_t number;
    return number ? number : (number = __atomic_add_fetch(&count, 1, __ATOMIC_RELAXED));
}

/* The count is kept in two parts, which cannot be read together. */
static inline int kf_is_sole_reference(PyObject *object) { return 0; }

#else

static inline int kf_try_mark_busy(int *busy) { return *busy ? 0 : (*busy = 1); }

static inline void kf_mark_idle(int *busy) { *busy = 0; }

static inline void *kf_exchange(void **slot, void *pointer)
{
    void *old = *slot;
    *slot = pointer;
    return old;
}

static inline size_t kf_thread_number(void) { return 0; }

static inline int kf_is_sole_reference(PyObject *object) { return Py_REFCNT(object) == 1; }

#endif
#endif
