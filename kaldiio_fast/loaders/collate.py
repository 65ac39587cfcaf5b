"""Makes the padded batches that a plan names.

Workers decode a stream straight into its array. Only where Python must see the values, as for a
`transform`, are they made one by one and then copied.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import CallJob, FillPool, FrameStage, Masks, is_audio, is_float, pooled_array
from ..errors import FormatError
from ..stages.spec_augment import SpecAugment
from ..table.table import by_recording
from ..values.arguments import filler
from .fill import (
    MASK_SEED,
    PAD_END,
    PAD_START,
    TARGET,
    Fetcher,
    Filling,
    new_tasks,
    write_padding,
)
from .join import JoinedStreams
from .plan import Crop, Crops, EpochRandom, Info, Numbers, RankPlan
from .streams import (
    LabelStream,
    Sounds,
    Stream,
    as_rows,
    cast_exactly,
    is_text,
    note_sound,
    row_shape_of,
)

Pad = float | str | Mapping[str, float | str]
Utterance = dict[str, Any]
Transform = Callable[[Utterance], Utterance] | Mapping[str, Callable[[Any], Any]]
Augment = Callable[[Utterance, Info], Utterance] | Mapping[str, Callable[[Any, Info], Any]]

_FLOAT_NAMES = ("nan", "inf", "-inf")


class Batch(NamedTuple):
    """`data[name]` is (utterances, longest, ...), and `lengths[name]` says how much is real.

    A stream of text is a list.
    """

    keys: list[str]
    data: dict[str, Any]
    lengths: dict[str, NDArray[np.int64]]


class Members(NamedTuple):
    """The utterances of one batch."""

    utterances: Numbers
    draws: Numbers
    keys: list[str]
    crop: Crop | None


class Layout:
    """Says where the utterances, tokens and padding of one stream go in an array of one type."""

    def __init__(self, name: str, dtype: np.dtype[Any], pad: Any, bos: Any, eos: Any) -> None:
        self._name, self._dtype = name, dtype
        self.tokens = sum(token is not None for token in (bos, eos))
        wraps = isinstance(pad, str) and pad == "wrap"
        if pad is None:
            raise TypeError(f'pad for {name!r} is None; give a number, or pad="wrap"')
        if wraps and self.tokens:
            raise ValueError(f'{name!r} has bos or eos, so it cannot have pad="wrap"')
        self.pad = None if wraps else self._cast("pad", pad).tobytes()
        self._bos = None if bos is None else self._cast("bos", bos)
        self._eos = None if eos is None else self._cast("eos", eos)

    def _cast(self, option: str, value: Any) -> NDArray[Any]:
        what = f"{option} for {self._name!r}"
        if isinstance(value, str) and not (is_float(self._dtype) and value.lower() in _FLOAT_NAMES):
            raise ValueError(f'{what} is {value!r}; give a number, or pad="wrap"')
        is_token = option != "pad" and isinstance(value, (int, np.integer))
        return filler(what, value, self._dtype, exact=is_token)

    def shape(self, counts: Numbers, least: int, row_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of a batch that has room for at least `least` rows of each utterance."""
        return len(counts), max(least, *counts.tolist()) + self.tokens, *row_shape

    def arrange(
        self, array: NDArray[Any], positions: Any, firsts: Any, counts: Numbers
    ) -> tuple[NDArray[Any], Numbers]:
        """Put the tokens in. Return the array as one run of rows, and the tasks that fill it."""
        size, longest = array.shape[:2]
        rows = array.reshape(size * longest, *array.shape[2:])
        starts = np.arange(size) * longest
        limits = starts + longest
        if self._bos is not None:
            rows[starts] = self._bos
            starts = starts + 1
        ends = starts + counts
        if self._eos is not None:
            rows[ends] = self._eos
            ends = ends + 1
        tasks = new_tasks(positions, firsts, counts, starts)
        tasks[:, PAD_START], tasks[:, PAD_END] = ends, limits
        return rows, tasks


