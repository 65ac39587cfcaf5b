"""What a format provides. A module in this package defines one `FORMAT` from these."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .._core import ByteStream, KeyIndexBuilder, Part, RecordInfo, info_of
from ..errors import FormatError, located, without_secrets
from ..values.encoder import Encoder
from ..values.options import FormatOptions, ReadOptions
from .write_effects import UnusedInWriting

if TYPE_CHECKING:
    from ..storage.outputs import Output

Record: TypeAlias = tuple[str, Any]

WHOLE_FILE = -1  # the address of the one object in a file that an scp names without an offset


def bare_name(path: str) -> str:
    """The file's name without .gz and the like, or a shard number such as -00001-of-00010."""
    name = os.path.basename(without_secrets(path))
    return re.sub(r"(\.gz|\.bz2|\.zlib|-\d+-of-\d+)+$", "", name)


def names_list(path: str) -> bool:
    return bare_name(path).endswith((".scp", ".scpx"))


def bytes_at(stream: ByteStream, offset: int, count: int) -> bytes:
    stream.seek(offset)
    return stream.peek(count)


class Bundle(NamedTuple):
    """A value with what a format stores beside it, such as {"labels": ...}.

    Readers give these only where the option `bundled` is set.
    """

    value: Any
    companions: dict[str, Any]

    @classmethod
    def of(cls, value: Any) -> Bundle:
        return value if isinstance(value, cls) else cls(value, {})


class Described(NamedTuple):
    """A value with the writing options that would keep what its file says of it.

    Readers give these only where the option `described` is set.
    """

    value: Any
    options: dict[str, Any]


class Loss(NamedTuple):
    """What salvaging could not get back."""

    description: str


class Signature(NamedTuple):
    """Bytes that a file has at an offset. `confirm` gets its first bytes and its path."""

    signature: bytes
    at: int = 0
    confirm: Callable[[bytes, str], bool] | None = None
    wait_for: int = 0  # how much of a pipe `confirm` needs


class WriteOptions(NamedTuple):
    encoder: Encoder
    formats: FormatOptions = FormatOptions()
    threads: int = 1
    inherited_error: float = 0  # how far the floats were rounded before they got here
    # What the source of the record at hand says, for the format options that were not given.
    inherited: Mapping[str, Any] = MappingProxyType({})
    unused: UnusedInWriting | None = None

    def watch(self) -> UnusedInWriting:
        return self.unused or UnusedInWriting(self.encoder, self.formats)


class RecordReader:
    """One open file, used by one thread at a time. An address is the integer in an scp line."""

    native = False  # whether a table's workers read this format by themselves, without the GIL

    def __init__(self, format: FileFormat, stream: ByteStream, options: ReadOptions) -> None:
        self.format, self.stream, self.options = format, stream, options
        options.note_reader(self)

    @property
    def stem(self) -> str:
        """What names the records of a format that stores no keys."""
        name = bare_name(self.stream.path or "input")
        known = [suffix for suffix in self.format.suffixes if name.lower().endswith(suffix)]
        return name[: -len(known[0])] if known else os.path.splitext(name)[0]

    def entries(self) -> Iterator[tuple[str, int]]:
        """Yield each record's key and address in stored order, reading as little as possible."""
        raise NotImplementedError

    def add_entries(self, builder: KeyIndexBuilder, path: str) -> None:
        builder.add_entries(path, self.entries())

    def read(self, address: int, part: Part) -> Any:
        raise NotImplementedError

    def records(self) -> Iterator[Record]:
        for key, address in self.entries():
            try:
                value = self.read(address, Part())
            except FormatError as error:
                raise located(error, self.stream.name, key, address) from None
            yield key, value

    def describe(self, address: int, part: Part) -> RecordInfo:
        return info_of(Bundle.of(self.read(address, part)).value)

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


class RecordWriter:
    """Writes records to an output that someone else opens and closes.

    It calls `listed` with each record's key and address, in order, once its bytes are out.
    """

    def __init__(
        self, output: Output, options: WriteOptions, listed: Callable[[bytes, int], None]
    ) -> None:
        self.output, self.options, self.listed = output, options, listed
        self.encoder, self.formats = options.encoder, options.formats
        if inherited := options.inherited:
            left_out = inherited.keys() - self.formats.given()
            self.formats = self.formats._replace(**{name: inherited[name] for name in left_out})
        self.start()

    def start(self) -> None:
        """Check the options, and write whatever comes first."""

    def write(self, key: bytes, value: Any) -> None:
        """A FormatError must leave the file as it was."""
        raise NotImplementedError

    def list_written(self, key: bytes, address: int) -> None:
        try:
            self.listed(key, address)
        except BaseException:
            self.output.failed = True  # the scp may lack a record that the archive has
            raise

    def flush(self) -> None:
        """Hand every record so far to the output."""

    def finish(self) -> None:
        """Write whatever makes the file complete."""

    def abandon(self) -> None:
        """Free what the writer holds, after `finish` or in its place."""


class FileFormat(NamedTuple):
    name: str
    reader: type[RecordReader]
    writer: type[RecordWriter] | None = None
    signatures: tuple[Signature, ...] = ()
    suffixes: tuple[str, ...] = ()
    appendable: bool = False
    companions: tuple[str, ...] = ()  # what the writer takes in a Bundle
    keeps_keys: bool = True
    one_record: bool = False  # a table is then many files, which an scp or a glob names
    read_options: tuple[str, ...] = ()
    write_options: tuple[str, ...] = ()
    # Those of the options that the command line offers: the type, its placeholder, and the help.
    flags: Mapping[str, tuple[Callable[[str], Any], str, str]] = MappingProxyType({})
