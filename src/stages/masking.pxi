# SpecAugment's masks, which are applied to an utterance where it lies in its batch.

cdef inline i64 random_below(uint64_t* state, i64 bound) noexcept nogil:
    """Return a random number from 0 up to `bound`, by SplitMix64."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t bits = (state[0] ^ state[0] >> 30) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
    return (bits ^ bits >> 31) % <uint64_t>bound


cdef inline Rows random_span(uint64_t* state, i64 widest, i64 size) noexcept nogil:
    """Return a random span of at most `widest` items within `size`."""
    cdef i64 count = random_below(state, min(widest, size) + 1)
    return Rows(random_below(state, size - count + 1), count)


cdef void repeat_start(uint8_t* start, i64 done, i64 size) noexcept nogil:
    """Fill `size` bytes with copies of the first `done`."""
    while 0 < done < size:
        memcpy(start + done, start, min(done, size - done))
        done *= 2


# The bytes of the value that masks or padding are filled with.
cdef struct Filler:
    uint8_t data[32]
    int width
    bint zero


cdef int set_filler(Filler* filler, bytes value, cnp.dtype dtype) except -1:
    if not is_numeric(dtype) or len(value) != dtype.itemsize:
        raise ValueError(f"values of type {dtype} cannot be batched")
    memcpy(filler.data, <char*>value, len(value))
    filler.width, filler.zero = len(value), not any(value)
    return 0


cdef inline void fill_with(const Filler* filler, uint8_t* start, i64 size) noexcept nogil:
    if filler.zero:
        memset(start, 0, size)
    elif size:
        memcpy(start, filler.data, filler.width)
        repeat_start(start, filler.width, size)


@cython.final
cdef class Masks:
    """Masks bands of time and frequency in matrices of one type.

    Each mask's width is drawn evenly from 0 to the widest.
    """

    cdef i64 time_masks, time_width, freq_masks, freq_width
    cdef double time_share
    cdef Filler filler

    def __init__(self, settings, cnp.ndarray value not None):
        (self.time_masks, self.time_width, self.time_share, self.freq_masks,
         self.freq_width) = settings
        if min(settings) < 0 or not self.time_share <= 1:
            raise ValueError("the masks are impossible")
        set_filler(&self.filler, value.tobytes(), value.dtype)

    cdef void put(self, uint8_t* data, i64 rows, i64 row_size, uint64_t seed) noexcept nogil:
        """Mask a matrix in place. The same seed gives the same masks."""
        cdef i64 row, width = self.filler.width
        cdef i64 longest = min(self.time_width, <i64>(self.time_share * rows))
        cdef Rows span
        for _ in range(self.freq_masks if rows else 0):
            span = random_span(&seed, self.freq_width, row_size // width)
            for row in range(rows if span.count else 0):
                fill_with(&self.filler, data + row * row_size + span.first * width,
                          span.count * width)
        for _ in range(self.time_masks if rows else 0):
            span = random_span(&seed, longest, rows)
            fill_with(&self.filler, data + span.first * row_size, span.count * row_size)

    def put_on(self, cnp.ndarray matrix not None, uint64_t seed):
        if (matrix.ndim != 2 or not cnp.PyArray_ISCARRAY(matrix)
                or cnp.PyArray_ITEMSIZE(matrix) != self.filler.width):
            raise ValueError("masks need a contiguous matrix of their own type")
        with nogil:
            self.put(<uint8_t*>matrix.data, matrix.shape[0], matrix.shape[1] * self.filler.width,
                     seed)
