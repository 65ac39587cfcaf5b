# Parses the headers of WAV files, on their own or inside an archive.

cdef enum:
    WAVE_PCM = 1
    WAVE_FLOAT = 3
    WAVE_A_LAW = 6
    WAVE_MU_LAW = 7
    WAVE_EXTENSIBLE = 0xFFFE
    SOX_PLACEHOLDER = 0x7FFFF000  # Kaldi never takes this for a length


cdef int describe_wave_format(Reader* r, Header* h, i64 size) noexcept nogil:
    """Parse the 'fmt ' chunk, which has `size` bytes."""
    if size < 16:
        return fail(&r.failure, MALFORMED, -1, "the WAV 'fmt ' chunk has only %lld bytes", size)
    if need(r.cursor, min(size, 40)) < 0:
        return -1
    cdef const uint8_t* p = here(r.cursor)
    cdef int coding = load16(p, h.swap), channels = load16(p + 2, h.swap)
    cdef int frame = load16(p + 12, h.swap), width = (load16(p + 14, h.swap) + 7) // 8
    h.rate = <int32_t>load32(p + 4, h.swap)
    if coding == WAVE_EXTENSIBLE and size >= 40:
        coding = load32(p + 24, h.swap) & 0xFFFF
    if channels == 0 or h.rate <= 0:
        return fail(&r.failure, MALFORMED, -1, "the WAV header says %d channels at %d Hz",
                    channels, h.rate)

    cdef Encoding encoding = WORDS
    cdef int type = cnp.NPY_FLOAT64
    if coding == WAVE_PCM and 1 <= width <= 2:
        type = cnp.NPY_UINT8 if width == 1 else cnp.NPY_INT16
    elif coding == WAVE_PCM and 3 <= width <= 4:
        encoding = SCALED_PCM
    elif coding == WAVE_FLOAT and (width == 4 or width == 8):
        encoding = FLOAT_PCM if width == 4 else WORDS
    elif (coding == WAVE_A_LAW or coding == WAVE_MU_LAW) and width == 1:
        encoding = A_LAW if coding == WAVE_A_LAW else MU_LAW
        type = cnp.NPY_INT16
    else:
        set_bytes(h, SOUND_FILE, h.start, 0)  # ADPCM, GSM and the like are left to soundfile
        return 0
    # Recorders get the frame's size wrong, and it follows from the rest. But 24 bits may be padded.
    if width == 3 and frame == 4 * channels:
        return fail(&r.failure, MALFORMED, -1, "the WAV header says %d bytes a frame, but %d "
                    "channels of %d bytes", frame, channels, width)
    set_array(h, WAVE, encoding, type, 1 if channels == 1 else 2, 0, channels)
    h.stored_width, h.sample_type = width, type
    return 0


cdef int skip_pad_byte(Cursor* c, i64 size) noexcept nogil:
    """Skip the zero byte after a chunk of odd size, if it is there.

    Not every writer pads its chunks, and Kaldi expects no padding.
    """
    cdef int byte = peek(c, 0) if size & 1 else END
    if byte == 0:
        c.at += 1
    return -1 if byte == -1 else 0


cdef int skip_trailing_chunks(Cursor* c, i64 size, i64 riff_end, bint swap) noexcept nogil:
    """Skip the chunks after the samples. Return 1 if they end just at `riff_end`, 0 if not, or -1.

    `size` is that of the samples, which may be padded.
    """
    cdef i64 present
    cdef int i
    while tell(c) < riff_end:
        if skip_pad_byte(c, size) < 0:
            return -1
        if riff_end - tell(c) < 8:
            break
        present = available(c, 8)
        if present <= 0:
            return <int>present
        size = load32(here(c) + 4, swap)
        for i in range(4):
            if not 32 <= here(c)[i] < 127:
                return 0
        if 8 + size > riff_end - tell(c):
            return 0
        present = bytes_present(c, 8 + size)
        if present != 8 + size:
            return -1 if present < 0 else 0
        seek(c, tell(c) + present)
    return tell(c) == riff_end


