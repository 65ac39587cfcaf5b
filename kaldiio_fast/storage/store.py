"""What a store provides. `tests/storage/test_stores.py` holds every store to it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import IO, NamedTuple

from .._core import ByteSource, DescriptorLimit


class FileFacts(NamedTuple):
    size: int
    regular: bool  # no pipe, device or folder
    file: Hashable  # the same for every name of one file


class StagedFile:
    """A file that takes its name, or its addition, only once it is complete."""

    stream: IO[bytes]
    written: str  # where its bytes can be read back once the stream is closed

    def sync(self) -> None:
        """Called once the stream is closed. Raises if publishing would wipe out another's work."""

    def withdraw_old(self) -> None:
        """Move aside what is about to be replaced. `discard` brings it back."""

    def publish(self) -> None:
        """Called once every file is synced."""

    def discard(self, keep_addition: bool) -> None:
        """Leave what the user had. Harmless after `publish`."""


class Store:
    """Resolves, lists, opens and creates names."""

    def resolve(self, path: str) -> str:
        """Return the name that leads to the same file from any folder."""
        return path

    def facts(self, path: str) -> FileFacts | None:
        """Return None where there is no such file."""
        raise NotImplementedError

    def glob(self, pattern: str) -> list[str]:
        raise NotImplementedError

    def open(self, path: str) -> ByteSource:
        """Open a file for one pass."""
        raise NotImplementedError

    def refer(self, path: str, identity: object, limit: DescriptorLimit) -> ByteSource:
        """Return a source for a table's threads to share, which reads the same bytes or fails.

        `identity` is None, or that of an earlier source, perhaps in another process.
        """
        raise NotImplementedError

    def write(self, path: str, append: bool) -> IO[bytes]:
        """Open a file to be written in place."""
        raise NotImplementedError

    def check_writable(self, path: str) -> None:
        """Raise if `write` would, and change nothing."""

    def stage(self, path: str, append: bool, in_place: bool) -> StagedFile:
        """With `append`, a file is added to `in_place`, or else copied and then replaced."""
        raise NotImplementedError
