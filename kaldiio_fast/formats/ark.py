"""Kaldi's archive: a key, a space and an object, over and over."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._core import Hops, Part
from .base import Format, Outline, Reader, Record, Writer


class ArkReader(Reader):
    def records(self) -> Iterator[Record]:
        return self.source.records(self.options)

    def entries(self) -> Iterator[tuple[str, int]]:
        return Hops(self.source, self.options)

    def read(self, address: int, part: Part) -> Any:
        return self.source.read_object(address, part, self.options)

    def outline(self, address: int, part: Part) -> Outline:
        outline: Outline = self.source.read_object(address, part, self.options, True)
        return outline


class ArkWriter(Writer):
    def write(self, key: bytes, value: Any) -> None:
        parts, _ = self.encoder.encode(value)
        self.output.resync()
        address = self.output.position + len(key) + 1
        self.output.write([key + b" ", *parts])
        self.listed(key, address)


FORMAT = Format("ark", ArkReader, ArkWriter, suffixes=(".ark",), native=True, appendable=True)
