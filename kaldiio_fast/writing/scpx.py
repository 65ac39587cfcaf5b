"""Compiles lists and archives into an scpx, a bounded number of records at a time."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from .._core import (
    ByteStream,
    FillPool,
    KeyIndexBuilder,
    ListingJob,
    TableReader,
    sample_of_source,
    split_location,
)
from ..errors import FormatError, located
from ..formats.detect import format_of, open_reader
from ..formats.scpx import pack_archives
from ..storage.compression import compression_of
from ..storage.outputs import Output
from ..storage.paths import join, resolve
from ..storage.relative import RelativePaths
from ..storage.store import ListedFile
from ..storage.workers import Workers, thread_count
from ..table.files import TableFiles
from ..table.lists import ScpReader
from ..table.opening import list_records
from ..table.sources import TableSource
from ..table.table import reader_of
from ..values.options import ReadOptions
from .scpx_rows import ROWS_AT_ONCE, RowSpool


class ScpxCompiler:
    """Takes sources by `add_source` or `add_archives`. `finish` then writes to the output.

    Unless `strict`, a record that cannot be described is listed all the same.
    """

    def __init__(
        self, output: Output, options: ReadOptions, root: str, strict: bool = True
    ) -> None:
        self._output, self._options, self._root, self._strict = output, options, root, strict
        self._relative = RelativePaths(output.final_path or output.name)
        self._rows = RowSpool(output.path)
        self._archives: list[ListedFile] = []
        self._numbers: dict[str, int] = {}  # by the path that is stored
        self._final_names: dict[str, str] = {}
        self._sources: list[tuple[int, str]] = []  # where each ends

    def __enter__(self) -> ScpxCompiler:
        return self

    def __exit__(self, *_: object) -> None:
        self._rows.close()

    def add_source(self, source: TableSource) -> None:
        with source.open() as stream, contextlib.closing(self._new_files()) as files:
            is_scp = source.holds_scp(stream, self._options)
            if not is_scp and (stream.path is None or stream.live):
                raise ValueError(f"an scp cannot point into {stream.name}")
            if source.permissive:
                opened = source._replace(target=stream, is_scp=is_scp)
                with list_records([opened], self._options, self._root) as table:
                    self._add_records(reader_of(table), stream.name)
            elif is_scp:
                with ScpReader(stream, files, None, may_run=True) as scp:  # nothing is run
                    for reader, bad_line in scp.parts(ROWS_AT_ONCE):
                        if bad_line:
                            raise bad_line
                        self._add_records(reader, stream.name)
            else:
                for reader in self._parts_of_archive(stream, files):
                    self._add_records(reader, stream.name)
        self._sources.append((self._rows.summary.count, stream.name))

    def add_archives(
        self, archives: Iterable[tuple[str, str, Iterable[tuple[str, int]]]], name: str
    ) -> None:
        """Add one source. Each archive is where it lies now, its final name, and its entries."""
        for path, final_name, entries in archives:
            self._final_names[path := resolve(path)] = resolve(final_name)
            with contextlib.closing(self._new_files()) as files:
                for reader in self._parts(path, iter(entries), files):
                    self._add_records(reader, final_name)
        self._sources.append((self._rows.summary.count, name))

    def _new_files(self) -> TableFiles:
        return TableFiles(self._options, self._root)

    def _parts_of_archive(self, stream: ByteStream, files: TableFiles) -> Iterator[TableReader]:
        path, start = resolve(stream.path), stream.tell()
        (stream := files.stream_over(path, one_pass=True)).seek(start)
        reader = open_reader(stream, self._options)
        if reader.format.name != "arkz":
            yield from self._parts(path, reader.entries(), files)
            return
        files.indexed.add(path)  # its own index has the shapes, so no block is read
        reader.add_entries(builder := KeyIndexBuilder(), path)
        yield TableReader(builder.build(), files)

    @staticmethod
    def _parts(
        path: str, entries: Iterator[tuple[str, int]], files: TableFiles
    ) -> Iterator[TableReader]:
        while True:
            builder = KeyIndexBuilder()
            try:
                builder.add_entries(path, itertools.islice(entries, ROWS_AT_ONCE))
            except FormatError as error:
                raise located(error, path) from None
            if not len(builder):
                return
            yield TableReader(builder.build(), files)

    def _add_records(self, reader: TableReader | None, name: str) -> None:
        assert reader
        paths, pool = reader.index.archives(), FillPool()
        number_of = functools.cache(lambda number: self._number_of(paths[number], reader.archives))
        workers = Workers(pool, thread_count(None), reading=[reader])
        try:
            for first in range(0, len(reader.index), ROWS_AT_ONCE):
                count = min(ROWS_AT_ONCE, len(reader.index) - first)
                pool.submit(job := ListingJob(reader, first, count, self._strict))
                pool.wait(job)
                self._rows.add(*job.rows(number_of, self._relative_location))
        except FormatError as error:
            raise located(error, name) from None
        finally:
            workers.stop()

    def _number_of(self, path: str, files: Any) -> int:
        full = resolve(join(self._root, path))
        stored = self._relative(self._final_names.get(full, full))
        if stored not in self._numbers:
            with files.stream_over(path) as stream:
                source, size = stream.source, stream.size
                name = None if compression_of(stream) else format_of(stream, self._options).name
                sample = sample_of_source(stream)
                source.confirm()
            assert size is not None
            native = name if name in ("ark", "arkz") else None
            self._numbers[stored] = len(self._archives)
            self._archives.append(ListedFile(stored, size, source.modified, sample, native))
        return self._numbers[stored]

    def _relative_location(self, location: str) -> str:
        path = split_location(location)[0]
        return self._relative(join(self._root, path)) + location[len(path) :]

    def _source_of(self, position: int) -> int:
        return bisect.bisect_right([end for end, _ in self._sources], position)

    def _settle(self, repeats: list[list[int]]) -> None:
        """As `open` does."""
        for positions in repeats:
            first, last = self._source_of(positions[0]), self._source_of(positions[-1])
            if first != last:
                reason = f"the key is also in {self._sources[first][1]}"
                raise FormatError(reason, self._sources[last][1], self._rows.key_at(positions[0]))
        total, first = sum(len(positions) - 1 for positions in repeats), repeats[0][0]
        name = self._sources[self._source_of(first)][1]
        reason = f"{total} repeated key(s), the first being {self._rows.key_at(first)!r}"
        warnings.warn(f"{name}: {reason}; the last record of each is used", stacklevel=4)
        with contextlib.closing(self._rows) as rows:
            self._rows = rows.without(repeats)

    def finish(self) -> None:
        if repeats := self._rows.finish():
            self._settle(repeats)
        self._rows.write(self._output, pack_archives(self._archives))
