"""The machine's own file system."""

from __future__ import annotations

import io
import math
import os
import stat
import sys
from typing import IO

from .._core import (
    ByteSource,
    DescriptorLimit,
    PipeSource,
    listed_identity,
    open_local_file,
    refer_to_local_file,
)
from .in_place import InPlace
from .locks import Claim
from .staging import BUFFER, Replacement, remove_file, remove_partial_files
from .store import FileFacts, Hold, ListedFile, StagedFile, Store


class _Device(PipeSource):
    def close(self) -> None:
        self.stream.close()

    __del__ = close


class LocalStore(Store):
    def resolve(self, path: str) -> str:
        """After a symbolic link, ".." leads to the parent of its target, so it is left in."""
        climbs = ".." in path.split("/")
        return os.path.join(os.getcwd(), path) if climbs else os.path.abspath(path)

    def facts(self, path: str) -> FileFacts | None:
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return None
        return FileFacts(found.st_size, stat.S_ISREG(found.st_mode), (found.st_dev, found.st_ino))

    def glob(self, pattern: str) -> list[str]:
        import glob

        os.close(os.open(os.devnull, os.O_RDONLY))  # glob takes a lack of descriptors for no match
        return glob.glob(pattern, recursive=True)

    def open(self, path: str) -> ByteSource:
        return open_local_file(path) or _Device(open(path, "rb", 0))

    def refer(self, path: str, identity: object, limit: DescriptorLimit) -> ByteSource:
        return refer_to_local_file(path, identity, limit)

    def refer_listed(self, file: ListedFile, limit: DescriptorLimit) -> ByteSource:
        return self.refer(file.path, listed_identity(file.size, file.sample, file.modified), limit)

    def write(self, path: str, append: bool) -> IO[bytes]:
        return open(path, "ab" if append else "wb", BUFFER)

    def hold(self, path: str) -> Hold:
        return Claim(path, create=True)

    def stage(self, path: str, append: bool, in_place: bool, durable: bool = True) -> StagedFile:
        return InPlace(path, append, durable) if in_place else Replacement(path, append)

    def remove(self, path: str) -> None:
        remove_file(os.path.realpath(path))  # a link stays, as when the file is replaced

    def remove_unfinished(self, paths: list[str]) -> None:
        remove_partial_files(paths)


def mend_standard_streams() -> None:
    """A closed stream's number must not go to a file. Only standard error may be closed quietly."""
    if sys.stdin is None:
        sys.stdin = os.fdopen(os.open(os.devnull, os.O_WRONLY))
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    # Unbuffered text, as with PYTHONUNBUFFERED, drops whatever one write does not take.
    if sys.stdout is sys.__stdout__ and isinstance(getattr(sys.stdout, "buffer", None), io.FileIO):
        sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False)


def point_at_nothing(fd: int) -> None:
    """Make whatever is still written to a descriptor vanish."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), fd, inheritable=False)


def spool_beside(path: str | None) -> IO[bytes]:
    """Return a nameless file, on the same disk as `path` if that is a local file."""
    import tempfile

    folder = os.path.dirname(os.path.realpath(path)) if path and os.path.isfile(path) else None
    return tempfile.TemporaryFile(dir=folder)


def usable_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        with open("/sys/fs/cgroup/cpu.max") as limits:
            quota, period = limits.read().split()
        return max(1, min(count or 1, math.ceil(int(quota) / int(period))))
    except (OSError, ValueError):
        return count or 1
