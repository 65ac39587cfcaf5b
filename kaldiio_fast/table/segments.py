"""Utterances cut out of recordings by a Kaldi `segments` file."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._core import ListLines, is_audio
from ..errors import FormatError
from ..storage.inputs import lines_of, open_input
from ..storage.paths import Target
from .sequential import UNREADABLE, warn_skipped
from .table import Table, reader_of

Audio = tuple[int, NDArray[Any]]


class _SegmentsError(FormatError, RuntimeError):
    """kaldiio raises RuntimeError for these."""


class Segment(NamedTuple):
    recording: str
    start: float
    end: float  # -1 for the recording's end
    channel: int | None

    def rows(self, rate: int) -> slice:
        first, last = (int(min(time * rate, 2**62)) for time in (self.start, self.end))
        return slice(first, None if self.end == -1 else last)


def _parse(fields: list[str]) -> Segment:
    if len(fields) not in (3, 4):
        raise ValueError("expected 'utterance recording start end', and perhaps a channel")
    start, end = float(fields[1]), float(fields[2])
    channel = int(fields[3]) if len(fields) == 4 else None
    if not (0 <= start < math.inf and (start <= end or end == -1)) or (channel or 0) < 0:
        raise ValueError(f"'{' '.join(fields[1:])}' is no span of a recording")
    return Segment(sys.intern(fields[0].strip()), start, end, channel)


def parse_segments(lines: ListLines, separator: str | None) -> Iterator[tuple[str, Segment]]:
    """Yield each line's utterance and segment, and close the lines' stream."""
    with lines.stream:
        for key, rest in lines:
            try:
                segment = _parse(rest.split(separator))
            except ValueError as error:
                raise FormatError(str(error), lines.stream.name, key, line=lines.line) from None
            yield key, segment


class Segments(Mapping[str, Audio]):
    def __init__(self, recordings: Table, target: Target, separator: str | None) -> None:
        self._recordings = recordings
        self._segments: dict[str, Segment] = {}
        lines = lines_of(open_input(target), separator)
        try:
            for key, segment in parse_segments(lines, separator):
                if segment.recording not in recordings:
                    reason = f"the recording {segment.recording!r} is not in the scp"
                    raise FormatError(reason, key=key, line=lines.line)
                self._segments[key] = segment
        except FormatError as error:
            where = lines.stream.name, error.key, None, error.line
            raise _SegmentsError(error.reason, *where) from None
        finally:
            lines.stream.close()

    def __len__(self) -> int:
        return len(self._segments)

    def __iter__(self) -> Iterator[str]:
        return iter(self._segments)

    def __contains__(self, key: object) -> bool:
        return key in self._segments

    def __getitem__(self, key: str) -> Audio:
        return self._cut(key, self._segments[key], {})

    def generator(self, permissive: bool = False) -> Generator[tuple[str, Audio], None, None]:
        """Yield every pair in order, decoding no recording twice."""
        remaining = Counter(segment.recording for segment in self._segments.values())
        decoded: dict[str, Any] = {}
        for key, segment in self._segments.items():
            try:
                yield key, self._cut(key, segment, decoded)
            except UNREADABLE as error:
                if not permissive:
                    raise
                warn_skipped(error)
            remaining[segment.recording] -= 1
            if not remaining[segment.recording]:
                decoded.pop(segment.recording, None)

    def _cut(self, key: str, segment: Segment, decoded: dict[str, Any]) -> Audio:
        recordings = reader_of(self._recordings)
        assert recordings
        position = recordings.index.find(segment.recording)
        rate = 0 if segment.recording in decoded else recordings.native_rate(position)
        if rate:
            samples = recordings.read(position, segment.rows(rate))[1]
        else:
            if segment.recording not in decoded:
                decoded[segment.recording] = recordings.read(position)
            audio = decoded[segment.recording]
            if not is_audio(audio):
                raise _SegmentsError(
                    "this is not audio", recordings.index.location_at(position), key
                )
            rate, samples = audio[0], audio[1][segment.rows(audio[0])].copy()
        if segment.channel is None:
            return rate, samples
        channels = samples[:, None] if samples.ndim == 1 else samples
        if segment.channel >= channels.shape[1]:
            reason = f"there is no channel {segment.channel}"
            raise _SegmentsError(reason, recordings.index.location_at(position), key)
        return rate, channels[:, segment.channel].copy()
