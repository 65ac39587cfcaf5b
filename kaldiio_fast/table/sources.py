"""Works out which files, commands or streams a source names, and whether each is an scp."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from .._core import ARKZ_SIGNATURE, ByteStream, split_location
from ..formats.base import RecordReader
from ..formats.detect import is_scp, open_reader
from ..formats.scpx import is_compiled
from ..storage.access import Access, current_access, using
from ..storage.compression import unpacked
from ..storage.inputs import open_archive, open_input
from ..storage.paths import FoundPath, Target, facts_of, file_of, is_path, join, store_for
from ..storage.specifiers import is_specifier, parse_rspecifier
from ..storage.urls import WEB, is_remote, same_origin
from ..storage.waiting import Task
from ..values.options import ReadOptions

Sources: TypeAlias = "Target | list[Any] | tuple[Any, ...]"
_OPENED_AHEAD = 32


class TableSource(NamedTuple):
    """One scp or archive."""

    target: Target | ByteStream
    is_scp: bool | None  # None where only the contents can tell
    permissive: bool = False

    def seen_from(self, folder: str) -> TableSource:
        """For a source that is opened later, when another folder may be current."""
        if not is_path(self.target):
            return self
        path = join(folder, name := str(self.target))
        if path == name or file_of(path) == file_of(name):
            return self
        return self._replace(target=path if isinstance(self.target, str) else FoundPath(path))

    def open_packed(self) -> ByteStream:
        """Open it without waiting for a pipe's first bytes."""
        if isinstance(self.target, ByteStream):
            return self.target
        return (open_input if self.is_scp else open_archive)(self.target, take_over=True)

    def open(self) -> ByteStream:
        return unpacked(self.open_packed())

    def holds_scp(self, stream: ByteStream, options: ReadOptions) -> bool:
        """`stream` is what `open` gave."""
        found = is_scp(stream, options) if self.is_scp is None else self.is_scp
        if found and stream.path is not None and not stream.live and is_compiled(stream):
            options.unused.note_compiled(self.target, stream.name)
            return True
        return options.unused.note_source(self.target, stream.name, found)

    def may_run_commands(self, stream: ByteStream) -> bool:
        """Only from a list that was named as one, and not merely guessed to be."""
        from_command = stream.path is None and stream.name.endswith("|")
        named = "scp" in os.path.basename(stream.name).lower() and not from_command
        return bool(self.is_scp) or named

    @contextlib.contextmanager
    def reader(self, options: ReadOptions) -> Iterator[RecordReader | None]:
        """Yield a reader of the archive, or None for an scp."""
        with self.open() as stream:
            yield None if self.holds_scp(stream, options) else open_reader(stream, options)


def _open_far(source: TableSource, access: Access) -> ByteStream:
    with using(access):
        stream = source.open()
    if stream.size and not stream.tell() and stream.starts_with(ARKZ_SIGNATURE):
        stream.seek(stream.size - 1)  # the range that this fetches has the index
        stream.peek(1)
        stream.seek(0)
    return stream


def opened_in_turn(sources: list[TableSource]) -> Iterator[tuple[TableSource, ByteStream]]:
    """Objects are opened a few ahead, side by side, since each opening waits for requests."""
    ahead: dict[int, Task[ByteStream]] = {}
    try:
        for number, source in enumerate(sources):
            stream = ahead.pop(number).result() if number in ahead else source.open()
            last = min(number + _OPENED_AHEAD, len(sources)) if is_remote(source.target) else 0
            for later in range(number + 1, last):
                # Only this bucket's, whose client exists by now: a task must import nothing.
                if later not in ahead and same_origin(source.target, sources[later].target):
                    opening = functools.partial(_open_far, sources[later], current_access())
                    ahead[later] = Task(opening)
            yield source, stream
    finally:
        for task in ahead.values():
            task.cancel()


def _in_natural_order(path: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]


def _expand(target: Target) -> list[Target]:
    if not isinstance(target, (str, os.PathLike)):
        return [target]
    name = os.fspath(target)
    if name.startswith(WEB):  # which cannot be listed, and where "?" starts a query
        return [target]
    if name.rstrip().endswith("|") or not re.search(r"[*?[]", name) or facts_of(name):
        return [target]
    if split_location(name)[1] >= 0:  # a location with a range, which opening will point out
        return [target]
    matches = sorted(store_for(name).glob(name), key=_in_natural_order)
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "No file matches", name)
    return [FoundPath(match) for match in matches]


def sources_of(sources: Sources) -> list[TableSource]:
    if isinstance(sources, (list, tuple)):
        return [found for source in sources for found in sources_of(source)]
    if isinstance(sources, str) and is_specifier(sources) and not facts_of(sources):
        ark, scp, switches = parse_rspecifier(sources)
        targets = _expand(ark or scp or "")
        return [TableSource(target, scp is not None, "p" in switches) for target in targets]
    return [TableSource(target, None) for target in _expand(sources)]
