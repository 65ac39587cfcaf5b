"""Iterates a table while worker threads read ahead."""

from __future__ import annotations

import itertools
import operator
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._core import (
    ByteStream,
    Prefetcher,
    PythonPrefetcher,
    ScanPrefetcher,
    StreamReader,
    TablePrefetcher,
    TableReader,
)
from ..formats.base import Record
from ..formats.detect import open_reader
from ..formats.registry import gather_options
from ..storage.access import access_for, current_access, using
from ..storage.compression import unpacked
from ..storage.paths import LOCAL, Target, is_path, resolve, store_for
from ..storage.workers import Workers, do_nothing, thread_count
from ..values.options import ReadOptions
from .caching import warn_of_idle_cache
from .files import TableFiles
from .iterators import SharedIterator
from .lists import ScpReader
from .opening import expect_root, open_table
from .sequential import all_records, ending_archive, read_scp, records_of
from .sources import Sources, TableSource, sources_of
from .table import positions_of, reader_of

MAX_BYTES = 64 << 20
_FILES_AT_ONCE = 1024


class PrefetchIterator(SharedIterator[Record]):
    """Yields (key, value). Its threads end when it does, on `close()`, or when it is dropped.

    A thread that is waiting for a record when another closes it gets a ValueError.
    """


class _Relay:
    """Passes a stop on to whichever of several iterators is being read."""

    def __init__(self, first_stop: Callable[[], object]) -> None:
        self._stop, self._stopped = first_stop, False

    def stop(self) -> None:
        self._stopped = True
        self._stop()

    def hand_to(self, records: PrefetchIterator) -> PrefetchIterator:
        self._stop = records.stop
        if self._stopped:
            records.stop()
        return records


class Prefetching:
    """Starts iterators with one set of choices."""

    in_runs = False  # short records that are being copied may come as a StoredRun

    def __init__(
        self, options: ReadOptions, threads: int | None, max_bytes: int, root: str | None = None
    ) -> None:
        if operator.index(max_bytes) < 0:
            raise ValueError(f"max_bytes must not be negative, but is {max_bytes}")
        self._options, self._root, self._access = options, root, current_access()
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
        prefetcher.in_runs, warn = self.in_runs, self._options.unused.hold()
        release = [reader.archives.close] * closing
        workers = Workers(prefetcher, self._threads, release=release, reading=[reader])
        return PrefetchIterator(_drain(prefetcher, workers, then, skipping, warn), workers.stop)

    def pairs(
        self, records: Iterator[Record], stream: ByteStream | None = None
    ) -> PrefetchIterator:
        prefetcher = PythonPrefetcher(records, self._max_bytes)
        close = getattr(records, "close", do_nothing)
        return _serially(prefetcher, 1, stream, close, self._options.unused.hold())

    def sources(self, sources: Sequence[TableSource]) -> PrefetchIterator:
        first = self.source(sources[0]) if sources else self.pairs(iter(()))
        if len(sources) <= 1:
            return first
        relay, later = _Relay(first.stop), self._one_by_one(sources[1:], resolve(None))

        def in_turn() -> Generator[Record, None, None]:
            for each in itertools.chain([first], later):
                with relay.hand_to(each):
                    yield from each.generator

        return PrefetchIterator(in_turn(), relay.stop)

    def _one_by_one(
        self, sources: Sequence[TableSource], folder: str
    ) -> Iterator[PrefetchIterator]:
        """Each must be read to its end before the next is asked for."""
        done = 0
        while done < len(sources):
            if paths := self._plain_archives(sources[done : done + _FILES_AT_ONCE]):
                nothing = ByteStream(b"", "")
                scan = self._scan(StreamReader(nothing, self._options))
                scan.follow_with(paths, folder)
                yield _serially(scan, self._threads, nothing, scan.release_stream)
                done += scan.followed
                if scan.followed == len(paths):
                    continue
            yield self.source(sources[done].seen_from(folder))
            done += 1

    def _scan(self, records: StreamReader) -> ScanPrefetcher:
        scan = ScanPrefetcher(records, self._max_bytes)
        scan.in_runs = self.in_runs
        return scan

    def _plain_archives(self, sources: Sequence[TableSource]) -> list[str]:
        """The first few that are local archives by their names, so one set of workers can go on."""
        options = self._options
        if options.companion or options.formats.format or options.unused.names:
            return []
        return [str(source.target) for source in itertools.takewhile(_is_plain_archive, sources)]

    def source(self, source: TableSource) -> PrefetchIterator:
        with using(self._access):
            stream = source.open_packed()
        if not stream.live and not source.permissive:
            return self._opened(source, stream)

        # Telling the format waits for a pipe's first bytes, so that is left to the first `next`.
        relay = _Relay(stream.close)

        def later() -> Generator[Record, None, None]:
            ending = ending_archive(stream.name, source.permissive and not source.is_scp)
            with ending, stream, relay.hand_to(self._opened(source, stream)) as records:
                yield from records.generator

        return PrefetchIterator(later(), relay.stop)

    def _opened(self, source: TableSource, stream: ByteStream) -> PrefetchIterator:
        stream = unpacked(stream)
        if source.holds_scp(stream, self._options):
            with using(self._access):
                return self._scp(stream, source.permissive, source.may_run_commands(stream))
        with using(self._access):
            reader = open_reader(stream, self._options)
            warn_of_idle_cache(self._options, self._root)
        stream, records = reader.stream, records_of(reader)
        if not isinstance(records, StreamReader) or stream.source.lent:
            return self.pairs(records, stream)
        scan, threads = self._scan(records), self._threads if stream.size is not None else 1
        return _serially(scan, threads, stream, scan.release_stream)

    def _scp(self, stream: ByteStream, permissive: bool, may_run: bool) -> PrefetchIterator:
        if stream.live:  # its lines may be slow to come
            records = read_scp(
                stream, self._options, None, permissive, self._root, may_run, access=self._access
            )
            return self.pairs(records, stream)
        with ScpReader(stream, TableFiles(self._options, self._root), None, may_run) as scp:
            [(reader, bad_line)] = scp.parts(sys.maxsize)
        warn_of_idle_cache(self._options, self._root, reader)
        return self.table(reader, None, bad_line, closing=True, skipping=permissive)


