# The index of a table, which maps keys to positions and positions to locations.

# An index is a few flat arrays, or a compiled list instead. It has no Python object for any key,
# since their reference counts would make forked workers copy its pages. A pickle stores the same
# arrays, with the hash tables.

cdef enum:
    AS_TEXT = -1  # as an entry's archive: its offset then numbers a location in `Index.texts`
    INDEX_BUFFERS = 11


# One key's location: an archive's number and an address in it.
cdef packed struct Entry:
    i64 offset
    int32_t archive


# What all keys have in common, which rules out most other texts without hashing them.
cdef struct KeyTraits:
    uint32_t longest
    uint8_t first_bytes[256]


cdef struct Index:
    Strings keys
    Buffer traits
    Buffer entries
    Buffer listed  # empty, or a ListedInfo for each entry
    Strings paths  # of the archives
    Strings texts  # the locations that are not just path:offset
    # An index of utterances has these three instead of the five above.
    Buffer segments  # a Segment for each key
    Buffer segments_name
    const Index* recordings
    void* compiled  # a CompiledList, which stands in for all but `paths` and `traits`; or NULL


cdef inline Entry* entry_at(const Index* index, size_t position) noexcept nogil:
    return <Entry*>index.entries.data + position


cdef inline ListedInfo* listed_at(const Index* index, size_t position) noexcept nogil:
    return <ListedInfo*>index.listed.data + position if index.listed.size else NULL


cdef inline KeyTraits* key_traits(const Index* index) noexcept nogil:
    return <KeyTraits*>index.traits.data


cdef inline size_t count_keys(const Index* index) noexcept nogil:
    if index.compiled != NULL:
        return (<CompiledList>index.compiled).count
    return count_strings(&index.keys)


cdef inline i64 find_key(const Index* index, Line key) noexcept nogil:
    """Return the key's position, -1 if it is absent, or LIST_FAILED from a compiled list."""
    if not index.keys.slot_count:
        return -1 if index.compiled == NULL else (<CompiledList>index.compiled).find(key)
    cdef uint64_t hash = hash_of(key)
    cdef uint32_t likely = <uint32_t>first_slot(&index.keys, hash)[0]
    if likely and index.entries.size:  # its entry can be on the way while its text is compared
        prefetch_memory(entry_at(index, likely - 1))
    return <i64><uint32_t>find_slot(&index.keys, key, hash)[0] - 1


cdef inline Segment* segment_at(const Index* index, size_t position) noexcept nogil:
    return <Segment*>index.segments.data + position


cdef inline const Index* records_of(const Index* index) noexcept nogil:
    """Return the index that lists the stored records: for utterances, that of the recordings."""
    return index if index.recordings == NULL else index.recordings


cdef inline size_t record_at(const Index* index, size_t position) noexcept nogil:
    """Return the position of a key's stored record in `records_of(index)`."""
    return position if index.recordings == NULL else <size_t>segment_at(index, position).recording


cdef inline void ref_at(const Index* index, size_t position, RecordRef* ref) noexcept nogil:
    """Fill in `ref` for the key at a position.

    A compiled list may take the GIL for it, so the caller must have no mutex locked. If the list
    fails, it sets `ref.failed_list`.
    """
    cdef const Buffer* name = &index.segments_name
    ref_of_record(records_of(index), record_at(index, position), ref)
    if index.recordings != NULL:
        ref.key = string_at(&index.keys, position)
        ref.location.range.segment = NamedSegment(
            segment_at(index, position), ref.record_key, Line(name.data, &name.data[name.size]),
            False)


cdef inline void ref_of_record(const Index* index, size_t position, RecordRef* ref) noexcept nogil:
    """Like `ref_at`, for an index that lists stored records itself."""
    if index.compiled != NULL:
        (<CompiledList>index.compiled).get_ref(&index.paths, position, ref)
        return
    cdef Entry entry = entry_at(index, position)[0]
    cdef Line path
    ref.failed_list = NULL
    ref.key = ref.record_key = string_at(&index.keys, position)
    ref.record, ref.archive, ref.listed = position, entry.archive, listed_at(index, position)
    if entry.archive == AS_TEXT:
        parse_location(string_at(&index.texts, entry.offset), &ref.location)
        if ref.location.offset >= 0:
            ref.archive = find_string(&index.paths, path_of(&ref.location))
    else:
        path = string_at(&index.paths, entry.archive)
        ref.location.path, ref.location.path_size = path.at, path.end - path.at
        ref.location.offset = entry.offset
        ref.location.command = False
        clear_range(&ref.location.range)


