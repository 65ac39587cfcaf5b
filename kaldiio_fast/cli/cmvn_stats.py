"""Compute the statistics for mean and variance normalisation, as compute-cmvn-stats does.

examples:
  kaldiio-fast cmvn-stats feats.scp -o global.stats                  one matrix for all
  kaldiio-fast cmvn-stats feats.scp -o cmvn.scp --spk2utt spk2utt    one for each speaker
  kaldiio-fast cmvn-stats feats.scp -o ark:utterances.ark            one for each utterance
"""

from __future__ import annotations

import argparse
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import is_float
from ..converting.checks import Targets, check_targets, targets_of
from ..errors import FormatError, UsageError, as_usage_errors, count_text
from ..formats.base import names_list
from ..formats.detect import ARK
from ..options import ReadOptions, WriteOptions
from ..storage.names import Name
from ..storage.outputs import Writing, whole_file
from ..table.opening import Sources
from ..table.source import Source
from ..table.words import words_in
from ..values.encoder import Encoder
from ..values.npy import encode_npy
from ..writing.writer import TableWriter, format_for_writing
from . import common
from .common import summary

_FRAMES_AT_ONCE = 256  # which stay in the processor's cache


class CmvnSums:
    """`name` is the source's, for messages."""

    def __init__(self, name: str) -> None:
        self.frames, self._name = 0, name
        self._sums: NDArray[np.float64] = np.zeros((2, 0))

    def add(self, key: str, value: Any) -> None:
        if isinstance(value, np.ndarray) and not value.size:
            return
        self._check(key, value)
        if not self.frames:
            self._sums = np.zeros((2, value.shape[1]))
        was_finite = np.isfinite(self._sums).all()
        with np.errstate(all="ignore"):
            for first in range(0, len(value), _FRAMES_AT_ONCE):
                self._add_frames(value[first : first + _FRAMES_AT_ONCE].astype("f4", copy=False))
        if was_finite and not np.isfinite(self._sums).all():
            warnings.warn(f"{key!r} puts a NaN or an infinity in the statistics", stacklevel=1)

    def _add_frames(self, frames: NDArray[np.float32]) -> None:
        """Kaldi squares in float32, and adds each frame in turn to the totals, in float64."""
        terms = np.empty((len(frames) + 1, *self._sums.shape))
        terms[0], terms[1:, 0], terms[1:, 1] = self._sums, frames, frames * frames
        self._sums = terms.sum(axis=0)  # NumPy adds in pairs only along the last axis
        self.frames += len(frames)

    def _check(self, key: str, value: Any) -> None:
        is_matrix = isinstance(value, np.ndarray) and value.ndim == 2
        if not (is_matrix and (is_float(value.dtype) or value.dtype.kind in "iu")):
            reason = f"statistics need a matrix of features, but this is {summary(value)}"
            raise FormatError(reason, self._name, key)
        if self.frames and value.shape[1] != (columns := self._sums.shape[1]):
            reason = f"it has {value.shape[1]} columns, but the features before it have {columns}"
            raise FormatError(reason, self._name, key)

    def matrix(self) -> NDArray[np.float64]:
        return np.column_stack([self._sums, [self.frames, 0]])


