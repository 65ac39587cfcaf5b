# Finds where a FLAC stream ends (RFC 9639), so that the records after it are not lost.
# Nothing gives its size in bytes, so its frames must be followed to the last. soundfile decodes.

cdef enum:
    FLAC_HEAD = 42  # the signature and STREAMINFO
    FRAME_HEAD = 10  # enough for a frame's codes and its number


cdef struct StreamInfo:
    int rate
    int channels
    int depth
    i64 samples  # 0 where the encoder could not go back to say
    i64 frame_samples  # 0 where they vary


# Reads a cursor a few bits at a time.
cdef struct Bits:
    Cursor* cursor
    uint64_t bits
    int count
    bint failed  # from then on every read gives ones, which ends every loop


cdef inline uint32_t take_bits(Bits* b, int count) noexcept nogil:
    while b.count < count:
        b.failed = b.failed or need(b.cursor, 1) < 0
        b.bits = b.bits << 8 | (0xFF if b.failed else here(b.cursor)[0])
        if not b.failed:
            b.cursor.at += 1
        b.count += 8
    b.count -= count
    return <uint32_t>((b.bits >> b.count) & ((<uint64_t>1 << count) - 1))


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
    """Move past one frame. Return how many samples each channel has in it, or -1."""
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
    # Layouts 8 to 10 are stereo with a side channel, whose samples have one more bit.
    cdef int side_channel = -1 if layout < 8 else 0 if layout == 9 else 1
    for channel in range(layout + 1 if layout < 8 else 2):
        skip_subframe(&b, samples, depth + 1 if channel == side_channel else depth)
    b.count = 0
    take_bits(&b, 16)
    return -1 if b.failed else samples


cdef StreamInfo stream_info(const uint8_t* head) noexcept nogil:
    """Parse STREAMINFO out of a stream's first FLAC_HEAD bytes."""
    cdef uint64_t facts = swap64(kf_load64(head + 18))
    cdef i64 least = load16(head + 8, True), most = load16(head + 10, True)
    return StreamInfo(facts >> 44, ((facts >> 41) & 7) + 1, ((facts >> 36) & 31) + 1,
                      facts & 0xFFFFFFFFFLL, most if least == most else 0)


cdef inline i64 frame_number(const uint8_t* p) noexcept nogil:
    """Decode a frame's number, which is coded as UTF-8 is. Return -1 if it is malformed."""
    cdef int i, more = 0
    if p[0] < 0x80:
        return p[0]
    while more < 6 and p[0] & (0x40 >> more):
        more += 1
    cdef i64 number = p[0] & (0x3F >> more)
    if not 0 < more < 6:
        return -1
    for i in range(1, more + 1):
        if p[i] >> 6 != 2:
            return -1
        number = number << 6 | (p[i] & 0x3F)
    return number


cdef bint hop_to_frame(Cursor* c, i64 wanted) noexcept nogil:
    """Move from the first frame to frame `wanted` by searching for the frames' headers.

    That is much faster than stepping through them. Returns False at any doubt.
    """
    cdef uint32_t mask = 0x0FFFFFFF  # all codes but that of the channels, which may change
    cdef const uint8_t* at
    cdef const uint8_t* end
    cdef i64 number = 0
    if available(c, FRAME_HEAD) <= 0 or kf_load16(here(c)) != 0xF8FF or here(c)[4]:
        return False
    cdef uint32_t codes = kf_load32(here(c)) & mask
    while available(c, LARGE_READ // 4) >= 0 and buffered(c) > FRAME_HEAD:
        at, end = here(c), here(c) + min(buffered(c), <size_t>LARGE_READ // 4) - FRAME_HEAD
        while number < wanted:
            at = <const uint8_t*>memchr(at + 1, 0xFF, end - at)
            if at == NULL:
                at = end
                break
            if kf_load32(at) & mask == codes and frame_number(at + 4) == number + 1:
                number += 1
        if memmem(here(c), at + 3 - here(c), b"fLaC", 4) != NULL:  # perhaps a later record
            return False
        c.at += at - here(c)
        if number == wanted:
            return True
    return False


cdef i64 skip_flac_frames(Cursor* c, const StreamInfo* info, i64 samples) noexcept nogil:
    """Step through the remaining frames, with `samples` behind. Return the total, or -1."""
    cdef i64 size
    cdef int byte
    while samples < info.samples or not info.samples:
        byte = peek(c, 0)
        if not info.samples and byte != 0xFF and byte != -1:  # no key starts with 0xFF
            break
        size = -1 if byte == -1 else skip_flac_frame(c, info.depth)
        if size < 0:
            return -1
        samples += size
    return samples


cdef i64 find_flac_end(Reader* r, const StreamInfo* info) noexcept nogil:
    """Move to the end of the stream, and return how many samples it has, or -1.

    It hops to the last two frames if it can, and steps through all if the count then disagrees.
    """
    cdef Cursor* c = r.cursor
    cdef i64 first = tell(c), hops = 0
    if info.frame_samples and c.size >= 0 and not (c.live or r.settings.copying):
        hops = (info.samples - 1) // info.frame_samples - 1
    if hops > 0:
        if hop_to_frame(c, hops) and skip_flac_frames(
                c, info, hops * info.frame_samples) == info.samples:
            return info.samples
        if c.failure.fault and not is_bad_data(c.failure.fault):
            return -1
        c.failure.fault = NO_FAULT
        seek(c, first)
    return skip_flac_frames(c, info, 0)


cdef int describe_flac(Reader* r, Header* h) noexcept nogil:
    cdef Cursor* c = r.cursor
    if need(c, FLAC_HEAD) < 0:
        return -1
    cdef StreamInfo info = stream_info(here(c))
    cdef i64 size
    cdef bint last = False
    cdef bint alone = r.standalone or c != r.input  # a block gives each record a cursor
    cdef bint unread = r.header_only and info.rate and c.size >= 0
    c.at += 4
    while not last:
        if need(c, 4) < 0:
            return -1
        last = here(c)[0] >> 7
        if skip(c, 4 + (load32(here(c), True) & 0xFFFFFF)) < 0:
            return -1
    if (alone or unread) and info.samples and not r.settings.copying:
        size = bytes_present(c, MAX_RECORD)
        if size < 0 or skip(c, size) < 0:
            return -1
        h.samples = info.samples
    else:
        h.samples = find_flac_end(r, &info)
    if h.samples < 0:
        return -1
    h.end = tell(c)
    if r.standalone and r.settings.copying and starts_with(c, "fLaC", 4) > 0:
        return fail(&r.failure, MALFORMED, -1, "this FLAC file holds several streams")
    set_bytes(h, SOUND_FILE, h.start, h.end - h.start)
    return 0


cdef int describe_samples(Reader* r, Header* h) noexcept nogil:
    """Turn a FLAC record's header into that of the samples that it decodes to.

    The result gives a shape and a rate, but `fill` cannot be used on it.
    """
    cdef Cursor* c = r.cursor
    if h.kind != SOUND_FILE or h.rows < FLAC_HEAD or c.size < 0 or r.input.size < 0:
        return 0
    seek(c, h.body)
    if need(c, FLAC_HEAD) < 0:
        r.failure.offset = h.address
        return -1
    cdef StreamInfo info = stream_info(here(c))
    cdef i64 samples = h.samples if h.samples else info.samples
    if samples and info.rate and not memcmp(here(c), b"fLaC", 4):
        set_array(h, WAVE, WORDS, cnp.NPY_FLOAT64, 1 if info.channels == 1 else 2, samples,
                  info.channels)
        h.rate = info.rate
    return 0
