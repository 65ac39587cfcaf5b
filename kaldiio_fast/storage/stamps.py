"""Tells cheaply whether local files have changed."""

from __future__ import annotations

import os
import time

from .._core import TICK_NANOSECONDS


def stamp_of(path: str) -> object:
    """Return what equals a later stamp only if the file is still the same, or still absent."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    if 0 <= time.time_ns() - found.st_ctime_ns < TICK_NANOSECONDS:
        return object()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
