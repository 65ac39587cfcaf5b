"""Writes a file in place so that, until it is finished, it ends in a mark that readers refuse."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._core import ByteStream, unfinished_mark

_MARK_PATTERN = re.compile(rb"\0B \0\?\nunfinished:([+=])([0-9a-f]{16}):([0-9a-f]{16})\n")
MARK_SIZE = len(unfinished_mark(False, 0, 0))
_BUFFER = 1 << 18
_ONE_PIECE = 1 << 12  # a kill takes effect between the pages of a write


class Mark(NamedTuple):
    appending: bool
    start: int  # where the unfinished bytes begin
    offset: int  # where the mark was put, which tells it from one inside a record


def mark_in(data: bytes) -> Mark | None:
    """Return the mark that the data starts with."""
    found = _MARK_PATTERN.match(data)
    return Mark(found[1] == b"+", int(found[2], 16), int(found[3], 16)) if found else None


def ends_unfinished(stream: ByteStream) -> bool:
    """If so, whatever lies between an earlier mark and the last was being written at a kill."""
    offset = max((stream.size or 0) - MARK_SIZE, 0)
    stream.seek(offset)
    mark = mark_in(stream.peek(MARK_SIZE))
    return mark is not None and mark.offset == offset


class MarkedStream(io.BufferedIOBase):
    """Each call of `write` or `writelines` reaches the file whole, so marks follow whole records.

    Nothing in the file changes until the buffer is full, or `put_down` or `finish` is called.
    """

    marks_midway = True  # False where a mark could be taken for data, as within gzip's
    before_overwriting: Callable[[], None] | None = None

    def __init__(self, file: io.FileIO, start: int, appending: bool) -> None:
        self._file, self._start, self._appending = file, start, appending
        self.end = start  # of what has reached the file
        self.touched = self._marked = self._at_start = False
        self._pending = bytearray()

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.end + len(self._pending)

    def seek(self, offset: int, whence: int = 0, /) -> int:
        """Only to the start, for a header that is known last, and back to the end."""
        self.put_down()
        self._at_start = not offset
        return offset

    def write(self, data: Any, /) -> int:
        if self._at_start:
            self._put(data, 0)
        else:
            self.writelines((data,))
        return len(data)

    def writelines(self, parts: Iterable[Any], /) -> None:
        last = b""
        for part in parts:
            self._pending += last
            last = part
        if len(self._pending) + len(last) < _BUFFER:
            self._pending += last
        else:
            self._pending += last[:MARK_SIZE]
            self._empty_buffer(self.marks_midway, memoryview(last)[MARK_SIZE:])

    def put_down(self) -> None:
        """Write out the buffer, with a mark after it."""
        if self._pending or not self._marked:
            self._empty_buffer(marked=True)

    def finish(self) -> None:
        if self._appending and not self.touched and len(self._pending) <= _ONE_PIECE:
            self._empty_buffer(marked=False)
        else:
            self.put_down()
            self._file.truncate(self.end)

    def leave_unfinished(self) -> None:
        """Cut off what a failed write left, and see that the mark is last."""
        if self.marks_midway or self._marked or self.end == self._start:
            self._put(self._mark(self.end), self.end)
            self._file.truncate(self.end + MARK_SIZE)
        else:
            self._file.truncate(self.end)

    def _mark(self, offset: int) -> bytes:
        return unfinished_mark(self._appending, self._start, offset)

    def _put(self, data: Any, offset: int) -> None:
        while (taken := os.pwrite(self._file.fileno(), data, offset)) < len(data):
            data, offset = memoryview(data)[taken:], offset + taken

    def _empty_buffer(self, marked: bool, rest: Any = b"") -> None:
        if not (self.touched or self._appending):
            if self.before_overwriting:
                self.before_overwriting()
            self.touched = True
            self._put(self._mark(0), 0)
            self._file.truncate(MARK_SIZE)
        self.touched = True
        data, at = self._pending, self.end
        end = at + len(data) + len(rest)
        if not marked or end - at <= _ONE_PIECE:
            self._put(data + rest + self._mark(end) * marked, at)
        else:  # a mark stays in front of the new bytes until all of them are there
            if not self._marked:
                self._put(self._mark(at), at)
            self._put(self._mark(end), end)
            self._put(memoryview(data)[MARK_SIZE:], at + MARK_SIZE)
            self._put(rest, at + len(data))
            self._put(data[:MARK_SIZE], at)
        self.end, self._pending, self._marked = end, bytearray(), marked
