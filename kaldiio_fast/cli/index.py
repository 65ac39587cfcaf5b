"""Write an scp, and perhaps utt2num_frames, for existing archives."""

from __future__ import annotations

import argparse
import contextlib

from ..errors import FormatError, located
from ..storage.paths import FoundPath
from ..table.opening import list_records
from ..table.sources import sources_of
from ..values.encoder import encode_key
from ..writing.table_writer import check_listable, list_record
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
    sources = sources_of(arguments.archives)
    targets = [arguments.scp, arguments.utt2num_frames]
    common.check_targets(targets, common.input_files(sources, arguments), arguments.force)
    with contextlib.ExitStack() as stack:
        scp, counts = (t and stack.enter_context(common.staged_lines(t)) for t in targets)
        for source in sources:
            with common.archive_reader(source, options) as reader:
                stream = reader.stream
                if stream.path is None or stream.live:
                    raise common.UsageError(f"an scp cannot point into {stream.name}")
                check_listable(FoundPath(stream.path))
                for key, address in common.with_progress(reader.entries()):
                    try:
                        list_record(scp, stream.path, encode_key(key), address)
                    except FormatError as error:
                        raise located(error, stream.path, key, address) from None
        if counts:
            with list_records(sources, options, root) as table:
                lengths = table.lengths().tolist()
                counts.stream.writelines(
                    f"{key} {n}\n" for key, n in zip(table, lengths, strict=True)
                )
