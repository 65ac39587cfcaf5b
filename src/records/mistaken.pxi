# Names the files that people mistake for Kaldi's archives.

cdef int signature_faults(Cursor* c) noexcept nogil:
    """How many of the next bytes differ from the signature: 0, 1, or 2 for any more.

    A near miss is a damaged block archive, and must not be read as text.
    """
    cdef int i, byte, faults = 0
    for i in range(KF_ARKZ_SIGNATURE_SIZE):
        byte = peek(c, i)
        if byte < 0:
            return -1 if byte == -1 else 1 if i >= 5 and not faults else 2
        faults += byte != <uint8_t>KF_ARKZ_SIGNATURE[i]
        if faults == 2:
            break
    return faults


cdef int fail_damaged(Cursor* c, i64 offset, const char* what) noexcept nogil:
    return fail(c.failure, MALFORMED, offset, "the block archive is damaged: %s; `kaldiio-fast "
                "repair` copies what is intact to a new file", what)


cdef int fail_keyless(Reader* r, i64 offset, bint first) noexcept nogil:
    r.key.size = 0
    fail(&r.failure, MALFORMED, offset, "an object stands where a key should")
    if first:
        add_to_message(&r.failure, "; read a file that holds one object and no key with load_mat, "
                       "or see it with kaldiio-fast show")
    return -1


cdef int fail_more_numbers(Reader* r, bint first) noexcept nogil:
    """A pipe is not waited on to see what follows an integer vector, so this shows only now."""
    fail(&r.failure, MALFORMED, tell(r.input), "more numbers stand where a key should")
    if r.input.live and not first and r.settings.kind == ANY_KIND:
        suggest_kind(&r.failure, INT_VECTOR_VECTOR)
        suggest_kind(&r.failure, POSTERIOR)
    return -1


cdef int refuse_opening_bracket(Reader* r, bint first) noexcept nogil:
    """From just after a "[" that may be a key, as in a table of characters, or an object's."""
    cdef Cursor* c = r.input
    cdef Line line
    cdef int byte = peek(c, 0)
    if byte == -1:
        return -1
    if byte in (0, c' ', c'[', c'R', c'A', c'N', c'P', c'f'):  # these start a key's object
        return 0
    if open_line(c, &line) < 0:
        return -1
    if memchr(line.at, c']', line.end - line.at) != NULL or (
            r.settings.kind <= VECTOR and (first or next_byte(&line) == END)):
        return fail_keyless(r, tell(c), first)
    return 0


cdef int refuse_block_archive(Cursor* c) noexcept nogil:
    cdef int faults = signature_faults(c)
    if faults == 2:
        return 0
    if faults < 0:
        return -1
    return fail_damaged(c, tell(c), "its signature is wrong, or it is joined to other data")


cdef int pass_byte_order_mark(Cursor* c) noexcept nogil:
    if starts_with(c, "\xef\xbb\xbf", 3) > 0:
        c.at += 3
    elif starts_with(c, "\xff\xfe", 2) > 0 or starts_with(c, "\xfe\xff", 2) > 0:
        return fail(c.failure, MALFORMED, 0, "the file is UTF-16 text; save it as UTF-8")
    return -1 if c.failure.fault else 0


cdef int check_first_bytes(Reader* r) noexcept nogil:
    cdef Cursor* c = r.input
    if pass_byte_order_mark(c) < 0 or refuse_foreign_table(c) < 0:
        return -1
    if starts_with(c, "fLaC\0", 5) > 0 or starts_with(c, "fLaC\x80\0", 6) > 0 or (
            starts_with(c, "RIF", 3) > 0 and buffered(c) >= 12
            and not memcmp(here(c) + 8, b"WAVE", 4)):
        return fail(&r.failure, MALFORMED, 0, "this is WAV or FLAC audio, not a table of keys; "
                    "read it with load_mat, or list it in an scp")
    return -1 if r.failure.fault else refuse_block_archive(c)
