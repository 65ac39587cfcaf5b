"""What `load_scp` returns: the compact index, with the caller's edits laid over it."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterator, MutableMapping
from typing import Any

from .._core import TableReader
from ..errors import naming_key
from ..storage.forks import Guard
from ..table.locations import read_location
from ..table.table import Table, reader_behind, reader_of
from ..values.options import ReadOptions
from .utils import LazyLoader

_editing = Guard()  # one for all, since they are pickled


class Locations(MutableMapping[str, str]):
    def __init__(self, table: Table) -> None:
        self.table = table
        self.replaced: dict[str, str | None] = {}  # keys of the index; None for a deleted one
        self.added: dict[str, str] = {}
        self._deleted = 0

    def _indexed(self, key: object) -> bool:
        return key in self.table and self.replaced.get(key, "") is not None  # type: ignore[call-overload]

    def __contains__(self, key: object) -> bool:
        return key in self.added or self._indexed(key)

    def __getitem__(self, key: str) -> str:
        if not self._indexed(key):
            return self.added[key]
        replacement, reader = self.replaced.get(key), reader_behind(self.table)
        if replacement is None:
            return reader.index.location_at(reader.index.find(key))
        return replacement

    def __setitem__(self, key: str, location: str) -> None:
        with _editing.lock:
            if self._indexed(key):
                self.replaced[key] = os.fspath(location)
            else:
                self.added[key] = os.fspath(location)

    def __delitem__(self, key: str) -> None:
        with _editing.lock:
            if self._indexed(key):
                self.replaced[key] = None
                self._deleted += 1
            else:
                del self.added[key]

    def __iter__(self) -> Iterator[str]:
        yield from filter(self._indexed, self.table) if self._deleted else self.table
        yield from self.added

    def __len__(self) -> int:
        return len(self.table) - self._deleted + len(self.added)

    def clear(self) -> None:
        for key in list(self):
            del self[key]


class ScpMapping(LazyLoader):
    def __init__(self, table: Table, options: ReadOptions) -> None:
        super().__init__(functools.partial(read_location, options=options))
        self._dict = self._locations = Locations(table)

    def __getitem__(self, key: str) -> Any:
        locations = self._locations
        try:
            if self._dict is not locations or key in locations.replaced or key in locations.added:
                with naming_key(key):
                    return self._loader(self._dict[key])
            if not isinstance(key, str):  # a table would take it for a position
                raise KeyError(key)
            return locations.table[key]
        except (ValueError, OSError):
            warnings.warn(f"could not load {key!r} from {self._dict[key]!r}", stacklevel=2)
            raise


@reader_of.register
def _reader_of_scp(mapping: ScpMapping) -> TableReader | None:
    """Workers may read through the index only while it is all there is."""
    locations = mapping._locations
    edited = mapping._dict is not locations or locations.replaced or locations.added
    return None if edited else reader_of(locations.table)
