"""Plans an epoch of `shuffle="blocks"`, as a pure function like those of `plan.py`.

The utterances are cut into *runs* of neighbours on disk. The shuffled runs make the epoch's
*sequence*, of which each rank takes one part. It shuffles that part a *window* at a time.
"""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .plan import (
    EpochPlan,
    Numbers,
    Order,
    Purpose,
    Sharding,
    Sizing,
    can_be_evened,
    count_kept,
    cut_by_length,
    deal,
    plan_batches,
    spans_between,
    split_largest,
)

# Saved orders depend on these numbers.
RUN_BYTES = 4_000_000
MOST_RUNS = 32  # in a window
_GROWING_WINDOWS = 4, 8, 16  # a rank's first batch waits for a few runs only
_STEP_GROUPS = np.array([0, 4, 2, 6, 1, 5, 3, 7])  # every 2nd, 4th or 8th step makes a range here


class Runs:
    """Says how `count` utterances are cut into runs of `length`.

    `on_disk` has them in disk order, or is None if they are numbered in that order.
    """

    def __init__(self, count: int, length: int, on_disk: Numbers | None) -> None:
        self.count, self.length, self.on_disk = count, length, on_disk
        self.facts = length, None if on_disk is None else zlib.crc32(on_disk.astype("<i8").data)

    def window_edges(self, cuts: Numbers, multiple: int = 1) -> Numbers:
        """Cut each part of the sequence into windows. All but its last have a `multiple`."""
        parts = itertools.pairwise(cuts.tolist())
        return np.concatenate([*(self._windows(*part, multiple) for part in parts), cuts[-1:]])

    def _windows(self, start: int, end: int, multiple: int) -> Numbers:
        runs = np.array([*_GROWING_WINDOWS, MOST_RUNS])
        sizes = np.maximum(runs * self.length // multiple, 1) * multiple
        growing = start + np.r_[0, np.cumsum(sizes[:-1])]
        starts: Numbers = np.r_[growing[:-1], np.arange(growing[-1], end, sizes[-1])]
        starts = starts[starts < end]
        is_scrap = len(starts) > 1 and end - starts[-1] < (starts[-1] - starts[-2]) // 2
        return starts[:-1] if is_scrap else starts


class _Sequence:
    """An epoch's shuffled runs. They begin elsewhere each time, so any two neighbours can part."""

    def __init__(self, runs: Runs, sharding: Sharding, epoch: int) -> None:
        rng, whole = sharding.rng(epoch, Purpose.RUNS), runs.count // runs.length
        self.runs, self._shift = runs, int(rng.integers(max(runs.count, 1)))
        self._shuffled = np.append(rng.permutation(whole), whole)  # the short one comes last
        self.rng_of_window = functools.partial(sharding.rng, epoch, Purpose.WINDOWS)

    def between(self, start: int, end: int) -> Numbers:
        numbers, within = np.divmod(np.arange(start, end), self.runs.length)
        places: Numbers = self._shuffled[numbers] * self.runs.length + within + self._shift
        places[places >= self.runs.count] -= self.runs.count
        return places if self.runs.on_disk is None else self.runs.on_disk[places]


class _WindowOrder:
    """The order for a fixed batch size, worked out a window at a time."""

    def __init__(self, sequence: _Sequence, edges: Numbers, batch_size: int) -> None:
        self._sequence, self._edges, self._batch_size = sequence, edges, batch_size
        self._recent: dict[int, Numbers] = {}

    def __getitem__(self, span: slice) -> Numbers:
        number = int(self._edges.searchsorted(span.start, "right")) - 1
        start, end = self._edges[number : number + 2].tolist()
        if (window := self._recent.get(number)) is None:
            window = self._shuffled(number, start, end)
            self._recent = dict([*self._recent.items()][-2:]) | {number: window}
        return window[span.start - start : span.stop - start]

    def _shuffled(self, number: int, start: int, end: int) -> Numbers:
        utterances, length = self._sequence.between(start, end), self._sequence.runs.length
        rng = self._sequence.rng_of_window(number)
        if end - start <= MOST_RUNS // 2 * length:
            return rng.permutation(utterances)
        # Worker processes take every k-th step, and each reads its own records. So each group of
        # steps draws from one piece of every run, and a worker's records are still neighbours.
        runs, within = np.divmod(np.arange(start, end), length)
        within = (
            within + rng.integers(length, size=runs[-1] - runs[0] + 1)[runs - runs[0]]
        ) % length
        by_piece = utterances[np.argsort(within, kind="stable")]
        groups = _STEP_GROUPS[np.arange(end - start) // self._batch_size % len(_STEP_GROUPS)]
        for group, piece in enumerate(np.split(by_piece, np.cumsum(np.bincount(groups))[:-1])):
            utterances[groups == group] = rng.permutation(piece)
        return utterances


def _evened(by_rank: list[Numbers], sharding: Sharding) -> Numbers | None:
    """Give the ranks equally many batches, or return None if that cannot be done.

    Ranks with fewer batches split theirs. Only where that fails do batches change hands.
    """
    steps = max(map(len, by_rank))
    if all(steps <= spans[:, 1].sum() - spans[:, 0].sum() for spans in by_rank):
        return np.stack([split_largest(spans, steps - len(spans)) for spans in by_rank])
    spans = np.concatenate(by_rank)
    if sharding.drop_last or can_be_evened(spans, sharding.world_size):
        return deal(spans, sharding, together=True)
    return None


def _cuts_by_frames(lengths: Numbers, batch_size: int | None, budget: int, ranks: int) -> Numbers:
    """Cut the sequence so that ranks get about equally many batches.

    Each utterance counts for the part of a batch that it takes.
    """
    least = max(budget // (batch_size or budget), 1)
    filled = np.r_[0, np.cumsum(lengths.clip(least, budget))]
    cuts: Numbers = filled.searchsorted([int(filled[-1]) * n // ranks for n in range(ranks + 1)])
    return cuts


def _batches_in_windows(
    order: Numbers, edges: Numbers, lengths: Numbers, sizing: Sizing, sequence: _Sequence
) -> Numbers:
    """Shuffle and bucket each window of `order` in place, and return all their batches."""
    found = [np.empty((0, 2), np.int64)]
    for number, (start, end) in enumerate(itertools.pairwise(edges.tolist())):
        shuffled = (rng := sequence.rng_of_window(number)).permutation(order[start:end])
        order[start:end], spans = cut_by_length(shuffled, lengths, sizing, rng)
        found.append(spans + start)
    return np.concatenate(found)


def plan_blocks(
    runs: Runs, lengths: Numbers | None, sizing: Sizing, sharding: Sharding, epoch: int
) -> EpochPlan:
    """Cut the sequence into batches. Without `lengths`, this looks at no utterance."""
    sequence, ranks = _Sequence(runs, sharding, epoch), sharding.world_size
    kept, size = count_kept(runs.count, sizing, sharding), sizing.capacity(0)
    cuts = np.arange(ranks + 1) * kept // ranks
    order: Order
    if lengths is None:
        edges = runs.window_edges(cuts, size)
        order = _WindowOrder(sequence, edges, size)
        parts = itertools.pairwise(cuts.tolist())
        by_rank = [spans_between(np.arange(start, end, size), end) for start, end in parts]
    else:
        order = whole = sequence.between(0, kept)
        if sizing.max_frames:
            cuts = _cuts_by_frames(lengths[whole], sizing.batch_size, sizing.max_frames, ranks)
        edges = runs.window_edges(cuts, 1 if sizing.max_frames else size)
        spans = _batches_in_windows(whole, edges, lengths, sizing, sequence)
        by_rank = np.split(spans, np.sort(spans[:, 0]).searchsorted(cuts[1:-1]))
    if (dealt := _evened(by_rank, sharding)) is None:
        # So few utterances share a batch that windows make too many. The whole epoch makes fewest.
        fewest = sizing._replace(bucket=lengths is not None)
        return plan_batches(runs.count, lengths, fewest, sharding, epoch)
    return EpochPlan(order, dealt, windows=edges[:-1])


def order_frames(
    runs: Runs, counts: Numbers, starts: Sequence[int], sharding: Sharding, epoch: int
) -> tuple[Numbers, Numbers]:
    """Return the utterances that have frames, and where each window starts among them.

    The ranks' shares begin at the frames `starts`. An utterance that two of them may divide is a
    window by itself, so it stays on their border.
    """
    sequence = _Sequence(runs, sharding, epoch)
    order = sequence.between(0, runs.count)
    order = order[counts[order] > 0]
    divided = np.cumsum(counts[order]).searchsorted(starts[1:], "right")
    edges = runs.window_edges(
        np.unique(np.r_[0, divided, divided + 1, len(order)].clip(0, len(order)))
    )
    for number, (start, end) in enumerate(itertools.pairwise(edges.tolist())):
        sequence.rng_of_window(number).shuffle(order[start:end])
    return order, edges[:-1]


def by_window(windows: Numbers, spans: Iterable[tuple[int, int]]) -> Iterator[tuple[int, Numbers]]:
    """Yield each window that these rising spans of the order reach, and their places in it."""

    def pieces() -> Iterator[tuple[int, Numbers]]:
        for start, end in spans:
            first, last = windows.searchsorted([start, end - 1], "right").tolist()
            yield from enumerate(
                np.split(np.arange(start, end), windows[first:last] - start), first - 1
            )

    for window, within in itertools.groupby(pieces(), lambda piece: piece[0]):
        yield window, np.concatenate([places for _, places in within])
