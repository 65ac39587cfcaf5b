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

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError
from ..formats.base import names_list
from ..formats.registry import ARK, format_named_by
from ..storage.outputs import staged_output
from ..storage.specifiers import is_specifier
from ..table.sources import TableSource, sources_of
from ..table.word_lines import words_in
from ..values.encoder import Encoder
from ..values.npy import encode_npy
from ..writing.create import create
from ..writing.overwriting import Outputs, check_targets, outputs_of
from ..writing.usage import UsageError, as_usage_errors, count_text
from . import common
from .cmvn_sums import CmvnSums
from .operands import Operand

_Statistics = Iterator[tuple[str, CmvnSums]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC", help=common.ANY_SOURCE)
    add("-o", "--output", required=True, metavar="OUT", help="a path or a wspecifier")
    add("--spk2utt", metavar="FILE", help="each line is a speaker and the speaker's utterances")
    add("--text", action="store_true", help="write Kaldi's text form, as a .txt suffix does")
    add("--force", action="store_true", help="overwrite existing outputs")
    common.add_reading_arguments(parser)


def _by_utterance(features: Operand) -> _Statistics:
    for key, value in common.with_progress(features.records()):
        (sums := CmvnSums(features.name)).add(key, value)
        yield key, sums


class _BySpeaker:
    """As in Kaldi, an utterance that has no features is left out with a warning."""

    def __init__(self, features: Operand, spk2utt: TableSource) -> None:
        self._features, stream = features, spk2utt.open()
        self._name, self._listed = stream.name, words_in(stream)
        counts = np.diff(self._listed.bounds)
        self._speakers = np.repeat(np.arange(len(counts)), counts)  # of each listed utterance
        self._reader = features.by_key() if features.has_index else None

    def __iter__(self) -> _Statistics:
        found = self._from_pipe() if self._reader is None else self._from_index()
        speaker, sums = next(found, (-1, None))
        for number, name in enumerate(self._listed.keys):
            if number == speaker and sums:
                yield name, sums
                speaker, sums = next(found, (-1, None))
            else:
                yield name, CmvnSums(self._features.name)

    def _from_index(self) -> Iterator[tuple[int, CmvnSums]]:
        assert self._reader
        positions = self._reader.index.find_keys_of(self._listed.vocabulary)[self._listed.words]
        self._check_found(present := positions >= 0)
        records = common.with_progress(self._features.records(positions[present]), present.sum())
        spoken = zip(map(int, self._speakers[present]), records, strict=True)
        for speaker, own in itertools.groupby(spoken, lambda pair: pair[0]):
            sums = CmvnSums(self._features.name)
            for _, record in own:
                sums.add(*record)
            yield speaker, sums

    def _from_pipe(self) -> Iterator[tuple[int, CmvnSums]]:
        utterances, words, name = self._listed.vocabulary, self._listed.words, self._features.name
        order = np.argsort(words, kind="stable")  # an utterance may be listed more than once
        bounds = np.searchsorted(words[order], np.arange(len(utterances) + 1))
        met, totals = np.zeros(len(utterances), bool), dict[int, CmvnSums]()
        for key, value in common.with_progress(self._features.records()):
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
            reason = f"{self._features.name} has none of the utterances here"
            raise FormatError(f"{reason}; a line is a speaker, and then utterances", self._name)
        if len(absent := np.flatnonzero(~present)):
            key = self._listed.vocabulary.key_at(self._listed.words[absent[0]])
            line = int(self._listed.lines[self._speakers[absent[0]]])
            reason = f"leaving out this utterance{_and_more(len(absent))}, for lack of features"
            warnings.warn(str(FormatError(reason, self._name, key, line=line)), stacklevel=1)


def _and_more(count: int) -> str:
    return f" and {count - 1:,} more" if count > 1 else ""


def _require_frames(frames: int, features: Operand) -> None:
    if not frames:
        raise FormatError("there are no frames to compute statistics from", features.name)


def _write_table(
    statistics: Iterable[tuple[str, CmvnSums]], features: Operand, target: str, outputs: Outputs
) -> tuple[int, int]:
    """Return the numbers of records and of frames."""
    count, frames, empty = 0, 0, []
    with as_usage_errors():
        if is_specifier(target):
            table = create(target, text=outputs.text)
        else:
            table = create(outputs.ark or "", scp=outputs.scp, text=outputs.text)
    with table:
        for key, sums in statistics:
            if sums.frames:
                table[key] = sums.matrix()
                count, frames = count + 1, frames + sums.frames
            else:
                empty.append(key)
        _require_frames(frames, features)
    if empty:
        message = f"no statistics for {empty[0]!r}{_and_more(len(empty))}, for lack of frames"
        warnings.warn(message, stacklevel=1)
    return count, frames


def _write_global(features: Operand, target: str, text: bool) -> int:
    sums, chosen = CmvnSums(features.name), format_named_by(target)
    if names_list(target) or not (chosen is ARK or chosen.name == "npy"):
        raise UsageError(
            f"global statistics are one matrix, but {target} names a table; "
            "--spk2utt FILE gives one for each speaker, and -o ark:FILE for each utterance"
        )
    if text and chosen is not ARK:
        raise UsageError(f"the {chosen.name} format does not take --text")
    with staged_output(target) as output:  # first, so that a missing folder is told at once
        for record in common.with_progress(features.records()):
            sums.add(*record)
        _require_frames(sums.frames, features)
        matrix = sums.matrix().astype(np.float32)  # as Kaldi's is
        output.write(Encoder(text=text).encode(matrix)[0] if chosen is ARK else encode_npy(matrix))
    return sums.frames


def run(arguments: argparse.Namespace) -> None:
    target, listed = arguments.output, arguments.spk2utt is not None
    with as_usage_errors():
        outputs = outputs_of(target)
    outputs = outputs._replace(text=outputs.text or arguments.text)
    if outputs.ark is None:
        raise UsageError(f"{target} must name an archive")
    lists = sources_of(arguments.spk2utt) if listed else []
    if listed and (len(lists) != 1 or lists[0].is_scp):
        raise UsageError("--spk2utt takes one text file")
    with Operand(arguments.sources, *common.reading(arguments)) as features:
        if listed and lists[0].target == "-" and features.is_stdin:
            raise UsageError("standard input cannot give both --spk2utt and the features")
        speakers = _BySpeaker(features, lists[0]) if listed else None
        inputs = itertools.chain(features.files(), (source.target for source in lists))
        check_targets(outputs.files(), inputs, arguments.force)
        features.watch_for(outputs.files())
        if speakers or is_specifier(target):
            statistics = speakers or _by_utterance(features)
            count, frames = _write_table(statistics, features, target, outputs)
            what = f"statistics for {count_text(count, 'speaker' if speakers else 'utterance')}"
        else:
            what, frames = "global statistics", _write_global(features, target, outputs.text)
    common.say(f"wrote {what}, from {count_text(frames, 'frame')}")
