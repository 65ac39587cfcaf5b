"""Label lines of the form "key,id id id". Read only on request, as Kaldi's keys may hold commas."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from .._core import Part, Script, Source
from .._errors import FormatError
from .._options import ReadOptions
from .base import WHOLE_FILE, Format, Reader

_INTEGERS = ReadOptions("int-vector")


class CommaLabelsReader(Reader):
    def _lines(self) -> Iterator[tuple[str, str, Script]]:
        """Spreadsheets add quotes, empty cells and rows, and may use a semicolon or a tab."""
        script = Script(self.source, ",", True)
        for start, rest in script:
            cells = [start, rest] if script.separated else re.split("[;\t]", start, maxsplit=1)
            key, labels = (cell.strip('",; \t') for cell in (cells[0], cells[-1]))
            if key == "sep=" or not (key or labels):
                continue
            if len(cells) < 2 or not key or " " in key:
                reason = "the line needs a key without spaces, a comma and the labels"
                raise FormatError(reason, self.source.name, key, line=script.line)
            yield key, labels, script

    def entries(self) -> Iterator[tuple[str, int]]:
        return ((key, script.offset) for key, _, script in self._lines())

    def records(self) -> Iterator[tuple[str, Any]]:
        for key, labels, script in self._lines():
            try:
                yield key, self._parse(labels)
            except FormatError as error:
                raise FormatError(error.reason, self.source.name, key, line=script.line) from None

    def read(self, address: int, part: Part) -> Any:
        self.source.seek(max(address, 0))
        try:
            for _, labels, _ in self._lines():
                return part.cut(self._parse(labels), self.source.name, address)
        except FormatError as error:
            raise FormatError(error.reason, self.source.name, offset=address) from None
        raise FormatError("the offset is at or past the end of the file")

    @staticmethod
    def _parse(labels: str) -> Any:
        line = f" {labels}\n".encode("utf-8", "surrogateescape")
        return Source(line, None).read_object(WHOLE_FILE, None, _INTEGERS)


FORMAT = Format("comma-labels", CommaLabelsReader)
