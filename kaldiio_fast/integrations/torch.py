"""PyTorch datasets over tables and loaders."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ..loaders.base import Controls, Loader, Place
from ..loaders.batches import Batch
from ..loaders.streams import Joined, as_rows
from ..table.table import Table

__all__ = ["LoaderDataset", "TableDataset"]

_MOST_WORKERS = 4096


def _tensor(array: Any) -> Any:
    """Labels become int64, which PyTorch's losses ask for."""
    return torch.from_numpy(array.astype(np.int64) if array.dtype == np.int32 else array)


def _tensors(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _tensor(array) for name, array in arrays.items()}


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

    def __len__(self) -> int:
        return len(self._joined)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = [{"key": key} for key in self._joined.keys(indices)]
        for name, stream in self._joined.streams.items():
            positions = stream.positions[indices].tolist()
            values: Iterable[Any] = map(stream.value, positions)
            if stream.reader and len(positions) > 1:
                values = Table(stream.reader).read_many(positions, threads=1)
            for item, value in zip(items, values, strict=True):
                item[name] = _tensor(
                    np.require(as_rows(value, name, item["key"]), None, ["C", "W"])
                )
        return items


class _SharedPlace:
    """Persistent workers have their own copy of the loader, and see only shared memory."""

    def __init__(self) -> None:
        self._numbers = torch.zeros(3, dtype=torch.int64).share_memory_()
        # A loaded place serves one pass, so each worker marks that it has used it.
        self._used = torch.zeros(_MOST_WORKERS, dtype=torch.bool).share_memory_()

    def publish(self, place: Place) -> None:
        numbers = [place.sharding.seed, place.epoch, place.resume_at]
        self._numbers.copy_(torch.from_numpy(np.array(numbers, np.uint64).view(np.int64)))
        self._used[:] = False

    def move(self, place: Place, worker: int, workers: int) -> None:
        seed, epoch, batches = self._numbers.numpy().view(np.uint64).tolist()
        place.move(seed, epoch, 0 if self._used[worker] else batches, announce=False)
        self._used[worker::workers] = True


class LoaderDataset(torch.utils.data.IterableDataset):
    """A loader's batches as tensors. Give it to a DataLoader with `batch_size=None`.

    Unless the loader was given a rank, it takes its rank and world size from torch.distributed,
    which must by then be initialised. The order is the same for any number of workers.
    """

    def __init__(self, loader: Loader[Any]) -> None:
        self.loader, controls, ranks = loader, Controls(loader), torch.distributed
        if not controls.place.ranked and ranks.is_available() and ranks.is_initialized():
            controls.set_rank(ranks.get_rank(), ranks.get_world_size())
        self._shared = _SharedPlace()
        self._shared.publish(controls.place)
        controls.place.watchers.append(self._shared.publish)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def state_dict(self, batches: int) -> dict[str, int]:
        """Return the place after that many batches of this epoch, which only the caller knows."""
        return self.loader.state_dict(batches)

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.loader.load_state_dict(state)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        number, workers = (0, 1) if worker is None else (worker.id, worker.num_workers)
        controls = Controls(self.loader)
        self._shared.move(controls.place, number, workers)
        return map(_as_tensors, controls.share(number, workers))
