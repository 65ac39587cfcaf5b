"""Sets the workers going: on rows of an array, on the bytes of a window, and ahead of a loop."""

from __future__ import annotations

import collections
import copy
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._core import (
    CallJob,
    FetchJob,
    FillJob,
    FillPool,
    Masks,
    TableReader,
    record_places,
    unopened_archives,
)
from ..table.survey import fetching, places_of
from ..table.table import by_recording
from ..threads import Workers
from .blocks import MOST_RUNS, RUN_BYTES, Runs
from .join import JoinedStreams
from .plan import Numbers
from .streams import Sound, Sounds, Stream, as_rows, cast_exactly, note_sound

Result = TypeVar("Result", covariant=True)
Held = dict[int, list[Any]]  # by position; a list is empty until its record has been decoded

# The columns of a task, as `FillJob` takes it. COUNT rows from FIRST on, of the record at POSITION,
# go to the array's rows from TARGET on. The rows from PAD_START to PAD_END are padded.
POSITION, FIRST, COUNT, TARGET, PAD_START, PAD_END, MASK_SEED = range(7)

_PROBES, _RECORDS_A_PROBE = 8, 512
_NOMINAL_BYTES = RUN_BYTES // 16  # of a record that lies in no ark or arkz
_LONGEST_RUN = 1 << 15
_MOST_WINDOW_BYTES = 2 * MOST_RUNS * RUN_BYTES  # of one stream. Records beyond that are read singly


class Pending(Protocol[Result]):
    """Something that the workers are making."""

    def finish(self) -> Result:
        """Wait for the workers, and return what they made."""


def work_ahead(
    pool: FillPool,
    started: Iterator[Pending[Result]],
    depth: Callable[[int], int],
    threads: int,
    reading: Sequence[TableReader],
) -> Generator[Result, None, None]:
    """Run the pool's threads, and yield each result while later ones are being made.

    Taking an item from `started` sets the workers going on it. `depth` says how many to keep going
    for a number of threads, which grows where reads wait.
    """
    workers = Workers(pool, threads, release=[pool.drop_jobs], reading=reading)
    try:
        waiting = collections.deque(itertools.islice(started, depth(threads)))
        while waiting:
            ready = [waiting.popleft().finish()]
            room = depth(len(workers.tasks)) - len(waiting)
            waiting.extend(itertools.islice(started, max(room, 1)))
            yield ready.pop()  # holding no reference lets its memory be reused sooner
    finally:
        workers.stop()


def new_tasks(positions: Any, firsts: Any, counts: Numbers, targets: Numbers) -> Numbers:
    """Return a task for each record, with no padding."""
    tasks = np.zeros((len(counts), 7), np.int64)
    tasks[:, POSITION], tasks[:, FIRST] = positions, firsts
    tasks[:, COUNT], tasks[:, TARGET] = counts, targets
    return tasks


def write_padding(rows: NDArray[Any], task: list[int], pad: bytes | None) -> None:
    """Pad a task's rows with the value that has these bytes, or else with its own rows again."""
    padding = rows[task[PAD_START] : task[PAD_END]]
    if pad is None:
        padding[:] = np.resize(rows[task[TARGET] : task[PAD_START]], padding.shape)
    else:
        padding[:] = np.frombuffer(pad, rows.dtype)


class _Copier:
    """Copies into an array the values that Python makes.

    Jobs refer to this and not to their `Filling`, so that no cycle keeps a batch's memory.
    """

    def __init__(self, stream: Stream, out: NDArray[Any], pad: bytes | None) -> None:
        self._stream, self._out, self._pad = stream, out, pad
        self.sounds: Sounds = {}

    def take(self, tasks: Numbers, number: int, value: Any) -> None:
        """Copy a value that a `FillJob` has read, but could not put in place."""
        self._copy(tasks[number].tolist(), value, None)

    def read(self, tasks: Numbers, cols: slice | None, held: Held | None, number: int) -> None:
        """Do the whole of a task."""
        stream, task = self._stream, tasks[number].tolist()
        position, rows = task[POSITION], slice(task[FIRST], task[FIRST] + task[COUNT])
        if held and position in held:
            value = stream.held_rows(held[position], position, rows)
        else:
            value = stream.value(position, None if stream.scalar else rows)
        self._copy(task, value, cols)
        write_padding(self._out, task, self._pad)

    def _copy(self, task: list[int], value: Any, cols: slice | None) -> None:
        stream, out, position, count = self._stream, self._out, task[POSITION], task[COUNT]
        key = stream.index.key_at(position)
        note_sound(self.sounds, value, key)
        part = np.atleast_1d(as_rows(value, stream.name, key))
        if cols and count:
            part = part[:, cols]
        if len(part) != count or (count and part.shape[1:] != out.shape[1:]):
            raise stream.error("its shape has changed since the loader was made", position)
        if not count:
            return
        if stream.reader and not np.can_cast(part.dtype, out.dtype):
            reason = f"it is {part.dtype}, but the batch is {out.dtype}"
            if stream.reader.archives.trusted:
                reason += (
                    ", since lengths= or utt2num_frames takes all records to be like the first; "
                    "dtype= or audio= gives them one type"
                )
            raise stream.error(reason, position)
        out[task[TARGET] : task[TARGET] + count] = cast_exactly(part, out.dtype, stream.name, key)


