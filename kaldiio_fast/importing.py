"""Loads modules on first use, and never on one of the library's own threads.

A fork while another thread is importing leaves the child waiting on that import for ever. So a
worker hands the import to whichever of the user's threads next waits for it.
"""

from __future__ import annotations

import collections
import contextlib
import importlib
import os
import threading
from typing import Any

from .flag import Flag

WORKER_NAME = "kaldiio_fast worker"

_outcomes: dict[str, Any] = {}
_requests: collections.deque[tuple[str, Flag]] = collections.deque()
os.register_at_fork(after_in_child=_requests.clear)


def _is_worker() -> bool:
    return threading.current_thread().name == WORKER_NAME


def _load(module: str) -> None:
    try:
        _outcomes[module] = importlib.import_module(module)
    except (ImportError, OSError) as error:  # the second is for a library that it cannot find
        _outcomes[module] = str(error)


def serve_imports() -> None:
    """Called by a thread that waits for workers."""
    with contextlib.suppress(IndexError):
        while _requests and not _is_worker():
            module, done = request = _requests[0]  # it stays until answered, in case of Ctrl-C
            try:
                _load(module)
            finally:
                done.set()
                with contextlib.suppress(ValueError):  # another thread answered it too
                    _requests.remove(request)


def import_extra(module: str, purpose: str = "This") -> Any:
    """Import a module that not every program needs, or say how to get it."""
    if isinstance(_outcomes.get(module, ""), str):
        if _is_worker():
            _requests.append((module, done := Flag()))
            done.wait()
        else:
            _load(module)
    if isinstance(outcome := _outcomes.get(module, "its import was interrupted"), str):
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs the {package} package: pip install {package} ({outcome})"
        )
    return outcome
