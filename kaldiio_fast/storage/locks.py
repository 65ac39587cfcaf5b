"""Keeps a local file to one writer, and tells its readers where its finished part ends.

A writer locks the bytes from `_PAST_ANY_END` on. An appender extends that lock down to the size
that the file had, which readers take for its end.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import io
import os
import struct
import sys
import time
import weakref

from .store import Hold

PATIENCE = 2.0  # seconds to wait for another writer, which may be about to finish
_PAST_ANY_END = 1 << 62
_SET_RANGE = getattr(fcntl, "F_OFD_SETLK", None) if sys.platform == "linux" else None
_RANGE = struct.Struct("hhqqi4x")
_claims: weakref.WeakSet[Claim] = weakref.WeakSet()


def _leave_to_parent() -> None:
    for claim in _claims:
        claim.file.close()


os.register_at_fork(after_in_child=_leave_to_parent)


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


class Claim(Hold):
    """The file that `path` leads to, open and locked. Without locks, it is merely open.

    `whole` adds a `flock`, which is all that release 0.1.0 heeds, or a read-only file can take.
    """

    def __init__(
        self,
        path: str,
        mode: str = "r+",
        *,
        create: bool = False,
        whole: bool = False,
        patience: float = PATIENCE,
    ) -> None:
        self._ranged = self._whole = False
        deadline = time.monotonic() + patience
        while True:
            self._created: str | None = None
            try:
                self.file = io.FileIO(path, mode)
            except FileNotFoundError:
                if not create:
                    raise
                self._created = os.path.realpath(path)
                self.file = io.FileIO(path, mode, opener=_creating)
            try:
                _claims.add(self)
                if self._lock(whole) and self._is_named(path):
                    return
            except BaseException:
                self.release()
                raise
            self.release()
            if time.monotonic() >= deadline:
                raise OSError(errno.EAGAIN, "another writer is writing or appending to it", path)
            time.sleep(0.002)

    def _lock_from(self, start: int, how: int = fcntl.F_WRLCK) -> None:
        fcntl.fcntl(self.file, _SET_RANGE or 0, _RANGE.pack(how, os.SEEK_SET, start, 0, 0))

    def _lock(self, whole: bool) -> bool:
        """Return False if another writer has the file."""
        try:
            if _SET_RANGE:
                self._lock_from(_PAST_ANY_END)
                self._ranged = True
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                return False
        try:
            if whole or not self._ranged:
                fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._whole = True
        except OSError as error:
            return error.errno != errno.EAGAIN
        return True

    def _is_named(self, path: str) -> bool:
        """The last writer may have replaced or removed the file before it let go."""
        found = os.fstat(self.file.fileno())
        self.size = found.st_size
        try:
            return os.path.samestat(found, os.stat(path))
        except FileNotFoundError:
            return False

    @property
    def is_new(self) -> bool:
        return self._created is not None and not self.size

    def end_for_readers(self, size: int) -> None:
        if self._ranged and size:
            with contextlib.suppress(OSError):  # some other program has locked those bytes
                self._lock_from(size)

    def remove_if_new(self) -> None:
        if self._created and self.is_new and not self.file.closed:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._created)

    def release(self) -> None:
        if self.file.closed:
            return
        with contextlib.suppress(OSError):  # a child that was just forked may share the locks
            if self._ranged:
                self._lock_from(0, fcntl.F_UNLCK)
            if self._whole:
                fcntl.flock(self.file, fcntl.LOCK_UN)
        self.file.close()


def claim_to_rename(path: str) -> Claim | None:
    """A rename needs no right to the file itself, so None means that it cannot even be read."""
    for mode in ("r+", "r"):
        with contextlib.suppress(PermissionError):
            return Claim(path, mode, whole=True)
    return None
