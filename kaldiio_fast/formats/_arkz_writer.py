"""Gathers records into blocks, compresses them, and writes them in order."""

from __future__ import annotations

import collections
import math
import struct
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core import crc32c, dissect, plan_piece
from .._encoding import varint
from .._options import ReadOptions
from . import _arkz_layout as layout
from ._arkz_layout import IndexEntry
from .base import Writer

if TYPE_CHECKING:
    from concurrent.futures import Future

DEFAULT_LEVEL = 4  # higher levels gain under 1% on speech, at several times the cost
_SHARED_BLOCK = 8 << 10  # a lookup decodes its whole block, so small records get small blocks
_PIECE = 128 << 10  # with its stored form, this fits the second-level cache
_WORTH_DECODING = 0.85  # a plane that shrinks less is all short matches, which decode slowly
_MAX_EXPANSION = 1024
_INDEX_RUN = 16384
_CODES_BY_ROW, _BARE_INTS = 1, 2


class _Words(NamedTuple):
    width: int
    stride: int
    floats: bool


class _Record(NamedTuple):
    entry: IndexEntry
    layout: int
    head: bytes
    body: memoryview


def _encode_piece(data: memoryview, words: _Words, max_error: float, level: int) -> bytes:
    import lz4.block

    head, planes = plan_piece(data, *words, max_error)
    parts = [head]
    for plane, worth_lz4 in planes:
        packed = plane
        if worth_lz4:
            packed = lz4.block.compress(
                plane, "high_compression", compression=level, store_size=False
            )
        shrank = len(packed) < _WORTH_DECODING * len(plane)
        parts += (
            [varint(2 * len(packed) + 1), packed] if shrank else [varint(2 * len(plane)), plane]
        )
    return b"".join(parts).ljust(math.ceil(len(data) / _MAX_EXPANSION), b"\0")


def _stored_body(record: _Record, stride: int) -> Any:
    codes = np.frombuffer(record.body, np.uint8)
    if record.layout == _CODES_BY_ROW:
        return codes.reshape(stride, -1).T.tobytes()
    return codes.reshape(-1, 5)[:, 1:].tobytes() if record.layout == _BARE_INTS else record.body


def _encode_block(
    records: list[_Record], words: _Words, max_error: float, level: int
) -> list[bytes]:
    bodies = [_stored_body(record, words.stride) for record in records]
    body = memoryview(bodies[0] if len(bodies) == 1 else b"".join(bodies))
    if words.width * words.stride > _PIECE:
        words = words._replace(stride=1)
    row = words.width * words.stride
    piece_count = max(math.ceil(len(body) / _PIECE), 1)
    piece_size = row * max(math.ceil(len(body) / row / piece_count), 1)
    pieces = [
        _encode_piece(body[start : start + piece_size], words, max_error, level)
        for start in range(0, len(body), piece_size)
    ]
    table = [struct.pack("<BHII", words.width, len(records), piece_size, len(pieces))]
    table += (struct.pack("<II", len(piece), crc32c(piece)) for piece in pieces)
    for record, stored in zip(records, bodies, strict=True):
        sizes = map(varint, (len(record.entry.key), len(record.head), len(stored)))
        table += [bytes([record.entry.kind, record.layout]), *sizes, record.entry.key, record.head]
    return [layout.section(layout.BLOCK, b"".join(table), sum(map(len, pieces))), *pieces]


def _encode_blocks(blocks: list[tuple[list[_Record], _Words]], *settings: Any) -> list[list[bytes]]:
    return [_encode_block(records, words, *settings) for records, words in blocks]


def check_options(options: dict[str, Any]) -> None:
    max_error, level = options.get("max_error"), options.get("level", DEFAULT_LEVEL)
    if max_error is not None and not 0 < max_error < math.inf:
        raise ValueError(f"max_error must be a positive number or None, not {max_error!r}")
    if level not in range(1, 13):
        raise ValueError(f"level must be from 1 to 12, not {level!r}")


