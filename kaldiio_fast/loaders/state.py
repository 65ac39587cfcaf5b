"""Where a loader is in its data, and that position as the few integers of a `state_dict`.

To resume under another world size, a loader plans the epoch for the world that began it, and hands
what each world left to the next. So a state needs only each world's size and last step.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
import sys
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from ..threads import Lock
from ..values.arguments import at_least, whole_number
from .plan import EpochRandom, History, Sharding, Shuffle, World

_LARGEST_WORLD = 1 << 17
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


def history_of(worlds: History, size: int) -> History:
    """Return the worlds from which one of this size takes an epoch over."""
    return up_to((*worlds, World(size, sys.maxsize)), sys.maxsize)[:-1]


def _checked_world_size(name: str, size: int) -> int:
    return whole_number(name, size, 1, _LARGEST_WORLD)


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
        size_name, end_name = f"world_size_{len(earlier)}", f"batches_{len(earlier)}"
        size = _checked_world_size(size_name, state[size_name])
        earlier += (World(size, at_least(1, end_name, state.get(end_name, 0))),)
    wanted, batches = int(state["fingerprint"]), at_least(0, "batches", state["batches"])
    sizes: Iterable[int]
    if "world_size" in state:
        sizes = [_checked_world_size("world_size", state["world_size"])]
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


class Bookmark(NamedTuple):
    """Says where the next pass starts."""

    moves: int  # how many bookmarks came before. A pass counts only while its own is the latest
    seed: int
    epoch: int
    worlds: History = ()  # who took the steps before a loaded state
    named: bool = False  # `set_epoch` chose the epoch, and no pass has used that choice
    finished: bool = False  # a pass gave the last batch, so the next one takes the next epoch
    tries: int = 0  # how many passes went beyond their first batch

    @property
    def start(self) -> int:
        return self.worlds[-1].end if self.worlds else 0

    def moved_to(self, epoch: int) -> Bookmark:
        return Bookmark(self.moves + 1, self.seed, epoch)


@dataclasses.dataclass
class Progress:
    """How far the latest pass has come: after `worlds`, up to `steps`, among `size` ranks.

    That pass advances `steps` without the position's lock.
    """

    worlds: History
    steps: int
    size: int | None = None  # until a pass has begun


class Watcher(Protocol):
    """Keeps a position in step with its copies in other processes."""

    def pull(self, position: LoaderPosition) -> None:
        """Bring the position up to date."""

    def push(self, position: LoaderPosition) -> None:
        """Tell the copies of a new bookmark."""


class LoaderPosition:
    """A loader's share of the data, its epoch, and how far into that it has come.

    Whoever changes it, or needs several of its fields to agree, holds `lock`.
    """

    def __init__(
        self, shuffle: Shuffle, seed: int, drop_last: bool, rank: int | None, world_size: int | None
    ) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("rank and world_size are given together")
        self.lock, self.ranked = Lock(), rank is not None
        self._shuffle, self._drop_last = _checked_shuffle(shuffle), bool(drop_last)
        self.set_rank(rank or 0, 1 if world_size is None else world_size)
        self.watcher: Watcher | None = None
        self.adopt(Bookmark(0, at_least(0, "seed", seed), 0))

    def __getstate__(self) -> dict[str, Any]:
        with self.lock.held:
            self.refresh()
            own = {"lock": None, "watcher": None, "progress": copy.copy(self.progress)}
            return self.__dict__ | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, lock=Lock())

    def set_rank(self, rank: int, world_size: int) -> None:
        size = _checked_world_size("world_size", world_size)
        self.rank, self.world_size = whole_number("rank", rank, 0, size - 1), size

    def random(self, mark: Bookmark | None = None) -> EpochRandom:
        """Return this rank's random numbers for the epoch of a bookmark, or for the current one."""
        with self.lock.held:
            mark = mark or self.refresh()
            ranks = self.rank, self.world_size
        return EpochRandom(Sharding(self._shuffle, mark.seed, *ranks, self._drop_last), mark.epoch)

    def refresh(self) -> Bookmark:
        """Return the bookmark, with what any worker processes have done to it."""
        with self.lock.held:
            if self.watcher:
                self.watcher.pull(self)
            return self.mark

    def adopt(self, mark: Bookmark) -> None:
        """Go to a bookmark, and tell nobody."""
        self.mark, self.progress = mark, Progress(mark.worlds, mark.start)

    def update(self, mark: Bookmark) -> None:
        """Replace the bookmark. The progress stands, unless the new one has moved."""
        if mark.moves != self.mark.moves:
            self.adopt(mark)
        self.mark = mark
        if self.watcher:
            self.watcher.push(self)

    def worlds_up_to(self, steps: int) -> History:
        worlds, size = self.progress.worlds, self.progress.size
        return up_to((*worlds, World(size or self.world_size, steps)), steps)
