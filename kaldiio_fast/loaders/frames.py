"""Minibatches of frames with their context: the options, and each epoch's order and batches."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._core import FillPool
from ..storage.workers import thread_count
from ..values.arguments import at_least
from .base import Loader, work_ahead
from .blocks import Runs, order_frames
from .draws import Chance
from .fetching import find_runs
from .frame_buffers import BufferMaker, FrameOrder
from .frame_plan import FramePlan
from .frame_values import Frames, FrameValues, checked_columns
from .place import Place
from .sharding import History, Shuffle
from .streams import Joined


def _take_joined(pieces: list[Frames]) -> Frames:
    batch = pieces.pop()
    if pieces:
        batch = {name: np.concatenate([p[name] for p in (*pieces, batch)]) for name in batch}
        pieces.clear()
    return batch


class FrameLoader(Loader[Frames]):
    """Yields dicts of frames from streams whose frames line up. See docs/loaders.md."""

    _runs: Runs | None = None

    def __init__(
        self,
        streams: Mapping[str, Any],
        batch_size: int = 256,
        *,
        context: Mapping[str, int | tuple[int, int]] | None = None,
        buffer_frames: int = 1 << 17,
        flatten: bool = False,
        columns: Mapping[str, slice | Sequence[int]] | None = None,
        ignore_labels: Mapping[str, Iterable[int]] | None = None,
        map_labels: Mapping[str, Mapping[int, int]] | None = None,
        one_hot: Mapping[str, int] | None = None,
        keys: Iterable[str] | None = None,
        skip_mismatched: bool = False,
        shuffle: Shuffle = False,
        seed: int = 0,
        drop_last: bool = False,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._batch_size = at_least(1, "batch_size", batch_size)
        self._batches_a_buffer = max(at_least(1, "buffer_frames", buffer_frames) // batch_size, 1)
        self._context: dict[str, tuple[int, int]] = {}
        for name, sides in (context or {}).items():
            left, right = sides if isinstance(sides, (tuple, list)) else (sides, sides)
            self._context[name] = at_least(0, "context", left), at_least(0, "context", right)
        self._flatten, self._columns = flatten, dict(columns or {})
        self._ignored = {name: sorted(map(int, ids)) for name, ids in (ignore_labels or {}).items()}
        self._mapped = {name: dict(pairs) for name, pairs in (map_labels or {}).items() if pairs}
        self._one_hot = {name: at_least(1, "one_hot", n) for name, n in (one_hot or {}).items()}
        place = Place(shuffle, seed, drop_last, rank, world_size)
        self._threads = thread_count(threads)
        joined = self._joined = Joined(streams, keys, skip_mismatched)
        joined.named(self._context, "context")
        if flatten and not context:
            warnings.warn("flatten= has no effect without context=", stacklevel=2)
        if text := [name for name, stream in joined.streams.items() if stream.text]:
            raise ValueError(f"the stream {text[0]!r} is text, which has no frames")
        joined.align(list(joined.streams.values()))
        for stream in joined.streams.values():
            stream.confirm_empty()
        self._counts = joined.first.measure()  # of each utterance's frames that are not ignored
        for stream in joined.named(self._columns, "columns") if len(joined) else ():
            self._columns[stream.name] = checked_columns(stream, self._columns[stream.name])
        for stream in joined.named(
            [*self._ignored, *self._mapped, *self._one_hot], "a label option"
        ):
            if len(joined) and (
                stream.dtype.kind not in "iu" or stream.row_shape not in ((), (1,))
            ):
                raise ValueError(f"the stream {stream.name!r} is not one integer label a frame")
        if self._ignored:
            kept = map(self._values().kept_rows, range(len(joined)))
            self._counts = np.fromiter(map(len, kept), np.int64)
        if shuffle == "blocks":
            self._runs = find_runs(joined)
        super().__init__(joined, place)

    def _values(self) -> FrameValues:
        labels = self._ignored, self._mapped, self._one_hot
        return FrameValues(self._joined, self._context, self._flatten, self._columns, *labels)

    def _settings(self) -> tuple[Any, ...]:
        total = int(self._counts.sum())
        facts = "frames", self._batch_size, self._batches_a_buffer, self._ignored, total
        return (*facts, self._runs.facts) if self._runs else facts

    def _plan(self, history: History) -> FramePlan:
        return FramePlan(int(self._counts.sum()), self._batch_size, self._place.sharding, history)

    def _length(self, history: History) -> int:
        return self._plan(history).end

    def partitions(self, frames: int) -> Iterator[Frames]:
        """Yield this epoch in partitions of that many frames, each shuffled within itself."""
        whole = copy.copy(self)
        whole._batch_size, whole._batches_a_buffer = at_least(1, "frames", frames), 1
        whole._place.resume_at = 0
        return iter(whole)

    def _items(
        self, pool: FillPool, epoch: int, steps: range, history: History
    ) -> Generator[Frames, None, None]:
        # Not a generator itself, so that the pass keeps the seed that it began with.
        return self._batches(pool, self._plan(history), Chance(self._place.sharding, epoch), steps)

    def _order(self, plan: FramePlan, chance: Chance) -> FrameOrder:
        sharding, counts, windows = chance.sharding, self._counts, None
        if self._runs:
            starts = [share.start for share in plan.first_shares]
            order, windows = order_frames(self._runs, counts, starts, sharding, chance.epoch)
        else:
            order = sharding.order(len(counts), chance.epoch)
            order = order[counts[order] > 0]
        return FrameOrder(order, np.r_[0, np.cumsum(counts[order])], windows)

    def _batches(
        self, pool: FillPool, plan: FramePlan, chance: Chance, steps: range
    ) -> Generator[Frames, None, None]:
        visits = functools.partial(plan.visits, steps, self._batches_a_buffer)
        values, share, size = self._values(), plan.share, self._batch_size * self._batches_a_buffer
        start = BufferMaker(values, self._order(plan, chance), size, pool, chance, visits()).start
        reading = self._joined.readers(self._threads)
        buffers = work_ahead(pool, visits(), start, lambda _: 1, self._threads, reading)
        pieces: list[Frames] = []  # of a batch that goes on in the next buffer
        try:
            for visit in visits():
                rows, picks = next(buffers)
                base, count = visit.taken.start, len(visit.taken)
                picks = picks[visit.skipped : visit.skipped + count]
                for batch in visit.batches:
                    end = share.edge(batch + 1) - base
                    chosen = picks[max(share.edge(batch) - base, 0) : end]
                    pieces.append({name: values.gather(name, rows[name], chosen) for name in rows})
                    if end <= count:
                        yield _take_joined(pieces)
                del rows, picks
        finally:
            buffers.close()
