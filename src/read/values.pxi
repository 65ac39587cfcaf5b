# From a described record to the Python value that the caller gets.

cdef Kind kind_from_name(name) except *:
    if name not in KIND_NAMES[:TOKEN_VECTOR + 1]:
        raise ValueError(f"unknown kind {name!r}; the kinds are {', '.join(PUBLIC_KINDS)}")
    return <Kind><int>KIND_NAMES.index(name)


cdef class Options:
    """How records are to be read. A subclass decodes the records that need other libraries."""

    cdef Settings settings
    cdef readonly object kind
    cdef readonly object dtype
    cdef bint all_foreign  # they ask for what only a format written in Python can give

    def __init__(self, kind, bint big_endian, dtype, bint stored, bint all_foreign):
        self.kind = kind
        self.all_foreign = all_foreign
        self.dtype = dtype
        self.settings.kind = kind_from_name(kind)
        self.settings.swap = big_endian
        self.settings.float_text = dtype is not None
        self.settings.wide_text = dtype is not None and dtype == np.float64
        self.settings.stored = stored

    def widen_text(self):
        """Parse text as float64, leaving binary records as they are."""
        self.settings.wide_text = True


@cython.final
cdef class Stored:
    """A record as an archive holds it, which can be copied without being decoded."""

    cdef readonly object data
    cdef readonly str kind

    def __init__(self, data, str kind not None):
        self.data = data
        self.kind = kind

    @property
    def needed_kind(self):
        """The kind, if the bytes cannot be read without being told it."""
        return self.kind if self.kind in KIND_NAMES[INT_VECTOR_VECTOR:TOKEN_VECTOR + 1] else None


cdef object unflatten(Kind kind, const double* p):
    cdef i64 i, count
    if kind == INT:
        return <i64>p[0]
    if kind == FLOAT or kind == DOUBLE:
        return p[0]
    if kind == FLOAT_PAIRS:
        return [(p[1 + 2 * i], p[2 + 2 * i]) for i in range(<i64>p[0])]
    cdef list groups = []
    cdef i64 total = <i64>p[0]
    p += 1
    for _ in range(total):
        count = <i64>p[0]
        if kind == POSTERIOR:
            groups.append([(<i64>p[1 + 2 * i], p[2 + 2 * i]) for i in range(count)])
            p += 1 + 2 * count
        else:
            groups.append([<i64>p[1 + i] for i in range(count)])
            p += 1 + count
    return groups


cdef cnp.ndarray with_true_sizes(cnp.ndarray wave, const Header* h):
    """A streamed or cut WAV file must say where it ends before another record can follow it."""
    cdef i64 size = (h.rows - h.head_size) // h.frame_size * h.frame_size
    cdef uint8_t* data = <uint8_t*>cnp.PyArray_DATA(wave)
    cdef uint32_t riff_size = h.head_size + size - 8
    kf_store32(data + 4, swap32(riff_size) if data[3] == c'X' else riff_size)
    kf_store32(data + h.head_size - 4, swap32(size) if data[3] == c'X' else <uint32_t>size)
    return wave[:h.head_size + size]


cdef object decode_in_python(cnp.ndarray array, const Header* h, Options options, name, key):
    if h.kind == STORED:
        if h.missized:
            array = with_true_sizes(array, h)
        return Stored(as_in_ark(array, h), KIND_NAMES[<int>h.stored_kind])
    if h.kind < TOKEN:
        return unflatten(h.kind, <const double*>cnp.PyArray_DATA(array))
    if h.kind <= TOKEN_VECTOR:
        words = [word.decode("utf-8", "surrogateescape") for word in array.tobytes().split()]
        return words[0] if h.kind == TOKEN else words
    try:
        return options.decode_extended(KIND_NAMES[<int>h.kind], array, h.samples)
    except FormatError as error:
        raise error._locate(name, key, h.address, None)


cdef inline object finish(cnp.ndarray array, const Header* h, const Request* request,
                          Options options, name, key):
    """Makes the value out of the array that `fill` wrote."""
    if h.kind < WAVE:
        if options.settings.stored and h.text:
            options.note_parsed_text(array, h.bracketed, name, key)
        if options.dtype is not None and h.kind != INT_VECTOR:
            return array.astype(options.dtype, copy=False)
        return array
    if h.cut:
        warnings.warn(f"{place_name(name, key, None, None)}: the WAV file is cut short; "
                      "reading the samples that are there", stacklevel=2)
    if h.kind == WAVE:
        return h.rate, array
    return cut_value(decode_in_python(array, h, options, name, key), request, name, key, h.address)


cdef inline cnp.ndarray new_array(const Header* h, const Selection* s):
    cdef cnp.npy_intp shape[2]
    shape[0] = s.rows.count
    shape[1] = s.cols.count
    return cnp.PyArray_SimpleNew(h.ndim, shape, h.type)


cdef inline tuple shape_of(const Header* h, const Selection* s):
    cdef tuple shape = (<i64>s.rows.count, <i64>s.cols.count)
    return shape[:h.ndim]


cdef inline object take_value(Reader* r, Header* h, const Request* request, Options options,
                              name, key):
    cdef Selection s
    if select(r, h, request, &s) < 0:
        raise exception_of(&r.failure, name, key)
    cdef cnp.ndarray array = new_array(h, &s)
    if fill(r, h, &s, <uint8_t*>cnp.PyArray_DATA(array)) < 0:
        raise exception_of(&r.failure, name, key)
    pass_record(r, h)
    return finish(array, h, request, options, name, key)


def outline_of(value):
    """Return the shape, dtype and sample rate (or None) of a decoded value."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], np.ndarray):
        return value[1].shape, value[1].dtype, value[0]
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, None
    return ((len(value),) if isinstance(value, list) else ()), np.dtype(object), None


cdef object take_outline(Reader* r, Header* h, const Request* request, Options options, name, key):
    cdef Selection s
    if not is_array(h):
        return outline_of(take_value(r, h, request, options, name, key))
    if select(r, h, request, &s) < 0:
        raise exception_of(&r.failure, name, key)
    dtype = cnp.PyArray_DescrFromType(h.type)
    if options.dtype is not None and h.kind != INT_VECTOR and h.kind != WAVE:
        dtype = options.dtype
    return shape_of(h, &s), dtype, h.rate if h.kind == WAVE else None
