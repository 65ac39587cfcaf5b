"""Local files that take their names, or their additions, only once complete and on the disk."""

from __future__ import annotations

import contextlib
import fcntl
import os

from .store import StagedFile

BUFFER = 1 << 16


def _sync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _lock(path: str) -> int:
    """Return a descriptor that keeps other appenders away until `_unlock`."""
    fd = os.open(path, os.O_WRONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(fd)
        raise OSError(error.errno, "another writer is appending to it", path) from None
    except OSError:
        pass  # this file system has no locks
    return fd


def _unlock(fd: int | None) -> None:
    if fd is not None:
        with contextlib.suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_UN)  # closing is not enough while a forked child lives
        os.close(fd)


class Replacement(StagedFile):
    def __init__(self, path: str, keep_contents: bool) -> None:
        import shutil

        self._final = os.path.realpath(path)
        folder, name = os.path.split(self._final)
        self.written = os.path.join(folder, f".partial-{os.urandom(4).hex()}-{name[-200:]}")
        self._adding, self._withdrawn = keep_contents, False
        self._lock: int | None = None
        try:
            self.stream = open(self.written, "xb", BUFFER)  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        try:
            if os.path.exists(self._final):
                shutil.copymode(self._final, self.written)
                if keep_contents:
                    self._lock = _lock(self._final)
                    with open(self._final, "rb") as old:
                        shutil.copyfileobj(old, self.stream)
                    self.stream.flush()
        except BaseException:
            self.discard(False)
            with contextlib.suppress(OSError):
                self.stream.close()
            raise

    def sync(self) -> None:
        _sync(self.written)
        if not self._adding or not os.path.exists(self._final):
            return
        if self._lock is None or not os.path.samestat(os.fstat(self._lock), os.stat(self._final)):
            raise FileExistsError(f"{self._final}: another writer has written it meanwhile")

    def withdraw_old(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.rename(self._final, self.written + ".old")
            self._withdrawn = True

    def publish(self) -> None:
        os.replace(self.written, self._final)
        if self._withdrawn:
            self._withdrawn = False
            os.unlink(self.written + ".old")
        with contextlib.suppress(OSError):  # not every file system can sync a folder
            _sync(os.path.dirname(self._final))

    def discard(self, keep_addition: bool) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.written)
        if self._withdrawn:
            os.rename(self.written + ".old", self._final)
        _unlock(self._lock)
        self._lock, self._withdrawn = None, False


class Addition(StagedFile):
    def __init__(self, path: str) -> None:
        self.written = os.path.abspath(path)
        self._lock: int | None = _lock(path)
        try:
            self._size = os.path.getsize(path)
            self.stream = open(path, "ab", BUFFER)  # noqa: SIM115
        except BaseException:
            _unlock(self._lock)
            raise

    def sync(self) -> None:
        _sync(self.written)

    def publish(self) -> None:
        _unlock(self._lock)
        self._lock = None

    def discard(self, keep_addition: bool) -> None:
        if self._lock is not None and not keep_addition:
            os.ftruncate(self._lock, self._size)
        self.publish()
