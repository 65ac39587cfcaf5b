"""What both loaders share: passes, epochs, ranks and resuming."""

from __future__ import annotations

import copy
from collections.abc import Generator, Iterator, Mapping
from typing import Any, Generic, TypeVar

from .._core import FillPool
from ..table.iterators import SharedIterator
from ..values.arguments import at_least
from .join import JoinedStreams
from .plan import EpochRandom, History
from .state import LoaderPosition, state_of, worlds_of

T = TypeVar("T")
Item = TypeVar("Item")


class Pass(SharedIterator[Item]):
    """Yields every `workers`-th batch, so that workers who take turns give the loader's order.

    Its threads end when it does, when it is dropped, or on `close()` from any thread.
    """

    def __init__(self, loader: Loader[Item], worker: int = 0, workers: int = 1) -> None:
        position, pool = loader._position, FillPool()
        with position.guard.lock:
            if not position.resume_at:  # a loaded position serves one pass
                position.worlds = ()
            self._position, self._move, self._worlds = position, position.moves, position.worlds
            self._reached, self._step = position.resume_at, workers
            items = self._begin(loader, pool, position.resume_at + worker)
            position.delivered, position.resume_at = position.resume_at, 0
        super().__init__(items, pool.stop)

    def _begin(
        self, loader: Loader[Item], pool: FillPool, first: int
    ) -> Generator[Item, None, None]:
        return loader._begin(pool, first, self._step)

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
        with self._position.guard.lock:
            if self._move == self._position.moves:
                self._position.delivered, self._position.worlds = self._reached, self._worlds


class Loader(Generic[Item]):
    """A subclass overrides the methods that start with an underscore."""

    def __init__(self, joined: JoinedStreams, position: LoaderPosition) -> None:
        self._joined, self._position = joined, position
        self._check_ranks()

    def __copy__(self: T) -> T:
        """A copy shares the tables, and has a position of its own."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _position=copy.copy(self.__dict__["_position"]))
        return twin

    def __len__(self) -> int:
        with self._position.guard.lock:
            return self._length(self._position.random(), self._position.history)

    def _length(self, random: EpochRandom, history: History) -> int:
        """How many steps the epoch has, counting those that earlier worlds took."""
        raise NotImplementedError

    def _settings(self) -> tuple[Any, ...]:
        """Everything that decides the order, other than the keys and the sharding."""
        raise NotImplementedError

    def _batches(
        self, pool: FillPool, random: EpochRandom, steps: range, history: History
    ) -> Generator[Item, None, None]:
        raise NotImplementedError

    def _begin(self, pool: FillPool, first: int, stride: int) -> Generator[Item, None, None]:
        with self._position.guard.lock:
            random, history = self._position.random(), self._position.history
            steps = range(first, self._length(random, history), stride)
            return self._batches(pool, random, steps, history)

    def _has_steady_length(self) -> bool:
        return True

    def _most_batches(self) -> int | None:
        """A bound on an epoch's length, for a loader whose length is not steady."""
        return None

    def _check_ranks(self) -> None:
        """Raise now if the ranks cannot have equally many batches."""
        self._length(self._position.random(), ())

    @property
    def skipped(self) -> int:
        """How many utterances `skip_mismatched` left out."""
        return self._joined.skipped

    @property
    def epoch(self) -> int:
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the order. Naming the epoch of a state just loaded keeps its position."""
        with self._position.guard.lock:
            if at_least(0, "epoch", epoch) != self.epoch:
                self._position.move(self._position.sharding.seed, int(epoch), 0)
            self._position.announce(named=True)

    def state_dict(self, batches: int | None = None) -> dict[str, int]:
        """Return the position reached. Where processes iterate, pass the `batches` consumed."""
        position, facts = self._position, (self._joined.checksum, self._settings())
        with position.guard.lock:
            done = position.delivered if batches is None else at_least(0, "batches", batches)
            return state_of(*facts, position.sharding, position.epoch, position.worlds_up_to(done))

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from that position. Any rank's state serves any world size."""
        worlds = worlds_of(state, self._joined.checksum, self._settings(), self._position.sharding)
        seed, epoch, batches = (at_least(0, n, state[n]) for n in ("seed", "epoch", "batches"))
        with self._position.guard.lock:
            self._position.move(seed, epoch, batches, worlds)
            self._position.announce(named=False)

    def __iter__(self) -> Iterator[Item]:
        return Pass(self)
