"""Where a loader is: its share of the data, its epoch, and how far into that it has come."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..storage.forks import Guard
from ..values.arguments import at_least
from .sharding import History, Sharding, Shuffle, World
from .states import up_to


def _checked_shuffle(shuffle: object) -> Shuffle:
    if not isinstance(shuffle, str):
        return bool(shuffle)
    if shuffle != "blocks":
        raise ValueError(f'shuffle is True, False or "blocks", not {shuffle!r}')
    return "blocks"


class Place:
    """Whoever changes it, or needs several of its fields to agree, holds `guard`."""

    worlds: History = ()  # who took the steps before a loaded place

    def __init__(
        self, shuffle: Shuffle, seed: int, drop_last: bool, rank: int | None, world_size: int | None
    ) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("rank and world_size are given together")
        self.guard, self.ranked, shuffle = Guard(), rank is not None, _checked_shuffle(shuffle)
        self.sharding = Sharding(shuffle, at_least(0, "seed", seed), 0, 1, bool(drop_last))
        self.set_rank(rank or 0, 1 if world_size is None else world_size)
        self.epoch = self.resume_at = self.delivered = 0
        self.moves = 0  # a pass counts its batches only until the next move
        self.requests = 0  # calls of `set_epoch` and `load_state_dict`
        self.named = False  # the latest of them was `set_epoch`
        self.watchers: list[Callable[[Place], None]] = []  # told of each of them

    def __getstate__(self) -> dict[str, Any]:
        with self.guard.lock:
            return self.__dict__ | {"guard": None, "watchers": []}  # which are not a copy's

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, guard=Guard())

    def set_rank(self, rank: int, world_size: int) -> None:
        if not 0 <= rank < at_least(1, "world_size", world_size):
            raise ValueError(f"rank must be from 0 to {world_size - 1}, not {rank}")
        self.sharding = self.sharding._replace(rank=rank, world_size=world_size)

    def move(self, seed: int, epoch: int, batches: int, worlds: History = ()) -> None:
        self.moves, self.worlds = self.moves + 1, worlds
        self.sharding = self.sharding._replace(seed=seed)
        self.epoch, self.resume_at, self.delivered = epoch, batches, batches

    def worlds_up_to(self, batches: int) -> History:
        return up_to((*self.worlds, World(self.sharding.world_size, batches)), batches)

    @property
    def history(self) -> History:
        """The worlds that this one takes the epoch over from."""
        return self.worlds_up_to(sys.maxsize)[:-1]

    def announce(self, named: bool) -> None:
        self.requests, self.named = self.requests + 1, named
        for watcher in self.watchers:
            watcher(self)
