"""Keeps tables open for callers that come with a table's name at every lookup."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from .._core import KeyIndexBuilder, TableReader, split_location
from ..errors import FormatError, Problem, problem_of
from ..formats.ark import ArkReader
from ..formats.arkz import is_unfinished_arkz
from ..formats.detect import open_reader
from ..storage.paths import is_file, is_path, join, resolve
from ..storage.stamps import stamp_of
from ..values.options import ReadOptions
from .files import TableFiles
from .opening import open_table
from .sources import sources_of
from .table import Table, reader_behind

MOST_KEPT = 512


def _open_unfinished(path: str, root: str, error: FormatError) -> Table | None:
    """Index the whole records of an archive whose writer is still at work, or was killed."""
    builder, files = KeyIndexBuilder(), TableFiles(ReadOptions(), root)
    reader = open_reader(files.stream_over(path), files.options)
    unfinished = problem_of(error) is Problem.CUT_SHORT or is_unfinished_arkz(reader)
    if not (unfinished and isinstance(reader, ArkReader)):
        return None
    entries = []
    reader.stream.seek(0)
    with contextlib.suppress(FormatError):
        for entry in ArkReader.entries(reader):
            entries.append(entry)
    builder.add_entries(path, entries)
    builder.hash_keys()
    return Table(TableReader(builder.build(), files))


class _Opened:
    """A table, and the stamps that its files had just before they were read."""

    def __init__(self, name: str, root: str) -> None:
        targets = [source.target for source in sources_of(name)]
        if not all(map(is_path, targets)):
            raise ValueError(f"{name!r} must name files, and not a command or standard input")
        self._files = [resolve(str(target)) for target in targets]
        self._stamps = list(map(stamp_of, self._files))
        self.unfinished: FormatError | None = None
        try:
            self.table = open_table(name, ReadOptions(), root)
        except FormatError as error:
            table = _open_unfinished(self._files[0], root, error) if is_file(name) else None
            if table is None:
                raise
            self.table, self.unfinished = table, error.with_traceback(None)
        reader = reader_behind(self.table)
        self._index, self._root = reader.index, root
        paths = {join(root, path) for path in self._index.archives()}
        self._listed = {path: stamp_of(path) for path in paths if resolve(path) not in self._files}

    def is_current(self, key: str) -> bool:
        """Of the archives that an scp lists, only the key's is looked at."""
        if (position := self._index.find(key)) < 0:
            return False  # a glob may have gained a file
        if self._listed:
            path = join(self._root, split_location(self._index.location_at(position))[0])
            if path in self._listed and self._listed[path] != stamp_of(path):
                return False
        return self._stamps == list(map(stamp_of, self._files))


@functools.lru_cache(MOST_KEPT)
def _slot(name: str, root: str) -> list[_Opened]:
    """There is no lock for a fork to catch. A table that is dropped closes after its last read."""
    return []


def read_kept(name: str, key: str, rows: slice | None) -> Any:
    """Return `open(name).read(key, rows)`, opening the table again only if it has changed."""
    slot = _slot(name, root := resolve(None))
    if slot and (opened := slot[0]).is_current(key):
        with contextlib.suppress(FormatError):  # it may have changed since that was asked
            return opened.table.read(key, rows)
    slot[:] = [opened := _Opened(name, root)]
    if key in opened.table:
        return opened.table.read(key, rows)
    if opened.unfinished:
        raise FormatError(opened.unfinished.reason, name, key, opened.unfinished.offset)
    raise KeyError(f"{name} has no key {key!r}")
