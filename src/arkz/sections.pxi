# Parses the structure of a block archive: its sections, its blocks' tables and its index.

# docs/arkz-format.md defines the format. A file is one or more *segments*, one for each time that
# it was written or appended to. A segment is a header, blocks, an index and an end, each a
# *section*.

cdef enum:
    SECTION_HEAD = 24
    END_TABLE = 24
    BLOCK_TABLE_HEAD = 11
    SLOT_BITS = 8
    MAX_SLOTS = 1 << SLOT_BITS
    MAX_EXPANSION = 1024

ARKZ_SIGNATURE = KF_ARKZ_SIGNATURE[:KF_ARKZ_SIGNATURE_SIZE]
ARKZ_SLOT_BITS = SLOT_BITS


cdef enum SectionType:  # the third byte of its tag
    HEADER_SECTION = 72  # H
    BLOCK_SECTION = 66  # B
    INDEX_SECTION = 73  # I
    END_SECTION = 69  # E


ARKZ_HEADER, ARKZ_BLOCK, ARKZ_END = <int>HEADER_SECTION, <int>BLOCK_SECTION, <int>END_SECTION


# How a block stores a record, compared with the record's bytes in an ark.
cdef enum Layout:
    VERBATIM = 0
    CODES_BY_ROW = 1  # a compressed matrix, transposed
    BARE_INTS = 2  # an integer vector without its size bytes
    BARE_ARRAY = 3  # an NPY array, with only its type and sizes for a header


cdef struct Section:
    int type
    int version
    i64 offset
    const uint8_t* table  # in the cursor's window
    i64 table_size
    i64 payload
    i64 end


cdef int fail_unfinished(Cursor* c, i64 offset) noexcept nogil:
    """Fail because the file ends too soon, unless a system error is already recorded."""
    if c.failure.fault != NO_FAULT and not is_bad_data(c.failure.fault):
        return -1
    return fail(c.failure, MALFORMED, offset, "the block archive is cut short or was never "
                "finished; `kaldiio-fast repair` copies what is intact to a new file")


cdef int fail_newer(Cursor* c, i64 offset, const char* what, const char* name) noexcept nogil:
    """Fail because the file uses something that this release does not know."""
    return fail(c.failure, MALFORMED, offset, "the %s '%s' is unknown, so the file needs a newer "
                "release; upgrade kaldiio_fast", what, name)


cdef int fail_newer_number(Cursor* c, i64 offset, const char* what, uint8_t number) noexcept nogil:
    cdef char name[4]
    snprintf(name, sizeof(name), "%d", number)
    return fail_newer(c, offset, what, name)


cdef int take_section(Cursor* c, Section* s, int fetches=2) noexcept nogil:
    """Parse and check the section at the cursor. Its payload is only checked to be there.

    A cache that has the head or the table wrong may fetch it again, `fetches` times in all.
    """
    s.offset = c.keep = tell(c)
    if need(c, SECTION_HEAD) < 0:
        return fail_unfinished(c, s.offset)
    if memcmp(here(c), b"KZ", 2) or kf_crc32c(here(c), 20) != kf_load32(here(c) + 20):
        if fetches and fetch_again(c, s.offset, s.offset + SECTION_HEAD):
            return take_section(c, s, fetches - 1)
        return fail_damaged(c, s.offset, "a section's head fails its checksum")
    s.type, s.version = here(c)[2], here(c)[3] - c'0'
    if not (s.type >= c'a' or (s.version == 1 and s.type in (HEADER_SECTION, END_SECTION))
            or (s.version in (1, 2) and s.type in (BLOCK_SECTION, INDEX_SECTION))):
        return fail_newer(c, s.offset, "section", excerpt(here(c), 4).text)
    cdef uint32_t checksum = kf_load32(here(c) + 16)
    cdef i64 payload_size = min(kf_load64(here(c) + 8), <uint64_t>MAX_OFFSET)
    s.table_size = kf_load32(here(c) + 4)
    c.at += SECTION_HEAD
    if require(c, s.table_size + payload_size) < 0 or need(c, s.table_size) < 0:
        return fail_unfinished(c, s.offset)
    s.table = here(c)
    s.payload = tell(c) + s.table_size
    s.end = s.payload + payload_size
    if kf_crc32c(s.table, s.table_size) != checksum:
        if fetches and fetch_again(c, s.offset, s.payload):
            return take_section(c, s, fetches - 1)
        return fail_damaged(c, s.offset, "a section's table fails its checksum")
    return 0


