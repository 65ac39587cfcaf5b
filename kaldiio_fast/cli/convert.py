"""Copy tables into one, in any format.

examples:
  kaldiio-fast convert feats.scp feats.arkz --scp new.scp
  kaldiio-fast convert feats.scp part.3.arkz --scp part.3.scp --shard 3/8 --max-error 1/64
  kaldiio-fast convert feats.arkz ark:- | copy-feats ark:- ark,t:-
  kaldiio-fast convert 'train.tfrecords-*' feats.ark --dim 80 --transcripts text
"""

from __future__ import annotations

import argparse
import contextlib
import fractions
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._core import Stored, split_location
from .._create import start_table
from .._encoding import Encoder
from .._members import Member, members_of
from .._options import decoded
from .._prefetch import Prefetching, Run
from .._specifiers import is_specifier
from .._staging import is_regular
from .._table import Table, list_records
from .._writing import ScatteredWriter, format_for_writing
from ..formats import ARK, FORMATS
from ..formats.base import Format, Record
from . import common
from .common import UsageError, positive
from .companions import Companions
from .comparison import compare

_FLOATS = ("matrix", "vector")


def _shard(text: str) -> tuple[int, int]:
    number, _, total = text.partition("/")
    if not (number.isdecimal() and total.isdecimal() and 1 <= int(number) <= int(total)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N")
    return int(number), int(total)


def _bound(text: str) -> float:
    with contextlib.suppress(ValueError, ArithmeticError):
        if (bound := float(fractions.Fraction(text))) > 0:
            return bound
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number, such as 0.01 or 1/64")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC", help="an scp, archive, glob or rspecifier")
    add("target", metavar="DST", help="an archive or wspecifier; NAME.scp writes NAME.ark too")
    add("--scp", metavar="FILE", help="also write an scp that points into DST")
    add(
        "--format",
        choices=[f.name for f in FORMATS.values() if f.writer],
        help="if no suffix tells",
    )
    add("--text", action="store_true", help="write Kaldi's text form, as a .txt suffix does")
    add("--max-error", type=_bound, metavar="E", help="arkz: round floats by at most E")
    add("--level", type=int, choices=range(1, 13), metavar="1-12", help="arkz: the LZ4HC level")
    add(
        "--compression-method",
        type=int,
        choices=range(1, 8),
        metavar="1-7",
        help="compress matrices as Kaldi does (lossy)",
    )
    add("--dtype", choices=["float32", "float64"], help="store floats so, decoding Kaldi's CM")
    Companions.add_arguments(parser)
    add("--shard", type=_shard, metavar="I/N", help="copy only the Ith of N equal runs, from 1")
    add("--threads", type=positive, metavar="N", help="default: the usable CPUs, up to 4")
    add("--verify", action="store_true", help="compare DST with the sources before keeping it")
    add("--force", action="store_true", help="overwrite existing outputs")
    common.add_reading_arguments(parser, writing=True)


def _outputs(arguments: argparse.Namespace) -> tuple[str | None, str | None, bool]:
    """Return the archive, the scp and whether to write text."""
    ark, scp, text = common.outputs_of(arguments.target, arguments.format or "ark")
    if scp and arguments.scp:
        raise UsageError("the scp is named twice")
    return ark, scp or arguments.scp, text or arguments.text


