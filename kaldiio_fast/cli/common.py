"""What the subcommands share: options for reading, messages, and care for existing files."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, TypeVar

from .._core import KIND_NAMES
from .._members import Member
from .._options import ReadOptions
from .._outputs import LineOutput, Output
from .._specifiers import writing_targets
from .._staging import is_regular, stage
from .._table import absolute_root
from ..formats import FORMATS, open_reader
from ..formats.base import Format, Reader

T = TypeVar("T")
_KINDS = [kind for kind in KIND_NAMES if kind and kind.islower() and kind != "float-pairs"]


class UsageError(ValueError):
    pass


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def say(message: str) -> None:
    print("kaldiio-fast:", " ".join(message.splitlines()), file=sys.stderr)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading, and particular formats").add_argument
    add("--kind", choices=_KINDS, metavar="KIND", help=f"what the records are: {', '.join(_KINDS)}")
    add("--root", metavar="DIR", help="the folder that relative paths in an scp start from")
    add("--allow-pickle", action="store_true", help="load pickles, which can run any code")
    for name, flag in _format_flags().items():
        add("--" + name.replace("_", "-"), type=flag[0], metavar=flag[1], help=flag[2])


def _format_flags() -> dict[str, tuple[Any, str, str]]:
    return {name: flag for found in FORMATS.values() for name, flag in found.flags.items()}


def format_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name) for name in _format_flags()}
    return {name: value for name, value in given.items() if value is not None}


def reading(arguments: argparse.Namespace, *, copying: bool = False) -> tuple[ReadOptions, str]:
    """Return the options and the root. For `copying`, records stay as they are stored."""
    extra = format_options(arguments) | {"bundled": copying}
    dtype = getattr(arguments, "dtype", None)
    options = ReadOptions(arguments.kind, "<", dtype, arguments.allow_pickle, copying, extra)
    return options, absolute_root(arguments.root)


def reader_for_archive(member: Member, options: ReadOptions) -> Reader:
    source = member.open().unpacked()
    if member.holds_script(source, options):
        source.close()
        raise UsageError(f"{source.name} is an scp; name an archive")
    return open_reader(source, options)


def inherited_options(
    members: Iterable[Member], options: ReadOptions, to: Format
) -> dict[str, Any]:
    """A copy of rounded floats must not claim to be exact."""
    errors = [0.0]
    for member in members if "_inherited_error" in to.write_options else ():
        if os.path.isfile(str(member.target)):
            with member.open().unpacked() as source:
                if not member.holds_script(source, options):
                    errors.append(open_reader(source, options).recorded_error())
    return {"_inherited_error": max(errors)} if max(errors) else {}


def with_progress(items: Iterable[T], total: int | None = None) -> Iterator[T]:
    if not sys.stderr.isatty():
        yield from items
        return
    from tqdm import tqdm

    with tqdm(items, total=total, unit=" records", leave=False) as bar:
        yield from bar


def existing(targets: Iterable[str | None]) -> list[str]:
    return [t for t in targets if t is not None and is_regular(t) and os.path.exists(t)]


def check_targets(targets: Iterable[str | None], inputs: Iterable[Any], force: bool) -> None:
    """Refuse a target that is named twice, is an input, or exists while `force` is off."""
    files = [target for target in targets if target is not None and is_regular(target)]
    if len({os.path.realpath(file) for file in files}) < len(files):
        raise UsageError("two outputs have the same name")
    present = {_identity(target): target for target in existing(files)}
    for source in inputs if present else ():
        if target := present.get(_identity(source)):
            raise FileExistsError(f"{target} is also an input, so it is never overwritten")
    if present and not force:
        raise FileExistsError(f"{next(iter(present.values()))} exists; --force overwrites it")


def _identity(path: Any) -> tuple[int, int] | None:
    try:
        facts = os.stat(0 if path == "-" else path)
    except (OSError, TypeError, ValueError):
        return None
    return facts.st_dev, facts.st_ino


def outputs_of(target: str) -> tuple[str | None, str | None, bool]:
    """Return the archive, the scp and whether to write text, as a .txt suffix asks."""
    ark, scp, text = writing_targets(target)
    return ark, scp, text or (ark == target and target.endswith((".txt", ".txt.gz")))


@contextlib.contextmanager
def staged_output(target: str) -> Iterator[Output]:
    """Yield an output whose file appears only if the block succeeds."""
    staged = stage(target)
    try:
        with contextlib.closing(staged.output) as output:
            yield output
        staged.sync()
        staged.publish()
    finally:
        staged.discard()


@contextlib.contextmanager
def staged_lines(target: str) -> Iterator[Any]:
    with staged_output(target) as output, contextlib.closing(LineOutput(output)) as lines:
        yield lines.stream


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


def count_text(count: int) -> str:
    return f"{count:,} record{'s' * (count != 1)}"