cdef bytes section_bytes(SectionType type, bytes table, i64 payload_size=0, int version=1):
    """Return a section's head and table, which its payload must follow."""
    cdef uint8_t head[SECTION_HEAD]
    head[0], head[1], head[2], head[3] = c'K', c'Z', type, c'0' + version
    kf_store32(head + 4, len(table))
    kf_store64(head + 8, payload_size)
    kf_store32(head + 16, kf_crc32c(table, len(table)))
    kf_store32(head + 20, kf_crc32c(head, 20))
    return head[:SECTION_HEAD] + table


# A block's table lists its records, each in a *slot*. The records' bodies are joined, and then cut
# into *pieces* that are compressed separately.

cdef struct Slot:
    uint8_t kind
    uint8_t layout
    const uint8_t* key
    uint64_t key_size
    uint64_t head_size  # the head follows the key
    uint64_t body_size
    i64 body_start  # within the block's joined bodies


# The block that a reader has loaded, and its position in a scan of the file.
cdef struct Block:
    Cursor* input
    Cursor record  # shows one record as the bytes of an ark object
    i64 offset  # -1 while none is loaded
    i64 end
    Buffer table
    Buffer slots
    Buffer piece_ends
    Buffer piece  # the last one that was decoded but not wanted whole
    Buffer work
    i64 cached_piece
    const uint8_t* piece_list
    i64 payload
    i64 piece_size
    i64 body_size
    int width
    int count
    int next_slot
    const Slot* slot  # the one being read
    i64 segment_start  # -1 between segments
    i64 segment_records
    double max_error  # the largest in the headers that a scan has passed


cdef void free_block(Block* block) noexcept nogil:
    release(&block.record.window)
    release(&block.table)
    release(&block.slots)
    release(&block.piece_ends)
    release(&block.piece)
    release(&block.work)
    block.offset = -1
    block.count = block.next_slot = 0


cdef bint list_slots(Block* block, const uint8_t* at, const uint8_t* end) noexcept nogil:
    """Parse the records' entries in a block's table. Return whether they are valid."""
    cdef Slot* slot = <Slot*>block.slots.data
    block.body_size = 0
    for _ in range(block.count):
        if end - at < 2:
            return False
        slot.kind, slot.layout = at[0], at[1]
        at += 2
        if not (kf_take_varint(&at, end, &slot.key_size)
                and kf_take_varint(&at, end, &slot.head_size)
                and kf_take_varint(&at, end, &slot.body_size)
                and 0 < slot.key_size <= MAX_KEY and slot.body_size <= <uint64_t>MAX_RECORD
                and slot.key_size + slot.head_size <= <uint64_t>(end - at)):
            return False
        slot.key, slot.body_start = at, block.body_size
        at += slot.key_size + slot.head_size
        block.body_size += slot.body_size
        slot += 1
    return at == end and block.body_size % block.width == 0


cdef int adopt_block(Cursor* c, const Section* s, Block* block) noexcept nogil:
    """Load a block: copy its table, and check that the sizes in it add up."""
    cdef i64 piece, pieces, end = s.payload
    block.offset = block.cached_piece = -1
    block.count = block.next_slot = block.table.size = 0
    if s.table_size < BLOCK_TABLE_HEAD:
        return fail_damaged(c, s.offset, "a block's table is too short")
    block.width = s.table[0]
    block.piece_size, pieces = kf_load32(s.table + 3), kf_load32(s.table + 7)
    cdef int count = kf_load16(s.table + 1)
    if not (block.width in (1, 2, 4, 8) and 0 < count <= MAX_SLOTS
            and 0 < block.piece_size <= KF_MAX_PIECE and block.piece_size % block.width == 0
            and BLOCK_TABLE_HEAD + 8 * pieces <= s.table_size):
        return fail_damaged(c, s.offset, "a block's sizes are impossible")
    if (append(&block.table, s.table, s.table_size) < 0
            or reserve(&block.slots, count * sizeof(Slot)) < 0
            or reserve(&block.piece_ends, 8 * (pieces + 1)) < 0):
        return fail_memory(c.failure)
    block.piece_list = block.table.data + BLOCK_TABLE_HEAD
    (<i64*>block.piece_ends.data)[0] = end
    for piece in range(pieces):
        end += kf_load32(block.piece_list + 8 * piece)
        (<i64*>block.piece_ends.data)[piece + 1] = end
    block.count = count
    if not (list_slots(block, block.piece_list + 8 * pieces, block.table.data + s.table_size)
            and pieces == (block.body_size + block.piece_size - 1) // block.piece_size
            and end == s.end and block.body_size <= MAX_EXPANSION * (s.end - s.payload)):
        block.count = 0
        return fail_damaged(c, s.offset, "a block's sizes do not add up")
    block.offset, block.end = s.offset, s.end
    return 0


# The segments are found from the file's end, since each one's last section gives its size.

cdef enum:
    END_SIZE = SECTION_HEAD + END_TABLE
    INDEX_ROW = 27  # an address, rows, columns, a kind, a type and a number of axes
    LEAST_IN_BLOCK = 5  # what a record takes in its block's table, besides its key

