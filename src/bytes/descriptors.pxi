# A cache of the file descriptors that tables keep open. It closes the least recently used ones to
# stay within a limit for each table and one for the process. Threads and forks may share it.

# How many descriptors a table, or the process, has open and may have open.
cdef struct DescriptorBudget:
    int open
    int limit


# One file's entry in the cache. It is not closed while it has users.
cdef struct Descriptor:
    int fd  # -1 while closed
    int users
    DescriptorBudget* budget
    Descriptor* newer
    Descriptor* older


# Guards the descriptors, the files' identities and an scpx's cached pages. It is locked across a
# fork, so that the child gets them in a consistent state.
cdef Mutex files_lock
cdef Descriptor open_files  # heads a circular list: its `older` is the newest entry
cdef DescriptorBudget process_budget


cdef inline void unlink(Descriptor* d) noexcept nogil:
    d.older.newer = d.newer
    d.newer.older = d.older


cdef inline void link_as_newest(Descriptor* d) noexcept nogil:
    d.older, d.newer = open_files.older, &open_files
    d.older.newer = open_files.older = d


cdef void evict(Descriptor* d) noexcept nogil:
    """Close an open descriptor, and take it off the list. The caller has `files_lock`."""
    close_descriptor(d.fd)
    d.fd = -1
    unlink(d)
    d.budget.open -= 1
    process_budget.open -= 1


cdef int evict_idle(DescriptorBudget* budget, int keep) noexcept nogil:
    """Close the least recently used idle descriptors until only `keep` are open.

    Returns how many it closed. The caller has `files_lock`.
    """
    cdef Descriptor* d = open_files.newer
    cdef Descriptor* following
    cdef int closed = 0
    while d != &open_files and budget.open > keep:
        following = d.newer
        if not d.users and (budget == &process_budget or budget == d.budget):
            evict(d)
            closed += 1
        d = following
    return closed


cdef int open_for_reading(const char* path, FileFacts* facts, Failure* failure) noexcept nogil:
    """Open a file, and return its descriptor or -1. Fill in `facts` unless it is NULL.

    If the process has run out of descriptors, idle ones are closed to make room.
    """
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
            freed = evict_idle(&process_budget, process_budget.open // 2)
            unlock(&files_lock)
    return fail_system(failure, -1, -status)


cdef inline int borrow_descriptor(Descriptor* d) noexcept nogil:
    """Return the descriptor, or -1 if it is closed. It stays open until `return_descriptor`."""
    lock(&files_lock)
    cdef int fd = d.fd
    if fd >= 0:
        d.users += 1
        unlink(d)
        link_as_newest(d)
    unlock(&files_lock)
    return fd


cdef int adopt_descriptor(Descriptor* d, int fd) noexcept nogil:
    """Put a newly opened descriptor into the cache, and borrow it."""
    cdef int share = max(<int>min(descriptor_limit() // 4, <uint64_t>1024), 1)
    lock(&files_lock)
    if d.fd >= 0:  # another thread was quicker
        close_descriptor(fd)
    else:
        evict_idle(d.budget, d.budget.limit - 1)
        evict_idle(&process_budget, share - 1)
        d.fd = fd
        link_as_newest(d)
        d.budget.open += 1
        process_budget.open += 1
    d.users += 1
    fd = d.fd
    unlock(&files_lock)
    return fd


cdef inline void return_descriptor(Descriptor* d) noexcept nogil:
    """End a borrowing, and close idle descriptors if their table is over its limit."""
    lock(&files_lock)
    if d.users > 0:
        d.users -= 1
    if d.budget.open > d.budget.limit:
        evict_idle(d.budget, d.budget.limit)
    unlock(&files_lock)


@cython.final
cdef class DescriptorLimit:
    """How many files one table may keep open. With 0, only the process's limit applies."""

    cdef DescriptorBudget budget

    def __cinit__(self, int limit=0):
        self.budget.limit = limit if limit > 0 else INT32_MAX

    def close_all(self):
        """Close the table's files. One that another thread is reading closes after that read."""
        lock(&files_lock)
        self.budget.limit = 0
        evict_idle(&self.budget, 0)
        unlock(&files_lock)


cdef void lock_files() noexcept nogil:
    lock(&files_lock)


cdef void unlock_files() noexcept nogil:
    unlock(&files_lock)


cdef void adopt_files_after_fork() noexcept nogil:
    cdef Descriptor* d = open_files.newer
    while d != &open_files:
        d.users = 0  # the threads that borrowed it do not exist in the child
        d = d.newer
    unlock_files()


open_files.newer = open_files.older = &open_files
init_mutex(&files_lock, NULL)
around_fork(lock_files, unlock_files, adopt_files_after_fork)
