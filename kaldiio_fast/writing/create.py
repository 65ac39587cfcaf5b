"""Writes a table of any format, safely."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable
from typing import Any

from ..formats.base import FileFormat, WriteOptions, bare_name
from ..formats.detect import open_reader
from ..formats.registry import ARK, format_named_by
from ..formats.write_effects import warn_of_creation
from ..storage.inputs import open_file
from ..storage.outputs import LineOutput, Output, stage_output
from ..storage.paths import Target, file_of, is_file, is_path, is_regular
from ..storage.specifiers import is_specifier, writing_targets
from ..table.workers import thread_count
from ..values.encoder import Encoder
from ..values.options import FormatOptions, ReadOptions
from .table_writer import TableWriter, check_listable, format_for_writing


class NewTable:
    """Takes records by `table[key] = value`. `create` makes one.

    `inspect` gets the path of the finished file, and may raise to keep it from being published.
    """

    _open = False

    def __init__(
        self,
        chosen: FileFormat,
        path: Target,
        scp: Target | None,
        options: WriteOptions,
        append: bool = False,
        inspect: Callable[[str], None] | None = None,
    ) -> None:
        _check_targets(chosen, path, scp, options.encoder, append)
        self._outputs: list[Output] = []
        self._append, self._inspect, self._process = append, inspect, os.getpid()
        try:
            self._outputs.append(stage_output(path, append=append, in_place=True))
            if scp is not None:
                self._outputs.append(stage_output(scp, append=append))
            lines = None if scp is None else LineOutput(self._outputs[1])
            self._writer = TableWriter(chosen, self._outputs[0], lines, options)
        except BaseException:
            self._discard()
            raise
        self._open = True

    def __setitem__(self, key: str, value: Any) -> None:
        if not self._open:
            raise ValueError("this table is closed")
        self._writer.write(key, value)

    def close(self) -> None:
        """Finish the files, sync them, and give them their names."""
        if not self._open or self._process != os.getpid():
            return
        self._open = False
        try:
            failed = self._writer.output.failed
            self._writer.close()
            if failed:
                raise OSError(f"{self._writer.output.name}: not finished, since a write failed")
            for output in self._outputs:
                output.staged.sync()
            if self._inspect:
                self._inspect(self._outputs[0].staged.written)
            # An old scp must never point into the new archive, even if we are killed here.
            for scp in [] if self._append else self._outputs[1:]:
                scp.staged.withdraw_old()
            for output in self._outputs:
                output.staged.publish()
        finally:
            self._discard()

    def _abort(self) -> None:
        if self._open and self._process == os.getpid():
            self._open = False
            try:
                with contextlib.suppress(OSError):
                    self._writer.close(complete=False)
            finally:
                self._discard()

    def _discard(self) -> None:
        for output in self._outputs:
            output.discard()

    def __enter__(self) -> NewTable:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._abort()

    def __del__(self) -> None:
        if self._open and self._process == os.getpid():
            self._abort()
            name = self._writer.output.name
            warnings.warn(f"{name} was never closed, so its new records are gone", stacklevel=1)


def create(
    path: Target,
    *,
    scp: Target | None = None,
    max_error: float | None = None,
    level: int | None = None,
    threads: int | None = None,
    append: bool = False,
    format: str | None = None,
    kind: str | None = None,
    text: bool = False,
    compression_method: int | None = None,
    write_function: str | None = None,
    **format_options: Any,
) -> NewTable:
    """Start a table in the format that the suffix names, or `format`. Use it in a `with` block.

    The file and its `scp` appear only once complete. `max_error` lets a block archive round
    floats by at most that much, and `level` is LZ4HC's, from 1 to 12.
    """
    named_as_ark = is_specifier(path)
    if named_as_ark:
        ark, listing, as_text = writing_targets(str(path))
        if ark is None or (listing and scp):
            raise ValueError(f"{path!r} must name an archive, and its scp may be named only once")
        path, scp, text = ark, listing or scp, text or as_text
    elif is_path(path) and bare_name(str(path)).endswith(".scp"):
        raise ValueError(f"{path} would not be an scp; name the archive first, and the scp as scp=")
    encoder = Encoder(
        text=text, kind=kind, compression_method=compression_method, write_function=write_function
    )
    chosen = format_for_writing(path, append, format, encoder if named_as_ark else None)
    formats = options_for(chosen, {"max_error": max_error, "level": level, **format_options})
    warn_of_creation(path, chosen, format, threads)
    return NewTable(
        chosen, path, scp, WriteOptions(encoder, formats, thread_count(threads)), append
    )


def options_for(chosen: FileFormat, keywords: dict[str, Any]) -> FormatOptions:
    given = {name: value for name, value in keywords.items() if value is not None}
    if refused := sorted(given.keys() - set(chosen.write_options)):
        raise ValueError(f"the {chosen.name} format does not take {refused[0]}")
    return FormatOptions(**given)


def _check_targets(
    chosen: FileFormat, path: Target, scp: Target | None, encoder: Encoder, append: bool
) -> None:
    if not chosen.reader.native and encoder.needs_kaldis_bytes:
        refused = "text, compression_method or write_function"
        raise ValueError(f"the {chosen.name} format does not take {refused}")
    if scp is not None:
        check_listable(path)
        if is_regular(scp) and file_of(scp) == file_of(path):
            raise ValueError(f"{path} cannot be both the archive and its scp")
        if chosen not in (ARK, format_named_by(str(path))) and not chosen.signatures:
            raise ValueError(f"an scp finds a {chosen.name} file only by its suffix")
    if append and chosen is ARK and is_file(path):
        reader = open_reader(open_file(str(path)), ReadOptions(encoder.kind))
        with reader.stream:
            reader.check_finished()
