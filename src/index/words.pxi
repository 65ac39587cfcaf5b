# Reads lists whose lines are a key and some words: transcripts, speakers and symbol tables.

cdef int add_words(Strings* vocabulary, Buffer* words, Line text) except -1:
    """Append the number of each word of `text` to `words`, adding new ones to the vocabulary.

    Only ASCII white space separates words, as in Kaldi.
    """
    cdef Line word
    cdef int32_t number
    while next_byte(&text) != END:
        word.at = text.at
        while text.at < text.end and not kf_is_space(text.at[0]):
            text.at += 1
        word.end = text.at
        number = <int32_t>intern_string(vocabulary, word)
        append_or_raise(words, &number, sizeof(number))
    return 0


cdef KeyIndex first_keys_of(KeyIndex other, size_t count):
    """Start an index with the first `count` keys of another, without records or hashes."""
    cdef KeyIndex keys = KeyIndex.__new__(KeyIndex)
    cdef size_t position
    cdef RecordRef key_ref
    add_string(&keys.index.texts, line_of(b"-"))
    for position in range(count):
        add_entry(&keys.index, other.key_line(position, &key_ref), AS_TEXT, 0)
    return keys


def read_word_lines(ListLines lines not None, KeyIndex like):
    """Return the parts of a `WordLines`. Its keys are `like` itself if they are just the same."""
    cdef KeyIndex keys = None, vocabulary = KeyIndex.__new__(KeyIndex)
    cdef Buffer words = Buffer(NULL, 0, 0), bounds = Buffer(NULL, 0, 0)
    cdef Buffer lines_at = Buffer(NULL, 0, 0)  # each key's line number
    cdef size_t count = 0, expected = 0 if like is None else len(like)
    cdef i64 end = 0
    cdef RecordRef key_ref
    lines.may_be_empty = True
    try:
        append_or_raise(&bounds, &end, sizeof(end))
        while lines.advance():
            if keys is None and not (
                    count < expected and same_text(like.key_line(count, &key_ref), lines.key)):
                keys = first_keys_of(like, count)
            if keys is not None:
                add_entry(&keys.index, lines.key, AS_TEXT, 0)
            add_words(&vocabulary.index.keys, &words, lines.rest)
            end = words.size // sizeof(int32_t)
            append_or_raise(&bounds, &end, sizeof(end))
            append_or_raise(&lines_at, &lines.line, sizeof(i64))
            count += 1
            if not count & 0xFFFF:
                PyErr_CheckSignals()
        if keys is None and (like is None or count < expected):
            keys = first_keys_of(like, count)
        if keys is not None:
            repeats = hash_new_keys(&keys.index, False)
            if repeats.total:
                line = (<const i64*>lines_at.data)[<i64>repeats.first]
                raise FormatError("the key comes again on a later line", lines.stream.name,
                                  keys.key_at(repeats.first), line=line)
        return (like if keys is None else keys, vocabulary, drained(&words, np.int32),
                drained(&bounds, np.int64), drained(&lines_at, np.int64))
    finally:
        release(&words)
        release(&bounds)
        release(&lines_at)


cdef object drained(Buffer* buffer, dtype):
    """Return a buffer's contents as an array, and free the buffer."""
    array = np.frombuffer(bytes_of(buffer), dtype)
    release(buffer)
    return array


cdef inline int append_int32(Buffer* out, int32_t number) except -1:
    cdef uint8_t[5] stored
    stored[0] = 4
    kf_store32(&stored[1], number)
    return append_or_raise(out, stored, 5)


def int_vector_ark(KeyIndex keys not None, const int32_t[::1] numbers not None,
                   const i64[::1] bounds not None):
    """Return a binary ark in which the key at `n` has `numbers[bounds[n]:bounds[n + 1]]`."""
    cdef Buffer out = Buffer(NULL, 0, 0)
    cdef Line key
    cdef i64 position, at
    cdef RecordRef key_ref
    try:
        append_or_raise(&out, b"\n", 1)  # or a first key could pass for a mark or a signature
        for position in range(bounds.shape[0] - 1):
            key = keys.key_line(position, &key_ref)
            if not 0 <= bounds[position] <= bounds[position + 1] <= numbers.shape[0]:
                raise IndexError("the bounds are outside the numbers")
            append_or_raise(&out, key.at, key.end - key.at)
            append_or_raise(&out, b" \0B", 3)
            append_int32(&out, bounds[position + 1] - bounds[position])
            for at in range(bounds[position], bounds[position + 1]):
                append_int32(&out, numbers[at])
        return bytes_of(&out)
    finally:
        release(&out)
