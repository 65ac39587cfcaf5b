"""The registry: picks a format by a file's first bytes, or failing that by its name."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from numpy.typing import DTypeLike

from .. import _core, _decompress
from .._errors import FormatError
from .._inputs import Input
from .._options import ReadOptions
from .ark import looks_like_kaldis
from .base import Format, Reader, bare_name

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
    [".zlib", *(suffix for f in FORMATS.values() if not f.native for suffix in f.suffixes)],
)


def format_called(name: str) -> Format:
    if name not in FORMATS:
        raise ValueError(f"unknown format {name!r}; the formats are {', '.join(FORMATS)}")
    return FORMATS[name]


def format_named_by(path: str | None) -> Format:
    name = bare_name(path or "").lower()
    return next((f for f in FORMATS.values() if name.endswith(f.suffixes)), ARK)


def format_of(source: Input, options: ReadOptions) -> Format:
    if options.extra.get("format"):
        return format_called(options.extra["format"])
    head = source.peek(1024, wait=False)
    for candidate in FORMATS.values():
        if any(s[:1] == head[:1] and source.starts_with(s) for s in candidate.signatures):
            return candidate
        if candidate.recognises and candidate.recognises(source):
            return candidate
    named = format_named_by(source.path)
    return named if named is ARK or not looks_like_kaldis(head) else ARK  # they go under any name


def open_reader(source: Input, options: ReadOptions) -> Reader:
    """Closing the reader's `source` closes the one given, and so does a failure here."""
    source = source.unpacked()
    try:
        found = format_of(source, options)
        if options.companion and options.companion not in found.read_options:
            raise FormatError(f"the {found.name} format holds no {options.companion}", source.name)
        return found.reader(found, source, options)
    except BaseException:
        source.close()
        raise


def gather_options(
    kind: str | None,
    dtype: DTypeLike | None,
    allow_pickle: bool,
    format_options: dict[str, Any],
    copying: bool = False,
) -> ReadOptions:
    """Gather a call's keywords, refusing any that no format knows.

    For `copying`, records stay as they are stored, and come with their companions.
    """
    known = {name for found in FORMATS.values() for name in found.read_options}
    if unknown := sorted(set(format_options) - known - {"format"}):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    named = format_called(format_options.get("format") or ARK.name)
    extra = format_options | {"bundled": copying, "all_foreign": not named.native}
    return ReadOptions(kind, "<", dtype, allow_pickle, copying, extra)
