"""S3. obstore fetches, since it is the fastest, while listings and uploads go through urllib3.

obstore fails a whole listing for one odd key, and cannot tell a slow upload from a stalled one.
"""

from __future__ import annotations

import functools
import inspect
import os
import re
import urllib.parse
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any, TypeVar
from xml.etree import ElementTree

from ..errors import AccessDenied, StorageError, TransientError
from ..importing import import_extra, load
from ..threads import Task, cached_property
from .aws import Keys, RenewedKeys, s3_options, variable
from .client import PARTS_IN_FLIGHT, BadRequest, Settings, Version, error_for_status, retrying
from .obstore import ObstoreClient, call_obstore

T = TypeVar("T")

_STALLS_A_WRITE = 6  # a server says nothing while it stores what it was sent
_CLIENT_VARIABLES = "allow_http", "allow_invalid_certificates", "proxy_url", "proxy_excludes"
# Settings that only obstore can follow: where its own keys come from, and how it makes requests.
_OBSTORES_KEYS = re.compile("role_|web_identity|container_|sts_|imds")
_OBSTORES_VARIABLES = re.compile(
    "AWS_(SERVER_SIDE|SSE_|S3_EXPRESS|REQUEST_PAYER|VIRTUAL_HOSTED|CHECKSUM|PROXY|ALLOW_INVALID)"
)


def _client_options(ca_bundle: str | None) -> dict[str, Any]:
    """Return those of the environment, which obstore does not read once it is given any."""
    found: dict[str, Any] = {n: value for n in _CLIENT_VARIABLES if (value := variable(n.upper()))}
    if ca_bundle:
        with open(os.path.expanduser(ca_bundle), "rb") as bundle:
            found["root_certificate"] = bundle.read()
    return found


def _for_obstore(keys: Keys, expiry: datetime | None) -> dict[str, Any]:
    names = "access_key_id", "secret_access_key", "token", "expires_at"
    return dict(zip(names, (*keys, expiry), strict=True))


def _document(data: bytes) -> ElementTree.Element:
    """Parse the body of a success, which after a long wait may report a failure all the same."""
    try:
        document = ElementTree.fromstring(data.strip())
    except ElementTree.ParseError:
        raise TransientError("the server's answer was not understood") from None
    if document.tag.endswith("Error"):
        code = re.sub(r"\W", "", document.findtext("{*}Code", ""))[:60]
        is_passing = code in ("InternalError", "ServiceUnavailable", "SlowDown")
        raise error_for_status(500 if is_passing else 400, code)
    return document


