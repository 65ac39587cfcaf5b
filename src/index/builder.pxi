# Fills a KeyIndex from lists and archives.

cdef enum:
    HASH_BATCH = 64
    MOST_VALUES_A_BYTE = MAX_EXPANSION  # that a block can hold

Repeats = namedtuple("Repeats", "total first clash ambiguous")


cdef int32_t archive_number(Index* index, Line path) except -1:
    """Return the number of an archive's path, adding it if it is new."""
    cdef size_t count = count_strings(&index.paths)
    if count and same_text(string_at(&index.paths, count - 1), path):
        return count - 1
    return intern_string(&index.paths, path)


cdef inline int add_entry(Index* index, Line key, int32_t archive, i64 offset) except -1:
    """Append a key. It cannot be found until `hash_new_keys` has run."""
    cdef Entry entry = Entry(offset, archive)
    append_or_raise(&index.entries, &entry, sizeof(Entry))
    return add_string(&index.keys, key)


cdef inline int add_location(Index* index, Line key, Line text) except -1:
    """Append a key with its location as an scp line spells it."""
    cdef Location location
    cdef int32_t archive
    parse_location(text, &location)
    if location.offset >= 0:
        archive = archive_number(index, path_of(&location))
        if not location.range.axes:
            return add_entry(index, key, archive, location.offset)
    add_string(&index.texts, text)
    return add_entry(index, key, AS_TEXT, count_strings(&index.texts) - 1)


cdef int copy_entry(Index* index, KeyIndex other, i64 position) except -1:
    """Append another index's entry, with what that index knows of the record."""
    cdef RecordRef ref
    other.get_ref(position, &ref)
    if ref.archive < 0 or ref.location.range.axes:
        location = encoded(other.location_at(position))
        add_location(index, ref.key, line_of(location))
    else:
        add_entry(index, ref.key, archive_number(index, path_of(&ref.location)),
                  ref.location.offset)
    if ref.listed != NULL:
        append_or_raise(&index.listed, ref.listed, sizeof(ListedInfo))
    return 0


cdef int pad_listed_info(Index* index) except -1:
    """Give a blank ListedInfo to each entry that has none."""
    cdef size_t size = count_strings(&index.keys) * sizeof(ListedInfo)
    if reserve(&index.listed, size) < 0:
        raise MemoryError()
    memset(index.listed.data + index.listed.size, 0, size - index.listed.size)
    index.listed.size = size
    return 0


cdef inline void move_entry(Index* index, size_t source, size_t target) noexcept nogil:
    entry_at(index, target)[0] = entry_at(index, source)[0]
    if index.listed.size:
        listed_at(index, target)[0] = listed_at(index, source)[0]


cdef bint same_location(const Index* index, size_t one, size_t other) noexcept nogil:
    cdef Entry a = entry_at(index, one)[0], b = entry_at(index, other)[0]
    if a.archive == AS_TEXT and b.archive == AS_TEXT:
        return same_text(string_at(&index.texts, a.offset), string_at(&index.texts, b.offset))
    return a.archive == b.archive and a.offset == b.offset


