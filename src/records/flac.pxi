# Finds where a FLAC stream ends (RFC 9639), so that the records after it are not lost.
# Nothing gives the length: the only way is to step over every coded sample. soundfile decodes.

cdef struct Bits:
    Cursor* cursor
    uint64_t held
    int count
    bint failed  # from then on every read gives ones, which ends every loop


cdef inline uint32_t take_bits(Bits* b, int count) noexcept nogil:
    while b.count < count:
        b.failed = b.failed or need(b.cursor, 1) < 0
        b.held = b.held << 8 | (0xFF if b.failed else here(b.cursor)[0])
        b.cursor.at += not b.failed
        b.count += 8
    b.count -= count
    return <uint32_t>((b.held >> b.count) & ((<uint64_t>1 << count) - 1))


cdef void skip_bits(Bits* b, i64 count) noexcept nogil:
    while count > 0 and not b.failed:
        take_bits(b, <int>min(count, 32))
        count -= 32


cdef inline i64 take_unary(Bits* b) noexcept nogil:
    cdef i64 zeros = 0
    while not take_bits(b, 1):
        zeros += 1
    return zeros


cdef void skip_residual(Bits* b, i64 samples, int order) noexcept nogil:
    cdef int rice, rice_bits = 4 + (take_bits(b, 2) & 1), halvings = take_bits(b, 4)
    cdef i64 part, count
    for part in range(1 << halvings):
        if b.failed:
            return
        count = (samples >> halvings) - (order if part == 0 else 0)
        rice = take_bits(b, rice_bits)
        if rice == (1 << rice_bits) - 1:
            skip_bits(b, count * take_bits(b, 5))
        else:
            for _ in range(count):
                take_unary(b)
                take_bits(b, rice)


cdef void skip_subframe(Bits* b, i64 samples, i64 depth) noexcept nogil:
    cdef int order, coding = take_bits(b, 7) & 63
    if take_bits(b, 1):
        depth -= take_unary(b) + 1
    if coding < 2:
        skip_bits(b, depth * (samples if coding else 1))
        return
    order = (coding & 31) + 1 if coding >= 32 else coding & 7
    skip_bits(b, depth * order)
    if coding >= 32:
        skip_bits(b, 5 + order * (take_bits(b, 4) + 1))
    skip_residual(b, samples, order)


cdef i64 skip_flac_frame(Cursor* c, int depth) noexcept nogil:
    """Returns the samples that each channel has in it."""
    cdef Bits b = Bits(c, 0, 0, False)
    if take_bits(&b, 16) >> 1 != 0x7FFC and not b.failed:
        return fail(c.failure, MALFORMED, -1, "no FLAC frame starts at offset %lld", tell(c) - 2)
    cdef int size_code = take_bits(&b, 4), rate_code = take_bits(&b, 4)
    cdef int layout = take_bits(&b, 4), channel
    take_bits(&b, 4)
    cdef uint32_t number = take_bits(&b, 8)
    while number & 0xC0 == 0xC0:  # the frame number is coded as UTF-8 is
        take_bits(&b, 8)
        number = (number << 1) & 0xFF
    cdef i64 samples = 192
    if size_code == 6 or size_code == 7:
        samples = take_bits(&b, 8 if size_code == 6 else 16) + 1
    elif size_code > 1:
        samples = (144 if size_code < 6 else 1) << size_code
    take_bits(&b, 8 + (8 if rate_code == 12 else 16 if rate_code > 12 else 0))
    for channel in range(layout + 1 if layout < 8 else 2):
        skip_subframe(&b, samples, depth + (layout >= 8 and channel == (layout != 9)))
    b.count = 0
    take_bits(&b, 16)
    return -1 if b.failed else samples


cdef int describe_flac(Reader* r, Header* h) noexcept nogil:
    cdef Cursor* c = r.cursor
    if need(c, 42) < 0:
        return -1
    cdef uint64_t facts = swap64(kf_load64(here(c) + 18))
    cdef i64 size, samples = 0, total = facts & 0xFFFFFFFFFLL
    cdef int byte, depth = ((facts >> 36) & 31) + 1
    cdef bint last = False
    c.at += 4
    while not last:
        if need(c, 4) < 0:
            return -1
        last = here(c)[0] >> 7
        if skip(c, 4 + (load32(here(c), True) & 0xFFFFFF)) < 0:
            return -1
    if r.standalone and total and not r.settings.copying:
        size = extent(c, MAX_RECORD)
        if size < 0 or skip(c, size) < 0:
            return -1
        samples = total
    while samples < total or not total:
        byte = peek(c, 0)
        if not total and byte != 0xFF and byte != -1:  # no key starts with 0xFF
            break
        size = -1 if byte == -1 else skip_flac_frame(c, depth)
        if size < 0:
            return -1
        samples += size
    h.end = tell(c)
    h.samples = samples
    set_bytes(h, SOUND_FILE, h.start, h.end - h.start)
    return 0
