# The stages of `Table.apply` that look something up by the record's key.

cdef struct Norm:  # the offsets follow it, and then any scales
    i64 cols


cdef bint all_finite(const double* values, i64 count) noexcept nogil:
    cdef i64 i
    for i in range(count):
        if not isfinite(values[i]):
            return False
    return True


cdef class CmvnStage(FrameStage):
    """`speakers` is a `Speakers` or None. With `everyone`, the one record of `stats` serves all."""

    cdef SideTable stats
    cdef KeyIndex utterances
    cdef KeyIndex names
    cdef const int32_t[::1] name_positions  # for each utterance
    cdef bint by_speaker
    cdef bint everyone
    cdef bint scaled
    cdef void** norms  # each worked out on first use; NULL where statistics are by utterance
    cdef size_t norm_count

    def __init__(self, SideTable stats not None, speakers, bint everyone, bint norm_vars):
        self.set_up("Cmvn", FLOAT_MATRICES)
        self.stats, self.by_speaker = stats, speakers is not None
        if self.by_speaker:
            self.utterances, self.names = speakers.index, speakers.names
            self.name_positions = speakers.name_positions
        self.everyone, self.scaled, self.in_place = everyone, norm_vars, True
        if everyone or self.by_speaker:
            self.norms = <void**>calloc(len(stats.index) + 1, sizeof(void*))
            if self.norms == NULL:
                raise MemoryError()
            self.norm_count = len(stats.index)

    def __dealloc__(self):
        cdef size_t i
        for i in range(self.norm_count):
            free(self.norms[i])
        free(self.norms)

    cdef Line speaker_at(self, i64 position) noexcept nogil:
        return string_at(&self.names.index.keys, self.name_positions[position])

    cdef i64 find(self, Step* step) noexcept nogil:
        """Returns the position of the record's statistics, or -1."""
        cdef Line key = step.work.key
        cdef i64 position
        if self.everyone:
            return 0
        if self.by_speaker:
            position = find_for_stage(self.utterances, key, step.failure)
            if position == LIST_FAILED:
                return -1
            if position < 0:
                return fail(step.failure, MALFORMED, -1, "utt2spk has no speaker for this key, so "
                            "it has no CMVN statistics")
            key = self.speaker_at(position)
        position = find_for_stage(self.stats.index, key, step.failure)
        if position != -1:
            return max(position, -1)
        if self.by_speaker:
            return fail(step.failure, MALFORMED, -1, "%.200s has no CMVN statistics for its "
                        "speaker '%.*s'", self.stats.c_name, <int>min(key.end - key.at, 100),
                        <const char*>key.at)
        return fail(step.failure, MALFORMED, -1, "%.200s has no CMVN statistics for this key; "
                    "those of speakers need utt2spk=", self.stats.c_name)

    cdef int refuse(self, Step* step, i64 position, const char* reason) noexcept nogil:
        if not self.by_speaker:
            return fail(step.failure, MALFORMED, -1, "its CMVN statistics in %.150s %s",
                        self.stats.c_name, reason)
        cdef Line key = step.work.key
        position = find_for_stage(self.utterances, key, step.failure)
        if position == LIST_FAILED:
            return -1
        if position >= 0:
            key = self.speaker_at(position)
        return fail(step.failure, MALFORMED, -1, "the CMVN statistics of its speaker '%.*s' in "
                    "%.150s %s", <int>min(key.end - key.at, 80), <const char*>key.at,
                    self.stats.c_name, reason)

    cdef Norm* work_out(self, Step* step, i64 position) noexcept nogil:
        """The caller frees it. Returns NULL on failure."""
        cdef SideRecord stats
        cdef const char* flaw = NULL
        if self.stats.load(position, step, &stats) < 0:
            return NULL
        cdef i64 cols = stats.cols - 1
        if stats.ndim != 2 or not 1 <= stats.rows <= 2 or cols < 1:
            flaw = "are not a matrix of one or two rows, with the count in its last column"
        elif self.scaled and stats.rows == 1:
            flaw = "have no second row, which norm_vars needs"
        elif not stats.values[cols] >= 1:
            flaw = "count less than one frame"
        elif not all_finite(stats.values, stats.cols):
            flaw = "have a sum or a count that is not finite"
        elif not all_finite(stats.values, stats.rows * stats.cols):
            flaw = "give a variance that is not finite"
        if flaw != NULL:
            self.refuse(step, position, flaw)
            return NULL
        cdef Norm* norm = <Norm*>malloc(sizeof(Norm) + 2 * cols * sizeof(float))
        if norm == NULL:
            fail_memory(step.failure)
            return NULL
        cdef const double* squares = &stats.values[stats.cols] if self.scaled else NULL
        norm.cols = cols
        if kf_cmvn_norm(stats.values, squares, cols, <float*>&norm[1], <float*>&norm[1] + cols):
            return norm
        free(norm)
        self.refuse(step, position, "give a variance that is not finite")
        return NULL

    cdef const Norm* norm_at(self, Step* step, i64 position) noexcept nogil:
        cdef Norm* norm = NULL if self.norms == NULL else <Norm*>published(&self.norms[position])
        if norm != NULL:
            return norm
        norm = self.work_out(step, position)
        if norm == NULL:
            return NULL
        if self.norms != NULL:
            if not publish_once(&self.norms[position], norm):
                free(norm)
            return <Norm*>published(&self.norms[position])
        # It is smaller than the doubles that it came from, so it takes their place.
        memcpy(step.notes.data, norm, sizeof(Norm) + (1 + self.scaled) * norm.cols * sizeof(float))
        free(norm)
        return <Norm*>step.notes.data

    cdef int reshape(self, Shape* shape, Step* step) noexcept nogil:
        cdef char reason[100]
        cdef i64 position = self.find(step)
        if position < 0:
            return -1
        cdef const Norm* norm = self.norm_at(step, position)
        if norm == NULL:
            return -1
        if norm.cols != shape.cols:
            snprintf(reason, sizeof(reason), "are for %lld columns, but the features have %lld",
                     norm.cols, shape.cols)
            return self.refuse(step, position, reason)
        step.found = &norm[1]
        return 0

    cdef int apply(self, Step* step, const uint8_t* values, uint8_t* out) noexcept nogil:
        cdef const float* offsets = <const float*>step.found
        cdef const float* scales = &offsets[step.given.cols] if self.scaled else NULL
        kf_cmvn(<float*>out, step.wanted.count, step.given.cols, offsets, scales)
        return 0


