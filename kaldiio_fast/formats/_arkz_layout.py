"""The sections of a block archive that Python writes or reads. See docs/arkz-format.md."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core import crc32c, lz4_decode
from .._errors import FormatError

SIGNATURE = b"\x89ARKZ\r\n\x1a"
HEADER, BLOCK, INDEX, END = b"KZH1", b"KZB1", b"KZI1", b"KZE1"
SLOT_BITS = 8
HEAD_SIZE = 24
END_TABLE = struct.Struct("<QQQ")  # the segment's size, its records, where its index starts
END_SIZE = HEAD_SIZE + END_TABLE.size

_ENTRY_BYTES = 27


class IndexEntry(NamedTuple):
    key: bytes
    address: int  # counted from the segment's start
    kind: int
    type_code: int
    shape: tuple[int, ...]


def section(tag: bytes, table: bytes, payload_size: int = 0) -> bytes:
    head = struct.pack("<4sIQI", tag, len(table), payload_size, crc32c(table))
    return head + struct.pack("<I", crc32c(head)) + table


def index_section(entries: Sequence[IndexEntry]) -> bytes:
    import lz4.block

    keys, addresses, kinds, types, shapes = zip(*entries, strict=True)
    sizes = np.array([(*shape, 0, 0)[:2] for shape in shapes], "<i8")
    columns = [np.diff(addresses, prepend=0).astype("<i8"), sizes[:, 0], sizes[:, 1]]
    plain = b"".join(column.tobytes() for column in columns)
    plain += bytes(kinds) + bytes(types) + bytes(map(len, shapes)) + b"\n".join(keys)
    packed = lz4.block.compress(plain, "high_compression", compression=4, store_size=False)
    return section(INDEX, struct.pack("<II", len(entries), len(plain)) + packed)


def parse_index(table: bytes) -> tuple[list[str], list[int]]:
    """Return the keys, and their addresses within the segment."""
    count, size = struct.unpack_from("<II", table.ljust(8))
    plain = lz4_decode(table[8:], size) or b""
    keys = plain[_ENTRY_BYTES * count :].decode("utf-8", "surrogateescape").split("\n")
    if len(plain) != size or len(keys) != count or not all(keys):
        raise FormatError("the block archive's index is malformed")
    return keys, np.frombuffer(plain, "<i8", count).cumsum().tolist()
