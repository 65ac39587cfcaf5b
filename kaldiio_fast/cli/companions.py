"""Carries what some formats store beside the features: transcripts and labels."""

from __future__ import annotations

import argparse
import contextlib
import warnings
from collections.abc import Mapping
from typing import Any

from .._create import create
from .._errors import FormatError
from .._members import members_of
from .._table import open as open_table
from ..formats.base import Bundle, Format
from .common import files_of

_HELP = {
    "transcripts": "a Kaldi text file: read if DST holds transcripts (TFRecord), else written",
}


class Companions:
    """A table named on the command line is an input if the target holds such things."""

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        for name, text in _HELP.items():
            parser.add_argument(f"--{name}", metavar="TABLE", help=text)

    def __init__(self, arguments: argparse.Namespace, target: Format) -> None:
        named = {name: getattr(arguments, name) for name in _HELP if getattr(arguments, name)}
        self._target = target
        self._to_read = {name: named[name] for name in named if name in target.companions}
        self._to_write = {name: named[name] for name in named if name not in target.companions}
        self._tables: dict[str, Mapping[str, Any]] = {}
        self._writers: dict[str, Any] = {}
        self._dropped: set[str] = set()

    def inputs(self) -> list[Any]:
        return [member.target for member in members_of(list(self._to_read.values()))]

    def outputs(self) -> list[str | None]:
        return [file for target in self._to_write.values() for file in files_of(target)]

    def open(self, stack: contextlib.ExitStack) -> None:
        for name, source in self._to_read.items():
            kind = "token-vector" if name == "transcripts" else None
            self._tables[name] = stack.enter_context(open_table(source, kind=kind))
        for name, target in self._to_write.items():
            kind = "token-vector" if name == "transcripts" else None
            self._writers[name] = stack.enter_context(create(target, kind=kind))

    def route(self, key: str, value: Any) -> Any:
        """Write the record's companions where they go, and return what the target takes."""
        value, held = value if isinstance(value, Bundle) else (value, {})
        for name, table in self._tables.items():
            if key not in table:
                raise FormatError(f"this key has no {name}", self._to_read[name], key)
            held[name] = " ".join(table[key]) if name == "transcripts" else table[key]
        for name, writer in self._writers.items():
            if name in held:
                companion = held.pop(name)
                writer[key] = companion.split() if name == "transcripts" else companion
            else:
                self._warn(name, f"{key!r}, and perhaps others, has no {name} to write")
        for name in set(held) - set(self._target.companions):
            del held[name]
            self._warn(name, f"leaving the {name} behind; --{name} TABLE keeps them")
        return Bundle(value, held) if held else value

    def _warn(self, name: str, message: str) -> None:
        if name not in self._dropped:
            self._dropped.add(name)
            warnings.warn(message, stacklevel=1)
