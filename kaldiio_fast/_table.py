"""Random access to a table by key or position."""

from __future__ import annotations

import copy
import operator
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import IndexPrefetcher
from ._errors import FormatError
from ._inputs import Input, open_descriptor
from ._locator import Locator
from ._members import Member, Sources, members_of
from ._options import ReadOptions
from ._sequential import UNREADABLE, ending_archive, warn_skipped
from ._workers import Workers, thread_count
from .formats import gather_options, open_reader


class Table(Locator, Mapping[str, Any]):
    """A read-only, ordered mapping that reads a record at each lookup. `open` makes one.

    An integer stands for a position wherever a key is taken. One table is safe to share among
    threads and forked processes, and can be pickled.
    """

    __module__ = "kaldiio_fast"
    __eq__ = object.__eq__  # Mapping's would read every record
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<kaldiio_fast.Table of {len(self)} records{', closed' * self._closed}>"

    def __enter__(self) -> Table:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the open files. Keys can still be listed, but no record can be read."""
        self._close_files()

    def _position(self, key: str | int) -> int:
        if isinstance(key, (int, np.integer)):
            position = operator.index(key)
            if not -len(self) <= position < len(self):
                raise IndexError(f"position {key} is outside a table of {len(self)} records")
            return position % len(self)
        return super()._position(key)

    def get(self, key: Any, default: Any = None) -> Any:
        try:
            position = self._position(key)
        except LookupError:
            return default
        return self._read_at(position)

    def key_at(self, position: int) -> str:
        return self._key_at(self._position(position))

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
        return self._read_at(self._position(key), rows, cols, out)

    def read_many(self, keys: Iterable[str | int], threads: int | None = None) -> list[Any]:
        """Return the values in the order asked, having read them in the order stored."""
        if isinstance(keys, str):
            raise TypeError("read_many takes a list of keys, not one key")
        keys = list(keys)
        positions, missing = self._positions(keys)
        if missing:
            raise copy.copy(missing)  # raising what this frame holds would make a reference cycle
        order = self._disk_order(positions)
        prefetcher = IndexPrefetcher(self, positions[order], sys.maxsize // 2)
        workers = Workers(prefetcher, min(thread_count(threads), len(keys)))
        values: list[Any] = [None] * len(keys)
        try:
            for place, (_, value) in zip(order.tolist(), prefetcher, strict=True):
                values[place] = value
        finally:
            workers.stop()
        return values

    def shape(self, key: str | int) -> tuple[int, ...]:
        """Return the record's shape from its header. For audio, that of the samples."""
        return self._outline_at(self._position(key))[0]

    def dtype(self, key: str | int) -> np.dtype[Any]:
        return self._outline_at(self._position(key))[1]

    def lengths(self) -> NDArray[np.int64]:
        """Return each record's number of rows, samples or items, in key order."""
        lengths = self._native_outlines(np.arange(len(self)))[:, 0].copy()
        for position in np.flatnonzero(lengths < 0).tolist():
            shape = self._outline_at(position)[0]
            if not shape:
                raise TypeError(f"the record {self._key_at(position)!r} has no length")
            lengths[position] = shape[0]
        return lengths

    def _add_member(self, member: Member) -> str:
        """Index one scp or archive, and return its name."""
        with member.open().unpacked() as source:
            if not member.holds_script(source, self._options):
                with ending_archive(source.name, member.permissive):
                    self._add_archive(source)
            elif member.permissive:
                self._add_readable(source)
            else:
                self._load_script(source)
            return source.name

    def _add_archive(self, source: Input) -> None:
        start = source.tell()
        if source.path is not None and not source.live:
            # Opened anew, so that the file's identity is noted before it is indexed.
            path = os.path.abspath(source.path)
            source = open_descriptor(self._open_archive(path), path)
            source.seek(start)
        else:  # a pipe can be read only once
            path = f"{source.name} (input {len(self._held) + 1})"
            self._hold(path, source.read_rest())
            source = Input(self._held[path], path)
        reader = open_reader(source, self._options)
        with reader.source:
            if not reader.format.native:
                self._hold_in_python(path)
            self._add_entries(path, reader.entries())

    def _add_readable(self, source: Input) -> None:
        listed = Table(self._options, self._root)
        listed._load_script(source)
        for position, rows in enumerate(listed._native_outlines(np.arange(len(listed)))[:, 0]):
            try:
                if rows < 0:
                    listed._outline_at(position)
            except UNREADABLE as error:
                warn_skipped(error)
            else:
                self._add_location(listed._key_at(position), listed._location_at(position))


def list_records(members: list[Member], options: ReadOptions, root: str) -> Table:
    """Index by position only, so that repeated keys are all kept."""
    table = Table(options, root)
    for member in members:
        table._add_member(member)
    return table


def absolute_root(root: str | os.PathLike[str] | None) -> str:
    return os.path.abspath(root if root is not None else os.curdir)


def open_table(source: Sources, options: ReadOptions, root: str) -> Table:
    table = Table(options, root)
    ends: list[tuple[int, str]] = []
    for member in members_of(source):
        name = table._add_member(member)
        clash = table._settle_keys(name)
        if clash >= 0:
            earlier = next(earlier for end, earlier in ends if clash < end)
            raise FormatError(f"the key is also in {earlier}", name, table._key_at(clash))
        ends.append((len(table), name))
    table._note_identities(True)
    return table


def open(
    source: Sources,
    *,
    kind: str | None = None,
    root: str | os.PathLike[str] | None = None,
    dtype: DTypeLike | None = None,
    allow_pickle: bool = False,
    **format_options: Any,
) -> Table:
    """Open an scp, an archive of any format, an rspecifier, a glob, or a list of these.

    `root` is the folder that relative paths in an scp start from: by default, the current one.
    """
    options = gather_options(kind, dtype, allow_pickle, format_options)
    return open_table(source, options, absolute_root(root))
