# Reads the records of a block archive.

# A BARE_ARRAY's head is only its type and sizes, since .npy's text would outweigh a short record.

cdef bint parse_bare_array(Line text, i64 body_size, Header* h) noexcept nogil:
    """Describe a BARE_ARRAY from its head. Return whether that is valid and fits the body."""
    cdef ArrayHead head
    cdef uint64_t letter = 0, width = 0
    cdef i64 body = text.end - text.at
    if not (kf_take_varint(&text.at, text.end, &letter) and letter < 128
            and kf_take_varint(&text.at, text.end, &width)):
        return False
    head.type, head.ndim = type_lettered(letter, width), 0
    while text.at < text.end:
        if head.ndim == MAX_AXES or not kf_take_varint(&text.at, text.end,
                                                       <uint64_t*>&head.sizes[head.ndim]):
            return False
        head.ndim += 1
    return head.type >= 0 and set_any_array(h, &head, body, body + body_size)


cdef int describe_bare_array(Reader* r, const Slot* slot, Header* h) noexcept nogil:
    cdef const uint8_t* head = slot.key + slot.key_size
    memset(h, 0, sizeof(Header))
    if slot.kind == NPY and parse_bare_array(Line(head, &head[slot.head_size]), slot.body_size, h):
        return 0
    return fail_damaged(r.cursor, -1, "a record's head does not match its body")


cdef bytes as_npy_record(cnp.ndarray stored, i64 head_size):
    """Return a BARE_ARRAY's head and body, which have been described, as an NPY record."""
    cdef const uint8_t* head = <const uint8_t*>cnp.PyArray_DATA(stored)
    cdef Header h
    parse_bare_array(Line(head, &head[head_size]), len(stored) - head_size, &h)
    return b"".join([terse_npy_head(h.type, axes_of(&h)), stored[head_size:]])


# A record in a block is presented as one more source, with the bytes of an ark object. So the same
# parsers and the same `fill` serve both formats. Pieces are decoded only as their bytes are read.

cdef enum:
    PIECES_PER_READ = 4  # more would not stay in the second-level cache


cdef int check_piece(Block* block, i64 piece, i64 stored) noexcept nogil:
    """Verify the buffered piece at the cursor. A cache that has it wrong fetches it once more."""
    cdef Cursor* c = block.input
    cdef uint32_t checksum = kf_load32(block.piece_list + 8 * piece + 4)
    if kf_crc32c(here(c), stored) == checksum:
        return 0
    if fetch_again(c, tell(c), tell(c) + stored):
        if need(c, stored) < 0:
            return fail_unfinished(c, block.offset)
        if kf_crc32c(here(c), stored) == checksum:
            return 0
    return fail_damaged(c, block.offset, "the record's data fails its checksum")


cdef int decode_piece(Block* block, i64 piece, uint8_t* out, i64 size, i64 wanted) noexcept nogil:
    """Check one piece, and decode its `size` bytes into `out`.

    `wanted` is how many pieces from this one on are about to be decoded, so they share a read.
    """
    cdef Cursor* c = block.input
    cdef const i64* bounds = <const i64*>block.piece_ends.data + piece
    cdef i64 stored = bounds[1] - bounds[0]
    seek(c, bounds[0])
    cdef i64 span = bounds[min(wanted, <i64>PIECES_PER_READ)] - bounds[0]
    if (<i64>buffered(c) < stored and available(c, span) < 0) or need(c, stored) < 0:
        return fail_unfinished(c, block.offset)
    if check_piece(block, piece, stored) < 0:
        return -1
    if stored and kf_codec_of(here(c)[0]) == NULL:
        return fail_newer_number(c, block.offset, "codec", here(c)[0])
    if reserve(&block.work, kf_piece_work(size)) < 0:
        return fail_memory(c.failure)
    cdef const char* wrong = kf_piece_decode(here(c), stored, block.width, out, size,
                                             block.work.data)
    if wrong != NULL:
        return fail(c.failure, MALFORMED, block.offset, "a piece is malformed: %s", wrong)
    c.at += stored
    return 0