cdef void list_buffers(Index* index, Buffer** out) noexcept nogil:
    """Point `out` at each array of the index, in the order that a pickle stores them."""
    out[0], out[1] = &index.keys.text, &index.keys.ends
    out[2], out[3] = &index.paths.text, &index.paths.ends
    out[4], out[5] = &index.texts.text, &index.texts.ends
    out[6], out[7] = &index.entries, &index.listed
    out[8], out[9], out[10] = &index.traits, &index.segments, &index.segments_name


# The index as Python sees it. It never changes once it is built, so threads and forks share it.

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object)


@cython.final
cdef class KeyIndex:
    """A key's position, and a position's location. `KeyIndexBuilder` makes one.

    Where its keys are utterances cut out of `recordings`, the locations are those of that index.
    """

    cdef Index index
    cdef readonly KeyIndex recordings
    cdef readonly CompiledList compiled  # or None
    cdef list files  # a ListedFile for each archive that a compiled list named; or None
    cdef object __weakref__

    def __dealloc__(self):
        free_strings(&self.index.keys)
        free_strings(&self.index.paths)
        free_strings(&self.index.texts)
        release(&self.index.entries)
        release(&self.index.listed)
        release(&self.index.traits)
        release(&self.index.segments)
        release(&self.index.segments_name)

    cdef void cut_from(self, KeyIndex recordings) noexcept:
        """Make this an index of utterances within these recordings."""
        self.recordings = recordings
        self.index.recordings = NULL if recordings is None else &recordings.index

    def __reduce__(self):
        cdef Buffer* buffers[INDEX_BUFFERS]
        if self.compiled is not None:
            return self.compiled.reference
        list_buffers(&self.index, buffers)
        arrays = [bytes_of(buffers[i]) for i in range(INDEX_BUFFERS)]
        slots = slot_bytes(&self.index.keys), slot_bytes(&self.index.paths)
        return restore_index, (arrays, *slots, self.recordings, self.files)

    def __len__(self):
        return count_keys(&self.index)

    def __iter__(self):
        cdef size_t position
        for position in range(count_keys(&self.index)):
            yield self.key_at(position)

    def __contains__(self, key):
        return self.find(key) >= 0

    cpdef i64 find(self, key) except -2:
        """Return the key's position, or -1."""
        cdef Py_ssize_t size = 0
        cdef const uint8_t* text
        if not isinstance(key, str):
            return -1
        try:
            text = <const uint8_t*>PyUnicode_AsUTF8AndSize(key, &size)
        except UnicodeEncodeError:
            try:
                data = str.encode(key, "utf-8", "surrogateescape")
            except UnicodeEncodeError:
                return -1
            return self.find_text(line_of(data))
        return self.find_text(Line(text, text + size))

    cdef inline i64 find_text(self, Line key) except -2:
        cdef i64 position = find_key(&self.index, key)
        if position == LIST_FAILED:
            raise self.compiled.error()
        return position

    cdef inline i64 find_near(self, Line key, size_t likely) except -2:
        """Return the key's position or -1, trying the position `likely` first.

        A corpus's lists are mostly in one order, so no key need be hashed.
        """
        cdef RecordRef key_ref
        if likely < count_keys(&self.index) and same_text(self.key_line(likely, &key_ref), key):
            return likely
        return self.find_text(key)

    cdef inline int get_ref(self, i64 position, RecordRef* ref) except -1:
        ref_at(&self.index, self.checked(position), ref)
        return check_ref(ref)

    cdef inline Line key_line(self, i64 position, RecordRef* key_ref) except *:
        """Return the key at a position. Its bytes may lie in `key_ref`."""
        if self.index.compiled == NULL:
            return string_at(&self.index.keys, self.checked(position))
        self.get_ref(position, key_ref)
        return key_ref.key

    def find_keys_of(self, KeyIndex other not None):
        """Return the position here of each of the other's keys, or -1."""
        positions = np.empty(len(other), np.int64)
        cdef i64[::1] out = positions
        cdef Py_ssize_t i
        cdef i64 found = -1
        cdef RecordRef key_ref
        for i in range(out.shape[0]):
            found = out[i] = self.find_near(other.key_line(i, &key_ref), found + 1)
        return positions

    def is_keyed_like(self, KeyIndex other not None):
        """Return whether both are known, at no cost, to have the same keys in the same order."""
        if self.compiled is None or other.compiled is None:
            return self is other
        ours, theirs = self.compiled.header, other.compiled.header
        return (ours.keys, ours.digest) == (theirs.keys, theirs.digest)

    def has_just(self, keys):
        """Return whether a collection without repeats has all of these keys and no others."""
        cdef i64 found = -1
        cdef Py_ssize_t size = 0
        cdef const uint8_t* text
        if len(keys) != len(self):
            return False
        for key in keys:
            if type(key) is str and PyUnicode_IS_ASCII(key):
                text = <const uint8_t*>PyUnicode_AsUTF8AndSize(key, &size)
                found = self.find_near(Line(text, text + size), found + 1)
            else:
                found = self.find(key)
            if found < 0:
                return False
        return True

    def keys_at(self, const i64[::1] positions not None):
        cdef Py_ssize_t i
        return [self.key_at(positions[i]) for i in range(positions.shape[0])]

    def spaced_keys(self, const i64[::1] positions not None):
        """Return the keys' bytes, each followed by a space."""
        cdef Buffer text = Buffer(NULL, 0, 0)
        cdef Py_ssize_t i
        cdef Line key
        cdef RecordRef key_ref
        try:
            for i in range(positions.shape[0]):
                key = self.key_line(positions[i], &key_ref)
                append_or_raise(&text, key.at, key.end - key.at)
                append_or_raise(&text, b" ", 1)
            return bytes_of(&text)
        finally:
            release(&text)

    cdef inline size_t checked(self, i64 position) except? 0:
        """Return the position, or raise IndexError if it is outside the index."""
        if not 0 <= position < <i64>count_keys(&self.index):
            raise IndexError(f"position {position} is outside a table of {len(self)} records")
        return position

    cdef int check_all(self, const i64[::1] positions) except -1:
        """Raise IndexError if any position is outside the index. None stands for all."""
        cdef Py_ssize_t i
        for i in range(0 if positions is None else positions.shape[0]):
            self.checked(positions[i])
        return 0

    cpdef str key_at(self, i64 position):
        cdef RecordRef key_ref
        cdef Line key = self.key_line(position, &key_ref)
        return text_of(key.at, key.end - key.at)

    def location_at(self, i64 position):
        """Return what an scp line would have after the key."""
        cdef const Index* index = records_of(&self.index)
        cdef RecordRef ref
        if index.compiled != NULL:
            self.get_ref(position, &ref)
            rest = text_of(ref.location_text.at, ref.location_text.end - ref.location_text.at)
            if ref.archive < 0:
                return rest
            return f"{string_text(&index.paths, ref.archive)}:{ref.location.offset}{rest}"
        cdef Entry entry = entry_at(index, record_at(&self.index, self.checked(position)))[0]
        if entry.archive == AS_TEXT:
            return string_text(&index.texts, entry.offset)
        return f"{string_text(&index.paths, entry.archive)}:{entry.offset}"

    def is_command(self, i64 position):
        cdef RecordRef ref
        self.get_ref(position, &ref)
        return ref.location.command

    def has_commands(self):
        cdef const Strings* texts = &records_of(&self.index).texts
        cdef Location location
        cdef size_t i
        for i in range(count_strings(texts)):
            parse_location(string_at(texts, i), &location)
            if location.command:
                return True
        return False

    def entries_in(self, str path not None):
        """Yield the key and address of each record in one archive."""
        cdef RecordRef ref
        cdef size_t position
        data = encoded(path)
        cdef i64 archive = find_string(&self.index.paths, line_of(data))
        for position in range(count_keys(&self.index) if archive >= 0 else 0):
            self.get_ref(position, &ref)
            if ref.archive == archive:
                yield self.key_at(position), ref.location.offset

    def furthest_addresses(self):
        """Return the largest address in each archive, in the order of `archives`."""
        furthest = np.zeros(count_strings(&records_of(&self.index).paths), np.int64)
        cdef i64[::1] out = furthest
        cdef RecordRef ref
        cdef size_t position
        for position in range(count_keys(&self.index)):
            self.get_ref(position, &ref)
            if ref.archive >= 0:
                out[ref.archive] = max(out[ref.archive], ref.location.offset)
        return furthest.tolist()

    def archives(self, size_t first=0):
        """Return the paths that records are found in by an address."""
        cdef const Strings* paths = &records_of(&self.index).paths
        return [string_text(paths, i) for i in range(first, count_strings(paths))]

    def listed_files(self):
        """Return what compiled lists say of the archives."""
        return (self if self.recordings is None else self.recordings).files or []

    def whole_files(self):
        """Yield the paths that are named without an offset."""
        cdef const Strings* texts = &records_of(&self.index).texts
        cdef Location location
        cdef size_t i
        for i in range(count_strings(texts)):
            parse_location(string_at(texts, i), &location)
            if location.offset < 0 and not location.command:
                yield text_of(location.path, location.path_size)
        cdef KeyIndex records = self if self.recordings is None else self.recordings
        if records.compiled is not None and records.compiled.header.has_whole_files:
            for i in range(count_keys(&records.index)):
                path, offset, _ = split_location(records.location_at(i))
                if offset < 0:
                    yield path

    def disk_order(self, const i64[::1] positions not None):
        """Return the permutation that sorts the positions by file and offset, or by recording."""
        sort_keys = np.empty((2, positions.shape[0]), np.int64)
        cdef i64[:, ::1] out = sort_keys
        cdef Py_ssize_t i
        for i in range(positions.shape[0]):
            self.get_sort_key(positions[i], &out[1, i], &out[0, i])
        return np.lexsort(sort_keys)

    cdef inline int get_sort_key(self, i64 position, i64* archive, i64* offset) except -1:
        """Give the two numbers that `disk_order` sorts a position by."""
        cdef RecordRef ref
        self.get_ref(position, &ref)
        archive[0], offset[0] = ref.archive, ref.location.offset
        if ref.archive < 0 and self.recordings is not None:
            offset[0] = ref.record
        return 0

    def in_disk_order(self):
        """Return whether `disk_order` would leave all the positions as they are."""
        cdef i64 position, archive, offset, last_archive = -1, last_offset = -1
        if self.compiled is not None:
            return self.compiled.header.in_disk_order
        for position in range(<i64>count_keys(&self.index)):
            self.get_sort_key(position, &archive, &offset)
            if archive < last_archive or (archive == last_archive and offset < last_offset):
                return False
            last_archive, last_offset = archive, offset
        return True

    def example(self):
        """Return the position of a record that has the listed type and row shape of all, or -1.

        Records without rows may have any. With a range or a segment anywhere, there is none.
        """
        cdef const ListedInfo* listed = <const ListedInfo*>self.index.listed.data
        cdef i64 i, found = -1
        if self.compiled is not None:
            return self.compiled.header.example
        if count_strings(&self.index.texts):
            return -1
        for i in range(<i64>(self.index.listed.size // sizeof(ListedInfo))):
            found = i if found < 0 and listed[i].rows else found
            if not listed[i].ndim or (listed[i].rows and not are_alike(&listed[i], &listed[found])):
                return -1
        return found


cdef inline bint are_alike(const ListedInfo* a, const ListedInfo* b) noexcept nogil:
    return a.kind == b.kind and a.type == b.type and a.ndim == b.ndim and a.cols == b.cols


def index_over(CompiledList compiled not None):
    """Return a KeyIndex that leaves its keys in a compiled list."""
    cdef KeyIndex index = KeyIndex.__new__(KeyIndex)
    cdef KeyTraits unknown  # its rows carry witnesses, so no stored key is looked up
    memset(&unknown, 0, sizeof(unknown))
    append_or_raise(&index.index.traits, &unknown, sizeof(unknown))
    for number, file in enumerate(compiled.files):
        path = encoded(file.path)
        if intern_string(&index.index.paths, line_of(path)) != number:
            raise FormatError(f"it names {file.path} twice", compiled.name)
    index.compiled, index.files, index.index.compiled = compiled, compiled.files, <void*>compiled
    return index


def restore_index(list arrays, bytes key_slots, bytes path_slots, KeyIndex recordings,
                  list files=None):
    """Unpickle an index. Its hash tables come as they were, so no key is hashed again."""
    cdef KeyIndex restored = KeyIndex.__new__(KeyIndex)
    cdef Buffer* buffers[INDEX_BUFFERS]
    cdef bytes data
    list_buffers(&restored.index, buffers)
    for i in range(INDEX_BUFFERS):
        data = arrays[i]
        append_or_raise(buffers[i], <const char*>data, len(data))
    restore_slots(&restored.index.keys, key_slots)
    restore_slots(&restored.index.paths, path_slots)
    restored.cut_from(recordings)
    restored.files = files
    return restored
