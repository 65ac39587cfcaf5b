"""Decides which frames make each batch, and which buffer holds them.

The ranks that begin an epoch each take a share of its frames, and shuffle that a buffer at a time.
A frame's *turn* is its place once that is done. Later worlds share out the turns that are left, so
the buffers stay as they were.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .plan import History, Numbers, Sharding


class FrameShare(NamedTuple):
    """A rank's run of the epoch's frames, cut into full batches and then at most two others."""

    start: int
    size: int
    batch_size: int
    batches: int

    def edge(self, batch: int) -> int:
        """Where a batch starts, counted within the share. Each later batch gets a frame."""
        if batch >= self.batches:
            return self.size
        return min(batch * self.batch_size, self.size - (self.batches - batch))

    def batch_at(self, frame: int) -> int:
        return max(frame // self.batch_size, self.batches - (self.size - frame))


def _shares(total: int, batch_size: int, ranks: int, drop_last: bool) -> list[FrameShare]:
    """Divide the frames among ranks. Return none if a rank would have more batches than frames."""
    if drop_last:
        total -= total % (batch_size * ranks)
    if (batches := -(-total // (batch_size * ranks))) > total // ranks:
        return []
    edges = itertools.pairwise(total * rank // ranks for rank in range(ranks + 1))
    return [FrameShare(start, end - start, batch_size, batches) for start, end in edges]


class _Turns:
    """Ranges of turns, counted as if they were one."""

    def __init__(self, ranges: list[range]) -> None:
        self._ranges, self._starts = ranges, [0, *itertools.accumulate(map(len, ranges))]
        self.count = self._starts[-1]

    def after(self, share: FrameShare, batches: int) -> Iterator[range]:
        """Yield what is left of the share after so many of its batches."""
        return self._between(share.start + share.edge(batches), share.start + share.size)

    def evened(self, ranks: int) -> _Turns:
        """Return equally many turns for each rank. The few that remain go round as the last."""
        each, spare = divmod(self.count, ranks)
        ranges: list[range] = []
        for rank in range(ranks):
            last = each * ranks + rank % spare
            ranges += [
                *self._between(each * rank, each * (rank + 1)),
                *self._between(last, last + 1),
            ]
        return _Turns(ranges)

    def _between(self, start: int, end: int) -> Iterator[range]:
        while start < end:
            at = bisect.bisect_right(self._starts, start) - 1
            yield (turns := self._ranges[at][start - self._starts[at] : end - self._starts[at]])
            start += len(turns)


class Visit(NamedTuple):
    """The part of one buffer that a rank takes."""

    name: tuple[int, int]  # the rank that was first given the buffer, and its number there
    frames: range  # all that it holds, among the epoch's
    taken: range  # within this rank's share
    skipped: int  # the buffer's turns before those
    batches: range  # within this rank's share too; the first and last may reach into other buffers


class FrameOrder(NamedTuple):
    """An epoch's utterances, without those that give no frame."""

    utterances: Numbers
    edges: Numbers  # where each one's frames start among the epoch's, and where the last end
    windows: Numbers | None  # where each starts in `utterances`, if they are shuffled by blocks

    def span(self, visit: Visit) -> tuple[int, int]:
        """Return where the utterances of that buffer start and end."""
        low, high = self.edges.searchsorted([visit.frames[0], visit.frames[-1]], "right").tolist()
        return low - 1, high


class FramePlan:
    """One rank's batches of an epoch of `total` frames, for the steps from `first` to `end`."""

    def __init__(self, total: int, batch_size: int, sharding: Sharding, history: History) -> None:
        sizes = [*(world.size for world in history), sharding.world_size]
        shares = self.first_shares = _shares(total, batch_size, sizes[0], sharding.drop_last)
        if not shares:
            raise ValueError(
                f"{total} frames in batches of {batch_size} cannot give {sizes[0]} ranks equally "
                "many batches; use drop_last=True"
            )
        left, self.first = _Turns([range(total)]), 0
        self.repeats = 0  # frames that the last step gives again, to have one for each rank
        for world, size in zip(history, sizes[1:], strict=True):
            done, self.first = world.end - self.first, world.end
            left = _Turns([turns for share in shares for turns in left.after(share, done)])
            self.repeats = 0
            if not (shares := _shares(left.count, batch_size, size, sharding.drop_last)):
                self.repeats, left = -left.count % size, left.evened(size)
                shares = _shares(left.count, batch_size, size, False)
        self._left, self.share = left, shares[sharding.rank]
        self.end = self.first + self.share.batches

    def visits(self, steps: range, batches_a_buffer: int) -> Iterator[Visit]:
        """Yield the buffers that these steps need, in order."""
        wanted = range(steps.start - self.first, steps.stop - self.first, steps.step)
        starts, at = [share.start for share in self.first_shares], self.share.edge(wanted.start)
        for turns in self._left.after(self.share, wanted.start):
            while turns:
                owner = self.first_shares[rank := bisect.bisect_right(starts, turns.start) - 1]
                number = owner.batch_at(turns.start - owner.start) // batches_a_buffer
                edges = (owner.edge(n * batches_a_buffer) for n in (number, number + 1))
                frames = range(*(owner.start + edge for edge in edges))
                taken = range(at, at + min(len(turns), frames.stop - turns.start))
                low, high = self.share.batch_at(taken[0]), self.share.batch_at(taken[-1])
                batches = wanted[bisect.bisect_left(wanted, low) : bisect.bisect(wanted, high)]
                if batches:
                    yield Visit((rank, number), frames, taken, turns.start - frames.start, batches)
                turns, at = turns[len(taken) :], taken.stop
