"""Object storage and the web as a store, under one call's settings."""

from __future__ import annotations

import contextlib
import fnmatch
import io
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

from .._core import ByteSource, DescriptorLimit
from ..errors import FormatError, NoSuchObject, without_secrets
from ..storage.names import FileName
from ..storage.outputs import Output, Writing
from ..storage.store import FileFacts, ListedFile, Store, UrlPolicy
from .cache import cache_for
from .client import Version, settings_for
from .source import CachedRemote, OnePass, Remote, RemoteSource, SharedSource, may_be_cached
from .upload import ObjectFile, Upload
from .urls import WEB, FetchedListPolicy, is_url, parse_url

_KEPT_HEAD = 4096  # tells the format
_FIRST_RANGE = 64 << 10
_FIRST_RANGE_OF_ONE_RECORD = 8 << 20
_WILD = re.compile(r"[*?[]")


def shared_source(remote: Remote, version: Version, head: Any = b"") -> SharedSource:
    """Every source is made here, and all later reads of the object go through its `fetch`."""
    whole = len(head) == version.size <= _FIRST_RANGE
    source = RemoteSource(remote, version, bytes(head if whole else head[:_KEPT_HEAD]))
    return CachedRemote(source, cache, head) if (cache := remote.settings.cache) else source


def _matches(steps: list[str], pattern: list[str]) -> bool:
    if not pattern or not steps:
        return not pattern and not steps
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(steps[n:], pattern[1:]) for n in range(len(steps)))
    hidden = steps[0].startswith(".") and not pattern[0].startswith(".")
    named = not hidden and fnmatch.fnmatchcase(steps[0], pattern[0])
    return named and _matches(steps[1:], pattern[1:])


def _keys_like(remote: Remote, pattern: list[str], known: list[str]) -> Iterator[str]:
    """Lists only the folders that can hold a match. `known` is the first steps of the way."""
    while len(known) < len(pattern) - 1 and not _WILD.search(pattern[len(known)]):
        known = [*known, pattern[len(known)]]
    folder, folders = "/".join(known), list[str]()
    if pattern[len(known)] == "**":
        keys = remote.ask(lambda client: client.descendants(folder))
    else:
        keys, folders = remote.ask(lambda client: client.children(folder))
    yield from (key for key in keys if _matches(key.split("/"), pattern))
    for steps in (key.split("/") for key in folders):
        if len(known) < len(steps) < len(pattern) and _matches(steps, pattern[: len(steps)]):
            yield from _keys_like(remote, pattern, steps)


class _Reading(io.RawIOBase):
    def __init__(self, source: ByteSource, name: str) -> None:
        self._source, self._position, self.name = source, 0, name

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0, /) -> int:
        if (position := offset + (0, self._position, self._source.size or 0)[whence]) < 0:
            raise ValueError(f"{self.name}: the position {position} is before its start")
        self._position = position
        return position

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")
        self._position += (count := self._source.read_at(self._position, view, len(view)))
        return count

    def close(self) -> None:
        self._source.close()
        super().close()


class _Text(io.TextIOWrapper):
    def __exit__(self, *details: Any) -> None:
        if details[0] is not None:  # so that an upload is aborted
            cast(Any, self.buffer).__exit__(*details)
        self.close()


