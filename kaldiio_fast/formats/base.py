"""What a format provides. A module in this package defines one `FORMAT` from these."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._core import Part, outline_of
from .._encoding import Encoder
from .._errors import FormatError
from .._inputs import Input
from .._options import ReadOptions
from .._outputs import Output

Record: TypeAlias = tuple[str, Any]
Outline: TypeAlias = tuple[tuple[int, ...], np.dtype[Any], int | None]  # shape, dtype, rate

WHOLE_FILE = -1  # the address of the one object in a file that an scp names without an offset


class Reader:
    """One open file, used by one thread at a time. An address is the integer in an scp line."""

    def __init__(self, format: Format, source: Input, options: ReadOptions) -> None:
        self.format, self.source, self.options = format, source, options

    def entries(self) -> Iterator[tuple[str, int]]:
        """Yield each record's key and address in stored order, reading as little as possible."""
        raise NotImplementedError

    def read(self, address: int, part: Part) -> Any:
        raise NotImplementedError

    def records(self) -> Iterator[Record]:
        for key, address in self.entries():
            try:
                value = self.read(address, Part())
            except FormatError as error:
                raise error.locate(self.source.name, key) from None
            yield key, value

    def outline(self, address: int, part: Part) -> Outline:
        return outline_of(self.read(address, part))


class Writer:
    """Writes records to an output that someone else opens and closes."""

    def __init__(self, output: Output, encoder: Encoder, options: dict[str, Any]) -> None:
        self.output, self.encoder = output, encoder

    def write(self, key: bytes, value: Any) -> int:
        """Return the record's address. A FormatError must leave the file as it was."""
        raise NotImplementedError

    def flush(self) -> None:
        """Hand every record so far to the output."""

    def finish(self) -> None:
        """Write whatever makes the file complete."""

    def abandon(self) -> None:
        """Free what the writer holds, after `finish` or in its place."""


class Format(NamedTuple):
    name: str
    reader: type[Reader]
    writer: type[Writer] | None = None
    signatures: tuple[bytes, ...] = ()
    suffixes: tuple[str, ...] = ()
    native: bool = False  # the core reads it by itself, without the GIL
    appendable: bool = False
    read_options: tuple[str, ...] = ()
    write_options: tuple[str, ...] = ()
