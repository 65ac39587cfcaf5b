"""S3, Google Cloud Storage and Azure, through obstore."""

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
from .aws import endpoint_in_force, s3_client_settings, s3_settings
from .client import IGNORES_RANGE, Settings, Version, error_for_status

T = TypeVar("T")

_PARTS_IN_FLIGHT = 4
_STALLS_A_PART = 6  # nothing comes back while a part is sent, so it has a time as a whole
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
    """obstore's messages quote signed URLs and the server's answer, so none is passed on."""
    text = str(error)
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


def _guarded(call: Callable[..., T], *arguments: Any) -> T:
    try:
        return call(*arguments)
    except (exceptions.BaseError, OSError, ValueError) as error:
        failure = _translated(error)
    raise failure  # out here it has no context to show


def _version(meta: Any) -> Version:
    return Version(
        meta["size"], meta["e_tag"] or "", int(meta["last_modified"].timestamp()) * 10**9
    )


class ObstoreClient:
    def __init__(self, origin: str, settings: Settings) -> None:
        options = dict(settings.options)
        given = options.pop("client_options", None) or {}
        if origin.startswith("s3://"):
            options, given = s3_settings(options), s3_client_settings() | given
        if any(str(value).startswith("http://") for value in options.values()):
            given = {"allow_http": True} | given

        def new_store(retries: Any, **timeouts: timedelta) -> Any:
            client: Any = timeouts | given
            try:
                with endpoint_in_force(options.get("endpoint")):
                    return from_url(origin, client_options=client, retry_config=retries, **options)
            except (exceptions.BaseError, TypeError, ValueError) as error:
                unknown = re.search(r"key: '(\w+)' is not valid", str(error))
            reason = f"there is no option {unknown[1]!r}" if unknown else "they are not valid"
            raise ValueError(f"the storage options for {origin} were refused: {reason}")

        stall = timedelta(seconds=settings.stall_seconds)
        self._reading = new_store(
            {"max_retries": 0}, connect_timeout=stall, read_timeout=stall, timeout=60 * stall
        )
        patience = timedelta(seconds=settings.retry_seconds) + _STALLS_A_PART * stall
        retries = {"max_retries": 1000, "retry_timeout": patience}
        self._new_writing: Callable[[], Any] = lambda: new_store(
            retries | {"backoff": {"max_backoff": min(patience / 4, timedelta(seconds=5))}},
            connect_timeout=stall,
            timeout=_STALLS_A_PART * stall,
        )
        self._writing: Any = None
        self._part_bytes, self._numbers = int(settings.part_bytes), itertools.count()
        self.uploads: dict[int, Any] = {}

    def get(self, key: str, start: int, stop: int, etag: str | None) -> tuple[Version, Any]:
        def fetch() -> tuple[Version, Any]:
            options: Any = {"range": (start, stop)} | ({"if_match": etag} if etag else {})
            answer = obstore.get(self._reading, key, options=options)
            return _version(answer.meta), memoryview(answer.bytes())

        return _guarded(fetch)

    def head(self, key: str) -> Version:
        return _version(_guarded(obstore.head, self._reading, key))

    def children(self, folder: str) -> tuple[list[str], list[str]]:
        found = _guarded(lambda: obstore.list_with_delimiter(self._reading, folder or None))
        return [meta["path"] for meta in found["objects"]], list(found["common_prefixes"])

    def descendants(self, folder: str) -> list[str]:
        found = _guarded(lambda: obstore.list(self._reading, folder or None).collect())
        return [meta["path"] for meta in found]

    def delete(self, key: str) -> None:
        _guarded(obstore.delete, self._reading, key)

    def begin_upload(self, key: str) -> int:
        store = self._writing = self._writing or self._new_writing()
        self.uploads[number := next(self._numbers)] = _guarded(
            lambda: obstore.open_writer(
                store, key, buffer_size=self._part_bytes, max_concurrency=_PARTS_IN_FLIGHT
            )
        )
        return number

    def add_to_upload(self, number: int, data: Any) -> None:
        _guarded(self.uploads[number].write, data)

    def end_upload(self, number: int, publish: bool) -> None:
        if (writer := self.uploads.pop(number, None)) is None:
            return
        if publish:
            _guarded(writer.close)
        else:  # only an exception makes it abort
            _guarded(writer.__exit__, OSError, OSError(), None)
