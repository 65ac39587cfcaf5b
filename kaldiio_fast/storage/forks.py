"""What threads share, in forms that a forked child never finds locked."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .._core import PythonLock

T = TypeVar("T")


class Guard(PythonLock):
    """`with guard.lock:` admits one thread, and its signal handlers. A child gets a new lock."""

    def __init__(self) -> None:
        _guards.add(weakref.ref(self, _guards.discard))


_guards: set[weakref.ref[Guard]] = set()  # Ctrl-C is lost if it lands in a WeakSet's callback


def _renew_locks() -> None:
    for reference in _guards.copy():
        if guard := reference():
            guard.renew()


os.register_at_fork(after_in_child=_renew_locks)


class cached_property(Generic[T]):
    """As functools has it from Python 3.12. Before, all instances wait for one lock there."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: object = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
