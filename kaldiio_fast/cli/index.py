"""Write an scp, and perhaps utt2num_frames, for existing archives."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path

from .._encoding import encode_key
from .._errors import FormatError
from .._members import members_of
from .._table import list_records
from .._writing import check_listable, list_record
from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("archives", nargs="+", metavar="ARCHIVE", help="the scp names each as it is given here")
    add("-o", "--scp", default="-", metavar="FILE", help="default: standard output")
    add("--utt2num-frames", metavar="FILE", help="also write each record's number of rows")
    add("--force", action="store_true", help="overwrite existing outputs")
    common.add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    options, root = common.reading(arguments)
    members = members_of(arguments.archives)
    targets = [arguments.scp, arguments.utt2num_frames]
    common.check_targets(targets, common.input_files(members, arguments), arguments.force)
    with contextlib.ExitStack() as stack:
        scp, counts = (t and stack.enter_context(common.staged_lines(t)) for t in targets)
        for member in members:
            with common.archive_reader(member, options) as reader:
                source = reader.source
                if source.path is None or source.live:
                    raise common.UsageError(f"an scp cannot point into {source.name}")
                check_listable(Path(source.path))
                for key, address in common.with_progress(reader.entries()):
                    try:
                        list_record(scp, source.path, encode_key(key), address)
                    except FormatError as error:
                        raise error._locate(source.path, key, address) from None
        if counts:
            with list_records(members, options, root) as table:
                lengths = table.lengths().tolist()
                counts.stream.writelines(
                    f"{key} {n}\n" for key, n in zip(table, lengths, strict=True)
                )
