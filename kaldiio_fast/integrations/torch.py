"""PyTorch datasets over tables and loaders."""

from __future__ import annotations

import copy
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from .._core import FillPool
from ..loaders.collate import Batch
from ..loaders.fill import MixWarner, Sounds, note_sound
from ..loaders.join import JoinedStreams
from ..loaders.loader import Loader, Pass
from ..loaders.plan import History, World
from ..loaders.state import LoaderPosition, up_to
from ..loaders.streams import as_rows, is_text

__all__ = ["LoaderDataset", "TableDataset"]


def _tensor(array: Any) -> Any:
    """Labels become int64, which PyTorch's losses ask for."""
    if array.dtype.kind == "V":  # bfloat16, which PyTorch takes only as its bits
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.astype(np.int64) if array.dtype == np.int32 else array)


def _tensors(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x if isinstance(x, list) else _tensor(x) for name, x in arrays.items()}


def _as_tensors(item: Any) -> Any:
    if isinstance(item, Batch):
        return Batch(item.keys, _tensors(item.data), _tensors(item.lengths))
    return _tensors(item)


class TableDataset(torch.utils.data.Dataset):
    """A map-style dataset. Each item is a dict of the utterance's "key" and a tensor a stream."""

    def __init__(
        self,
        streams: Mapping[str, Any],
        *,
        keys: Iterable[str] | None = None,
        skip_mismatched: bool = False,
    ) -> None:
        self._joined = JoinedStreams(streams, keys, skip_mismatched)
        if "key" in streams:
            raise ValueError('a stream cannot be named "key"')
        self._forget_sounds()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._forget_sounds()

    def _forget_sounds(self) -> None:
        """Any of the items given so far may meet in a batch."""
        self._sounds: dict[str, Sounds] = {name: {} for name in self._joined.streams}
        self._warner = MixWarner()

    def __len__(self) -> int:
        return len(self._joined)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = [{"key": key} for key in self._joined.keys(indices)]
        for name, stream in self._joined.streams.items():
            values = stream.values(stream.positions[np.asarray(indices, np.int64)].tolist())
            for item, value in zip(items, values, strict=True):
                note_sound(self._sounds[name], value, item["key"])
                if not (stream.text or is_text(value)):
                    array = as_rows(value, name, item["key"])
                    value = _tensor(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
                item[name] = value
        self._warner.check({name: sounds.copy() for name, sounds in self._sounds.items()})
        return items


_MOST_WORKERS = 4096
_MOST_WORLDS = 1024  # in one epoch


class _Views(NamedTuple):
    """The parts of the shared memory."""

    published: Any
    worlds: Any  # the rest of what is published
    restored: Any  # a flag, a seed and an epoch
    repeated: Any  # the latest `move` whose epoch a worker began again
    used: Any  # each worker's latest `move`
    loaded: Any  # each worker's next step, and how many worlds it knows of
    loaded_worlds: Any


_SIZES = _Views(6, 2 * _MOST_WORLDS, 3, 1, _MOST_WORKERS, 2 * _MOST_WORKERS, 2 * _MOST_WORLDS)


def _numbers_of(worlds: History) -> list[int]:
    if len(worlds) > _MOST_WORLDS:
        raise ValueError(f"the world size has changed over {_MOST_WORLDS} times in this epoch")
    return [number for world in worlds for number in world]


def _worlds_of(numbers: list[int]) -> History:
    return tuple(map(World, numbers[::2], numbers[1::2]))


def _in_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


class _Published(NamedTuple):
    move: int  # counted from 1
    seed: int
    epoch: int
    batches: int
    named: int  # one more than the epoch that `set_epoch` last named, or 0
    worlds: int


class _SharedPosition:
    """Keeps the copies of a loader in worker processes at the place that the user chose.

    A worker's first pass starts where its copy was made, however late the worker gets going. Only
    shared memory tells a persistent worker of later moves, and tells anyone what workers did.
    """

    def __init__(self, place: LoaderPosition) -> None:
        self._memory = torch.zeros(sum(_SIZES), dtype=torch.int64)
        self._named, self._has_begun, self._loaded_in_worker = 0, False, False
        self._read_here = 0  # the `move` that this process last began a pass at
        self._has_reported = False
        self._share()
        self.publish(place)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_views": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._share()

    def _share(self) -> None:
        """A spawned worker's memory is its parent's already. Any other copy gets its own."""
        numbers = self._memory.share_memory_().numpy().view(np.uint64)
        self._views = _Views(*np.split(numbers, np.cumsum(_SIZES)[:-1]))

    def publish(self, place: LoaderPosition) -> None:
        if place.named:
            self._named = place.epoch + 1
        known = place.moves + 1, place.sharding.seed, place.epoch, place.resume_at, self._named
        if not _in_worker():
            self._views.worlds[: 2 * len(place.worlds)] = _numbers_of(place.worlds)
            self._views.published[:] = self._known = _Published(*known, len(place.worlds))
            self._views.restored[0] &= place.named
        elif not place.named:
            self._loaded_in_worker = True
            self.note_restored(place)

    def note_restored(self, place: LoaderPosition) -> None:
        """StatefulDataLoader loads a state only as a pass starts, after the user's `set_epoch`."""
        self._views.restored[:] = 1, place.sharding.seed, place.epoch

    def is_read_elsewhere(self) -> bool:
        return not _in_worker() and self._read_here != self._views.used[0] == self._known.move

    def begin_pass(self, place: LoaderPosition, worker: int, workers: int) -> bool:
        """Return whether this worker was given a state of its own."""
        latest = _Published(*self._views.published.tolist())
        if self._has_begun and latest != self._known and not self._loaded_in_worker:
            self._known, self._named = latest, latest.named
            worlds = _worlds_of(self._views.worlds[: 2 * latest.worlds].tolist())
            place.move(latest.seed, latest.epoch, latest.batches, worlds)
        is_restored, seed, epoch = self._views.restored.tolist()
        if is_loaded_here := self._loaded_in_worker:
            pass
        elif is_restored:
            place.move(seed, self._named - 1 if self._named else epoch, 0)
        elif self._views.used[worker] == self._known.move:  # a loaded place serves one pass
            place.resume_at, self._views.repeated[0] = 0, self._known.move
        self._views.used[worker::workers] = self._read_here = self._known.move
        self._has_begun, self._loaded_in_worker = _in_worker(), False
        return is_loaded_here

    def follow_workers(self, place: LoaderPosition) -> None:
        """Once they have begun the epoch again, earlier worlds have no part in it."""
        with place.guard.lock:
            if not _in_worker() and place.worlds and self._views.repeated[0] == self._known.move:
                place.worlds, place.resume_at = (), 0

    def report_loaded(self, place: LoaderPosition, worker: int) -> None:
        """StatefulDataLoader gives each worker the state from after its own latest batch.

        None of them alone tells where the last world stopped, but they agree on all else.
        """
        known, self._has_reported = _numbers_of(place.worlds)[:-1], True
        self._views.loaded_worlds[: len(known)] = known
        self._views.loaded[2 * worker : 2 * worker + 2] = (
            place.delivered + worker,
            len(place.worlds),
        )

    def agree_on_worlds(self, place: LoaderPosition, workers: int) -> None:
        """StatefulDataLoader asks for no batch until every worker has reported."""
        if not self._has_reported:
            return
        self._has_reported = False
        reports = self._views.loaded[: 2 * workers].tolist()
        consumed, count = min(reports[::2]), max(reports[1::2])
        known = self._views.loaded_worlds[: 2 * count].tolist()
        place.worlds = up_to(_worlds_of([*known[:-1], consumed]), consumed) if count else ()


class _TensorPass(Pass[Any]):
    """Has a state only so that StatefulDataLoader says when it has restored the dataset."""

    def __init__(self, loader: Loader[Any], shared: _SharedPosition) -> None:
        info = torch.utils.data.get_worker_info()
        worker, workers = (0, 1) if info is None else (info.id, info.num_workers)
        self._shared, self._worker = shared, worker
        with loader._position.guard.lock:
            self._is_loaded_here = shared.begin_pass(loader._position, worker, workers)
            super().__init__(loader, worker, workers)

    def _begin(self, loader: Loader[Any], pool: FillPool, first: int) -> Generator[Any, None, None]:
        shared, workers = self._shared, self._step

        def once_all_are_loaded() -> Generator[Any, None, None]:
            shared.agree_on_worlds(loader._position, workers)
            self._worlds = loader._position.worlds
            yield from loader._begin(pool, first, workers)

        if self._is_loaded_here:
            return once_all_are_loaded()
        return super()._begin(loader, pool, first)

    def __next__(self) -> Any:
        return _as_tensors(super().__next__())

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self._position.epoch}

    def load_state_dict(self, _: Mapping[str, int]) -> None:
        self._shared.note_restored(self._position)
        if self._is_loaded_here:
            self._shared.report_loaded(self._position, self._worker)


