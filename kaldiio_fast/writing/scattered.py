"""Writes a table as one file for each key."""

from __future__ import annotations

import contextlib
import io
from typing import Any

from .._core import split_location
from ..errors import CommandError, FormatError, located
from ..formats.base import WriteOptions
from ..formats.registry import ARK, format_called, format_named_by
from ..storage.forks import Guard
from ..storage.inputs import lines_of, open_input
from ..storage.outputs import Output, open_output, staged_output
from ..storage.paths import facts_of, is_path
from ..storage.urls import fence_for
from .table_writer import TableWriter


class ScatteredWriter:
    """Kaldi's "scp:" for writing: an existing script says which file each key goes to."""

    error_once_closed: type[Exception] = ValueError

    def __init__(self, scp: str, options: WriteOptions, permissive: bool) -> None:
        self.unused, self._writing, self._closed = options.watch(), Guard(), False
        options = options._replace(unused=self.unused)
        self._scp, self._options, self._permissive = scp, options, permissive
        self.encoder, format = options.encoder, options.formats.format
        chosen = self._format = format_called(format) if format else None
        if (
            chosen
            and chosen is not ARK
            and (not chosen.one_record or self.encoder.needs_kaldis_bytes)
        ):
            raise ValueError(f"the {format} format cannot hold these records as a file each")
        try:
            lines = lines_of(open_input(scp))
        except FileNotFoundError:
            raise ValueError(
                f"'scp:{scp}' reads that script to learn where each key goes, and it does not "
                f"exist; to write an archive and its scp, use 'ark,scp:FILE.ark,{scp}'"
            ) from None
        with lines.stream:
            self._targets = dict(lines)
        if fence := fence_for(lines.stream.path or lines.stream.name):
            for key, target in self._targets.items():
                try:
                    self._targets[key] = fence.admit(target)
                except FormatError as error:
                    raise located(error, scp, key) from None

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
            with self._writing.lock:
                if self._closed:
                    raise self.error_once_closed(f"scp:{self._scp} is closed")
                self._write_file(self._targets[key], key, value)
        except (FormatError, CommandError) as error:
            raise located(error, self._targets[key], key) from None

    def _write_file(self, target: str, key: str, value: Any) -> None:
        chosen = self._format or format_named_by(target if is_path(target) else None)
        if not (chosen.one_record and chosen.writer) or self.encoder.needs_kaldis_bytes:
            parts = self.encoder.encode(value)[0]
            self.unused.note_written(value)
        else:
            held = Output(io.BytesIO(), target, owned=False)
            TableWriter(chosen, held, None, self._options).write(key, value)
            parts = [held.stream.getvalue()]
        # Only a file that has something to lose is worth the cost of staging.
        stages = facts_of(target)
        with staged_output(target) if stages else contextlib.closing(open_output(target)) as output:
            output.write(parts)

    def flush(self) -> None:
        """Each file is closed as soon as it is written."""

    def close(self, *, complete: bool = True) -> None:
        """Wait for a file that another thread is writing. Nothing else is open."""
        with self._writing.lock:
            self._closed = True
        if complete:
            self.unused.report(f"scp:{self._scp}")
