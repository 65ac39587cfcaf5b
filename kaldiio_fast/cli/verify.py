"""Reads every record, and checks every checksum that the format has."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

from ..errors import FormatError, count_text
from ..formats.detect import ARK
from ..table.prefetch import ReadAhead
from ..table.source import Source
from . import common


def _check_index(source: Source, keys_hash: int) -> None:
    """Raise unless an archive's own index lists the keys that reading it gave."""
    with source.reader() as reader:
        if reader.format is not ARK and _hash_keys(reader.entries())[1] != keys_hash:
            raise FormatError("the index does not match the records", reader.stream.name)


def _hash_keys(pairs: Iterable[tuple[str, object]]) -> tuple[int, int]:
    """Return how many keys there are, and a hash of them that depends on their order."""
    count = total = 0
    for key, _ in pairs:
        count, total = count + 1, hash((total, key))
    return count, total


def run(arguments: argparse.Namespace) -> None:
    # With `bundled`, labels and transcripts are checked too.
    with common.sources_named(arguments, arguments.sources, bundled=True) as sources:
        for source in sources:
            with ReadAhead(arguments.threads).source(source) as records:
                count, keys_hash = _hash_keys(common.with_progress(records))
            if source.can_reopen and not (source.permissive or source.is_list):
                _check_index(source, keys_hash)
            print(f"{source}: OK, {count_text(count)}")
