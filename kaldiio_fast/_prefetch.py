"""Iterates a table while worker threads read ahead."""

from __future__ import annotations

import contextlib
import copy
import operator
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import IndexPrefetcher, Prefetcher, PythonPrefetcher, Records, ScanPrefetcher
from ._errors import FormatError
from ._inputs import Input
from ._locator import Locator, native_side
from ._members import Member, Sources, members_of
from ._options import ReadOptions
from ._sequential import UNREADABLE, ending_archive, read_script, warn_skipped
from ._table import absolute_root, open_table
from ._workers import Workers, do_nothing, thread_count
from .formats import gather_options, open_reader
from .formats.base import Record

_MAX_BYTES = 64 << 20


class Run(Iterator[Record]):
    """Yields (key, value). Its threads end when it does, on `close()`, or when it is dropped."""

    def __init__(
        self, records: Generator[Record, None, None], started: Workers | Run | None
    ) -> None:
        self._records = records
        self._started = started  # a generator that never ran has no `finally` to stop them

    def __next__(self) -> Record:
        return next(self._records)

    def close(self) -> None:
        self._records.close()
        if isinstance(self._started, Run):
            self._started.close()
        elif self._started:
            self._started.stop()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Prefetching:
    """Starts runs with one set of choices."""

    def __init__(
        self,
        options: ReadOptions,
        threads: int | None = None,
        max_bytes: int = _MAX_BYTES,
        root: str | None = None,
    ) -> None:
        if operator.index(max_bytes) < 0:
            raise ValueError(f"max_bytes must not be negative, but is {max_bytes}")
        self._options, self._root = options, root
        self._threads, self._max_bytes = thread_count(threads), min(max_bytes, sys.maxsize // 2)

    def table(self, table: Locator, keys: Iterable[str] | None = None) -> Run:
        if keys is None:
            return self._start(IndexPrefetcher(table, None, self._max_bytes))
        positions, missing = table._positions(list(keys))
        return self._start(IndexPrefetcher(table, positions, self._max_bytes), then=missing)

    def positions(self, table: Locator, positions: NDArray[np.int64]) -> Run:
        return self._start(IndexPrefetcher(table, positions, self._max_bytes))

    def pairs(self, records: Iterator[Record], source: Input | None = None) -> Run:
        release = [getattr(records, "close", do_nothing), *([source.close] if source else [])]
        prefetcher = PythonPrefetcher(records, self._max_bytes)
        return self._start(prefetcher, threads=1, source=source, release=release)

    def members(self, members: Sequence[Member]) -> Run:
        first = self.member(members[0]) if members else None
        if first and len(members) == 1:
            return first

        def in_turn() -> Generator[Record, None, None]:
            for number, member in enumerate(members):
                with first if first and not number else self.member(member) as run:
                    yield from run._records

        return Run(in_turn(), first)

    def member(self, member: Member) -> Run:
        source = member.open()
        if not source.live and not member.permissive:
            return self._opened(member, source)

        # Telling the format waits for a pipe's first bytes, so that is left to the first `next`.
        def later() -> Generator[Record, None, None]:
            ending = ending_archive(source.name, member.permissive and not member.is_script)
            with ending, source, self._opened(member, source) as run:
                yield from run._records

        return Run(later(), None)

    def _opened(self, member: Member, source: Input) -> Run:
        source = source.unpacked()
        if member.holds_script(source, self._options):
            return self._script(source, member.permissive)
        reader = open_reader(source, self._options)
        source, records = reader.source, reader.records()
        if not isinstance(records, Records) or getattr(source.stream, "lent", False):
            return self.pairs(records, source)
        prefetcher = ScanPrefetcher(records, self._max_bytes)
        threads = self._threads if source.size is not None else 1
        release = [prefetcher.release_source, source.close]
        return self._start(prefetcher, threads=threads, source=source, release=release)

    def _script(self, source: Input, permissive: bool) -> Run:
        if source.live:  # its lines may be slow to come
            return self.pairs(
                read_script(source, self._options, None, permissive, self._root), source
            )
        locator = Locator(self._options, self._root)
        bad_line = None
        try:
            locator._load_script(source)
        except FormatError as error:
            bad_line = copy.copy(error)  # without the traceback, which holds this frame
        prefetcher = IndexPrefetcher(locator, None, self._max_bytes)
        release = [locator._close_files]
        return self._start(prefetcher, release=release, then=bad_line, skipping=permissive)

    def _start(
        self,
        prefetcher: Prefetcher,
        *,
        threads: int | None = None,
        source: Input | None = None,
        release: Sequence[Callable[[], object]] = (),
        then: Exception | None = None,
        skipping: bool = False,
    ) -> Run:
        cancel = source.cancel if source else do_nothing
        workers = Workers(prefetcher, threads or self._threads, cancel, release)
        return Run(_drain(prefetcher, workers, then, skipping), workers)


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
    max_bytes: int = _MAX_BYTES,
    *,
    kind: str | None = None,
    root: str | os.PathLike[str] | None = None,
    dtype: DTypeLike | None = None,
    allow_pickle: bool = False,
    **format_options: Any,
) -> Run:
    """Yield (key, value) in stored order, or that of `keys`, while threads read ahead.

    `source` is a table, or anything that `open` takes. At most `max_bytes` wait decoded, plus the
    one record that is due next. An error is raised at its record's turn.
    """
    if isinstance(keys, str):
        raise TypeError("keys is a list of keys, not one key")
    options = gather_options(kind, dtype, allow_pickle, format_options)
    prefetching = Prefetching(options, threads, max_bytes, absolute_root(root))
    if isinstance(source, Mapping):
        if kind or root or dtype is not None or allow_pickle or format_options:
            raise TypeError("an open table already has its options; give them when opening it")
        if (locator := native_side(source)) is not None:
            return prefetching.table(locator, keys)
        return prefetching.pairs((key, source[key]) for key in (source if keys is None else keys))
    if keys is None:
        return prefetching.members(members_of(source))
    table = open_table(source, options, absolute_root(root))
    run = prefetching.table(table, keys)

    def closing() -> Generator[Record, None, None]:
        with contextlib.closing(table), run:
            yield from run._records

    return Run(closing(), run)
