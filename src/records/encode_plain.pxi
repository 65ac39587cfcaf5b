# Encodes the kinds that are plain Python values: scalars, posteriors, nested vectors, tokens.

cdef double number_in(value) except? -1:
    try:
        if not (isinstance(value, np.complexfloating) or getattr(value, "ndim", 0)):
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise FormatError(f"expected one number, not {type(value).__name__}")


cdef list items_in(value, str what):
    if isinstance(value, (str, bytes)) or not np.iterable(value):
        raise FormatError(f"expected {what}, not {type(value).__name__}")
    return list(value)


@cython.final
cdef class CellWriter:
    """Numbers as Kaldi writes them: each after its size, or as a word and a space."""

    cdef Buffer out
    cdef bint text
    cdef bint swap

    def __dealloc__(self):
        release(&self.out)

    cdef int put(self, bytes data) except -1:
        return append_or_raise(&self.out, <const char*>data, len(data))

    cdef int put_cell(self, const void* number, uint8_t width) except -1:
        append_or_raise(&self.out, &width, 1)
        append_or_raise(&self.out, number, width)
        if self.swap:
            kf_swap_words(self.out.data + self.out.size - width, 1, width)
        return 0

    cdef int put_int(self, double number) except -1:
        if not -INT32_MAX - 1 <= number <= INT32_MAX or number != <int32_t>number:
            raise FormatError("a value is not an integer that fits int32")
        cdef int32_t whole = <int32_t>number
        return self.put(b"%d " % whole) if self.text else self.put_cell(&whole, 4)

    cdef int put_float(self, double number) except -1:
        cdef char word[32]
        cdef float single = <float>number
        if isfinite(number) and not isfinite(single):
            raise FormatError("a value does not fit float32")
        if not self.text:
            return self.put_cell(&single, 4)
        return self.put(word[:kf_format_float(single, word)] + b" ")

    cdef int put_double(self, double number) except -1:
        return self.put(b"%r " % number) if self.text else self.put_cell(&number, 8)

    cdef int put_groups(self, value, bint weighted) except -1:
        what = "for each frame a list of (id, weight) pairs" if weighted else "lists of integers"
        cdef list pair, items, groups = items_in(value, what)
        if not self.text:
            self.put_int(len(groups))
        for group in groups:
            items = group if type(group) is list else items_in(group, what)
            if not self.text:
                self.put_int(len(items))
            elif weighted:
                self.put(b"[ ")
            for item in items:
                if not weighted:
                    self.put_int(number_in(item))
                    continue
                pair = list(item) if type(item) is tuple else items_in(item, what)
                if len(pair) != 2:
                    raise FormatError(f"expected {what}")
                self.put_int(number_in(pair[0]))
                self.put_float(number_in(pair[1]))
            if self.text:
                self.put(b"] " if weighted else b"; ")
        return 0


cdef inline bint is_sound_key(Line key) noexcept nogil:
    cdef const uint8_t* at = key.at
    while at < key.end and at[0] > c' ' and at[0] != 0x7F and at[0] != 0xFF:
        at += 1
    return at == key.end and 0 < key.end - key.at <= MAX_KEY


cpdef bytes encode_key(key):
    if not isinstance(key, str):
        raise FormatError(f"a key is a string, not {key!r}")
    try:
        data = str.encode(key, "utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise FormatError("the key is not valid Unicode") from None
    if len(data) > MAX_KEY:
        raise FormatError("the key is over the limit of 1 MiB")
    if not is_sound_key(line_of(data)):
        raise FormatError("a key cannot be empty, or hold whitespace or control characters")
    return data


cdef bytes token_bytes(token):
    word = encoded(str(token)) if isinstance(token, str) else b""
    if word.split() != [word] or b"\0" in word:
        raise FormatError(f"a token is a string without whitespace, not {token!r}")
    return word


def encode_plain(value, str kind_name not None, bint text, bint swap):
    cdef Kind kind = kind_from_name(kind_name)
    if kind == TOKEN:
        return token_bytes(value) + b"\n"
    if kind == TOKEN_VECTOR:
        return b"".join([token_bytes(word) + b" " for word in items_in(value, "a list of tokens")]
                        + [b"\n"])
    cdef CellWriter writer = CellWriter.__new__(CellWriter)
    writer.text, writer.swap = text, swap
    writer.put(b"" if text else b"\0B")
    if kind == INT:
        writer.put_int(number_in(value))
    elif kind == FLOAT:
        writer.put_float(number_in(value))
    elif kind == DOUBLE:
        writer.put_double(number_in(value))
    else:
        writer.put_groups(value, kind == POSTERIOR)
    writer.put(b"\n" if text else b"")
    return bytes_of(&writer.out)


def encode_sparse(cnp.ndarray matrix not None, bint text, bint swap):
    """`matrix` is float32 or float64, and keeps that precision."""
    cdef CellWriter writer = CellWriter.__new__(CellWriter)
    cdef Py_ssize_t rows = matrix.shape[0], cols = matrix.shape[1]
    writer.text, writer.swap = text, swap
    writer.put(b"rows=" if text else b"\0BSM ")
    writer.put_int(rows)
    for row in matrix:
        places = np.flatnonzero(row)
        writer.put(b"dim=" if text else b"SV ")
        writer.put_int(cols)
        writer.put(b"[ ") if text else writer.put_int(len(places))
        for place, weight in zip(places.tolist(), row[places].tolist()):
            writer.put_int(place)
            writer.put_float(weight) if matrix.itemsize == 4 else writer.put_double(weight)
        writer.put(b"] " if text else b"")
    writer.put(b"\n" if text else b"")
    return bytes_of(&writer.out)