def _of_one_type(name: str, keys: list[str], arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Return the arrays in the type that they have in common. Empty ones have no say in it."""
    if len({array.dtype for array in arrays}) == 1 and arrays[0].dtype.isnative:
        return arrays
    filled = [array for array in arrays if array.size] or arrays
    dtype = np.result_type(*dict.fromkeys(array.dtype for array in filled))
    each = zip(arrays, keys, strict=True)
    return [cast_exactly(array, dtype, name, key) for array, key in each]


class Recipe:
    """The options that say what a batch holds of its utterances."""

    def __init__(
        self,
        joined: JoinedStreams,
        pad: Pad,
        bos: Mapping[str, int] | None,
        eos: Mapping[str, int] | None,
        transform: Transform | None,
        augment: Augment | None,
        max_frames: int | None,
    ) -> None:
        self.joined, self.transform, self.augment = joined, transform, augment
        self._max_frames = max_frames
        self.cropped: list[str] = []  # the streams that a crop cuts
        self._pad, self._bos, self._eos = pad, dict(bos or {}), dict(eos or {})
        self._layouts: dict[tuple[str, np.dtype[Any]], Layout] = {}
        self._pad_names = list(pad) if isinstance(pad, Mapping) else []
        # One function of a whole utterance may give other names than the streams have.
        if not callable(transform):
            joined.named(transform or (), "transform")
            if not callable(augment):
                joined.named(augment or (), "augment")
                joined.named(self._pad_names, "pad")
                joined.named([*self._bos, *self._eos], "bos or eos")

    def check_names(self, given: list[str]) -> None:
        """Hold the options against the names that the user's functions gave."""
        if unknown := [n for n in (*self._pad_names, *self._bos, *self._eos) if n not in given]:
            raise ValueError(f"pad, bos or eos names {unknown[0]!r}, which transform does not give")

    def tokens(self, name: str) -> int:
        """Count the rows that `bos` and `eos` add to each utterance."""
        return sum(tokens.get(name) is not None for tokens in (self._bos, self._eos))

    def layout(self, name: str, dtype: np.dtype[Any]) -> Layout:
        if (name, dtype) not in self._layouts:
            pad = self._pad.get(name, 0) if isinstance(self._pad, Mapping) else self._pad
            bos, eos = self._bos.get(name), self._eos.get(name)
            self._layouts[name, dtype] = Layout(name, dtype, pad, bos, eos)
        return self._layouts[name, dtype]

    def least_rows(self, name: str, crop: Crop | None) -> int:
        """Return the rows to pad to: a cropped batch is as long as its crop, even if none is.

        `max_frames` comes first, since batches are planned by their utterances' own lengths.
        """
        if crop is None or self.transform is not None or name not in self.cropped:
            return 0
        if self._max_frames and (first := self.joined.first.name) in self.cropped:
            frames = len(crop.starts) * (crop.length + self.tokens(first))
            return crop.length if frames <= self._max_frames else 0
        return crop.length

    def check_budget(self, keys: list[str], data: dict[str, Any]) -> None:
        """Refuse a batch that the user's functions have made larger than `max_frames`."""
        name = self.joined.first.name
        frames = math.prod(getattr(data.get(name), "shape", ())[:2])
        if self._max_frames and frames > self._max_frames:
            raise ValueError(
                f"the batch of {keys[0]!r} has {frames} frames of {name!r}, over max_frames, since "
                "transform or augment made its utterances longer than they are stored. Cut the "
                "results to that length, or give batch_size= with bucket=True in its place"
            )

    def may_change(self, name: str) -> bool:
        """Whether one of the user's functions is given this stream."""
        functions: list[Any] = [self.transform, self.augment]
        return any(callable(each) or name in (each or ()) for each in functions)

    def needs_python(self, stream: Stream) -> bool:
        """Whether its values must be made one by one, whatever their shapes are."""
        if self.transform is not None or callable(self.augment):
            return True
        if self.augment is None or stream.name not in self.augment:
            return False
        # Functions share one `info`, so they all run in turn or none does.
        for name, function in self.augment.items():
            other = self.joined.streams[name]
            is_native = other.stored_in is not None and other.measured and not other.text
            if not (is_native and type(function) is SpecAugment):
                return True
        return False

    def collate(self, name: str, members: Members, values: list[Any]) -> tuple[Any, Numbers]:
        """Return one stream's data and lengths in a batch, from values that Python made."""
        keys = members.keys
        if self._are_text(name, values):
            if self.tokens(name):
                raise ValueError(f"{name!r} is text, so it cannot have bos or eos")
            return values, np.array([len(value) for value in values], np.int64)
        arrays = [as_rows(value, name, key) for key, value in zip(keys, values, strict=True)]
        if not (self.tokens(name) or any(array.ndim for array in arrays)):
            return np.stack(_of_one_type(name, keys, arrays)), np.ones(len(arrays), np.int64)
        arrays = _of_one_type(name, keys, [np.atleast_1d(array) for array in arrays])
        filled = [array for array in arrays if array.size] or arrays
        row_shape = row_shape_of(filled[0].shape)
        dtype = filled[0].dtype
        for key, array in zip(keys, arrays, strict=True):
            if len(array) and array.shape[1:] != row_shape:
                reason = f"the shape {array.shape} does not go with {filled[0].shape}"
                raise FormatError(reason, f"stream {name!r}", key)
        layout, counts = self.layout(name, dtype), np.array(list(map(len, arrays)), np.int64)
        if least := self.least_rows(name, members.crop):
            stored = self.joined.streams[name].lengths_of(members.utterances)
            if (counts != np.minimum(stored, least)).any():  # the crop does not count these rows
                least = 0
        padded = pooled_array(layout.shape(counts, least, row_shape), dtype)
        rows, tasks = layout.arrange(padded, 0, 0, counts)
        for array, task in zip(arrays, tasks.tolist(), strict=True):
            if len(array):
                rows[task[TARGET] : task[TARGET] + len(array)] = array
            write_padding(rows, task, layout.pad)
        return padded, counts + layout.tokens

    def _are_text(self, name: str, values: list[Any]) -> bool:
        """Whether the values are words. An empty list is, if others are or if its stream is."""
        telling = [value for value in values if not isinstance(value, list) or value]
        if telling:
            return all(map(is_text, telling))
        return not self.may_change(name) and self.joined.streams[name].text


def _call(function: Any, value: Any, key: str, *info: Info) -> Any:
    """Call one stream's function. A stage takes the key, by which it may look something up."""
    return function(value, key) if isinstance(function, FrameStage) else function(value, *info)


def _as_heard(result: Any, given: Any) -> Any:
    """Return a function's result as audio, if it is the bare samples of the audio it was given."""
    if (
        is_audio(given)
        and isinstance(result, np.ndarray)
        and result.shape[:1] == given[1].shape[:1]
    ):
        return given[0], result
    return result


def _apply(option: str, functions: Any, values: Utterance, key: str, *info: Info) -> Utterance:
    """Return an utterance after what the user gave as that option, transform or augment."""
    if not callable(functions) and (unknown := [name for name in functions if name not in values]):
        raise ValueError(f"{option} names {unknown[0]!r}, which transform does not give")
    try:
        if not callable(functions):
            changed = {name: _call(functions[name], values[name], key, *info) for name in functions}
            return values | changed
        result = functions(dict(values), *info)
    except Exception as error:
        if hasattr(error, "add_note"):
            error.add_note(f"while transforming {key!r}")
        raise
    if not isinstance(result, Mapping):
        raise TypeError(f"the function gave a {type(result).__name__} for {key!r}, not a dict")
    return dict(result)


class BatchMaker:
    """Starts the batches of one pass, and holds what is the same for all of them."""

    def __init__(
        self,
        recipe: Recipe,
        pool: FillPool,
        random: EpochRandom,
        plan: RankPlan,
        crops: Crops | None,
        steps: range,
        threads: int,
    ) -> None:
        self.recipe, self.pool, self.random = recipe, pool, random
        self._plan, self._crops = plan, crops
        self.calling = threading.Semaphore(threads)  # more threads than that may be reading
        streams = recipe.joined.streams.values()
        self.has_functions = any(map(recipe.needs_python, streams))
        self.masks: dict[str, tuple[Masks, int]] = {}  # each with the maskings that come before
        if not self.has_functions and isinstance(recipe.augment, Mapping):
            for use, (name, function) in enumerate(recipe.augment.items()):
                assert isinstance(function, SpecAugment)
                stream = recipe.joined.streams[name]
                masks = function.masks_for(stream.dtype, stream.row_shape, f"stream {name!r}")
                self.masks[name] = masks, use
        # Each stream takes one of three ways into a batch.
        self.in_python: list[Stream] = []
        self.labels: list[LabelStream] = []
        self.filled: list[tuple[Stream, Layout]] = []
        for stream in streams:
            is_plain = not (recipe.tokens(stream.name) or (crops and stream.name in recipe.cropped))
            if recipe.needs_python(stream) or stream.text or not stream.measured:
                self.in_python.append(stream)
            elif isinstance(stream, LabelStream) and is_plain:
                self.labels.append(stream)
            else:
                recipe.joined.check_stored(stream)
                self.filled.append((stream, recipe.layout(stream.name, stream.dtype)))
        self.fetcher = None
        if plan.windows is not None:
            self.fetcher = Fetcher(pool, streams, plan.by_window(steps))

    def start(self, step: int) -> PendingBatch:
        draws = self._plan.draws(step)
        utterances = self._plan.utterances_of(draws)
        crop = self._crops.at(step, draws) if self._crops else None
        members = Members(utterances, draws, self.recipe.joined.keys(utterances), crop)
        return PendingBatch(self, members, self._plan.window(step) if self.fetcher else 0)

    def source(self, stream: Stream, window: int) -> Stream:
        """Return what a batch of that window reads the stream from."""
        return self.fetcher.stream_for(window, stream) if self.fetcher else stream


class _PythonValues:
    """Reads a batch's utterances one by one, and passes each through the user's functions."""

    def __init__(self, maker: BatchMaker, members: Members, streams: list[Stream]) -> None:
        self._maker, self._members = maker, members
        self._positions = {s: s.positions[members.utterances].tolist() for s in streams}
        self._order: Any = range(len(members.keys))
        for stream in streams:
            if stream.index.recordings is not None:
                self._order = by_recording(stream.index, stream.positions[members.utterances])
                break
        self.results = [Utterance() for _ in members.keys]
        self.sounds: list[dict[str, Sounds]] = [{} for _ in members.keys]

    def make(self, turn: int) -> None:
        """Make one utterance. Workers call this side by side."""
        maker, recipe, crop = self._maker, self._maker.recipe, self._members.crop
        number = self._order[turn]
        key, stored = self._members.keys[number], Utterance()
        for stream, positions in self._positions.items():
            rows = None
            if crop and stream.name in recipe.cropped:
                rows = slice(crop.starts[number], crop.starts[number] + crop.length)
            stored[stream.name] = stream.value(positions[number], rows)
        values = transformed = stored
        if maker.has_functions:
            with maker.calling:
                if recipe.transform is not None:
                    values = transformed = _apply("transform", recipe.transform, values, key)
                if recipe.augment is not None:
                    info = Info(key, maker.random, int(self._members.draws[number]))
                    values = _apply("augment", recipe.augment, values, key, info)
        self.results[number] = values
        # A transform's result is judged. Augmentation's takes its place only if it is audio too.
        heard = {name: _as_heard(value, stored.get(name)) for name, value in transformed.items()}
        for name, value in values.items() if values is not transformed else ():
            if is_audio(value := _as_heard(value, heard.get(name))):
                heard[name] = value
        for name, value in heard.items():
            note_sound(self.sounds[number].setdefault(name, {}), value, key)

    def names(self) -> list[str]:
        """Return the names that the utterances have, which must be the same for all."""
        keys, first = self._members.keys, self.results[0]
        for key, result in zip(keys, self.results, strict=True):
            if result.keys() != first.keys():
                raise ValueError(
                    f"the function gave {[*result]} for {key!r}, but {[*first]} for {keys[0]!r}"
                )
        return list(first)


class PendingBatch:
    """A batch that the workers are making."""

    def __init__(self, maker: BatchMaker, members: Members, window: int) -> None:
        self._maker, self._members, self._window = maker, members, window
        names = maker.recipe.joined.streams if maker.filled or maker.labels else ()
        self._data: dict[str, Any] = dict.fromkeys(names)  # in the order of the streams
        self._lengths: dict[str, Any] = dict.fromkeys(names)
        self._fillings = {
            stream.name: self._start_filling(stream, layout) for stream, layout in maker.filled
        }
        if maker.in_python:
            streams = [maker.source(stream, window) for stream in maker.in_python]
            self._values = _PythonValues(maker, members, streams)
            self._job = CallJob(self._values.make, len(members.keys))
            maker.pool.submit(self._job)
        for labels in maker.labels:
            self._data[labels.name] = labels.labels(members.utterances, members.keys)
            self._lengths[labels.name] = np.ones(len(members.keys), np.int64)

    def _start_filling(self, stream: Stream, layout: Layout) -> Filling:
        maker, name, (utterances, draws, _, crop) = self._maker, stream.name, self._members
        firsts: Numbers | int = 0
        counts = stream.lengths_of(utterances)
        if crop and name in maker.recipe.cropped:
            firsts, counts = crop.starts, np.minimum(counts, crop.length)
        stream = maker.source(stream, self._window)
        shape = layout.shape(counts, maker.recipe.least_rows(name, crop), stream.row_shape)
        array = stream.allocate(utterances, shape)
        rows, tasks = layout.arrange(array, stream.positions[utterances], firsts, counts)
        self._data[name] = rows if stream.scalar and shape[1] == 1 else array
        self._lengths[name] = counts + layout.tokens if layout.tokens else counts
        masks = None
        if name in maker.masks:
            masks, use = maker.masks[name]
            tasks[:, MASK_SEED] = maker.random.mask_seeds(draws, use)
        return Filling(maker.pool, stream, rows, tasks, layout.pad, masks)

    def finish(self) -> Batch:
        """Wait for the workers, and return the batch."""
        maker = self._maker
        for name, filling in self._fillings.items():
            if sounds := filling.finish():
                maker.recipe.joined.check_sounds(name, sounds)
        if maker.in_python:
            maker.pool.wait(self._job)
            self._collate_values()
        if maker.fetcher:
            maker.fetcher.reach(self._window)
        return Batch(self._members.keys, self._data, self._lengths)

    def _collate_values(self) -> None:
        recipe, keys = self._maker.recipe, self._members.keys
        names = self._values.names()
        recipe.check_names([*self._data, *names])
        for heard in self._values.sounds:
            for name, sounds in heard.items():
                recipe.joined.check_sounds(name, sounds)
        for name in names:
            values = [result[name] for result in self._values.results]
            self._data[name], self._lengths[name] = recipe.collate(name, self._members, values)
        recipe.check_budget(keys, self._data)
