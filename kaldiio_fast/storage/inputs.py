"""Opens whatever can be read: a path, standard input, a command or the caller's stream."""

from __future__ import annotations

import io
import os
import sys
from typing import Any

from .._core import ByteStream, ListLines, PipeSource, is_plain_file, source_over, split_location
from ..errors import FormatError
from .commands import CommandSource, command_in
from .compression import unpacked
from .paths import Target, facts_of, store_for


def stream_name(stream: object) -> str:
    name = getattr(stream, "name", None)
    return os.fspath(name) if isinstance(name, (str, os.PathLike)) else "<stream>"


def binary_side(stream: Any) -> Any:
    return getattr(stream, "buffer", stream) if isinstance(stream, io.TextIOBase) else stream


def open_file(path: str) -> ByteStream:
    return ByteStream(store_for(path).open(path), path, path)


def open_command(text: str, folder: str | None = None) -> ByteStream:
    return ByteStream(CommandSource(text, folder), f"{text} |")


def open_stream(stream: Any, *, take_over: bool = False) -> ByteStream:
    """With `take_over`, nobody else will read on, so a pipe can be read by its descriptor."""
    if not hasattr(stream, "read"):
        raise TypeError(f"expected a path or an open stream, not {type(stream).__name__}")
    is_pipe = take_over and is_plain_file(stream) and not stream.seekable()
    return ByteStream(PipeSource(stream) if is_pipe else source_over(stream), stream_name(stream))


def open_input(target: Target, *, take_over: bool = False) -> ByteStream:
    if target == "-":
        return open_stream(binary_side(sys.stdin), take_over=True)
    if isinstance(target, str) and target.rstrip().endswith("|"):
        return open_command(command_in(target) or "")
    if isinstance(target, (str, bytes, os.PathLike)):
        return open_file(os.fsdecode(target))
    return open_stream(target, take_over=take_over)


def open_archive(target: Target, *, take_over: bool = False) -> ByteStream:
    """Like `open_input`, but "path:offset" starts at that offset, as in Kaldi."""
    if isinstance(target, str):
        path, offset, part = split_location(target)
        if offset >= 0 and not part and not facts_of(target):
            stream = open_file(path)
            if stream.size is not None and offset > stream.size:
                raise FormatError("the offset is past the end of the file", path, offset=offset)
            stream.seek(offset)
            return stream
    return open_input(binary_side(target), take_over=take_over)


def lines_of(stream: ByteStream, separator: str | None = None) -> ListLines:
    """Read a stream as a list of lines. Closing the result's stream closes the one given."""
    stream = unpacked(stream)
    if stream.starts_with(b"\xff\xfe") or stream.starts_with(b"\xfe\xff"):
        with stream:
            data = stream.read_rest()
        try:
            stream = ByteStream(data.decode("utf-16").encode(), stream.name, stream.path)
        except UnicodeError as error:
            raise FormatError(f"damaged UTF-16 text ({error})", stream.name) from None
    return ListLines(stream, separator)
