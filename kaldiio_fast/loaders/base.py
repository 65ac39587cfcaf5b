"""What both loaders share: epochs, ranks, resuming, and working ahead."""

from __future__ import annotations

import collections
import copy
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from .._core import FillPool, TableReader
from ..storage.workers import Workers
from ..table.iterators import SharedIterator
from ..values.arguments import at_least
from .place import Place
from .sharding import History
from .states import state_of, worlds_of
from .streams import Joined

T = TypeVar("T")
Item = TypeVar("Item")


class Pass(SharedIterator[Item]):
    """Yields every `workers`-th batch, so that workers who take turns give the loader's order.

    Its threads end when it does, when it is dropped, or on `close()` from any thread.
    """

    def __init__(self, controls: Controls[Item], worker: int = 0, workers: int = 1) -> None:
        place, pool = controls.place, FillPool()
        with place.guard.lock:
            if not place.resume_at:  # a loaded place serves one pass
                place.worlds = ()
            self._place, self._move, self._worlds = place, place.moves, place.worlds
            self._reached, self._step = place.resume_at, workers
            items = self._begin(controls, pool, place.resume_at + worker)
            place.delivered, place.resume_at = place.resume_at, 0
        super().__init__(items, pool.stop)

    def _begin(
        self, controls: Controls[Item], pool: FillPool, first: int
    ) -> Generator[Item, None, None]:
        return controls.begin(pool, first, self._step)

    def __next__(self) -> Item:
        try:
            with self._turn.lock:
                item = super().__next__()
                self._count()
                return item
        except (ValueError, OSError):
            if not self._closed:  # or else `close` has cut the wait short
                raise
        finally:
            if self._closed:
                self.close()
        raise StopIteration

    def _count(self) -> None:
        self._reached += self._step
        with self._place.guard.lock:
            if self._move == self._place.moves:
                self._place.delivered, self._place.worlds = self._reached, self._worlds


class Loader(Generic[Item]):
    """A subclass overrides the methods that start with an underscore."""

    def __init__(self, joined: Joined, place: Place) -> None:
        self._joined, self._place = joined, place
        self._check_ranks()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if old := self.__dict__.pop("_dealing", None):  # pickled by release 0.1.0
            place = self._place = Place(old.shuffle, old.seed, old.drop_last, *old[2:4])
            for name in ("ranked", "epoch", "resume_at", "delivered"):
                setattr(place, name, self.__dict__.pop(f"_{name}"))
            self.__dict__.pop("_watchers", None)

    def __copy__(self: T) -> T:
        """A copy shares the tables, and has a place of its own."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _place=copy.copy(self.__dict__["_place"]))
        return twin

    def __len__(self) -> int:
        with self._place.guard.lock:
            return self._length(self._place.history)

    def _length(self, history: History) -> int:
        """How many steps the epoch has, counting those that earlier worlds took."""
        raise NotImplementedError

    def _settings(self) -> tuple[Any, ...]:
        """Everything that decides the order, other than the keys and the sharding."""
        raise NotImplementedError

    def _items(
        self, pool: FillPool, epoch: int, steps: range, history: History
    ) -> Generator[Item, None, None]:
        raise NotImplementedError

    def _has_steady_length(self) -> bool:
        return True

    def _most_batches(self) -> int | None:
        """A bound on an epoch's length, for a loader whose length is not steady."""
        return None

    def _check_ranks(self) -> None:
        """Raise now if the ranks cannot have equally many batches."""
        self._length(())

    @property
    def skipped(self) -> int:
        """How many utterances `skip_mismatched` left out."""
        return self._joined.skipped

    @property
    def epoch(self) -> int:
        return self._place.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the order. Naming the epoch of a state just loaded keeps its place."""
        with self._place.guard.lock:
            if at_least(0, "epoch", epoch) != self.epoch:
                self._place.move(self._place.sharding.seed, int(epoch), 0)
            self._place.announce(named=True)

    def state_dict(self, batches: int | None = None) -> dict[str, int]:
        """Return the place reached. Where worker processes iterate, pass the `batches` consumed."""
        place, facts = self._place, (self._joined.checksum, self._settings())
        with place.guard.lock:
            done = place.delivered if batches is None else at_least(0, "batches", batches)
            return state_of(*facts, place.sharding, place.epoch, place.worlds_up_to(done))

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from that place. Any rank's state serves any world size."""
        worlds = worlds_of(state, self._joined.checksum, self._settings(), self._place.sharding)
        seed, epoch, batches = (at_least(0, n, state[n]) for n in ("seed", "epoch", "batches"))
        with self._place.guard.lock:
            self._place.move(seed, epoch, batches, worlds)
            self._place.announce(named=False)

    def __iter__(self) -> Iterator[Item]:
        return Pass(Controls(self))


class Controls(Generic[Item]):
    """What the adapters need of a loader, and its users do not."""

    def __init__(self, loader: Loader[Item]) -> None:
        self.loader, self.place, self.most_batches = loader, loader._place, loader._most_batches()
        self.items, self.steady_length = loader._items, loader._has_steady_length()
        self.length = loader._length

    def begin(self, pool: FillPool, first: int, stride: int) -> Generator[Item, None, None]:
        with self.place.guard.lock:
            history = self.place.history
            steps = range(first, self.length(history), stride)
            return self.items(pool, self.place.epoch, steps, history)

    def set_rank(self, rank: int, world_size: int) -> None:
        with self.place.guard.lock:
            self.place.set_rank(rank, world_size)
            self.loader._check_ranks()


def work_ahead(
    pool: FillPool,
    numbers: Iterable[Item],
    start: Callable[[Item], Callable[[], T]],
    depth: Callable[[int], int],
    threads: int,
    reading: Sequence[TableReader],
) -> Generator[T, None, None]:
    """`start` sets the workers going on one number, and returns what waits for the result.

    `depth` says how many to keep going for a number of threads, which grows where reads wait.
    """
    workers = Workers(pool, threads, release=[pool.drop_jobs], reading=reading)
    try:
        started = (start(number) for number in numbers)
        waiting = collections.deque(itertools.islice(started, depth(threads)))
        while waiting:
            ready = [waiting.popleft()()]
            room = depth(len(workers.threads)) - len(waiting)
            waiting.extend(itertools.islice(started, max(room, 1)))
            yield ready.pop()  # holding no reference lets its memory be reused sooner
    finally:
        workers.stop()
