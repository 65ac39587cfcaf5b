"""Write an scp or an scpx for existing archives, or utt2num_frames for any table."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

from .._core import encode_key
from ..errors import FormatError, located
from ..formats.base import RecordReader
from ..formats.detect import open_reader
from ..formats.scpx import is_compiled
from ..storage.outputs import LineOutput, staged_output
from ..storage.paths import FoundPath
from ..storage.urls import check_nameable
from ..table.opening import list_records
from ..table.sequential import ending_archive
from ..table.sources import TableSource, sources_of
from ..table.table import Table, reader_behind
from ..values.options import ReadOptions
from ..writing.scpx import ScpxCompiler
from ..writing.scpx_lines import names_scpx
from ..writing.table_writer import check_listable, list_record
from ..writing.usage import UsageError
from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="a text scp names each archive as it is given")
    add("-o", "--scp", metavar="FILE", help="NAME.scpx is compiled; default: standard output")
    add("--utt2num-frames", metavar="FILE", help="also write each record's number of rows")
    add("--force", action="store_true", help="overwrite existing outputs")
    common.add_reading_arguments(parser)


def _entries(reader: RecordReader, permissive: bool) -> Iterator[tuple[str, int]]:
    with ending_archive(reader.stream.name, permissive):
        yield from reader.entries()


def _list_archive(reader: RecordReader, scp: LineOutput, permissive: bool) -> None:
    stream = reader.stream
    if stream.path is None or stream.live:
        raise UsageError(f"an scp cannot point into {stream.name}")
    check_listable(FoundPath(stream.path))
    check_nameable(scp.name, stream.path)
    for key, address in common.with_progress(_entries(reader, permissive)):
        try:
            list_record(scp, stream.path, encode_key(key), address)
        except FormatError as error:
            raise located(error, stream.path, key, address) from None


def _copy_lines(table: Table, scp: LineOutput) -> None:
    reader = reader_behind(table)
    for path in (*reader.index.archives(), *reader.index.whole_files()):
        check_nameable(scp.name, path)
    scp.stream.writelines(f"{key} {reader.index.location_at(n)}\n" for n, key in enumerate(table))


def _count_frames(table: Table, counts: LineOutput) -> None:
    lengths = table.lengths().tolist()
    counts.stream.writelines(f"{key} {n}\n" for key, n in zip(table, lengths, strict=True))


def _compile(
    sources: list[TableSource], target: str, counts: str | None, options: ReadOptions, root: str
) -> None:
    with contextlib.ExitStack() as stack:
        lines = stack.enter_context(common.staged_lines(counts)) if counts else None
        with staged_output(target) as output, ScpxCompiler(output, options, root) as compiler:
            for source in sources:
                compiler.add_source(source)
            compiler.finish()
        if lines:
            with list_records([TableSource(FoundPath(target), True)], options, root) as table:
                _count_frames(table, lines)


def run(arguments: argparse.Namespace) -> None:
    options, root = common.reading(arguments)
    sources = sources_of(arguments.sources)
    targets = ["-" if arguments.scp is None else arguments.scp, arguments.utt2num_frames]
    common.check_outputs(targets, sources, options, root, arguments.force)
    if names_scpx(arguments.scp):
        return _compile(sources, arguments.scp, arguments.utt2num_frames, options, root)
    with contextlib.ExitStack() as stack:
        scp: Any
        scp, counts = (t and stack.enter_context(common.staged_lines(t)) for t in targets)
        for source in sources:
            with source.open() as stream:
                if not source.holds_scp(stream, options):
                    _list_archive(open_reader(stream, options), scp, source.permissive)
                elif counts or is_compiled(stream):
                    opened = source._replace(target=stream)  # a pipe cannot be opened again
                    with list_records([opened], options, root) as table:
                        if options.watching and table:
                            table.shape(0)  # the first record settles which flags act
                        if counts:
                            _count_frames(table, counts)
                        if arguments.scp or not counts:
                            _copy_lines(table, scp)
                    continue
                else:
                    raise UsageError(
                        f"{source.target} is an scp; name an archive, or ask for --utt2num-frames "
                        "or -o NAME.scpx"
                    )
            if counts:
                with list_records([source], options, root) as table:
                    _count_frames(table, counts)
