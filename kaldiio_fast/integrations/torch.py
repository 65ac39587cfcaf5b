"""PyTorch datasets over tables and loaders."""

from __future__ import annotations

import copy
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .._core import FillPool
from ..loaders.base import Controls, Loader, Pass
from ..loaders.batches import Batch
from ..loaders.rows import as_rows, is_text
from ..loaders.sounds import MixWarner, Sounds, note_sound
from ..loaders.streams import Joined
from .torch_place import SharedPlace

__all__ = ["LoaderDataset", "TableDataset"]

_SharedPlace = SharedPlace  # its name in the pickles of release 0.1.0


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
        self._joined = Joined(streams, keys, skip_mismatched)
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


class _TensorPass(Pass[Any]):
    """Has a state only so that StatefulDataLoader says when it has restored the dataset."""

    def __init__(self, controls: Controls[Any], shared: SharedPlace) -> None:
        info = torch.utils.data.get_worker_info()
        worker, workers = (0, 1) if info is None else (info.id, info.num_workers)
        self._shared, self._worker = shared, worker
        with controls.place.guard.lock:
            self._is_loaded_here = shared.begin_pass(controls.place, worker, workers)
            super().__init__(controls, worker, workers)

    def _begin(
        self, controls: Controls[Any], pool: FillPool, first: int
    ) -> Generator[Any, None, None]:
        shared, workers = self._shared, self._step

        def once_all_are_loaded() -> Generator[Any, None, None]:
            shared.agree_on_worlds(controls.place, workers)
            self._worlds = controls.place.worlds
            yield from controls.begin(pool, first, workers)

        if self._is_loaded_here:
            return once_all_are_loaded()
        return super()._begin(controls, pool, first)

    def __next__(self) -> Any:
        return _as_tensors(super().__next__())

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self._place.epoch}

    def load_state_dict(self, _: Mapping[str, int]) -> None:
        self._shared.note_restored(self._place)
        if self._is_loaded_here:
            self._shared.report_loaded(self._place, self._worker)


class LoaderDataset(torch.utils.data.IterableDataset):
    """A loader's batches as tensors. Give it to a DataLoader with `batch_size=None`.

    Unless the loader was given a rank, it takes its rank and world size from torch.distributed,
    which must by then be initialised. The order is the same for any number of workers.
    """

    def __init__(self, loader: Loader[Any]) -> None:
        self.loader, controls, ranks = loader, Controls(loader), torch.distributed
        if not controls.place.ranked and ranks.is_available() and ranks.is_initialized():
            controls.set_rank(ranks.get_rank(), ranks.get_world_size())
        self._shared = SharedPlace(controls.place)
        controls.place.watchers.append(self._shared.publish)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        place = Controls(self.loader).place
        if self.__dict__.pop("_place", None):  # pickled by release 0.1.0
            self._shared = SharedPlace(place)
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
        self._shared.follow_workers(Controls(self.loader).place)
        return self.loader.state_dict(batches)

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.loader.load_state_dict(state)

    def __len__(self) -> int:
        self._shared.follow_workers(Controls(self.loader).place)
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        return _TensorPass(Controls(self.loader), self._shared)
