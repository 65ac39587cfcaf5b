"""Opens whatever can be written: a path, standard output, a command or the caller's stream."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from .._core import ByteStream, stream_name
from ..errors import FormatError, OnError
from .commands import command_in, write_to_command
from .compression import Compressing, compression_of, unpacked
from .inputs import binary_side, open_file
from .local import point_at_nothing
from .marking import MarkedStream
from .paths import Target, is_file, is_regular, resolve, store_for
from .store import EDGE, StagedFile, name_file, naming_file
from .urls import is_remote

_NO_ROOM = errno.ENOSPC, errno.EFBIG, errno.EDQUOT
_owned_streams: weakref.WeakSet[Any] = weakref.WeakSet()


def _disown_after_fork() -> None:
    """A child would flush our buffers a second time, and keep a command from seeing its end."""
    for stream in _owned_streams:
        with contextlib.suppress(ValueError):  # it is closed, or has no descriptor
            point_at_nothing(stream.fileno())
    _owned_streams.clear()


os.register_at_fork(after_in_child=_disown_after_fork)


def can_seek(stream: Any) -> bool:
    return bool(hasattr(stream, "seekable") and stream.seekable())


class Output:
    """A binary stream that knows its position, even where it cannot seek."""

    staged = StagedFile()  # which does nothing, for a target that is written directly
    final_path: str | None = None  # where a staged file will be, whichever folder is current then

    def __init__(self, stream: Any, name: str, *, owned: bool, path: str | None = None) -> None:
        self.stream, self.name, self.path = stream, name, path
        self._base = stream
        self._process = os.getpid()
        if owned:
            _owned_streams.add(stream)
        self._owned = [stream] if owned else []
        self.seekable = can_seek(stream)
        self.position: int = stream.tell() if self.seekable else 0
        self._compressed = False
        self.failed = False  # a write went wrong, so the contents are unknown
        self._out_of_room = False

    def write(self, parts: Iterable[Any]) -> None:
        """Each part is bytes, or a flat view of bytes. Together they end where a record does."""
        self.check_process()
        self.failed = True
        try:
            if type(self.stream) is MarkedStream:
                self.stream.writelines(parts)
                self.position = self.stream.tell()
            else:
                for part in parts:
                    rest = part
                    # An unbuffered stream may take less than it is given.
                    while (taken := self.stream.write(rest)) is not None and taken < len(rest):
                        rest = memoryview(rest)[taken:]
                    if taken is None and isinstance(self.stream, io.RawIOBase):
                        raise BlockingIOError(f"{self.name} is non-blocking, and took only part")
                    self.position += len(part)
        except OSError as error:
            self._note(error)
            raise
        self.failed = False

    def _note(self, error: BaseException) -> None:
        name_file(error, self.name)
        self.failed = True
        self._out_of_room |= isinstance(error, OSError) and error.errno in _NO_ROOM

    def flush(self) -> None:
        with OnError(self._note):
            self.stream.flush()

    def overwrite_start(self, data: bytes) -> None:
        """For a header that is known last. The output must be seekable."""
        end = self.position
        with OnError(self._note):
            self.stream.seek(0)
            self.stream.write(data)
            self.stream.seek(end)

    def check_process(self) -> None:
        if self._process != os.getpid():
            raise RuntimeError(f"{self.name} is being written by the parent process")

    def resync(self) -> None:
        """Learn the position anew, for a stream that its owner may have written to."""
        if self.seekable:
            self.position = self.stream.tell()

    def earlier_head(self) -> bytes:
        """Return the first bytes of what the file held before, as they are stored."""
        if not (self.position and self.path):
            return b""
        if self.staged.edges:
            return self.staged.edges[0]
        with open_file(self.path) as earlier:
            return earlier.peek(EDGE)

    def earlier_tail(self, count: int) -> bytes:
        """Return the last bytes of what the file held before. `count` is at most `EDGE`."""
        if not (self.position and self.path):
            return b""
        if self.staged.edges and not self._compressed:
            return self.staged.edges[1][-count:]
        with unpacked(open_file(self.path)) as earlier:
            earlier.seek(max(self.position - count, 0))
            return earlier.peek(count)

    def compress(self, how: str | None = None) -> None:
        """From here on, write gzip, bz2 or zlib: by default, whichever the name's suffix says."""
        suffix = re.search(r"\.(gz|bz2|zlib)(-\d+-of-\d+)?$", self.name)
        how = how or (suffix[1] if suffix else None)
        if self.position and self.path:  # go on as the file began
            how = compression_of(ByteStream(self.earlier_head(), self.name, self.path))
        if how is None:
            return
        if self._compressed:  # by its suffix
            self.stream.choose(how)
            return
        if isinstance(self.stream, MarkedStream):
            self.stream.marks_midway = False
        self.stream, self._compressed = Compressing(self.stream, how), True
        self._owned.append(self.stream)
        self.seekable = False
        if self.position and self.path:  # offsets count the bytes inside
            with unpacked(open_file(self.path)) as earlier:
                self.position = sum(map(len, iter(lambda: earlier.read_some(1 << 20), b"")))

    def give_up(self) -> None:
        """A local file keeps what it got, but an object is whole or absent."""
        if self._base in self._owned and hasattr(self._base, "abort"):
            self._base.abort()

    def close(self) -> None:
        while self._owned:
            try:
                if self.failed:
                    self.give_up()
                self._owned.pop().close()
            except BaseException as error:
                self._note(error)
                self.close()
                raise
        if hasattr(self._base, "flush") and not getattr(self._base, "closed", False):
            try:
                self._base.flush()
            except OSError as error:
                self._note(error)
                raise

    def discard(self) -> None:
        """On a full disk an addition stays, for `repair` to get its records from."""
        keep_addition = self._out_of_room
        with contextlib.suppress(OSError):
            self.close()
        self.staged.discard(keep_addition)