class _Sources:
    """Streams the records, or indexes them first where they must be counted or read twice."""

    def __init__(self, arguments: argparse.Namespace, overwriting: bool) -> None:
        self.options, self.root = common.reading(arguments, copying=True)
        self.members = members_of(arguments.sources)
        self._prefetching = Prefetching(self.options, arguments.threads, 16 << 20, self.root)
        self._dtype = arguments.dtype
        self._table: Table | None = None
        self.count: int | None = None
        files = all(member.is_file for member in self.members)
        scripts = [member for member in self.members if self._is_script(member)]
        countable = files and scripts == self.members  # for the progress bar, at little cost
        if (
            arguments.shard
            or (arguments.verify and not files)
            or (overwriting and scripts)
            or (countable and not any(member.permissive for member in scripts))
        ):
            self._table = list_records(self.members, self.options, self.root)
            number, total = arguments.shard or (1, 1)
            self._span = [len(self._table) * end // total for end in (number - 1, number)]
            self.count = self._span[1] - self._span[0]

    def _is_script(self, member: Member) -> bool:
        if not member.is_file:
            return bool(member.is_script)
        with member.open().unpacked() as source:
            return member.holds_script(source, self.options)

    def listed_files(self) -> Iterator[Any]:
        """What the index points into, which covers an scp that came from a pipe."""
        if self._table is not None:
            locations = map(self._table._location_at, range(len(self._table)))
            paths = {split_location(location)[0] for location in locations}
            yield from (os.path.join(self.root, path) for path in paths)

    def _run(self) -> Run:
        if self._table is None:
            return self._prefetching.members(self.members)
        return self._prefetching.positions(self._table, np.arange(self._span[0], self._span[1]))

    def records(self) -> Iterator[Record]:
        with self._run() as run:
            for key, value in common.with_progress(run, self.count):
                if self._dtype and isinstance(value, Stored) and value.kind in _FLOATS:
                    value = decoded(value).astype(self._dtype, copy=False)
                yield key, value


def _size_of(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_size_of, value))
    return len(value.data) if isinstance(value, Stored) else int(getattr(value, "nbytes", 0))


def _write_options(arguments: argparse.Namespace, chosen: Format) -> dict[str, Any]:
    both_ways = common.format_options(arguments)
    options = {name: both_ways[name] for name in both_ways if name in chosen.write_options}
    options |= {"max_error": arguments.max_error, "level": arguments.level}
    return options | common.format_options(arguments, writing=True)


def run(arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    ark, scp, text = _outputs(arguments)
    method = arguments.compression_method
    encoder = Encoder(text=text, kind=arguments.kind, compression_method=method)
    with common.as_usage_errors():
        ark_encoder = encoder if is_specifier(arguments.target) else None
        chosen = format_for_writing(ark or "-", False, arguments.format, ark_encoder)
        options = _write_options(arguments, chosen)
        scattered = None
        if ark is None:
            scattered = ScatteredWriter(scp or "", encoder, False, options, arguments.format)
    if arguments.verify and (ark is None or not is_regular(ark)):
        raise UsageError("--verify reads DST back, so it must be one file")
    if arguments.max_error and (scattered or "max_error" not in chosen.write_options):
        raise UsageError("--max-error needs a block archive: name DST .arkz, or use --format arkz")
    companions = Companions(arguments, ARK if scattered else chosen)
    targets = [*(scattered.targets() if scattered else [ark, scp]), *companions.outputs()]
    sources = _Sources(arguments, overwriting=bool(common.existing(targets)))
    named = common.input_files([*sources.members, *companions.inputs()], arguments)
    inputs = itertools.chain(named, sources.listed_files())
    common.check_targets(targets, inputs, arguments.force)

    count = size = 0
    with contextlib.ExitStack() as stack:
        companions.open(stack)
        if scattered:
            write: Callable[[str, Any], None] = scattered.write
        else:
            recorded = sources.members if "max_error" in chosen.write_options else []
            error = common.inherited_error(recorded, sources.options, sources.root)
            with common.as_usage_errors():
                table = start_table(
                    chosen, ark or "", scp, encoder, options, arguments.threads, False, error
                )
            write = stack.enter_context(table).__setitem__
        for key, value in sources.records():
            count, size = count + 1, size + _size_of(value)
            write(key, companions.route(key, value))
        if count:
            companions.check_written()
        if arguments.verify:
            again = ((key, companions.kept(key, value)) for key, value in sources.records())
            table._commit(lambda path: compare(again, path or "", chosen, encoder, arguments))
    if not (chosen.keeps_keys or chosen.one_record or scp):
        common.say(f"warning: the {chosen.name} format stores no keys; --scp FILE keeps them")

    written = ""
    if ark is not None and is_regular(ark):
        written = f" to {common.size_text(os.path.getsize(ark))}"
        written += f" ({os.path.getsize(ark) / size:.1%})" if size else ""
    common.say(
        f"{'converted and verified' if arguments.verify else 'converted'} "
        f"{common.count_text(count)}, {common.size_text(size)}{written}, "
        f"in {time.perf_counter() - started:.2f} s"
    )
