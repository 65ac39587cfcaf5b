"""A generator that threads may share."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

from ..errors import INTERRUPTS, interrupted_error
from ..storage.forks import Guard

Item = TypeVar("Item")
Self = TypeVar("Self", bound="SharedIterator[Any]")


class SharedIterator(Iterator[Item]):
    """Gives each item to one of the threads that ask. Any thread may close it.

    `stop` wakes a thread that waits inside it, and ends what was started before it began.
    """

    def __init__(self, generator: Generator[Item, None, None], stop: Callable[[], object]) -> None:
        self.generator, self.stop = generator, stop
        self._turn, self._closed, self._interrupted = Guard(), False, False

    def __next__(self) -> Item:
        try:
            with self._turn.lock:
                try:
                    if not self._closed:
                        if self._interrupted:
                            raise interrupted_error("iterator")
                        item = next(self.generator)
                        if not self._closed:  # or else stopped workers may have left it unfinished
                            return item
                except INTERRUPTS:
                    self._interrupted = True
                    raise
                except ValueError:
                    if not self._is_busy():
                        raise
                    raise RuntimeError(
                        "this iterator was in the middle of a read; start a new one after forking"
                    ) from None
        finally:
            if self._closed:  # `close` may have found the lock taken
                self.close()
        raise StopIteration

    def close(self) -> None:
        self._closed = True
        self.stop()
        with self._turn.lock_if_free as taken:
            if taken and not self._is_busy():
                self.generator.close()

    def _is_busy(self) -> bool:
        """With the lock held, that is so only in a signal's handler or a forked child."""
        return self.generator.gi_running  # type: ignore[attr-defined, no-any-return]

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