cdef i64 read_in_block(Cursor* c, i64 offset, Span* parts, int _count,
                       size_t needed) noexcept nogil:
    """Serve as `Source.read` for the current record of a block: its head, and then its body."""
    cdef Block* block = <Block*>c.source.owner
    cdef uint8_t* out = <uint8_t*>parts.data
    cdef const Slot* slot = block.slot
    cdef i64 wanted, count = min(<i64>parts.size, c.size - offset)
    if count <= 0:
        return 0
    if offset < <i64>slot.head_size:
        count = min(count, <i64>slot.head_size - offset)
        memcpy(out, slot.key + slot.key_size + offset, count)
        return count
    cdef i64 in_bodies = slot.body_start + offset - slot.head_size
    cdef i64 piece = in_bodies // block.piece_size, within = in_bodies % block.piece_size
    cdef i64 size = min(block.piece_size, block.body_size - piece * block.piece_size)
    if piece != block.cached_piece:
        if within == 0 and count >= size:
            wanted = (count + block.piece_size - 1) // block.piece_size
            return -1 if decode_piece(block, piece, out, size, wanted) < 0 else size
        block.cached_piece = -1
        if reserve(&block.piece, size) < 0:
            return fail_memory(c.failure)
        if decode_piece(block, piece, block.piece.data, size, 1) < 0:
            return -1
        block.cached_piece = piece
    count = min(count, size - within)
    memcpy(out, block.piece.data + within, count)
    return count


cdef int describe_bare_ints(Reader* r, Header* h) noexcept nogil:
    memset(h, 0, sizeof(Header))
    if need(r.cursor, 2) < 0:
        return -1
    r.cursor.at += 2
    set_array(h, INT_VECTOR, WORDS, cnp.NPY_INT32, 1, take_count(r), 1)
    return -1 if h.rows < 0 else require_body(r, h, 0)


cdef int describe_slot(Reader* r, Block* block, Header* h, int number) noexcept nogil:
    """Describe record `number` of the loaded block, and point `r.cursor` at its bytes."""
    cdef const Slot* slot = <const Slot*>block.slots.data + number
    cdef Cursor* c = &block.record
    cdef Source source = Source(read_in_block, fixed_size, never_changes, block, NULL,
                                slot.head_size + slot.body_size, False, False, True, NULL, NULL)
    cdef Settings asked = r.settings
    cdef i64 address = block.offset << SLOT_BITS | number
    cdef int status
    block.slot, block.input, c.failure = slot, r.input, &r.failure
    if slot.kind > SOUND_FILE:
        return fail_newer_number(c, address, "kind of record", slot.kind)
    if slot.layout > BARE_ARRAY:
        return fail_newer_number(c, address, "layout", slot.layout)
    attach(c, &source)
    r.cursor, r.standalone = c, False
    r.settings.kind, r.settings.swap = <Kind>slot.kind, False
    if slot.layout == BARE_ARRAY:
        status = describe_bare_array(r, slot, h)
    else:
        status = describe_bare_ints(r, h) if slot.layout == BARE_INTS else describe_object(r, h)
    r.settings = asked
    h.address = address
    h.layout, h.head_size, h.wrong_sizes = slot.layout, slot.head_size, False
    if status == 0 and (h.end != c.size or (slot.layout != VERBATIM and h.body != h.head_size)
                        or (slot.layout == CODES_BY_ROW and h.encoding != CM_BY_COLUMN)):
        status = fail_damaged(c, -1, "a record's head does not match its body")
    if status == 0:
        status = check_kind(r, h)
    if status < 0:
        r.failure.offset = h.address
    elif slot.layout == CODES_BY_ROW:
        h.encoding = CM_BY_ROW
    return status


cdef int describe_in_arkz(Reader* r, Block* block, Header* h, i64 address) noexcept nogil:
    """Describe the record at `address`, which is a block's offset and a slot's number."""
    cdef Cursor* c = r.input
    cdef Section s
    cdef int status = 0, number = address & (MAX_SLOTS - 1)
    if address < 0:
        return fail(&r.failure, MALFORMED, -1, "a block archive holds many records: read it with "
                    "load_ark, or name one as path:integer")
    if block.offset != address >> SLOT_BITS:
        seek(c, address >> SLOT_BITS)
        status = take_section(c, &s)
        if status == 0 and s.type != BLOCK_SECTION:
            status = fail(&r.failure, MALFORMED, -1, "no block starts at this address")
        if status == 0:
            status = adopt_block(c, &s, block)
    if status == 0 and number >= block.count:
        status = fail(&r.failure, MALFORMED, -1, "the block has no record at this address")
    if status < 0:
        r.failure.offset = address
        return -1
    return describe_slot(r, block, h, number)


