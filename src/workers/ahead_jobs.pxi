# Jobs that read ahead of the records: their headers, and whole stretches of them.

cdef enum:
    HEADERS_APART = 16 << 10  # where reads wait, headers that lie closer than this share one
    SURVEY_RUN = 256


@cython.final
cdef class SurveyJob(TableJob):
    """Fills `found` as `survey_records` does. `places` are the positions', in disk order."""

    cdef const i64[::1] positions
    cdef const i64[:, ::1] places
    cdef i64[:, ::1] found

    def __init__(self, TableReader table not None, const i64[::1] positions not None,
                 const i64[:, ::1] places not None, i64[:, ::1] found not None):
        self.table, self.positions, self.places, self.found = table, positions, places, found
        self.total = positions.shape[0]
        if not (places.shape[0] == found.shape[0] == self.total
                and places.shape[1] == found.shape[1] == 3):
            raise ValueError("a survey needs three numbers for each position")
        table.prepare_to_learn()
        table.index.check_all(positions)

    cdef i64 run_from(self, ArchiveReader* a, i64 first) noexcept nogil:
        cdef i64 last = first
        if not wait_of(&self.table.archives.latency):
            return SURVEY_RUN if first > SURVEY_RUN // 8 else 1  # the first few show the latency
        while (last + 1 < self.total and self.places[last + 1, 0] == self.places[first, 0] >= 0
               and self.places[last + 1, 1] - self.places[last, 1] < HEADERS_APART
               and self.places[last + 1, 1] - self.places[first, 1] < WORTH_A_WAIT):
            last += 1
        a.read_since = self.places[first, 1]
        a.read_until = self.places[last, 1] + FIRST_READ if last > first else 0
        return last + 1 - first

    cdef void do(self, ArchiveReader* a, i64 number) noexcept nogil:
        if self.follows_failure(number):
            return
        a.reader.header_only = True
        if survey_one(self.table, a, self.positions[number], &self.found[number, 0], True) < 0:
            self.keep_failure(number, a, self.positions[number])
        a.reader.header_only = False


@cython.final
cdef class FetchJob(TableJob):
    """Fetches a reader's stretches while workers have nothing else to do."""

    def __init__(self, TableReader table not None):
        if table.stretches is None:
            raise ValueError("the reader has no stretches")
        self.table, self.total, self.can_wait = table, table.stretches.count, True

    cdef i64 run_from(self, ArchiveReader* a, i64 first) noexcept nogil:
        return 1

    cdef void do(self, ArchiveReader* a, i64 number) noexcept nogil:
        cdef Stretch* stretch = &self.table.stretches.stretches[number]
        cdef int format
        if self.table.stretches.claim(stretch, False):
            format = self.table.archives.enter_archive(a, self.table.archive_at(stretch.archive))
            self.table.stretches.fetch(&a.cursor if 0 <= format <= ARKZ else NULL, stretch)
            forget_failure(&a.reader.failure)
