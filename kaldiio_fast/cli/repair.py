"""Copy every intact record of a damaged archive to a new file.

A block archive gives up each record whose checksums hold. A plain ark has none, and gives up
the records in which no damage can be seen.
"""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import FormatError
from ..formats.base import Bundle, Described, Loss, Record, RecordReader, WriteOptions, bare_name
from ..formats.registry import ARK, format_named_by
from ..table.sources import sources_of
from ..values.encoder import Encoder
from ..writing.create import NewTable, options_for
from ..writing.overwriting import outputs_of
from ..writing.rounding import inherited_error
from ..writing.table_writer import format_for_writing
from ..writing.usage import UsageError, as_usage_errors, count_text
from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="the damaged archive, which is left as it is")
    parser.add_argument("target", metavar="DST", help="the new archive")
    parser.add_argument("--scp", metavar="FILE", help="also write an scp that points into DST")
    parser.add_argument("--codec", choices=["lz4hc", "rice"], help="arkz: how DST is compressed")
    parser.add_argument("--force", action="store_true", help="overwrite existing outputs")
    common.add_reading_arguments(parser)


def _salvage(reader: RecordReader) -> tuple[Iterable[Record | Loss], Mapping[str, Any]]:
    """Also return what a file of one record says of it, such as HTK's period."""
    if not reader.format.one_record:
        return reader.salvage(), {}
    reader.options.described = True
    match found := list(reader.salvage()):
        case [(key, Described(value, options))]:
            return [(key, value)], options
    return found, {}


def run(arguments: argparse.Namespace) -> None:
    sources = sources_of(arguments.source)
    if len(sources) != 1:
        raise UsageError("repair takes one archive")
    ark, scp, text = outputs_of(arguments.target)
    if ark is None or (scp and arguments.scp):
        raise UsageError("DST must name an archive, and its scp may be named only once")
    scp = scp or arguments.scp
    common.check_outputs([ark, scp], sources, *common.reading(arguments), arguments.force)
    options, root = common.reading(arguments, copying=True, bundled=True)
    count = losses = 0
    with contextlib.ExitStack() as stack:
        reader = stack.enter_context(common.archive_reader(sources[0], options))
        unnamed = format_named_by(ark) is ARK and not bare_name(ark).endswith(".ark")
        keeps_format = unnamed and reader.format.writer and ark != "-" and not text
        error = inherited_error(sources, options, root)
        with as_usage_errors():
            chosen = reader.format if keeps_format else format_for_writing(ark, False)
        records, said = _salvage(reader)
        with as_usage_errors():
            formats = options_for(chosen, {"codec": arguments.codec})
            how = WriteOptions(Encoder(text=text), formats, inherited_error=error, inherited=said)
            table = NewTable(chosen, ark, scp, how)
        stack.enter_context(table)
        for found in common.with_progress(records):
            if isinstance(found, Loss):
                common.say(f"lost {found.description}")
                losses += 1
                continue
            key, value = found
            if not set(Bundle.of(value).companions) <= set(chosen.companions):
                raise UsageError(f"the {chosen.name} format cannot hold all that {key!r} has")
            table[key] = value
            count += 1
        if losses and not count:
            raise FormatError("no record could be recovered", reader.stream.name)
    verdict = f"damage in {count_text(losses, 'place')}" if losses else "nothing was lost"
    common.say(f"recovered {count_text(count)}; {verdict}")
