"""The registry: picks a format by a file's first bytes, or failing that by its name."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from numpy.typing import DTypeLike

from .. import _core, _decompress
from .._inputs import Input
from .._options import ReadOptions
from .base import Format, Reader

# Every other module here is a format, so that adding one takes no edit elsewhere.
_MODULES = sorted(
    {name.partition(".")[0] for name in os.listdir(__path__[0]) if name.endswith((".py", ".pyc"))}
)
FORMATS: dict[str, Format] = {
    (found := import_module(f".{module}", __name__).FORMAT).name: found
    for module in _MODULES
    if module not in ("", "base") and not module.startswith("_")
}
ARK = FORMATS["ark"]

_core.leave_to_python(
    [*_decompress.SIGNATURES, *(s for f in FORMATS.values() if not f.native for s in f.signatures)],
    [suffix for f in FORMATS.values() if not f.native for suffix in f.suffixes],
)


def bare_name(path: str) -> str:
    """The file's name without .gz or .bz2, and without a shard number like -00001-of-00010."""
    name = os.path.basename(path)
    if name.endswith(_decompress.SUFFIXES):
        name = name.rpartition(".")[0]
    pieces = name.rsplit("-", 3)
    if len(pieces) == 4 and pieces[2] == "of" and (pieces[1] + pieces[3]).isdigit():
        return pieces[0]
    return name


def format_named_by(path: str | None) -> Format:
    name = bare_name(path or "")
    return next((f for f in FORMATS.values() if name.endswith(f.suffixes)), ARK)


def format_of(source: Input) -> Format:
    for candidate in FORMATS.values():
        if any(map(source.starts_with, candidate.signatures)):
            return candidate
    named = format_named_by(source.path)
    return ARK if named.signatures else named


def open_reader(source: Input, options: ReadOptions) -> Reader:
    """Closing the reader's `source` closes the one given, and so does a failure here."""
    source = source.unpacked()
    try:
        found = format_of(source)
        return found.reader(found, source, options)
    except BaseException:
        source.close()
        raise


def read_options(
    kind: str | None,
    dtype: DTypeLike | None,
    allow_pickle: bool,
    format_options: dict[str, Any],
    stored: bool = False,
) -> ReadOptions:
    """Gather a call's keywords, refusing any that no format knows."""
    known = {name for found in FORMATS.values() for name in found.read_options}
    if unknown := sorted(set(format_options) - known):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    return ReadOptions(kind, "<", dtype, allow_pickle, stored, format_options)
