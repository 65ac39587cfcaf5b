# TensorFlow's TFRecord: a tf.train.Example in protocol buffers, behind a length and checksums.

cdef enum WireType:
    WIRE_VARINT
    WIRE_FIXED64
    WIRE_DELIMITED
    WIRE_GROUP
    WIRE_GROUP_END
    WIRE_FIXED32


# The types of a feature, by their field numbers.
cdef enum ListType:
    BYTES_LIST = 1
    FLOAT_LIST = 2
    INT64_LIST = 3


cdef enum:
    DEEPEST_GROUP = 100  # the limit of protocol buffers, as is INT32_MAX for a message's size
    TFRECORD_HEAD = 12


cdef struct ProtoField:
    uint64_t number
    int wire
    Line data  # a varint is left encoded, as it is in a packed list


# A feature's name, and the map entry that it was found in.
cdef struct FeatureEntry:
    Line name
    Line entry


# A feature's values. They may be stored in any number of runs.
cdef struct FeatureValues:
    int type
    i64 runs
    bint is_ragged  # a run of numbers ends within a number
    Line data  # the one run, or else all of `joined`


cdef int refuse_example(str reason) except -1:
    raise FormatError(f"the record is not a tf.train.Example: {reason}")


cdef inline int take_varint(Line* data, uint64_t* value) except -1:
    cdef int i
    value[0] = 0
    for i in range(min(data.end - data.at, <Py_ssize_t>LONGEST_VARINT)):
        value[0] |= <uint64_t>(data.at[i] & 127) << 7 * i
        if data.at[i] < 128:
            data.at += i + 1
            return 0
    return refuse_example("a number is cut short")


cdef int take_any_field(Line* message, ProtoField* field) except -1:
    """Move past one tag and the bytes that belong to it."""
    cdef uint64_t tag, size = 0
    take_varint(message, &tag)
    field.number, field.wire = tag >> 3, tag & 7
    if not field.number or field.wire > WIRE_FIXED32:
        refuse_example("a field's tag is impossible")
    cdef Line rest = message[0]
    if field.wire == WIRE_DELIMITED:
        take_varint(message, &size)
    elif field.wire == WIRE_VARINT:
        take_varint(&rest, &size)
        size = rest.at - message.at
    elif field.wire == WIRE_FIXED64:
        size = 8
    elif field.wire == WIRE_FIXED32:
        size = 4
    if size > <uint64_t>(message.end - message.at):
        refuse_example("a field runs past its end")
    field.data = Line(message.at, message.at + size)
    message.at += size
    return 0


cdef int next_proto_field(Line* message, ProtoField* field) except -1:
    """Find the message's next field. Return 1, or 0 at its end.

    An Example has no groups, so any are unknown fields, and are passed over with what they hold.
    """
    cdef uint64_t groups[DEEPEST_GROUP]
    cdef int depth = 0
    while message.at < message.end:
        take_any_field(message, field)
        if field.wire == WIRE_GROUP:
            if depth == DEEPEST_GROUP:
                refuse_example("its groups are nested too deeply")
            groups[depth] = field.number
            depth += 1
        elif field.wire == WIRE_GROUP_END:
            if not depth or groups[depth - 1] != field.number:
                refuse_example("a field's tag is impossible")
            depth -= 1
        elif not depth:
            return 1
    return refuse_example("a group has no end") if depth else 0


cdef inline bint is_delimited(const ProtoField* field, uint64_t number) noexcept:
    """Return whether it is this field. One of another wire type counts as an unknown field."""
    return field.number == number and field.wire == WIRE_DELIMITED


cdef int add_run(FeatureValues* values, Line run, Buffer* joined) except -1:
    """Add a run to a feature's values. Byte strings are joined by spaces."""
    if values.type == FLOAT_LIST and (run.end - run.at) % 4:
        values.is_ragged = True
    if values.type == INT64_LIST and run.at < run.end and (run.end - 1)[0] >= 128:
        values.is_ragged = True
    values.runs += 1
    if values.runs == 1:
        values.data = run
        return 0
    if values.runs == 2:
        joined.size = 0
        append_or_raise(joined, values.data.at, values.data.end - values.data.at)
    if values.type == BYTES_LIST:
        append_or_raise(joined, b" ", 1)
    append_or_raise(joined, run.at, run.end - run.at)
    values.data = Line(joined.data, joined.data + joined.size)
    return 0


