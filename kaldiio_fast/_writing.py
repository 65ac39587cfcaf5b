"""Writes a table: an archive and perhaps its scp, or one file for each key."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import threading
from typing import Any

from ._core import split_location
from ._encoding import Encoder, encode_key
from ._errors import CommandError, FormatError
from ._inputs import Target, open_file, open_input, script_of
from ._options import ReadOptions
from ._outputs import LineOutput, Output, can_seek, is_path, open_lines, open_output
from ._staging import staged_output
from .formats import ARK, format_called, format_named_by, open_reader
from .formats.base import Format


def format_for_writing(
    target: Target, append: bool, name: str | None = None, ark_encoder: Encoder | None = None
) -> Format:
    """When appending, the file's contents decide, and they must not end unfinished.

    `ark_encoder` is for calls that ask for an ark in so many words. Those go under any name, so
    a suffix counts there only if its format can take the table as it is to be encoded.
    """
    path = str(target) if is_path(target) else None
    chosen = format_called(name) if name else format_named_by(path)
    if ark_encoder and not (name or chosen.native):
        chosen = ARK if chosen.one_record or ark_encoder.needs_kaldis_bytes else chosen
    if append and path and os.path.isfile(path) and os.path.getsize(path):
        reader = open_reader(open_file(path), ReadOptions())
        with reader.source:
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
        self,
        chosen: Format,
        output: Output,
        lines: LineOutput | None,
        encoder: Encoder,
        options: dict[str, Any],
    ) -> None:
        assert chosen.writer
        self.output, self.lines, self.encoder = output, lines, encoder
        self._process, self._lock = os.getpid(), threading.Lock()
        listed = functools.partial(list_record, lines, output.name)
        try:
            self._writer = chosen.writer(output, encoder, options, listed)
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
                raise error._locate(self.output.name, str(key), self.output.position) from None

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
    for target in (ark, scp):  # so that one which cannot be opened leaves the other as it was
        if scp is not None and is_path(target) and not os.path.exists(str(target)):
            open(str(target), "ab").close()
            os.unlink(os.path.realpath(str(target)))
        elif is_path(target) and os.path.isfile(str(target)):
            open(str(target), "ab").close()
    with contextlib.ExitStack() as on_failure:
        lines = None if scp is None else open_lines(scp, append=append)
        if lines:
            on_failure.callback(lines.close)
        output = open_output(ark, append=append)
        on_failure.pop_all()
    return TableWriter(chosen, output, lines, encoder, {})


def write_object(target: Target, value: Any, encoder: Encoder, key: str | None = None) -> int:
    """Write one Kaldi object, after its key if it has one. Return the size in bytes."""
    try:
        parts = [*([] if key is None else [encode_key(key) + b" "]), *encoder.encode(value)[0]]
    except FormatError as error:
        raise error._locate(str(target) if is_path(target) else None, key) from None
    output = open_output(target)
    try:
        output.write(parts)
    finally:
        output.close()
    return sum(map(len, parts))


class ScatteredWriter:
    """Kaldi's "scp:" for writing: an existing script says which file each key goes to."""

    def __init__(
        self,
        scp: str,
        encoder: Encoder,
        permissive: bool,
        options: dict[str, Any] | None = None,
        format: str | None = None,
    ) -> None:
        self.encoder, self._scp, self._permissive = encoder, scp, permissive
        self._options = options or {}
        chosen = self._format = format_called(format) if format else None
        if chosen and chosen is not ARK and (not chosen.one_record or encoder.needs_kaldis_bytes):
            raise ValueError(f"the {format} format cannot hold these records as a file each")
        try:
            script = script_of(open_input(scp))
        except FileNotFoundError:
            raise ValueError(
                f"'scp:{scp}' reads that script to learn where each key goes, and it does not "
                f"exist; to write an archive and its scp, use 'ark,scp:FILE.ark,{scp}'"
            ) from None
        with contextlib.closing(script.source):
            self._targets = dict(script)

    def targets(self) -> list[str]:
        return list(self._targets.values())

    def write(self, key: str, value: Any) -> None:
        if key not in self._targets:
            if self._permissive:
                return
            raise FormatError("the script does not say where this key goes", self._scp, key)
        _, offset, part = split_location(self._targets[key])
        if offset >= 0 or part or self._targets[key].endswith("|"):
            raise FormatError(f"{self._targets[key]!r} cannot be written to", self._scp, key)
        try:
            self._write_file(self._targets[key], key, value)
        except (FormatError, CommandError) as error:
            raise error._locate(self._targets[key], key) from None

    def _write_file(self, target: str, key: str, value: Any) -> None:
        chosen = self._format or format_named_by(target if is_path(target) else None)
        if not (chosen.one_record and chosen.writer) or self.encoder.needs_kaldis_bytes:
            parts = self.encoder.encode(value)[0]
        else:
            held = Output(io.BytesIO(), target, owned=False)
            TableWriter(chosen, held, None, self.encoder, self._options).write(key, value)
            parts = [held.stream.getvalue()]
        # Only a file that has something to lose is worth the cost of staging.
        opened = (
            staged_output(target)
            if os.path.exists(target)
            else contextlib.closing(open_output(target))
        )
        with opened as output:
            output.write(parts)

    def flush(self) -> None:
        """Each file is closed as soon as it is written."""

    def close(self, *, complete: bool = True) -> None:
        """Nothing stays open."""
