"""Finds the mark that ends a file while it is being appended to.

The mark is two short lines that are neither a record nor an scp's line, here or in Kaldi. So a file
whose writer was killed is refused, and the next append can tell where the unfinished bytes begin.
`src/writing/appending.pxi` writes it.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from .._core import MARK_SIZE, ByteStream

_MARK_PATTERN = re.compile(rb"\0B \0\?\nunfinished:([+=])([0-9a-f]{16}):([0-9a-f]{16})\n")


class Mark(NamedTuple):
    appending: bool  # if not, all of the file is unfinished
    start: int  # where the unfinished bytes begin
    offset: int  # where the mark was put, which tells it from one inside a record


def mark_in(data: bytes) -> Mark | None:
    """Return the mark that the data starts with."""
    found = _MARK_PATTERN.match(data)
    return Mark(found[1] == b"+", int(found[2], 16), int(found[3], 16)) if found else None


def ends_unfinished(stream: ByteStream) -> bool:
    """Whether a file ends in a mark. What lies between an earlier mark and that one may be torn."""
    offset = max((stream.size or 0) - MARK_SIZE, 0)
    stream.seek(offset)
    mark = mark_in(stream.peek(MARK_SIZE))
    return mark is not None and mark.offset == offset
