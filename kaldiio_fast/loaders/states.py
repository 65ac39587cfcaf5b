"""A loader's place as a few integers.

The world size is in the fingerprint only, as it was in release 0.1.0. Each earlier world of the
epoch adds two integers.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from ..values.arguments import at_least
from .sharding import History, Sharding, World

_LARGEST_WORLD = 1 << 15  # that a state is looked for under, other than the loader's own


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
    size, batches = worlds[-1] if worlds else (sharding.world_size, 0)
    state = {"seed": sharding.seed, "epoch": epoch, "batches": batches}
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
    for size in itertools.chain([sharding.world_size], range(1, _LARGEST_WORLD + 1)):
        if _fingerprint(data, settings, sharding, size, earlier) == wanted:
            return up_to((*earlier, World(size, batches)), batches)
    raise ValueError("the state is from a loader with other data or other settings")
