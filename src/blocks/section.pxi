# The framing of a block archive, as docs/arkz-format.md lays it out.

cdef enum:
    SIGNATURE_SIZE = 8
    SECTION_HEAD = 24
    SLOT_BITS = 8
    MAX_SLOTS = 1 << SLOT_BITS
    MAX_EXPANSION = 1024

cdef const char* BLOCK_SIGNATURE = b"\x89ARKZ\r\n\x1a"


cdef enum Layout:
    VERBATIM = 0
    CODES_BY_ROW = 1
    BARE_INTS = 2


cdef struct Section:
    char tag[4]
    i64 offset
    const uint8_t* table  # in the cursor's window
    i64 table_size
    i64 payload
    i64 end


cdef struct Slot:
    Kind kind
    Layout layout
    const uint8_t* key
    uint64_t key_size
    uint64_t head_size  # the head follows the key
    uint64_t body_size
    i64 body_start  # within the block's joined bodies


cdef struct Block:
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


cdef void free_block(Block* block) noexcept nogil:
    release(&block.table)
    release(&block.slots)
    release(&block.piece_ends)
    release(&block.piece)
    release(&block.work)
    block.offset = -1
    block.count = block.next_slot = 0


cdef int signature_faults(Cursor* c) noexcept nogil:
    """How many of the next bytes differ from the signature: 0, 1, or 2 for any more.

    A near miss is a damaged block archive, and must not be read as text.
    """
    cdef int i, byte, faults = 0
    for i in range(SIGNATURE_SIZE):
        byte = peek(c, i)
        if byte < 0:
            return -1 if byte == -1 else 1 if i >= 5 and not faults else 2
        faults += byte != <uint8_t>BLOCK_SIGNATURE[i]
        if faults == 2:
            break
    return faults


cdef int fail_damaged(Cursor* c, i64 offset, const char* what) noexcept nogil:
    return fail(c.failure, MALFORMED, offset, "the block archive is damaged: %s; `kaldiio-fast "
                "repair` copies what is intact to a new file", what)


cdef int fail_unfinished(Cursor* c, i64 offset) noexcept nogil:
    if c.failure.fault != NO_FAULT and c.failure.fault != MALFORMED:
        return -1
    return fail(c.failure, MALFORMED, offset, "the block archive is cut short or was never "
                "finished; `kaldiio-fast repair` copies what is intact to a new file")


cdef int take_section(Cursor* c, Section* s) noexcept nogil:
    """Checks the section's head and table, and that its payload is there."""
    s.offset = c.keep = tell(c)
    if need(c, SECTION_HEAD) < 0:
        return fail_unfinished(c, s.offset)
    if memcmp(here(c), b"KZ", 2) or kf_crc32c(here(c), 20) != kf_load32(here(c) + 20):
        return fail_damaged(c, s.offset, "a section's head fails its checksum")
    memcpy(s.tag, here(c), 4)
    if not (s.tag[2] >= c'a' or (s.tag[2] in b"HBIE" and s.tag[3] == c'1')):
        return fail(c.failure, MALFORMED, s.offset, "the section '%s' is from a newer version of "
                    "the format; upgrade kaldiio_fast", excerpt(here(c), 4).text)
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
        return fail_damaged(c, s.offset, "a section's table fails its checksum")
    return 0


cdef bint list_slots(Block* block, const uint8_t* at, const uint8_t* end) noexcept nogil:
    cdef Slot* slot = <Slot*>block.slots.data
    block.body_size = 0
    for _ in range(block.count):
        if end - at < 2 or at[0] > SOUND_FILE or at[1] > BARE_INTS:
            return False
        slot.kind, slot.layout = <Kind>at[0], <Layout>at[1]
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
    """Takes a copy of the table, and checks that everything in it adds up."""
    cdef i64 piece, pieces, end = s.payload
    block.offset = block.cached_piece = -1
    block.count = block.next_slot = block.table.size = 0
    if s.table_size < 11:
        return fail_damaged(c, s.offset, "a block's table is too short")
    block.width = s.table[0]
    block.piece_size, pieces = kf_load32(s.table + 3), kf_load32(s.table + 7)
    cdef int count = kf_load16(s.table + 1)
    if not (block.width in (1, 2, 4, 8) and 0 < count <= MAX_SLOTS
            and 0 < block.piece_size <= KF_MAX_PIECE and block.piece_size % block.width == 0
            and 11 + 8 * pieces <= s.table_size):
        return fail_damaged(c, s.offset, "a block's sizes are impossible")
    if (append(&block.table, s.table, s.table_size) < 0
            or reserve(&block.slots, count * sizeof(Slot)) < 0
            or reserve(&block.piece_ends, 8 * (pieces + 1)) < 0):
        return fail_memory(c.failure)
    block.piece_list = block.table.data + 11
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
