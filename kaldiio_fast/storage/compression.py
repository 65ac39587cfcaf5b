"""gzip, zlib and bzip2: written as a stream, and read at any offset of what they hold."""

from __future__ import annotations

import codecs
import zlib
from collections.abc import Callable, Hashable
from typing import Any

from .._core import ByteSource, ByteStream, ListLines
from ..errors import FormatError, Problem, with_problem, without_secrets
from ..importing import load
from ..threads import Lock

GZIP = (b"\x1f\x8b\x08",)
BZIP2 = tuple(
    b"BZh%d%s" % (level, mark) for level in range(1, 10) for mark in (b"1AY&SY", b"\x17rE8P")
)
SIGNATURES = GZIP + BZIP2
ZLIB_SUFFIX = ".zlib"  # its signature is too short to go by
# A TFRecord whose first record has 559,903 bytes starts just as gzip does.
_NOT_GZIP = bytes.fromhex("1f8b080000000000d09184ea")

# Each call into zlib gives up the GIL, so a worker beside busy Python needs them large.
_CHUNK = 1 << 20
_MAX_CHECKPOINTS = 256
_MOST_KEPT_CHUNKS = 256  # for a table


def inflater() -> Any:
    return zlib.decompressobj(32 + zlib.MAX_WBITS)  # takes a gzip or a zlib header


def _bzip2() -> Any:
    return load("bz2").BZ2Decompressor()


class KeptContents:
    """What a table's readers have decompressed, so that lookups need not do it again.

    It is held in chunks that start at multiples of `_CHUNK`, and the oldest make room for new ones.
    `file` stands for one version of one file.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._chunks: dict[tuple[Hashable, int], bytearray] = {}
        self._sizes: dict[Hashable, int] = {}

    def clear(self) -> None:
        with self._lock.held:
            self._chunks, self._sizes = {}, {}

    def add(self, file: Hashable, offset: int, data: bytes) -> None:
        """Keep bytes that lie within one chunk. No bytes say that the contents end here."""
        number, start = divmod(offset, _CHUNK)
        with self._lock.held:
            if not data:
                self._sizes[file] = offset
                return
            chunk = self._chunks.setdefault((file, number), bytearray())
            if start <= len(chunk):
                chunk += memoryview(data)[len(chunk) - start :]
            if len(self._chunks) > _MOST_KEPT_CHUNKS:
                del self._chunks[next(iter(self._chunks))]

    def read_at(self, file: Hashable, offset: int, view: memoryview) -> int | None:
        """Read as a source does, or return None if the bytes are not here."""
        number, start = divmod(offset, _CHUNK)
        with self._lock.held:
            if part := self._chunks.get((file, number), b"")[start : start + len(view)]:
                view[: len(part)] = part
                return len(part)
            return 0 if offset >= self._sizes.get(file, offset + 1) else None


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
        """Return the next bytes, up to the end of their chunk."""
        while True:
            hungry = not self._input and getattr(self._codec, "needs_input", True)
            if hungry:
                self._input = self._packed.read_some(_CHUNK)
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
                output: bytes = self._codec.decompress(self._input, _CHUNK - self._start % _CHUNK)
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


def compression_of(stream: ByteStream) -> str | None:
    """Return "gz", "zlib", "bz2" or None, from the first bytes, waiting for them if need be."""
    if stream.starts_with(GZIP[0]) and not stream.starts_with(_NOT_GZIP):
        return "gz"
    if without_secrets(stream.path or "").endswith(ZLIB_SUFFIX) and stream.starts_with(b"x"):
        return "zlib"
    return "bz2" if stream.starts_with(b"BZh") and any(map(stream.starts_with, BZIP2)) else None


def decompressing(stream: ByteStream, how: str, kept: KeptContents | None = None) -> ByteStream:
    """Return a stream of what a compressed one holds. Closing the result closes both."""
    source = Decompressed(stream, _bzip2 if how == "bz2" else inflater, kept)
    contents = ByteStream(source, stream.name, stream.path)
    contents.origin = stream.origin
    return contents


def stored_source(stream: ByteStream) -> ByteSource:
    """Return the source of the bytes as they are stored, which may be compressed."""
    return stream.source.stored if isinstance(stream.source, Decompressed) else stream.source


def unpacked(stream: ByteStream, kept: KeptContents | None = None) -> ByteStream:
    """Undo the stream's compression, if it has any. A failure closes it."""
    try:
        how = None if isinstance(stream.source, Decompressed) else compression_of(stream)
    except BaseException:
        stream.close()
        raise
    return decompressing(stream, how, kept) if how else stream


class Compressor:
    """Compresses a stream of bytes as "gz", "bz2" or "zlib"."""

    def __init__(self, how: str) -> None:
        self._can_flush = how != "bz2"
        if how == "bz2":
            self._codec = load("bz2").BZ2Compressor()
        else:
            self._codec = zlib.compressobj(wbits=zlib.MAX_WBITS + (0 if how == "zlib" else 16))

    def compress(self, parts: list[Any]) -> bytes:
        return b"".join(map(self._codec.compress, parts))

    def flush(self) -> bytes:
        """Return what a reader needs to get all the bytes so far. bzip2 cannot give that."""
        return bytes(self._codec.flush(zlib.Z_SYNC_FLUSH)) if self._can_flush else b""

    def finish(self) -> bytes:
        return bytes(self._codec.flush())


def lines_of(stream: ByteStream, separator: str | None = None) -> ListLines:
    """Read a stream as a list of lines. Closing the result's stream closes the one given."""
    stream = unpacked(stream)
    if stream.starts_with(b"\xff\xfe") or stream.starts_with(b"\xfe\xff"):
        with stream:
            data = stream.read_rest()
        try:
            text, _ = codecs.utf_16_decode(data, "strict", True)  # str.decode would import
            stream = ByteStream(text.encode(), stream.name, stream.path)
        except UnicodeError as error:
            raise FormatError(f"damaged UTF-16 text ({error})", stream.name) from None
    return ListLines(stream, separator)