cdef int add_lists(Line feature, FeatureValues* values, Buffer* joined) except -1:
    """Add the values in a Feature message. A list of a new type replaces those before it."""
    cdef ProtoField member, run
    cdef int unpacked
    while next_proto_field(&feature, &member):
        if member.number > INT64_LIST or member.wire != WIRE_DELIMITED:
            continue
        if <int>member.number != values.type:
            values[0] = FeatureValues(<int>member.number, 0, False, Line(NULL, NULL))
        unpacked = WIRE_FIXED32 if values.type == FLOAT_LIST else WIRE_VARINT
        while next_proto_field(&member.data, &run):
            if is_delimited(&run, 1) or (run.number == 1 and run.wire == unpacked
                                         and values.type != BYTES_LIST):
                add_run(values, run.data, joined)
    return 0


cdef int parse_feature(FeatureEntry* found, FeatureValues* values, Buffer* joined) except -1:
    """Find the name and the values in `found.entry`."""
    cdef Line entry = found.entry
    cdef ProtoField field
    found.name = Line(entry.at, entry.at)
    values[0] = FeatureValues(BYTES_LIST, 0, False, Line(NULL, NULL))
    while next_proto_field(&entry, &field):
        if is_delimited(&field, 1):
            found.name = field.data
        elif is_delimited(&field, 2):
            add_lists(field.data, values, joined)
    return 0


cdef list integer_list(const FeatureValues* values):
    cdef Line data = values.data
    cdef uint64_t number
    cdef list numbers = []
    if values.is_ragged:
        refuse_example("a number is cut short")
    while data.at < data.end:
        take_varint(&data, &number)
        numbers.append(<int64_t>number)
    return numbers


cdef cnp.npy_intp count_frames_values(const FeatureValues* values) except -1:
    """Return how many numbers a feature holds. One byte string counts as float32 values."""
    cdef cnp.npy_intp i, count = 0, size = values.data.end - values.data.at
    if values.type == INT64_LIST:
        if values.is_ragged:
            refuse_example("a number is cut short")
        for i in range(size):
            count += values.data.at[i] < 128
        return count
    if values.type == BYTES_LIST and values.runs > 1:
        raise FormatError("the frames are several byte strings, not one")
    if values.is_ragged or size % 4:
        raise FormatError("the frames are not a whole number of float32 values")
    return size // 4


cdef int unpack_int32(Line data, int32_t* out, cnp.npy_intp count) except -1:
    cdef uint64_t number
    cdef cnp.npy_intp i
    for i in range(count):
        take_varint(&data, &number)
        out[i] = <int32_t>number
        if out[i] != <int64_t>number:
            raise FormatError("a value is not an integer that fits int32")
    return 0


cdef int set_frames_shape(list shape, cnp.npy_intp count, dim, cnp.npy_intp* sizes) except -1:
    """Check that `count` values make frames of this shape. Store it, and return its rank."""
    cdef int axis, ndim = min(len(shape), 3)
    cdef bint sound = 1 <= ndim <= 2
    sizes[0] = sizes[1] = 1
    for axis in range(min(ndim, 2)):
        if 0 <= shape[axis] <= INT32_MAX:
            sizes[axis] = shape[axis]
        else:
            sound = False
    if not sound or sizes[0] * sizes[1] != count:
        raise FormatError(f"{count} values do not make frames of shape {tuple(shape[:9])}")
    if dim is not None and count and shape[ndim - 1] != dim:
        raise FormatError(f"dim is {dim}, but the file says that the shape is {tuple(shape)}")
    return ndim