class Filling:
    """Has the workers do these tasks, which put rows of a stream into the rows of `out`.

    `pad` is as for `write_padding`. The records in `held` are decoded whole, and kept there.
    """

    def __init__(
        self,
        pool: FillPool,
        stream: Stream,
        out: NDArray[Any],
        tasks: Numbers,
        pad: bytes | None,
        masks: Masks | None = None,
        cols: slice | None = None,
        held: Held | None = None,
    ) -> None:
        self._pool, self._stream, self._dtype = pool, stream, out.dtype
        self._copier = _Copier(stream, out, pad)
        self._python_job: CallJob | None = None
        self._native_job: FillJob | None = None
        if stream.index.recordings is not None:
            tasks = tasks[by_recording(stream.index, tasks[:, POSITION])]
        if stream.reader is None:
            self._start_in_python(tasks, cols, held)
            return
        if held:
            is_held = np.isin(tasks[:, POSITION], list(held))
            self._start_in_python(tasks[is_held], cols, held)
            tasks = tasks[~is_held]
        self._tasks = tasks
        flat = out.reshape(len(out), math.prod(out.shape[1:]))
        take = functools.partial(self._copier.take, tasks)
        self._native_job = FillJob(
            stream.reader, tasks, flat, cols, pad, take, stream.scalar, masks
        )
        pool.submit(self._native_job)

    def _start_in_python(self, tasks: Numbers, cols: slice | None, held: Held | None) -> None:
        read = functools.partial(self._copier.read, tasks, cols, held)
        self._python_job = CallJob(read, len(tasks))
        self._pool.submit(self._python_job)

    def finish(self) -> Sounds:
        """Wait for the workers, and return the sorts of audio that they met."""
        sounds = self._copier.sounds
        if self._python_job is not None:
            self._pool.wait(self._python_job)
        if (job := self._native_job) is not None:
            self._pool.wait(job)
            if job.has_audio:
                filled = self._tasks[:, COUNT] > 0
                rates, positions = np.asarray(job.rates)[filled], self._tasks[filled, POSITION]
                for rate, position in dict(zip(rates.tolist(), positions, strict=True)).items():
                    if rate:  # or else the copier has seen it
                        key = self._stream.index.key_at(position)
                        sounds[Sound.of_type(rate, self._dtype)] = key
        return sounds


def _disk_order(stream: Stream) -> Numbers | None:
    """Return the utterances as they are stored, unless they are numbered so."""
    positions = np.ascontiguousarray(stream.positions)
    if (positions[1:] > positions[:-1]).all() and stream.index.in_disk_order():
        return None
    order = stream.index.disk_order(positions)
    return None if (order[1:] > order[:-1]).all() else order


def _record_bytes(reader: TableReader, stream: Stream, count: int, on_disk: Numbers | None) -> int:
    """Estimate the bytes from one record to the next.

    It rests on offsets alone. Sizes would depend on what this process has read so far.
    """
    starts = np.arange(_PROBES) * count // _PROBES
    probed = np.unique((starts[:, None] + np.arange(_RECORDS_A_PROBE)).clip(0, count - 1))
    positions = stream.positions[probed if on_disk is None else on_disk[probed]]
    places = places_of(reader, positions)
    if unopened := unopened_archives(reader, positions):
        for position in unopened:
            reader.probe(position)  # a rank that cannot open an archive must not plan without it
        places = record_places(reader, positions)
    are_neighbours = (np.diff(probed) == 1) & (np.diff(places[:, 0]) == 0) & (places[1:, 0] >= 0)
    gaps = np.diff(places[:, 1])[are_neighbours].clip(0, 4 * RUN_BYTES)
    return max(int(gaps.sum()) // len(gaps), 1) if gaps.any() else _NOMINAL_BYTES


def find_runs(joined: JoinedStreams) -> Runs:
    """Return the runs of `shuffle="blocks"`, which follow the table with the largest records."""
    found = []
    for stream in joined.streams.values():
        if stream.stored_in and len(joined):
            on_disk = _disk_order(stream)
            found.append((_record_bytes(stream.stored_in, stream, len(joined), on_disk), on_disk))
    size, on_disk = max(found, key=lambda pair: pair[0], default=(_NOMINAL_BYTES, None))
    return Runs(len(joined), min(max(RUN_BYTES // size, 1), _LONGEST_RUN), on_disk)


class Fetcher:
    """Fetches the bytes of each window of a pass by whole stretches, one window ahead.

    `windows` gives rising numbers, each with the utterances wanted of it. It is empty unless the
    pass is shuffled by blocks.
    """

    def __init__(
        self, pool: FillPool, streams: Iterable[Stream], windows: Iterator[tuple[int, Numbers]]
    ) -> None:
        self._pool, self._windows, self._latest = pool, windows, -1
        self._streams = [stream for stream in streams if not stream.index.has_commands()]
        self._open: dict[int, tuple[dict[str, Stream], list[FetchJob]]] = {}

    def stream_for(self, window: int, stream: Stream) -> Stream:
        """Return a copy of the stream that reads from the window's bytes, or else the stream."""
        self._open_up_to(window)
        if window not in self._open:
            return stream
        return self._open[window][0].get(stream.name, stream)

    def reach(self, window: int) -> None:
        """Drop the windows before this one, which have been read, and fetch the next."""
        for number in [number for number in self._open if number < window]:
            for job in self._open.pop(number)[1]:
                self._pool.wait(job)  # or else the pool would keep its bytes
        self._open_up_to(window + 1)

    def _open_up_to(self, window: int) -> None:
        while self._latest < window and (following := next(self._windows, None)):
            self._latest, utterances = following
            copies, jobs = self._open[self._latest] = dict[str, Stream](), list[FetchJob]()
            for stream in self._streams:
                if stream.reader:
                    positions = stream.positions[utterances]
                    reader = fetching(stream.reader, positions, _MOST_WINDOW_BYTES)
                    copies[stream.name] = copy.copy(stream)
                    copies[stream.name].reader = reader
                    jobs.append(FetchJob(reader))
                    self._pool.submit(jobs[-1])
