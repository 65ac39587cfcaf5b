"""Writes the one scp or scpx over a conversion's shards."""

from __future__ import annotations

import contextlib
import itertools

from .._core import KeyIndex
from ..storage.outputs import LineOutput, Output
from ..storage.paths import resolve
from ..storage.store import naming_file
from ..table.ahead import Numbers
from ..values.options import ReadOptions
from .scpx import ScpxCompiler
from .scpx_lines import names_scpx


def write_list(
    output: Output, shards: list[tuple[str, KeyIndex, Numbers]], kind: str | None
) -> None:
    """Each shard is its name, its keys and their addresses, with -1 for one that was skipped."""
    entries = (
        (name, itertools.compress(zip(keys, at.tolist(), strict=True), (at >= 0).tolist()))
        for name, keys, at in shards
    )
    if names_scpx(output.name):
        with ScpxCompiler(output, ReadOptions(kind), resolve(None), strict=False) as compiler:
            compiler.add_archives(((name, name, pairs) for name, pairs in entries), output.name)
            compiler.finish()
        return
    with contextlib.closing(LineOutput(output)) as lines, naming_file(output.name):
        for name, pairs in entries:
            lines.stream.write("".join([f"{key} {name}:{address}\n" for key, address in pairs]))
