"""Starts the threads of a native pool, and makes sure that they end."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from .._core import TableReader, WorkerPool
from ..errors import INTERRUPTS
from ..importing import WORKER_NAME, serve_imports
from .access import Access, using
from .commands import commands_by_thread
from .local import usable_cpus
from .waiting import Task, stops_by_thread

T = TypeVar("T")

_MOST_DEFAULT_THREADS = 4  # beyond this, memory and the disk set the pace
MOST_IN_FLIGHT = 64
_NANOSECONDS_A_READER = 25_000  # of waiting that one more thread is started to hide
_PATIENCE_SECONDS = 2.0  # for a worker that is stuck in a read of the caller's stream
_REQUEST_PATIENCE_SECONDS = 0.3  # for one whose request has stalled, which will end by itself


def do_nothing() -> None:
    pass


def thread_count(threads: int | None) -> int:
    if threads is None:
        return min(usable_cpus(), _MOST_DEFAULT_THREADS)
    if operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    return threads


class Workers:
    """Stops on `stop()`, when dropped, or at exit.

    `cancel` interrupts whatever the workers may wait on, and `release` runs once they have ended.
    Where the tables that they are `reading` make reads wait, more threads are started to keep reads
    in flight, and `count` of them decode at a time.
    """

    def __init__(
        self,
        pool: WorkerPool,
        count: int,
        cancel: Callable[[], object] = do_nothing,
        release: Sequence[Callable[[], object]] = (),
        reading: Sequence[TableReader] = (),
    ) -> None:
        crew = self._crew = _Crew()
        self.stop = weakref.finalize(self, _stop, pool, crew, cancel, release, os.getpid())
        self.threads = crew.threads
        if reading:
            pool.on_wait = functools.partial(_follow_latency, crew, count, reading)
        try:
            crew.start(pool, count)
        except BaseException:
            self.stop()
            raise

    def grow(self, pool: WorkerPool, total: int) -> None:
        """Go up to `total` threads, as far as the system allows, without waiting for them."""
        self._crew.grow(pool, total)


class _Crew:
    def __init__(self) -> None:
        self.threads: list[threading.Thread] = []
        self.starters: list[Task[None]] = []

    def _add(self, pool: WorkerPool) -> threading.Thread:
        thread = threading.Thread(target=_work, args=(pool,), name=WORKER_NAME, daemon=True)
        self.threads.append(thread)
        return thread

    def start(self, pool: WorkerPool, count: int) -> None:
        for _ in range(count):
            starting_threads(self._add(pool).start)

    def grow(self, pool: WorkerPool, total: int) -> None:
        """`Thread.start` waits for the GIL twice, so dozens of them wait side by side."""
        with contextlib.suppress(RuntimeError):  # the system allows no more, and fewer will do
            while len(self.threads) < total:
                start = functools.partial(contextvars.copy_context().run, self._add(pool).start)
                self.starters.append(Task(start))


def starting_threads(call: Callable[..., T], *arguments: object) -> T:
    """Make a call that may reach `Thread.start`, and undo what a signal does to that."""
    try:
        return call(*arguments)
    except BaseException as error:
        # Python 3.14 can leave held the lock that every thread needs in order to start.
        with contextlib.suppress(KeyError, RuntimeError):  # the second says that we do not hold it
            vars(threading)["_active_limbo_lock"].release()
        if isinstance(error, RuntimeError) and isinstance(error.__context__, INTERRUPTS):
            raise error.__context__ from None
        raise


def _entry_of(thread: threading.Thread, by_thread: Mapping[int, T]) -> T | None:
    """The number of a thread that has ended may be another's by now."""
    entry = by_thread.get(thread.ident or 0)
    return entry if entry and thread.is_alive() else None


def _work(pool: WorkerPool) -> None:
    with using(Access()):  # a thread may inherit its starter's, which a `transform` must not get
        pool.work()


def _follow_latency(
    crew: _Crew, decoding: int, reading: Sequence[TableReader], pool: WorkerPool
) -> None:
    wait = max(reader.archives.wait for reader in reading)
    if (wanted := min(wait // _NANOSECONDS_A_READER, MOST_IN_FLIGHT)) > len(crew.threads):
        pool.crowd(decoding)
        crew.grow(pool, wanted)


def _stop(
    pool: WorkerPool,
    crew: _Crew,
    cancel: Callable[[], object],
    release: Sequence[Callable[[], object]],
    process: int,
) -> None:
    if process != os.getpid():
        return
    pool.stop()
    cancel()
    started, threads = time.monotonic(), crew.threads
    for starter in crew.starters:
        starter.wait(max(started + _PATIENCE_SECONDS - time.monotonic(), 0))
    for thread in threads:
        while thread.is_alive():
            requests = [stop for one in threads if (stop := _entry_of(one, stops_by_thread))]
            for stop in requests:
                stop.set()
            patience = _REQUEST_PATIENCE_SECONDS if requests else _PATIENCE_SECONDS
            # The garbage collector may run this on a worker itself.
            if thread is threading.current_thread() or time.monotonic() > started + patience:
                return
            if command := _entry_of(thread, commands_by_thread):
                command.interrupt()
            serve_imports()
            thread.join(0.02)
    for action in release:
        action()
