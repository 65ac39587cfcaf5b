"""What the subcommands share: options for reading, messages, and care for existing files."""

from __future__ import annotations

import argparse
import contextlib
import fractions
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, TypeVar

from .._core import PUBLIC_KINDS, split_location
from ..errors import without_secrets
from ..formats.base import RecordReader
from ..formats.registry import FORMATS
from ..storage.outputs import LineOutput, staged_output
from ..storage.paths import facts_of, resolve
from ..storage.specifiers import is_specifier
from ..table.sources import TableSource, sources_of
from ..values.options import FormatOptions, ReadOptions
from ..values.unused import Unused
from ..writing import progress
from ..writing.convert_options import FORMAT_OPTIONS
from ..writing.overwriting import check_targets, input_files, watch_pipes
from ..writing.usage import UsageError

T = TypeVar("T")
ANY_SOURCE = "an scp, archive, glob or rspecifier"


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
    for found in FORMATS.values():
        for name, (parse, placeholder, text) in found.flags.items():
            if writing or name in found.read_options:
                add("--" + name.replace("_", "-"), type=parse, metavar=placeholder, help=text)


def is_location(name: str) -> bool:
    """Whether it has an offset or a range, as on an scp's line."""
    _, address, part = split_location(name)
    has_range = bool(part) and ":" in name.rpartition("[")[2]  # feats.[12] is a glob
    return (address >= 0 or has_range) and not is_specifier(name) and not facts_of(name)


def reading(arguments: argparse.Namespace, **how: Any) -> tuple[ReadOptions, str]:
    """Return the options and the root."""
    given = vars(arguments)
    chosen = {name: given[name] for name in FORMAT_OPTIONS if name in given}
    formats = FormatOptions(arguments.source_format, **chosen)
    options = ReadOptions(
        arguments.kind,
        allow_pickle=arguments.allow_pickle,
        formats=formats,
        unused=given.get("unused"),
        **how,
    )
    if "unused" not in given:  # one serves the whole run, so that each flag is warned of once
        arguments.unused = options.unused = Unused(options.unused.names, flags=True)
        if arguments.root is not None:
            names = given.get("sources") or [arguments.source]
            sources = sources_of([name for name in names if not is_location(name)])
            options.unused.expect_scp(source.target for source in sources)
    return options, resolve(arguments.root)


@contextlib.contextmanager
def archive_reader(source: TableSource, options: ReadOptions) -> Iterator[RecordReader]:
    with source.reader(options) as reader:
        if reader is None:
            raise UsageError(f"{source.target} is an scp; name an archive")
        yield reader


def check_outputs(
    targets: list[Any], sources: list[TableSource], options: ReadOptions, root: str, force: bool
) -> None:
    check_targets(targets, input_files(sources, options, root), force)
    watch_pipes(targets, sources, options, root)


def with_progress(
    items: Iterable[T], total: int | None = None, *, printing: bool = False
) -> Iterator[T]:
    """No bar is drawn among the lines that a command is `printing` to the terminal."""
    shown = sys.stderr.isatty() and not (printing and sys.stdout.isatty())
    return progress.with_progress(items, shown, total)


@contextlib.contextmanager
def staged_lines(target: str) -> Iterator[LineOutput]:
    with staged_output(target) as output, contextlib.closing(LineOutput(output)) as lines:
        yield lines


def shape_text(shape: Iterable[object]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"
