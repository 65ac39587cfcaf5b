"""Write an scp or an scpx for existing archives, or utt2num_frames for any table."""

from __future__ import annotations

import argparse
import contextlib

from .._core import TableReader
from ..converting.checks import check_targets
from ..errors import FormatError, UsageError, located
from ..formats.detect import is_compiled, names_scpx
from ..scpx.compile import ScpxCompiler
from ..storage.names import FileName, Name
from ..storage.outputs import Output, whole_file
from ..table.opening import Sources
from ..table.source import Source, build_index
from ..table.table import Table
from ..writing.listing import TextListing, check_path_can_be_listed
from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="a text scp names each archive as it is given")
    add("-o", "--scp", metavar="FILE", help="NAME.scpx is compiled; default: standard output")
    add("--utt2num-frames", metavar="FILE", help="also write each record's number of rows")
    add("--force", action="store_true", help="overwrite existing outputs")
    common.add_reading_arguments(parser)


def _list_archive(source: Source, scp: Name, output: Output) -> None:
    stream = source.peek()
    if stream.path is None or stream.live:
        raise UsageError(f"an scp cannot point into {stream.name}")
    check_path_can_be_listed(stream.path, scp)
    listing = TextListing(output, stream.path)
    for key, address in common.with_progress(source.entries()):
        try:
            listing.add(key, address)
        except FormatError as error:
            raise located(error, stream.path, key, address) from None
    listing.drain()


def _copy_lines(reader: TableReader, scp: Name, output: Output) -> None:
    index = reader.index
    for path in (*index.archives(), *index.whole_files()):
        check_path_can_be_listed(path, scp)
    for position, key in enumerate(index):
        common.write_lines(output, [f"{common.listable(key)} {index.location_at(position)}\n"])


def _count_frames(reader: TableReader, output: Output) -> None:
    lengths = zip(reader.index, Table(reader).lengths().tolist(), strict=True)
    common.write_lines(output, (f"{common.listable(key)} {rows}\n" for key, rows in lengths))


def _by_position(source: Source) -> TableReader:
    return build_index([source], source.new_files(), by_key=False)


def _compile(sources: Sources, scpx: FileName, counts: Output | None) -> None:
    with whole_file(scpx) as output, ScpxCompiler(scpx, output, sources.decoder) as compiler:
        for source in sources:
            compiler.add_source(source)
        compiler.finish()
    if counts is not None:
        compiled = Sources(scpx, sources.options._replace(root=None))
        _count_frames(compiled.indexed(by_key=False), counts)


def _write_text(
    source: Source, scp: Name, output: Output, counts: Output | None, copies: bool
) -> None:
    """List one source, and count its frames. `copies` says that a list's own lines are wanted."""
    stream = source.peek()
    if not source.is_list:
        _list_archive(source, scp, output)
    elif counts is None and not is_compiled(stream):
        raise UsageError(
            f"{source} is an scp; name an archive, or ask for --utt2num-frames or -o NAME.scpx"
        )
    if source.is_list or counts is not None:
        reader = _by_position(source)
        with contextlib.closing(reader.archives):
            if counts is not None:
                _count_frames(reader, counts)
            if source.is_list and copies:
                _copy_lines(reader, scp, output)


def run(arguments: argparse.Namespace) -> None:
    with contextlib.ExitStack() as stack:
        sources = stack.enter_context(common.sources_named(arguments, arguments.sources))
        parse = sources.storage.parse
        scp = parse("-" if arguments.scp is None else arguments.scp, writing=True)
        counts_name = (
            parse(arguments.utt2num_frames, writing=True) if arguments.utt2num_frames else None
        )
        check_targets([scp, counts_name], sources.files(), arguments.force)
        counts = stack.enter_context(whole_file(counts_name)) if counts_name else None
        if isinstance(scp, FileName) and names_scpx(scp.path):
            return _compile(sources, scp, counts)
        output = stack.enter_context(whole_file(scp))
        for source in sources:
            _write_text(source, scp, output, counts, bool(arguments.scp) or counts is None)
