# The archives that indexes hold open: capped across the process, and safe under threads and fork.

cdef enum Sort:
    UNSEEN
    KALDI_BYTES
    BLOCKS
    FOREIGN  # another format, a compressed file or a pipe: Python reads it

cdef enum Known:  # how much of a file's identity is known
    NOTHING
    WHICH_FILE
    WHICH_CONTENTS


cdef struct Allowance:
    int open
    int limit


cdef struct File:
    char* path
    int fd
    int users
    Sort sort
    Known known
    Identity identity
    uint32_t sample  # a checksum of its first and last bytes
    Allowance* allowance
    File* newer
    File* older


cdef pthread_mutex_t files_lock
cdef File open_files  # a ring: `older` is the newest file, and `newer` the oldest
cdef Allowance process_allowance
cdef Strings foreign_signatures
cdef Strings foreign_suffixes


def leave_to_python(signatures, suffixes):
    """Name the marks of files that the native readers must not take for Kaldi's bytes."""
    for signature in signatures:
        intern_string(&foreign_signatures, line_of(signature))
    for suffix in suffixes:
        text = encoded(suffix) + b"\0"
        intern_string(&foreign_suffixes, line_of(text))


cdef bint has_foreign_suffix(const char* path) noexcept nogil:
    cdef const char* name = strrchr(path, c'/')
    cdef const char* suffix
    cdef const char* found
    cdef size_t i
    name = path if name == NULL else name
    if strlen(name) >= 4 and not memcmp(name + strlen(name) - 4, b".ark", 4):
        return False
    for i in range(count_strings(&foreign_suffixes)):
        suffix = <const char*>string_at(&foreign_suffixes, i).at
        found = strcasestr(name, suffix)
        while found != NULL:
            if found[strlen(suffix)] in b"\0.-":
                return True
            found = strcasestr(found + 1, suffix)
    return False


cdef bint could_be_kaldis(const uint8_t* head, size_t size) noexcept nogil:
    """False where a format with no signature might start so. Python's registry then decides."""
    if size >= 8 and not kf_load32(head + 4) and not memchr(head, c' ', 4):
        return False
    return not (size >= 2 and head[0] == c'x' and head[1] in (0x01, 0x5E, 0x9C, 0xDA))


cdef int sort_of(Cursor* c, const char* path) noexcept nogil:
    cdef size_t i
    cdef Line signature
    if has_foreign_suffix(path):
        return FOREIGN
    if available(c, 16) < 0:
        return -1
    cdef int faults = signature_faults(c)
    if faults < 2:
        return -1 if faults < 0 else BLOCKS
    if not could_be_kaldis(here(c), min(buffered(c), <size_t>16)):
        return FOREIGN
    for i in range(count_strings(&foreign_signatures)):
        signature = string_at(&foreign_signatures, i)
        if same_text(signature, Line(here(c), here(c) + min(<i64>buffered(c),
                                                            signature.end - signature.at))):
            return FOREIGN
    return KALDI_BYTES


cdef inline void unlink_file(File* file) noexcept nogil:
    file.older.newer = file.newer
    file.newer.older = file.older


cdef inline void link_as_newest(File* file) noexcept nogil:
    file.older, file.newer = open_files.older, &open_files
    file.older.newer = open_files.older = file


cdef void close_file(File* file) noexcept nogil:
    unistd.close(file.fd)
    file.fd = -1
    unlink_file(file)
    file.allowance.open -= 1
    process_allowance.open -= 1


cdef int close_idle_files(Allowance* allowance, int keep) noexcept nogil:
    """Closes the longest unused files until `keep` are open. Returns how many. Needs the lock."""
    cdef File* file = open_files.newer
    cdef File* following
    cdef int closed = 0
    while file != &open_files and allowance.open > keep:
        following = file.newer
        if not file.users and (allowance == &process_allowance or allowance == file.allowance):
            close_file(file)
            closed += 1
        file = following
    return closed


