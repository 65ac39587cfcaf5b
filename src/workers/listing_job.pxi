# Learns from a table's records what a compiled list says of them.

@cython.final
cdef class ListingJob(TableJob):
    """For `total` records from `first` on. Unless `strict`, an unreadable one is merely listed."""

    cdef i64 first
    cdef bint strict
    cdef Listed* found

    def __cinit__(self, TableReader table not None, i64 first, i64 total, bint strict):
        if not 0 <= first <= first + total <= len(table.index):
            raise IndexError("the records are outside the table")
        self.table, self.first, self.total, self.strict = table, first, total, strict
        self.found = <Listed*>calloc(total + 1, sizeof(Listed))
        if self.found == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self.found)

    cdef i64 run_from(self, ArchiveReader* a, i64 first) noexcept nogil:
        if first <= SURVEY_RUN // 8:
            return 1  # the first few show the latency
        return SURVEY_RUN // 8 if wait_of(&self.table.archives.latency) else SURVEY_RUN

    cdef void do(self, ArchiveReader* a, i64 number) noexcept nogil:
        if self.follows_failure(number):
            return
        a.reader.header_only = True
        cdef int status = self.learn(a, self.first + number, &self.found[number])
        cdef int fault = a.reader.failure.fault
        a.reader.header_only = False
        if status < 0 and (fault == KIND_NEEDED or (is_bad_data(fault) and not self.strict)):
            forget_failure(&a.reader.failure)
        elif status < 0:
            self.keep_failure(number, a, self.first + number)

    cdef int learn(self, ArchiveReader* a, i64 position, Listed* out) noexcept nogil:
        cdef Place place
        cdef Header h
        cdef uint32_t witness = 0
        cdef void* archive = self.table.locate(position, &place)
        if place.location.command:
            return 0  # which `rows` refuses
        if place.listed != NULL and place.listed.witnessed:
            out[0] = place.listed[0]
            return 0
        if archive != NULL and place.listed != NULL and (
                <bint*>self.table.exact.data)[place.archive]:
            out[0], out.witnessed = place.listed[0], True  # by a block archive's own index
            out.witness = kf_crc32c(place.key.at, place.key.end - place.key.at)
            return 0
        cdef int status = self.table.describe_place(a, &place, archive, &h)
        cdef i64 size = a.last_size
        if status == 0 and archive != NULL and a.in_blocks:
            witness = kf_crc32c(a.block.slot.key, a.block.slot.key_size)
        if status == 0:
            status = describe_samples(&a.reader, &h)
        if status == 0 and archive != NULL and not a.in_blocks:
            status = witness_in_ark(&a.cursor, &place, &witness)
        if status == 0:
            if is_array(&h) and not (h.text or h.cut):  # text has the type that its reader asks for
                out[0] = listed_shape(h.kind, h.type, h.ndim, h.rows, h.cols)
            out.stored_size = size if 0 < size <= UINT32_MAX else 0
            out.witness, out.witnessed = witness, archive != NULL
            pass_record(a, &h)
        leave_place(a)
        return min(status, 0)

    def rows(self, number_of, relative):
        """Return the rows' heads and their texts, once the job is done.

        `number_of(n)` renumbers one of the index's archives, and `relative(location)` gives a whole
        file's location as the list is to hold it.
        """
        heads = np.zeros(self.total * sizeof(RowHead), np.uint8)
        cdef RowHead* head = <RowHead*>cnp.PyArray_DATA(heads)
        cdef Buffer texts = Buffer(NULL, 0, 0)
        cdef Place place
        cdef bytes extra
        cdef i64 i, size
        cdef int32_t last = -1, renumbered = -1
        try:
            for i in range(self.total):
                self.table.index.place(self.first + i, &place)
                extra, size = b"", place.key.end - place.key.at
                if place.archive < 0 or place.location.range.axes:
                    extra = self.extra_text(self.first + i, &place, relative)
                if size + len(extra) > MAX_ROW_TEXT:
                    raise FormatError(
                        f"an scpx holds at most {MAX_ROW_TEXT} bytes of a key and its path",
                        None, self.table.index.key_at(self.first + i)[:256])
                if place.archive != last:
                    last = place.archive
                    renumbered = -1 if last < 0 else number_of(last)
                set_head(&head[i], &self.found[i], renumbered, max(place.location.offset, 0))
                head[i].key_size, head[i].extra_size = size, len(extra)
                append_or_raise(&texts, place.key.at, size)
                append_or_raise(&texts, <const char*>extra, len(extra))
            return heads, bytes_of(&texts)
        finally:
            release(&texts)

    cdef bytes extra_text(self, i64 position, const Place* place, relative):
        location = self.table.index.location_at(position)
        if place.location.command or location == "-":
            raise FormatError("an scpx holds no commands; convert the table to an archive first",
                              None, self.table.index.key_at(position))
        return encoded(relative(location) if place.archive < 0 else location[location.rindex("["):])


cdef inline void set_head(RowHead* head, const Listed* listed, int32_t archive,
                          i64 address) noexcept nogil:
    head.archive, head.address, head.stored_size = archive, address, listed.stored_size
    head.witness, head.witnessed = listed.witness, listed.witnessed
    if listed.ndim:
        head.rows, head.cols, head.ndim = listed.rows, listed.cols, listed.ndim
        head.kind, head.type_code = listed.kind, types_by_number[listed.type].code