@cython.final
cdef class Example:
    """A tf.train.Example whose structure has been checked. A missing feature is a KeyError."""

    cdef bytes data
    cdef Buffer entries  # of FeatureEntry
    cdef Buffer joined

    def __cinit__(self, bytes data not None, size_t size):
        """Parse the first `size` bytes of `data`."""
        cdef Line message = line_of(data)
        cdef ProtoField features, entry
        cdef FeatureEntry found
        cdef FeatureValues values
        self.data, message.end = data, message.at + min(size, <size_t>len(data))
        while next_proto_field(&message, &features):
            while is_delimited(&features, 1) and next_proto_field(&features.data, &entry):
                if is_delimited(&entry, 1):
                    found.entry = entry.data
                    parse_feature(&found, &values, &self.joined)
                    append_or_raise(&self.entries, &found, sizeof(FeatureEntry))

    def __dealloc__(self):
        release(&self.entries)
        release(&self.joined)

    cdef int find(self, bytes name, FeatureValues* values) except -1:
        """Return whether there is such a feature. Its values are valid until the next call."""
        cdef FeatureEntry* entries = <FeatureEntry*>self.entries.data
        cdef Py_ssize_t i, size = len(name), count = self.entries.size // sizeof(FeatureEntry)
        for i in range(count - 1, -1, -1):  # the last of a name counts
            if (entries[i].name.end - entries[i].name.at == size
                    and not memcmp(entries[i].name.at, PyBytes_AS_STRING(name), size)):
                parse_feature(&entries[i], values, &self.joined)
                return True
        return False

    def names(self):
        cdef FeatureEntry* entries = <FeatureEntry*>self.entries.data
        cdef size_t i
        return {entries[i].name.at[:entries[i].name.end - entries[i].name.at]
                for i in range(self.entries.size // sizeof(FeatureEntry))}

    def text(self, bytes name not None):
        """Return a feature's strings or integers, joined by spaces."""
        cdef FeatureValues values
        if not self.find(name, &values):
            raise KeyError(name)
        if values.type == INT64_LIST:
            return " ".join(map(str, integer_list(&values)))
        if values.type != BYTES_LIST:
            raise FormatError("a key or transcript is stored as floats")
        return text_of(values.data.at, values.data.end - values.data.at)

    def array(self, bytes name not None, bytes shape_name not None, dim):
        """Return a feature as float32 or int32, in the stored shape or else in frames of `dim`."""
        cdef FeatureValues values
        cdef cnp.npy_intp sizes[2]
        cdef list shape = None
        if self.find(shape_name, &values) and values.type == INT64_LIST:
            shape = integer_list(&values)
        if not self.find(name, &values):
            raise KeyError(name)
        cdef cnp.npy_intp count = count_frames_values(&values)
        cdef int type = cnp.NPY_INT32 if values.type == INT64_LIST else cnp.NPY_FLOAT32
        if shape is None and dim is not None and dim > 0:
            shape = [<object>count // dim, dim]
        elif shape is None and type == cnp.NPY_INT32:
            shape = [count]
        elif shape is None:
            raise FormatError("the file stores no shape; give the values a frame with dim= or "
                              "--dim")
        cdef int ndim = set_frames_shape(shape, count, dim, sizes)
        cdef cnp.ndarray array = cnp.PyArray_EMPTY(ndim, sizes, type, False)
        if type == cnp.NPY_INT32:
            unpack_int32(values.data, <int32_t*>cnp.PyArray_DATA(array), count)
        elif count:
            memcpy(cnp.PyArray_DATA(array), values.data.at, 4 * count)
        return array


cdef uint32_t masked_checksum(const uint8_t* data, size_t size) noexcept:
    cdef uint32_t crc
    if size < LARGE_READ:
        crc = kf_crc32c(data, size)
    else:
        with nogil:
            crc = kf_crc32c(data, size)
    return (crc >> 15 | crc << 17) + <uint32_t>0xA282EAD8U


cdef inline bint is_sealed(const uint8_t* data, size_t size) noexcept:
    """Return whether `size` bytes are followed by their checksum."""
    return masked_checksum(data, size) == kf_load32(data + size)


def is_tfrecord_head(bytes head not None):
    """Return whether these bytes start with a length under 4 GiB and the checksum of that."""
    cdef const uint8_t* start = line_of(head).at
    return len(head) >= TFRECORD_HEAD and kf_load32(start + 4) == 0 and is_sealed(start, 8)


def take_example(ByteStream stream not None, bint in_order):
    """Read the TFRecord at the stream's position.

    `in_order` says that all records are wanted. The result is then None at the end.
    """
    cdef uint64_t size
    if in_order and not stream.leave(available(stream.enter(), 1)):
        return None
    cdef bytes data = stream.take(TFRECORD_HEAD)
    if not is_sealed(line_of(data).at, 8):
        raise FormatError("the length of a TFRecord fails its checksum")
    memcpy(&size, line_of(data).at, 8)
    if size > INT32_MAX:
        raise FormatError(f"the record claims {size} bytes, over the limit of 2 GiB")
    if in_order:
        stream.cursor.ahead = LARGE_READ if size < LARGE_READ // 4 else FIRST_READ
    data = stream.take(size + 4)
    if not is_sealed(line_of(data).at, size):
        raise FormatError("the TFRecord fails its checksum")
    return Example.__new__(Example, data, size)


# Writing. Sizes come before what they count, so a record is measured first.

# A feature to write, whose values are packed already.
cdef struct NewFeature:
    Line name
    int type
    const void* values
    size_t size


cdef inline size_t varint_size(uint64_t number) noexcept:
    cdef size_t size = 1
    while number > 127:
        number >>= 7
        size += 1
    return size


cdef inline size_t delimited_size(size_t size) noexcept:
    return 1 + varint_size(size) + size


cdef inline uint8_t* open_delimited(uint8_t* out, int number, size_t size) noexcept:
    out[0] = number << 3 | WIRE_DELIMITED
    return put_varint(out + 1, size)


cdef bytes packed_integers(const int32_t* numbers, size_t count):
    """Return numbers as varints, reading each once, since another thread may be changing them."""
    cdef Buffer packed = Buffer(NULL, 0, 0)
    cdef size_t i
    try:
        for i in range(count):
            append_varint(&packed, <int64_t>numbers[i])
        return bytes_of(&packed)
    finally:
        release(&packed)


cdef inline size_t entry_size(const NewFeature* feature) noexcept:
    return (delimited_size(feature.name.end - feature.name.at)
            + delimited_size(delimited_size(delimited_size(feature.size))))


cdef uint8_t* put_feature(uint8_t* out, const NewFeature* feature) noexcept:
    cdef size_t name_size = feature.name.end - feature.name.at
    out = open_delimited(open_delimited(out, 1, entry_size(feature)), 1, name_size)
    memcpy(out, feature.name.at, name_size)
    out = open_delimited(out + name_size, 2, delimited_size(delimited_size(feature.size)))
    out = open_delimited(out, feature.type, delimited_size(feature.size))
    out = open_delimited(out, 1, feature.size)
    memcpy(out, feature.values, feature.size)
    return out + feature.size


cdef bytes sealed_example(const NewFeature* features, int count):
    """Return the TFRecord that holds these features."""
    cdef size_t entries = 0
    cdef int i
    for i in range(count):
        entries += delimited_size(entry_size(&features[i]))
    cdef uint64_t size = delimited_size(entries)
    if size > INT32_MAX:
        raise FormatError("the record is over TFRecord's limit of 2 GiB")
    cdef bytes record = PyBytes_FromStringAndSize(NULL, TFRECORD_HEAD + size + 4)
    cdef uint8_t* start = <uint8_t*>PyBytes_AS_STRING(record)
    memcpy(start, &size, 8)
    kf_store32(start + 8, masked_checksum(start, 8))
    cdef uint8_t* out = open_delimited(start + TFRECORD_HEAD, 1, entries)
    for i in range(count):
        out = put_feature(out, &features[i])
    kf_store32(out, masked_checksum(start + TFRECORD_HEAD, size))
    return record


cdef inline NewFeature feature_of(bytes name, int type, bytes values):
    return NewFeature(line_of(name), type, PyBytes_AS_STRING(values), len(values))


def encode_tfrecord(names, bytes key not None, cnp.ndarray array not None, bytes transcript):
    """Return a TFRecord, or None unless the array is a float32 or int32 vector or matrix.

    `names` are those of the features for the key, the frames, the transcript and the shape.
    """
    cdef NewFeature features[4]
    cdef int32_t sizes[2]
    cdef int axis, count = 1, type = type_of(array.dtype)
    cdef bytes key_name, frames_name, transcript_name, shape_name, integers
    if type not in (cnp.NPY_FLOAT32, cnp.NPY_INT32) or not 1 <= array.ndim <= 2:
        return None
    key_name, frames_name, transcript_name, shape_name = names
    if key_name is None or frames_name is None or transcript_name is None or shape_name is None:
        raise TypeError("a feature's name is bytes")
    array = cnp.PyArray_FROM_OTF(array, type, cnp.NPY_ARRAY_IN_ARRAY)
    for axis in range(array.ndim):
        if array.shape[axis] > INT32_MAX:
            raise FormatError("the record is over TFRecord's limit of 2 GiB")
        sizes[axis] = array.shape[axis]
    features[0] = feature_of(key_name, BYTES_LIST, key)
    if transcript is not None:
        features[1], count = feature_of(transcript_name, BYTES_LIST, transcript), 2
    if type == cnp.NPY_INT32:
        integers = packed_integers(<int32_t*>cnp.PyArray_DATA(array), cnp.PyArray_SIZE(array))
        features[count] = feature_of(frames_name, INT64_LIST, integers)
    else:
        features[count] = NewFeature(line_of(frames_name), FLOAT_LIST, cnp.PyArray_DATA(array),
                                     cnp.PyArray_NBYTES(array))
    cdef bytes shape = packed_integers(sizes, array.ndim)
    features[count + 1] = feature_of(shape_name, INT64_LIST, shape)
    return sealed_example(features, count + 2)
