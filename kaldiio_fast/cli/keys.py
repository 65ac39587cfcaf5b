"""Print each record's key, in stored order."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator

import numpy as np

from .._core import TableReader
from ..table.source import Source
from ..table.survey import Numbers
from . import common

_AT_ONCE = 1 << 14


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help=common.ANY_SOURCE)
    common.add_reading_arguments(parser)


def in_pieces(source: Source) -> Iterator[tuple[TableReader, Numbers]]:
    """Index a source, and yield its positions some at a time."""
    for reader in source.readers(_AT_ONCE):
        for first in range(0, count := len(reader.index), _AT_ONCE):
            yield reader, np.arange(first, min(first + _AT_ONCE, count))


def _keys_in(source: Source) -> Iterator[list[str]]:
    """No archive that an scp names is opened, unless "p" asks to leave out what is unreadable."""
    if source.is_list:
        return (reader.index.keys_at(positions) for reader, positions in in_pieces(source))
    return ([key] for key, _ in source.entries())


def run(arguments: argparse.Namespace) -> None:
    with common.sources_named(arguments, arguments.sources) as sources:
        for source in sources.in_turn():
            source.peek()
            for keys in _keys_in(source):
                sys.stdout.write("\n".join(keys) + "\n")
