"""Finds the sections of a damaged block archive.

A search also meets the sections of archives that lie inside a record. Those are told from an
archive that was joined on by what follows them, and by the index of the segment around them.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import NamedTuple

from .._core import (
    ARKZ_BLOCK,
    ARKZ_END,
    ARKZ_HEADER,
    ARKZ_SIGNATURE,
    ARKZ_SLOT_BITS,
    MARK_SIZE,
    ArkzSection,
    ByteSource,
    ByteStream,
    KeyIndexBuilder,
    arkz_section_at,
    crc32c,
)
from ..errors import FormatError
from ..storage.marks import ends_unfinished, mark_in
from .base import bytes_at

_SEARCH = 1 << 20
_HEAD = struct.Struct("<4sIQII")
_TABLE_HEAD = struct.Struct("<BHII")
_FIRST_OPAQUE_KIND = 14  # NPY, PKL and AUDIO records hold any bytes
_END_START, _END_SIZE = struct.pack("<4sIQ", b"KZE1", 24, 0), 48
_LEAD = len(ARKZ_SIGNATURE)


class _Found(NamedTuple):
    section: ArkzSection
    enclosed: bool  # it lies in the space that a damaged record of opaque bytes claims


class _Broken(NamedTuple):
    """A block whose table is sound, but whose payload is cut or changed from `start` on."""

    start: int
    end: int
    opaque: bool


class _Span(ByteSource):
    """A stretch of a stream, read as if it were a file of its own."""

    def __init__(self, stream: ByteStream, start: int, end: int) -> None:
        super().__init__(end - start)
        self._stream, self._start, self._end = stream, start, end

    def read_at(self, offset: int, out: memoryview, needed: int) -> int:
        offset += self._start
        data = bytes_at(self._stream, offset, max(min(len(out), self._end - offset), 0))
        out[: len(data)] = data
        return len(data)


def _section_at(stream: ByteStream, offset: int) -> ArkzSection | None:
    try:
        return arkz_section_at(stream, offset)
    except FormatError:
        return None


def _broken_block(stream: ByteStream, offset: int) -> _Broken | None:
    with contextlib.suppress(struct.error, IndexError):
        head = bytes_at(stream, offset, _HEAD.size)
        tag, table_size, payload_size, table_sum, head_sum = _HEAD.unpack(head)
        at = offset + _HEAD.size + table_size
        if tag[:3] != b"KZB" or crc32c(head[:-4]) != head_sum or at > (stream.size or 0):
            return None
        table, end = bytes_at(stream, at - table_size, table_size), at + payload_size
        if crc32c(table) != table_sum:
            return None
        width, records, _, count = _TABLE_HEAD.unpack_from(table)
        slots = _TABLE_HEAD.size + 8 * count
        opaque = width == 1 and (records > 1 or table[slots] >= _FIRST_OPAQUE_KIND)
        for size, checksum in struct.iter_unpack("<II", table[_TABLE_HEAD.size : slots]):
            if at + size > (stream.size or 0) or crc32c(bytes_at(stream, at, size)) != checksum:
                return _Broken(at, end, opaque)
            at += size
    return None


def _next_tag(stream: ByteStream, offset: int) -> int | None:
    size = 1 << 12
    while (found := (window := bytes_at(stream, offset, size)).find(b"KZ")) < 0:
        if len(window) < size:
            return None
        offset, size = offset + size - 1, min(2 * size, _SEARCH)
    return offset + found


def _search(stream: ByteStream) -> Iterator[_Found]:
    """Yield every section that lies anywhere in the file, whether or not it is the file's own."""
    offset = enclosed_until = 0
    torn = ends_unfinished(stream)
    while (start := _next_tag(stream, offset)) is not None:
        mark = mark_in(bytes_at(stream, offset, MARK_SIZE)) if torn else None
        if mark and mark.offset == offset:
            return
        offset, enclosed = start + 1, start < enclosed_until
        broken = _broken_block(stream, start)
        if section := _section_at(stream, start):
            yield _Found(section, enclosed)
            offset = section.end
        elif bytes_at(stream, start, len(_END_START)) == _END_START:
            # An archive at the end of a record has lost its last zeros, which planes do not store.
            yield _Found(ArkzSection(start, ARKZ_END, start + _END_SIZE, 0), enclosed)
        if broken:  # if it was cut, another file may start inside the space that it claims
            offset = broken.start
            if broken.opaque:
                enclosed_until = max(enclosed_until, broken.end)


def _segment_start(stream: ByteStream, end: ArkzSection, headers: set[int]) -> int | None:
    """Return the start of the segment that this section ends, if no bytes were added or lost."""
    start = end.end - int.from_bytes(bytes_at(stream, end.start + _HEAD.size, 8), "little")
    if not 0 <= start < end.start:
        return None
    starts = start + _LEAD in headers or bytes_at(stream, start, _LEAD) == ARKZ_SIGNATURE
    return start if starts else None


def _own_in_segment(
    stream: ByteStream, start: int, sections: list[ArkzSection]
) -> list[ArkzSection]:
    """Keep those of one segment's sections that are its own. The last is its end."""
    ends = [start + _LEAD, *(section.end for section in sections)]
    if all(section.start == end for section, end in zip(sections, ends, strict=False)):
        return sections
    listed = None
    with contextlib.suppress(FormatError):
        builder = KeyIndexBuilder()
        builder.add_arkz("", ByteStream(_Span(stream, start, ends[-1]), stream.name))
        listed = {start + (at >> ARKZ_SLOT_BITS) for _, at in builder.build().entries_in("")}
    own, depth = [], 0
    for section in sections[:-1]:
        if section.type == ARKZ_HEADER and section.start != start + _LEAD:
            depth += 1
        if listed is not None and section.type == ARKZ_BLOCK:
            if section.start in listed:
                own.append(section)
        elif not depth and section.type != ARKZ_END:
            own.append(section)
        if depth and section.type == ARKZ_END:
            depth -= 1
    return [*own, sections[-1]]


def own_sections(stream: ByteStream) -> list[ArkzSection]:
    """Return the sections with a sound head and table that are the file's own, in order."""
    found = list(_search(stream))
    headers = {section.start for section, _ in found if section.type == ARKZ_HEADER}
    own: list[ArkzSection] = []  # from the file's end backwards
    next_segment = stream.size  # None where what follows continues an earlier segment
    while found:
        section, enclosed = found.pop()
        start = _segment_start(stream, section, headers) if section.type == ARKZ_END else None
        if start is None:
            if not enclosed:
                own.append(section)
                next_segment = section.start - _LEAD if section.type == ARKZ_HEADER else None
            continue
        segment = [section]
        while found and found[-1].section.start >= start:
            section, enclosed = found.pop()
            segment.append(section)
        goes_on = next_segment is None or (enclosed and next_segment != segment[0].end)
        if not (goes_on and _is_inside_a_segment(found, start)):
            own += reversed(_own_in_segment(stream, start, segment[::-1]))
            next_segment = start
    return [one for one in own[::-1] if one.type != ARKZ_END or _section_at(stream, one.start)]


def _is_inside_a_segment(earlier: list[_Found], start: int) -> bool:
    """Whether a segment that began before `start` has not ended there."""
    if not earlier:
        return start > 0
    depth = 0
    for section, _ in reversed(earlier):
        if section.type == ARKZ_END:
            depth += 1
        elif section.type == ARKZ_HEADER:
            depth -= 1
        if depth < 0:
            return True
    return depth == 0 and earlier[-1].section.type != ARKZ_END
