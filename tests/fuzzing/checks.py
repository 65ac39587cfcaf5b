"""What must hold of any bytes, however they are read.

Bad input gives a FormatError that names its file, and every way of reading the same bytes gives the
same records.
"""

import contextlib
import io
import math
import zlib
from pathlib import Path

import numpy as np

import kaldiio_fast as kf
from kaldiio_fast import _core
from kaldiio_fast._core import ByteStream
from kaldiio_fast.formats.detect import open_reader
from kaldiio_fast.options import WriteOptions, read_options
from kaldiio_fast.storage.names import DEFAULT_STORAGE, Name
from kaldiio_fast.table.source import Source
from kaldiio_fast.values.decoder import Decoder

_MOST_VALUES = 1 << 20  # a sparse matrix may be far larger, and would only be slow
_MOST_LOOKUPS = 3
hurried = False


class Dribble(io.RawIOBase):
    """A pipe that gives a few bytes at a time."""

    def __init__(self, data):
        self._data = io.BytesIO(data)
        self._step = len(data) // 16 + 1

    def read(self, count):
        return self._data.read(min(count, self._step))


def exact(data):
    """With no spare bytes after it, so that a sanitizer sees any read past the end."""
    return np.frombuffer(data, np.uint8).copy()


def in_memory(data):
    return ByteStream(exact(data), "memory")


def plain(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, _core.Stored):
        return bytes(value.data)
    if isinstance(value, (tuple, list)):
        return [plain(item) for item in value]
    return repr(value) if isinstance(value, (int, float, str)) else type(value)


@contextlib.contextmanager
def refusals():
    try:
        yield
    except kf.FormatError as error:
        assert error.path, error


def decoder_for(kind=None, endian="<", dtype=None, copying=False, bundled=False, **format_options):
    options = read_options(None, endian, dtype, **format_options)
    return Decoder(options._replace(kind=kind, copying=copying, bundled=bundled))


class _Opened(Name):
    def __init__(self, stream):
        self.storage, self._stream = DEFAULT_STORAGE, stream

    def _open(self, take_over, whole):
        return self._stream


def read_archive(source, decoder):
    name = _Opened(source) if isinstance(source, ByteStream) else source
    return Source.parse(name, decoder, is_list=False).records()


def outcome(source, options):
    """Return the values, and the error that ended them, if any."""
    values = []
    try:
        values.extend(plain(value) for _, value in read_archive(source, options))
    except kf.FormatError as error:
        assert error.path, error
        return values, str(error)
    return values, None


def may_be_sparse(data):
    return b"SM " in data or b"rows=" in data


def _is_huge(data, options):
    with refusals(), in_memory(data) as source:
        reader = open_reader(source, options)
        for _, address in list(_good_entries(reader)):
            shape = reader.describe(address, _core.Part()).shape
            if math.prod(shape) > _MOST_VALUES:
                return True
    return False


def _good_entries(reader):
    with contextlib.suppress(kf.FormatError):
        yield from reader.entries()


def look_up(table):
    for position in range(min(len(table), _MOST_LOOKUPS)):
        with refusals():
            shape = table.shape(position)
            if math.prod(shape) > _MOST_VALUES:
                continue
            value = table[position]
            if isinstance(value, tuple):
                value = value[1]
            if isinstance(value, np.ndarray) and shape:
                assert value.shape == shape
                cuts = (slice(1, None, 2), slice(None, None, -2))[: len(shape)]
                part = table.read(position, *cuts)
                assert plain(part[1] if isinstance(part, tuple) else part) == plain(value[cuts])


def some(ways, data, or_none=False):
    """A fuzzer gets through more inputs by trying each in one way."""
    return ways[zlib.crc32(data) % ((1 + or_none) * len(ways)) :][:1] if hurried else ways


def written(name, data):
    Path(name).write_bytes(data)
    return Path(name)


def read_every_way(name, data, endian="<", kind=None, dtype=None, **extra):
    options = decoder_for(kind, endian, dtype, **extra)
    if may_be_sparse(data) and _is_huge(data, options):
        return
    wanted, refusal = outcome(in_memory(data), options)

    def compare(source):
        found, error = outcome(source, options)
        # A pipe is never waited on to look ahead, so it may give one more record before its error.
        common = min(len(found), len(wanted)) if error and refusal else None
        same = (found[:common], not error) == (wanted[:common], not refusal)
        assert same, (source, len(found), error, len(wanted), refusal)

    def copy():
        copying = decoder_for(kind, endian, dtype, copying=True, bundled=True, **extra)
        outcome(in_memory(data), copying)

    def by_key():
        public_kind = kind if kind in _core.PUBLIC_KINDS else None
        with (
            refusals(),
            kf.open(f"ark,p:{written(name, data)}", kind=public_kind, **extra) as table,
        ):
            look_up(table)

    def repair():
        with refusals(), in_memory(data) as source:
            reader = open_reader(source, decoder_for(kind, endian, copying=True, **extra))
            list(reader.salvage())
        with refusals(), in_memory(data) as source:
            open_reader(source, options).check_appendable(WriteOptions(kind=kind, endian=endian))

    ways = [lambda: compare(written(name, data)), lambda: compare(Dribble(data)), copy, by_key]
    ways += [repair] if extra["format"] in ("ark", "arkz") and not may_be_sparse(data) else []
    for way in some(ways, data, or_none=True):
        way()
