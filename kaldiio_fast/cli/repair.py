"""Copy every intact record of a damaged archive to a new file.

A block archive gives up each record whose checksums hold. A plain ark has none, and gives up
the records in which no damage can be seen.
"""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from ..converting.checks import check_targets, targets_of
from ..errors import FormatError, UsageError, as_usage_errors, count_text
from ..formats.base import Bundle, Described, Loss, Record, RecordReader, bare_name
from ..formats.detect import ARK, format_named_by
from ..options import write_options
from ..storage.outputs import Writing
from ..writing.writer import TableWriter, format_for_writing
from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="the damaged archive, which is left as it is")
    parser.add_argument("target", metavar="DST", help="the new archive")
    parser.add_argument("--scp", metavar="FILE", help="also write an scp that points into DST")
    parser.add_argument("--codec", choices=["lz4hc", "rice"], help="arkz: how DST is compressed")
    parser.add_argument("--force", action="store_true", help="overwrite existing outputs")
    common.add_reading_arguments(parser)


def _salvage(reader: RecordReader) -> tuple[Iterable[Record | Loss], Mapping[str, Any]]:
    """Return what can be recovered, and what a file of one record says of it."""
    if not reader.format.one_record:
        return reader.salvage(), {}
    reader.options = reader.options._replace(described=True)
    match found := list(reader.salvage()):
        case [(key, Described(value, options))]:
            return [(key, value)], options
    return found, {}


def run(arguments: argparse.Namespace) -> None:
    sources = common.sources_named(arguments, [arguments.source], bundled=True, copying=True)
    if len(sources) != 1:
        raise UsageError("repair takes one archive")
    ark, scp, text, named_as_ark, _ = targets_of(arguments.target, sources.storage)
    if ark is None or (scp and arguments.scp):
        raise UsageError("DST must name an archive, and its scp may be named only once")
    scp = sources.storage.parse(arguments.scp, writing=True) if arguments.scp else scp
    count = losses = 0
    with contextlib.ExitStack() as stack:
        stack.enter_context(sources)
        check_targets([ark, scp], sources.files(), arguments.force)
        if sources[0].is_list:
            raise UsageError(f"{sources[0]} is an scp; name an archive")
        inherited_error = sources.largest_error()
        reader = stack.enter_context(sources[0].reader())
        records, said = _salvage(reader)
        with as_usage_errors():
            options = write_options(text, codec=arguments.codec, as_flags=True)
            format = format_for_writing(ark, options, named_as_ark)
            has_no_suffix = format_named_by(ark.path) is ARK and not bare_name(str(ark)).endswith(
                ".ark"
            )
            if has_no_suffix and reader.format.writer_name and str(ark) != "-" and not text:
                format = reader.format
            inherited = {name: said[name] for name in said if format.name == reader.format.name}
            options = options.with_defaults(inherited)._replace(inherited_error=inherited_error)
            writer = TableWriter(ark, scp, format, options, Writing(durable=True))
        stack.callback(writer.abort)
        for found in common.with_progress(records):
            if isinstance(found, Loss):
                common.say(f"lost {found.description}")
                losses += 1
                continue
            key, value = found
            if not set(Bundle.of(value).companions) <= set(format.companions):
                raise UsageError(f"the {format.name} format cannot hold all that {key!r} has")
            writer.write(key, value)
            count += 1
        if losses and not count:
            raise FormatError("no record could be recovered", reader.stream.name)
        writer.commit()
    verdict = f"damage in {count_text(losses, 'place')}" if losses else "nothing was lost"
    common.say(f"recovered {count_text(count)}; {verdict}")