cdef class SelectFramesStage(FrameStage):
    cdef SideTable vad

    def __init__(self, SideTable vad not None):
        self.set_up("SelectFrames", ARRAYS)
        self.vad = vad

    cdef int reshape(self, Shape* shape, Step* step) noexcept nogil:
        """Leaves the numbers of the voiced rows in the notes, over the decisions."""
        cdef SideRecord vad
        cdef double decision
        cdef bint valid = True
        cdef i64 row, voiced = 0
        cdef i64 position = find_for_stage(self.vad.index, step.work.key, step.failure)
        if position == LIST_FAILED:
            return -1
        if position < 0:
            return fail(step.failure, MALFORMED, -1, "%.200s has no voice activity for this key",
                        self.vad.c_name)
        if self.vad.load(position, step, &vad) < 0:
            return -1
        if vad.cols > 1:
            return fail(step.failure, MALFORMED, -1, "its voice activity in %.200s is a matrix, "
                        "not a vector", self.vad.c_name)
        if vad.rows * vad.cols != shape.rows:
            return fail(step.failure, MALFORMED, -1, "it has %lld frames, but its voice activity "
                        "in %.200s has %lld", shape.rows, self.vad.c_name, vad.rows * vad.cols)
        for row in range(shape.rows):
            memcpy(&decision, step.notes.data + 8 * row, 8)
            memcpy(step.notes.data + 8 * voiced, &row, 8)
            voiced += decision == 1
            valid &= (decision == 0) | (decision == 1)
        if not valid:
            return fail(step.failure, MALFORMED, -1, "its voice activity in %.200s has other "
                        "values than 0 and 1", self.vad.c_name)
        shape.rows = voiced
        return 0

    cdef const i64* kept_rows(self, const Step* step) noexcept nogil:
        return <const i64*>step.notes.data + step.wanted.first

    cdef Rows input_rows(self, const Step* step) noexcept nogil:
        cdef const i64* rows = self.kept_rows(step)
        return Rows(rows[0], rows[step.wanted.count - 1] + 1 - rows[0])

    cdef int apply(self, Step* step, const uint8_t* values, uint8_t* out) noexcept nogil:
        cdef const i64* rows = self.kept_rows(step)
        cdef i64 i
        for i in range(step.wanted.count):
            copy_row(step, values, rows[i], out, i)
        return 0