cdef inline bint is_placeholder(i64 size) noexcept nogil:
    """Return whether it is a size that sox, ffmpeg, arecord and others write into a pipe."""
    return 0x7FFF0000LL <= size <= 0x80000000LL or size >= 0xFFFF0000LL


cdef i64 streamed_size(Reader* r) noexcept nogil:
    """Return the bytes from here to the end of the data, for samples of unknown length; or -1.

    It fails if another WAV file follows, which would be taken for samples.
    """
    cdef Cursor* c = r.cursor
    cdef i64 size = bytes_present(c, MAX_RECORD)
    if size <= 0 or r.standalone:
        return size
    if need(c, size) < 0:
        return -1
    if memmem(here(c), size, b"WAVEfmt ", 8) != NULL:
        return fail(&r.failure, MALFORMED, -1, "this WAV header gives no length, so nothing "
                    "marks where the next record starts")
    return size


cdef i64 measure_samples(Reader* r, Header* h, i64 riff_size, i64 size) noexcept nogil:
    """Return how many bytes of samples there are, or -1, and set `h.end`.

    The header's sizes may be placeholders, or more than a truncated file has.
    """
    cdef Cursor* c = r.cursor
    cdef i64 body = tell(c), riff_end = h.start + 8 + riff_size, present = bytes_present(c, size)
    cdef int whole = 0
    if present < 0:
        return -1
    cdef bint streamed = (riff_size == 0 or riff_size == 0xFFFFFFFFLL or size == SOX_PLACEHOLDER
                          or (present < size and is_placeholder(size)))
    cdef bint doubted = size == 0 or (r.standalone and is_placeholder(size))
    if present == size and not streamed:
        seek(c, body + size)
        whole = skip_trailing_chunks(c, size, riff_end, h.swap)
        if whole < 0:
            return -1
        h.end = riff_end if whole else body + size
        if doubted and whole and r.standalone:
            whole = peek(c, 0)
            if whole == -1:
                return -1
            whole = whole == END
        h.wrong_sizes = not whole
        if whole or not doubted:
            return size
        streamed = True
        seek(c, body)
    if streamed:
        present = streamed_size(r)
    elif not (r.standalone and r.settings.reads_cut_wav):
        return fail_cut(c, size, present)
    h.cut, h.wrong_sizes = not streamed, True
    h.end = body + present
    return present


cdef int describe_wave(Reader* r, Header* h) noexcept nogil:
    cdef Cursor* c = r.cursor
    if need(c, 12) < 0:
        return -1
    h.swap = here(c)[3] == c'X'
    if memcmp(here(c) + 8, b"WAVE", 4):
        return fail(&r.failure, MALFORMED, -1, "a RIFF file of the type '%s', not WAVE",
                    excerpt(here(c) + 8, 4).text)
    cdef i64 size, riff_size = load32(here(c) + 4, h.swap)
    cdef bint said_empty = False
    c.at += 12
    while True:
        if need(c, 8) < 0:
            return -1
        size = load32(here(c) + 4, h.swap)
        c.at += 8
        if not memcmp(here(c) - 8, b"data", 4):
            break
        if not memcmp(here(c) - 8, b"fmt ", 4) and describe_wave_format(r, h, size) < 0:
            return -1
        if size == 4 and not memcmp(here(c) - 8, b"fact", 4):
            if need(c, 4) < 0:
                return -1
            said_empty = kf_load32(here(c)) == 0
        if skip(c, size) < 0 or skip_pad_byte(c, size) < 0:
            return -1
    if h.kind == ANY_KIND:
        return fail(&r.failure, MALFORMED, -1, "the WAV file has no 'fmt ' chunk before its data")
    cdef i64 body = tell(c)
    size = measure_samples(r, h, riff_size, size)
    if size < 0:
        return -1
    h.head_size = body - h.start
    if h.kind == SOUND_FILE:
        h.rows = h.end - h.start
    else:
        h.body = body
        h.rows = size // (h.cols * h.stored_width)
        if said_empty and h.rows == 1:  # the filler that `encode_wave_record` gives Kaldi
            h.rows = 0
    return 0
