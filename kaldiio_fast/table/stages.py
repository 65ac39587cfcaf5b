"""A user's function as a stage. `src/engine/stages.pxi` has the interface, and the native ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core import Stage


class Transform(Stage):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function,)

    def __call__(self, value: Any, key: str | None) -> Any:
        try:
            return self._function(value)
        except Exception as error:
            if hasattr(error, "add_note"):
                error.add_note(f"while transforming {key!r}")
            raise