ArkzSection = namedtuple("ArkzSection", "start type end max_error")
ArkzSegment = namedtuple("ArkzSegment", "start index_start index_end records max_error version")


# One index section, decompressed.
cdef struct IndexColumns:
    i64 count
    const uint8_t* numbers  # steps between addresses, then rows, then columns
    const uint8_t* codes  # kinds, then types, then numbers of axes
    Line keys


cdef int section_at(ByteStream stream, i64 offset, Section* s) except -1:
    """Parse the section at `offset`, or raise."""
    stream.seek(offset)
    return stream.leave(take_section(stream.enter(), s))


def arkz_section_at(ByteStream stream not None, i64 offset):
    """Check the section that starts here. `max_error` is 0 unless it is a header."""
    cdef Section s
    section_at(stream, offset, &s)
    cdef bint rounded = s.type == HEADER_SECTION and s.table_size >= 8
    return ArkzSection(offset, s.type, s.end, kf_double_of(kf_load64(s.table)) if rounded else 0.0)


def arkz_segment_before(ByteStream stream not None, i64 end):
    """Return the segment that ends at this offset."""
    cdef Section s
    cdef uint64_t size, records, index_start
    stream.seek(max(end - END_SIZE, 0))
    if end > END_SIZE and stream.starts_with(b"KZ%c" % END_SECTION):
        section_at(stream, end - END_SIZE, &s)
        if s.end == end and s.table_size == END_TABLE:
            size, records = kf_load64(s.table), kf_load64(s.table + 8)
            index_start = kf_load64(s.table + 16)
            if END_SIZE <= size <= <uint64_t>end and index_start <= size - END_SIZE:
                stream.seek(end - size)
                if stream.take(KF_ARKZ_SIGNATURE_SIZE) == ARKZ_SIGNATURE:
                    max_error = arkz_section_at(stream, stream.tell()).max_error
                    stream.seek(end - size + index_start)
                    version = 2 if stream.starts_with(b"KZI2") else 1
                    return ArkzSegment(end - size, end - size + index_start, end - END_SIZE,
                                       records, max_error, version)
    raise FormatError("the block archive is damaged, cut short or was never finished; "
                      "`kaldiio-fast repair` copies what is intact to a new file", stream.name,
                      offset=end)


def arkz_segments(ByteStream stream not None):
    """Return the file's segments, first to last."""
    stream.seek(0)
    if stream.starts_with(ARKZ_SIGNATURE):
        arkz_section_at(stream, KF_ARKZ_SIGNATURE_SIZE)  # a newer version says so here
    segments = [arkz_segment_before(stream, stream.size)]
    while segments[len(segments) - 1].start:
        segments.append(arkz_segment_before(stream, segments[len(segments) - 1].start))
    return segments[::-1]


cdef int fail_index(Cursor* c, const Section* s) noexcept nogil:
    return fail(c.failure, MALFORMED, s.offset, "the block archive's index is malformed")


cdef int unpack_index(Cursor* c, const Section* s, i64 block_bytes, Buffer* plain,
                      IndexColumns* columns) noexcept nogil:
    """Decompress an index section into `plain`, and point `columns` at it.

    Every key that it lists is also in blocks of `block_bytes`, which bounds its size.
    """
    if s.table_size < 8:
        return fail_index(c, s)
    cdef i64 count = kf_load32(s.table), size = kf_load32(s.table + 4)
    cdef i64 key_bytes = size - (INDEX_ROW + 1) * count + 1
    if not (0 < count <= key_bytes and LEAST_IN_BLOCK * count + key_bytes <= block_bytes
            and size <= KF_LZ4_EXPANSION * s.table_size):
        return fail_index(c, s)
    if reserve(plain, size + KF_LZ4_SLACK) < 0:
        return fail_memory(c.failure)
    if kf_lz4_decode(s.table + 8, s.table_size - 8, plain.data, size) != size:
        return fail_index(c, s)
    columns[0] = IndexColumns(count, plain.data, plain.data + 24 * count,
                              Line(plain.data + INDEX_ROW * count, plain.data + size))
    return 0


def lz4_decode(const uint8_t[::1] block not None, size_t capacity):
    """Return what an LZ4 block holds, or None if it is malformed or over `capacity` bytes."""
    capacity = min(capacity, KF_LZ4_EXPANSION * <size_t>block.shape[0])
    cdef bytearray out = bytearray(capacity + KF_LZ4_SLACK)
    cdef ptrdiff_t size = kf_lz4_decode(&block[0], block.shape[0], <uint8_t*><char*>out, capacity)
    return bytes(memoryview(out)[:size]) if size >= 0 else None
