"""Reads one object by ranges: for a table's threads, through the cache, or from end to end."""

from __future__ import annotations

import collections
import functools
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._core import ByteSource
from ..errors import FormatError, OnError, StorageError, located
from ..threads import Task
from .aws import s3_settings
from .cache import Cache, CachedObject
from .client import REPLACED, Client, PastTheEnd, Settings, Version, client_for, retrying
from .urls import WEB, parse_url

T = TypeVar("T")

_STALE = "the object is shorter than when its scpx was compiled, so that is stale"


class Remote:
    """A URL and the way to it, which is found anew after a fork."""

    def __init__(self, url: str, settings: Settings) -> None:
        parts = parse_url(url)
        self.url, self.settings = url, settings
        self.origin, self.key = parts.origin, parts.key + parts.query
        self._process = 0

    @property
    def client(self) -> Client:
        if self._process != os.getpid():
            self._client, self._process = client_for(self.origin, self.settings), os.getpid()
        return self._client

    def naming(self) -> OnError:
        def add_url(error: BaseException) -> None:
            located(error, self.url)

        return OnError(add_url)

    def ask(self, call: Callable[[Client], T], once: bool = False) -> T:
        """Make a request, and unless `once`, repeat it while it fails in passing."""
        client = self.client
        with self.naming():
            return retrying(lambda: call(client), 0 if once else self.settings.retry_seconds)

    def first_bytes(self, count: int) -> tuple[Version, Any]:
        try:
            return self.ask(lambda client: client.get(self.key, 0, count, None))
        except PastTheEnd:
            return self.ask(lambda client: client.head(self.key)), b""


class RemoteSource(ByteSource):
    """Each read is one request, unless the object's first bytes, `head`, hold it.

    A `version` from a compiled list has no ETag, so `etag` is None until the first read.
    """

    def __init__(self, remote: Remote, version: Version, head: bytes = b"") -> None:
        super().__init__(version.size, shared=True)
        self.remote, self.url, self.head = remote, remote.url, head
        self._listed = version
        self._seen = {} if version.etag is None else {"first": version}

    @property
    def identity(self) -> Version:
        return self._seen.get("first", self._listed)

    @property
    def etag(self) -> str | None:
        return self.identity.etag

    @property
    def modified(self) -> int:
        return self.identity.modified

    def _hold_to_first(self, version: Version) -> None:
        """A server may ignore the condition, and the first reads may run side by side."""
        if self.etag is None and version.size < self._listed.size:
            raise FormatError(_STALE, self.url)
        first = self._seen.setdefault("first", version)
        if version[:2] != first[:2] or (not first.etag and version != first):
            raise FormatError(REPLACED, self.url)

    def ask_version(self) -> None:
        self._hold_to_first(self.remote.ask(lambda client: client.head(self.remote.key)))

    def fetch(self, start: int, stop: int) -> Any:
        """Return exactly these bytes, which must lie within `size`."""
        etag = None if (self.etag or "").startswith("W/") else self.etag  # a weak one never matches
        try:
            version, data = self.remote.ask(lambda c: c.get(self.remote.key, start, stop, etag))
        except PastTheEnd:
            raise FormatError(_STALE if self.etag is None else REPLACED, self.url) from None
        self._hold_to_first(version)
        if len(data) != stop - start:
            raise StorageError("the server sent another range than was asked for", self.url)
        return data

    def read_at(self, offset: int, view: memoryview, needed: int) -> int:
        stop = min(offset + len(view), self._listed.size)
        if stop <= offset:
            return 0
        if min(offset + max(needed, 1), stop) <= len(self.head):
            data = memoryview(self.head)[offset:stop]
        else:
            data = self.fetch(offset, stop)
        view[: len(data)] = data
        return len(data)


_NAMES_A_SERVER = re.compile(r"(?i)endpoint|base_url|account_name|emulator")


def _endpoint(remote: Remote, cache: Cache) -> str:
    """Credentials are left out, so that new ones find the same copy."""
    if remote.origin not in cache.endpoints:
        settings = dict(remote.settings.options)
        if remote.origin.startswith("s3://"):
            settings = s3_settings(settings | {"skip_signature": True})
        elif not remote.origin.startswith(WEB):
            prefix = "AZURE" if remote.origin.startswith("az://") else "GOOGLE"
            settings |= {name: os.environ[name] for name in os.environ if name.startswith(prefix)}
        found = {str(value) for name, value in settings.items() if _NAMES_A_SERVER.search(name)}
        cache.endpoints[remote.origin] = " ".join(sorted(found))
    return cache.endpoints[remote.origin]


