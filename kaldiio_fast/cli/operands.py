"""What an argument names: a table in files, a table in a pipe, or one value without a key."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np

from .._core import TableReader, split_location
from ..errors import FormatError, without_secrets
from ..formats.base import Record
from ..formats.detect import format_of, is_keyless
from ..storage.paths import is_file
from ..table.ahead import Numbers
from ..table.locations import open_place, read_keyless, read_once
from ..table.opening import list_records, open_table
from ..table.prefetch import MAX_BYTES, Prefetching, PrefetchIterator
from ..table.sources import TableSource, sources_of
from ..table.table import Table, reader_behind
from ..values.options import ReadOptions
from ..writing.overwriting import files_in, input_files, watch_pipes
from .common import is_location


class Operand(contextlib.ExitStack):
    """Leaving its `with` block closes all that it opened."""

    def __init__(self, names: list[str], options: ReadOptions, root: str) -> None:
        super().__init__()
        self.name = without_secrets(" ".join(names))
        self._names, self._options, self._root = names, options, root
        self._is_location = len(names) == 1 and is_location(names[0])
        self._named = [TableSource(names[0], None)] if self._is_location else sources_of(names)
        self._sources = self._named  # with a pipe that is open already in place of its name
        self._indexed: TableReader | None = None
        self.is_one_record = False  # as an .npy file is. `lone_value` finds that out

    def lone_value(self) -> list[Any]:
        """Return the value of a location or a keyless file, or nothing for a table. Ask once."""
        if self._is_location:
            self._options.unused.acted("root")
            path, address, part = split_location(self._names[0])
            stream = open_place(path, address, self._root)
            return [read_once(stream, address, part, self._options)]
        if len(self._sources) != 1 or (source := self._sources[0]).is_scp is not None:
            return []
        stream = self.enter_context(source.open())
        if is_keyless(stream, self._options):
            self._options.unused.note_source(source.target, stream.name, False)
            return [read_keyless(stream, self._options)]
        self.is_one_record = format_of(stream, self._options).one_record
        if not is_file(source.target):  # it cannot be opened again
            source.holds_scp(stream, self._options)
            self._sources = [source._replace(target=stream)]
        return []

    @property
    def has_index(self) -> bool:
        """Whether records can be read in any order without holding them in memory."""
        return all(source.is_scp or is_file(source.target) for source in self._named)

    @property
    def is_stdin(self) -> bool:
        return any(source.target in ("-", "/dev/stdin") for source in self._named)

    def by_position(self) -> TableReader:
        """Repeated keys are all kept."""
        return self._keep(list_records(self._sources, self._options, self._root))

    def by_key(self) -> TableReader:
        return self._keep(open_table(self._names, self._options, self._root))

    def _keep(self, table: Table) -> TableReader:
        self._indexed = reader_behind(self.enter_context(table))
        return self._indexed

    def records(self, positions: Numbers | None = None) -> PrefetchIterator:
        """`positions` are those of the index that was asked for."""
        ahead = Prefetching(self._options, None, MAX_BYTES // 4, self._root)
        if self._indexed:
            return self.enter_context(ahead.table(self._indexed, positions))
        return self.enter_context(ahead.sources(self._sources))

    def chosen(self, keys: list[str]) -> Iterable[Record]:
        """Return these keys' records. Of a repeated key, the last one counts, as in a lookup."""
        if self.has_index:
            index = self.by_key().index
            self._require(keys, index)
            return self.records(np.fromiter(map(index.find, keys), np.int64))
        wanted = set(keys)
        found = {key: value for key, value in self.records() if key in wanted}
        self._require(keys, found)
        return [(key, found[key]) for key in keys]

    def _require(self, keys: list[str], present: Container[str]) -> None:
        for key in keys:
            if key not in present:
                raise FormatError("there is no such key", self.name, key)

    def files(self) -> Iterator[Any]:
        """Yield every file that is read, as far as that is known by now."""
        yield from input_files(self._named, self._options, self._root)
        if self._indexed:
            yield from files_in(self._indexed.index, self._root)

    def watch_for(self, targets: list[str]) -> None:
        watch_pipes(targets, self._named, self._options, self._root)
