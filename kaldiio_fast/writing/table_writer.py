"""Writes a table: an archive and perhaps its scp."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
from collections.abc import Sequence
from typing import Any

from .._core import StoredRun, encode_key
from ..errors import CommandError, FormatError, located
from ..formats.ark import ArkWriter
from ..formats.arkz_writer import ArkzWriter
from ..formats.base import FileFormat, WriteOptions
from ..formats.detect import open_reader
from ..formats.registry import ARK, format_called, format_named_by
from ..storage.forks import Guard
from ..storage.inputs import open_file
from ..storage.marking import MARK_SIZE, mark_in
from ..storage.outputs import LineOutput, Output, can_seek, open_lines, open_output
from ..storage.paths import (
    Target,
    file_of,
    is_folder,
    is_path,
    is_regular,
    resolve,
    size_of,
    store_for,
)
from ..storage.store import Hold, name_file, naming_file
from ..storage.urls import check_nameable, check_writable, is_remote
from ..values.encoder import Encoder
from ..values.options import ReadOptions
from .scpx_lines import WaitingLines, check_scpx_pair, names_scpx


def format_for_writing(
    target: Target, append: bool, name: str | None = None, ark_encoder: Encoder | None = None
) -> FileFormat:
    """When appending, the file's contents decide.

    `ark_encoder` is for calls that ask for an ark in so many words. Those go under any name, so
    a suffix counts there only if its format can take the table as it is to be encoded.
    """
    path = str(target) if is_path(target) else None
    if path and is_remote(path):
        check_writable(path, append)
    chosen = format_called(name) if name else format_named_by(path)
    if ark_encoder and not (name or chosen.reader.native):
        chosen = ARK if chosen.one_record or ark_encoder.needs_kaldis_bytes else chosen
    if append and path and size_of(path):
        reader = open_reader(open_file(path), ReadOptions())
        with reader.stream:
            chosen = chosen if mark_in(reader.stream.peek(MARK_SIZE)) else reader.format
    check_format(chosen, target, append)
    return chosen


def check_format(chosen: FileFormat, target: Target, append: bool) -> None:
    if chosen.writer is None:
        raise ValueError(f"{target}: the {chosen.name} format cannot be written as one table")
    if append and not chosen.appendable:
        raise ValueError(f"{target}: the {chosen.name} format cannot be appended to")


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
        try:
            lines.stream.write(f"{key.decode('utf-8', 'surrogateescape')} {name}:{address}\n")
        except OSError as error:
            name_file(error, lines.name)
            raise


class TableWriter:
    """Any thread may write or close. Each write is either refused or in the output."""

    closed = False
    error_once_closed: type[Exception] = ValueError
    holds: Sequence[Hold] = ()

    def __init__(
        self, chosen: FileFormat, output: Output, lines: LineOutput | None, options: WriteOptions
    ) -> None:
        assert chosen.writer
        self.output, self.lines = output, lines
        self._format, self.unused = chosen, options.watch()
        self._process = os.getpid()
        self.guard = Guard()
        listed = functools.partial(list_record, lines, output.name)
        try:
            self._writer = chosen.writer(output, options, listed)
        except BaseException:
            self._close_outputs(finished=False)
            raise
        self.encoder = self._writer.encoder  # which may be a copy of the one given

    def write(self, key: str, value: Any) -> None:
        self.output.check_process()
        with self.guard.lock:
            if self.closed:
                raise self.error_once_closed(f"{self.output.name} is closed")
            if self.output.failed:
                raise OSError(f"{self.output.name}: an earlier write failed, so none can follow")
            try:
                self._writer.write(encode_key(key), value)
            except (FormatError, CommandError) as error:
                raise located(error, self.output.name, str(key), self.output.position) from None
            if self.unused.names:
                self.unused.note_written(value, self._format)

    def write_run(self, run: StoredRun) -> None:
        """For an ark or a block archive whose encoder changes nothing."""
        if isinstance(self._writer, ArkzWriter):
            self.unused.acted("level", "codec")
            with self.guard.lock:
                return self._writer.write_run(run)
        assert isinstance(self._writer, ArkWriter)
        with self.guard.lock:
            offset = self._writer.write_run(run)
            if self.lines:
                with naming_file(self.lines.name):
                    self.lines.stream.write(run.scp_lines(self.output.name, offset))

    def flush(self) -> None:
        with self.guard.lock:
            if not self.closed:
                self._writer.flush()
                self.output.flush()
                if self.lines:
                    self.lines.flush()

    def close(self, *, complete: bool = True) -> None:
        """Unless `complete`, the records are kept, but a format that can tell says unfinished."""
        if self._process != os.getpid():
            return
        with self.guard.lock:
            if self.closed:
                return
            finished = False
            try:
                self.closed = True
                if not self.output.failed:
                    self._writer.flush()
                    if complete:
                        self._writer.finish()
                        finished = True
            finally:
                self._writer.abandon()
                self._close_outputs(finished)
        if complete:
            self.unused.report(self.output.name)

    def _close_outputs(self, finished: bool) -> None:
        try:
            if not finished:
                self.output.give_up()
            self.output.close()
        finally:
            try:
                if self.lines:
                    if self.output.failed or not finished:
                        self.lines.give_up()
                    self.lines.close()
            finally:
                for hold in self.holds:
                    hold.release()


class _CompilingWriter(TableWriter):
    """Its scpx appears once it is closed."""

    def __init__(self, chosen: FileFormat, ark: Target, scp: str, encoder: Encoder) -> None:
        self._scp, self._waiting = resolve(scp), WaitingLines(ark, encoder, str(ark))
        try:
            super().__init__(chosen, open_output(ark), self._waiting.lines, WriteOptions(encoder))
        except BaseException:
            self._waiting.close()
            raise

    def close(self, *, complete: bool = True) -> None:
        with self.guard.lock:
            if self.closed or self._process != os.getpid():
                return
            with contextlib.closing(self._waiting):
                super().close(complete=complete)
                if complete and not self.output.failed:
                    self._waiting.publish(self._scp)


def check_pair(ark: Target, scp: Target, append: bool = False) -> None:
    for url in filter(is_remote, (ark, scp)):
        check_writable(str(url), append)
    check_listable(ark)
    if is_remote(ark) or is_remote(scp):
        check_nameable(scp, str(ark) if is_path(ark) else "a stream")
    if names_scpx(scp):
        check_scpx_pair(ark, scp, append)
    if is_regular(scp) and file_of(scp) == file_of(ark):
        raise ValueError(f"{ark} cannot be both the archive and its scp")


def open_writer(ark: Target, scp: Target | None, encoder: Encoder, append: bool) -> TableWriter:
    """Write straight through, as Kaldi does, so that others can read the records as they come."""
    chosen = format_for_writing(ark, append, ark_encoder=encoder)
    if scp is not None:
        check_pair(ark, scp, append)
    if is_folder(ark):  # before the scp is emptied
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(ark))
    writer: TableWriter
    holds: list[Hold] = []
    lines = None
    try:
        # If one cannot be held, neither has changed.
        for path in map(str, filter(is_regular, (ark,) if names_scpx(scp) else (ark, scp))):
            holds.append(store_for(path).hold(path))
        if names_scpx(scp):
            writer = _CompilingWriter(chosen, ark, str(scp), encoder)
        else:
            lines = None if scp is None else open_lines(scp, append=append)
            output = open_output(ark, append=append)
            writer = TableWriter(chosen, output, lines, WriteOptions(encoder))
    except BaseException:
        for hold in holds:
            hold.remove_if_new()
            hold.release()
        if lines:
            lines.give_up()
            lines.close()
        raise
    writer.holds = holds
    return writer
