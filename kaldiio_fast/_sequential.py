"""Reads a table from start to end, holding one record at a time."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Generator, Iterator

from ._core import ScriptRecords, split_location
from ._errors import CommandError, FormatError
from ._inputs import Input, Target, open_file, open_input, script_of
from ._locator import Locator
from ._options import ReadOptions
from .formats import open_reader
from .formats.base import Record

UNREADABLE = (FormatError, OSError)  # what Kaldi's "p" option forgives


def open_archive(target: Target, *, take_over: bool = False) -> Input:
    """Like `open_input`, but "path:offset" starts at that offset, as in Kaldi."""
    if isinstance(target, str) and not os.path.exists(target):
        path, offset, part = split_location(target)
        if offset >= 0 and not part:
            source = open_file(path)
            if source.size is not None and offset > source.size:
                raise FormatError("the offset is past the end of the file", path, offset=offset)
            source.seek(offset)
            return source
    return open_input(target, take_over=take_over)


def warn_skipped(error: Exception) -> None:
    warnings.warn(f"skipping an unreadable entry: {error}", stacklevel=3)


@contextlib.contextmanager
def ending_archive(name: str, permissive: bool) -> Iterator[None]:
    """Name the archive in an error, which Kaldi's "p" option turns into an early end."""
    try:
        yield
    except (FormatError, CommandError) as error:
        error._locate(name)
        if not permissive:
            raise
        warnings.warn(f"ending the table early: {error}", stacklevel=4)


def read_archive(
    target: Input | Target, options: ReadOptions, permissive: bool = False
) -> Generator[Record, None, None]:
    source = target if isinstance(target, Input) else open_archive(target)
    with ending_archive(source.name, permissive):
        reader = open_reader(source, options)
        with reader.source:
            yield from reader.records()


def read_script(
    target: Input | Target,
    options: ReadOptions,
    separator: str | None = None,
    permissive: bool = False,
    root: str | None = None,
) -> Generator[Record, None, None]:
    script = script_of(target if isinstance(target, Input) else open_input(target), separator)
    locator = Locator(options, root)
    records = ScriptRecords(script, locator)
    try:
        while True:
            try:
                yield from records
                return
            except UNREADABLE as error:
                if not (permissive and records.entry_failed):
                    raise
                warn_skipped(error)
    finally:
        locator._close_files()
        script.source.close()
