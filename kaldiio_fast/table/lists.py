"""Reads an scp into an index, and notes what its archives held while it was read."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterator

from .._core import ByteStream, KeyIndex, KeyIndexBuilder, TableReader
from ..errors import FormatError, located
from ..formats.scpx import is_compiled
from ..storage.inputs import lines_of
from ..storage.paths import facts_of
from ..storage.urls import fence_for, is_remote
from .compiled import open_compiled
from .files import TableFiles


def reader_over(index: KeyIndex, files: TableFiles) -> TableReader:
    if files.options.on_index:
        files.options.on_index(index)
    return TableReader(index, files)


class ScpReader:
    """Without `may_run`, a line that is a command is an error. It closes the stream."""

    def __init__(
        self, stream: ByteStream, files: TableFiles, separator: str | None, may_run: bool
    ) -> None:
        self._fence = fence_for(stream.path or stream.name, files.root)
        # Each read of a fetched list is already held to one version.
        facts = None if is_remote(stream.path) or is_compiled(stream) else facts_of(stream.path)
        self._file = facts and facts.file
        self._lines, self._files, self._may_run = lines_of(stream, separator), files, may_run
        self._written = self._lines.stream.source.modified or time.time_ns()

    def __enter__(self) -> ScpReader:
        return self

    def __exit__(self, *_: object) -> None:
        self._lines.stream.close()

    def compiled(self) -> KeyIndex | None:
        """Return the index, if the list is a compiled one. This is in place of reading it."""
        stream = self._lines.stream
        return open_compiled(stream, self._files.root) if is_compiled(stream) else None

    def add_to(self, builder: KeyIndexBuilder) -> None:
        if (index := self.compiled()) is not None:
            return builder.add_index(index)
        known = builder.archive_count()
        builder.add_lines(self._lines, self._may_run, fence=self._fence)
        self._note(builder.archives(known))

    def _note(self, archives: list[str]) -> None:
        """The archives are looked at after the list, so the list must still be the same."""
        stream = self._lines.stream
        self._files.note_archives(archives, self._written)
        try:
            stream.source.confirm()
        except FormatError as error:
            raise located(error, stream.name) from None
        replaced = self._file and self._file != ((now := facts_of(stream.path)) and now.file)
        if replaced and not self._files.doubted.isdisjoint(archives):
            raise FormatError("it was replaced, with its archives, while being read", stream.name)

    def parts(self, most: int) -> Iterator[tuple[TableReader, Exception | None]]:
        """Yield a reader for each run of lines. The last may come with a bad line's error."""
        if (index := self.compiled()) is not None:
            yield reader_over(index, self._files), None
            return
        more = True
        while more:
            builder, bad_line = KeyIndexBuilder(), None
            try:
                more = builder.add_lines(self._lines, self._may_run, most, self._fence)
            except (FormatError, OSError) as error:
                # The traceback would hold this frame. Once Dask is imported, a copy has one too.
                more, bad_line = False, copy.copy(error).with_traceback(None)
            self._note(builder.archives(0))
            yield reader_over(builder.build(), self._files), bad_line
