"""Read every record, checking every checksum that the format has."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

from .._errors import FormatError
from .._members import Member, members_of
from .._options import ReadOptions
from .._prefetch import Prefetching
from ..formats import ARK
from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help="an scp, archive or rspecifier")
    parser.add_argument("--threads", type=common.positive, metavar="N")
    common.add_reading_arguments(parser)


def _check_index(member: Member, options: ReadOptions, keys_hash: int) -> None:
    with member.reader(options) as reader:
        if reader and reader.format is not ARK and _hash_keys(reader.entries())[1] != keys_hash:
            raise FormatError("the index does not match the records", reader.source.name)


def _hash_keys(pairs: Iterable[tuple[str, object]]) -> tuple[int, int]:
    count = total = 0
    for key, _ in pairs:
        count, total = count + 1, hash((total, key))
    return count, total


def run(arguments: argparse.Namespace) -> None:
    options, root = common.reading(arguments)
    options.extra["bundled"] = True  # labels and transcripts are checked too
    prefetching = Prefetching(options, arguments.threads, root=root)
    for member in members_of(arguments.sources):
        with prefetching.member(member) as records:
            count, keys_hash = _hash_keys(common.with_progress(records))
        if member.is_file and not member.permissive:
            _check_index(member, options, keys_hash)
        print(f"{member.target}: OK, {common.count_text(count)}")
