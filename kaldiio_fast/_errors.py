"""The two exceptions, and how they say where something went wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_Self = TypeVar("_Self", bound="_Located")


def place_name(path: str | None, key: str | None, offset: int | None, line: int | None) -> str:
    if key is not None and len(key) > 200:
        key = key[:200] + "..."
    parts = [
        path,
        None if line is None else f"line {line}",
        None if key is None else f"key {key!r}",
        None if offset is None else f"offset {offset}",
    ]
    return ", ".join(part for part in parts if part)


class _Located(Exception):
    def __init__(
        self,
        reason: str,
        path: str | None = None,
        key: str | None = None,
        offset: int | None = None,
        line: int | None = None,
    ) -> None:
        self.reason = reason
        self.path, self.key, self.offset, self.line = path, key, offset, line
        self.args = (str(self),)

    def _locate(
        self: _Self,
        path: str | None = None,
        key: str | None = None,
        offset: int | None = None,
        line: int | None = None,
    ) -> _Self:
        """Add what an outer layer knows of the place, keeping what an inner one knew."""
        self.path = path if self.path is None else self.path
        self.key = key if self.key is None else self.key
        self.offset = offset if self.offset is None else self.offset
        self.line = line if self.line is None else self.line
        self.args = (str(self),)
        return self

    def __str__(self) -> str:
        place = place_name(self.path, self.key, self.offset, self.line)
        return f"{place}: {self.reason}" if place else self.reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason,), {**self.__dict__, "args": self.args}


class FormatError(_Located, ValueError):
    """Data is damaged or malformed, or cannot be stored.

    `path`, `key`, `offset` and `line` say where; each is None where it does not apply.
    """

    __module__ = "kaldiio_fast"


class CommandError(_Located, OSError):
    """A shell command failed, or was not allowed. `returncode` is its exit status."""

    __module__ = "kaldiio_fast"
    returncode: int | None = None


class OnError:
    """Calls `handler`, which may raise another, with an exception that leaves the `with` block.

    From Python 3.12, a generator that does so makes a reference cycle with every calling frame.
    """

    def __init__(self, handler: Callable[[BaseException], None]) -> None:
        self._handler = handler

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None:
            self._handler(error)


def import_extra(module: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to get it."""
    import importlib

    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs the {package} package: pip install {package}"
        ) from error
