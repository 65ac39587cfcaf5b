"""Makes the batches that a plan names. Workers fill a stream natively unless Python must see it."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import CallJob, FillPool, is_audio
from ..stages.spec_augment import SpecAugment
from .draws import Chance, Cut, Info
from .filling import start_filling
from .layout import Laid, Layout
from .reading import Stream
from .sharding import Numbers
from .sounds import MixWarner, Sounds, note_sound
from .streams import Joined

Utterance = dict[str, Any]
Changes = Callable[[Utterance], Utterance] | Mapping[str, Callable[[Any], Any]]
Augmenting = Callable[[Utterance, Info], Utterance] | Mapping[str, Callable[[Any, Info], Any]]
_Finish = Callable[[], tuple[dict[str, Laid], dict[str, Sounds]]]


class Batch(NamedTuple):
    """`data[name]` is (utterances, longest, ...), and `lengths[name]` says how much is real.

    A stream of text is a list.
    """

    keys: list[str]
    data: dict[str, Any]
    lengths: dict[str, NDArray[np.int64]]


class Recipe(NamedTuple):
    joined: Joined
    aligned: list[Stream]
    layout_of: Callable[[str], Layout]
    with_tokens: set[str]
    with_pad: set[str]
    transform: Changes | None
    augment: Augmenting | None

    def needs_python(self, stream: Stream) -> bool:
        """Whether its values must be made one by one, whatever their shapes are."""
        if self.transform is not None or callable(self.augment):
            return True
        if stream.name not in (self.augment or {}):
            return False
        # Functions share one `info`, so they all run in turn or none does.
        return not all(
            type(function) is SpecAugment and self.joined.streams[name].is_native
            for name, function in (self.augment or {}).items()
        )


class _Members(NamedTuple):
    utterances: Numbers
    draws: Numbers
    keys: list[str]
    cut: Cut | None
    fetched: Mapping[str, Stream]  # twins to read from, in place of the streams


def _changed(values: Utterance, option: str, changes: Any, key: str, *info: Info) -> Utterance:
    """`changes` is what the user gave as that option: transform or augment."""
    if not callable(changes) and (unknown := [n for n in changes or () if n not in values]):
        raise ValueError(f"{option} names {unknown[0]!r}, which transform does not give")
    try:
        if not callable(changes):
            return values | {name: changes[name](values[name], *info) for name in changes or ()}
        result = changes(dict(values), *info)
    except Exception as error:
        if hasattr(error, "add_note"):
            error.add_note(f"while transforming {key!r}")
        raise
    if not isinstance(result, Mapping):
        raise TypeError(f"the function gave a {type(result).__name__} for {key!r}, not a dict")
    return dict(result)


class BatchMaker:
    """Serves one pass."""

    def __init__(self, recipe: Recipe, pool: FillPool, chance: Chance, threads: int) -> None:
        self._recipe, self._pool, self._chance = recipe, pool, chance
        self._warner = MixWarner()
        self._calling = threading.Semaphore(threads)  # more threads than that may be reading
        streams = recipe.joined.streams.values()
        self._in_python = [s for s in streams if recipe.needs_python(s) or s.text or not s.measured]
        self._filled = [stream for stream in streams if stream not in self._in_python]
        self._augment = recipe.augment if any(map(recipe.needs_python, streams)) else None
        self._masked: Any = {} if self._augment is not None else recipe.augment or {}

    @property
    def streams_read(self) -> list[Stream]:
        """Those whose records are read for each batch."""
        return [*self._in_python, *(stream for stream in self._filled if not stream.is_labels)]

    def start(
        self, utterances: Numbers, draws: Numbers, cut: Cut | None, fetched: Mapping[str, Stream]
    ) -> Callable[[], Batch]:
        members = _Members(utterances, draws, self._recipe.joined.keys(utterances), cut, fetched)
        waits = [self._start_filling(stream, members) for stream in self._filled]
        waits += [self._start_in_python(members)] if self._in_python else []
        keys = members.keys

        def finish() -> Batch:
            laid, sounds = dict[str, Laid](), dict[str, Sounds]()
            for arrays, heard in (wait() for wait in waits):
                laid, sounds = laid | arrays, sounds | heard
            self._warner.check(sounds)
            names = self._recipe.joined.streams if self._filled else laid
            data = {name: laid[name].data for name in names}
            return Batch(keys, data, {name: laid[name].lengths for name in names})

        return finish

    def _least_rows(self, name: str, cut: Cut | None) -> int:
        """A cropped batch is as long as its crop, even if no utterance is."""
        recipe = self._recipe
        is_cut = recipe.transform is None and any(s.name == name for s in recipe.aligned)
        return cut.length if cut and is_cut else 0

    def _start_filling(self, stream: Stream, members: _Members) -> _Finish:
        name, (utterances, draws, keys, cut, fetched) = stream.name, members
        layout = self._recipe.layout_of(name)
        is_cut = cut is not None and stream in self._recipe.aligned
        if stream.is_labels and not (layout.tokens or is_cut or name in self._masked):
            labels = Laid(stream.labels(utterances, keys), np.ones(len(keys), np.int64))
            return lambda: ({name: labels}, {})
        firsts, counts = np.zeros_like(utterances), stream.lengths_of(utterances)
        if cut and is_cut:
            firsts, counts = cut.starts, np.minimum(counts, cut.length)
        stream = fetched.get(name, stream)
        allocate = functools.partial(stream.allocate, utterances)
        laid, rows, targets, padding = layout.lay_out(
            counts, self._least_rows(name, cut), stream.row_shape, stream.dtype, allocate
        )
        masking = None
        if name in self._masked:
            masks = self._masked[name].masks_for(stream.dtype, rows.ndim, f"stream {name!r}")
            masking = masks, self._chance.mask_seeds(draws, list(self._masked).index(name))
        wait = start_filling(
            stream, self._pool, rows, utterances, (firsts, counts), targets, padding, masking
        )
        laid = laid._replace(data=rows) if stream.scalar and len(rows) == len(keys) else laid
        return lambda: ({name: laid}, {name: wait()})

    def _start_in_python(self, members: _Members) -> _Finish:
        recipe, streams = self._recipe, self._in_python
        utterances, draws, keys, cut, fetched = members
        results = [Utterance() for _ in keys]
        sounds: dict[str, Sounds] = {}
        segmented = (stream for stream in streams if stream.index.recordings is not None)
        order = next(segmented, streams[0]).reading_order(utterances).tolist()

        def work(turn: int) -> None:
            number, stored = order[turn], Utterance()
            for stream in streams:
                rows = None
                if cut and stream in recipe.aligned:
                    rows = slice(cut.starts[number], cut.starts[number] + cut.length)
                position = int(stream.positions[utterances[number]])
                stored[stream.name] = fetched.get(stream.name, stream).value(position, rows)
            key = keys[number]
            with self._calling:
                values = _changed(stored, "transform", recipe.transform, key)
                if self._augment is not None:
                    info = Info(key, self._chance, int(draws[number]))
                    values = _changed(values, "augment", self._augment, key, info)
            results[number] = values
            # Audio that a function returns speaks for itself. Otherwise the input counts.
            audio = {name: value for name, value in values.items() if is_audio(value)}
            for name, value in (stored | audio).items():
                note_sound(sounds.setdefault(name, {}), value, key)

        self._pool.submit(job := CallJob(work, len(keys)))

        def finish() -> tuple[dict[str, Laid], dict[str, Sounds]]:
            self._pool.wait(job)
            self._check_names(keys, results)
            laid = {}
            for name in results[0]:
                text = any(s.name == name and s.text and not self._changes(name) for s in streams)
                values, least = [result[name] for result in results], self._least_rows(name, cut)
                laid[name] = recipe.layout_of(name).collate(keys, values, least, text)
            return laid, sounds

        return finish

    def _check_names(self, keys: list[str], results: list[Utterance]) -> None:
        """A function of whole utterances may give other names than the streams have."""
        given = results[0].keys()
        for key, result in zip(keys, results, strict=True):
            if result.keys() != given:
                raise ValueError(
                    f"the function gave {[*result]} for {key!r}, but {[*given]} for {keys[0]!r}"
                )
        if self._filled:
            return
        if unknown := self._recipe.with_tokens - given:
            raise ValueError(f"bos or eos names {min(unknown)!r}, which transform does not give")
        if unknown := self._recipe.with_pad - given:
            reason = f"pad= has no effect on {min(unknown)!r}, which transform does not give"
            warnings.warn(reason, stacklevel=2)

    def _changes(self, name: str) -> bool:
        functions: list[Any] = [self._recipe.transform, self._augment]
        return any(callable(changes) or name in (changes or ()) for changes in functions)
