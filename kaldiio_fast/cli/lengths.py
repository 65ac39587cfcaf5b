"""Print each record's key and its number of rows, samples or items.

The lines are those of `feat-to-len SRC ark,t:-`, and so serve as utt2num_frames.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator

import numpy as np

from .._core import RecordInfo, info_of
from ..errors import FormatError
from ..table.prefetch import ReadAhead
from ..table.source import Source
from ..table.survey import survey
from . import common
from .keys import in_pieces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help=common.ANY_SOURCE)
    common.add_reading_arguments(parser)


def _length(info: RecordInfo, name: str, key: str) -> int:
    if not info.shape:
        raise FormatError("this record is a single value, which has no length", name, key)
    return info.shape[0]


def _lengths_in(source: Source) -> Iterator[list[tuple[str, int]]]:
    stream = source.peek()
    if not source.is_list and (stream.path is None or stream.live or stream.size is None):
        with ReadAhead().source(source) as records:  # it can be read only once
            for key, value in records:
                yield [(key, _length(info_of(value), stream.name, key))]
        return
    for reader, positions in in_pieces(source):
        keys, rows = reader.index.keys_at(positions), survey(reader, positions)[:, 0]
        for n in np.flatnonzero(rows < 0).tolist():
            rows[n] = _length(reader.describe(positions[n]), stream.name, keys[n])
        yield list(zip(keys, rows.tolist(), strict=True))


def run(arguments: argparse.Namespace) -> None:
    with common.sources_named(arguments, arguments.sources) as sources:
        for source in sources.in_turn():
            for pairs in _lengths_in(source):
                # Kaldi ends each number with a space.
                sys.stdout.write("".join([f"{key} {rows} \n" for key, rows in pairs]))
