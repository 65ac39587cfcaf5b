"""Kaldi's archive: a key, a space and an object, over and over."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from .._core import (
    ByteStream,
    KeyIndexBuilder,
    Part,
    RecordInfo,
    StoredRun,
    StreamReader,
    may_end_in_text,
)
from ..errors import FormatError
from ..storage.compression import unpacked
from ..storage.inputs import open_file
from ..values.options import ReadOptions
from .ark_search import BINARY_START, is_text_at, last_address, salvage_ark
from .base import FileFormat, Loss, Record, RecordReader, RecordWriter

_TEXT_START = rb"\[|rows=|<|;|[-+]?(?:[\d.]+(?:e\S+)?|inf|nan)(?:[\s;]|$)"
OBJECT_START = BINARY_START + b"|" + _TEXT_START


def looks_like_kaldis(head: bytes) -> bool:
    """Whether a file starts as an archive does, or as one object without a key."""
    keyed = rb"\s*[!-~\x80-\xff]+[ \t]+(?:%s)" % OBJECT_START
    alone = rb"\0B(?:[FD][MV] |CM[23]? |SM |\x04.{4}\x04)|\s*\[\s(?!\0)|RIFF"
    return bool(re.match(keyed + b"|" + alone, head, re.S))


class ArkReader(RecordReader):
    native, in_blocks = True, False

    def __init__(self, format: FileFormat, stream: ByteStream, options: ReadOptions) -> None:
        super().__init__(format, stream, options)
        self.core = StreamReader(stream, options, self.in_blocks)

    def records(self) -> Iterator[Record]:
        return self.core

    def entries(self) -> Iterator[tuple[str, int]]:
        return self.core.entries()

    def add_entries(self, builder: KeyIndexBuilder, path: str) -> None:
        self.core.add_entries(builder, path)

    def read(self, address: int, part: Part) -> Any:
        return self.core.read(address, part)

    def describe(self, address: int, part: Part) -> RecordInfo:
        return self.core.describe(address, part)

    def check_finished(self) -> None:
        last_address(self.stream, self.options)

    def salvage(self) -> Iterator[Record | Loss]:
        if self.stream.size is None:
            return super().salvage()
        return salvage_ark(self.stream, self.options)


class ArkWriter(RecordWriter):
    # Kaldi writes four more bytes for an empty compressed matrix than it reads, and they would
    # spoil the next key. A copy keeps them only at the archive's end.
    _surplus = b""

    def start(self) -> None:
        # A last line of text with no end would swallow the next key. Only the last record can
        # tell, so it is sought, but only if the archive's end looks like text at all.
        tail = self.output.earlier_tail(64)
        if tail and may_end_in_text(self.output.earlier_head(), tail) and self._ends_in_text():
            if tail.endswith(b"\r") and b"\n" not in tail:
                reason = "its lines end in CR alone, and a new line's LF would join them into one"
                raise FormatError(f"{reason}; convert it first", self.output.name)
            self.output.write([b"\n"])

    def _ends_in_text(self) -> bool:
        with unpacked(open_file(self.output.path or "")) as stream:
            try:
                address = last_address(stream, ReadOptions(self.encoder.kind, self.encoder.endian))
            except ValueError:
                return True
            return is_text_at(stream, address)

    def write(self, key: bytes, value: Any) -> None:
        parts, _ = self.encoder.encode(value)
        first, self._surplus = parts[0], b""
        if len(first) == 25 and first[:5] == b"\0BCM " and first[13:] == bytes(12):
            parts, self._surplus = [first[:21]], bytes(4)
        self.output.resync()
        address = self.output.position + len(key) + 1
        whole = len(parts) == 1 and len(first) < 1 << 14  # so copying it costs less than a write
        try:
            self.output.write([key + b" " + parts[0]] if whole else [key + b" ", *parts])
            self.listed(key, address)
        except BaseException:
            self.output.failed = True  # the scp may lack a record that the archive has
            raise

    def write_run(self, run: StoredRun) -> int:
        """Return where the records start."""
        offset, self._surplus = self.output.position, b""
        self.output.write([run.data])
        return offset

    def finish(self) -> None:
        if self._surplus:
            self.output.write([self._surplus])


FORMAT = FileFormat("ark", ArkReader, ArkWriter, suffixes=(".ark",), appendable=True)
