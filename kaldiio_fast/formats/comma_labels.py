"""Label lines of the form "key,id id id". Read only on request, as Kaldi's keys may hold commas."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._core import Part, Script, Source
from .._errors import FormatError
from .._options import ReadOptions
from .base import Format, Reader

_INTEGERS = ReadOptions("int-vector")


class CommaLabelsReader(Reader):
    def entries(self) -> Iterator[tuple[str, int]]:
        script = Script(self.source, ",", True)
        for key, _ in script:
            yield key, script.offset

    def records(self) -> Iterator[tuple[str, Any]]:
        script = Script(self.source, ",", True)
        for key, labels in script:
            try:
                yield key, self._parse(labels)
            except FormatError as error:
                raise FormatError(error.reason, self.source.name, key, line=script.line) from None

    def read(self, address: int, part: Part) -> Any:
        self.source.seek(max(address, 0))
        _, labels = next(Script(self.source, ",", True), (None, None))
        if labels is None:
            raise FormatError("the offset is at or past the end of the file")
        try:
            return part.cut(self._parse(labels), self.source.name, address)
        except FormatError as error:
            raise FormatError(error.reason, self.source.name, offset=address) from None

    @staticmethod
    def _parse(labels: str) -> Any:
        line = f" {labels.strip(chr(34))}\n".encode("utf-8", "surrogateescape")
        return Source(line, None).read_object(-1, None, _INTEGERS)


FORMAT = Format("comma-labels", CommaLabelsReader)
