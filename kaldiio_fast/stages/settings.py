"""Remembers a stage's settings for its pickle and its repr."""

from __future__ import annotations

from typing import Any

from .._core import SideTable
from ..errors import without_secrets
from ..table.words import Speakers


def _shown(value: object) -> str:
    if isinstance(value, Speakers):
        return f"<{len(value)} utterances>"
    return f"<{value.name}>" if isinstance(value, SideTable) else repr(value)


class Settings:
    """`_settings` has the constructor's arguments in order, with files already opened."""

    _settings: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self._settings.values())

    def __repr__(self) -> str:
        shown = ", ".join(
            f"{name}={without_secrets(_shown(value))}" for name, value in self._settings.items()
        )
        return f"{type(self).__name__}({shown})"
