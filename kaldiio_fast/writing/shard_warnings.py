"""Brings the warnings of workers in other processes back to the caller."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import uuid
import warnings
from collections.abc import Iterable, Iterator

from ..storage.forks import Guard

_IMPORT = uuid.uuid4().hex  # tells equal process numbers on different machines apart
_guard = Guard()
_collecting: dict[int, list[str]] = {}
_catching = contextlib.ExitStack()


def this_process() -> tuple[str, int]:
    return _IMPORT, os.getpid()


def _collect(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    lists = _collecting.copy()
    if category is UserWarning and lists:  # a reader's thread may belong to any of the shards
        lists.get(threading.get_ident(), next(iter(lists.values()))).append(str(message))


@contextlib.contextmanager
def collected_warnings(wanted: bool) -> Iterator[list[str]]:
    """`catch_warnings` acts on a whole process, so the shards on its threads share one."""
    found: list[str] = []
    if not wanted:
        yield found
        return
    with _guard.lock:
        if not _collecting:
            _catching.enter_context(warnings.catch_warnings())
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = _collect
        _collecting[threading.get_ident()] = found
    try:
        yield found
    finally:
        with _guard.lock:
            del _collecting[threading.get_ident()]
            if not _collecting:
                _catching.close()


def warn_again(messages: Iterable[str]) -> None:
    """Of those that differ only in a key or a number, the first stands for all."""
    distinct: dict[str, str] = {}
    for message in messages:
        distinct.setdefault(re.sub(r"'[^']*'|\d+", "", message), message)
    for message in distinct.values():
        warnings.warn(message, stacklevel=5)
