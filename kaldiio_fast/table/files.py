"""The files behind a table: opens them in their stores, and reads those that need Python."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from .._core import Archives, ByteSource, ByteStream, DescriptorLimit, Part
from ..errors import naming_key
from ..formats.base import WHOLE_FILE, RecordReader
from ..formats.detect import open_reader
from ..storage.memory import MemoryStore
from ..storage.paths import join, store_for
from ..values.options import ReadOptions
from .locations import open_place, read_once, read_with

_MOST_IDLE = 256  # archives whose readers wait for the next lookup
_MOST_IDLE_COMPRESSED = 16  # these hold megabytes


class TableFiles(Archives):
    """`held` has the archives that came through pipes. `identities` are those to hold files to."""

    options: ReadOptions

    def __init__(
        self,
        options: ReadOptions,
        root: str | None = None,
        max_open: int = 0,
        held: MemoryStore | None = None,
        identities: dict[str, object] | None = None,
    ) -> None:
        super().__init__(options, root)
        self.held = held or MemoryStore()
        self._max_open, self._limit = max_open, DescriptorLimit(max_open)
        self._identities = identities or {}
        self._sources: dict[str, ByteSource] = {}
        # A reader serves one thread at a time, and a compressed archive goes on where it was.
        self._idle: dict[str, list[RecordReader]] = {}
        self._idle_compressed: dict[str, list[RecordReader]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        known = {path: source.identity for path, source in list(self._sources.items())}
        arguments = self.options, self.root, self._max_open, self.held, self._identities | known
        return type(self), arguments

    def close(self) -> None:
        super().close()
        self._idle, self._idle_compressed = {}, {}
        self._limit.close_all()

    def open_archive(self, path: str) -> ByteSource:
        if path not in self._sources:
            full = path if path in self.held.files else join(self.root, path)
            store = self.held if path in self.held.files else store_for(full)
            source = store.refer(full, self._identities.get(path), self._limit)
            self._sources.setdefault(path, source)
        return self._sources[path]

    def stream_over(self, path: str) -> ByteStream:
        named = None if path in self.held.files else join(self.root, path)
        return ByteStream(self.open_archive(path), path, named, borrowed=True)

    def python_read(self, key: str, path: str, address: int, part: Part, info: bool) -> Any:
        with naming_key(key):
            if address == WHOLE_FILE:
                stream = open_place(path, address, self.root)
                return read_once(stream, address, part, self.options, info)
            reader = self._take_reader(path)
            try:
                return read_with(reader, address, part, info)
            finally:
                self._put_back(path, reader)

    def _take_reader(self, path: str) -> RecordReader:
        with contextlib.suppress(LookupError):
            return (self._idle.get(path) or self._idle_compressed[path]).pop()
        return open_reader(self.stream_over(path), self.options)

    def _put_back(self, path: str, reader: RecordReader) -> None:
        idle, most = self._idle, _MOST_IDLE
        if reader.stream.size is None:
            idle, most = self._idle_compressed, _MOST_IDLE_COMPRESSED
        for oldest in list(idle)[: -most + 1] if path not in idle else ():
            idle.pop(oldest, None)
        idle.setdefault(path, []).append(reader)

    def reads_in_order(self, path: str) -> bool:
        return path in self._idle_compressed

    def explain_missing(self, error: OSError) -> OSError:
        if self.root is None or os.path.isabs(error.filename):
            return error
        hint = f"relative paths were looked for in {self.root}, and root= names another folder"
        return FileNotFoundError(error.errno, f"{error.strerror}; {hint}", error.filename)
