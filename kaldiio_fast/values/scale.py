"""Keeps the recordings that a list names on one scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import MixedScales, without_secrets
from ..options import spelled
from ..threads import Lock

Example = tuple[np.dtype[Any], str]  # the type of a recording's samples, and its name

_SCALES = {"f": "floats from -1 to 1", "i": "int16", "u": "uint8"}


class ListScale:
    """The scale of a list's recordings, which is that of its first audio file.

    So every thread and process gives the same verdict on a recording, in any order of reading. A
    list of commands alone has no file to look at, and the first recording that is read decides.
    """

    def __init__(self, example: Example | None = None) -> None:
        self._example, self._lock = example, Lock()
        self.find_first: Callable[[], Example | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ListScale, (self._example,)

    def settle(self, otherwise: Example | None = None) -> Example | None:
        """Return the recording that sets the scale. If the list shows none, `otherwise` does."""
        if self._example is None:
            found = self.find_first() if self.find_first else None
            with self._lock.held:
                self._example = self._example or found or otherwise
        return self._example

    def check(self, dtype: np.dtype[Any], name: str, key: str | None, as_flags: bool) -> None:
        """Raise if a recording's samples are on another scale."""
        example = self.settle((dtype, without_secrets(name)))
        assert example is not None
        wanted, other = example
        if dtype.kind != wanted.kind:
            raise MixedScales(
                f"its samples are {_SCALES[dtype.kind]}, but those of {other} are "
                f"{_SCALES[wanted.kind]}; {spelled('audio', 'int16', as_flag=as_flags)} or "
                f"{spelled('audio', 'float32', as_flag=as_flags)} puts them on one scale",
                name,
                key,
            )
