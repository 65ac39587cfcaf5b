"""Tells cheaply whether local files have changed."""

from __future__ import annotations

import os
import time

_TICK = 20_000_000  # nanoseconds, within which a second write may leave the times as they were


def stamp_of(path: str) -> object:
    """Return what equals a later stamp only if the file is still the same, or still absent."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    if 0 <= time.time_ns() - found.st_ctime_ns < _TICK:
        return object()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
