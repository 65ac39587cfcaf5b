"""Writes a table of any format, safely."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable
from typing import Any

from ._encoding import Encoder
from ._inputs import Target, open_file
from ._options import ReadOptions
from ._outputs import LineOutput, is_path
from ._specifiers import is_specifier, writing_targets
from ._staging import Staged, is_regular, stage
from ._workers import thread_count
from ._writing import TableWriter, check_listable, format_for_writing
from .formats import ARK, format_named_by, open_reader
from .formats.base import Format, bare_name


class NewTable:
    """Takes records by `table[key] = value`. `create` makes one."""

    _open = False

    def __init__(
        self,
        chosen: Format,
        target: Target,
        scp: Target | None,
        encoder: Encoder,
        options: dict[str, Any],
        append: bool,
    ) -> None:
        self._files: list[Staged] = []
        self._append, self._process = append, os.getpid()
        try:
            self._files.append(stage(target, append=append, in_place=True))
            if scp is not None:
                self._files.append(stage(scp, append=append))
            lines = None if scp is None else LineOutput(self._files[1].output)
            self._writer = TableWriter(chosen, self._files[0].output, lines, encoder, options)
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
        self._commit(lambda written: None)

    def _commit(self, inspect: Callable[[str | None], None]) -> None:
        if not self._open or self._process != os.getpid():
            return
        self._open = False
        try:
            failed = self._writer.output.failed
            self._writer.close()
            if failed:
                raise OSError(f"{self._writer.output.name}: not finished, since a write failed")
            for file in self._files:
                file.sync()
                file.check_unclaimed()
            inspect(self._files[0].written)
            # An old scp must never point into the new archive, even if we are killed here.
            for scp in [] if self._append else self._files[1:]:
                scp.withdraw_old()
            for file in self._files:
                file.publish()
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
        for file in self._files:
            with contextlib.suppress(OSError):
                file.output.close()
            file.discard()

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
    options = {"max_error": max_error, "level": level, **format_options}
    return start_table(chosen, path, scp, encoder, options, threads, append)


def start_table(
    chosen: Format,
    path: Target,
    scp: Target | None,
    encoder: Encoder,
    options: dict[str, Any],
    threads: int | None = None,
    append: bool = False,
    inherited_error: float = 0,
) -> NewTable:
    """`inherited_error` is how far the floats were rounded before they got here."""
    options = {name: value for name, value in options.items() if value is not None}
    refused = sorted(set(options) - set(chosen.write_options))
    if not chosen.native and encoder.needs_kaldis_bytes:
        refused.append("text, compression_method or write_function")
    if refused:
        raise ValueError(f"the {chosen.name} format does not take {refused[0]}")
    if scp is not None:
        check_listable(path)
        if is_regular(scp) and os.path.realpath(str(scp)) == os.path.realpath(str(path)):
            raise ValueError(f"{path} cannot be both the archive and its scp")
        unmarked = not (chosen.native or chosen.signatures or chosen.recognises)
        if unmarked and format_named_by(str(path)) is not chosen:
            raise ValueError(f"an scp finds a {chosen.name} file only by its suffix")
    if append and chosen is ARK and os.path.isfile(str(path)):
        reader = open_reader(open_file(str(path)), ReadOptions(encoder.kind))
        with reader.source:
            reader.check_finished()
    options |= {"threads": thread_count(threads), "inherited_error": inherited_error}
    return NewTable(chosen, path, scp, encoder, options, append)
