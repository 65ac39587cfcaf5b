"""Writes a table of any format, safely."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ..errors import without_secrets
from ..formats.base import FileFormat, WriteOptions, names_list
from ..formats.registry import ARK, format_named_by
from ..formats.write_effects import warn_of_creation
from ..storage.access import access_for, context_with
from ..storage.paths import Target, is_path
from ..storage.specifiers import is_specifier, writing_targets
from ..storage.workers import thread_count
from ..values.encoder import Encoder
from ..values.options import FormatOptions
from .draft import Draft
from .table_writer import TableWriter, format_for_writing


class NewTable:
    """Takes records by `table[key] = value`. `create` makes one.

    `inspect` gets the path of the finished file, and may raise to keep it from being published.
    `durable` is as for a `Draft`.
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
        durable: bool = True,
    ) -> None:
        check_format_takes(chosen, path, scp, options.encoder)
        self._inspect, self._process = inspect, os.getpid()
        self._draft = Draft(path, scp, append, durable, inspected=inspect is not None)
        try:
            self._writer = self._draft.start(chosen, options)
            self._open = True
        except BaseException:
            self._draft.discard()
            raise

    def __setitem__(self, key: str, value: Any) -> None:
        self._writer.write(key, value)

    def close(self) -> None:
        """Finish the files, sync them, and give them their names."""
        self.__exit__(None)

    def __enter__(self) -> NewTable:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            self._end(publish=error_type is None)
        except BaseException:  # a signal may have cut the clean-up short
            self._end(publish=False)
            raise

    def _end(self, publish: bool) -> None:
        if self._process == os.getpid():
            with self._writer.guard.lock:
                was_open, self._open = self._open, False
                try:
                    if was_open and publish:
                        self._draft.publish(self._inspect)
                finally:
                    self._draft.discard()

    def __del__(self) -> None:
        if self._open and self._process == os.getpid():
            self._end(publish=False)
            name = self._writer.output.name
            warnings.warn(f"{name} was never closed, so its new records are gone", stacklevel=1)


def writer_of(table: NewTable) -> TableWriter:
    return table._writer


def create(
    path: Target,
    *,
    scp: Target | None = None,
    max_error: float | None = None,
    level: int | None = None,
    codec: str | None = None,
    threads: int | None = None,
    append: bool = False,
    format: str | None = None,
    kind: str | None = None,
    text: bool = False,
    compression_method: int | None = None,
    write_function: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **format_options: Any,
) -> NewTable:
    """Start a table in the format that the suffix names, or `format`. Use it in a `with` block.

    The file and its `scp`, which is compiled if named NAME.scpx, appear only once complete.
    `max_error` lets a block archive round floats by at most that much, and `level` is LZ4HC's,
    from 1 to 12. Its `codec` is "lz4hc", or "rice" for smaller audio and features.
    `storage_options` are those of `open`.
    """
    named_as_ark = is_specifier(path)
    if named_as_ark:
        ark, listing, as_text = writing_targets(str(path))
        if ark is None or (listing and scp):
            raise ValueError(f"{path!r} must name an archive, and its scp may be named only once")
        path, scp, text = ark, listing or scp, text or as_text
    elif is_path(path) and names_list(str(path)):
        advice = "name the archive first, and the scp as scp="
        raise ValueError(f"{without_secrets(str(path))} would not be an scp; {advice}")
    encoder = Encoder(
        text=text, kind=kind, compression_method=compression_method, write_function=write_function
    )
    chosen = format_for_writing(path, append, format, encoder if named_as_ark else None)
    of_blocks = {"max_error": max_error, "level": level, "codec": codec}
    formats = options_for(chosen, of_blocks | format_options)
    warn_of_creation(path, chosen, format, threads)
    options = WriteOptions(encoder, formats, thread_count(threads))
    context = context_with(access_for(storage_options))
    return context.run(NewTable, chosen, path, scp, options, append)


def options_for(chosen: FileFormat, keywords: dict[str, Any]) -> FormatOptions:
    given = {name: value for name, value in keywords.items() if value is not None}
    if refused := sorted(given.keys() - set(chosen.write_options)):
        raise ValueError(f"the {chosen.name} format does not take {refused[0]}")
    return FormatOptions(**given)


def check_format_takes(
    chosen: FileFormat, path: Target, scp: Target | None, encoder: Encoder
) -> None:
    if not chosen.reader.native and encoder.needs_kaldis_bytes:
        refused = "text, compression_method or write_function"
        raise ValueError(f"the {chosen.name} format does not take {refused}")
    if scp is not None and not (chosen.signatures or chosen in (ARK, format_named_by(str(path)))):
        raise ValueError(f"an scp finds a {chosen.name} file only by its suffix")
