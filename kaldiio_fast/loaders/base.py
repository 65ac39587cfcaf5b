"""What both loaders share: epochs, ranks, resuming, and working ahead."""

from __future__ import annotations

import collections
import itertools
import operator
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from .._core import Filler
from .._workers import Workers, thread_count
from .plan import Dealing
from .streams import Joined

T = TypeVar("T")
Item = TypeVar("Item")


def at_least(least: int, name: str, value: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


class Loader(Generic[Item]):
    def __init__(
        self,
        streams: Mapping[str, Any],
        keys: Iterable[str] | None,
        skip_mismatched: bool,
        shuffle: bool,
        seed: int,
        drop_last: bool,
        threads: int | None,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("rank and world_size are given together")
        self._ranked = rank is not None
        self._threads = thread_count(threads)
        self._dealing = Dealing(bool(shuffle), at_least(0, "seed", seed), 0, 1, bool(drop_last))
        self._set_rank(rank or 0, 1 if world_size is None else world_size)
        self._joined = Joined(streams, keys, skip_mismatched)
        self._epoch = self._resume_at = self._delivered = 0
        self._watchers: list[Callable[[Loader[Item]], None]] = []  # told of each move by the user

    def _set_rank(self, rank: int, world_size: int) -> None:
        if not 0 <= rank < at_least(1, "world_size", world_size):
            raise ValueError(f"rank must be from 0 to {world_size - 1}, not {rank}")
        self._dealing = self._dealing._replace(rank=rank, world_size=world_size)

    def _check_ranks(self) -> None:
        """Raise now if the ranks cannot have equally many batches."""
        len(self)

    @property
    def skipped(self) -> int:
        """How many utterances `skip_mismatched` left out."""
        return self._joined.skipped

    @property
    def epoch(self) -> int:
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the order. Naming the epoch of a state just loaded keeps its place."""
        if at_least(0, "epoch", epoch) != self._epoch:
            self._epoch, self._resume_at, self._delivered = int(epoch), 0, 0
            self._announce()

    def __len__(self) -> int:
        raise NotImplementedError

    def _settings(self) -> tuple[Any, ...]:
        """Everything that decides the order, other than the keys and the dealing."""
        raise NotImplementedError

    def _items(self, epoch: int, numbers: range) -> Generator[Item, None, None]:
        raise NotImplementedError

    def _has_steady_length(self) -> bool:
        return True

    def _fingerprint(self) -> int:
        facts = self._joined.checksum, self._dealing._replace(rank=0, seed=0)[:], self._settings()
        return zlib.crc32(ascii(facts).encode())

    def state_dict(self, batches: int | None = None) -> dict[str, int]:
        """Return the place reached. Where worker processes iterate, pass the `batches` consumed."""
        return {
            "seed": self._dealing.seed,
            "epoch": self._epoch,
            "batches": self._delivered if batches is None else at_least(0, "batches", batches),
            "fingerprint": self._fingerprint(),
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from that place. Any rank's state serves every rank."""
        if state["fingerprint"] != self._fingerprint():
            raise ValueError("the state is from a loader with other data or other settings")
        self._move_to(state["seed"], state["epoch"], state["batches"])
        self._announce()

    def _announce(self) -> None:
        for watcher in self._watchers:
            watcher(self)

    def _move_to(self, seed: int, epoch: int, batches: int) -> None:
        self._dealing = self._dealing._replace(seed=seed)
        self._epoch, self._resume_at, self._delivered = epoch, batches, batches

    def __iter__(self) -> Iterator[Item]:
        return self._share(0, 1)

    def _share(self, worker: int, workers: int) -> Iterator[Item]:
        """Yield every `workers`-th batch of a pass, so that taking turns gives the same order."""
        self._delivered, self._resume_at = self._resume_at, 0
        numbers = range(self._delivered + worker, len(self), workers)
        return self._counted(self._items(self._epoch, numbers), self._epoch, numbers)

    def _counted(
        self, items: Generator[Item, None, None], epoch: int, numbers: range
    ) -> Iterator[Item]:
        try:
            for number, item in zip(numbers, items, strict=True):
                if epoch == self._epoch:
                    self._delivered = number + 1
                yield item
        finally:
            items.close()

    def _ahead(
        self, numbers: Iterable[int], start: Callable[[Filler, int], Callable[[], T]], depth: int
    ) -> Generator[T, None, None]:
        """`start` sets the workers going on one number, and returns what waits for the result."""
        filler = Filler()
        workers = Workers(filler, self._threads)
        try:
            started = (start(filler, number) for number in numbers)
            waiting = collections.deque(itertools.islice(started, depth))
            while waiting:
                ready = [waiting.popleft()()]
                waiting.extend(itertools.islice(started, 1))
                yield ready.pop()  # holding no reference lets its memory be reused sooner
        finally:
            workers.stop()
