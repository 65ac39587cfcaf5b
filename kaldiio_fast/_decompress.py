"""gzip and bzip2 data, read at any offset of what it holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._adapters import Adapter
from ._core import Source
from ._errors import FormatError

GZIP = (b"\x1f\x8b\x08",)
BZIP2 = tuple(
    b"BZh%d%s" % (level, mark) for level in range(1, 10) for mark in (b"1AY&SY", b"\x17rE8P")
)
SIGNATURES = GZIP + BZIP2
# A TFRecord whose first record has 559,903 bytes starts just as gzip does.
_NOT_GZIP = bytes.fromhex("1f8b080000000000d09184ea")

# Each call into zlib gives up the GIL, so a worker beside busy Python needs them large.
_CHUNK = 1 << 20
_MAX_CHECKPOINTS = 256


def inflater() -> Any:
    import zlib

    return zlib.decompressobj(32 + zlib.MAX_WBITS)  # takes a gzip or a zlib header


def _bzip2() -> Any:
    import bz2

    return bz2.BZ2Decompressor()


class Decompressed(Adapter):
    """Reading forward goes on from the last place. Going back restarts at a checkpoint.

    Checkpoints are kept from the first step back. bzip2's state cannot be copied, so it has none.
    """

    def __init__(self, packed: Source, new_codec: Callable[[], Any]) -> None:
        self.live = packed.live
        self._packed = packed
        self._new_codec = new_codec
        self._checkpoints: list[tuple[int, int, Any]] = [(0, packed.tell(), None)]
        self._spacing = 0
        self._codec: Any = None
        self._input = b""
        self._output = b""
        self._start = 0  # the offset of _output

    def fetch(self, offset: int, view: memoryview, needed: int) -> int:
        if offset < self._start or self._spacing:
            self._jump_towards(offset)
        while offset >= self._start + len(self._output):
            self._start += len(self._output)
            self._output = b""
            self._add_checkpoint()
            self._output = self._decompress()
            if not self._output:
                return 0
        part = memoryview(self._output)[offset - self._start :][: len(view)]
        view[: len(part)] = part
        return len(part)

    def _jump_towards(self, offset: int) -> None:
        start, packed_offset, codec = next(c for c in reversed(self._checkpoints) if c[0] <= offset)
        if start <= self._start <= offset:
            return
        self._spacing = self._spacing or _CHUNK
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
        import zlib

        while True:
            hungry = not self._input and getattr(self._codec, "needs_input", True)
            if hungry:
                self._input = self._packed.read_some(_CHUNK)
            ended = hungry and not self._input
            if self._codec is None:
                if ended:
                    return b""
                self._input = self._input.lstrip(b"\0")  # tapes and tar pad with zeros
                if not self._input:
                    continue
                self._codec = self._new_codec()
            try:
                output: bytes = self._codec.decompress(self._input, _CHUNK)
            except (zlib.error, OSError) as error:
                raise FormatError(f"the compressed data is damaged ({error})") from None
            if self._codec.eof:
                self._input, self._codec = self._codec.unused_data, None
            elif ended and not output:
                raise FormatError("cut short: the compressed data has no end marker")
            else:
                self._input = getattr(self._codec, "unconsumed_tail", b"")
            if output:
                return output


def decompressor_for(packed: Source, path: str | None) -> Decompressed | None:
    if packed.starts_with(GZIP[0]) and not packed.starts_with(_NOT_GZIP):
        return Decompressed(packed, inflater)
    if path is not None and path.endswith(".zlib") and packed.starts_with(b"x"):
        return Decompressed(packed, inflater)
    if packed.starts_with(b"BZh") and any(map(packed.starts_with, BZIP2)):
        return Decompressed(packed, _bzip2)
    return None
