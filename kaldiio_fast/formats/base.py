"""What a format provides. A module in this package defines one `FORMAT` from these."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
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


def bare_name(path: str) -> str:
    """The file's name without .gz and the like, or a shard number such as -00001-of-00010."""
    return re.sub(r"(\.gz|\.bz2|\.zlib|-\d+-of-\d+)+$", "", os.path.basename(path))


class Bundle(NamedTuple):
    """A value with what a format stores beside it, such as {"labels": ...}.

    Readers give these only where the option `bundled` is set.
    """

    value: Any
    companions: dict[str, Any]

    @classmethod
    def of(cls, value: Any) -> Bundle:
        return value if isinstance(value, cls) else cls(value, {})


class Loss(NamedTuple):
    """What salvaging could not get back."""

    description: str


class Reader:
    """One open file, used by one thread at a time. An address is the integer in an scp line."""

    def __init__(self, format: Format, source: Input, options: ReadOptions) -> None:
        self.format, self.source, self.options = format, source, options

    @property
    def stem(self) -> str:
        """What names the records of a format that stores no keys."""
        name = bare_name(self.source.path or "input")
        known = [suffix for suffix in self.format.suffixes if name.lower().endswith(suffix)]
        return name[: -len(known[0])] if known else os.path.splitext(name)[0]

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
                raise error._locate(self.source.name, key, address) from None
            yield key, value

    def outline(self, address: int, part: Part) -> Outline:
        value = self.read(address, part)
        return outline_of(Bundle.of(value).value)

    def facts(self) -> dict[str, Any]:
        """Return what the file says of itself."""
        return {}

    def recorded_error(self) -> float:
        """Return how far the file says that its floats may be from the originals."""
        return 0

    def check_finished(self) -> None:
        """Raise unless the file ends as a complete one does, so that it can be appended to."""
        for _ in self.entries():
            pass

    def salvage(self) -> Iterator[Record | Loss]:
        try:
            yield from self.records()
        except FormatError as error:
            yield Loss(f"everything from here on: {error}")


class Writer:
    """Writes records to an output that someone else opens and closes.

    It calls `listed` with each record's key and address, in order, once its bytes are out.
    """

    def __init__(
        self,
        output: Output,
        encoder: Encoder,
        options: dict[str, Any],
        listed: Callable[[bytes, int], None],
    ) -> None:
        self.output, self.encoder, self.options, self.listed = output, encoder, options, listed
        self.start()

    def start(self) -> None:
        """Check the options, and write whatever comes first."""

    def write(self, key: bytes, value: Any) -> None:
        """A FormatError must leave the file as it was."""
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
    recognises: Callable[[Input], bool] | None = None  # where no signature tells
    native: bool = False  # the core reads it by itself, without the GIL
    appendable: bool = False
    companions: tuple[str, ...] = ()  # what the writer takes in a Bundle
    keeps_keys: bool = True
    one_record: bool = False  # a table is then many files, which an scp or a glob names
    read_options: tuple[str, ...] = ()
    write_options: tuple[str, ...] = ()
    # Those of the options that the command line offers: the type, its placeholder, and the help.
    flags: Mapping[str, tuple[Callable[[str], Any], str, str]] = MappingProxyType({})
