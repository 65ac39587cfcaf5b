"""What a client of one bucket or host provides, and which one a process gets."""

from __future__ import annotations

import numbers
import os
import sys
import time
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from ..errors import (
    AccessDenied,
    FormatError,
    NoSuchObject,
    StorageError,
    TransientError,
)
from ..importing import import_extra, load
from ..threads import away_from_signals, current_token
from .urls import WEB

if TYPE_CHECKING:
    from .cache import Cache

T = TypeVar("T")

LEAST_PART = 5 << 20  # that S3 takes
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
IGNORES_RANGE = "the server ignores Range requests, so it cannot serve parts of a file"
REPLACED = "the object was replaced since it was first read; open the table again"
_SETTINGS = "AWS_", "GOOGLE_", "AZURE_"


class Settings(NamedTuple):
    """A call's `storage_options` and cache."""

    options: Mapping[str, Any] = {}  # for the client
    retry_seconds: float = 60
    stall_seconds: float = 10
    part_bytes: int = 16 << 20
    cache: Cache | None = None

    def __repr__(self) -> str:
        return f"<Settings with the options {sorted(self.options)}>"  # whose values may be secrets


def settings_for(storage_options: Mapping[str, Any] | None, cache: Cache | None) -> Settings:
    """Check a user's `storage_options`, and take out those that are not for the client."""
    if not isinstance(storage_options, Mapping | None):
        raise TypeError(f"storage_options is a mapping, not {type(storage_options).__name__}")
    options, ours = dict(storage_options or {}), {}
    for name, least in ("retry_seconds", 0), ("stall_seconds", 0.001), ("part_bytes", LEAST_PART):
        if name in options:
            value = ours[name] = options.pop(name)
            if not (isinstance(value, numbers.Real) and least <= float(value) < 1 << 32):
                raise ValueError(f"the storage option {name} must be a number, at least {least}")
    return Settings(options, **ours, cache=cache)


class Version(NamedTuple):
    """One state of an object."""

    size: int
    etag: str | None  # None until it has been seen, and empty where the server gives none
    modified: int  # in nanoseconds of the epoch, or 0


class PastTheEnd(StorageError):
    """The range starts where the object has ended, as any does in an empty one."""


class Client(Protocol):
    """Threads share it. A call is one attempt, and its errors name no URL and no secret."""

    def get(self, key: str, start: int, stop: int, etag: str | None) -> tuple[Version, Any]:
        """Return the bytes up to `stop`, or to the object's end."""

    def head(self, key: str) -> Version: ...

    def children(self, folder: str) -> tuple[list[str], list[str]]:
        """Return the keys of the objects, and those of the folders."""

    def descendants(self, folder: str) -> list[str]: ...

    def delete(self, key: str) -> None: ...

    def begin_upload(self, key: str) -> int:
        """Return its number. The calls for an upload do their own retrying."""

    def add_to_upload(self, number: int, data: Any) -> None: ...

    def end_upload(self, number: int, publish: bool) -> None: ...


def error_for_status(status: int, code: str = "") -> Exception:
    """A server's own words may quote keys and tokens, so only its `code` is passed on."""
    answer = f"HTTP {status} {code}".strip()
    if status in (404, 410):
        return NoSuchObject(f"no such object ({answer})")
    if status in (401, 403):
        return AccessDenied(f"access was denied ({answer}); check the credentials")
    if status == 412:
        return FormatError(REPLACED)
    if status == 416:
        return PastTheEnd("the object is shorter than it was")
    passing = status in (408, 429) or code == "RequestTimeout" or (status >= 500 and status != 501)
    hint = "; check the region" if status == 301 else ""
    return (TransientError if passing else StorageError)(f"the server answered {answer}{hint}")


_MOST_CLIENTS = 8  # settings change with each session token, and a client holds connections
_clients: dict[object, Client] = {}
_alive: weakref.WeakSet[Client] = weakref.WeakSet()
_inherited: list[Client] = []  # kept, since even dropping one calls into the parent's runtime
_obstore_hangs = False


def _after_fork() -> None:
    global _obstore_hangs
    _obstore_hangs = "obstore" in sys.modules  # its threads stayed in the parent
    _inherited.extend(_alive)
    _clients.clear()


os.register_at_fork(after_in_child=_after_fork)


def _new_client(origin: str, settings: Settings) -> Client:
    if origin.startswith(WEB):
        module, name = "http", "WebClient"
    elif _obstore_hangs:
        module, name = "forked", "ForkedClient"
    else:
        try:
            import_extra("obstore")
        except ImportError:
            need = "needs the obstore package: pip install 'kaldiio_fast[remote]'"
            raise ImportError(f"{origin} {need}") from None
        module, name = "obstore", "ObstoreClient"
    client: Client = getattr(load(f".remote.{module}"), name)(origin, settings)
    return client


def client_for(origin: str, settings: Settings) -> Client:
    """Tables with the same settings share a client, and so its connections."""
    environment = [(name, os.environ[name]) for name in os.environ if name.startswith(_SETTINGS)]
    key = origin, repr((*settings, environment))
    if (client := _clients.get(key)) is None:
        _alive.add(client := _clients.setdefault(key, _new_client(origin, settings)))
        for oldest in list(_clients)[:-_MOST_CLIENTS]:
            _clients.pop(oldest, None)
    return client


def retrying(attempt: Callable[[], T], seconds: float) -> T:
    """Repeat a request while it fails in passing. No attempt begins after `seconds` are up."""
    started, pause, tries, token = time.monotonic(), _FIRST_PAUSE, 0, current_token()
    while True:
        token.check()
        token.requests.add(attempt)
        try:
            return away_from_signals(attempt)
        except TransientError as error:
            reason, tries, spent = error.reason, tries + 1, time.monotonic() - started
        finally:
            token.requests.discard(attempt)
        if spent >= seconds:
            raise StorageError(f"{reason}; gave up after {tries} attempt(s) in {spent:.1f} s")
        scatter = 0.5 + time.monotonic_ns() % 997 / 1994  # the user's `random` is left alone
        token.wait(min(pause * scatter, seconds - spent))
        pause = min(2 * pause, _LONGEST_PAUSE)
