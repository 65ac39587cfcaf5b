"""What the subcommands share: options for reading, messages, and care for existing files."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from .._core import PUBLIC_KINDS, split_location
from .._errors import FormatError
from .._inputs import script_of
from .._members import Member
from .._options import ReadOptions
from .._outputs import LineOutput
from .._specifiers import is_specifier, writing_targets
from .._staging import is_regular, staged_output
from .._table import absolute_root
from ..formats import FORMATS, gather_options
from ..formats.base import Reader, bare_name

T = TypeVar("T")


class UsageError(ValueError):
    pass


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False)  # a new flag must break no script

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def say(message: str) -> None:
    print("kaldiio-fast:", " ".join(message.splitlines()), file=sys.stderr)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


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


def format_options(arguments: argparse.Namespace, *, writing: bool = False) -> dict[str, Any]:
    """Return the flags given for reading, or those that can only be meant for `writing`."""
    return {
        name: value
        for found in FORMATS.values()
        for name in found.flags
        if (name in found.read_options) != writing
        and (value := getattr(arguments, name)) is not None
    }


def reading(arguments: argparse.Namespace, *, copying: bool = False) -> tuple[ReadOptions, str]:
    """Return the options and the root. For `copying`, records stay as they are stored."""
    extra = format_options(arguments) | {"format": arguments.source_format}
    dtype = getattr(arguments, "dtype", None)
    options = gather_options(arguments.kind, dtype, arguments.allow_pickle, extra, copying)
    return options, absolute_root(arguments.root)


@contextlib.contextmanager
def archive_reader(member: Member, options: ReadOptions) -> Iterator[Reader]:
    with member.reader(options) as reader:
        if reader is None:
            raise UsageError(f"{member.target} is an scp; name an archive")
        yield reader


@contextlib.contextmanager
def as_usage_errors() -> Iterator[None]:
    """For calls that check the user's choices, and may also meet bad data."""
    try:
        yield
    except FormatError:
        raise
    except (ValueError, TypeError) as error:
        raise UsageError(str(error)) from None


def _listed_files(member: Member, options: ReadOptions, root: str) -> dict[Path, bool]:
    """The files that an scp names, and whether by an offset. Reading it will report any damage."""
    paths: dict[str, bool] = {}
    with contextlib.suppress(FormatError, OSError), member.open().unpacked() as source:
        for _key, location in script_of(source) if member.holds_script(source, options) else ():
            path, offset, _ = split_location(location)
            paths[path] = offset >= 0
    return {Path(root, path): by_offset for path, by_offset in paths.items()}


def input_files(members: Iterable[Member], arguments: argparse.Namespace) -> Iterator[Any]:
    """Yield every file that reading these may open, as far as it can be known beforehand."""
    yield from (value for value in format_options(arguments).values() if isinstance(value, str))
    for member in members:
        yield from (member.target, split_location(str(member.target))[0])
        if member.is_file:
            yield from _listed_files(member, *reading(arguments))


def inherited_error(members: Iterable[Member], options: ReadOptions, root: str) -> float:
    """How far the sources say that they were rounded. A copy must not claim to be exact."""
    largest = 0.0
    for member in filter(lambda member: member.is_file, members):
        listed = _listed_files(member, options, root)
        archives = [Member(path, False) for path in listed if listed[path]]
        for archive in filter(lambda archive: archive.is_file, archives or [member]):
            with contextlib.suppress(FormatError, OSError), archive.reader(options) as reader:
                largest = max(largest, reader.recorded_error() if reader else 0)
    return largest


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


def outputs_of(target: str, suffix: str = "ark") -> tuple[str | None, str | None, bool]:
    """Return the archive, the scp and whether to write text. NAME.scp means NAME.ark too."""
    if target.endswith(".scp") and not is_specifier(target):
        return target.removesuffix("scp") + suffix, target, False
    ark, scp, text = writing_targets(target)
    return ark, scp, text or (ark == target and bare_name(target).endswith(".txt"))


@contextlib.contextmanager
def staged_lines(target: str) -> Iterator[LineOutput]:
    with staged_output(target) as output, contextlib.closing(LineOutput(output)) as lines:
        yield lines


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


def count_text(count: int) -> str:
    return f"{count:,} record{'s' * (count != 1)}"