def _is_plain_archive(source: TableSource) -> bool:
    name = str(source.target) if is_path(source.target) else ""
    named = name.endswith((".ark", ".arkz")) and ".scp" not in name
    return named and not (source.is_scp or source.permissive) and store_for(name) is LOCAL


def _serially(
    prefetcher: Prefetcher,
    threads: int,
    stream: ByteStream | None,
    release: Callable[[], object],
    warn: Callable[[], object] = do_nothing,
) -> PrefetchIterator:
    cancel, close = (stream.source.cancel, stream.close) if stream else (do_nothing, do_nothing)
    workers = Workers(prefetcher, threads, cancel, [release, close])
    return PrefetchIterator(_drain(prefetcher, workers, None, False, warn), workers.stop)


def _drain(
    prefetcher: Prefetcher,
    workers: Workers,
    then: Exception | None,
    skipping: bool,
    warn: Callable[[], object],
) -> Generator[Record, None, None]:
    try:
        # Each generator on the way costs a short record much of its time.
        yield from all_records(prefetcher, skipping, then) if skipping or then else prefetcher
    finally:
        workers.stop()
        warn()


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
    segments: Target | None = None,
    audio: DTypeLike | None = None,
    rate: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_bytes: int | None = None,
    **format_options: Any,
) -> PrefetchIterator:
    """Yield (key, value) in stored order, or that of `keys`, while threads read ahead.

    `source` is a table, or anything that `open` takes. At most `max_bytes` wait decoded, plus the
    one record that is due next. An error is raised at its record's turn.
    """
    if isinstance(keys, str):
        raise TypeError("keys is a list of keys, not one key")
    options = gather_options(kind, dtype, allow_pickle, format_options, audio, rate)
    with using(access_for(storage_options, cache, cache_bytes)):
        named = [] if isinstance(source, Mapping) else sources_of(source)
        if root is not None and not isinstance(source, Mapping):
            expect_root(options, root, named)
        prefetching = Prefetching(options, threads, max_bytes, resolve(root))
        if isinstance(source, Mapping):
            chosen = any(option is not None for option in (dtype, segments, audio, rate, cache))
            if kind or root or chosen or allow_pickle or format_options or storage_options:
                raise TypeError("an open table already has its options; give them when opening it")
            table = source
        elif keys is None and segments is None:
            return prefetching.sources(named)
        else:
            table = open_table(source, options, resolve(root), segments)
    if (reader := reader_of(table)) is None:
        return prefetching.pairs((key, table[key]) for key in (table if keys is None else keys))
    positions, missing = (None, None) if keys is None else positions_of(reader.index, list(keys))
    opened = table is not source
    skipping = keys is None and any(found.permissive for found in named)
    return prefetching.table(reader, positions, missing, closing=opened, skipping=skipping)
