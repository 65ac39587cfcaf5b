"""Keeps the latest recordings that can only be read whole, for the next of their segments."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable
from typing import Any

from .._core import is_audio
from ..storage.forks import Guard

_MOST_RECENT = 4
_MOST_RECENT_BYTES = 256 << 20  # in those before the latest


class HeldRecording:
    """Is read once at most, however many threads ask for it."""

    def __init__(self) -> None:
        self._reading = Guard()
        self._audio: Any = None
        self.size = self.length = self.last_used = 0

    def get(self, read: Callable[[], Any]) -> Any:
        with self._reading.lock:
            if self._audio is None:
                if not is_audio(value := read()):
                    return value
                self._audio, self.size, self.length = value, value[1].nbytes, len(value[1])
        return self._audio


class RecentRecordings:
    """A recording stays while it is one of the latest, or while a caller has its holder."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._recent: dict[tuple[int, str, int], HeldRecording] = {}
        self._alive = weakref.WeakValueDictionary(self._recent)

    def holder(self, path: str, address: int) -> HeldRecording:
        # A forked process must not wait for its parent's threads. A whole file is at -1 or 0.
        slot = os.getpid(), path, max(address, 0)
        held = self._recent.setdefault(slot, self._alive.get(slot) or HeldRecording())
        self._alive[slot], held.last_used, size = held, time.monotonic_ns(), 0
        by_age = sorted(self._recent.copy().items(), key=lambda item: -item[1].last_used)
        for age, (older, other) in enumerate(by_age[1:], 1):
            size += other.size
            if age >= _MOST_RECENT or size > _MOST_RECENT_BYTES:
                self._recent.pop(older, None)
        return held
