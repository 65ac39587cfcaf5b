"""URLs of object storage, and which files a fetched list may name."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import FormatError
from ..storage.names import in_url
from ..storage.store import URL_STARTS, WEB


def is_url(path: str | None) -> bool:
    return path is not None and path.startswith(URL_STARTS)


class Url(NamedTuple):
    origin: str  # the scheme, and the bucket or host
    key: str
    query: str  # with its "?", and only on the web

    def __str__(self) -> str:
        return f"{self.origin}/{self.key}{self.query}"

    @property
    def folder(self) -> str:
        return f"{self.origin}/{self.key.rpartition('/')[0]}".rstrip("/")


def parse_url(url: str) -> Url:
    """Split a URL, and work out each "..", so that no server can take one to another bucket."""
    bare, mark, query = url.partition("?") if url.startswith(WEB) else (url, "", "")
    scheme, _, rest = bare.partition("://")
    place, *steps = rest.split("/")
    if not place:
        raise FormatError("the URL names no bucket or host", url)
    kept: list[str] = []
    for step in steps:
        if step == ".." and not kept:
            raise FormatError('".." leads out of the bucket or host', url)
        if step == "..":
            kept.pop()
        elif step not in ("", "."):
            kept.append(step)
    return Url(f"{scheme}://{place}", "/".join(kept), mark + query)


def service_of(url: str) -> str:
    """Return who would see a credential: a web server's origin, or the scheme of any bucket."""
    scheme, _, rest = url.partition("://")
    if not url.startswith(WEB):
        return f"{scheme}://"
    host = rest.partition("/")[0].partition("?")[0].rpartition("@")[2].lower()
    return f"{scheme}://" + host.removesuffix(":443" if scheme == "https" else ":80")


def _refuse(what: str) -> FormatError:
    return FormatError(f"a fetched list is not trusted, so it may not {what}")


class FetchedListPolicy:
    """The `UrlPolicy` of a list in the folder at this URL, which may name only its neighbours."""

    fetched = True

    def __init__(self, folder: str) -> None:
        self.folder, self.prefix = folder, parse_url(folder).origin + "/"

    def admit(self, path: str) -> str:
        if path.rstrip().endswith("|") or path.lstrip().startswith("|"):
            raise _refuse("run a command")
        if path == "-" or path.startswith("/") or path.lower().startswith("file:"):
            raise _refuse(f"name the local file {path}")
        if "://" in path.partition("?")[0] and not path.startswith(self.prefix):
            raise _refuse(f"name {path} outside {self.prefix}")
        if not path.startswith(self.prefix):
            path = f"{self.folder}/{in_url(path) if self.folder.startswith(WEB) else path}"
        full = str(parse_url(path))
        if full.rstrip().endswith("|"):  # as "x|/." now does
            raise _refuse("run a command")
        return full
