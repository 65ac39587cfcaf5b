"""Reads one record from a location or a stream, with no table around it."""

from __future__ import annotations

import functools
import sys
import warnings
import weakref
from collections.abc import MutableMapping
from typing import Any

from numpy.typing import DTypeLike

from .._core import ByteStream, LocationReader, Part, source_over
from ..errors import FormatError, located
from ..formats.base import WHOLE_FILE, RecordReader
from ..formats.detect import open_reader
from ..storage.file_objects import open_python_file
from ..storage.forks import Guard
from ..storage.inputs import (
    binary_side,
    open_command,
    open_file,
    open_input,
    open_record_file,
    open_stream,
)
from ..storage.paths import Target, as_file_name, join
from ..values.options import ReadOptions

_BLANK = b"\0 \t\r\n\xef\xbb\xbf"  # with a byte-order mark, and the zeros after an empty CM

# Threads may share an `fd_dict`. Formats that are read in Python move its files' positions.
_opening = Guard()
_reading: weakref.WeakKeyDictionary[Any, Guard] = weakref.WeakKeyDictionary()


def open_place(path: str, address: int, root: str | None = None, whole: bool = True) -> ByteStream:
    """`whole` says that all of the record is wanted."""
    path = as_file_name(path)
    if address == WHOLE_FILE and path.endswith("|"):
        return open_command(path[:-1].strip(), root)
    if address == WHOLE_FILE and path == "-":
        return open_stream(binary_side(sys.stdin))
    opener = open_record_file if whole and address == WHOLE_FILE else open_file
    return opener(join(root, path))


def read_with(reader: RecordReader, address: int, part: Part, info: bool = False) -> Any:
    """Return a value, or with `info` its RecordInfo."""
    try:
        return reader.describe(address, part) if info else reader.read(address, part)
    except FormatError as error:
        raise located(error, reader.stream.name, offset=max(address, 0)) from None


def read_once(
    stream: ByteStream, address: int, part: Part, options: ReadOptions, info: bool = False
) -> Any:
    """Like `read_with`, and closes the stream."""
    reader = open_reader(stream, options)
    with reader.stream:
        value = read_with(reader, address, part, info)
        reader.stream.source.drain()
    return value


def read_keyless(stream: ByteStream, options: ReadOptions) -> Any:
    """Read a file of one value, and close it. Files that were joined hold more, which is told."""
    with stream:
        is_kaldis = stream.peek(64).lstrip(_BLANK).startswith((b"B", b"["))  # a sound may have tags
        value = read_with(open_reader(stream, options), WHOLE_FILE, Part(), False)
        if is_kaldis and stream.peek(64).strip(_BLANK):
            reason = "more follows the file's value, and is left out"
            warnings.warn(str(FormatError(reason, stream.name, offset=stream.tell())), stacklevel=2)
        stream.source.drain()
    return value


class Locations(LocationReader):
    """Reads single records under one set of options."""

    options: ReadOptions

    def open_for(self, files: MutableMapping[str, Any], path: str) -> Any:
        file = open_python_file(path, "rb")
        with _opening.lock:
            if path not in files:
                files[path] = file
                return file
            with file:  # another thread was first
                return files[path]

    def python_read(self, file: Any, path: str, address: int, part: Part, info: bool) -> Any:
        if file is None:
            return read_once(open_place(path, address), address, part, self.options)
        with _opening.lock:
            guard = _reading.get(file) or _reading.setdefault(file, Guard())
        with guard.lock:
            file.seek(0)
            return read_once(ByteStream(source_over(file), path, path), address, part, self.options)

    def read_any(self, location: Target) -> Any:
        """Only a string can have an offset or a range, or be a command."""
        if isinstance(location, str):
            return self.read(location)
        return read_once(open_input(binary_side(location)), WHOLE_FILE, Part(), self.options)


@functools.lru_cache(64)
def plain_locations(kind: str | None, allow_pickle: bool) -> Locations:
    """Options that may have to warn cannot be shared, so these are all that is kept."""
    return Locations(ReadOptions(kind, allow_pickle=allow_pickle), None)


def locations_for(
    kind: str | None, endian: str, dtype: DTypeLike | None, allow_pickle: bool
) -> Locations:
    if dtype is None and endian == "<":
        return plain_locations(kind, allow_pickle)
    return Locations(ReadOptions(kind, endian, dtype, allow_pickle), None)


def read_location(location: Target, options: ReadOptions) -> Any:
    return Locations(options, None).read_any(location)