_Statistics = Iterator[tuple[str, CmvnSums]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC", help=common.ANY_SOURCE)
    add("-o", "--output", required=True, metavar="OUT", help="a path or a wspecifier")
    add("--spk2utt", metavar="FILE", help="each line is a speaker and the speaker's utterances")
    add("--text", action="store_true", help="write Kaldi's text form, as a .txt suffix does")
    add("--force", action="store_true", help="overwrite existing outputs")
    common.add_reading_arguments(parser)


def _by_utterance(features: Sources) -> _Statistics:
    for key, value in common.with_progress(common.records_in(features)):
        (sums := CmvnSums(str(features))).add(key, value)
        yield key, sums


class _BySpeaker:
    """As in Kaldi, an utterance that has no features is left out with a warning."""

    def __init__(self, features: Sources, spk2utt: Source) -> None:
        self._features, stream = features, spk2utt.start()
        self._name, self._listed = stream.name, words_in(stream)
        counts = np.diff(self._listed.bounds)
        self._speakers = np.repeat(np.arange(len(counts)), counts)  # of each listed utterance
        self.reader = features.indexed() if common.can_index(features) else None

    def __iter__(self) -> _Statistics:
        found = self._from_pipe() if self.reader is None else self._from_index()
        speaker, sums = next(found, (-1, None))
        for number, name in enumerate(self._listed.keys):
            if number == speaker and sums:
                yield name, sums
                speaker, sums = next(found, (-1, None))
            else:
                yield name, CmvnSums(str(self._features))

    def _from_index(self) -> Iterator[tuple[int, CmvnSums]]:
        assert self.reader
        positions = self.reader.index.find_keys_of(self._listed.vocabulary)[self._listed.words]
        self._check_found(present := positions >= 0)
        records = common.with_progress(
            common.records_at(self.reader, positions[present]), present.sum()
        )
        spoken = zip(map(int, self._speakers[present]), records, strict=True)
        for speaker, own in itertools.groupby(spoken, lambda pair: pair[0]):
            sums = CmvnSums(str(self._features))
            for _, record in own:
                sums.add(*record)
            yield speaker, sums

    def _from_pipe(self) -> Iterator[tuple[int, CmvnSums]]:
        utterances, words, name = self._listed.vocabulary, self._listed.words, str(self._features)
        order = np.argsort(words, kind="stable")  # an utterance may be listed more than once
        bounds = np.searchsorted(words[order], np.arange(len(utterances) + 1))
        met, totals = np.zeros(len(utterances), bool), dict[int, CmvnSums]()
        for key, value in common.with_progress(common.records_in(self._features)):
            if (number := utterances.find(key)) < 0:
                continue
            if met[number]:
                raise FormatError("the key comes twice, and would be counted twice", name, key)
            met[number] = True
            for speaker in self._speakers[order[bounds[number] : bounds[number + 1]]].tolist():
                totals.setdefault(speaker, CmvnSums(name)).add(key, value)
        self._check_found(met[words])
        yield from sorted(totals.items())

    def _check_found(self, present: NDArray[np.bool_]) -> None:
        if not present.any():
            reason = f"{self._features} has none of the utterances here"
            raise FormatError(f"{reason}; a line is a speaker, and then utterances", self._name)
        if len(absent := np.flatnonzero(~present)):
            key = self._listed.vocabulary.key_at(self._listed.words[absent[0]])
            line = int(self._listed.lines[self._speakers[absent[0]]])
            reason = f"leaving out this utterance{_and_more(len(absent))}, for lack of features"
            warnings.warn(str(FormatError(reason, self._name, key, line=line)), stacklevel=1)


def _and_more(count: int) -> str:
    return f" and {count - 1:,} more" if count > 1 else ""


def _require_frames(frames: int, features: Sources) -> None:
    if not frames:
        raise FormatError("there are no frames to compute statistics from", str(features))


def _write_table(
    statistics: Iterable[tuple[str, CmvnSums]], features: Sources, ark: Name, targets: Targets
) -> tuple[int, int]:
    """Write a record for each key, and return the numbers of records and of frames."""
    count, frames, empty = 0, 0, []
    options = WriteOptions(targets.text, as_flags=True)
    with as_usage_errors():
        format = format_for_writing(ark, options, targets.named_as_ark)
        writer = TableWriter(ark, targets.scp, format, options, Writing(durable=True))
    try:
        for key, sums in statistics:
            if sums.frames:
                writer.write(key, sums.matrix())
                count, frames = count + 1, frames + sums.frames
            else:
                empty.append(key)
        _require_frames(frames, features)
        writer.commit()
    finally:
        writer.abort()
    if empty:
        message = f"no statistics for {empty[0]!r}{_and_more(len(empty))}, for lack of frames"
        warnings.warn(message, stacklevel=1)
    return count, frames


def _write_global(features: Sources, target: str, file: Name, text: bool) -> int:
    sums, chosen = CmvnSums(str(features)), format_for_writing(file, WriteOptions(as_flags=True))
    if names_list(target) or not (chosen is ARK or chosen.name == "npy"):
        raise UsageError(
            f"global statistics are one matrix, but {target} names a table; "
            "--spk2utt FILE gives one for each speaker, and -o ark:FILE for each utterance"
        )
    if text and chosen is not ARK:
        raise UsageError(f"the {chosen.name} format does not take --text")
    with whole_file(file) as output:  # first, so that a missing folder is told at once
        for record in common.with_progress(common.records_in(features)):
            sums.add(*record)
        _require_frames(sums.frames, features)
        matrix = sums.matrix().astype(np.float32)  # as Kaldi's is
        output.write(
            Encoder(WriteOptions(text)).encode(matrix)[0] if chosen is ARK else encode_npy(matrix)
        )
    return sums.frames


def run(arguments: argparse.Namespace) -> None:
    target, listed = arguments.output, arguments.spk2utt is not None
    with common.sources_named(arguments, arguments.sources) as features:
        with as_usage_errors():
            targets = targets_of(target, features.storage)
        targets = targets._replace(text=targets.text or arguments.text)
        if targets.ark is None:
            raise UsageError(f"{target} must name an archive")
        lists = Sources([arguments.spk2utt] if listed else [], ReadOptions())
        if listed and (len(lists) != 1 or lists[0].is_named_as):
            raise UsageError("--spk2utt takes one text file")
        if common.reads_stdin(lists) and common.reads_stdin(features):
            raise UsageError("standard input cannot give both --spk2utt and the features")
        check_targets(
            targets.files(), itertools.chain(features.files(), lists.names()), arguments.force
        )
        if listed or targets.named_as_ark:
            statistics = _BySpeaker(features, lists[0]) if listed else _by_utterance(features)
            count, frames = _write_table(statistics, features, targets.ark, targets)
            what = f"statistics for {count_text(count, 'speaker' if listed else 'utterance')}"
        else:
            frames = _write_global(features, target, targets.ark, targets.text)
            what = "global statistics"
    common.say(f"wrote {what}, from {count_text(frames, 'frame')}")
