# Local files as sources, and the check that a file has not been replaced or rewritten.

# A table's offsets are valid only while its files keep their bytes. A file's inode and times show
# that it may have changed, and a checksum over a sample of its bytes then decides.

cdef enum:
    SAMPLED_WHOLE = 24 << 10
    SAMPLE_SPAN = 2 << 10
    NOT_LISTED = -1  # stands for a file's time of change, which an scpx does not store
    TIMESTAMP_TICK = 20_000_000  # nanoseconds, within which a second write may leave no trace

TICK_NANOSECONDS = TIMESTAMP_TICK


# What a file was like when it was first seen. `files_lock` guards it, except in `is_known`.
cdef struct Identity:
    i64 size  # of the part that was sampled; -1 until the file has been seen
    uint32_t sample
    FileFacts facts  # as they were when the sample last matched; an scpx gives only `modified`
    bint too_fresh  # it had just been written, so another write may not show in its times
    int changes  # how often the facts changed while a sample of only a part still matched


cdef i64 changes_in_all_files = 0  # goes up whenever any file's `changes` does


cdef inline bint is_known(const Identity* identity) noexcept nogil:
    return load_relaxed(&identity.size) >= 0


cdef inline Identity copy_identity(const Identity* identity) noexcept nogil:
    lock(&files_lock)
    cdef Identity copied = identity[0]
    unlock(&files_lock)
    return copied


cdef void update_identity(Identity* identity, const Identity* now) noexcept nogil:
    lock(&files_lock)
    if identity.changes != now.changes:
        store_relaxed(&changes_in_all_files, changes_in_all_files + 1)
    identity.sample, identity.facts = now.sample, now.facts
    identity.too_fresh, identity.changes = now.too_fresh, now.changes
    store_relaxed(&identity.size, now.size)
    unlock(&files_lock)


