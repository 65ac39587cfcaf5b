"""What the subcommands share: options for reading, messages, and care for existing files."""

from __future__ import annotations

import argparse
import fractions
import io
import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NoReturn, TypeVar

import numpy as np

from .._core import PUBLIC_KINDS, TableReader, encode_key, is_audio
from ..errors import FormatError, as_usage_errors, count_text, without_secrets
from ..formats.base import Record
from ..formats.detect import FORMATS
from ..importing import load
from ..options import FORMAT_OPTIONS, read_options
from ..table.opening import Sources
from ..table.prefetch import MAX_BYTES, ReadAhead
from ..table.survey import Numbers
from ..threads import ClosableIterator

T = TypeVar("T")
ANY_SOURCE = "an scp, archive, glob or rspecifier"
# The flags of particular formats: the type, its placeholder, and the help.
FORMAT_FLAGS: dict[str, tuple[Callable[[str], Any], str, str]] = {
    "htk_period": (int, "N", "HTK: the frame period in units of 100 ns; default 100000"),
    "htk_kind": (int, "N", "HTK: the parameter kind with its flags; default 9, USER"),
    "key_list": (str, "FILE", "PFile: the sentences' keys, each the first word of a line"),
    "dim": (int, "D", "TFRecord: the values a frame, for files that store no shape"),
    "compression": (str, "HOW", "TFRecord: write gzip or zlib, whatever the suffix"),
    "key_feature": (str, "NAME", "TFRecord: default uttid"),
    "frames_feature": (str, "NAME", "TFRecord: default frames"),
    "transcript_feature": (str, "NAME", "TFRecord: default transcript"),
    "shape_feature": (str, "NAME", "TFRecord: default frames_shape"),
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False)  # a new flag must break no script

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def say(message: str) -> None:
    print("kaldiio-fast:", " ".join(without_secrets(message).splitlines()), file=sys.stderr)


def reason_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def number_in(text: str) -> float | None:
    """Return the finite number that a decimal or a fraction such as 1/64 spells."""
    try:
        return float(fractions.Fraction(text))
    except (ValueError, ArithmeticError):
        return None


def key_argument(text: str) -> str:
    """A key's bytes are UTF-8, whatever the locale took them for."""
    return os.fsencode(text).decode("utf-8", "surrogateescape")


def add_reading_arguments(parser: argparse.ArgumentParser, *, writing: bool = False) -> None:
    add = parser.add_argument_group("reading, and particular formats").add_argument
    kinds = ", ".join(PUBLIC_KINDS)
    add("--kind", choices=PUBLIC_KINDS, metavar="KIND", help=f"what the records are: {kinds}")
    add("--from", dest="source_format", choices=FORMATS, help="if neither bytes nor suffix tell")
    add("--root", metavar="DIR", help="the folder that relative paths in an scp start from")
    add("--allow-pickle", action="store_true", help="load pickles, which can run any code")
    for name, (parse, placeholder, text) in FORMAT_FLAGS.items():
        if writing or FORMAT_OPTIONS[name].reading:
            add("--" + name.replace("_", "-"), type=parse, metavar=placeholder, help=text)


def sources_named(
    arguments: argparse.Namespace,
    names: list[str],
    *,
    bundled: bool = False,
    copying: bool = False,
    checked: bool = True,
) -> Sources:
    """Return these sources, to be read as the flags say. Unless `checked`, --root may be idle."""
    given = vars(arguments)
    known = "kind", "allow_pickle", "root", "dtype", "audio", *FORMAT_FLAGS
    chosen = {name: given[name] for name in known if given.get(name) is not None}
    with as_usage_errors():
        options = read_options(format=arguments.source_format, **chosen)
    options = options._replace(bundled=bundled, copying=copying, one_scale=False, as_flags=True)
    sources = Sources(names, options)
    if checked:
        sources.check_root()
    return sources


def can_index(sources: Sources) -> bool:
    """Whether their records can be read in any order without holding them in memory."""
    return all(source.is_named_as or source.can_reopen for source in sources)


def reads_stdin(sources: Sources) -> bool:
    return any(str(source) in ("-", "/dev/stdin") for source in sources)


def records_in(sources: Sources) -> ClosableIterator[Record]:
    """Return all their records, in order."""
    return ReadAhead(None, MAX_BYTES // 4).sources(sources)


def records_at(reader: TableReader, positions: Numbers) -> ClosableIterator[Record]:
    return ReadAhead(None, MAX_BYTES // 4).table(reader, positions)


def records_of_keys(sources: Sources, keys: list[str]) -> Iterable[Record]:
    """Return these keys' records. Of a repeated key, the last one counts, as in a lookup."""

    def require_all(present: Container[str]) -> None:
        for key in keys:
            if key not in present:
                raise FormatError("there is no such key", str(sources), key)

    if can_index(sources):
        reader = sources.indexed()
        require_all(reader.index)
        return records_at(reader, np.fromiter(map(reader.index.find, keys), np.int64))
    wanted = set(keys)
    found = {key: value for key, value in records_in(sources) if key in wanted}
    require_all(found)
    return [(key, found[key]) for key in keys]


def with_progress(
    items: Iterable[T], total: int | None = None, *, printing: bool = False
) -> Iterator[T]:
    """Show a progress bar on a terminal, but not among the lines that a command is `printing`."""
    if not sys.stderr.isatty() or (printing and sys.stdout.isatty()):
        return iter(items)
    shown: Iterable[T] = load("tqdm").tqdm(items, total=total, unit=" records", leave=False)
    return iter(shown)


def listable(key: str) -> str:
    """Return a key, or refuse one that would break the line that it is put on."""
    encode_key(key)
    return key


def write_lines(output: Any, lines: Iterable[str]) -> None:
    output.write(["".join(lines).encode("utf-8", "surrogateescape")])


def mend_standard_streams() -> None:
    """Reopen closed standard streams, so that no file gets their numbers.

    Using standard input or output then fails, and standard error takes anything.
    """
    if sys.stdin is None:
        sys.stdin = os.fdopen(os.open(os.devnull, os.O_WRONLY))
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    # Unbuffered text, as with PYTHONUNBUFFERED, drops whatever one write does not take.
    if sys.stdout is sys.__stdout__ and isinstance(getattr(sys.stdout, "buffer", None), io.FileIO):
        sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False)


def point_at_nothing(fd: int) -> None:
    """Make whatever is still written to a descriptor vanish."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), fd, inheritable=False)


def shape_text(shape: Iterable[object]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


def summary(value: Any) -> str:
    """Describe a value by its type and its shape."""
    if is_audio(value):
        rate, samples = value
        channels = count_text(samples.shape[1] if samples.ndim > 1 else 1, "channel")
        seconds = f"{len(samples) / rate:,.3f} s, " if rate else ""
        return f"audio, {seconds}{rate} Hz, {channels}, {summary(samples)}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name} {shape_text(value.shape)}"
    if not isinstance(value, list):
        return "token" if isinstance(value, str) else type(value).__name__
    if value and all(isinstance(item, str) for item in value):
        return count_text(len(value), "token")
    if value and all(isinstance(item, list) for item in value):
        is_posterior = any(isinstance(row[0], tuple) for row in value if row)
        rows = count_text(len(value), "frame" if is_posterior else "list")
        return f"posterior, {rows}" if is_posterior else rows
    return count_text(len(value), "item")
