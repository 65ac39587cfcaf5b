"""Google Cloud Storage and Azure through obstore, on which the client for S3 builds."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import obstore
from obstore import exceptions
from obstore.store import from_url

from ..errors import AccessDenied, StorageError, TransientError
from .client import IGNORES_RANGE, PARTS_IN_FLIGHT, Settings, Version, error_for_status

T = TypeVar("T")

_NO_LIMIT = timedelta(days=30)  # obstore would otherwise give a request 30 s in all
# obstore takes the time in which a part is sent for silence, so each of these gets a stall's time.
_BYTES_A_STALL = 1 << 20
_STATUSES = {
    FileNotFoundError: 404,
    exceptions.PreconditionError: 412,
    exceptions.PermissionDeniedError: 403,
    exceptions.UnauthenticatedError: 401,
}
_TROUBLES = {
    "non-partial response|NotPartial": StorageError(IGNORES_RANGE),
    "redirect without LOCATION": error_for_status(301),
    "(?i)certificate": StorageError("the server's certificate was not accepted"),
    "BadScheme": StorageError("the endpoint is plain HTTP, which needs allow_http"),
    "(?i)timed ?out": TransientError("the server stalled"),
    r"\bConnect\b": TransientError("no connection could be made"),
    "HttpError|Reqwest|(?i:body)": TransientError("the connection broke"),
}


def _translated(error: Exception) -> Exception:
    """Return our error for one of obstore, whose words quote signed URLs and the answer."""
    text = str(error)
    if re.search(r"External \w+ credential provider", text):
        return TransientError("the credential_provider failed")
    if re.search("/latest/api/token|/computeMetadata/|/metadata/identity", text):
        return AccessDenied("no credentials were found; give some, or skip_signature")
    code = re.search(r"<Code>(\w{1,60})</Code>", text)
    status = re.search(r"status code: (\d{3})", text)
    if number := _STATUSES.get(type(error)) or (status and int(status[1])):
        return error_for_status(number, code[1] if code else "")
    for pattern, known in _TROUBLES.items():
        if re.search(pattern, re.sub(r"https?://\S+", "", text)):
            return type(known)(*known.args)
    if isinstance(error, (exceptions.InvalidPathError, ValueError)):
        return StorageError("this is no valid name for an object")
    return StorageError(f"the server's answer was not understood ({type(error).__name__})")


def call_obstore(call: Callable[..., T], *arguments: Any) -> T:
    """Make a call, and raise our own error in place of obstore's."""
    try:
        return call(*arguments)
    except (exceptions.BaseError, OSError, ValueError) as error:
        failure = _translated(error)
    raise failure  # out here it has no context to show


def _version(meta: Any) -> Version:
    modified = int(meta["last_modified"].timestamp()) * 10**9
    return Version(meta["size"], meta["e_tag"] or "", modified)


class _ObstoreUpload:
    def __init__(self, store: Any, key: str, part_bytes: int) -> None:
        how: Any = {"buffer_size": part_bytes, "max_concurrency": PARTS_IN_FLIGHT}
        self._writer = call_obstore(lambda: obstore.open_writer(store, key, **how))

    def write(self, data: Any) -> None:
        call_obstore(self._writer.write, data)

    def publish(self) -> None:
        call_obstore(self._writer.close)

    def abort(self) -> None:
        call_obstore(self._writer.__exit__, OSError, OSError(), None)  # it has no other way


class ObstoreClient:
    """A `Client` for one bucket."""

    def __init__(self, origin: str, settings: Settings) -> None:
        self.origin, self.settings = origin, settings
        self.uploads: dict[int, Any] = {}
        self._numbers = itertools.count()
        self._reading = self._writing = None  # stores, which are made on first use

    def _new_store(self, silence: float, retries: Any, extra: dict[str, Any]) -> Any:
        options = {**self.settings.options, **extra}
        client: Any = {
            "connect_timeout": timedelta(seconds=self.settings.stall_seconds),
            "read_timeout": timedelta(seconds=silence),
            "timeout": _NO_LIMIT,
        }
        if any(str(value).startswith("http://") for value in options.values()):
            client["allow_http"] = True
        client |= options.pop("client_options", None) or {}
        try:
            return from_url(self.origin, client_options=client, retry_config=retries, **options)
        except (exceptions.BaseError, TypeError, ValueError) as error:
            unknown = re.search(r"key: '(\w+)' is not valid", str(error))
        reason = f"there is no option {unknown[1]!r}" if unknown else "they are not valid"
        raise ValueError(f"the storage options for {self.origin} were refused: {reason}")

    def reading_store(self, **extra: Any) -> Any:
        """Return a new store that makes one attempt at each request."""
        return self._new_store(self.settings.stall_seconds, {"max_retries": 0}, extra)

    def writing_store(self, **extra: Any) -> Any:
        """Return a new store that repeats requests, since one that fails ends an upload."""
        in_flight = PARTS_IN_FLIGHT * self.settings.part_bytes
        silence = self.settings.stall_seconds * in_flight / _BYTES_A_STALL
        patience = timedelta(seconds=self.settings.retry_seconds + silence)
        backoff = {"max_backoff": min(patience / 4, timedelta(seconds=5))}
        # A server that fails at once gets about `retry_seconds`, and one that stalls a second try.
        attempts = 10 + int(self.settings.retry_seconds / 4)
        retries = {"max_retries": attempts, "retry_timeout": patience, "backoff": backoff}
        return self._new_store(silence, retries, extra)

    def ask(self, call: Callable[[Any], T]) -> T:
        """Make a call with the store for reading."""
        self._reading = self._reading or self.reading_store()
        return call_obstore(call, self._reading)

    def get(self, key: str, start: int, stop: int, etag: str | None) -> tuple[Version, Any]:
        options: Any = {"range": (start, stop)}
        if etag:
            options["if_match"] = etag

        def fetch(store: Any) -> tuple[Version, Any]:
            answer = obstore.get(store, key, options=options)
            return _version(answer.meta), memoryview(answer.bytes())

        return self.ask(fetch)

    def head(self, key: str) -> Version:
        return _version(self.ask(lambda store: obstore.head(store, key)))

    def list_folder(self, folder: str, deep: bool) -> tuple[list[str], list[str]]:
        if deep:
            objects = self.ask(lambda store: obstore.list(store, folder or None).collect())
            return [meta["path"] for meta in objects], []
        found = self.ask(lambda store: obstore.list_with_delimiter(store, folder or None))
        return [meta["path"] for meta in found["objects"]], list(found["common_prefixes"])

    def delete(self, key: str) -> None:
        self.ask(lambda store: obstore.delete(store, key))

    def new_upload(self, key: str) -> Any:
        self._writing = self._writing or self.writing_store()
        return _ObstoreUpload(self._writing, key, int(self.settings.part_bytes))

    def begin_upload(self, key: str) -> int:
        self.uploads[number := next(self._numbers)] = self.new_upload(key)
        return number

    def add_to_upload(self, number: int, data: Any) -> None:
        self.uploads[number].write(data)

    def end_upload(self, number: int, publish: bool) -> None:
        if publish:
            self.uploads[number].publish()  # if that fails, it stays to be aborted
        if (upload := self.uploads.pop(number, None)) and not publish:
            upload.abort()
