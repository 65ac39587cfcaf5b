"""Opens whatever can be written: a path, standard output, a command or the caller's stream."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from .commands import command_in, write_to_command
from .compression import Compressing, compression_of, unpacked
from .inputs import binary_side, open_file, stream_name
from .local import point_at_nothing
from .paths import Target, is_regular, store_for
from .store import StagedFile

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

    def write(self, parts: Iterable[Any]) -> None:
        """Each part is bytes, or a flat view of bytes."""
        self.check_process()
        self.failed = True
        for part in parts:
            rest = part
            # An unbuffered stream may take less than it is given.
            while (taken := self.stream.write(rest)) is not None and taken < len(rest):
                rest = memoryview(rest)[taken:]
            if taken is None and isinstance(self.stream, io.RawIOBase):
                raise BlockingIOError(f"{self.name} is non-blocking, and took only part")
            self.position += len(part)
        self.failed = False

    def overwrite_start(self, data: bytes) -> None:
        """For a header that is known last. The output must be seekable."""
        end = self.position
        self.stream.seek(0)
        self.write([data])
        self.position = self.stream.seek(end)

    def check_process(self) -> None:
        if self._process != os.getpid():
            raise RuntimeError(f"{self.name} is being written by the parent process")

    def resync(self) -> None:
        """Learn the position anew, for a stream that its owner may have written to."""
        if self.seekable:
            self.position = self.stream.tell()

    def earlier_tail(self, count: int) -> bytes:
        """Return the last bytes of what the file held before."""
        if not (self.position and self.path):
            return b""
        with unpacked(open_file(self.path)) as earlier:
            earlier.seek(max(self.position - count, 0))
            return earlier.peek(count)

    def compress(self, how: str | None = None) -> None:
        """From here on, write gzip, bz2 or zlib: by default, whichever the name's suffix says."""
        suffix = re.search(r"\.(gz|bz2|zlib)(-\d+-of-\d+)?$", self.name)
        how = how or (suffix[1] if suffix else None)
        if self.position and self.path and not self._compressed:  # go on as the file began
            with open_file(self.path) as earlier:
                how = compression_of(earlier)
        if how is None or self._compressed:
            return
        self.stream, self._compressed = Compressing(self.stream, how), True
        self._owned.append(self.stream)
        self.seekable = False
        if self.position and self.path:  # offsets count the bytes inside
            with unpacked(open_file(self.path)) as earlier:
                self.position = sum(map(len, iter(lambda: earlier.read_some(1 << 20), b"")))

    def close(self) -> None:
        while self._owned:
            try:
                self._owned.pop().close()
            except BaseException:
                self.failed = True
                self.close()
                raise
        if hasattr(self._base, "flush") and not getattr(self._base, "closed", False):
            self._base.flush()

    def discard(self) -> None:
        """After a failed write an addition stays, for `repair` to get its records from."""
        with contextlib.suppress(OSError):
            self.close()
        self.staged.discard(keep_addition=self.failed)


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


def stage_output(target: Target, *, append: bool = False, in_place: bool = False) -> Output:
    """Like `open_output`, but a file changes only once the output's `staged` is published."""
    if not is_regular(target):
        return open_output(target, append=append)
    staged = store_for(str(target)).stage(str(target), append, in_place)
    output = Output(staged.stream, str(target), owned=True, path=staged.written)
    output.staged = staged
    try:
        output.compress()
    except BaseException:
        output.discard()
        raise
    return output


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
        self._output = output
        self._wrapped = not isinstance(output.stream, io.TextIOBase)
        self.stream: Any = output.stream
        if self._wrapped:
            self.stream = io.TextIOWrapper(
                output.stream, "utf-8", "surrogateescape", "\n", write_through=True
            )
        if output.earlier_tail(1) not in (b"", b"\n"):
            self.stream.write("\n")

    def close(self) -> None:
        try:
            if self._wrapped:
                self._wrapped = False
                self.stream.detach()
        finally:
            self._output.close()


def open_lines(target: Target, *, append: bool = False) -> LineOutput:
    if isinstance(target, io.TextIOBase):
        output = Output(io.BytesIO(), stream_name(target), owned=False)
        output.stream = output._base = target
        return LineOutput(output)
    return LineOutput(open_output(target, append=append))
