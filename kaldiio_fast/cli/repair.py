"""Copy every intact record of a damaged archive to a new file.

A block archive gives up each record whose checksums hold. A plain ark has none, and gives up
the records before the first damage that can be seen.
"""

from __future__ import annotations

import argparse
import os

from .._create import create
from .._errors import FormatError
from .._members import members_of
from ..formats import ARK, format_named_by
from ..formats.base import Bundle, Loss
from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="the damaged archive, which is left as it is")
    parser.add_argument("target", metavar="DST", help="the new archive")
    parser.add_argument("--scp", metavar="FILE", help="also write an scp that points into DST")
    parser.add_argument("--force", action="store_true", help="overwrite existing outputs")
    common.add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    members = members_of(arguments.source)
    if len(members) != 1:
        raise common.UsageError("repair takes one archive")
    targets = common.outputs_of(arguments.target)[:2]
    common.check_targets([*targets, arguments.scp], [members[0].target], arguments.force)
    reader = common.reader_for_archive(members[0], common.reading(arguments, copying=True)[0])
    named = format_named_by(targets[0])
    unnamed = named is ARK and not os.path.basename(targets[0] or "").endswith(".ark")
    chosen = reader.format if unnamed and reader.format.writer and targets[0] != "-" else named
    count = losses = 0
    options = common.inherited_options(members, reader.options, chosen)
    with (
        reader.source,
        create(arguments.target, scp=arguments.scp, format=chosen.name, **options) as table,
    ):
        for found in common.with_progress(reader.salvage()):
            if isinstance(found, Loss):
                common.say(f"lost {found.description}")
                losses += 1
                continue
            key, value = found
            if isinstance(value, Bundle) and not set(value.companions) <= set(chosen.companions):
                raise common.UsageError(f"a {chosen.name} file cannot hold all that {key!r} has")
            table[key] = value
            count += 1
        if losses and not count:
            raise FormatError("no record could be recovered", reader.source.name)
    verdict = f"damage in {losses} place{'s' * (losses != 1)}" if losses else "nothing was lost"
    common.say(f"recovered {common.count_text(count)}; {verdict}")
