"""Python streams as the native cursor wants them, left just after each record that is read."""

from __future__ import annotations

import contextlib
import io
from typing import Any


class Adapter:
    lent = False  # the caller may use the stream between records
    live = True  # a read could wait for a writer
    size = -1

    def fetch(self, offset: int, view: memoryview, needed: int) -> int:
        """Put bytes from `offset` on into `view`. Only the first `needed` surely are wanted."""
        raise NotImplementedError

    def position(self) -> int:
        return 0

    def settle(self, offset: int) -> bool:
        """Leave the stream at `offset`. Return whether bytes fetched beyond it still hold."""
        return True


def _read_into(stream: Any, view: memoryview) -> int:
    if hasattr(stream, "readinto"):
        with contextlib.suppress(NotImplementedError, io.UnsupportedOperation):
            return _checked(stream.readinto(view))
    data = stream.read(len(view))
    count = _checked(None if data is None else len(data))
    view[:count] = data
    return count


def _checked(count: int | None) -> int:
    if count is None:
        raise BlockingIOError("the stream is non-blocking and has no data yet")
    return count


class _Seeking(Adapter):
    """For streams where going back costs nothing."""

    lent, live = True, False

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        start = stream.tell()
        self.size = stream.seek(0, io.SEEK_END)
        stream.seek(start)

    def fetch(self, offset: int, view: memoryview, needed: int) -> int:
        self._stream.seek(offset)
        return _read_into(self._stream, view)

    def position(self) -> int:
        return int(self._stream.tell())

    def settle(self, offset: int) -> bool:
        self._stream.seek(offset)
        return True


class _Exact(Adapter):
    """Takes no byte that the parser has not asked for."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        try:
            self._taken = int(stream.tell())
        except (AttributeError, OSError):
            self._taken = 0

    def _move_to(self, offset: int) -> None:
        if offset < self._taken:
            self._taken = self._stream.seek(offset)
        while self._taken < offset and (
            data := self._stream.read(min(offset - self._taken, 1 << 20))
        ):
            self._taken += len(data)

    def fetch(self, offset: int, view: memoryview, needed: int) -> int:
        self._move_to(offset)
        with view[:needed] as part:
            count = _read_into(self._stream, part)
        self._taken += count
        return count

    def position(self) -> int:
        return self._taken


class _Peeking(_Exact):
    """Looks ahead through the stream's own buffer, and takes bytes once they are used."""

    lent = True

    def fetch(self, offset: int, view: memoryview, needed: int) -> int:
        if needed > 1:
            return super().fetch(offset, view, needed)
        self._move_to(offset)
        data = self._stream.peek(1)
        count = min(len(data), len(view))
        view[:count] = data[:count]
        return count

    def settle(self, offset: int) -> bool:
        self._move_to(max(offset, self._taken))
        return False


class _Text(Adapter):
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._pending = memoryview(b"")

    def fetch(self, offset: int, view: memoryview, needed: int) -> int:
        if not self._pending:
            self._pending = memoryview(self._stream.readline().encode("utf-8", "surrogateescape"))
        count = min(len(view), len(self._pending))
        view[:count] = self._pending[:count]
        self._pending = self._pending[count:]
        return count


def is_plain_file(stream: object) -> bool:
    if isinstance(stream, (io.BufferedReader, io.BufferedRandom)):
        stream = stream.raw
    return type(stream) is io.FileIO


def adapt(stream: Any) -> Adapter:
    if isinstance(stream, io.TextIOBase):
        return _Text(stream)
    # A gzip stream also calls itself seekable, but goes back by starting over.
    if (isinstance(stream, io.BytesIO) or is_plain_file(stream)) and stream.seekable():
        return _Seeking(stream)
    return _Peeking(stream) if hasattr(stream, "peek") else _Exact(stream)
