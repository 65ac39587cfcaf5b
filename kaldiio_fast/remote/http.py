"""Plain HTTP and HTTPS. obstore is no use here, since it follows a redirect to any host."""

from __future__ import annotations

import base64
import contextlib
import email.utils
import encodings.idna  # noqa: F401  (which a worker would otherwise import)
import http.client
import re
import ssl
import urllib.parse
import urllib.request
import weakref
from typing import Any

from ..errors import FormatError, StorageError, TransientError
from .client import IGNORES_RANGE, Settings, Version, error_for_status

_MOST_REDIRECTS = 8
_AS_THEY_ARE = "%/:=&?~+!$,;'@()*[]"


def _basic(parts: urllib.parse.SplitResult, field: str) -> dict[str, str]:
    if parts.username is None:
        return {}
    pair = urllib.parse.unquote(f"{parts.username}:{parts.password or ''}")
    return {field: "Basic " + base64.b64encode(pair.encode()).decode()}


def _place(parts: urllib.parse.SplitResult) -> tuple[str, str]:
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def _version(answer: http.client.HTTPResponse, size: int) -> Version:
    date = email.utils.parsedate_tz(answer.getheader("Last-Modified", ""))
    modified = email.utils.mktime_tz(date) * 10**9 if date else 0
    return Version(size, answer.getheader("ETag", ""), modified)


def _body(answer: http.client.HTTPResponse, start: int, stop: int) -> tuple[Version, bytes]:
    if answer.getheader("Content-Encoding", "identity") != "identity":
        raise StorageError("the server changes the bytes that it sends (Content-Encoding)")
    if answer.status == 200:  # which will do only if all of it was wanted
        if start or (answer.length or 0) > stop or len(data := answer.read(stop + 1)) > stop:
            raise StorageError(IGNORES_RANGE)
        size, count = (len(data) + (answer.length or 0),) * 2
    else:
        sent = re.fullmatch(r"bytes (\d+)-(\d+)/(\d{1,18})", answer.getheader("Content-Range", ""))
        if not sent or int(sent[1]) != start or int(sent[2]) + 1 != min(stop, int(sent[3])):
            raise StorageError("the server sent another range than was asked for")
        size, count = int(sent[3]), int(sent[2]) + 1 - start
        data = answer.read(max(count, 0))
    if len(data) != count:
        raise TransientError("the connection broke")
    return _version(answer, size), data


def _close_all(idle: dict[tuple[str, str], list[http.client.HTTPConnection]]) -> None:
    for links in list(idle.values()):
        with contextlib.suppress(IndexError):
            while True:
                links.pop().close()


class WebClient:
    """The reading half of a `Client`."""

    def __init__(self, origin: str, settings: Settings) -> None:
        self._idle: dict[tuple[str, str], list[http.client.HTTPConnection]] = {}
        weakref.finalize(self, _close_all, self._idle)
        options = dict(settings.options)
        headers, hosts = options.pop("headers", {}), options.pop("redirect_hosts", ())
        if options:
            raise ValueError(f"there is no storage option {min(options)!r} for http and https")
        self._origin, self._stall = urllib.parse.urlsplit(origin), settings.stall_seconds
        self._headers = _basic(self._origin, "Authorization") | dict(headers)
        self._hosts = [hosts] if isinstance(hosts, str) else list(hosts)
        self._tls: ssl.SSLContext | None = None

    def _connect(self, scheme: str, host: str) -> http.client.HTTPConnection:
        proxy = urllib.request.getproxies().get(scheme)
        via = None
        if proxy and not urllib.request.proxy_bypass(host):
            via = urllib.parse.urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        first = _place(via)[1] if via else host
        link = http.client.HTTPConnection(first, timeout=self._stall)
        if scheme == "https":
            self._tls = self._tls or ssl.create_default_context()
            link = http.client.HTTPSConnection(first, timeout=self._stall, context=self._tls)
        if via:
            link.set_tunnel(host, headers=_basic(via, "Proxy-Authorization"))
        return link

    def _redirected(self, url: str, location: str) -> str:
        """A server that could send us anywhere could do what a fetched list may not."""
        before = urllib.parse.urlsplit(url)
        after = urllib.parse.urlsplit(url := urllib.parse.urljoin(url, location))
        scheme, host = _place(after)
        if scheme not in ("https", before.scheme):
            raise StorageError(f"the server redirects from {before.scheme} to {scheme}")
        if host != _place(self._origin)[1] and not {host, after.hostname} & set(self._hosts):
            advice = f"storage_options={{'redirect_hosts': [{host!r}]}} allows that"
            raise StorageError(f"the server redirects to another host; {advice}")
        return url

    def _exchange(self, url: str, start: int, stop: int, etag: str | None) -> Any:
        """Return what `get` does, or the URL to ask in its place."""
        parts = urllib.parse.urlsplit(url, allow_fragments=False)
        place, target = _place(parts), parts.path + "?" * bool(parts.query) + parts.query
        headers = {"Range": f"bytes={start}-{stop - 1}"} | ({"If-Match": etag} if etag else {})
        if place[1] == _place(self._origin)[1]:
            headers |= self._headers
        idle = self._idle.setdefault(place, [])
        try:
            link = idle.pop()
        except IndexError:
            link = self._connect(*place)
        with contextlib.ExitStack() as unless_reusable:
            unless_reusable.callback(link.close)
            link.request("GET", urllib.parse.quote(target, _AS_THEY_ARE), headers=headers)
            with link.getresponse() as answer:
                if answer.status in (301, 302, 303, 307, 308):
                    return self._redirected(url, answer.getheader("Location", ""))
                if answer.status == 416 and not start:
                    return _version(answer, 0), b""
                if answer.status not in (200, 206):
                    raise error_for_status(answer.status)
                found = _body(answer, start, stop)
                if answer.isclosed():  # it has been read to its end
                    unless_reusable.pop_all()
                    idle.append(link)
        return found

    def get(self, key: str, start: int, stop: int, etag: str | None) -> tuple[Version, Any]:
        found: Any = "{}://{}/{}".format(*_place(self._origin), key)
        failure: Exception = StorageError("the server redirects without end")
        try:
            for _ in range(_MOST_REDIRECTS):
                if not isinstance(found := self._exchange(found, start, stop, etag), str):
                    return found[0], found[1]
        except (StorageError, FormatError):
            raise
        except ssl.SSLCertVerificationError as error:
            failure = StorageError(f"the certificate was not accepted ({error.verify_message})")
        except TimeoutError:
            failure = TransientError("the server stalled")
        except (http.client.InvalidURL, ValueError):
            failure = StorageError("the URL or a header is not valid")
        except (OSError, http.client.HTTPException) as error:
            _close_all(self._idle)  # the server may have closed those too
            failure = TransientError(getattr(error, "strerror", None) or "the connection broke")
        raise failure  # out here it has no context, which could quote the URL

    def head(self, key: str) -> Version:
        """A signed URL is good for one method only."""
        return self.get(key, 0, 4096, None)[0]
