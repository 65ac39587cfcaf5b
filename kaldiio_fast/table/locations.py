"""Reads one record from a location or a stream, with no table around it."""

from __future__ import annotations

import sys
from typing import Any

from .._core import ByteStream, Part, StreamReader, split_location
from ..errors import FormatError, located
from ..formats.base import WHOLE_FILE, RecordReader
from ..formats.detect import open_reader
from ..storage.inputs import binary_side, open_command, open_file, open_input, open_stream
from ..storage.paths import Target, join
from ..values.options import ReadOptions


def open_place(path: str, address: int, root: str | None = None) -> ByteStream:
    if address == WHOLE_FILE and path.endswith("|"):
        return open_command(path[:-1].strip(), root)
    if address == WHOLE_FILE and path == "-":
        return open_stream(binary_side(sys.stdin))
    return open_file(join(root, path))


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


def read_location(location: Target, options: ReadOptions) -> Any:
    """Only a string can have an offset or a range, or be a command."""
    if not isinstance(location, str):
        return read_once(open_input(binary_side(location)), WHOLE_FILE, Part(), options)
    path, address, part = split_location(location)
    return read_once(open_place(path, address), address, part, options)


def read_here(file: Any, options: ReadOptions, alone: bool = False) -> tuple[Any, int]:
    """Return the Kaldi object at the caller's stream's position, and the bytes that it took.

    `alone` says that no record follows, which decides how far a WAV file runs.
    """
    with open_stream(binary_side(file)) as stream:
        start = stream.tell()
        value = StreamReader(stream, options).read(WHOLE_FILE if alone else start)
        return value, stream.tell() - start