cdef object hash_new_keys(Index* index, bint keep_repeats):
    """Enter the keys that were appended into the hash table, and return their Repeats.

    Unless `keep_repeats`, a repeated key gives its location to the earlier entry and is removed,
    and the later keys move up to close the gap.
    """
    cdef Strings* keys = &index.keys
    cdef size_t i, batch, size, earlier = keys.hashed, total = count_strings(keys)
    cdef uint64_t* ends = <uint64_t*>keys.ends.data
    cdef uint64_t* slot
    cdef uint64_t hashes[HASH_BATCH]
    cdef Line texts[HASH_BATCH]
    cdef uint64_t read_to = ends[earlier - 1] if earlier else 0
    cdef uint64_t kept_to = read_to
    cdef i64 known, repeats = 0, first = -1, clash = -1
    cdef list ambiguous = []
    cdef KeyTraits blank
    if not index.traits.size:
        memset(&blank, 0, sizeof(blank))
        append_or_raise(&index.traits, &blank, sizeof(blank))
    cdef KeyTraits* traits = key_traits(index)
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
                if known < <i64>earlier and clash < 0:
                    clash = known
                if not keep_repeats:
                    if not same_location(index, batch + i, known):
                        ambiguous.append(known)
                    move_entry(index, batch + i, known)
                    first = first if repeats else known
                    repeats += 1
                    continue
            size = texts[i].end - texts[i].at
            if repeats:
                memmove(keys.text.data + kept_to, texts[i].at, size)
                ends[keys.hashed] = kept_to + size
                move_entry(index, batch + i, keys.hashed)
            kept_to += size
            take_slot(slot, hashes[i], keys.hashed)
            traits.longest = max(traits.longest, <uint32_t>size)
            traits.first_bytes[keys.text.data[kept_to - size] if size else 0] = True
            keys.hashed += 1
    keys.text.size = kept_to
    keys.ends.size = 8 * keys.hashed
    index.entries.size = sizeof(Entry) * keys.hashed
    index.listed.size = min(index.listed.size, sizeof(ListedInfo) * keys.hashed)
    return Repeats(repeats, first, clash, ambiguous)


cdef ListedInfo listed_in(const IndexColumns* columns, i64 number) noexcept nogil:
    """Return the shape that an arkz index section gives for one of its records."""
    cdef uint64_t rows = kf_load64(columns.numbers + 8 * (columns.count + number))
    cdef uint64_t cols = kf_load64(columns.numbers + 8 * (2 * columns.count + number))
    cdef uint8_t kind = columns.codes[number], ndim = columns.codes[2 * columns.count + number]
    return listed_shape(kind, type_coded(columns.codes[columns.count + number]), ndim, rows, cols)


cdef bint add_index_section(Index* index, int32_t archive, const IndexColumns* columns, i64 start,
                            i64 index_start) except -1:
    """Append the records of an arkz index section. Return whether they are valid."""
    cdef const uint8_t* at = columns.keys.at
    cdef const uint8_t* end
    cdef uint64_t address = 0
    cdef ListedInfo listed
    cdef i64 number
    for number in range(columns.count):
        end = <const uint8_t*>memchr(at, c'\n', columns.keys.end - at)
        if (end == NULL) != (number == columns.count - 1):
            return False
        end = columns.keys.end if end == NULL else end
        address += kf_load64(columns.numbers + 8 * number)
        if end == at or not 0 < address >> SLOT_BITS < <uint64_t>(index_start - start):
            return False
        add_entry(index, Line(at, end), archive, (start << SLOT_BITS) + address)
        listed = listed_in(columns, number)
        append_or_raise(&index.listed, &listed, sizeof(ListedInfo))
        at = end + 1
    return True


cdef void measure_blocks(Index* index, i64 first, i64 end) noexcept nogil:
    """Set each record's stored size to that of its block, which reaches up to the next block.

    A shape that is too large for its block is dropped.
    """
    cdef i64 position, offset, start = end
    cdef ListedInfo* listed
    for position in range(<i64>count_strings(&index.keys) - 1, first - 1, -1):
        offset, listed = entry_at(index, position).offset >> SLOT_BITS, listed_at(index, position)
        if offset != start:
            start, end = offset, start
        listed.stored_size = end - start if 0 <= end - start <= UINT32_MAX else 0
        if listed.rows * listed.cols // MOST_VALUES_A_BYTE > max(end - start, 0):
            listed.ndim = 0


cdef bint has_whole_line(const Cursor* c) noexcept:
    """Return whether a whole line that is not blank is buffered."""
    cdef Line rest = Line(here(c), here(c) + buffered(c))
    return next_byte(&rest) != END and memchr(rest.at, c'\n', rest.end - rest.at) != NULL


cdef object unnamed_list_error(ListLines lines):
    """Return the error for a command in a file that was not opened as an scp."""
    name = lines.stream.name
    source = {"<stdin>": "-", "<stream>": "FILE"}.get(name, name)
    return CommandError(
        "this line ends in a bar, but commands run only from a list that was named as one. If it "
        f'is an scp, open "scp:{source}"; if it is a transcript, pass '
        'kind="token-vector"', name, lines.key_text(), line=lines.line)


