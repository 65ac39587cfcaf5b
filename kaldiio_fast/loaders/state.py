"""Where a loader is in its data, and that position as the few integers of a `state_dict`.

To resume under another world size, a loader plans the epoch for the world that began it, and hands
what each world left to the next. So a state needs only each world's size and last step.
"""

from __future__ import annotations

import itertools
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..storage.forks import Guard
from ..values.arguments import at_least
from .plan import EpochRandom, History, Sharding, Shuffle, World

_LARGEST_UNSTATED_WORLD = 1 << 15


def up_to(worlds: Iterable[World], end: int) -> History:
    """Return the worlds that took any of the steps before `end`, with no two alike in a row."""
    kept: list[World] = []
    for world in worlds:
        if min(world.end, end) > (kept[-1].end if kept else 0):
            if kept and kept[-1].size == world.size:
                kept.pop()
            kept.append(World(world.size, min(world.end, end)))
    return tuple(kept)


def _fingerprint(data: Any, settings: Any, sharding: Sharding, size: int, earlier: History) -> int:
    sharing = sharding.shuffle, 0, 0, size, sharding.drop_last
    return zlib.crc32(ascii((data, sharing, settings, *map(tuple, earlier))).encode())


def state_of(
    data: Any, settings: Any, sharding: Sharding, epoch: int, worlds: History
) -> dict[str, int]:
    """Return the state after these worlds' steps. `data` and `settings` make its fingerprint."""
    size, batches = worlds[-1] if worlds else (sharding.world_size, 0)
    state = {"seed": sharding.seed, "epoch": epoch, "batches": batches, "world_size": size}
    state["fingerprint"] = _fingerprint(data, settings, sharding, size, worlds[:-1])
    for number, world in enumerate(worlds[:-1]):
        state[f"world_size_{number}"], state[f"batches_{number}"] = world
    return state


def worlds_of(state: Mapping[str, int], data: Any, settings: Any, sharding: Sharding) -> History:
    """Return who took the state's steps. `data` and `settings` must be as they were."""
    earlier: History = ()
    while f"world_size_{len(earlier)}" in state:
        names = f"world_size_{len(earlier)}", f"batches_{len(earlier)}"
        earlier += (World(*(at_least(1, name, state.get(name, 0)) for name in names)),)
    wanted, batches = int(state["fingerprint"]), at_least(0, "batches", state["batches"])
    sizes: Iterable[int]
    if "world_size" in state:
        sizes = [at_least(1, "world_size", state["world_size"])]
    else:  # an older state has it only in its fingerprint
        sizes = itertools.chain([sharding.world_size], range(1, _LARGEST_UNSTATED_WORLD + 1))
    for size in sizes:
        if _fingerprint(data, settings, sharding, size, earlier) == wanted:
            return up_to((*earlier, World(size, batches)), batches)
    raise ValueError("the state is from a loader with other data or other settings")


def _checked_shuffle(shuffle: object) -> Shuffle:
    if not isinstance(shuffle, str):
        return bool(shuffle)
    if shuffle != "blocks":
        raise ValueError(f'shuffle is True, False or "blocks", not {shuffle!r}')
    return "blocks"


class LoaderPosition:
    """A loader's share of the data, its epoch, and how far into that it has come.

    Whoever changes it, or needs several of its fields to agree, holds `guard`.
    """

    def __init__(
        self, shuffle: Shuffle, seed: int, drop_last: bool, rank: int | None, world_size: int | None
    ) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("rank and world_size are given together")
        self.guard, self.ranked, shuffle = Guard(), rank is not None, _checked_shuffle(shuffle)
        self.sharding = Sharding(shuffle, at_least(0, "seed", seed), 0, 1, bool(drop_last))
        self.set_rank(rank or 0, 1 if world_size is None else world_size)
        self.epoch = self.resume_at = self.delivered = 0
        self.worlds: History = ()  # who took the steps before a loaded position
        self.moves = 0  # a pass counts its batches only until the next move
        self.requests = 0  # calls of `set_epoch` and `load_state_dict`
        self.named = False  # the latest of them was `set_epoch`
        self.watchers: list[Callable[[LoaderPosition], None]] = []  # told of each of them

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

    def random(self) -> EpochRandom:
        with self.guard.lock:
            return EpochRandom(self.sharding, self.epoch)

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
