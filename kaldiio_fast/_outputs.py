"""Opens whatever can be written: a path, standard output, a command or the caller's stream."""

from __future__ import annotations

import io
import os
import re
import sys
import weakref
from collections.abc import Iterable
from typing import Any

from ._commands import command_in, write_to_command
from ._decompress import decompressor_for
from ._inputs import Target, binary_side, open_file, stream_name

_BUFFER = 1 << 16


class _Compressing(io.BufferedIOBase):
    def __init__(self, stream: Any, how: str) -> None:
        import bz2
        import zlib

        self._stream = stream
        self._sync = None if how == "bz2" else zlib.Z_SYNC_FLUSH
        bits = zlib.MAX_WBITS + (0 if how == "zlib" else 16)
        self._codec: Any = bz2.BZ2Compressor() if how == "bz2" else zlib.compressobj(wbits=bits)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._stream.write(self._codec.compress(data))
        return len(data)

    def flush(self) -> None:
        if self._codec and self._sync is not None:
            self._stream.write(self._codec.flush(self._sync))
            self._stream.flush()

    def close(self) -> None:
        codec, self._codec = self._codec, None
        super().close()
        if codec:
            self._stream.write(codec.flush())


_owned_streams: weakref.WeakSet[Any] = weakref.WeakSet()


def _disown_after_fork() -> None:
    """A child would flush our buffers a second time, and keep a command from seeing its end."""
    for stream in _owned_streams:
        if not stream.closed:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno(), inheritable=False)
    _owned_streams.clear()


os.register_at_fork(after_in_child=_disown_after_fork)


def can_seek(stream: Any) -> bool:
    return bool(hasattr(stream, "seekable") and stream.seekable())


class Output:
    """A binary stream that knows its position, even where it cannot seek."""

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
        with open_file(self.path).unpacked() as earlier:
            earlier.seek(max(self.position - count, 0))
            return earlier.peek(count)

    def compress(self, how: str | None = None) -> None:
        """From here on, write gzip, bz2 or zlib: by default, whichever the name's suffix says."""
        suffix = re.search(r"\.(gz|bz2|zlib)(-\d+-of-\d+)?$", self.name)
        how = how or (suffix[1] if suffix else None)
        if self.position and self.path and not self._compressed:  # go on as the file began
            with open_file(self.path) as earlier:
                packed = decompressor_for(earlier, self.name)
                how = {b"B": "bz2", b"x": "zlib"}.get(earlier.peek(1), "gz") if packed else None
        if how is None or self._compressed:
            return
        self.stream, self._compressed = _Compressing(self.stream, how), True
        self._owned.append(self.stream)
        self.seekable = False
        if self.position and self.path:  # offsets count the bytes inside
            with open_file(self.path).unpacked() as earlier:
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


def is_path(target: object) -> bool:
    return isinstance(target, (str, os.PathLike)) and target != "-" and command_in(target) is None


def open_output(target: Target, *, append: bool = False) -> Output:
    if target == "-":
        sys.stdout.flush()
        return Output(binary_side(sys.stdout), "-", owned=False)
    if (command := command_in(target)) is not None:
        return Output(write_to_command(command), f"| {command}", owned=True)
    if isinstance(target, (str, os.PathLike)):
        path = os.fspath(target)
        stream = open(path, "ab" if append else "wb", _BUFFER)  # noqa: SIM115
        output = Output(stream, path, owned=True, path=path)
        output.compress()
        return output
    if not hasattr(target, "write"):
        raise TypeError(f"expected a path or an open stream, not {type(target).__name__}")
    if isinstance(target, io.TextIOBase):
        target.flush()
    return Output(binary_side(target), stream_name(target), owned=False)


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
