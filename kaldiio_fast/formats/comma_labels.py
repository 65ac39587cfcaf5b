"""Reads lines of the form "key,id id id", but only on request: Kaldi's keys may hold commas."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from .._core import ByteStream, ListLines, Part, StreamReader
from ..errors import FormatError
from ..values.decoder import plain_decoder
from .base import WHOLE_FILE, RecordReader

_INTEGERS = plain_decoder("int-vector")


class CommaLabelsReader(RecordReader):
    def _lines(self) -> Iterator[tuple[str, str, ListLines]]:
        """Yield each line's key and labels, with the lines, which tell its place.

        Spreadsheets add quotes, empty cells and rows, and may use a semicolon or a tab.
        """
        lines = ListLines(self.stream, ",", True)
        for start, rest in lines:
            cells = [start, rest] if lines.separated else re.split("[;\t]", start, maxsplit=1)
            key, labels = (cell.strip('",; \t') for cell in (cells[0], cells[-1]))
            if key == "sep=" or not (key or labels):
                continue
            if len(cells) < 2 or not key or " " in key:
                reason = "the line needs a key without spaces, a comma and the labels"
                raise FormatError(reason, self.stream.name, key, line=lines.line)
            yield key, labels, lines

    def entries(self) -> Iterator[tuple[str, int]]:
        return ((key, lines.offset) for key, _, lines in self._lines())

    def records(self) -> Iterator[tuple[str, Any]]:
        for key, labels, lines in self._lines():
            try:
                yield key, self._parse(labels)
            except FormatError as error:
                raise FormatError(error.reason, self.stream.name, key, line=lines.line) from None

    def read(self, address: int, part: Part) -> Any:
        self.stream.seek(max(address, 0))
        try:
            for _, labels, _ in self._lines():
                return part.cut(self._parse(labels), self.stream.name, address)
        except FormatError as error:
            raise FormatError(error.reason, self.stream.name, offset=address) from None
        raise FormatError("the offset is at or past the end of the file")

    @staticmethod
    def _parse(labels: str) -> Any:
        line = f" {labels}\n".encode("utf-8", "surrogateescape")
        return StreamReader(ByteStream(line), _INTEGERS).read(WHOLE_FILE)