@cython.final
cdef class PathRewriter:
    """Passes each path of a list through a URL policy, which may replace or refuse it.

    It remembers the last answer, since neighbouring lines mostly name the same archive.
    """

    cdef object url_policy
    cdef bint fetched
    cdef bytes asked
    cdef bytes answer
    cdef bytes location

    def __cinit__(self, url_policy):
        self.url_policy, self.fetched = url_policy, url_policy.fetched

    cdef int rewrite(self, ListLines lines) except -1:
        """Replace the path in `lines.rest` with the one that the policy gives."""
        cdef Location location
        parse_location(lines.rest, &location)
        cdef Line path = path_of(&location)
        if not self.fetched and (location.command or not is_url(path)):
            return 0
        if self.asked is None or not same_text(path, line_of(self.asked)):
            try:
                self.answer = encoded(self.url_policy.admit(text_of(path.at, location.path_size)))
            except FormatError as error:
                raise located(error, lines.stream.name, lines.key_text(), None,
                              lines.line) from None
            self.asked = path.at[:location.path_size]
        self.location = self.answer + path.end[:lines.rest.end - path.end]
        lines.rest = line_of(self.location)
        parse_location(lines.rest, &location)
        if self.fetched and location.command:  # as "x|[0]/." has just become
            raise FormatError("a fetched list is not trusted, so it may not run a command",
                              lines.stream.name, lines.key_text(), line=lines.line)
        return 0


@cython.final
cdef class KeyIndexBuilder:
    """Collects keys and locations, and then hands them over as a KeyIndex."""

    cdef KeyIndex growing

    def __cinit__(self):
        self.growing = KeyIndex.__new__(KeyIndex)

    def __len__(self):
        return len(self.growing)

    def key_at(self, i64 position):
        return self.growing.key_at(position)

    def archive_count(self):
        return count_strings(&self.growing.index.paths)

    def archives(self, size_t first):
        return self.growing.archives(first)

    def add_lines(self, ListLines lines not None, bint may_run, i64 most=PY_SSIZE_T_MAX,
                  url_policy=None):
        """Add the lines of an scp, and return whether more may follow.

        With `most`, stop after that many, or earlier rather than wait for a pipe. `url_policy`
        says where each path leads, or refuses it.
        """
        cdef PathRewriter rewriter = None if url_policy is None else PathRewriter(url_policy)
        cdef Cursor* c = &lines.stream.cursor
        cdef Location location
        cdef i64 count = 0
        while lines.advance():
            if rewriter is not None:
                rewriter.rewrite(lines)
            if not may_run:
                parse_location(lines.rest, &location)
                if location.command:
                    raise unnamed_list_error(lines)
            add_location(&self.growing.index, lines.key, lines.rest)
            count += 1
            if count == most or (most < PY_SSIZE_T_MAX and c.live and not has_whole_line(c)):
                return True
            if (most == PY_SSIZE_T_MAX and add_similar_lines(&self.growing.index, lines) > 255
                    or not count & 0xFFF):
                PyErr_CheckSignals()
        return False

    def add_location(self, str key not None, str location not None):
        key_data, data = encoded(key), encoded(location)
        add_location(&self.growing.index, line_of(key_data), line_of(data))

    def add_keys(self, keys):
        """Add keys that have no records."""
        cdef Index* index = &self.growing.index
        cdef i64 nowhere = count_strings(&index.texts)
        add_string(&index.texts, line_of(b"-"))
        for key in keys:
            if not isinstance(key, str):
                raise TypeError(f"a key is a string, not {key!r}")
            data = str.encode(key, "utf-8", "surrogateescape")
            add_entry(index, line_of(data), AS_TEXT, nowhere)

    def add_entries(self, str path not None, entries):
        """Add (key, address) pairs that lie in one archive."""
        data = encoded(path)
        cdef int32_t archive = archive_number(&self.growing.index, line_of(data))
        for key, address in entries:
            data = encoded(key)
            add_entry(&self.growing.index, line_of(data), archive, address)

    def add_arkz(self, str path not None, ByteStream stream not None):
        """Add a block archive's records from its own index, with their sizes and shapes."""
        cdef Index* index = &self.growing.index
        cdef Buffer plain = Buffer(NULL, 0, 0)
        cdef IndexColumns columns = IndexColumns(0, NULL, NULL, Line(NULL, NULL))
        cdef Section s
        data = encoded(path)
        cdef int32_t archive = archive_number(index, line_of(data))
        try:
            for start, index_start, index_end, records, _, _ in arkz_segments(stream):
                pad_listed_info(index)
                first, s.end, room = len(self), index_start, index_start - start
                while s.end < index_end:
                    section_at(stream, s.end, &s)
                    if s.type != INDEX_SECTION:
                        continue
                    stream.leave(unpack_index(stream.enter(), &s, room, &plain, &columns))
                    room -= columns.keys.end - columns.keys.at
                    if not add_index_section(index, archive, &columns, start, index_start):
                        stream.leave(fail_index(stream.enter(), &s))
                if len(self) - first != records:
                    raise FormatError("the index does not list every record", offset=s.end)
                measure_blocks(index, first, index_start)
        finally:
            release(&plain)

    def add_index(self, KeyIndex other not None, passed=()):
        """Add a compiled list's entries with their sizes and shapes, but for those `passed`."""
        cdef Index* index = &self.growing.index
        cdef i64 position
        if other.compiled is None:
            raise TypeError("a compiled list is needed here")
        pad_listed_info(index)
        self.growing.files = [*self.growing.listed_files(), *other.files]
        for position in range(<i64>count_keys(&other.index)):
            if passed and position in passed:
                continue
            copy_entry(index, other, position)
            if not position & 0xFFFF:
                PyErr_CheckSignals()

    def hash_keys(self, bint keep_repeats=False):
        """Make the keys added since the last call findable, and return their Repeats.

        Unless `keep_repeats`, a key that comes again keeps its first position and takes its last
        location. `total` counts those, `first` is the position of one, and `ambiguous` lists the
        positions whose locations differed. `clash` is that of a key from an earlier call, or -1.
        """
        if self.growing.index.listed.size:
            pad_listed_info(&self.growing.index)
        return hash_new_keys(&self.growing.index, keep_repeats)

    def build(self):
        """Hand the index over. Where keys come again that `hash_keys` never saw, all are kept."""
        if self.growing.index.listed.size:
            pad_listed_info(&self.growing.index)
        hash_new_keys(&self.growing.index, True)
        built, self.growing = self.growing, KeyIndex.__new__(KeyIndex)
        return built