def may_be_cached(remote: Remote) -> bool:
    """Whether its first bytes may be on disk, so that only its version need be asked for."""
    cache = remote.settings.cache
    return cache is not None and cache.may_have_start(_endpoint(remote, cache), remote.url)


def _etag_of(source: RemoteSource, asking: bool) -> str | None:
    if asking and source.etag is None:
        source.ask_version()
    return source.etag


class CachedRemote(CachedObject):
    """Stands in for a `RemoteSource`. `head` is the object's first bytes, if they have come."""

    def __init__(self, inner: RemoteSource, cache: Cache, head: Any) -> None:
        self.remote, self.head = inner.remote, inner.head
        etag_of = functools.partial(_etag_of, inner)
        super().__init__(inner, cache, _endpoint(inner.remote, cache), inner.url, etag_of)
        self.keep_start(head)

    def fetch(self, start: int, stop: int) -> Any:
        data = np.empty(stop - start, np.uint8).data
        if stop > start:
            self.read_at(start, data, len(data))
        return data


SharedSource = RemoteSource | CachedRemote

_LEAST_RANGE = 256 << 10  # which at an object's end holds the index of an arkz of 10,000 records
_LARGEST_RANGE = 4 << 20
_MOST_AHEAD = 32 << 20
_LARGEST_JUMP_READ = 64 << 20


class OnePass(ByteSource):
    """`head` is the object's first bytes, if they have come already."""

    def __init__(self, shared: SharedSource, head: Any = b"") -> None:
        super().__init__(shared.size)
        self.shared, self._end = shared, shared.size or 0
        self._head = self._data = memoryview(head or shared.head)
        self._start = 0  # of _data
        self._tail = memoryview(b"")
        self._ahead: collections.deque[tuple[int, int, Task[Any]]] = collections.deque()
        self._run = 0  # bytes gone through since the last jump
        self._process = os.getpid()

    @property
    def identity(self) -> object:
        return self.shared.identity

    @property
    def modified(self) -> int:
        return self.shared.modified

    def read_at(self, offset: int, view: memoryview, needed: int) -> int:
        if offset >= self._end:
            return 0
        if offset < len(self._head):
            part = self._head[offset:]
        elif offset >= self._end - len(self._tail):
            part = self._tail[offset - self._end :]
        else:
            if not self._start <= offset < self._start + len(self._data):
                try:
                    self._move_to(offset, needed)
                except BaseException:
                    self.cancel()
                    raise
            part = self._data[offset - self._start :]
        count = min(len(part), len(view))
        view[:count] = part[:count]
        return count

    def _move_to(self, offset: int, needed: int) -> None:
        if self._process != os.getpid():  # the tasks' threads stayed in the parent
            self._ahead, self._process = collections.deque(), os.getpid()
        reached = self._start + len(self._data)
        planned = self._ahead[-1][1] if self._ahead else reached
        # A scan steps over records. A step to the very end is rather one to an index.
        stride = _LARGEST_RANGE if offset < self._end - _LEAST_RANGE else 0
        if self._data and reached <= offset <= planned + stride:
            self._run += len(self._data)
            while self._ahead and self._ahead[0][1] <= offset:
                self._ahead.popleft()[2].cancel()
            self._plan(max(planned, offset), offset, needed)
            start, _, task = self._ahead[0]  # it stays there for `cancel` to find
            self._start, self._data = start, memoryview(task.result())
            if self._ahead:
                self._ahead.popleft()
            return
        self.cancel()
        start = max(min(offset, self._end - _LEAST_RANGE), len(self._head))
        stop = min(offset + min(max(needed, _LEAST_RANGE), _LARGEST_JUMP_READ), self._end)
        self._start, self._data, self._run = start, memoryview(self.shared.fetch(start, stop)), 0
        if stop == self._end and len(self._data) <= 2 * _LEAST_RANGE:
            self._tail = self._data

    def _plan(self, start: int, offset: int, needed: int) -> None:
        """What is fetched in vain stays in proportion to what was used."""
        end = self._end - len(self._tail)
        wanted = max(needed, 1, 8 * (self._run - _LEAST_RANGE // 2))
        size = min(max(needed, 2 * self._run, _LEAST_RANGE), _LARGEST_RANGE)
        while start < min(offset + min(wanted, _MOST_AHEAD), end):
            stop = min(start + size, end)
            task = Task(functools.partial(self.shared.fetch, start, stop))
            self._ahead.append((start, stop, task))
            start = stop

    def cancel(self) -> None:
        ahead, self._ahead = self._ahead, collections.deque()
        for _, _, task in list(ahead) if self._process == os.getpid() else ():
            task.cancel()

    def close(self) -> None:
        self.cancel()
        self._head = self._data = self._tail = memoryview(b"")

    __del__ = cancel
