"""A RETURNN dataset over tables joined by key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from returnn.datasets.basic import DatasetSeq
from returnn.datasets.cached2 import CachedDataset2

from ..loaders.join import JoinedStreams
from ..loaders.streams import Sounds, Stream, as_rows, cast_exactly, note_sound

__all__ = ["KaldiDataset"]


class KaldiDataset(CachedDataset2):
    """A RETURNN dataset over tables.

    In a config: `{"class": KaldiDataset, "streams": {...}, "num_classes": {...}}`.

    `streams` maps RETURNN's data keys, such as "data" and "classes", to tables. `num_classes`
    gives the size of each integer stream's vocabulary. The first stream's lengths order the data.
    """

    def __init__(
        self,
        streams: Mapping[str, Any],
        num_classes: Mapping[str, int] | None = None,
        skip_mismatched: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # RETURNN pickles a dataset by reading its arguments back from these names.
        self._streams, self._num_classes = streams, num_classes
        self._skip_mismatched = skip_mismatched
        self._joined = JoinedStreams(streams, None, skip_mismatched)
        self._lengths = self._joined.first.lengths
        self._order: Sequence[int] = []
        self.num_outputs = {}
        for name, stream in self._joined.streams.items():
            stream.measure()
            self._joined.check_stored(stream)
            size = stream.row_shape[-1] if stream.row_shape else 1
            if self.is_data_sparse(name):
                if name not in (num_classes or {}):
                    raise ValueError(f"num_classes must say how many classes {name!r} has")
                size = (num_classes or {})[name]
            self.num_outputs[name] = (size, len(stream.row_shape) + (not stream.scalar))
        self.num_inputs = self.num_outputs.get("data", (0, 0))[0]

    def init_seq_order(
        self,
        epoch: int | None = None,
        seq_list: Sequence[str] | None = None,
        seq_order: Sequence[int] | None = None,
    ) -> bool:
        super().init_seq_order(epoch=epoch, seq_list=seq_list, seq_order=seq_order)
        if seq_list is not None:
            numbers = {tag: number for number, tag in enumerate(self.get_all_tags())}
            self._order = [numbers[tag] for tag in seq_list]
        elif seq_order is not None:
            self._order = seq_order
        elif epoch is None:
            self._order = []
        else:
            self._order = self.get_seq_order_for_epoch(
                epoch, len(self._joined), lambda number: int(self._lengths[number])
            )
        self._num_seqs = len(self._order)
        return True

    def _collect_single_seq(self, seq_idx: int) -> Any:
        if seq_idx >= len(self._order):
            return None
        number = self._order[seq_idx]
        [key], streams = self._joined.keys([number]), self._joined.streams
        features = {name: self._read(stream, number, key) for name, stream in streams.items()}
        return DatasetSeq(seq_idx, features, seq_tag=key)

    def _read(self, stream: Stream, number: int, key: str) -> Any:
        value, sounds = stream.value(int(stream.positions[number])), Sounds()
        note_sound(sounds, value, key)
        self._joined.check_sounds(stream.name, sounds)
        return cast_exactly(as_rows(value, stream.name, key), stream.dtype, stream.name, key)

    def get_all_tags(self) -> list[str]:
        return self._joined.keys(range(len(self._joined)))

    def get_total_num_seqs(self, *, fast: bool = False) -> int:
        return len(self._joined)

    def get_current_seq_order(self) -> Sequence[int]:
        return self._order

    def have_corpus_seq_idx(self) -> bool:
        return True

    def get_corpus_seq_idx(self, seq_idx: int) -> int:
        return int(self._order[seq_idx])

    def supports_sharding(self) -> bool:
        return True

    def supports_seq_order_sorting(self) -> bool:
        return True

    def get_data_keys(self) -> list[str]:
        return list(self._joined.streams)

    def get_target_list(self) -> list[str]:
        return [name for name in self._joined.streams if name != "data"]

    def get_data_dtype(self, key: str) -> str:
        return self._joined.streams[key].dtype.name

    def get_data_dim(self, key: str) -> int:
        return int(self.num_outputs[key][0])

    def get_data_shape(self, key: str) -> list[int]:
        return list(self._joined.streams[key].row_shape)

    def is_data_sparse(self, key: str) -> bool:
        stream = self._joined.streams[key]
        if stream.row_shape or stream.dtype.kind not in "iu":
            return False
        return stream.dtype.name in ("int32", "int64") or key in (self._num_classes or ())
