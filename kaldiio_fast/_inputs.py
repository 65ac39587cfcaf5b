"""Opens whatever can be read: a path, standard input, a command or the caller's stream."""

from __future__ import annotations

import io
import os
import sys
import threading
from collections.abc import Callable
from typing import IO, Any, TypeAlias

from ._adapters import adapt, is_plain_file
from ._commands import Command, command_in
from ._core import Script, Source
from ._decompress import Decompressed, decompressor_for
from ._errors import FormatError

Target: TypeAlias = "str | os.PathLike[str] | IO[Any] | io.IOBase"

# The command that each thread is reading, so that stopping a worker can end it.
commands_by_thread: dict[int, Command] = {}


class Input(Source):
    """A source that owns what it reads. `path` is set where it is a file with a name."""

    path: str | None = None
    _release: Callable[[], object] | None = None
    _command: Command | None = None
    _inner: Input | None = None
    _taken_over: Any = None

    def reached_end(self) -> None:
        if self._command:
            self._command.check()

    def cancel(self) -> None:
        super().cancel()
        if self._command:
            self._command.interrupt()
        if self._inner:
            self._inner.cancel()

    def close(self) -> None:
        if self.busy:  # another thread is reading, so the rest is left to __del__
            return self.cancel()
        super().close()
        release, self._release = self._release, None
        if release:
            release()

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Input:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wrap(self, origin: Any) -> Input:
        """Return an input that reads `origin`, stands for this one, and closes it."""
        outer = Input(origin, self.name)
        outer.path, outer._inner, outer._release = self.path, self, self.close
        return outer

    def unpacked(self) -> Input:
        """Look at the first bytes, waiting if need be, and undo gzip or bzip2."""
        try:
            if self._taken_over is not None:
                stream, self._taken_over = self._taken_over, None
                self.prime(stream.read1(1 << 24))
            if isinstance(self.stream, Decompressed):
                return self
            decompressor = decompressor_for(self, self.path)
        except BaseException:
            self.close()
            raise
        return self.wrap(decompressor) if decompressor else self

    def read_rest(self) -> bytes:
        if self.size is not None:
            return self.take(max(self.size - self.tell(), 0))
        return b"".join(iter(lambda: self.read_some(1 << 20), b""))

    def drain(self) -> None:
        """Read a command to its end, so that a late failure is not missed."""
        if self._command:
            while self.read_some(1 << 16):
                pass
        elif self._inner:
            self._inner.drain()


def open_descriptor(fd: int, path: str) -> Input:
    try:
        source = Input(fd, path)
    except BaseException:
        os.close(fd)
        raise
    source.path, source._release = path, lambda: os.close(fd)
    return source


def open_file(path: str) -> Input:
    return open_descriptor(os.open(path, os.O_RDONLY), path)


def open_command(text: str, folder: str | None = None) -> Input:
    command = Command(text, reading=True, folder=folder)
    thread = threading.get_ident()
    commands_by_thread[thread] = command

    def release() -> None:
        if commands_by_thread.get(thread) is command:
            del commands_by_thread[thread]
        command.stop()

    source = Input(command.pipe.fileno(), f"{text} |")
    source._command, source._release = command, release
    return source


def stream_name(stream: object) -> str:
    name = getattr(stream, "name", None)
    return os.fspath(name) if isinstance(name, (str, os.PathLike)) else "<stream>"


def open_stream(stream: Any, *, take_over: bool = False) -> Input:
    """With `take_over`, nobody else will read on, so a pipe can be read by its descriptor."""
    if not hasattr(stream, "read"):
        raise TypeError(f"expected a path or an open stream, not {type(stream).__name__}")
    name = stream_name(stream)
    if take_over and is_plain_file(stream) and not stream.seekable():
        source = Input(stream.fileno(), name)
        source._taken_over = stream if hasattr(stream, "read1") else None
        source._release = lambda: stream  # keeps the descriptor's owner alive
        return source
    return Input(adapt(stream), name)


def binary_side(stream: Any) -> Any:
    return getattr(stream, "buffer", stream) if isinstance(stream, io.TextIOBase) else stream


def open_input(target: Target, *, take_over: bool = False) -> Input:
    if target == "-":
        return open_stream(binary_side(sys.stdin), take_over=True)
    if isinstance(target, str) and target.rstrip().endswith("|"):
        return open_command(command_in(target) or "")
    if isinstance(target, (str, bytes, os.PathLike)):
        return open_file(os.fsdecode(target))
    return open_stream(target, take_over=take_over)


def script_of(source: Input, separator: str | None = None) -> Script:
    """Read an input as a list of lines. Closing the script's source closes the input."""
    source = source.unpacked()
    if source.starts_with(b"\xff\xfe") or source.starts_with(b"\xfe\xff"):
        data = source.read_rest()
        try:
            source = source.wrap(data.decode("utf-16").encode())
        except UnicodeError as error:
            raise FormatError(f"damaged UTF-16 text ({error})", source.name) from None
    return Script(source, separator)