class RemoteStore(Store):
    is_far = True

    def __init__(
        self,
        storage_options: Mapping[str, Any] | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        self.settings = settings_for(storage_options, cache_for(cache, cache_bytes))

    def _remote(self, path: str) -> Remote:
        return Remote(path, self.settings)

    def resolve(self, path: str) -> str:
        return str(parse_url(path))

    def folder_of(self, path: str, neighbour: str | None = None) -> str:
        return parse_url(path).folder

    def is_pattern(self, path: str) -> bool:
        # The web cannot be listed, and there "?" starts a query.
        return not path.startswith(WEB) and super().is_pattern(path)

    def glob(self, pattern: str) -> list[str]:
        remote = self._remote(pattern)
        return [f"{remote.origin}/{key}" for key in _keys_like(remote, remote.key.split("/"), [])]

    def facts(self, path: str) -> FileFacts | None:
        if not (remote := self._remote(path)).key:
            return None
        try:
            version = remote.ask(lambda client: client.head(remote.key))
        except NoSuchObject:
            return None
        return FileFacts(version.size, True, self.resolve(path))

    def policy_for(self, path: str | None, root: str | None) -> UrlPolicy:
        return FetchedListPolicy(root if root and is_url(root) else parse_url(path or "").folder)

    def check_may_list(self, listing: str, path: str) -> None:
        origin = parse_url(listing).origin
        if not path.startswith(origin + "/"):
            raise ValueError(f"a fetched list names only files in {origin}, and {path} is none")

    def open(self, path: str, whole: bool = False) -> ByteSource:
        first_range = _FIRST_RANGE_OF_ONE_RECORD if whole else _FIRST_RANGE
        if may_be_cached(remote := self._remote(path)):
            version = remote.ask(lambda client: client.head(remote.key))
            source = shared_source(remote, version)
            return OnePass(source, source.fetch(0, min(first_range, version.size)))
        version, head = remote.first_bytes(first_range)
        return OnePass(shared_source(remote, version, head), head)

    def refer(self, path: str, identity: object, limit: DescriptorLimit) -> ByteSource:
        remote = self._remote(path)
        if isinstance(identity, Version):
            return shared_source(remote, identity)
        return shared_source(remote, *remote.first_bytes(_KEPT_HEAD))

    def refer_listed(self, file: ListedFile, limit: DescriptorLimit) -> ByteSource:
        return shared_source(self._remote(file.path), Version(file.size, None, 0))

    def refer_quickly(self, path: str) -> ByteSource | None:
        remote = Remote(path, self.settings)
        with contextlib.suppress(OSError, FormatError):
            first = remote.ask(
                lambda client: client.get(remote.key, 0, _KEPT_HEAD, None), once=True
            )
            return shared_source(remote, *first)
        return None

    def shared_behind(self, source: ByteSource) -> ByteSource | None:
        return source.shared if isinstance(source, OnePass) else None

    def one_pass(self, source: ByteSource) -> ByteSource:
        return OnePass(source) if isinstance(source, SharedSource) else source

    def makes_reads_wait(self, source: ByteSource) -> bool:
        return isinstance(source, RemoteSource)

    def release(self, source: ByteSource) -> None:
        if isinstance(source, CachedRemote):
            source.close()

    def open_python_file(self, path: str, mode: str, encoding: str) -> Any:
        name, action = without_secrets(path), mode.replace("b", "").replace("t", "")
        if action not in ("r", "w", "a"):
            raise ValueError(f"{name}: an object cannot be opened in the mode {mode!r}")
        file: Any
        if action == "r":
            file = io.BufferedReader(_Reading(self.open(path), name), 1 << 16)
        else:
            self.check_writable(path, append=action == "a")
            file = ObjectFile(self._remote(path))
        return file if "b" in mode else _Text(file, encoding)

    def check_writable(self, path: str, append: bool) -> None:
        if path.startswith(WEB):
            raise ValueError(f"{without_secrets(path)}: http and https can only be read")
        if append:
            raise ValueError(f"{path}: an object cannot be appended to; write another beside it")
        if path.endswith("/") or not parse_url(path).key:
            raise ValueError(f"{path} names no object")

    def create(self, name: FileName, how: Writing) -> Output:
        self.check_writable(name.path, how.append)
        return Upload(name, self._remote(name.path), how.read_back)

    def remove(self, path: str) -> None:
        self.check_writable(path, append=False)
        remote = self._remote(path)
        with contextlib.suppress(NoSuchObject):
            remote.ask(lambda client: client.delete(remote.key))
