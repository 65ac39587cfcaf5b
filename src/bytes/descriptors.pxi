# The descriptors that tables hold open: capped across the process, and safe under threads and fork.

cdef struct Allowance:
    int open
    int limit


cdef struct Descriptor:
    int fd  # -1 while closed
    int users
    Allowance* allowance
    Descriptor* newer
    Descriptor* older


cdef Mutex files_lock
cdef Descriptor open_files  # a ring: `older` is the newest, and `newer` the oldest
cdef Allowance process_allowance


cdef inline void unlink(Descriptor* d) noexcept nogil:
    d.older.newer = d.newer
    d.newer.older = d.older


cdef inline void link_as_newest(Descriptor* d) noexcept nogil:
    d.older, d.newer = open_files.older, &open_files
    d.older.newer = open_files.older = d


cdef void evict(Descriptor* d) noexcept nogil:
    close_descriptor(d.fd)
    d.fd = -1
    unlink(d)
    d.allowance.open -= 1
    process_allowance.open -= 1


cdef int evict_idle(Allowance* allowance, int keep) noexcept nogil:
    """Closes the longest unused until `keep` are open. Returns how many. Needs the lock."""
    cdef Descriptor* d = open_files.newer
    cdef Descriptor* following
    cdef int closed = 0
    while d != &open_files and allowance.open > keep:
        following = d.newer
        if not d.users and (allowance == &process_allowance or allowance == d.allowance):
            evict(d)
            closed += 1
        d = following
    return closed


cdef int open_for_reading(const char* path, FileFacts* facts, Failure* failure) noexcept nogil:
    """Returns a descriptor, for which idle ones are closed if the process has run out."""
    cdef int fd, status = 0, freed = 1
    while freed:
        fd = open_descriptor(path)
        status = fd if fd < 0 else 0 if facts == NULL else facts_of(fd, NULL, facts)
        if status == 0:
            return fd
        freed = status == -EINTR
        if fd >= 0:
            close_descriptor(fd)
        elif status == -EMFILE or status == -ENFILE:
            lock(&files_lock)
            freed = evict_idle(&process_allowance, process_allowance.open // 2)
            unlock(&files_lock)
    return fail_system(failure, -1, -status)


cdef inline int borrow_descriptor(Descriptor* d) noexcept nogil:
    """Returns -1 if it is closed. Otherwise it stays open until `return_descriptor`."""
    lock(&files_lock)
    cdef int fd = d.fd
    if fd >= 0:
        d.users += 1
        unlink(d)
        link_as_newest(d)
    unlock(&files_lock)
    return fd


cdef int adopt_descriptor(Descriptor* d, int fd) noexcept nogil:
    """Keeps a newly opened descriptor, and borrows it."""
    cdef int share = max(<int>min(descriptor_limit() // 4, <uint64_t>1024), 1)
    lock(&files_lock)
    if d.fd >= 0:  # another thread was quicker
        close_descriptor(fd)
    else:
        evict_idle(d.allowance, d.allowance.limit - 1)
        evict_idle(&process_allowance, share - 1)
        d.fd = fd
        link_as_newest(d)
        d.allowance.open += 1
        process_allowance.open += 1
    d.users += 1
    fd = d.fd
    unlock(&files_lock)
    return fd


cdef inline void return_descriptor(Descriptor* d) noexcept nogil:
    lock(&files_lock)
    d.users -= d.users > 0
    if d.allowance.open > d.allowance.limit:
        evict_idle(d.allowance, d.allowance.limit)
    unlock(&files_lock)


@cython.final
cdef class DescriptorLimit:
    """How many files one table may hold open. 0 leaves only the process's cap."""

    cdef Allowance allowance

    def __cinit__(self, int limit=0):
        self.allowance.limit = limit if limit > 0 else INT32_MAX

    def close_all(self):
        """A file in use by another thread is closed as that returns it."""
        lock(&files_lock)
        self.allowance.limit = 0
        evict_idle(&self.allowance, 0)
        unlock(&files_lock)


cdef void lock_files() noexcept nogil:
    lock(&files_lock)


cdef void unlock_files() noexcept nogil:
    unlock(&files_lock)


cdef void adopt_files_after_fork() noexcept nogil:
    cdef Descriptor* d = open_files.newer
    while d != &open_files:
        d.users = 0  # those threads did not come along
        d = d.newer
    unlock_files()


open_files.newer = open_files.older = &open_files
init_mutex(&files_lock, NULL)
around_fork(lock_files, unlock_files, adopt_files_after_fork)
