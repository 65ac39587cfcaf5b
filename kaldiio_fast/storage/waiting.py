"""Waits for the network in ways that Ctrl-C, or closing a reader, can end."""

from __future__ import annotations

import _thread
import os
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from ..errors import StorageError, TransientError
from ..flag import Flag

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_LOOK_UP_SECONDS = 0.05

# For each thread that waits on the network, the flag that makes it give up.
stops_by_thread: dict[int, Flag] = {}
os.register_at_fork(after_in_child=stops_by_thread.clear)


class _Stoppable:
    def __enter__(self) -> Flag:
        self._outermost = threading.get_ident() not in stops_by_thread
        return stops_by_thread.setdefault(threading.get_ident(), Flag())

    def __exit__(self, *_: object) -> None:
        if self._outermost:
            stops_by_thread.pop(threading.get_ident(), None)


class Task(Generic[T]):
    """A call on a thread of its own, which nobody has to wait for."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._stop, self._done = Flag(), Flag()
        self._error: BaseException | None = None
        _thread.start_new_thread(self._run, (call,))  # Thread.start would wait for the GIL twice

    def _run(self, call: Callable[[], T]) -> None:
        stops_by_thread[threading.get_ident()] = self._stop
        try:
            self._value = call()
        except BaseException as error:
            self._error = error.with_traceback(None)
        finally:
            del stops_by_thread[threading.get_ident()]
            self._done.set()

    def cancel(self) -> None:
        self._stop.set()

    def wait(self, seconds: float) -> bool:
        return self._done.wait(seconds)

    def result(self) -> T:
        """Call it once."""
        try:
            with _Stoppable() as stop:
                while not self.wait(_LOOK_UP_SECONDS):
                    if stop.is_set or self._stop.is_set:
                        raise ValueError("the reader was closed")
        except BaseException:
            self.cancel()
            raise
        if self._error is None:
            return self._value
        try:
            raise self._error
        finally:
            self._error = None


def away_from_signals(call: Callable[[], T]) -> T:
    """Keep `call` off the main thread, which alone gets signals. Ctrl-C ends only the wait for it.

    obstore does not return for a signal, and one can leave the locks of `threading` held for ever.
    """
    on_main = threading.get_ident() == threading.main_thread().ident
    return Task(call).result() if on_main else call()


def retrying(attempt: Callable[[], T], seconds: float) -> T:
    """No attempt begins more than `seconds` after the first."""
    started, pause, tries = time.monotonic(), _FIRST_PAUSE, 0
    with _Stoppable() as stop:
        while not stop.is_set:
            try:
                return away_from_signals(attempt)
            except TransientError as error:
                reason, tries, spent = error.reason, tries + 1, time.monotonic() - started
            if spent >= seconds:
                raise StorageError(f"{reason}; gave up after {tries} attempt(s) in {spent:.1f} s")
            scatter = 0.5 + time.monotonic_ns() % 997 / 1994  # the user's `random` is left alone
            stop.wait(min(pause * scatter, seconds - spent))
            pause = min(2 * pause, _LONGEST_PAUSE)
    raise ValueError("the reader was closed")