class LoaderDataset(torch.utils.data.IterableDataset):
    """A loader's batches as tensors. Give it to a DataLoader with `batch_size=None`.

    Unless the loader was given a rank, it takes its rank and world size from torch.distributed,
    which must by then be initialised. The order is the same for any number of workers.
    """

    def __init__(self, loader: Loader[Any]) -> None:
        self.loader, ranks = loader, torch.distributed
        if not loader._position.ranked and ranks.is_available() and ranks.is_initialized():
            loader._position.set_rank(ranks.get_rank(), ranks.get_world_size())
            loader._check_ranks()
        self._shared = _SharedPosition(loader._position)
        loader._position.watchers.append(self._shared.publish)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        place = self.loader._position
        place.watchers.append(self._shared.publish)

    def __copy__(self) -> LoaderDataset:
        twin = object.__new__(type(self))
        own = {"loader": copy.copy(self.loader), "_shared": copy.deepcopy(self._shared)}
        twin.__setstate__(self.__dict__ | own)
        return twin

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def state_dict(self, batches: int | None = None) -> dict[str, int]:
        """Return the place after that many batches of this epoch, or else the place reached."""
        if batches is None and self._shared.is_read_elsewhere():
            raise TypeError("worker processes read this dataset, so pass the batches consumed")
        self._shared.follow_workers(self.loader._position)
        return self.loader.state_dict(batches)

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.loader.load_state_dict(state)

    def __len__(self) -> int:
        self._shared.follow_workers(self.loader._position)
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        return _TensorPass(self.loader, self._shared)
