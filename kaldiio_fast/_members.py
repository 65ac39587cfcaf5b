"""Works out which files, commands or streams a source names, and whether each is an scp."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from ._inputs import Input, Target, binary_side, open_input
from ._options import ReadOptions
from ._sequential import open_archive
from ._specifiers import is_specifier, parse_rspecifier
from .formats import ARK, format_of, open_reader
from .formats.ark import OBJECT_START
from .formats.base import Reader, bare_name

Sources: TypeAlias = "Target | list[Any] | tuple[Any, ...]"


class Member(NamedTuple):
    target: Target | Input
    is_script: bool | None  # None where only the contents can tell
    permissive: bool = False

    def open(self) -> Input:
        if isinstance(self.target, Input):
            return self.target
        if self.is_script:
            return open_input(self.target, take_over=True)
        return open_archive(binary_side(self.target), take_over=True)

    def holds_script(self, source: Input, options: ReadOptions) -> bool:
        """`source` is this member, opened and unpacked."""
        if self.is_script is not None:
            return self.is_script
        words = reversed(bare_name(source.path or "").split(".")[1:])
        named = next((word for word in words if word in ("scp", "ark")), None)
        if options.extra.get("format"):  # which is then that of the files in the scp
            return named == "scp"
        if format_of(source, options) is not ARK:
            return False
        return named == "scp" if named else _starts_with_location(source, options.kind or "")

    @property
    def is_file(self) -> bool:
        """Whether it can be opened more than once."""
        return os.path.isfile(str(self.target))

    @contextlib.contextmanager
    def reader(self, options: ReadOptions) -> Iterator[Reader | None]:
        """Yield a reader of the archive, or None for an scp."""
        with self.open().unpacked() as source:
            yield None if self.holds_script(source, options) else open_reader(source, options)


def _starts_with_location(source: Input, kind: str) -> bool:
    head = b""
    while len(head) < 1 << 16 and b"\0" not in head and b"\n" not in head.lstrip():
        longer = source.peek(len(head) + (1 if source.live else 1 << 12))
        if longer == head:
            break
        head = longer
    if kind.startswith("token") or b"\0" in head.lstrip().partition(b"\n")[0]:
        return False
    return bool(re.match(rb"\s*\S+[ \t]+(?!%s)\S" % OBJECT_START, head))


def _in_natural_order(path: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]


def _expand(target: Target) -> list[Target]:
    if not isinstance(target, (str, os.PathLike)):
        return [target]
    name = os.fspath(target)
    if name.rstrip().endswith("|") or not re.search(r"[*?[]", name) or os.path.exists(name):
        return [target]
    import glob
    from pathlib import Path

    os.close(os.open(os.devnull, os.O_RDONLY))  # glob takes a lack of descriptors for no match
    matches = sorted(glob.glob(name, recursive=True), key=_in_natural_order)
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "No file matches", name)
    return [Path(match) for match in matches]  # a name that was found is never a command


def members_of(sources: Sources) -> list[Member]:
    if isinstance(sources, (list, tuple)):
        return [member for source in sources for member in members_of(source)]
    if isinstance(sources, str) and is_specifier(sources) and not os.path.exists(sources):
        ark, scp, switches = parse_rspecifier(sources)
        targets = _expand(ark or scp or "")
        return [Member(target, scp is not None, "p" in switches) for target in targets]
    return [Member(target, None) for target in _expand(sources)]
