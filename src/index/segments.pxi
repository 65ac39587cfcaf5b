# Kaldi's `segments` file, as an index of utterances over an index of recordings.

cdef bint any_underscore(list fields) except -1:
    """Python reads 1_0 as ten, and Kaldi as no number."""
    cdef Py_ssize_t i
    cdef bytes field
    for i in range(1, len(fields)):
        field = fields[i]
        if memchr(<const char*>field, c'_', len(field)) != NULL:
            return True
    return False


cdef bytes parse_segment(ListLines lines, Segment* segment):
    """Fills in the times and the channel of the current line, and returns its recording's key."""
    cdef bytes rest = lines.rest.at[:lines.rest.end - lines.rest.at]
    cdef list fields = rest.split(lines.separator)
    reason = "expected 'utterance recording start end', and perhaps a channel"
    if 3 <= len(fields) <= 4:
        try:
            segment.start, segment.end = float(<bytes>fields[1]), float(<bytes>fields[2])
            channel = int(fields[3]) if len(fields) == 4 else 0
            if (0 <= segment.start and isfinite(segment.start) and channel >= 0
                    and not any_underscore(fields)
                    and (segment.start <= segment.end or segment.end == -1)):
                segment.channel = min(channel, INT32_MAX) if len(fields) == 4 else -1
                return fields[0].strip()
        except ValueError:
            pass
        span = b" ".join(fields[1:])[:200].decode("utf-8", "backslashreplace")
        reason = f"'{span}' is no span of a recording"
    raise FormatError(reason, lines.stream.name, lines.key_text(), line=lines.line)


def segment_spans(ListLines lines not None):
    """Yield each line's recording, start and end."""
    cdef Segment segment
    while lines.advance():
        recording = parse_segment(lines, &segment)
        yield recording.decode("utf-8", "surrogateescape"), segment.start, segment.end


def index_segments(ListLines lines not None, KeyIndex recordings not None, skip=None):
    """A line whose recording is missing is an error, which goes to `skip` if that is given."""
    cdef KeyIndex utterances = KeyIndex.__new__(KeyIndex)
    cdef Index* index = &utterances.index
    cdef Segment segment
    cdef size_t position
    if recordings.recordings is not None:
        raise ValueError("segments are cut out of whole recordings")
    utterances.cut_from(recordings)
    name = lines.stream.name
    cdef bytes recording, name_data = encoded(name)
    append_or_raise(&index.segments_name, <const char*>name_data, len(name_data))
    while lines.advance():
        if not lines.line & 0xFFFF:
            PyErr_CheckSignals()
        recording = parse_segment(lines, &segment)
        segment.recording = recordings.find_text(line_of(recording))
        if segment.recording < 0:
            shown = recording.decode("utf-8", "surrogateescape")
            absent = FormatError(f"the recording {shown!r} is not in the scp", name,
                                 lines.key_text(), line=lines.line)
            if skip is None:
                raise absent
            skip(absent)
            continue
        position = intern_string(&index.keys, lines.key)
        if position * sizeof(Segment) == index.segments.size:
            append_or_raise(&index.segments, &segment, sizeof(Segment))
        else:
            segment_at(index, position)[0] = segment
            place = place_name(name, lines.key_text(), None, lines.line)
            warnings.warn(f"{place}: the key is repeated; its last line wins", stacklevel=3)
    return utterances
