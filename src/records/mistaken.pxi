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


cdef int fail_keyless(Reader* r, i64 offset) noexcept nogil:
    return fail(&r.failure, MALFORMED, offset, "an object stands where a key should; read a "
                "file that holds one object and no key with load_mat")


cdef int refuse_block_archive(Cursor* c) noexcept nogil:
    cdef int faults = signature_faults(c)
    if faults == 2:
        return 0
    if faults < 0:
        return -1
    return fail_damaged(c, tell(c), "its signature is wrong, or it is joined to other data")


cdef int check_first_bytes(Reader* r) noexcept nogil:
    """Passes a byte-order mark, and names the files that people mistake for archives."""
    cdef Cursor* c = r.input
    cdef int found = starts_with(c, "\xef\xbb\xbf", 3)
    if found:
        c.at += 3 * (found > 0)
        return min(found, 0)
    if starts_with(c, "\xff\xfe", 2) > 0 or starts_with(c, "\xfe\xff", 2) > 0:
        return fail(&r.failure, MALFORMED, 0, "the file is UTF-16 text; save it as UTF-8")
    if starts_with(c, "fLaC\0", 5) > 0 or starts_with(c, "fLaC\x80\0", 6) > 0 or (
            starts_with(c, "RIF", 3) > 0 and buffered(c) >= 12
            and not memcmp(here(c) + 8, b"WAVE", 4)):
        return fail_keyless(r, 0)
    return -1 if r.failure.fault else refuse_block_archive(c)
