"""What a store provides, and which store serves a path.

`tests/storage/test_stores.py` holds every store to this interface.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .._core import ByteSource, DescriptorLimit
from ..errors import FormatError

if TYPE_CHECKING:
    from .names import FileName
    from .outputs import Output, Writing

WEB = "http://", "https://"
URL_STARTS = "s3://", "gs://", "az://", *WEB


def commands_allowed() -> bool:
    return os.environ.get("KALDIIO_FAST_ALLOW_COMMANDS", "").lower() in ("", "1", "true", "yes")


class FileFacts(NamedTuple):
    size: int
    regular: bool  # it is no pipe, device or folder
    identity: Hashable  # the same for every name of one file


class ListedFile(NamedTuple):
    """What a compiled list says of an archive."""

    path: str
    size: int
    modified: int  # in nanoseconds of the epoch, or 0
    sample: int  # the checksum of its start, middle and end
    format: str | None  # "ark" or "arkz", if it is one of those


class UrlPolicy(Protocol):
    """Decides where the paths in one list lead, and refuses those that the list may not name."""

    fetched: bool  # the list came from object storage, so its relative paths stay there

    def admit(self, path: str) -> str:
        """Return the name to open for a path or a command in the list, or raise FormatError."""


class _NoUrls:
    fetched = False

    def admit(self, path: str) -> str:
        if path.startswith(URL_STARTS):
            raise FormatError(f"not fetching {path}, as KALDIIO_FAST_ALLOW_COMMANDS forbids it")
        return path


class Store:
    """Resolves, lists, opens and creates the files under one sort of path."""

    is_remote = False  # whether each look at a file costs a request

    # Names

    def note_url(self, url: str) -> None:
        """Take note of a URL that the call has met, and raise if a credential could go astray."""

    def resolve(self, path: str) -> str:
        """Return the path that leads to the same file from any folder."""
        return path

    def folder_of(self, path: str, neighbour: str | None = None) -> str:
        """Return a file's folder. `neighbour` is a relative path that should lead to a file."""
        return path.rpartition("/")[0]

    def from_folder(self, folder: str, path: str) -> str:
        """Return the full path for one that starts from `folder`, unless it is full already."""
        if path.startswith(("/", *URL_STARTS)):
            return path
        scheme, _, rest = folder.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(rest, path))}"

    def way_between(self, start: str, folder: str) -> str:
        """Return a folder as seen from the folder `start`, or whole if no way leads there."""
        if start.split("/")[:3] != folder.split("/")[:3]:  # another bucket or host
            return folder
        return posixpath.relpath(f"/{folder}", f"/{start}")

    def is_pattern(self, path: str) -> bool:
        """Whether the path could be a glob."""
        return "*" in path or "?" in path or "[" in path

    def glob(self, pattern: str) -> list[str]:
        raise NotImplementedError

    def facts(self, path: str) -> FileFacts | None:
        """Return None where there is no such file."""
        raise NotImplementedError

    def identity(self, path: str) -> Hashable:
        """Return what all the names of one file share, whether or not it exists yet."""
        return self.resolve(path)

    def is_present(self, path: str) -> bool:
        """Whether anything has this name, even if it cannot be opened."""
        return self.facts(path) is not None

    def is_folder(self, path: str) -> bool:
        """Whether this names a folder. A store that has none goes by a final slash."""
        return path.endswith("/")

    def check_folder(self, path: str) -> None:
        """Raise if files cannot lie in this folder."""

    def is_regular(self, path: str) -> bool:
        """Whether this is, or will be, an ordinary file, and not a pipe or a device."""
        return True

    # Lists

    def policy_for(self, path: str | None, root: str | None) -> UrlPolicy | None:
        """Return the policy for the list at `path`, or None if it may name anything."""
        return None if commands_allowed() else _NoUrls()

    def local_policy(self) -> UrlPolicy | None:
        """Return the policy that this store needs for the URLs in a local list, if any."""
        return None

    def check_may_list(self, listing: str, path: str) -> None:
        """Refuse to put a path in a list that no reader of the list would accept."""

    # Reading

    def open(self, path: str, whole: bool = False) -> ByteSource:
        """Open a file for one pass. `whole` says that all of it will be wanted at once."""
        raise NotImplementedError

    def refer(self, path: str, identity: object, limit: DescriptorLimit) -> ByteSource:
        """Return a source for a table's threads to share, which reads the same bytes or fails.

        `identity` is None, or that of an earlier source, perhaps in another process.
        """
        raise NotImplementedError

    def refer_listed(self, file: ListedFile, limit: DescriptorLimit) -> ByteSource:
        """Refer to an archive of a compiled list. A far store can take its size from there."""
        source = self.refer(file.path, None, limit)
        if (source.size or 0) < file.size:
            reason = "the file is shorter than when its scpx was compiled, so that is stale"
            raise FormatError(reason, file.path)
        return source

    def refer_quickly(self, path: str) -> ByteSource | None:
        """Refer to a far file with one attempt. None leaves any error to its first read."""
        return None

    def shared_behind(self, source: ByteSource) -> ByteSource | None:
        """Return what `refer` would for a source from `open`, if that saves opening it again."""
        return None

    def one_pass(self, source: ByteSource) -> ByteSource:
        """Return the fastest way to read a source from `refer` from end to end."""
        return source

    def makes_reads_wait(self, source: ByteSource) -> bool:
        """Whether a source from `refer` is known to be slow before any read has been timed."""
        return False

    def release(self, source: ByteSource) -> None:
        """Free a source from `refer`, whose table is being closed."""

    def stamp(self, path: str, source: ByteSource) -> object:
        """Return what tells one state of a file from another, alike on every machine."""
        return source.identity

    def open_python_file(self, path: str, mode: str, encoding: str) -> Any:
        """Return a file object as the built-in `open` would, for calls that hand one out."""
        raise NotImplementedError

    # Writing

    def check_writable(self, path: str, append: bool) -> None:
        """Refuse a name that cannot be written, without touching anything."""

    def create(self, name: FileName, how: Writing) -> Output:
        raise NotImplementedError

    def remove(self, path: str) -> None:
        """Remove a file. One that is gone already is no error."""
        raise NotImplementedError

    def remove_unfinished(self, paths: list[str]) -> None:
        """Remove what writers that were killed left of these files."""
