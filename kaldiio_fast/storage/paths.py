"""Finds the store that a path lies in, and asks it about the path."""

from __future__ import annotations

import io
import os
from collections.abc import Hashable
from typing import IO, Any, TypeAlias

from ..importing import import_extra
from .commands import command_in
from .local import LocalStore
from .store import FileFacts, Store
from .urls import REMOTE, is_remote

Target: TypeAlias = "str | os.PathLike[str] | IO[Any] | io.IOBase"

LOCAL = LocalStore()
# For paths of the form SCHEME://NAME. Object storage is entered on first use.
STORES_BY_SCHEME: dict[str, Store] = {}


class FoundPath(os.PathLike[str]):
    """A name that was found, and so is never a command, an offset or a specifier."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __fspath__(self) -> str:
        return self._path

    __str__ = __fspath__


def store_for(path: str) -> Store:
    scheme, marked, _ = path.partition("://")
    if marked and scheme not in STORES_BY_SCHEME and path.startswith(REMOTE):
        STORES_BY_SCHEME.setdefault(scheme, import_extra(f"{__package__}.remote").RemoteStore())
    return STORES_BY_SCHEME.get(scheme, LOCAL) if marked else LOCAL


def is_path(target: object) -> bool:
    return isinstance(target, (str, os.PathLike)) and target != "-" and command_in(target) is None


def resolve(path: str | os.PathLike[str] | None) -> str:
    """None stands for the current folder."""
    name = os.curdir if path is None else os.fsdecode(path)
    return store_for(name).resolve(name)


def as_file_name(path: str) -> str:
    """The core gives a location's bytes as UTF-8, which the locale may be unable to encode."""
    return path if is_remote(path) else os.fsdecode(path.encode("utf-8", "surrogateescape"))


def join(root: str | None, path: str) -> str:
    return os.path.join(root, path) if root and store_for(path) is LOCAL else path


def facts_of(target: object) -> FileFacts | None:
    """Return None unless the target names something that exists."""
    if not isinstance(target, (str, os.PathLike)):
        return None
    return store_for(path := os.fsdecode(target)).facts(path)


def is_present(path: str) -> bool:
    """A broken link is, so that opening it fails where passing it over would give other data."""
    return facts_of(path) is not None or (store_for(path) is LOCAL and os.path.lexists(path))


def is_file(target: object) -> bool:
    """Whether it is an ordinary file, and so can be opened more than once."""
    return (facts := facts_of(target)) is not None and facts.regular


def is_folder(target: object) -> bool:
    """Object storage has none."""
    return is_path(target) and not is_remote(target) and facts_of(f"{target}/.") is not None


def size_of(target: object) -> int:
    return facts.size if (facts := facts_of(target)) and facts.regular else 0


def is_regular(target: object) -> bool:
    """Whether the target is, or will be, an ordinary file: no pipe, device or stream."""
    if not is_path(target) or resolve(str(target)).startswith(("/dev/std", "/dev/fd/")):
        return False
    return is_remote(target) or (facts := facts_of(target)) is None or facts.regular


def file_of(target: object) -> Hashable:
    """Return what all the names of one file share, whether or not it exists yet."""
    if is_remote(target):
        return resolve(str(target))
    if facts := facts_of("/dev/stdin" if target == "-" else target):
        return facts.file
    return os.path.realpath(str(target)) if store_for(str(target)) is LOCAL else target