class S3Client(ObstoreClient):
    """A `Client` for one bucket, whose keys may change while it is in use."""

    def __init__(self, origin: str, settings: Settings) -> None:
        options = s3_options(settings.options)
        self._ca_bundle, given = options.pop("ca_bundle", None), options.pop("client_options", {})
        is_unsigned = str(options.get("skip_signature")).lower() in ("true", "1", "yes", "on")
        provider = options.get("credential_provider")
        obstore_finds_keys = any(map(_OBSTORES_KEYS.match, options)) or (
            provider and any(map(inspect.iscoroutinefunction, (provider, provider.__call__)))
        )
        keys = None if obstore_finds_keys else RenewedKeys(options)
        self._keys = None if is_unsigned else keys
        self._is_plain = (
            not obstore_finds_keys
            and options.keys() <= {"endpoint", "region", "skip_signature"}
            and given.keys() <= {"allow_http"}
            and not any(map(_OBSTORES_VARIABLES.match, os.environ))
        )
        options.pop("profile", None)
        options["client_options"] = _client_options(self._ca_bundle) | dict(given)
        self._region = options.get("region", "us-east-1")
        endpoint = options.get("endpoint", f"https://s3.{self._region}.amazonaws.com")
        self._bucket_url = f"{endpoint.rstrip('/')}/{origin.removeprefix('s3://')}"
        self._signing: tuple[Keys | None, Any] = None, None  # the last keys, and their store
        super().__init__(origin, settings._replace(options=options))

    def _with_keys(self, request: Callable[[Any], T]) -> T:
        """Make a request, and make it once more if it is refused and there are newer keys."""
        if self._keys is None:
            return request(None)
        keys = self._keys.current()
        try:
            return request(keys)
        except AccessDenied:
            if (newer := self._keys.current(refused=keys)) == keys:
                raise
        return request(newer)

    # Through obstore

    def writing_store(self, **extra: Any) -> Any:
        if keys := self._keys:
            lifetime = timedelta(minutes=6)  # obstore asks again when five are left
            extra["credential_provider"] = lambda: _for_obstore(
                keys.current(), datetime.now(timezone.utc) + lifetime
            )
        return super().writing_store(**extra)

    def _store_for(self, keys: Keys) -> Any:
        last_keys, store = self._signing
        if keys != last_keys:
            # Given as options, keys would be mixed with the environment's token.
            store = self.reading_store(credential_provider=lambda: _for_obstore(keys, None))
            self._signing = keys, store
        return store

    def ask(self, call: Callable[[Any], T]) -> T:
        if self._keys is None:
            return super().ask(call)
        return self._with_keys(lambda keys: call_obstore(call, self._store_for(keys)))

    def head(self, key: str) -> Version:
        try:
            return super().head(key)
        except BadRequest:  # only the body of another answer can say that the keys have expired
            return self.get(key, 0, 1, None)[0]

    # Through urllib3

    @cached_property
    def _connections(self) -> Any:
        return load(".remote.http").Connections(self._ca_bundle)

    def request(
        self, method: str, key: str, query: dict[str, str], body: Any = None
    ) -> tuple[str, bytes]:
        """Make one attempt, and return the answer's ETag and body."""
        url = f"{self._bucket_url}/{urllib.parse.quote(key)}" if key else self._bucket_url
        if query:
            url += "?" + urllib.parse.urlencode(query, quote_via=urllib.parse.quote)
        silence = self.settings.stall_seconds
        if body is not None:
            silence *= _STALLS_A_WRITE

        def read(answer: Any) -> tuple[str, bytes]:
            if answer.status >= 300:
                raise load(".remote.http").error_for_answer(answer)
            return answer.headers.get("ETag", ""), answer.read()

        def send(keys: Keys | None) -> Any:
            headers = {}
            if keys:
                request = import_extra("botocore.awsrequest", "S3").AWSRequest(
                    method, url, {}, body
                )
                load("botocore.auth").S3SigV4Auth(keys, "s3", self._region).add_auth(request)
                headers = dict(request.headers)
            return self._connections.request(method, url, headers, read, silence, body)

        answer: tuple[str, bytes] = self._with_keys(send)
        return answer

    def list_folder(self, folder: str, deep: bool) -> tuple[list[str], list[str]]:
        if not self._is_plain:
            return super().list_folder(folder, deep)
        query = {"list-type": "2", "encoding-type": "url", "prefix": folder and f"{folder}/"}
        if not deep:
            query["delimiter"] = "/"
        keys, folders = list[str](), list[str]()
        while True:
            page = _document(self.request("GET", "", query)[1])
            for found, path in (
                (keys, "{*}Contents/{*}Key"),
                (folders, "{*}CommonPrefixes/{*}Prefix"),
            ):
                names = [element.text or "" for element in page.iterfind(path)]
                is_quoted = page.findtext("{*}EncodingType") == "url"
                found += map(urllib.parse.unquote_plus, names) if is_quoted else names
            if not (token := page.findtext("{*}NextContinuationToken")):
                return keys, [name.removesuffix("/") for name in folders]
            query["continuation-token"] = token

    def new_upload(self, key: str) -> Any:
        return _Upload(self, key) if self._is_plain else super().new_upload(key)


class _Upload:
    """Sends an object in parts, several at a time. One that is smaller than a part goes whole."""

    def __init__(self, client: S3Client, key: str) -> None:
        self._client, self._key, self._part_bytes = client, key, int(client.settings.part_bytes)
        self._name: dict[str, str] = {}  # the query that names the upload, once it has begun
        self._pending = bytearray()
        self._sending: list[Task[tuple[str, bytes]]] = []
        self._etags: list[str] = []  # of the parts that have arrived

    def _send(self, method: str, query: dict[str, str], body: Any) -> tuple[str, bytes]:
        def attempt() -> tuple[str, bytes]:
            etag, answer = self._client.request(method, self._key, query, body)
            if method == "POST":
                answer = _document(answer).findtext("{*}UploadId", "").encode()
            return etag, answer

        return retrying(attempt, self._client.settings.retry_seconds)

    def _wait_for_parts(self, most_left: int) -> None:
        while len(self._sending) > most_left:
            self._etags.append(self._sending[0].result()[0])
            del self._sending[0]

    def _send_part(self) -> None:
        if not self._name:
            self._name = {"uploadId": self._send("POST", {"uploads": ""}, b"")[1].decode()}
        self._wait_for_parts(PARTS_IN_FLIGHT - 1)
        if (number := len(self._etags) + len(self._sending) + 1) > 10_000:
            raise StorageError("S3 takes 10,000 parts at most; raise the storage option part_bytes")
        part, self._pending = self._pending, self._pending[self._part_bytes :]
        del part[self._part_bytes :]
        query = {"partNumber": str(number)} | self._name
        self._sending.append(Task(functools.partial(self._send, "PUT", query, part)))

    def write(self, data: Any) -> None:
        self._pending += data
        while len(self._pending) > self._part_bytes:
            self._send_part()

    def publish(self) -> None:
        if not self._name:
            self._send("PUT", {}, self._pending)
            return
        self._send_part()
        self._wait_for_parts(0)
        parts = ElementTree.Element("CompleteMultipartUpload")
        for number, etag in enumerate(self._etags, 1):
            part = ElementTree.SubElement(parts, "Part")
            ElementTree.SubElement(part, "PartNumber").text = str(number)
            ElementTree.SubElement(part, "ETag").text = etag
        self._send("POST", self._name, ElementTree.tostring(parts))

    def abort(self) -> None:
        for task in list(self._sending):
            task.cancel()
        if self._name:
            self._send("DELETE", self._name, None)
