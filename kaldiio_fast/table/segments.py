"""Utterances cut out of recordings by a Kaldi `segments` file."""

from __future__ import annotations

from .._core import TableReader, index_segments
from ..errors import FormatError, SegmentsError
from ..storage.inputs import lines_of, open_input
from ..storage.paths import Target
from .sequential import warn_skipped
from .table import Table, reader_behind


def open_segments(
    recordings: Table, target: Target, separator: str | None = None, permissive: bool = False
) -> Table:
    """Return the table of utterances, which takes over the recordings' files.

    With `permissive`, the segments of a recording that the table lacks are left out.
    """
    reader, lines = reader_behind(recordings), lines_of(open_input(target), separator)
    try:
        index = index_segments(lines, reader.index, warn_skipped if permissive else None)
    except FormatError as error:
        raise SegmentsError(error.reason, lines.stream.name, error.key, None, error.line) from None
    finally:
        lines.stream.close()
    return Table(TableReader(index, reader.archives))
