"""The records that a conversion reads: from an index, or straight from the sources."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import TableReader
from ..formats.base import FileFormat
from ..storage.paths import is_file, resolve
from ..table.opening import expect_root, list_records, open_table
from ..table.prefetch import Prefetching, PrefetchIterator
from ..table.sources import Sources, TableSource, sources_of
from ..table.table import reader_behind
from ..values.options import ReadOptions
from .convert_keys import WantedKeys
from .convert_options import ConvertOptions
from .overwriting import files_in, input_files
from .rounding import PipedRounding, error_behind, inherited_error
from .usage import UsageError, as_usage_errors

_READ_AHEAD = 16 << 20


class Input:
    """Records that can be gone through once, or twice if they are in files or an index."""

    count: int | None = None

    def __init__(self, reading: ReadOptions, root: str | None, threads: int | None) -> None:
        self.reading = reading
        self._prefetching = Prefetching(reading, threads, _READ_AHEAD, root)

    def records(self, in_runs: bool) -> PrefetchIterator:
        """With `in_runs`, a value may be a StoredRun of short records, under its first key."""
        self._prefetching.in_runs = in_runs
        return self._start()

    def _start(self) -> PrefetchIterator:
        raise NotImplementedError

    def inherited_error(self) -> float:
        """How far the records were rounded already, as far as that is known before reading."""
        raise NotImplementedError

    def warn_of_error_beyond(self, recorded: float) -> None:
        """Called after reading, with what `inherited_error` gave."""


class IndexedInput(Input):
    """With `skipping`, a record that cannot be read is left out, with a warning."""

    def __init__(
        self,
        reader: TableReader,
        threads: int | None,
        skipping: bool,
        positions: NDArray[np.int64] | None = None,
    ) -> None:
        files: Any = reader.archives
        super().__init__(files.options, files.root, threads)
        self.reader, self._positions, self._skipping = reader, positions, skipping
        self.count = len(reader.index if positions is None else positions)

    def _start(self) -> PrefetchIterator:
        return self._prefetching.table(self.reader, self._positions, skipping=self._skipping)

    def inherited_error(self) -> float:
        return error_behind(self.reader)


class StreamedInput(Input):
    def __init__(
        self,
        sources: list[TableSource],
        reading: ReadOptions,
        root: str,
        threads: int | None,
        wanted: WantedKeys | None,
    ) -> None:
        super().__init__(reading, root, threads)
        self._sources, self._root, self._piped = sources, root, PipedRounding(sources)
        self._wanted = wanted

    def _start(self) -> PrefetchIterator:
        if self._wanted is None:
            return self._prefetching.sources(self._sources)
        self._prefetching.in_runs = False  # a run shows only its first key
        records = self._prefetching.sources(self._sources)
        return PrefetchIterator(self._wanted.among(records), records.close)

    def inherited_error(self) -> float:
        error = inherited_error(self._sources, self.reading, self._root)
        self.reading.on_reader = self._piped.note_reader
        return error

    def warn_of_error_beyond(self, recorded: float) -> None:
        self._piped.warn_beyond(recorded)


class NamedSources:
    """The sources as the caller gave them, which are read for a `target` format."""

    def __init__(self, sources: Sources, options: ConvertOptions, target: FileFormat) -> None:
        self._given, self._options, self._target = sources, options, target
        self.reading, self.root = options.for_reading(target), resolve(options.root)
        self.found = sources_of(sources)
        self.skipping = all(source.permissive for source in self.found)
        if options.root is not None:
            with as_usage_errors():
                expect_root(self.reading, options.root, self.found)
        self._indexed: TableReader | None = None
        if options.keys == "-" and "-" in [options.segments, *(s.target for s in self.found)]:
            raise UsageError(f"standard input cannot give both {options.spell('keys')} and records")
        self._wanted = None if options.keys is None else WantedKeys(options.keys)

    def index(self) -> TableReader:
        if (segments := self._options.segments) is None:
            table = list_records(self.found, self.reading, self.root)
        else:
            table = open_table(self._given, self.reading, self.root, segments)
        self._indexed = reader_behind(table)
        return self._wanted.part_of(self._indexed) if self._wanted else self._indexed

    def as_input(self, overwriting: bool, one_by_one: bool) -> Input:
        """Streams the records, or indexes them first where they must be counted or read twice."""
        options = self._options
        if not self._needs_index(overwriting, one_by_one):
            return StreamedInput(self.found, self.reading, self.root, options.threads, self._wanted)
        reader, (number, total) = self.index(), options.shard or (1, 1)
        first, end = (len(reader.index) * n // total for n in (number - 1, number))
        return IndexedInput(reader, options.threads, self.skipping, np.arange(first, end))

    def _needs_index(self, overwriting: bool, one_by_one: bool) -> bool:
        options = self._options
        in_files = all(is_file(source.target) for source in self.found)
        lists = list(filter(self._is_scp, self.found))
        if options.shard or options.segments is not None or (options.verify and not in_files):
            return True
        if self._wanted and (in_files or lists == self.found):  # the others need not be read
            return True
        if overwriting and lists:  # a target that they list is refused before any is written
            return True
        # Targets that are replaced one by one cannot wait to be found in a pipe's later lines.
        may_be_list = (s.is_scp is None and not is_file(s.target) for s in self.found)
        if overwriting and one_by_one and any(may_be_list):
            return True
        # An scp costs little to index, which gives the progress bar its total and finds max_error.
        only_lists = lists == self.found and not any(source.permissive for source in lists)
        return only_lists and (in_files or "max_error" in self._target.write_options)

    def _is_scp(self, source: TableSource) -> bool:
        if not is_file(source.target):
            return bool(source.is_scp)
        with source.reader(self.reading) as reader:
            return reader is None

    def files(self, companions: list[TableSource]) -> Iterator[Any]:
        """Yield every file that is read, as far as that is known by now."""
        yield from input_files([*self.found, *companions], self.reading, self.root)
        if self._indexed:
            yield from files_in(self._indexed.index, self.root)
        yield self._options.segments
        yield self._options.keys if isinstance(self._options.keys, str) else None
