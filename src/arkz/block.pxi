# A block's table: its records, and the pieces that hold their bodies.

cdef struct Slot:
    uint8_t kind
    uint8_t layout
    const uint8_t* key
    uint64_t key_size
    uint64_t head_size  # the head follows the key
    uint64_t body_size
    i64 body_start  # within the block's joined bodies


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
    """Takes a copy of the table, and checks that everything in it adds up."""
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
