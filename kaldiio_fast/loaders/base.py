"""What both loaders share: epochs, ranks, resuming, and working ahead."""

from __future__ import annotations

import collections
import itertools
import operator
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from .._core import FillPool
from ..table.workers import Workers
from .plan import Sharding
from .streams import Joined

T = TypeVar("T")
Item = TypeVar("Item")


def at_least(least: int, name: str, value: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


class Place:
    """Where a loader is: its share of the data, its epoch, and how far into that it has come."""

    def __init__(
        self, shuffle: bool, seed: int, drop_last: bool, rank: int | None, world_size: int | None
    ) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("rank and world_size are given together")
        self.ranked = rank is not None
        self.sharding = Sharding(bool(shuffle), at_least(0, "seed", seed), 0, 1, bool(drop_last))
        self.set_rank(rank or 0, 1 if world_size is None else world_size)
        self.epoch = self.resume_at = self.delivered = 0
        self.watchers: list[Callable[[Place], None]] = []  # told of each move by the user

    def set_rank(self, rank: int, world_size: int) -> None:
        if not 0 <= rank < at_least(1, "world_size", world_size):
            raise ValueError(f"rank must be from 0 to {world_size - 1}, not {rank}")
        self.sharding = self.sharding._replace(rank=rank, world_size=world_size)

    def move(self, seed: int, epoch: int, batches: int, announce: bool = True) -> None:
        self.sharding = self.sharding._replace(seed=seed)
        self.epoch, self.resume_at, self.delivered = epoch, batches, batches
        for watcher in self.watchers if announce else ():
            watcher(self)

    def counting(self, items: Generator[T, None, None], epoch: int, numbers: range) -> Iterator[T]:
        try:
            for number, item in zip(numbers, items, strict=True):
                if epoch == self.epoch:
                    self.delivered = number + 1
                yield item
        finally:
            items.close()


class Loader(Generic[Item]):
    """A subclass gives `__len__`, and overrides the four methods that start with an underscore."""

    def __init__(self, joined: Joined, place: Place) -> None:
        self._joined, self._place = joined, place
        self._check_ranks()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if old := self.__dict__.pop("_dealing", None):  # pickled by release 0.1.0
            place = self._place = Place(old.shuffle, old.seed, old.drop_last, *old[2:4])
            for name in ("ranked", "epoch", "resume_at", "delivered"):
                setattr(place, name, self.__dict__.pop(f"_{name}"))

    def __len__(self) -> int:
        raise NotImplementedError

    def _settings(self) -> tuple[Any, ...]:
        """Everything that decides the order, other than the keys and the sharding."""
        raise NotImplementedError

    def _items(self, epoch: int, numbers: range) -> Generator[Item, None, None]:
        raise NotImplementedError

    def _has_steady_length(self) -> bool:
        return True

    def _check_ranks(self) -> None:
        """Raise now if the ranks cannot have equally many batches."""
        len(self)

    @property
    def skipped(self) -> int:
        """How many utterances `skip_mismatched` left out."""
        return self._joined.skipped

    @property
    def epoch(self) -> int:
        return self._place.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the order. Naming the epoch of a state just loaded keeps its place."""
        if at_least(0, "epoch", epoch) != self.epoch:
            self._place.move(self._place.sharding.seed, int(epoch), 0)

    def state_dict(self, batches: int | None = None) -> dict[str, int]:
        """Return the place reached. Where worker processes iterate, pass the `batches` consumed."""
        place = self._place
        facts = self._joined.checksum, place.sharding._replace(rank=0, seed=0)[:], self._settings()
        return {
            "seed": place.sharding.seed,
            "epoch": place.epoch,
            "batches": place.delivered if batches is None else at_least(0, "batches", batches),
            "fingerprint": zlib.crc32(ascii(facts).encode()),
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from that place. Any rank's state serves every rank."""
        if state["fingerprint"] != self.state_dict()["fingerprint"]:
            raise ValueError("the state is from a loader with other data or other settings")
        self._place.move(state["seed"], state["epoch"], state["batches"])

    def __iter__(self) -> Iterator[Item]:
        return Controls(self).share(0, 1)


class Controls(Generic[Item]):
    """What the adapters need of a loader, and its users do not."""

    def __init__(self, loader: Loader[Item]) -> None:
        self._loader, self.place = loader, loader._place
        self.items, self.steady_length = loader._items, loader._has_steady_length()

    def set_rank(self, rank: int, world_size: int) -> None:
        self.place.set_rank(rank, world_size)
        self._loader._check_ranks()

    def share(self, worker: int, workers: int) -> Iterator[Item]:
        """Yield every `workers`-th batch of a pass, so that taking turns gives the same order."""
        place = self.place
        place.delivered, place.resume_at = place.resume_at, 0
        numbers = range(place.delivered + worker, len(self._loader), workers)
        return place.counting(self.items(place.epoch, numbers), place.epoch, numbers)


def work_ahead(
    numbers: Iterable[int],
    start: Callable[[FillPool, int], Callable[[], T]],
    depth: int,
    threads: int,
) -> Generator[T, None, None]:
    """`start` sets the workers going on one number, and returns what waits for the result."""
    pool = FillPool()
    workers = Workers(pool, threads)
    try:
        started = (start(pool, number) for number in numbers)
        waiting = collections.deque(itertools.islice(started, depth))
        while waiting:
            ready = [waiting.popleft()()]
            waiting.extend(itertools.islice(started, 1))
            yield ready.pop()  # holding no reference lets its memory be reused sooner
    finally:
        workers.stop()
