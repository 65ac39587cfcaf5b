"""Random access to a table by key or position."""

from __future__ import annotations

import copy
import functools
import operator
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import FrameStage, KeyIndex, Lookups, TablePrefetcher, TableReader
from ..storage.workers import Workers, thread_count
from .ahead import survey
from .stacking import stack


def position_of(index: KeyIndex, key: Any) -> int:
    if isinstance(key, (int, np.integer)):
        if not -len(index) <= operator.index(key) < len(index):
            raise IndexError(f"position {key} is outside a table of {len(index)} records")
        return operator.index(key) % len(index)
    if (position := index.find(key)) < 0:
        raise KeyError(key)
    return position


def positions_of(index: KeyIndex, keys: list[Any]) -> tuple[NDArray[np.int64], LookupError | None]:
    """Return the positions before the first key that is missing, and the error for that."""
    positions = np.fromiter(map(index.find, keys), np.int64, len(keys))
    for unlisted in np.flatnonzero(positions < 0).tolist():
        try:
            positions[unlisted] = position_of(index, keys[unlisted])
        except LookupError as error:
            return positions[:unlisted], error.with_traceback(None)
    return positions, None


def by_recording(index: KeyIndex, positions: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return an order in which a recording's segments follow one another, so it is read once."""
    if index.recordings is None:
        return np.arange(len(positions))
    return index.disk_order(np.ascontiguousarray(positions))


class Table(Lookups, Mapping[str, Any]):
    """A read-only, ordered mapping that reads a record at each lookup. `open` makes one.

    An integer stands for a position wherever a key is taken. One table is safe to share among
    threads and forked processes, and can be pickled.
    """

    __module__ = "kaldiio_fast"
    __eq__ = object.__eq__  # Mapping's would read every record
    __hash__ = object.__hash__

    def __init__(self, reader: TableReader) -> None:
        super().__init__(reader)
        self._reader, self._index = reader, reader.index

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._reader,)

    def __missing__(self, key: Any) -> Any:
        return self.read(key)

    def __repr__(self) -> str:
        state = ", closed" * self._reader.archives.closed
        stages = "".join(f", {stage!r}" for stage in self._reader.stages)
        return f"<kaldiio_fast.Table of {len(self)} records{stages}{state}>"

    def __enter__(self) -> Table:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the open files. Keys can still be listed, but no record can be read."""
        self._reader.archives.close()

    def apply(self, *stages: FrameStage) -> Table:
        """Return a table of these records after the stages, which run as each record is read.

        The two share their files, so closing either closes both.
        """
        for stage in stages:
            if not isinstance(stage, FrameStage):
                raise TypeError(
                    f"apply takes stages such as Deltas(), not {stage!r}; a function goes in a "
                    "loader's transform=, and SpecAugment in its augment="
                )
        reader = TableReader(self._index, self._reader.archives, self._reader.stages + stages)
        reader.clipped = self._reader.clipped
        return Table(reader)

    def get(self, key: Any, default: Any = None) -> Any:
        try:
            position = position_of(self._index, key)
        except LookupError:
            return default
        return self._reader.read(position)

    def key_at(self, position: int) -> str:
        return self._index.key_at(position_of(self._index, position))

    def read(
        self,
        key: str | int,
        rows: slice | None = None,
        cols: slice | None = None,
        out: NDArray[Any] | None = None,
    ) -> Any:
        """Return `table[key][rows, cols]`, fetching only those rows.

        `out`, of exactly the result's shape and dtype, is filled and returned.
        """
        return self._reader.read(position_of(self._index, key), rows, cols, out)

    def read_many(self, keys: Iterable[str | int], threads: int | None = None) -> list[Any]:
        """Return the values in the order asked, having read them in the order stored."""
        positions = self._positions(keys)
        order = self._index.disk_order(positions)
        prefetcher = TablePrefetcher(self._reader, positions[order], sys.maxsize // 2)
        count = min(thread_count(threads), len(order))
        workers = Workers(prefetcher, count, reading=[self._reader])
        values: list[Any] = [None] * len(positions)
        try:
            for place, (_, value) in zip(order.tolist(), prefetcher, strict=True):
                values[place] = value
        finally:
            workers.stop()
        return values

    def stack(
        self, keys: Iterable[str | int] | None = None, threads: int | None = None
    ) -> NDArray[Any]:
        """Return records of one shape and type as one array: all of them, or those of `keys`."""
        positions = None if keys is None else self._positions(keys)
        return stack(self._reader, positions, thread_count(threads))

    def _positions(self, keys: Iterable[str | int]) -> NDArray[np.int64]:
        if isinstance(keys, str):
            raise TypeError("a list of keys is needed here, not one key")
        positions, missing = positions_of(self._index, list(keys))
        if missing:
            raise copy.copy(missing)  # raising what this frame holds would make a reference cycle
        return positions

    def shape(self, key: str | int) -> tuple[int, ...]:
        """Return the record's shape from its header. For audio, that of the samples."""
        return self._reader.describe(position_of(self._index, key)).shape

    def dtype(self, key: str | int) -> np.dtype[Any]:
        return self._reader.describe(position_of(self._index, key)).dtype

    def lengths(self) -> NDArray[np.int64]:
        """Return each record's number of rows, samples or items, in key order."""
        lengths = survey(self._reader, np.arange(len(self)))[:, 0].copy()
        unknown = np.flatnonzero(lengths < 0)
        for position in unknown[by_recording(self._index, unknown)].tolist():
            shape = self._reader.describe(position).shape
            if not shape:
                raise TypeError(f"the record {self._index.key_at(position)!r} has no length")
            lengths[position] = shape[0]
        return lengths


@functools.singledispatch
def reader_of(mapping: Mapping[str, Any]) -> TableReader | None:
    """Return the reader that serves a mapping's lookups, if workers may use it in its place."""
    return mapping._reader if isinstance(mapping, Table) else None


def reader_behind(table: Table) -> TableReader:
    return table._reader
