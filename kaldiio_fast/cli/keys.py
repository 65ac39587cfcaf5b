"""Print each record's key, in stored order."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator

from ..table.source import Source
from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help=common.ANY_SOURCE)
    common.add_reading_arguments(parser)


def _keys_in(source: Source) -> Iterator[list[str]]:
    """Yield the keys, some at a time. Only "p" makes this open the archives that a list names."""
    source.peek()
    if source.is_list:
        return (reader.index.keys_at(positions) for reader, positions in common.in_pieces(source))
    return ([key] for key, _ in source.entries())


def run(arguments: argparse.Namespace) -> None:
    with common.sources_named(arguments, arguments.sources) as sources:
        for source in sources.in_turn():
            for keys in _keys_in(source):
                common.check_listable(keys, source)
                sys.stdout.write("\n".join(keys) + "\n")