cdef i64 add_similar_lines(Index* index, ListLines lines) except -1:
    """Add the buffered lines that are just `key PATH:offset`, with the last entry's PATH.

    Most lines of an scp are such, and need no general parser. The cursor must be on the end of that
    entry's line. Returns how many it added.
    """
    cdef Cursor* c = &lines.stream.cursor
    cdef int32_t archive = entry_at(index, count_strings(&index.keys) - 1).archive
    if archive == AS_TEXT or lines.separator is not None or lines.line_ends != LINE_FEEDS:
        return 0
    cdef Line key, path = string_at(&index.paths, archive)
    cdef const uint8_t* at = here(c)
    cdef const uint8_t* end = c.data + c.filled
    cdef const uint8_t* digits
    cdef i64 offset, count = 0, path_size = path.end - path.at
    while end - at > 2 and at[0] == c'\n' and at[1] != 0xEF:  # which may start a byte-order mark
        key = Line(&at[1], printable_end(at + 1, end))
        if not (0 < key.end - key.at <= MAX_KEY and end - key.end > path_size + 21
                and key.end[0] == c' ' and key.end[path_size + 1] == c':'
                and not memcmp(key.end + 1, path.at, path_size)):
            break
        at = digits = key.end + path_size + 2
        offset = 0
        while <uint8_t>(at[0] - c'0') < 10 and at - digits < 18:
            offset = 10 * offset + (at[0] - c'0')
            at += 1
        if at == digits or at[0] != c'\n':
            break
        add_entry(index, key, archive, offset)
        c.at = at - c.data
        count += 1
    lines.line += count
    return count
