"""Padded batches of whole or cropped utterances: the options, and each epoch's plan."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core import FillPool, is_float
from ..stages.spec_augment import SpecAugment
from ..storage.workers import thread_count
from ..values.arguments import at_least
from .base import Loader, work_ahead
from .blocks import Runs, plan_blocks
from .draws import Chance, Crops
from .fetching import Fetcher, find_runs
from .layout import Layout, Pad
from .making import Augmenting, Batch, BatchMaker, Changes, Recipe
from .place import Place
from .plan import Batches, Epoch, Sizing, plan_batches
from .reading import Stream
from .sampling import Sampler, draw, plan_sampled, running_weights
from .sharding import History, Numbers, Sharding, Shuffle
from .streams import Joined

__all__ = ["Batch", "BatchLoader"]


def _checked_crop(crop: Any) -> int | tuple[int, int] | None:
    if not isinstance(crop, (tuple, list)):
        return crop if crop is None else at_least(1, "crop", crop)
    if len(crop) != 2:
        raise ValueError(f"crop is a length, or (shortest, longest), not {crop!r}")
    return at_least(1, "crop", crop[0]), at_least(crop[0], "the longest crop", crop[1])


def _check_functions(transform: Any, augment: Any) -> None:
    each = transform.values() if isinstance(transform, Mapping) else [transform]
    if any(isinstance(function, SpecAugment) for function in (*each, augment)):
        raise TypeError('SpecAugment goes with a stream, as in augment={"feats": SpecAugment()}')
    for name, function in augment.items() if isinstance(augment, Mapping) else ():
        if not callable(function):
            raise TypeError(f"augment needs a function for {name!r}, not {function!r}")


def _streams_of_frames(streams: list[Stream]) -> list[Stream]:
    """Leave out the labels of whole utterances: single values, and float vectors of one size."""
    frames = next((stream for stream in streams if (stream.lengths != 1).any()), None)

    def is_label(stream: Stream) -> bool:
        if frames is None or np.array_equal(stream.lengths, frames.lengths):
            return False
        is_vector = is_float(stream.dtype) and not (stream.row_shape or stream.audio)
        return bool((stream.lengths == (stream.lengths[0] if is_vector else 1)).all())

    framed = [stream for stream in streams if not (is_label(stream) or stream.scalar)]
    return framed or streams


class BatchLoader(Loader[Batch]):
    """Yields padded batches from streams joined by key. See docs/loaders.md."""

    # What a loader that release 0.1.0 pickled lacks.
    _augment: Augmenting | None = None
    _sampler: Sampler | None = None
    _weights: NDArray[np.float64] | None = None  # a running sum
    _epoch_size = 0
    _runs: Runs | None = None

    def __init__(
        self,
        streams: Mapping[str, Any],
        batch_size: int | None = None,
        *,
        max_frames: int | None = None,
        bucket: bool | None = None,
        pad: Pad = 0,
        bos: Mapping[str, int] | None = None,
        eos: Mapping[str, int] | None = None,
        crop: int | tuple[int, int] | None = None,
        aligned: Iterable[str] | None = None,
        transform: Changes | None = None,
        augment: Augmenting | None = None,
        keys: Iterable[str] | None = None,
        min_length: int | None = None,
        max_length: int | None = None,
        weights: Mapping[str, float] | ArrayLike | None = None,
        epoch_size: int | None = None,
        sampler: Sampler | None = None,
        skip_mismatched: bool = False,
        shuffle: Shuffle = False,
        seed: int = 0,
        drop_last: bool = False,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if sampler is not None:
            planning: dict[str, Any] = {"batch_size": batch_size, "max_frames": max_frames}
            planning |= {"bucket": bucket, "weights": weights, "epoch_size": epoch_size}
            planning["shuffle"] = shuffle or None
            if given := [name for name, value in planning.items() if value is not None]:
                raise ValueError(f"a sampler makes the batches, so {given[0]} cannot go with it")
        elif batch_size is None and max_frames is None:
            raise ValueError("give batch_size, max_frames or both")
        _check_functions(transform, augment)
        is_drawn = weights is not None or epoch_size is not None
        if is_drawn and shuffle == "blocks":
            raise ValueError('shuffle="blocks" cannot go with weights or epoch_size')
        self._sizing = Sizing(
            batch_size if batch_size is None else at_least(1, "batch_size", batch_size),
            max_frames if max_frames is None else at_least(1, "max_frames", max_frames),
            max_frames is not None if bucket is None else bool(bucket),
        )
        self._crop, self._sampler = _checked_crop(crop), sampler
        place = Place(shuffle or is_drawn, seed, drop_last, rank, world_size)
        self._threads = thread_count(threads)
        joined = self._joined = Joined(streams, keys, skip_mismatched)
        self._pad, self._bos, self._eos = pad, dict(bos or {}), dict(eos or {})
        self._transform, self._augment = transform, augment
        self._check_names()
        self._align(aligned)
        self._keep_lengths(min_length, max_length)
        if is_drawn:
            evenly = np.ones(joined.asked)
            self._weights = running_weights(evenly if weights is None else weights, joined)
            size = len(joined) if epoch_size is None else epoch_size
            self._epoch_size = at_least(1, "epoch_size", size)
        if transform is None:
            self._measure()
        if shuffle == "blocks":
            self._runs = find_runs(joined)
        self._planned: tuple[Any, Batches] | None = None
        super().__init__(joined, place)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_planned": None}  # as large as the list of keys

    def _check_names(self) -> None:
        """One function of a whole utterance may give other names than the streams have."""
        if callable(self._transform):
            return
        self._joined.named(self._transform or (), "transform")
        if not callable(self._augment):
            self._joined.named(self._augment or (), "augment")
            self._joined.named(self._pad if isinstance(self._pad, Mapping) else (), "pad")
            self._joined.named([*self._bos, *self._eos], "bos or eos")

    def _align(self, aligned: Iterable[str] | None) -> None:
        if aligned is not None:
            self._aligned = self._joined.named(aligned, "aligned")
        else:
            streams = self._joined.streams.values() if self._crop else ()
            plain = [s for s in streams if not (s.text or self._layout_of(s.name).tokens)]
            self._aligned = _streams_of_frames(plain)
        if self._crop and not self._aligned:
            raise ValueError("crop needs a stream to cut; name it in aligned=")
        self._joined.align(self._aligned, "; aligned= names the streams whose frames line up")

    def _keep_lengths(self, shortest: int | None, longest: int | None) -> None:
        if shortest is None and longest is None:
            return
        name, lengths = self._joined.first.name, self._joined.first.lengths
        kept = lengths >= (shortest := at_least(0, "min_length", shortest or 0))
        if longest is not None:
            kept &= lengths <= at_least(shortest, "max_length", longest)
        if len(kept) and not kept.any():
            raise ValueError(
                f"min_length and max_length leave nothing: the lengths in {name!r} "
                f"run from {lengths.min()} to {lengths.max()}"
            )
        self._joined.keep(kept)

    def _measure(self) -> None:
        """Read lengths now, so that forked workers inherit them, unless that runs commands."""
        for stream in self._joined.streams.values():
            plans = stream is self._joined.first and self._is_sized
            idle = stream.text or callable(self._augment) or stream.index.has_commands()
            if plans or stream.measured or not idle:
                stream.prepare()
                if not (stream.text or self._recipe().needs_python(stream)):
                    self._layout_of(stream.name).fillings(stream.dtype)

    @property
    def _is_sized(self) -> bool:
        """Whether the plan depends on lengths."""
        return bool(self._sizing.bucket or self._sizing.max_frames)

    def _layout_of(self, name: str) -> Layout:
        pad = self._pad.get(name, 0) if isinstance(self._pad, Mapping) else self._pad
        return Layout(name, pad, self._bos.get(name), self._eos.get(name))

    def _recipe(self) -> Recipe:
        named = {*self._bos, *self._eos}, {*self._pad} if isinstance(self._pad, Mapping) else set()
        functions = self._transform, self._augment
        return Recipe(self._joined, self._aligned, self._layout_of, *named, *functions)

    def _settings(self) -> tuple[Any, ...]:
        sized = self._sizing.bucket or self._sizing.max_frames  # False and None differ in a state
        total = sized and int(self._planning_lengths().sum())
        facts = "batches", self._sizing[:], self._crop, total
        if self._weights is not None:
            return *facts, self._epoch_size, zlib.crc32(self._weights.data)
        return (*facts, self._runs.facts) if self._runs else facts

    def _has_steady_length(self) -> bool:
        is_uneven = self._weights is not None or self._runs is not None
        if self._sampler is not None or (is_uneven and self._sizing.max_frames):
            return False
        return self._sizing.bucket or not (self._sizing.max_frames and self._place.sharding.shuffle)

    def _most_batches(self) -> int | None:
        if self._sampler is not None:
            return None
        return -(-(self._epoch_size or len(self._joined)) // self._place.sharding.world_size)

    def _check_ranks(self) -> None:
        super()._check_ranks()
        if self._sizing.max_frames and not self._has_steady_length():
            fallback = self._place.sharding._replace(shuffle=True)  # of an unlucky epoch
            self._plan_with(self._sizing._replace(bucket=True), fallback, 0)

    def _planning_lengths(self) -> Numbers:
        first = self._joined.first
        lengths: Numbers = first.lengths + self._layout_of(first.name).tokens
        if self._crop and first in self._aligned:
            lengths -= np.maximum(first.lengths - np.max(self._crop), 0)
        return lengths

    def _plan_with(self, sizing: Sizing, sharding: Sharding, epoch: int) -> Epoch:
        if self._sampler is not None:
            return plan_sampled(self._sampler, self._joined, sharding, epoch)
        lengths = self._planning_lengths() if sizing.bucket or sizing.max_frames else None
        if self._runs and sharding.shuffle == "blocks":
            return plan_blocks(self._runs, lengths, sizing, sharding, epoch)
        if self._weights is None:
            return plan_batches(len(self._joined), lengths, sizing, sharding, epoch)
        drawn = draw(self._weights, self._epoch_size, sharding, epoch)
        lengths = None if lengths is None else lengths[drawn]
        return plan_batches(len(drawn), lengths, sizing, sharding, epoch)._replace(drawn=drawn)

    def _plan(self, epoch: int, history: History) -> Batches:
        planned, sharding = self._planned, self._place.sharding
        if planned is None or planned[0] != (epoch, sharding, history):
            first = sharding._replace(rank=0, world_size=history[0].size) if history else sharding
            plan = self._plan_with(self._sizing, first, epoch).share(sharding, history)
            planned = self._planned = (epoch, sharding, history), plan
        return planned[1]

    def _length(self, history: History) -> int:
        return self._plan(self.epoch, history).end

    def padding_report(self) -> dict[str, float]:
        """Count the first stream's frames and padding on this rank, with and without buckets."""
        with self._place.guard.lock:
            sharding, epoch, plan = self._place.sharding, self.epoch, self._plan(self.epoch, ())
        lengths, sizing = self._planning_lengths(), self._sizing._replace(bucket=False)
        without = self._plan_with(sizing, sharding, epoch).share(sharding)
        padding, unbucketed = plan.padding(lengths), without.padding(lengths)
        return {
            "frames": sum(int(lengths[plan.members(n)].sum()) for n in range(plan.end)),
            "padding": padding,
            "padding_unbucketed": unbucketed,
            "saved": 1 - padding / unbucketed if unbucketed else 0.0,
        }

    def _items(
        self, pool: FillPool, epoch: int, steps: range, history: History
    ) -> Generator[Batch, None, None]:
        plan, chance, crops = self._plan(epoch, history), Chance(self._place.sharding, epoch), None
        if self._crop:
            lengths = self._aligned[0].lengths
            lengths = lengths if plan.drawn is None else lengths[plan.drawn]
            crops = Crops(self._crop, lengths, chance, plan.end)
        maker = BatchMaker(self._recipe(), pool, chance, self._threads)
        fetcher = None
        if plan.windows is not None:
            fetcher = Fetcher(pool, maker.streams_read, plan.by_window(steps))

        def start(step: int) -> Callable[[], Batch]:
            members, draws = plan.members(step), plan.draws(step)
            cut = crops.cut(step, draws) if crops else None
            if fetcher is None:
                return maker.start(members, draws, cut, {})
            window = plan.window(step)
            return fetcher.then_reach(
                window, maker.start(members, draws, cut, fetcher.streams(window))
            )

        def depth(threads: int) -> int:
            """Threads that were started to hide latency each need a record to wait for."""
            extra = 2 * (threads - self._threads)
            return max(3, extra // int(np.diff(plan.spans[0])[0])) if extra else 3

        has_functions = any(map(self._recipe().needs_python, self._joined.streams.values()))
        reading = self._joined.readers(self._threads, has_functions)
        return work_ahead(pool, steps, start, depth, self._threads, reading)
