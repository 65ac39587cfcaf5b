"""An event that Ctrl-C cannot leave locked, as it can `threading.Event`."""

from __future__ import annotations

import _thread
import contextlib


class Flag:
    """Any thread may set it, and it stays set. One thread waits for it."""

    def __init__(self) -> None:
        self.is_set = False
        self._unset = _thread.allocate_lock()
        self._unset.acquire()

    def set(self) -> None:
        self.is_set = True
        with contextlib.suppress(RuntimeError):  # it was set before
            self._unset.release()

    def wait(self, seconds: float = -1) -> bool:
        return self.is_set or self._unset.acquire(timeout=seconds) or self.is_set
