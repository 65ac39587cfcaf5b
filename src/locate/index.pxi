# Keys and where their records lie. Once built it is only read, so threads and forks share it.

cdef enum:
    SPELLED_OUT = -1  # the entry's offset is the number of its location in `Index.spelled`
    HASH_BATCH = 64


cdef packed struct Entry:
    i64 offset
    int32_t archive


cdef struct Index:
    Strings keys
    Buffer entries
    Strings paths
    Buffer files  # a File* for each path
    Strings spelled  # locations that are more than path:offset, or less
    Buffer root  # empty, or a folder and a slash
    Allowance allowance
    bint all_foreign


cdef struct Place:
    Location location
    File* file  # NULL for a whole file or a command
    int32_t archive


cdef inline Entry* entry_at(const Index* index, size_t position) noexcept nogil:
    return <Entry*>index.entries.data + position


cdef inline File* file_at(const Index* index, size_t archive) noexcept nogil:
    return (<File**>index.files.data)[archive]


cdef inline i64 find_key(const Index* index, Line key) noexcept nogil:
    if not index.keys.slot_count:
        return -1
    cdef uint64_t hash = hash_of(key)
    cdef uint32_t likely = <uint32_t>first_slot(&index.keys, hash)[0]
    if likely:  # its entry can be on the way while its text is compared
        prefetch_memory(entry_at(index, likely - 1))
    return <i64><uint32_t>find_slot(&index.keys, key, hash)[0] - 1


cdef inline Line path_of(const Location* location) noexcept nogil:
    return Line(location.path, location.path + location.path_size)


cdef inline void request_range(Request* request, const Place* place) noexcept nogil:
    request.range = place.location.range
    request.slices[0].given = request.slices[1].given = False


cdef int join_root(const Index* index, Line path, Buffer* out) noexcept nogil:
    out.size = 0
    if path.at < path.end and path.at[0] != c'/' and append(
            out, index.root.data, index.root.size) < 0:
        return -1
    return -1 if append(out, path.at, path.end - path.at) < 0 else append(out, b"", 1)


cdef int32_t archive_number(Index* index, Line path) except -1:
    cdef size_t count = index.files.size // sizeof(File*)
    if count and same_text(string_at(&index.paths, count - 1), path):
        return count - 1
    cdef i64 number = find_string(&index.paths, path)
    if number >= 0:
        return number
    cdef Buffer full = Buffer(NULL, 0, 0)
    cdef File* file = <File*>calloc(1, sizeof(File))
    if file == NULL or join_root(index, path, &full) < 0 or append(
            &index.files, &file, sizeof(File*)) < 0:
        free(file)
        release(&full)
        raise MemoryError()
    file.path, file.fd, file.allowance = <char*>full.data, -1, &index.allowance
    return intern_string(&index.paths, path)


cdef inline int add_entry(Index* index, Line key, int32_t archive, i64 offset) except -1:
    cdef Entry entry = Entry(offset, archive)
    append_or_raise(&index.entries, &entry, sizeof(Entry))
    return add_string(&index.keys, key)


cdef inline int add_location(Index* index, Line key, Line text) except -1:
    cdef Location location
    cdef int32_t archive
    parse_location(text, &location)
    if location.offset >= 0:
        archive = archive_number(index, path_of(&location))
        if not location.range.axes:
            return add_entry(index, key, archive, location.offset)
    add_string(&index.spelled, text)
    return add_entry(index, key, SPELLED_OUT, count_strings(&index.spelled) - 1)


cdef inline void place_at(const Index* index, size_t position, Place* place) noexcept nogil:
    cdef Entry entry = entry_at(index, position)[0]
    cdef Line path
    place.archive = entry.archive
    if entry.archive == SPELLED_OUT:
        parse_location(string_at(&index.spelled, entry.offset), &place.location)
        if place.location.offset >= 0:
            place.archive = find_string(&index.paths, path_of(&place.location))
    else:
        path = string_at(&index.paths, entry.archive)
        place.location.path, place.location.path_size = path.at, path.end - path.at
        place.location.offset = entry.offset
        place.location.command = False
        place.location.range.axes = 0
    place.file = file_at(index, place.archive) if place.archive >= 0 else NULL


cdef struct Repeats:
    size_t count
    i64 first  # the position of the first key that came again
    i64 clash  # the position of a key from an earlier source that came again, or -1