cdef int descriptor_share() noexcept nogil:
    cdef rlimit limit
    if getrlimit(RLIMIT_NOFILE, &limit) < 0:
        return 64
    return max(<int>min(<uint64_t>limit.rlim_cur // 4, <uint64_t>1024), 1)


cdef int open_for_reading(const char* path, Identity* identity, Failure* failure) noexcept nogil:
    cdef int fd, error_number, freed = 1
    while freed:
        fd = fcntl.open(path, fcntl.O_RDONLY | fcntl.O_CLOEXEC)
        if fd >= 0 and identify(fd, NULL, identity) == 0:
            return fd
        error_number = errno
        freed = error_number == EINTR
        if fd >= 0:
            unistd.close(fd)
        elif error_number == EMFILE or error_number == ENFILE:
            pthread_mutex_lock(&files_lock)
            freed = close_idle_files(&process_allowance, process_allowance.open // 2)
            pthread_mutex_unlock(&files_lock)
    return fail_system(failure, -1, error_number)


cdef uint32_t sample_of(int fd, i64 size) noexcept nogil:
    cdef uint8_t ends[2 * SMALL_READ]
    cdef i64 count = min(size, <i64>SMALL_READ)
    if (unistd.pread(fd, ends, count, 0) != count
            or unistd.pread(fd, ends + count, count, size - count) != count):
        return 0
    return kf_crc32c(ends, 2 * count)


cdef bint is_same_file(const File* then, const Identity* now, int fd) noexcept nogil:
    """Appending leaves every offset good, but a larger file may also have been written anew."""
    cdef const Identity* old = &then.identity
    if then.known != NOTHING and (now.inode != old.inode or now.born != old.born):
        return False
    if then.known != WHICH_CONTENTS:
        return True
    if now.size > old.size:
        return sample_of(fd, old.size) == then.sample
    return now.size == old.size and now.modified == old.modified


cdef int reopen(File* file, Failure* failure) noexcept nogil:
    """Returns a new descriptor, if the path still leads to the file that it first did."""
    cdef Identity now
    cdef int fd = open_for_reading(file.path, &now, failure)
    if fd < 0:
        return -1
    pthread_mutex_lock(&files_lock)
    cdef File then = file[0]
    pthread_mutex_unlock(&files_lock)
    cdef bint same = is_same_file(&then, &now, fd)
    if same and (then.known != WHICH_CONTENTS or now.size != then.identity.size):
        then.sample = sample_of(fd, now.size)
        pthread_mutex_lock(&files_lock)
        file.identity, file.sample, file.known = now, then.sample, WHICH_CONTENTS
        pthread_mutex_unlock(&files_lock)
    if same:
        return fd
    unistd.close(fd)
    return fail(failure, MALFORMED, -1, "the file was replaced, rewritten or cut since the table "
                "was opened, so its offsets no longer hold; open the table again")


cdef inline int borrow_file(Cursor* c, File* file) noexcept nogil:
    """Returns a descriptor that stays open until `return_file`."""
    pthread_mutex_lock(&files_lock)
    cdef int fd = file.fd
    if fd >= 0:
        file.users += 1
        unlink_file(file)
        link_as_newest(file)
    pthread_mutex_unlock(&files_lock)
    if fd >= 0:
        return fd

    cdef PyThreadState* paused = pause(c)
    fd = reopen(file, c.failure)
    if fd >= 0:
        pthread_mutex_lock(&files_lock)
        if file.fd >= 0:  # another thread was quicker
            unistd.close(fd)
        else:
            close_idle_files(file.allowance, file.allowance.limit - 1)
            close_idle_files(&process_allowance, descriptor_share() - 1)
            file.fd = fd
            link_as_newest(file)
            file.allowance.open += 1
            process_allowance.open += 1
        file.users += 1
        fd = file.fd
        pthread_mutex_unlock(&files_lock)
    resume(c, paused)
    return fd


cdef inline void return_file(File* file) noexcept nogil:
    pthread_mutex_lock(&files_lock)
    file.users -= file.users > 0
    if file.allowance.open > file.allowance.limit:
        close_idle_files(file.allowance, file.allowance.limit)
    pthread_mutex_unlock(&files_lock)


cdef void lock_files() noexcept nogil:
    pthread_mutex_lock(&files_lock)


cdef void unlock_files() noexcept nogil:
    pthread_mutex_unlock(&files_lock)


cdef void adopt_files_after_fork() noexcept nogil:
    cdef File* file = open_files.newer
    while file != &open_files:
        file.users = 0  # those threads did not come along
        file = file.newer
    unlock_files()


open_files.newer = open_files.older = &open_files
pthread_mutex_init(&files_lock, NULL)
pthread_atfork(lock_files, unlock_files, adopt_files_after_fork)
