"""Iterates a table while worker threads read ahead."""

from __future__ import annotations

import copy
import operator
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._core import (
    ByteStream,
    KeyIndexBuilder,
    Prefetcher,
    PythonPrefetcher,
    ScanPrefetcher,
    StreamReader,
    TablePrefetcher,
    TableReader,
)
from ..errors import FormatError
from ..formats.base import Record
from ..formats.detect import open_reader
from ..formats.registry import gather_options
from ..storage.compression import unpacked
from ..storage.paths import resolve
from ..values.options import ReadOptions
from .files import TableFiles
from .opening import add_scp, open_table
from .sequential import UNREADABLE, ending_archive, read_scp, warn_skipped
from .sources import Sources, TableSource, sources_of
from .table import positions_of, reader_of
from .workers import Workers, do_nothing, thread_count

MAX_BYTES = 64 << 20


class PrefetchIterator(Iterator[Record]):
    """Yields (key, value). Its threads end when it does, on `close()`, or when it is dropped."""

    def __init__(self, records: Generator[Record, None, None], stop: Callable[[], object]) -> None:
        self._records = records
        self._stop = stop  # a generator that never ran has no `finally` to stop the threads

    def __next__(self) -> Record:
        return next(self._records)

    def close(self) -> None:
        self._records.close()
        self._stop()

    def __enter__(self) -> PrefetchIterator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Prefetching:
    """Starts iterators with one set of choices."""

    def __init__(
        self, options: ReadOptions, threads: int | None, max_bytes: int, root: str | None = None
    ) -> None:
        if operator.index(max_bytes) < 0:
            raise ValueError(f"max_bytes must not be negative, but is {max_bytes}")
        self._options, self._root = options, root
        self._threads, self._max_bytes = thread_count(threads), min(max_bytes, sys.maxsize // 2)

    def table(
        self,
        reader: TableReader,
        positions: NDArray[np.int64] | None = None,
        then: Exception | None = None,
        closing: bool = False,
        skipping: bool = False,
    ) -> PrefetchIterator:
        """`then` is raised after the last record. `closing` closes the table at the end."""
        prefetcher = TablePrefetcher(reader, positions, self._max_bytes)
        workers = Workers(prefetcher, self._threads, release=[reader.archives.close] * closing)
        return PrefetchIterator(_drain(prefetcher, workers, then, skipping), workers.stop)

    def pairs(
        self, records: Iterator[Record], stream: ByteStream | None = None
    ) -> PrefetchIterator:
        prefetcher = PythonPrefetcher(records, self._max_bytes)
        return _serially(prefetcher, 1, stream, getattr(records, "close", do_nothing))

    def sources(self, sources: Sequence[TableSource]) -> PrefetchIterator:
        first = self.source(sources[0]) if sources else None
        if first and len(sources) == 1:
            return first

        def in_turn() -> Generator[Record, None, None]:
            for number, source in enumerate(sources):
                with first if first and not number else self.source(source) as run:
                    yield from run._records

        return PrefetchIterator(in_turn(), first.close if first else do_nothing)

    def source(self, source: TableSource) -> PrefetchIterator:
        stream = source.open_packed()
        if not stream.live and not source.permissive:
            return self._opened(source, stream)

        # Telling the format waits for a pipe's first bytes, so that is left to the first `next`.
        def later() -> Generator[Record, None, None]:
            ending = ending_archive(stream.name, source.permissive and not source.is_scp)
            with ending, stream, self._opened(source, stream) as run:
                yield from run._records

        return PrefetchIterator(later(), stream.close)

    def _opened(self, source: TableSource, stream: ByteStream) -> PrefetchIterator:
        stream = unpacked(stream)
        if source.holds_scp(stream, self._options):
            return self._scp(stream, source.permissive)
        reader = open_reader(stream, self._options)
        stream, records = reader.stream, reader.records()
        if not isinstance(records, StreamReader) or stream.source.lent:
            return self.pairs(records, stream)
        prefetcher = ScanPrefetcher(records, self._max_bytes)
        threads = self._threads if stream.size is not None else 1
        return _serially(prefetcher, threads, stream, prefetcher.release_stream)

    def _scp(self, stream: ByteStream, permissive: bool) -> PrefetchIterator:
        if stream.live:  # its lines may be slow to come
            return self.pairs(read_scp(stream, self._options, None, permissive, self._root), stream)
        builder, bad_line = KeyIndexBuilder(), None
        try:
            add_scp(builder, stream)
        except FormatError as error:
            bad_line = copy.copy(error)  # without the traceback, which holds this frame
        reader = TableReader(builder.build(), TableFiles(self._options, self._root))
        return self.table(reader, None, bad_line, closing=True, skipping=permissive)


def _serially(
    prefetcher: Prefetcher, threads: int, stream: ByteStream | None, release: Callable[[], object]
) -> PrefetchIterator:
    cancel, close = (stream.source.cancel, stream.close) if stream else (do_nothing, do_nothing)
    workers = Workers(prefetcher, threads, cancel, [release, close])
    return PrefetchIterator(_drain(prefetcher, workers, None, False), workers.stop)


def _drain(
    prefetcher: Prefetcher, workers: Workers, then: Exception | None, skipping: bool
) -> Generator[Record, None, None]:
    try:
        while True:
            try:
                yield from prefetcher
                break
            except UNREADABLE as error:
                if not skipping:
                    raise
                warn_skipped(error)
    finally:
        workers.stop()
    if then:
        raise copy.copy(then)  # raising what this frame holds would make a reference cycle


def prefetch(
    source: Sources | Mapping[str, Any],
    keys: Iterable[str] | None = None,
    threads: int | None = None,
    max_bytes: int = MAX_BYTES,
    *,
    kind: str | None = None,
    root: str | os.PathLike[str] | None = None,
    dtype: DTypeLike | None = None,
    allow_pickle: bool = False,
    **format_options: Any,
) -> PrefetchIterator:
    """Yield (key, value) in stored order, or that of `keys`, while threads read ahead.

    `source` is a table, or anything that `open` takes. At most `max_bytes` wait decoded, plus the
    one record that is due next. An error is raised at its record's turn.
    """
    if isinstance(keys, str):
        raise TypeError("keys is a list of keys, not one key")
    options = gather_options(kind, dtype, allow_pickle, format_options)
    prefetching = Prefetching(options, threads, max_bytes, resolve(root))
    if isinstance(source, Mapping):
        if kind or root or dtype is not None or allow_pickle or format_options:
            raise TypeError("an open table already has its options; give them when opening it")
        table = source
    elif keys is None:
        return prefetching.sources(sources_of(source))
    else:
        table = open_table(source, options, resolve(root))
    if (reader := reader_of(table)) is None:
        return prefetching.pairs((key, table[key]) for key in (table if keys is None else keys))
    positions, missing = (None, None) if keys is None else positions_of(reader.index, list(keys))
    return prefetching.table(reader, positions, missing, closing=table is not source)
