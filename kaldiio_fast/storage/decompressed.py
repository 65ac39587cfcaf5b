"""Reads what a compressed stream holds. It is imported when a file turns out to be compressed."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

from .._core import ByteSource, ByteStream
from ..errors import FormatError, Problem, with_problem
from .compression import CHUNK, KeptContents

_MAX_CHECKPOINTS = 256


class Decompressed(ByteSource):
    """The contents of a compressed stream, at any offset.

    Reading forward goes on from the last place, and going back restarts at a checkpoint. These are
    kept from the first step back. bzip2's state cannot be copied, so it has none. What is in
    `kept` is not decompressed again.
    """

    def __init__(
        self, packed: ByteStream, new_codec: Callable[[], Any], kept: KeptContents | None = None
    ) -> None:
        super().__init__(live=packed.live)
        self._packed, self.stored = packed, packed.source
        self._new_codec, self._kept = new_codec, kept
        self._file = (packed.path or packed.name, packed.tell(), self.confirm()) if kept else None
        self._checkpoints: list[tuple[int, int, Any]] = [(0, packed.tell(), None)]
        self._spacing = 0
        self._codec: Any = None
        self._input = b""
        self._output = b""
        self._start = 0  # the offset of _output

    def read_at(self, offset: int, view: memoryview, needed: int) -> int:
        if self._kept and (count := self._kept.read_at(self._file, offset, view)) is not None:
            return count
        if offset < self._start or self._spacing:
            self._jump_towards(offset)
        while offset >= self._start + len(self._output):
            self._start += len(self._output)
            self._output = b""
            self._add_checkpoint()
            self._output = self._decompress()
            if self._kept:
                self._kept.add(self._file, self._start, self._output)
            if not self._output:
                return 0
        part = memoryview(self._output)[offset - self._start :][: len(view)]
        view[: len(part)] = part
        return len(part)

    @property
    def modified(self) -> int:
        return self._packed.source.modified

    def confirm(self) -> int:
        return self._packed.source.confirm()

    def drain(self) -> None:
        self._packed.source.drain()

    def cancel(self) -> None:
        self._packed.source.cancel()

    def close(self) -> None:
        self._packed.close()

    def _jump_towards(self, offset: int) -> None:
        start, packed_offset, codec = next(c for c in reversed(self._checkpoints) if c[0] <= offset)
        if start <= self._start <= offset:
            return
        self._spacing = self._spacing or CHUNK
        self._packed.seek(packed_offset)
        self._start, self._codec = start, codec and codec.copy()
        self._input = self._output = b""

    def _add_checkpoint(self) -> None:
        due = self._spacing and self._start >= self._checkpoints[-1][0] + self._spacing
        if due and hasattr(self._codec, "copy"):
            packed_offset = self._packed.tell() - len(self._input)
            self._checkpoints.append((self._start, packed_offset, self._codec.copy()))
            if len(self._checkpoints) > _MAX_CHECKPOINTS:
                del self._checkpoints[1::2]
                self._spacing *= 2

    def _decompress(self) -> bytes:
        """Return the next bytes, up to the end of their chunk."""
        while True:
            hungry = not self._input and getattr(self._codec, "needs_input", True)
            if hungry:
                self._input = self._packed.read_some(CHUNK)
                self.confirm()
            ended = hungry and not self._input
            if self._codec is None:
                if ended:
                    return b""
                self._input = self._input.lstrip(b"\0")  # tapes and tar pad with zeros
                if not self._input:
                    continue
                self._codec = self._new_codec()
            try:
                output: bytes = self._codec.decompress(self._input, CHUNK - self._start % CHUNK)
            except (zlib.error, OSError) as error:
                self.stored.forget(0, self.stored.size or 0)  # a cache must not keep the damage
                if self._kept:
                    self._kept.clear()
                raise FormatError(f"the compressed data is damaged ({error})") from None
            if self._codec.eof:
                self._input, self._codec = self._codec.unused_data, None
            elif ended and not output:
                reason = "cut short: the compressed data has no end marker"
                raise with_problem(Problem.CUT_SHORT, FormatError(reason))
            else:
                self._input = getattr(self._codec, "unconsumed_tail", b"")
            if output:
                return output
