"""`lengths=`: an utt2num_frames file stands in for a table's headers when batches are planned."""

from __future__ import annotations

import contextlib

import numpy as np

from .._core import TrustedLengths
from ..errors import FormatError
from .table import Table, reader_behind
from .word_lines import read_numbers


def trust_lengths(table: Table, path: str) -> bool:
    """Return whether the table's records have rows for the file to count."""
    reader = reader_behind(table)
    listed = read_numbers(path, reader.index, "a key and its length")
    rows = listed.numbers
    assert rows is not None
    if listed.index is not reader.index:
        positions = listed.index.find_keys_of(reader.index)
        if len(absent := np.flatnonzero(positions < 0)):
            raise FormatError("the key has no length here", path, reader.index.key_at(absent[0]))
        rows = rows[positions]
    if not rows.any():
        return not len(rows)
    example = reader.describe(int((rows > 0).argmax()))
    with contextlib.suppress(ValueError):
        reader.archives.trusted = TrustedLengths(rows, path, example)
    return reader.archives.trusted is not None
