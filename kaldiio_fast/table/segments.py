"""Utterances cut out of recordings by a Kaldi `segments` file."""

from __future__ import annotations

import copy
import math
import os
import re
import string
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._core import ListLines, TableReader, is_audio
from ..errors import FormatError, place_name
from ..storage.inputs import lines_of, open_input
from ..storage.paths import Target
from .sequential import UNREADABLE, warn_skipped
from .table import Table, reader_of

Audio = tuple[int, NDArray[Any]]

_FIELD = re.compile(r"\S+", re.ASCII)
_MOST_OVERSHOOT = 0.5  # seconds past a recording's end that Kaldi clips without a word
_MOST_RECENT = 4  # decoded recordings that wait for the next lookup
_MOST_RECENT_BYTES = 256 << 20  # in those before the latest


class _SegmentsError(FormatError, RuntimeError):
    """kaldiio raises RuntimeError for these."""


class _NoSuchChannel(_SegmentsError):
    """The recording may still serve other segments."""


class Segment(NamedTuple):
    recording: str
    start: float
    end: float  # -1 for the recording's end
    channel: int | None

    def rows(self, rate: int) -> slice:
        """The nearest samples, in double precision, as in Kaldi's extract-segments."""
        first, last = (int(min(at * rate + 0.5, 2**62)) for at in (self.start, self.end))
        return slice(first, None if self.end == -1 else last)

    def complaint(self, rate: int, count: int) -> str | None:
        """Say what is amiss, given how many of its samples the recording has."""
        if not count:
            return f"holds no sample of {self.recording!r}"
        reached = (self.rows(rate).start + count) / rate
        if self.end > reached + _MOST_OVERSHOOT:
            return f"runs past the end of {self.recording!r}, which is at {reached:g} s"
        return None


def _parse(fields: list[str]) -> Segment:
    if len(fields) not in (3, 4):
        raise ValueError("expected 'utterance recording start end', and perhaps a channel")
    start, end = float(fields[1]), float(fields[2])
    channel = int(fields[3]) if len(fields) == 4 else None
    if not (0 <= start < math.inf and (start <= end or end == -1)) or (channel or 0) < 0:
        raise ValueError(f"'{' '.join(fields[1:])}' is no span of a recording")
    return Segment(sys.intern(fields[0].strip(string.whitespace)), start, end, channel)


def parse_segments(lines: ListLines, separator: str | None) -> Iterator[tuple[str, Segment]]:
    """Yield each line's utterance and segment, and close the lines' stream."""
    with lines.stream:
        for key, rest in lines:
            try:
                segment = _parse(rest.split(separator) if separator else _FIELD.findall(rest))
            except ValueError as error:
                raise FormatError(str(error), lines.stream.name, key, line=lines.line) from None
            yield key, segment


class _Recording:
    """Decodes itself once at most, and not at all where its rows can be read alone."""

    def __init__(self, reader: TableReader, name: str) -> None:
        self._reader, self._position = reader, reader.index.find(name)
        self._decoding = threading.Lock()
        self._audio: Audio | None = None
        self.size = 0  # of the samples held
        self.last_used = time.monotonic_ns()

    @property
    def location(self) -> str:
        return self._reader.index.location_at(self._position)

    def cut(self, key: str, segment: Segment) -> Audio:
        with self._decoding:
            rate = 0 if self._audio else self._reader.probe(self._position)[1]
            if not (rate or self._audio):
                if not is_audio(audio := self._reader.read(self._position)):
                    raise _SegmentsError("this is not audio", self.location, key)
                self._audio, self.size = audio, audio[1].nbytes
        if self._audio:
            return self._audio[0], self._audio[1][segment.rows(self._audio[0])].copy()
        return rate, self._reader.read(self._position, segment.rows(rate))[1]


class Segments(Mapping[str, Audio]):
    """With `permissive`, the segments of a recording that the scp lacks are left out."""

    def __init__(
        self, recordings: Table, target: Target, separator: str | None, permissive: bool = False
    ) -> None:
        self._recordings = recordings
        self._segments: dict[str, Segment] = {}
        self._recent: dict[tuple[int, str], _Recording] = {}
        lines = lines_of(open_input(target), separator)
        self._name = lines.stream.name
        try:
            for key, segment in parse_segments(lines, separator):
                if segment.recording not in recordings:
                    reason = f"the recording {segment.recording!r} is not in the scp"
                    absent = FormatError(reason, self._name, key, line=lines.line)
                    if not permissive:
                        raise absent
                    warn_skipped(absent)
                    continue
                if key in self._segments:
                    place = place_name(self._name, key, None, lines.line)
                    warnings.warn(f"{place}: the key is repeated; its last line wins", stacklevel=3)
                self._segments[key] = segment
        except FormatError as error:
            raise _SegmentsError(error.reason, self._name, error.key, None, error.line) from None
        finally:
            lines.stream.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_recent"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._name = "segments"  # release 0.1.0 did not keep it
        self.__dict__.update(state, _recent={})

    def __len__(self) -> int:
        return len(self._segments)

    def __iter__(self) -> Iterator[str]:
        return iter(self._segments)

    def __contains__(self, key: object) -> bool:
        return key in self._segments

    def __getitem__(self, key: str) -> Audio:
        segment = self._segments[key]
        return self._cut(key, segment, self._recent_recording(segment.recording))

    def generator(self, permissive: bool = False) -> Generator[tuple[str, Audio], None, None]:
        """Yield every pair in order, decoding no recording twice."""
        remaining = Counter(segment.recording for segment in self._segments.values())
        held: dict[str, _Recording] = {}
        failures: dict[str, Exception] = {}
        for key, segment in self._segments.items():
            name = segment.recording
            if name in failures:
                warn_skipped(failures[name])
                continue
            if name not in held:
                held[name] = self._recording(name)
            try:
                yield key, self._cut(key, segment, held[name])
            except UNREADABLE as error:
                if not permissive:
                    raise
                warn_skipped(error)
                if not isinstance(error, _NoSuchChannel):
                    failures[name] = copy.copy(error)  # without the traceback
            remaining[name] -= 1
            if not remaining[name]:
                del held[name]

    def _recording(self, name: str) -> _Recording:
        reader = reader_of(self._recordings)
        assert reader
        return _Recording(reader, name)

    def _recent_recording(self, name: str) -> _Recording:
        slot = os.getpid(), name  # a forked process must not wait for its parent's threads
        recording = self._recent.setdefault(slot, self._recording(name))
        recording.last_used, size = time.monotonic_ns(), 0
        by_age = sorted(self._recent.copy().items(), key=lambda item: -item[1].last_used)
        for age, (older, other) in enumerate(by_age[1:], 1):
            size += other.size
            if age >= _MOST_RECENT or size > _MOST_RECENT_BYTES:
                self._recent.pop(older, None)
        return recording

    def _cut(self, key: str, segment: Segment, recording: _Recording) -> Audio:
        rate, samples = recording.cut(key, segment)
        if complaint := segment.complaint(rate, len(samples)):
            place, span = place_name(self._name, key, None, None), segment[1:3]
            warnings.warn(f"{place}: the span {span} {complaint}", stacklevel=3)
        if segment.channel is None:
            return rate, samples
        channels = samples[:, None] if samples.ndim == 1 else samples
        if segment.channel >= channels.shape[1]:
            raise _NoSuchChannel(f"there is no channel {segment.channel}", recording.location, key)
        return rate, channels[:, segment.channel].copy()