cdef int hash_new_keys(Index* index, Repeats* repeats) except -1:
    """A key that comes again keeps its first position and takes its last location."""
    cdef Strings* keys = &index.keys
    cdef size_t i, batch, size, earlier = keys.hashed, total = count_strings(keys)
    cdef uint64_t* ends = <uint64_t*>keys.ends.data
    cdef uint64_t* slot
    cdef uint64_t hashes[HASH_BATCH]
    cdef Line texts[HASH_BATCH]
    cdef uint64_t read_to = ends[earlier - 1] if earlier else 0
    cdef uint64_t kept_to = read_to
    cdef i64 known
    repeats[0] = Repeats(0, -1, -1)
    make_slots(keys)
    for batch in range(earlier, total, HASH_BATCH):
        # Slots are fetched a batch ahead, since nearly each is a cache miss.
        for i in range(min(<size_t>HASH_BATCH, total - batch)):
            texts[i] = Line(keys.text.data + read_to, keys.text.data + ends[batch + i])
            read_to = ends[batch + i]
            hashes[i] = hash_of(texts[i])
            prefetch_memory(first_slot(keys, hashes[i]))
        for i in range(min(<size_t>HASH_BATCH, total - batch)):
            slot = find_slot(keys, texts[i], hashes[i])
            if slot[0]:
                known = <uint32_t>slot[0] - 1
                entry_at(index, known)[0] = entry_at(index, batch + i)[0]
                repeats.first = repeats.first if repeats.count else known
                repeats.count += 1
                if known < <i64>earlier and repeats.clash < 0:
                    repeats.clash = known
                continue
            size = texts[i].end - texts[i].at
            if repeats.count:
                memmove(keys.text.data + kept_to, texts[i].at, size)
                ends[keys.hashed] = kept_to + size
                entry_at(index, keys.hashed)[0] = entry_at(index, batch + i)[0]
            kept_to += size
            take_slot(slot, hashes[i], keys.hashed)
            keys.hashed += 1
    keys.text.size = kept_to
    keys.ends.size = 8 * keys.hashed
    index.entries.size = sizeof(Entry) * keys.hashed
    return 0


cdef void close_index_files(Index* index) noexcept nogil:
    """Files in use by another thread are closed as it returns them."""
    lock_files()
    index.allowance.limit = 0
    close_idle_files(&index.allowance, 0)
    unlock_files()


cdef void free_index(Index* index) noexcept nogil:
    cdef size_t i
    cdef File* file
    lock_files()
    for i in range(index.files.size // sizeof(File*)):
        file = file_at(index, i)
        if file.fd >= 0:
            close_file(file)
        free(file.path)
        free(file)
    unlock_files()
    free_strings(&index.keys)
    free_strings(&index.paths)
    free_strings(&index.spelled)
    release(&index.entries)
    release(&index.files)
    release(&index.root)


cdef int enter_whole_file(const Index* index, Reader* r, const Place* place) noexcept nogil:
    cdef Identity identity
    cdef Line path = path_of(&place.location)
    if place.location.command or (path.end - path.at == 1 and path.at[0] == c'-'):
        return FOREIGN
    if join_root(index, path, &r.staging) < 0:
        return fail_memory(&r.failure)
    cdef const char* full = <const char*>r.staging.data
    # Merely opening a named pipe would use up its writer.
    if identify(-1, full, &identity) == 0 and not identity.regular:
        return FOREIGN
    cdef int fd = open_for_reading(full, &identity, &r.failure)
    if fd < 0:
        return -1
    r.owns_fd = True
    r.file = NULL
    r.input.ahead = FIRST_READ
    point_reader(r, fd, identity.size, False)
    return sort_of(&r.input, full)


cdef inline int enter_place(const Index* index, Reader* r, const Place* place) noexcept nogil:
    """Points the reader at the place's file, and returns its Sort. `leave_place` must follow."""
    cdef Cursor* c = &r.input
    cdef File* file = place.file
    cdef PyThreadState* paused
    cdef int sort
    if index.all_foreign:
        return FOREIGN
    if file == NULL:
        paused = pause(c)
        sort = enter_whole_file(index, r, place)
        resume(c, paused)
        return sort
    if file.sort == FOREIGN:
        return FOREIGN
    cdef int fd = borrow_file(c, file)
    if fd < 0:
        return -1
    r.borrowed = True
    if r.file != file:
        point_reader(r, fd, file.identity.size, False)
    r.file = file
    c.fd = fd
    if file.sort == UNSEEN:
        seek(c, 0)
        sort = sort_of(c, file.path)
        if sort < 0:
            return -1
        file.sort = <Sort>sort
    return file.sort


cdef inline void leave_place(Reader* r) noexcept nogil:
    if r.borrowed:
        return_file(r.file)
    if r.owns_fd:
        unistd.close(r.input.fd)
    r.borrowed = r.owns_fd = False


cdef inline int describe_place(const Index* index, Reader* r, const Place* place,
                               Header* h) noexcept nogil:
    """Returns 0, or FOREIGN if Python must read it. `leave_place` must follow either way."""
    cdef int sort = enter_place(index, r, place)
    if sort < 0:
        r.failure.offset = place.location.offset
    if sort < 0 or sort == FOREIGN:
        return sort
    cdef Cursor* c = &r.input
    r.blocks = sort == BLOCKS
    cdef i64 offset = place.location.offset >> (SLOT_BITS if r.blocks else 0)
    if not 0 <= offset - tell(c) <= FIRST_READ and offset != r.block.offset:
        # A jump: guess that this record is like the last, and get a small one in one read.
        c.ahead = SMALL_READ if r.last_size > 4 * FIRST_READ else max(
            r.last_size + (SMALL_READ if r.blocks else 32), SMALL_READ)
    if describe_at(r, h, place.location.offset) < 0:
        return -1
    r.last_size = stored_size(r, h)
    return 0
