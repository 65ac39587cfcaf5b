"""Reads a table from start to end, holding one record at a time."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Generator, Iterator

from .._core import ByteStream, ScpRecords
from ..errors import CommandError, FormatError, located
from ..formats.base import Record
from ..formats.detect import open_reader
from ..storage.inputs import lines_of, open_archive, open_input
from ..storage.paths import Target
from ..values.options import ReadOptions
from .files import TableFiles

UNREADABLE = (FormatError, OSError)  # what Kaldi's "p" option forgives


def warn_skipped(error: Exception) -> None:
    warnings.warn(f"skipping an unreadable entry: {error}", stacklevel=3)


@contextlib.contextmanager
def ending_archive(name: str, permissive: bool) -> Iterator[None]:
    """Name the archive in an error, which Kaldi's "p" option turns into an early end."""
    try:
        yield
    except (FormatError, CommandError) as error:
        located(error, name)
        if not permissive:
            raise
        warnings.warn(f"ending the table early: {error}", stacklevel=4)


def read_archive(
    target: ByteStream | Target, options: ReadOptions, permissive: bool = False
) -> Generator[Record, None, None]:
    stream = target if isinstance(target, ByteStream) else open_archive(target)
    with ending_archive(stream.name, permissive):
        reader = open_reader(stream, options)
        with reader.stream:
            yield from reader.records()


def read_scp(
    target: ByteStream | Target,
    options: ReadOptions,
    separator: str | None = None,
    permissive: bool = False,
    root: str | None = None,
) -> Generator[Record, None, None]:
    lines = lines_of(target if isinstance(target, ByteStream) else open_input(target), separator)
    with lines.stream, contextlib.closing(TableFiles(options, root)) as files:
        records = ScpRecords(lines, files)
        while True:
            try:
                yield from records
                return
            except UNREADABLE as error:
                if not (permissive and records.entry_failed):
                    raise
                warn_skipped(error)
