"""Compare two tables by key: missing keys, unequal shapes and the largest difference.

Values are compared as numbers, whatever their formats, types and order. A NaN equals only a NaN.
The exit status is 0 if the tables are the same, 1 if they differ, and 2 for trouble.

examples:
  kaldiio-fast diff feats.scp feats.arkz
  kaldiio-fast diff feats.scp small.arkz --atol 1/64
  kaldiio-fast diff 'ark:add-deltas scp:feats.scp ark:- |' deltas.ark
"""

from __future__ import annotations

import argparse
import warnings
from typing import Any

from .._core import is_audio
from ..formats.base import Bundle
from ..values.options import AUDIO_TYPES
from ..writing.usage import UsageError, as_usage_errors, count_text
from . import common
from .differences import Unlike, gap_between, place_text
from .operands import Operand
from .pairing import Entry, paired

FAILURE = 2  # since 1 says that the tables differ


def _tolerance(text: str) -> float:
    if (bound := common.number_in(text)) is None or bound < 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up, such as 1e-5")
    return bound


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", action="append", metavar="A", help=common.ANY_SOURCE)
    add("sources", action="append", metavar="B", help="both may be locations or keyless files")
    add("--atol", type=_tolerance, default=0, metavar="E", help="numbers this near are the same")
    floats = ["float16", "float32", "float64"]
    add("--dtype", choices=floats, help="read all floats so; text is otherwise read as float32")
    add("--audio", choices=AUDIO_TYPES, help="read all audio so, as when one side is FLAC")
    common.add_reading_arguments(parser)


def _size_text(size: float) -> str:
    return str(size) if isinstance(size, int) else f"{size:.6g}"


class _Report:
    """Prints each difference as it is found."""

    def __init__(self, names: tuple[str, str], tolerance: float) -> None:
        self._names, self._tolerance = names, tolerance
        self._shared, self._unequal, self._alone = 0, 0, [0, 0]
        self._largest: tuple[float, str] = 0, ""
        self._last_positions, self._reordered = (-1, -1), False
        self._warned: set[str] = set()

    @property
    def same(self) -> bool:
        return not (self._unequal or any(self._alone))

    def add_lone(self, entry: Entry) -> None:
        self._alone[entry.side] += 1
        print(f"{entry.key}: only in {self._names[entry.side]}")

    def add_pair(self, one: Entry, other: Entry) -> None:
        (first, beside), (second, other_beside) = Bundle.of(one.value), Bundle.of(other.value)
        self._note_types(one.key, first, second)
        equal = [self._compare(one.key, first, second, self._tolerance)]
        for name in sorted(beside.keys() | other_beside.keys()):
            if name in beside and name in other_beside:
                equal.append(self._compare(f"{one.key} ({name})", beside[name], other_beside[name]))
            else:
                self._warn(name, f"only {self._names[name in other_beside]} has {name} to compare")
        self._shared += 1
        self._unequal += not all(equal)
        last, self._last_positions = self._last_positions, (one.position, other.position)
        self._reordered |= one.position < last[0] or other.position < last[1]

    def _compare(self, key: str, first: Any, second: Any, tolerance: float = 0) -> bool:
        try:
            gap = gap_between(first, second)
        except Unlike as unlike:
            print(f"{key}: {unlike}")
            return False
        if gap.size > self._largest[0]:
            self._largest = gap.size, key
        if gap.size > tolerance:
            where = f"{_size_text(gap.size)}{place_text(gap.place)}"
            print(f"{key}: differs by {where}: {gap.first!s} and {gap.second!s}")
        return not gap.size > tolerance

    def _note_types(self, key: str, first: Any, second: Any) -> None:
        advice = "; --audio puts both on one scale" * (is_audio(first) and is_audio(second))
        one, other = (getattr(v[1] if is_audio(v) else v, "dtype", None) for v in (first, second))
        if one is not None and other is not None and one != other:
            self._warn("types", f"types differ, first in {key}: {one} and {other}{advice}")

    def _warn(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            warnings.warn(message, stacklevel=1)

    def summary(self) -> str:
        facts = [f"{count_text(self._shared)} in both" + " (in another order)" * self._reordered]
        facts += [f"{self._unequal:,} unequal"] * bool(self._unequal)
        facts += [
            f"{count:,} only in {name}"
            for count, name in zip(self._alone, self._names, strict=True)
            if count
        ]
        size, key = self._largest
        largest = f"; the largest difference is {_size_text(size)}, in {key}" if size else ""
        verdict = "different" if not self.same else "same within --atol" if size else "same"
        return f"{verdict}: {', '.join(facts)}{largest}"


def _lone_values(*operands: Operand) -> list[list[Any]]:
    """A file such as an .npy has its name for a key, which counts only beside a table."""
    values = [(operand.lone_value(), operand) for operand in operands]
    if all(lone or operand.is_one_record for lone, operand in values):
        return [lone or [value for _, value in operand.records()] for lone, operand in values]
    return [lone for lone, _ in values]


def run(arguments: argparse.Namespace) -> int:
    with as_usage_errors():
        how = common.reading(arguments, bundled=True, dtype=arguments.dtype, audio=arguments.audio)
    with (
        Operand(arguments.sources[:1], *how) as first,
        Operand(arguments.sources[1:], *how) as second,
    ):
        if first.is_stdin and second.is_stdin:
            raise UsageError("only one of A and B can be standard input")
        report = _Report((first.name, second.name), arguments.atol)
        match _lone_values(first, second):
            case [one], [other]:
                report.add_pair(Entry(0, 0, "the value", one), Entry(1, 0, "the value", other))
            case [], []:
                for entry, partner in common.with_progress(paired(first, second), printing=True):
                    if partner is None:
                        report.add_lone(entry)
                    else:
                        report.add_pair(entry, partner)
            case lone, _:
                value, table = (first, second) if lone else (second, first)
                raise UsageError(f"{value.name} is one value, but {table.name} is a table")
    print(report.summary())
    return 0 if report.same else 1
