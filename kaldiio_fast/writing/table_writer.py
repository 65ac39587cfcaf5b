"""Writes a table: an archive and perhaps its scp, or one object."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from typing import Any

from ..errors import CommandError, FormatError, located
from ..formats.base import FileFormat, WriteOptions
from ..formats.detect import open_reader
from ..formats.registry import ARK, format_called, format_named_by
from ..formats.write_effects import warn_of_object
from ..storage.inputs import open_file
from ..storage.outputs import LineOutput, Output, can_seek, open_lines, open_output
from ..storage.paths import Target, is_path, size_of, store_for
from ..values.encoder import Encoder, encode_key
from ..values.options import ReadOptions


def format_for_writing(
    target: Target, append: bool, name: str | None = None, ark_encoder: Encoder | None = None
) -> FileFormat:
    """When appending, the file's contents decide, and they must not end unfinished.

    `ark_encoder` is for calls that ask for an ark in so many words. Those go under any name, so
    a suffix counts there only if its format can take the table as it is to be encoded.
    """
    path = str(target) if is_path(target) else None
    chosen = format_called(name) if name else format_named_by(path)
    if ark_encoder and not (name or chosen.reader.native):
        chosen = ARK if chosen.one_record or ark_encoder.needs_kaldis_bytes else chosen
    if append and path and size_of(path):
        reader = open_reader(open_file(path), ReadOptions())
        with reader.stream:
            chosen = reader.format
            if chosen.appendable and chosen is not ARK:  # that takes a pass over the file
                reader.check_finished()
    if chosen.writer is None:
        raise ValueError(f"{target}: the {chosen.name} format cannot be written as one table")
    if append and not chosen.appendable:
        raise ValueError(f"{target}: the {chosen.name} format cannot be appended to")
    return chosen


def check_listable(target: Target) -> None:
    """Refuse an archive that an scp could not point into, before anything is opened."""
    if is_path(target):
        name = str(target)
        if name != name.lstrip() or "\n" in name or "\r" in name:
            raise ValueError(f"an scp line cannot hold the path {name!r}")
    elif isinstance(target, str) or not can_seek(target):
        raise TypeError("an scp needs offsets, so its archive must be a file or a seekable stream")


def list_record(lines: LineOutput | None, name: str, key: bytes, address: int) -> None:
    if lines:
        lines.stream.write(f"{key.decode('utf-8', 'surrogateescape')} {name}:{address}\n")


class TableWriter:
    def __init__(
        self, chosen: FileFormat, output: Output, lines: LineOutput | None, options: WriteOptions
    ) -> None:
        assert chosen.writer
        self.output, self.lines, self.encoder = output, lines, options.encoder
        self._format, self._unused = chosen, options.watch()
        self._process, self._lock = os.getpid(), threading.Lock()
        listed = functools.partial(list_record, lines, output.name)
        try:
            self._writer = chosen.writer(output, options, listed)
        except BaseException:
            self._close_outputs()
            raise

    def write(self, key: str, value: Any) -> None:
        self.output.check_process()
        with self._lock:
            if self.output.failed:
                raise OSError(f"{self.output.name}: an earlier write failed, so none can follow")
            try:
                self._writer.write(encode_key(key), value)
            except (FormatError, CommandError) as error:
                raise located(error, self.output.name, str(key), self.output.position) from None
            if self._unused.names:
                self._unused.note_written(value, self._format)

    def flush(self) -> None:
        with self._lock:
            self._writer.flush()
        self.output.stream.flush()
        if self.lines:
            self.lines.stream.flush()

    def close(self, *, complete: bool = True) -> None:
        """Unless `complete`, the records are kept, but a format that can tell says unfinished."""
        if self._process != os.getpid():
            return
        try:
            if not self.output.failed:
                self._writer.flush()
                if complete:
                    self._writer.finish()
        finally:
            self._writer.abandon()
            self._close_outputs()
        if complete:
            self._unused.report(self.output.name)

    def _close_outputs(self) -> None:
        try:
            self.output.close()
        finally:
            if self.lines:
                self.lines.close()


def open_writer(ark: Target, scp: Target | None, encoder: Encoder, append: bool) -> TableWriter:
    """Write in place, as Kaldi does, so that others can read the records as they come."""
    chosen = format_for_writing(ark, append, ark_encoder=encoder)
    if scp is not None:
        check_listable(ark)
        for path in map(str, filter(is_path, (ark, scp))):  # if one fails, the other is as it was
            store_for(path).check_writable(path)
    with contextlib.ExitStack() as on_failure:
        lines = None if scp is None else open_lines(scp, append=append)
        if lines:
            on_failure.callback(lines.close)
        output = open_output(ark, append=append)
        on_failure.pop_all()
    return TableWriter(chosen, output, lines, WriteOptions(encoder))


def write_object(target: Target, value: Any, encoder: Encoder, key: str | None = None) -> int:
    """Write one Kaldi object, after its key if it has one. Return the size in bytes."""
    try:
        parts = [*([] if key is None else [encode_key(key) + b" "]), *encoder.encode(value)[0]]
    except FormatError as error:
        raise located(error, str(target) if is_path(target) else None, key) from None
    output = open_output(target)
    try:
        output.write(parts)
    finally:
        output.close()
    warn_of_object(output.name, value, encoder)
    return sum(map(len, parts))
