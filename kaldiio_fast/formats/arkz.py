"""The block archive: LZ4HC over rearranged bytes, checksummed, with an index."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._core import Part
from .._errors import FormatError
from .._inputs import Input
from .._options import ReadOptions
from . import _arkz_layout as layout
from ._arkz_writer import ArkzWriter
from .ark import ArkReader
from .base import Format, Loss, Record

_SEARCH = 1 << 20


class _Segment(NamedTuple):
    start: int
    index_start: int
    index_end: int
    records: int
    max_error: float


class ArkzReader(ArkReader):
    def __init__(self, format: Format, source: Input, options: ReadOptions) -> None:
        super().__init__(format, source, options)
        source.expect_blocks()

    def _section_at(self, offset: int) -> tuple[bytes, bytes, int]:
        self.source.seek(offset)
        return self.source.take_section()

    def _segment_ending_at(self, end: int) -> _Segment:
        source, index_end = self.source, end - layout.END_SIZE
        source.seek(max(index_end, 0))
        if index_end > 0 and source.starts_with(layout.END[:3]):
            _, table, stop = source.take_section()
            size, records, index_start = layout.END_TABLE.unpack_from(table.ljust(24))
            if stop == end and index_start + layout.END_SIZE <= size <= end:
                source.seek(end - size)
                if source.take(len(layout.SIGNATURE)) == layout.SIGNATURE:
                    (max_error,) = struct.unpack_from("<d", source.take_section()[1].ljust(8))
                    start = end - size
                    return _Segment(start, start + index_start, index_end, records, max_error)
        raise FormatError(
            "the block archive is damaged, cut short or was never finished; `kaldiio-fast repair` "
            "copies what is intact to a new file",
            source.name,
            offset=end,
        )

    def _segments(self) -> list[_Segment]:
        """Each writing of the file, first to last, found from its end."""
        self.source.seek(0)
        if self.source.starts_with(layout.SIGNATURE):
            self._section_at(len(layout.SIGNATURE))  # a newer version says so here
        segments = [self._segment_ending_at(self.source.size or 0)]
        while segments[-1].start:
            segments.append(self._segment_ending_at(segments[-1].start))
        return segments[::-1]

    def entries(self) -> Iterator[tuple[str, int]]:
        if self.source.size is None:  # compressed, so its end cannot be sought
            yield from super().entries()
            return
        for segment in self._segments():
            offset, count = segment.index_start, 0
            while offset < segment.index_end:
                tag, table, offset = self._section_at(offset)
                keys, addresses = layout.parse_index(table) if tag == layout.INDEX else ([], [])
                if not all(0 < a >> layout.SLOT_BITS < segment.index_start for a in addresses):
                    raise FormatError("the index points outside the file", offset=offset)
                base = segment.start << layout.SLOT_BITS
                yield from zip(keys, (base + address for address in addresses), strict=True)
                count += len(keys)
            if count != segment.records:
                raise FormatError("the index does not list every record", offset=offset)

    def facts(self) -> dict[str, Any]:
        if self.source.size is None:
            return {}
        return {"version": 1, "max_error": max(s.max_error for s in self._segments()) or None}

    def recorded_error(self) -> float:
        if self.source.size is not None:
            with contextlib.suppress(FormatError):
                return max(segment.max_error for segment in self._segments())
        largest, offset = 0.0, 0
        while found := self._next_section(offset):  # with no end to go by, from the start
            start, tag, offset = found
            if tag == layout.HEADER:
                largest = max(
                    largest, *struct.unpack_from("<d", self._section_at(start)[1].ljust(8))
                )
        return largest

    def check_finished(self) -> None:
        if self.source.size is None:
            return super().check_finished()
        self._segment_ending_at(self.source.size)

    def _next_section(self, offset: int) -> tuple[int, bytes, int] | None:
        """Search from `offset` for a sound section. Return its start, tag and end."""
        with contextlib.suppress(FormatError):
            tag, _, end = self._section_at(offset)
            return offset, tag, end
        while True:
            self.source.seek(offset)
            window, found = self.source.peek(_SEARCH), -1
            while (found := window.find(b"KZ", found + 1)) >= 0:
                with contextlib.suppress(FormatError):
                    tag, _, end = self._section_at(offset + found)
                    return offset + found, tag, end
            if len(window) < _SEARCH:
                return None
            offset += _SEARCH - 1

    def salvage(self) -> Iterator[Record | Loss]:
        if self.source.size is None:
            yield from super().salvage()
            return
        offset, tag = 0, b""
        while found := self._next_section(offset):
            start, tag, end = found
            if start - offset > len(layout.SIGNATURE) * (tag == layout.HEADER):
                yield self._lost_between(offset, start)
            if tag == layout.BLOCK:
                yield from self._salvage_block(start)
            offset = end
        if offset < self.source.size:
            yield self._lost_between(offset, self.source.size)
        elif tag != layout.END:
            yield Loss("the end: the file was never finished, so later records may be missing")

    def _salvage_block(self, offset: int) -> Iterator[Record | Loss]:
        try:
            keys = self.source.block_keys(offset)
        except FormatError as error:
            yield Loss(f"the block at offset {offset}: {error.reason}")
            return
        for slot, key in enumerate(keys):
            try:
                yield key, self.read(offset << layout.SLOT_BITS | slot, Part())
            except FormatError:
                yield Loss(f"the record {key!r}, whose data is damaged")

    def _lost_between(self, start: int, end: int) -> Loss:
        keys: list[str] = []
        with contextlib.suppress(FormatError):  # the index may have survived
            keys = [key for key, at in self.entries() if start <= at >> layout.SLOT_BITS < end]
        held = f", which held {', '.join(map(repr, keys))}" if keys else ""
        return Loss(f"bytes {start} to {end}{held}")


FORMAT = Format(
    "arkz",
    ArkzReader,
    ArkzWriter,
    signatures=(layout.SIGNATURE,),
    suffixes=(".arkz",),
    native=True,
    appendable=True,
    write_options=("max_error", "level"),
)
