"""What `load_scp` returns: the compact index, with the caller's edits laid over it."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterator, MutableMapping
from typing import Any

from .._locator import Locator
from .utils import LazyLoader


class _Locations(MutableMapping[str, str]):
    def __init__(self, locator: Locator) -> None:
        self.locator = locator
        self.replaced: dict[str, str | None] = {}  # keys of the index; None for a deleted one
        self.added: dict[str, str] = {}
        self._deleted = 0

    def _indexed(self, key: object) -> bool:
        return key in self.locator and self.replaced.get(key, "") is not None  # type: ignore[call-overload]

    def __contains__(self, key: object) -> bool:
        return key in self.added or self._indexed(key)

    def __getitem__(self, key: str) -> str:
        if not self._indexed(key):
            return self.added[key]
        replacement = self.replaced.get(key)
        if replacement is None:
            return self.locator._location_at(self.locator._find(key))
        return replacement

    def __setitem__(self, key: str, location: str) -> None:
        if self._indexed(key):
            self.replaced[key] = os.fspath(location)
        else:
            self.added[key] = os.fspath(location)

    def __delitem__(self, key: str) -> None:
        if self._indexed(key):
            self.replaced[key] = None
            self._deleted += 1
        else:
            del self.added[key]

    def __iter__(self) -> Iterator[str]:
        yield from filter(self._indexed, self.locator) if self._deleted else self.locator
        yield from self.added

    def __len__(self) -> int:
        return len(self.locator) - self._deleted + len(self.added)

    def clear(self) -> None:
        for key in list(self):
            del self[key]


class ScpMapping(LazyLoader):
    def __init__(self, locator: Locator) -> None:
        super().__init__(functools.partial(locator._read_location, None))
        self._dict = self._locations = _Locations(locator)

    def __getitem__(self, key: str) -> Any:
        locations = self._locations
        try:
            if self._dict is not locations or key in locations.replaced or key in locations.added:
                return locations.locator._read_location(key, self._dict[key])
            return locations.locator[key]
        except (ValueError, OSError):
            warnings.warn(f"could not load {key!r} from {self._dict[key]!r}", stacklevel=2)
            raise

    @property
    def _locator(self) -> Locator | None:
        """Workers may read through the index only while it is all there is."""
        locations = self._locations
        edited = self._dict is not locations or locations.replaced or locations.added
        return None if edited else locations.locator
