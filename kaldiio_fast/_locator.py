"""Finds and reads records by location, covering what the native index leaves to Python."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._core import Catalog, Part, split_location
from ._errors import CommandError, FormatError, place_name
from ._inputs import (
    Input,
    Target,
    binary_side,
    open_command,
    open_descriptor,
    open_file,
    open_input,
    open_stream,
    script_of,
)
from ._options import ReadOptions
from .formats import open_reader
from .formats.base import WHOLE_FILE, Reader

_MAX_PYTHON_READERS = 16
_OUTLINES_AT_ONCE = 4096  # between two looks for Ctrl-C


def open_place(path: str, address: int, root: str | None = None) -> Input:
    if address == WHOLE_FILE and path.endswith("|"):
        return open_command(path[:-1].strip(), root)
    if address == WHOLE_FILE and path == "-":
        return open_stream(binary_side(sys.stdin))
    return open_file(os.path.join(root or "", path))


def read_once(
    source: Input, address: int, part: Part, options: ReadOptions, outline: bool = False
) -> Any:
    """Read one value, or its outline, and close the source."""
    reader = open_reader(source, options)
    with reader.source:
        value = _read(reader, address, part, outline)
        reader.source.drain()
    return value


def read_location(location: Target, options: ReadOptions, root: str | None = None) -> Any:
    """Only a string can have an offset or a range, or be a command."""
    if not isinstance(location, str):
        return read_once(open_input(binary_side(location)), WHOLE_FILE, Part(), options)
    path, address, part = split_location(location)
    return read_once(open_place(path, address, root), address, part, options)


def read_here(stream: Any, options: ReadOptions, alone: bool = False) -> tuple[Any, int]:
    """Return the Kaldi object at the caller's stream's position, and the bytes that it took.

    `alone` says that no record follows, which decides how far a WAV file runs.
    """
    with open_stream(binary_side(stream)) as source:
        start = source.tell()
        value = source.read_object(WHOLE_FILE if alone else start, None, options)
        return value, source.tell() - start


def _read(reader: Reader, address: int, part: Part, outline: bool) -> Any:
    try:
        return reader.outline(address, part) if outline else reader.read(address, part)
    except FormatError as error:
        raise error._locate(reader.source.name, offset=max(address, 0)) from None


class Locator(Catalog):
    def __init__(self, options: ReadOptions, root: str | None = None, max_open: int = 0) -> None:
        super().__init__(options, root, max_open)
        self._root, self._max_open = root, max_open
        self._held: dict[str, bytes] = {}  # archives that came from a pipe
        self._readers: dict[str, tuple[threading.Lock, Reader]] = {}
        self._process = os.getpid()

    def _load_script(self, source: Input, separator: str | None = None) -> None:
        script = script_of(source, separator)
        try:
            self._add_script(script)
        finally:
            script.source.close()

    def _settle_keys(self, name: str) -> int:
        """Make new keys findable. Return the position of one that another source had, or -1."""
        repeats, first, clash = self._hash_keys()
        if repeats and clash < 0:
            warnings.warn(
                f"{name}: {repeats} repeated key(s), the first being {self._key_at(first)!r}; "
                "the last record of each is used",
                stacklevel=4,
            )
        return clash

    def _hold(self, name: str, data: bytes) -> None:
        self._held[name] = data
        self._hold_in_python(name)

    def _close_files(self) -> None:
        super()._close_files()
        self._readers = {}

    def _explain_missing(self, error: OSError) -> OSError:
        if self._root is None or os.path.isabs(error.filename):
            return error
        return FileNotFoundError(
            error.errno,
            f"{error.strerror}; relative paths were looked for in {self._root}, "
            "and root= names another folder",
            error.filename,
        )

    def _native_outlines(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return a row for each record as `_outline_into` writes it, from its header alone."""
        outlines = np.empty((len(positions), 3), np.int64)
        for first in range(0, len(positions), _OUTLINES_AT_ONCE):
            run = slice(first, first + _OUTLINES_AT_ONCE)
            self._outline_into(positions[run], outlines[run])
        return outlines

    def _position(self, key: Any) -> int:
        position = self._find(key)
        if position < 0:
            raise KeyError(key)
        return position

    def _positions(self, keys: list[Any]) -> tuple[NDArray[np.int64], LookupError | None]:
        """Return the positions before the first key that is missing, and the error for that."""
        positions = self._find_all(keys)
        for unlisted in np.flatnonzero(positions < 0).tolist():
            try:
                positions[unlisted] = self._position(keys[unlisted])
            except LookupError as error:
                return positions[:unlisted], error.with_traceback(None)
        return positions, None

    def _read_unlisted(self, key: Any) -> Any:
        return self._read_at(self._position(key))

    def _read_location(self, key: str | None, location: str) -> Any:
        """Read from a location that is not in the index."""
        return self._naming(key, lambda: read_location(location, self._options, self._root))

    def _read_foreign(self, key: str, path: str, address: int, part: Part, outline: bool) -> Any:
        def read() -> Any:
            if address == WHOLE_FILE:
                source = open_place(path, address, self._root)
                return read_once(source, address, part, self._options, outline)
            lock, reader = self._reader_for(path)
            with lock:
                return _read(reader, address, part, outline)

        return self._naming(key, read)

    @staticmethod
    def _naming(key: str | None, read: Callable[[], Any]) -> Any:
        try:
            return read()
        except (FormatError, CommandError) as error:
            error._locate(key=key)
            raise
        except OSError as error:
            if error.errno is None or key is None:
                raise
            reason = f"{error.strerror} ({place_name(None, key, None, None)})"
            raise OSError(error.errno, reason, error.filename) from None

    def _reader_for(self, path: str) -> tuple[threading.Lock, Reader]:
        """Readers stay open, so that a compressed archive goes on from where it was."""
        if self._process != os.getpid():  # a lock may be held by a thread that did not fork
            self._readers, self._process = {}, os.getpid()
        readers = self._readers
        entry = readers.get(path)
        if entry is None:
            if path in self._held:
                source = Input(self._held[path], path)
            else:
                source = open_descriptor(self._open_archive(path), path)
            entry = threading.Lock(), open_reader(source, self._options)
            limit = min(self._max_open or _MAX_PYTHON_READERS, _MAX_PYTHON_READERS)
            for oldest in list(readers)[: max(len(readers) + 1 - limit, 0)]:
                readers.pop(oldest, None)  # it closes once no thread is using it
            readers[path] = entry
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = type(self), self._options, self._root, self._max_open, self._held, self._save()
        return _restored, arguments


def native_side(mapping: Mapping[str, Any]) -> Locator | None:
    """Return the index that serves a mapping's lookups. A wrapper offers its own as `_locator`."""
    locator = getattr(mapping, "_locator", mapping)
    return locator if isinstance(locator, Locator) else None


def _restored(
    cls: type[Locator],
    options: ReadOptions,
    root: str | None,
    max_open: int,
    held: dict[str, bytes],
    state: Any,
) -> Locator:
    locator = cls.__new__(cls)
    Locator.__init__(locator, options, root, max_open)
    locator._restore(state)
    for name, data in held.items():
        locator._hold(name, data)
    return locator


def load_script(
    target: Target, separator: str | None, options: ReadOptions, max_open: int = 0
) -> Locator:
    locator = Locator(options, None, max_open)
    source = open_input(target)
    locator._load_script(source, separator)
    locator._settle_keys(source.name)
    locator._note_identities(False)
    return locator