cdef uint32_t sample_of(int fd, i64 size) noexcept nogil:
    """Return a checksum of the first `size` bytes, or if many, of their start, middle and end."""
    cdef uint8_t data[SAMPLED_WHOLE]
    cdef int i, spans = 1 if size <= SAMPLED_WHOLE else 3
    cdef i64 each = size if spans == 1 else SAMPLE_SPAN
    cdef Span part
    for i in range(spans):
        part = Span(&data[i * each], each)
        if read_descriptor(fd, i * (size - each) // 2, &part, 1) != each:
            return 0
    return kf_crc32c(data, spans * each)


def sample_of_source(ByteStream stream not None):
    """Return the checksum that `sample_of` gives, for the bytes of any store."""
    cdef i64 size = stream.size, spans = 1 if size <= SAMPLED_WHOLE else 3
    cdef i64 each = size if spans == 1 else SAMPLE_SPAN
    parts = []
    for i in range(spans):
        stream.seek(i * (size - each) // 2)
        parts.append(stream.take(each))
    return crc32c(b"".join(parts))


def listed_identity(i64 size, uint32_t sample, i64 modified):
    """Return a local file's identity as a compiled list gives it."""
    cdef Identity identity
    memset(&identity, 0, sizeof(identity))
    identity.size, identity.sample = size, sample
    identity.facts.modified, identity.facts.changed = modified, NOT_LISTED
    return identity


cdef int fail_stale(Failure* failure) noexcept nogil:
    return fail(failure, MALFORMED, -1, "the file has changed since its scpx was compiled, so that "
                "is stale; compile it anew with `kaldiio-fast index`")


cdef inline bint same_facts(const FileFacts* a, const FileFacts* b) noexcept nogil:
    return (a.inode == b.inode and a.born == b.born and a.modified == b.modified
            and a.changed == b.changed and a.size == b.size)


cdef int confirm_identity(Identity* identity, int fd, const FileFacts* now,
                          Failure* failure) noexcept nogil:
    """Fail if the file's bytes have changed since it was first seen. It may have grown.

    The first call records the identity. Returns its `changes`, or -1.
    """
    cdef Identity then = copy_identity(identity)
    cdef bint same = then.size >= 0 and same_facts(&then.facts, now)
    cdef bint compiled = then.facts.changed == NOT_LISTED
    if same and not then.too_fresh:
        return then.changes
    then.too_fresh = 0 <= nanoseconds_now() - now.changed < TIMESTAMP_TICK
    if then.size < 0:
        then.size, then.changes = committed_size(fd, now.size), 0
        then.sample = sample_of(fd, then.size)
    elif now.size < then.size or sample_of(fd, then.size) != then.sample:
        if compiled:
            return fail_stale(failure)
        return fail(failure, MALFORMED, -1, "the file was replaced, rewritten or cut since it "
                    "was opened, so its offsets no longer hold; open the table again")
    elif not (same or (compiled and then.facts.modified == now.modified)) and (
            then.size > SAMPLED_WHOLE):
        then.changes = then.changes % INT32_MAX + 1
    then.facts = now[0]
    update_identity(identity, &then)
    return then.changes


# A file source either stays open, or belongs to a table that closes and reopens it as needed.

cdef struct File:
    Descriptor descriptor  # without a budget, it stays open and is never opened again
    const char* path
    Identity identity
    i64 end  # reads stop here, unless it has grown by an append that is complete


cdef int reopen(File* file, Failure* failure) noexcept nogil:
    """Open the file again and check its identity. Return the new descriptor, or -1."""
    cdef FileFacts now
    cdef int fd = open_for_reading(file.path, &now, failure)
    if fd >= 0 and confirm_identity(&file.identity, fd, &now, failure) < 0:
        close_descriptor(fd)
        return -1
    return fd


cdef inline int borrow_file(File* file, Failure* failure) noexcept nogil:
    """Return a descriptor for the file, opening it if need be. `return_file` must follow."""
    if file.descriptor.budget == NULL:
        return file.descriptor.fd
    cdef int fd = borrow_descriptor(&file.descriptor)
    if fd >= 0:
        return fd
    fd = reopen(file, failure)
    return -1 if fd < 0 else adopt_descriptor(&file.descriptor, fd)


cdef inline void return_file(File* file) noexcept nogil:
    if file.descriptor.budget != NULL:
        return_descriptor(&file.descriptor)


cdef i64 read_file(Cursor* c, i64 offset, Span* parts, int count, size_t needed) noexcept nogil:
    """Serve as `Source.read` for a local file."""
    cdef File* file = <File*>c.source.owner
    cdef PyThreadState* paused
    cdef i64 started, got = -1
    cdef int fd
    if offset >= load_relaxed(&file.end) and measure_file(c) < 0:
        return -1
    cdef size_t left = min(<size_t>max(load_relaxed(&file.end) - offset, 0), MAX_READ)
    if left == 0:
        return 0
    if parts.size >= left:
        parts.size, count = left, 1
    elif count > 1:
        parts[1].size = min(parts[1].size, left - parts.size)
    while True:
        paused = suspend_gil(c)
        fd = borrow_file(file, c.failure)
        if fd >= 0:
            started = nanoseconds_now()
            got = read_descriptor(fd, offset, parts, count)
            note_read(latency_of(c), started, got)
            return_file(file)
        restore_gil(c, paused)
        if fd < 0 or (got < 0 and retry_after(c, offset, <int>-got) < 0):
            return -1
        if got >= 0:
            return got


cdef void advise_file(const Source* source, i64 offset, i64 size) noexcept nogil:
    """Have the kernel start to fetch these bytes, if the source is a local file."""
    cdef Failure ignored
    if source.read != read_file:
        return
    init_failure(&ignored)
    cdef int fd = borrow_file(<File*>source.owner, &ignored)
    if fd >= 0:
        will_need(fd, offset, size)
        return_file(<File*>source.owner)


cdef i64 measure_file(Cursor* c) noexcept nogil:
    """Return the file's size now, without an append that is still in progress; or -1."""
    cdef File* file = <File*>c.source.owner
    cdef FileFacts now
    cdef int fd = borrow_file(file, c.failure)
    if fd < 0:
        return -1
    cdef int status = facts_of(fd, NULL, &now)
    if status == 0 and is_known(&file.identity) and now.size != load_relaxed(&file.end):
        now.size = committed_size(fd, now.size)
        store_relaxed(&file.end, now.size)
    return_file(file)
    return now.size if status == 0 else fail_system(c.failure, -1, -status)


cdef int confirm_file(Cursor* c) noexcept nogil:
    """Serve as `Source.confirm` for a local file."""
    cdef File* file = <File*>c.source.owner
    cdef FileFacts now
    if not is_known(&file.identity):
        return 0
    cdef int status = -1, fd = borrow_file(file, c.failure)
    if fd >= 0:
        status = facts_of(fd, NULL, &now)
        status = (fail_system(c.failure, -1, -status) if status < 0
                  else confirm_identity(&file.identity, fd, &now, c.failure))
        return_file(file)
    return status


cdef inline Source file_source(File* file, i64 size) noexcept nogil:
    return Source(read_file, measure_file, confirm_file, file, NULL, size, False, True, True, NULL,
                  NULL)


cdef inline Source lend_descriptor(File* file, int fd) noexcept nogil:
    """Return a source for reading one record from a descriptor that someone else owns.

    The file's size is measured only if the record needs it.
    """
    file.descriptor.budget, file.descriptor.fd = NULL, fd
    file.identity.size, file.end = -1, MAX_OFFSET
    return file_source(file, 0)


cdef int open_regular_file(File* file, const char* path, bint one_record, Source* source,
                           Failure* failure) noexcept nogil:
    """Open a file as `source`. Return 1, -1, or 0 without opening it if it is a pipe or device."""
    cdef FileFacts facts
    cdef FileFacts* wanted = NULL if one_record else &facts
    # Merely opening a named pipe would use up its writer.
    if facts_of(-1, path, &facts) == 0 and not facts.regular:
        return 0
    source[0] = lend_descriptor(file, open_for_reading(path, wanted, failure))
    if file.descriptor.fd < 0:
        return -1
    if not one_record:  # one record cannot be mixed up with another key's bytes
        confirm_identity(&file.identity, file.descriptor.fd, &facts, failure)
        file.end = facts.size = file.identity.size
    source.size = facts.size
    return 1


cdef inline void close_file(File* file) noexcept nogil:
    if file.descriptor.budget != NULL:
        lock(&files_lock)
        if file.descriptor.fd >= 0 and not file.descriptor.users:
            evict(&file.descriptor)
        unlock(&files_lock)
    elif file.descriptor.fd >= 0:
        close_descriptor(file.descriptor.fd)
        file.descriptor.fd = -1


@cython.final
@cython.no_gc_clear
cdef class FileSource(ByteSource):
    """A regular file. `open_local_file` and `refer_to_local_file` make one."""

    cdef File file
    cdef bytes path
    cdef DescriptorLimit limit

    def __cinit__(self):
        self.file.descriptor.fd = self.file.identity.size = -1

    def __dealloc__(self):
        close_file(&self.file)

    @property
    def identity(self):
        return copy_identity(&self.file.identity) if is_known(&self.file.identity) else None

    @property
    def modified(self):
        return copy_identity(&self.file.identity).facts.modified

    def close(self):
        with cython.critical_section(self):
            close_file(&self.file)


cdef bytes path_bytes(str path):
    data = os.fsencode(path)
    if b"\0" in data:
        raise ValueError(f"the path {path!r} holds a null byte")
    return data


def open_local_file(str path not None):
    """Return a source that holds the file open, or None if it is no regular file."""
    cdef FileSource source = FileSource.__new__(FileSource)
    cdef Failure failure
    cdef int status
    init_failure(&failure)
    source.path = path_bytes(path)
    source.file.path = source.path
    with nogil:
        status = open_regular_file(&source.file, source.file.path, False, &source.native, &failure)
    if status < 0:
        raise exception_of(&failure, path)
    return source if status else None


cdef FileSource unopened_file(str path, DescriptorLimit limit):
    """Return a source that opens the file at its first read."""
    cdef FileSource source = FileSource.__new__(FileSource)
    source.path, source.limit = encoded(path), limit
    source.file.path, source.file.descriptor.budget = source.path, &limit.budget
    source.native = file_source(&source.file, 0)
    return source


def refer_to_local_file(str path not None, identity, DescriptorLimit limit not None):
    """Return a source that opens the file whenever it must, and checks it against `identity`.

    Without an identity, the file's is recorded now. A file that cannot be read fails only later.
    """
    cdef FileSource source = unopened_file(path, limit)
    cdef File* file = &source.file
    cdef FileFacts facts
    cdef Failure ignored
    cdef int fd
    facts.size = 0
    if identity is not None:
        file.identity = identity
    else:
        with nogil:
            if facts_of(-1, file.path, &facts) == 0 and facts.regular:
                fd = reopen(file, &ignored)
                if fd >= 0:
                    close_descriptor(fd)
    file.end = max(file.identity.size, 0)
    source.native.size = facts.size if file.identity.size < 0 else file.end  # it would not open
    return source