def open_output(target: Target, *, append: bool = False) -> Output:
    if target == "-":
        sys.stdout.flush()
        return Output(binary_side(sys.stdout), "-", owned=False)
    if (command := command_in(target)) is not None:
        return Output(write_to_command(command), f"| {command}", owned=True)
    if isinstance(target, (str, os.PathLike)):
        path = os.fspath(target)
        output = Output(store_for(path).write(path, append), path, owned=True, path=path)
        output.compress()
        return output
    if not hasattr(target, "write"):
        raise TypeError(f"expected a path or an open stream, not {type(target).__name__}")
    if isinstance(target, io.TextIOBase):
        target.flush()
    return Output(binary_side(target), stream_name(target), owned=False)


def stage_output(
    target: Target, *, append: bool = False, durable: bool = True, read_back: bool = False
) -> Output:
    """Like `open_output`, but readers accept a change only once the output's `staged` is published.

    A `durable` output is synced, and replaces a file. Any other overwrites it in place.
    With `read_back`, its `staged.written` can be read before it is published.
    """
    if not is_regular(target):
        return open_output(target, append=append)
    path = str(target)
    in_place = not durable or (append and not is_remote(path) and is_file(path))
    staged = StagedFile()
    try:
        staged = store_for(path).stage(path, append, in_place, durable)
        if read_back:
            staged.keep_readable()
        output = Output(staged.stream, path, owned=True, path=staged.written)
        output.staged, output.final_path = staged, resolve(path)
        output.compress()
        return output
    except BaseException:
        staged.discard(keep_addition=False)
        raise


@contextlib.contextmanager
def staged_output(target: str) -> Iterator[Output]:
    """Yield an output whose file appears only if the block succeeds."""
    output = stage_output(target)
    try:
        yield output
        output.close()
        output.staged.sync()
        output.staged.publish()
    finally:
        output.discard()


class LineOutput:
    """A list of lines, such as an scp, written to any target."""

    def __init__(self, output: Output) -> None:
        tail = output.earlier_tail(EDGE)
        if b"\0" in tail or re.match(rb"[^\0- ]+ \0B", output.earlier_head()):
            raise FormatError("lines cannot be added to binary data or UTF-16 text", output.name)
        self._output, self.name = output, output.name
        self._wrapped = not isinstance(output.stream, io.TextIOBase)
        self.stream: Any = output.stream
        if self._wrapped:
            self.stream = io.TextIOWrapper(
                output.stream, "utf-8", "surrogateescape", "\n", write_through=True
            )
        if tail[-1:] not in (b"", b"\n"):
            self.stream.write("\n")

    def flush(self) -> None:
        self._output.flush()

    def give_up(self) -> None:
        self._output.give_up()

    def close(self) -> None:
        try:
            if self._wrapped:
                self._wrapped = False
                with naming_file(self.name):
                    self.stream.detach()
        finally:
            self._output.close()


def text_output(stream: io.TextIOBase) -> Output:
    """For the lines of a `LineOutput`, which leave through the stream's own encoding."""
    output = Output(io.BytesIO(), stream_name(stream), owned=False)
    output.stream = output._base = stream
    return output


def open_lines(target: Target, *, append: bool = False) -> LineOutput:
    if isinstance(target, io.TextIOBase):
        return LineOutput(text_output(target))
    return LineOutput(open_output(target, append=append))