cdef int start_segment(Reader* r, Block* block) noexcept nogil:
    """Parse a segment's signature and header. Return 1, 0 at a clean end of the file, or -1."""
    cdef Cursor* c = r.input
    cdef Section s
    cdef i64 start = tell(c)
    if start and peek(c, 0) == END:
        return 0
    if r.failure.fault or need(c, KF_ARKZ_SIGNATURE_SIZE) < 0:
        return fail_unfinished(c, start)
    if memcmp(here(c), KF_ARKZ_SIGNATURE, KF_ARKZ_SIGNATURE_SIZE):
        return fail_damaged(c, start, "its signature is missing")
    c.at += KF_ARKZ_SIGNATURE_SIZE
    if take_section(c, &s) < 0:
        return -1
    if s.type != HEADER_SECTION:
        return fail_damaged(c, start, "its header is missing")
    if s.table_size >= 8:
        block.max_error = max(block.max_error, kf_double_of(kf_load64(s.table)))
    seek(c, s.end)
    block.segment_start, block.segment_records = start, 0
    return 1


cdef int load_next_block(Reader* r, Block* block) noexcept nogil:
    """Load the next block, checking every section on the way. Return 1, 0 at the end, or -1."""
    cdef Cursor* c = r.input
    cdef Section s
    cdef int status
    if block.offset >= 0:
        seek(c, block.end)
    block.offset = -1
    while True:
        if block.segment_start < 0:
            status = start_segment(r, block)
            if status <= 0:
                return status
        status = starts_with(c, KF_ARKZ_SIGNATURE, KF_ARKZ_SIGNATURE_SIZE)
        if status:
            return fail_unfinished(c, tell(c))
        if take_section(c, &s) < 0:
            return -1
        if s.type == BLOCK_SECTION:
            if adopt_block(c, &s, block) < 0:
                return -1
            block.segment_records += block.count
            return 1
        if s.type == END_SECTION:
            if (s.table_size < END_TABLE
                    or kf_load64(s.table) != <uint64_t>(s.end - block.segment_start)
                    or kf_load64(s.table + 8) != <uint64_t>block.segment_records):
                return fail_damaged(c, s.offset, "blocks are missing")
            block.segment_start = -1
        seek(c, s.end)


cdef int describe_next_in_arkz(Reader* r, Block* block, Header* h) noexcept nogil:
    """Describe the next record, with its key in `r.key`. Return 1, 0 at the end, or -1."""
    cdef int status = 1
    r.key.size = 0
    if block.next_slot >= block.count:
        status = load_next_block(r, block)
    if status <= 0:
        return status
    cdef const Slot* slot = <const Slot*>block.slots.data + block.next_slot
    if append(&r.key, slot.key, slot.key_size) < 0:
        return fail_memory(&r.failure)
    block.next_slot += 1
    return -1 if describe_slot(r, block, h, block.next_slot - 1) < 0 else 1


cdef object as_in_ark(cnp.ndarray stored, const Header* h):
    """Return a record that was read for copying as an ark would store it."""
    head, body = stored[:h.head_size], stored[h.head_size:]
    if h.layout == BARE_ARRAY:
        return as_npy_record(stored, h.head_size)
    if h.layout == BARE_INTS:
        cells = PyBytes_FromStringAndSize(NULL, len(body) // 4 * 5)
        kf_pack_cells(<uint8_t*>cnp.PyArray_DATA(stored) + h.head_size, len(body) // 4,
                      <uint8_t*>PyBytes_AS_STRING(cells))
        return head.tobytes() + cells
    if h.layout == CODES_BY_ROW:
        body[:] = body.reshape(-1, kf_load32(<uint8_t*>cnp.PyArray_DATA(stored) + 17)).T.flatten()
    return memoryview(stored)
