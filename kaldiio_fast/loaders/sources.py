"""Opens what a user gives as a stream."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from ..errors import FormatError, Problem, located, problem_of
from ..table.opening import open as open_any
from ..table.table import reader_behind


def open_stream_source(source: Any, run_commands: bool = False) -> Mapping[str, Any]:
    """Like `open`, but records that are detectably not arrays are tried as posteriors."""
    if isinstance(source, Mapping):
        return source
    try:
        table = open_any(source)
        reader = reader_behind(table)
        for position in range(min(len(table), 8) if reader.index.example() < 0 else 0):
            if run_commands or not reader.index.is_command(position):
                table.shape(position)
    except FormatError as error:
        if problem_of(error) is not Problem.KIND_NEEDED:
            raise
        try:
            table = open_any(source, kind="posterior")
            table.shape(0)
        except (FormatError, IndexError):
            with (
                contextlib.suppress(ValueError, IndexError),
                open_any(source, format="comma-labels") as lines,
            ):
                lines.shape(0)
                error.reason += '; open "key,id id" lines with format="comma-labels"'
            raise located(error) from None
    return table