class ArkzWriter(Writer):
    def start(self) -> None:
        check_options(self.options)
        if self.encoder.endian != "<":
            raise ValueError("a block archive is always little-endian")
        max_error = float(self.options.get("max_error") or 0)
        self._settings = max_error, self.options.get("level", DEFAULT_LEVEL)
        self._threads: int = self.options.get("threads", 1)
        self._pool: Any = None
        self._kinds: dict[str | None, ReadOptions] = {}
        # Records make the open block, blocks make the next task, and tasks wait their turn.
        self._blocks: list[tuple[list[_Record], _Words]] = []
        self._room = self._task_size = 0
        self._tasks: collections.deque[tuple[list[list[_Record]], Future[list[list[bytes]]]]]
        self._tasks = collections.deque()
        self._entries: list[IndexEntry] = []
        self._index: list[bytes] = []
        self._count = 0
        self._start = self.output.position
        inherited = self.options.get("inherited_error", 0)
        header = layout.section(layout.HEADER, struct.pack("<d", max_error + inherited))
        self.output.write([layout.SIGNATURE, header])

    def write(self, key: bytes, value: Any) -> None:
        parts, kind = self.encoder.encode(value)
        data = b"".join(parts)  # also a copy, since the caller may change the array
        if kind not in self._kinds:
            self._kinds[kind] = ReadOptions(kind)
        number, dtype, shape, (arranged, start, *words) = dissect(data, self._kinds[kind])
        entry = IndexEntry(key, 0, number, ord(dtype.char) if dtype else 0, shape)
        record = _Record(entry, arranged, data[:start], memoryview(data)[start:])
        size = len(key) + len(data)
        if (
            size > self._room
            or self._blocks[-1][1] != tuple(words)
            or len(self._blocks[-1][0]) == 1 << layout.SLOT_BITS
        ):
            if self._task_size >= _PIECE:
                self._submit()
            self._blocks.append(([], _Words(words[0], words[1], bool(words[2]))))
            self._room = _SHARED_BLOCK
        self._blocks[-1][0].append(record)
        self._room -= size
        self._task_size += size

    def _submit(self) -> None:
        blocks, self._blocks = self._blocks, []
        self._room = self._task_size = 0
        groups = [records for records, _ in blocks]
        if self._threads == 1:
            return self._emit(groups, lambda: _encode_blocks(blocks, *self._settings))
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self._threads, "kaldiio_fast")
        self._tasks.append((groups, self._pool.submit(_encode_blocks, blocks, *self._settings)))
        self._emit_tasks(keep=2 * self._threads)

    def _emit_tasks(self, keep: int) -> None:
        while len(self._tasks) > keep:
            groups, task = self._tasks.popleft()
            self._emit(groups, task.result)

    def _emit(self, groups: list[list[_Record]], encoded: Any) -> None:
        try:
            for records, parts in zip(groups, encoded(), strict=True):
                address = self.output.position << layout.SLOT_BITS
                self.output.write(parts)
                for slot, record in enumerate(records):
                    self.listed(record.entry.key, address + slot)
                    within = address + slot - (self._start << layout.SLOT_BITS)
                    self._entries.append(record.entry._replace(address=within))
                self._count += len(records)
                if len(self._entries) >= _INDEX_RUN or len(records[0].entry.key) > _SHARED_BLOCK:
                    self._pack_index()
        except BaseException:
            self.output.failed = True  # records are lost, so the file must never look complete
            raise

    def _pack_index(self) -> None:
        if self._entries:
            self._index.append(layout.index_section(self._entries))
        self._entries = []

    def flush(self) -> None:
        if self._blocks:
            self._submit()
        self._emit_tasks(keep=0)

    def finish(self) -> None:
        self._pack_index()
        index_start = self.output.position - self._start
        self.output.write(self._index)
        size = self.output.position + layout.END_SIZE - self._start
        table = layout.END_TABLE.pack(size, self._count, index_start)
        self.output.write([layout.section(layout.END, table)])

    def abandon(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
