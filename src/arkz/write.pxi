# Records to the bytes of blocks, and of the index that ends a segment. `compress` is LZ4HC.

cdef enum:
    SHARED_BLOCK = 8 << 10  # a lookup decodes its whole block, so small records get small blocks
    PIECE_SIZE = 128 << 10  # with its stored form, this fits the second-level cache
    INDEX_RUN = 16384

cdef double WORTH_DECODING = 0.85  # a plane that shrinks less is all short matches, which are slow


cdef struct Words:  # how a block's bodies are to be taken
    int width
    i64 stride
    bint floats


cdef int append_varint(Buffer* out, uint64_t number) except -1:
    cdef uint8_t digits[10]
    cdef int size = 0
    while number > 127:
        digits[size] = number & 127 | 128
        number >>= 7
        size += 1
    digits[size] = number
    return append_or_raise(out, digits, size + 1)


@cython.final
cdef class BlockRecord:
    """An ark object, cut into the head and the body that a block stores."""

    cdef readonly bytes key
    cdef bytes data
    cdef Header header
    cdef Layout layout
    cdef i64 head_size
    cdef Words words

    def __cinit__(self, bytes key not None, bytes data not None, kind):
        cdef Header* h = &self.header
        self.key, self.data = key, data
        describe_bytes(line_of(data), kind_from_name(kind), h)
        if h.end != len(data):
            raise FormatError("the record has bytes after its end")
        self.layout, self.head_size, self.words = VERBATIM, h.body, Words(1, 1, False)
        if h.encoding >= PARSED or not is_array(h) or (h.end - h.body) % h.stored_width:
            self.head_size = 0
        elif h.encoding == CELLS:
            self.layout, self.words.width = BARE_INTS, 4
        elif h.stored_width == 3:
            self.words.stride = 3 * h.cols
        else:
            self.layout = CODES_BY_ROW if h.encoding == CM_BY_COLUMN else VERBATIM
            self.words = Words(h.stored_width, max(h.cols, 1),
                               h.encoding == WORDS and h.kind != WAVE)

    @property
    def size(self):
        return len(self.key) + len(self.data)

    cdef i64 body_size(self):
        cdef i64 size = len(self.data) - self.head_size
        return size // 5 * 4 if self.layout == BARE_INTS else size

    cdef int append_body(self, Buffer* out) except -1:
        cdef const uint8_t* body = line_of(self.data).at + self.head_size
        cdef i64 row, col, size = self.body_size(), rows = self.header.rows, cols = self.header.cols
        if reserve(out, out.size + size) < 0:
            raise MemoryError()
        cdef uint8_t* target = out.data + out.size
        if self.layout == BARE_INTS:
            if not kf_unpack_cells(body, size // 4, <int32_t*>target):
                raise FormatError("not an integer vector: a size byte is not 4")
        elif self.layout == CODES_BY_ROW:
            for row in range(rows):
                for col in range(cols):
                    target[row * cols + col] = body[col * rows + row]
        else:
            memcpy(target, body, size)
        out.size += size
        return 0


cdef int describe_bytes(Line data, Kind kind, Header* h) except -1:
    cdef Reader r
    cdef Cursor c
    cdef Source source = memory_source(data.at, data.end - data.at)
    memset(&r, 0, sizeof(Reader))
    init_cursor(&c, &r.failure)
    attach(&c, &source)
    r.input = r.cursor = &c
    r.settings.kind = kind
    cdef int status = describe_object(&r, h)
    free_reader(&r)
    if status < 0:
        raise exception_of(&r.failure, None)
    return 0


cdef int append_piece(Buffer* out, const uint8_t* body, size_t size, Words words, double max_error,
                      compress, Buffer* work) except -1:
    cdef kf_piece_plan plan
    cdef kf_plane plane
    cdef size_t i, start = out.size
    if reserve(work, kf_piece_work(size)) < 0:
        raise MemoryError()
    with nogil:
        kf_piece_plan_for(body, size, words.width, words.stride, words.floats, max_error,
                          work.data, &plan)
    append_or_raise(out, plan.head, plan.head_size)
    for i in range(plan.plane_count):
        plane = plan.planes[i]
        packed = compress(plane.data[:plane.size]) if plane.worth_lz4 else None
        if packed is not None and len(packed) < WORTH_DECODING * plane.size:
            append_varint(out, 2 * len(packed) + 1)
            append_or_raise(out, <const char*>packed, len(packed))
        else:
            append_varint(out, 2 * plane.size)
            append_or_raise(out, plane.data, plane.size)
    while (out.size - start) * MAX_EXPANSION < size:
        append_or_raise(out, b"\0", 1)
    return 0


@cython.final
cdef class NewBlock:
    """Gathers records that can share a block."""

    cdef readonly list records
    cdef Words words
    cdef i64 room

    def __cinit__(self, BlockRecord first not None):
        self.records, self.words, self.room = [first], first.words, SHARED_BLOCK - first.size

    def add(self, BlockRecord record not None):
        """Return whether the record could join."""
        cdef i64 size = len(record.key) + len(record.data)
        if (size > self.room or len(self.records) == MAX_SLOTS
                or record.words.width != self.words.width
                or record.words.stride != self.words.stride
                or record.words.floats != self.words.floats):
            return False
        self.records.append(record)
        self.room -= size
        return True

    def encode(self, double max_error, compress):
        """Return the block's bytes in parts. Several threads may each encode a block."""
        cdef Buffer bodies, table, payload, work
        cdef BlockRecord record
        cdef Words words = self.words
        cdef uint8_t fields[BLOCK_TABLE_HEAD]
        cdef size_t piece, pieces, piece_size, start
        if words.width * words.stride > PIECE_SIZE:
            words.stride = 1
        bodies = table = payload = work = Buffer(NULL, 0, 0)
        try:
            for record in self.records:
                record.append_body(&bodies)
            piece_size = even_piece_size(bodies.size, words.width * words.stride)
            pieces = (bodies.size + piece_size - 1) // piece_size
            fields[0] = words.width
            kf_store16(fields + 1, len(self.records))
            kf_store32(fields + 3, piece_size)
            kf_store32(fields + 7, pieces)
            append_or_raise(&table, fields, BLOCK_TABLE_HEAD)
            for piece in range(pieces):
                start = payload.size
                append_piece(&payload, bodies.data + piece * piece_size,
                             min(piece_size, bodies.size - piece * piece_size), words, max_error,
                             compress, &work)
                kf_store32(fields, payload.size - start)
                kf_store32(fields + 4, kf_crc32c(payload.data + start, payload.size - start))
                append_or_raise(&table, fields, 8)
            for record in self.records:
                fields[0], fields[1] = record.header.kind, record.layout
                append_or_raise(&table, fields, 2)
                append_varint(&table, len(record.key))
                append_varint(&table, record.head_size)
                append_varint(&table, record.body_size())
                append_or_raise(&table, <const char*>record.key, len(record.key))
                append_or_raise(&table, <const char*>record.data, record.head_size)
            return [section_bytes(BLOCK_SECTION, bytes_of(&table), payload.size),
                    bytes_of(&payload)]
        finally:
            release(&bodies)
            release(&table)
            release(&payload)
            release(&work)


cdef size_t even_piece_size(size_t size, size_t row) noexcept:
    """Whole rows, in pieces of about equal size."""
    cdef size_t pieces = max((size + PIECE_SIZE - 1) // PIECE_SIZE, <size_t>1)
    return row * max((size + row * pieces - 1) // (row * pieces), <size_t>1)


@cython.final
cdef class NewSegment:
    """Gives the bytes before and after a run of blocks. Offsets count from the file's start."""

    cdef i64 start
    cdef i64 count
    cdef object compress
    cdef list rows
    cdef list sections

    def __cinit__(self, i64 start, compress):
        self.start, self.compress, self.rows, self.sections = start, compress, [], []

    def opening(self, double max_error):
        return [ARKZ_SIGNATURE, section_bytes(HEADER_SECTION, (<char*>&max_error)[:8])]

    def list_block(self, NewBlock block not None, i64 offset):
        """Index a block that was written at `offset`. Return its first record's address."""
        cdef BlockRecord record
        cdef Header* h
        cdef int ndim
        cdef i64 address = (offset - self.start) << SLOT_BITS
        for record in block.records:
            h = &record.header
            ndim = h.ndim if is_array(h) else 0
            code = ord(cnp.PyArray_DescrFromType(h.type).char) if ndim else 0
            self.rows.append((address, h.rows if ndim else 0, h.cols if ndim == 2 else 0,
                              <int>h.kind, code, ndim, record.key))
            address += 1
        self.count += len(block.records)
        if len(self.rows) >= INDEX_RUN or len(record.key) > SHARED_BLOCK:
            self.pack_rows()
        return offset << SLOT_BITS

    cdef pack_rows(self):
        if self.rows:
            addresses, rows, cols, kinds, types, axes, keys = zip(*self.rows)
            plain = b"".join([np.array([np.diff(addresses, prepend=0), rows, cols], "<i8"),
                              bytes(kinds), bytes(types), bytes(axes), b"\n".join(keys)])
            table = struct.pack("<II", len(keys), len(plain)) + self.compress(plain)
            self.sections.append(section_bytes(INDEX_SECTION, table))
            self.rows = []

    def closing(self, i64 offset):
        self.pack_rows()
        size = offset + sum(map(len, self.sections)) + END_SIZE - self.start
        table = struct.pack("<QQQ", size, self.count, offset - self.start)
        return [*self.sections, section_bytes(END_SECTION, table)]
